import pickle

import numpy as np
import pytest

import symdl
import symdl.tensor as T
from symdl import gradient as G
from symdl.printing import Print

pytestmark = pytest.mark.simulated
x, y, n = T.dvector("x"), T.dvector("y"), T.lscalar("n")


class Affine(symdl.Op):
    __props__ = ("a", "b")

    def __init__(self, a, b):
        self.a, self.b = a, b

    def make_node(self, x):
        x = T.as_tensor_variable(x)
        return symdl.Apply(self, [x], [x.type()])

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = self.a * inputs[0] + self.b

    def infer_shape(self, node, shapes):
        return shapes

    def grad(self, inputs, gradients):
        return [Affine(self.a, 0)(gradients[0])]


class ExpAndHead(symdl.Op):
    itypes, otypes = (T.dvector, T.lscalar), (T.dvector, T.dvector)

    def perform(self, node, inputs, output_storage):
        output_storage[0][0], output_storage[1][0] = np.exp(inputs[0]), inputs[0][: inputs[1]]

    def connection_pattern(self, node):
        return [[True, True], [False, False]]

    def L_op(self, inputs, outputs, gradients):
        total = T.zeros_like(inputs[0])
        if not isinstance(gradients[0].type, G.DisconnectedType):
            total += gradients[0] * outputs[0]
        if not isinstance(gradients[1].type, G.DisconnectedType):
            total = T.inc_subtensor(total[: inputs[1]], gradients[1])
        return [total, G.DisconnectedType()()]


def test_values_and_derivatives(mode):
    power, head = ExpAndHead()(x, n)
    outputs = [Affine(2, 1)(x), head, symdl.grad(head.sum(), x), symdl.grad(power.sum(), x)]
    outputs += [G.hessian((Affine(3, 1)(x) ** 2).sum(), x), symdl.Rop(Affine(3, 1)(x), x, x)]
    expected = [[3, 5], [1], [1, 0], np.exp([1, 2]), 18 * np.eye(2), [3, 6]]
    for found, true in zip(symdl.function([x, n], outputs)([1, 2], 1), expected):
        np.testing.assert_allclose(found, true)
    with pytest.raises(G.DisconnectedInputError):
        symdl.grad(head.sum(), n)


def test_an_op_shows_in_the_graph_as_itself():
    op = ExpAndHead()
    first, second = op(x, n)
    assert (first.owner.op, first.owner.inputs, first.owner.outputs, second.index) == (op, [x, n], [first, second], 1)
    assert symdl.gof.graph.io_toposort([x, n], [first, second]) == [first.owner]
    assert Affine(1, 2) in [node.op for node in symdl.function([x], Affine(1, 2)(x)).maker.fgraph.toposort()]
    assert len({Affine(1, 2), Affine(1, 2), Affine(2, 1)}) == 2
    assert str(Affine(1, 2)) == "Affine{a=1, b=2}"
    op.default_output = 1
    assert op(x, 1).eval({x: [5, 6]}).tolist() == [5]


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        (lambda op, given, _: [G.grad_not_implemented(op, 0, given[0], "Sorry")], G.NullTypeGradError, "Sorry"),
        (lambda op, given, _: [G.grad_undefined(op, 0, given[0])], G.NullTypeGradError, "undefined for input 0"),
        (lambda op, given, _: [given[0].sum()], ValueError, "has 0 axes"),
        (lambda op, given, _: [], ValueError, "one for each input"),
        (lambda op, given, _: [None], TypeError, "is None"),
        (symdl.Op.grad, G.NullTypeGradError, "no grad method"),
    ],
)
def test_a_missing_or_malformed_gradient_is_refused(rule, error, message):
    with pytest.raises(error, match=message):
        symdl.grad(type("Broken", (Affine,), {"grad": rule})(1, 2)(x).sum(), x)


def test_an_output_that_the_pattern_cuts_off_is_disconnected():
    pattern = {"connection_pattern": lambda op, node: [[True, False], [False, False]]}
    _, head = type("Cut", (ExpAndHead,), pattern)()(x, n)
    with pytest.raises(G.DisconnectedInputError):
        symdl.grad(head.sum(), x)


def test_an_op_needs_perform_and_fitting_inputs():
    with pytest.raises(NotImplementedError, match="no perform"):
        type("OnlyC", (symdl.Op,), {"itypes": [T.dvector], "otypes": [T.dvector]})()(x).eval({x: [1]})
    with pytest.raises(TypeError, match="input 1"):
        ExpAndHead()(x, x)
    with pytest.raises(ValueError, match="takes 2 inputs"):
        ExpAndHead()(x)


@symdl.as_op([T.dvector, T.dvector], T.dvector)
def convolved(a, b):
    return np.convolve(a, b)


def test_a_function_of_users_operations_can_be_pickled():
    f = symdl.function([x, y], Affine(2, 1)(convolved(G.grad_clip(x, 0, 1), y)))
    assert pickle.loads(pickle.dumps(f))([1, 2], [1, 10]).tolist() == [3, 25, 41]


def test_as_op_and_print(capsys):
    Print("unused")(x)
    shown = Print("x", ["shape", "max"])(x)
    found = symdl.function([x, y], [convolved(shown, y), symdl.grad(shown.sum(), x)])([1, 2], [1, 10])
    assert [a.tolist() for a in found] == [[1, 12, 20], [1, 1]]
    assert capsys.readouterr().out == "x shape = (2,)\nx max = 2.0\n"


def test_op_from_graph_with_each_kind_of_override(mode):
    scale, a, b, g = symdl.shared(2.0), T.dvector(), T.dvector(), T.dvector()
    cases = [
        ({}, [6, 2]),
        ({"grad_overrides": lambda given, gradients: [gradients[0] * 7, given[0] * 9]}, [7, 9]),
        ({"grad_overrides": symdl.OpFromGraph([a, b, g], [g * 7, a * 9])}, [7, 9]),
        ({"grad_overrides": ["default", G.DisconnectedType()()]}, [6, 0]),
        ({"lop_overrides": [lambda given, results, gradients: results[0] + 1, "default"]}, [7, 2]),
    ]
    outputs = []
    for options, _ in cases:
        z = symdl.OpFromGraph([a, b], [a * b * scale], **options)(x, y)
        outputs.append(
            T.concatenate([z, *symdl.grad(z.sum(), [x, y], None, "ignore"), symdl.grad(z.sum(), scale)[None]])
        )
    assert np.array(symdl.function([x, y], outputs)([1], [3])).tolist() == [[6, *pair, 3] for _, pair in cases]
    with pytest.raises(symdl.MissingInputError):
        symdl.OpFromGraph([a], [a + b])


def test_an_input_that_a_graph_hands_on_still_gets_its_gradient():
    hidden = y * 2
    assert symdl.grad(symdl.OpFromGraph([x], [x])(hidden).sum(), hidden).eval({y: [4]}) == 1

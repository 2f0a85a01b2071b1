import copy
import pickle

import numpy as np
import pytest

import symdl
import symdl.tensor as T
from symdl.ifelse import ifelse

pytestmark = pytest.mark.simulated
MODES = ["FAST_RUN", "FAST_COMPILE"]


def test_types_hold_them():
    kind = T.TensorType("float32", shape=(None, 3, 1))
    assert (kind.shape, kind.broadcastable, repr(kind)) == ((None, 3, 1), (False, False, True), "float32[?, 3, 1]")
    assert T.TensorType("float32", (None, 3, 1)).shape == kind.clone("int8").shape == kind("x").type.shape == kind.shape
    assert T.TensorType("float32", (0, 1)).shape == T.col().type.shape == (None, 1)
    assert kind == T.TensorType("float32", [False, False, True]) != T.TensorType("float32", shape=(None, 3, 2))
    for x in T.matrix("x", shape=(None, 4)), T.imatrix("x", shape=[None, np.int8(4)]), T.tensor(shape=(None, 4)):
        assert x.type.shape == (None, 4)
    assert T.row(shape=(None, 4)).type.shape == symdl.shared(np.ones((1, 4)), shape=(1, 4)).type.shape == (1, 4)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: T.matrix(shape=(3,)), ValueError, "does not fit"),
        (lambda: T.drow(shape=(2, 3)), ValueError, "does not fit"),
        (lambda: T.vector(shape=(-1,)), ValueError, "None stands for any"),
        (lambda: T.vector(shape=(2.5,)), TypeError, "whole number or None"),
        (lambda: T.vector(shape=3), TypeError, "whole number or None"),
        (lambda: T.vector(shape=(T.lscalar(),)), TypeError, "whole number or None"),
        (lambda: T.TensorType("float32"), TypeError, "needs a shape"),
        (lambda: symdl.shared(np.ones(2), shape=(3,)), TypeError, r"shape \(2,\), but its type is float64\[3\]"),
        (lambda: symdl.shared("text", shape=(3,)), TypeError, "only a dense array"),
    ],
)
def test_bad_shapes_are_refused(make, error, words):
    with pytest.raises(error, match=words):
        make()


def test_static_shapes_are_those_of_the_values():
    x, w = T.dmatrix("x", shape=(10, 6)), symdl.shared(np.ones((6, 4)), shape=(6, 4))
    images, filters = T.dtensor4(shape=(2, 3, 9, 9)), np.ones((5, 3, 3, 3))
    rows, _ = symdl.map(T.tanh, x)
    results = [
        *(x @ w, x.T, x.sum(0), x.reshape((-1, 4)), x.flatten(), x[2:], x[::-3, 1:-1], x[[0, 1, 1]], x[:50], rows),
        *(T.concatenate([x, x], 1), T.zeros(x.shape), T.arange(x.shape[0] // 3), T.grad((x @ w).sum(), w), x.shape),
        T.signal.pool.pool_2d(T.nnet.conv2d(images, filters, subsample=(2, 1)), (2, 2), ignore_border=True),
    ]
    values = symdl.function([x, images], results, mode="FAST_COMPILE")(np.ones((10, 6)), np.ones((2, 3, 9, 9)))
    assert [T.static_shape(y) for y in results] == [value.shape for value in values]


def test_what_is_known_of_partly_static_shapes():
    x, y, n = T.dmatrix("x", shape=(None, 6)), T.dmatrix("y"), T.lscalar("n")
    assert T.static_shape(y + x) == T.static_shape(T.concatenate([y, x])) == (None, 6)
    assert T.static_shape(x[:n, :n]) == T.static_shape(ifelse(n, y, x)) == ifelse(n, x, y).type.shape == (None, None)
    specified = T.specify_shape(y, (3, None))
    assert specified.type.shape == T.static_shape(T.exp(specified)) == (3, None)
    assert T.get_scalar_constant_value(T.exp(x).shape[1] * 2) == 12
    with pytest.raises(T.NotScalarConstantError):
        T.get_scalar_constant_value(x.shape[0])
    sizes = T.lvector(shape=(2,))
    assert len(list(sizes)) == T.get_vector_length(sizes) == y.reshape(sizes).ndim == 2


def test_a_long_chain_has_a_static_shape():
    x = T.dvector(shape=(1000,))
    for _ in range(600):
        x = x[1:]
    assert T.static_shape(x) == (400,)


@pytest.mark.parametrize("mode", MODES)
def test_every_routine_refuses_other_extents(mode):
    x = T.dmatrix("x", shape=(None, 3))
    f = symdl.function([x], x.sum(1), mode=mode)
    for rows in 2, 4, 5, 6:  # which leads to the routine for any extents
        with pytest.raises(TypeError, match=r"'x'\) has shape \(2, 4\), but its type is float64\[\?, 3\]"):
            f(np.ones((2, 4)))
        assert f(np.ones((rows, 3))).tolist() == [3] * rows


@pytest.mark.parametrize("mode", MODES)
def test_a_shared_variable_keeps_them(mode):
    w, count, x = symdl.shared(np.ones(3), "{w}", shape=(3,)), symdl.shared(0), T.dvector("x")
    f = symdl.function([x], updates={w: 2 * x, count: count + 1}, mode=mode)
    f(np.arange(3.0))
    with pytest.raises(ValueError, match=r"'{w}' is float64\[3\], but its update has another shape"):
        f(np.ones(4))
    with pytest.raises(TypeError, match=r"has shape \(4,\)"):
        w.set_value(np.ones(4))
    assert (w.get_value().tolist(), count.get_value()) == ([0, 2, 4], 1)


def test_what_must_fail_fails_before_a_call():
    x, w = T.dmatrix("x", shape=(None, 6)), symdl.shared(np.ones((5, 4)), "w", shape=(5, 4))
    for wrong, error, words in [
        (x @ w, ValueError, r"(?s)dot needs.*'x' has shape \(None, 6\).*'w' has shape \(5, 4\)"),
        (x[:, 1:] + x, ValueError, "differ on axis 1"),
        (w.reshape((3, -1)), ValueError, "cannot reshape"),
        (x[:, 6], IndexError, "index 6 is out of range"),
        (T.specify_shape(x, (None, 7)), AssertionError, "specify_shape"),
    ]:
        with pytest.raises(error, match=words):
            symdl.function([x], wrong, on_unused_input="ignore")
    with pytest.raises(ValueError, match="its update has another shape"):
        symdl.function([], updates={w: w.T})
    lazy = symdl.function([x], ifelse(x.sum() > 0, (x @ w).sum(), x.sum()), mode="FAST_COMPILE")
    assert lazy(-np.ones((1, 6))) == -6


def test_extents_and_checks_fold_away():
    x, y = T.dmatrix("x", shape=(None, 777)), T.dvector("y", shape=(777,))
    f = symdl.function([x, y], [x @ y, (x + y).shape[1]])
    assert f.maker.fgraph.outputs[1].data == 777
    assert all(isinstance(condition, symdl.Constant) for condition in f.computation.optimized.conditions)
    assert "777" in f.source()  # of the routine for any extents
    assert "x: float64[?, 777] = input" in symdl.printing.debugprint(f, file="str")
    other = T.dmatrix("x", shape=(None, 778))
    assert symdl.function([other], other.shape[1])(np.ones((1, 778))) == 778
    assert symdl.function([x], x.shape[1])(np.ones((1, 777))) == 777


def test_one_variable_stands_for_another():
    x, free = T.dvector("x", shape=(3,)), T.dvector("free")
    first, *_ = x
    stack = T.dmatrix("stack")
    for f, good, bad in [
        (symdl.function([free], first + x.sum(), givens={x: free}), np.ones(3), np.ones(4)),
        (symdl.function([free], symdl.clone(first + x.sum(), {x: free})), np.ones(3), np.ones(4)),
        (symdl.function([stack], symdl.vectorize(first + x.sum(), {x: stack})), np.ones((1, 3)), np.ones((1, 4))),
    ]:
        assert f(good) == 4
        with pytest.raises(ValueError, match="lacks the static extents"):
            f(bad)
    states, _ = symdl.scan(lambda state: state * x, outputs_info=x, n_steps=2)
    f = symdl.function([x, free], [ifelse(free[0] > 0, free, x), states[-1], T.grad(states.sum(), x)])
    assert [y.tolist() for y in f([1, 2, 3], [5])] == [[5], [1, 8, 27], [5, 16, 33]]


def test_an_op_may_give_another_shape_than_it_takes():
    class Twice(symdl.Op):
        def make_node(self, x):
            return symdl.Apply(self, [x], [x.type()])

        def perform(self, node, inputs, outputs):
            outputs[0][0] = np.tile(inputs[0], 2)

    x = T.dvector(shape=(2,))
    assert Twice()(x).shape.eval({x: [1, 2]}) == [4]


@pytest.mark.parametrize("again", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_them(again):
    x, w = T.dmatrix("x", shape=(None, 3)), symdl.shared(np.ones(3), shape=(3,))
    assert [again(y).type.shape for y in (x, w, T.specify_shape(x, (2, 3)))] == [(None, 3), (3,), (2, 3)]
    with pytest.raises(TypeError, match="its type is"):
        again(symdl.function([x], x.sum() + w))(np.ones((2, 2)))

"""Products with the Jacobian, and gradients that are chosen rather than derived."""

import numpy as np
import pytest

import symdl
import symdl.tensor as T
from symdl import gradient as G
from symdl.graph.primitives import Callback
from tests.support.formulas import assert_all_close, computed

x, v, m = T.dvector("x"), T.dvector("v"), T.dmatrix("m")
rng = np.random.default_rng(0)


def test_rop_matches_finite_differences(mode):
    recurrent, _ = symdl.scan(lambda row, state: T.tanh(row * state + x), m, x)
    outputs = [T.nnet.softmax(m * x), x.max(), x[::-1].cumprod(), T.switch(x > 0, T.sqrt(x), 0), recurrent, x.argmax()]
    u = T.dmatrix()
    f = symdl.function([x, m, v, u], [*outputs, *symdl.Rop(outputs, [x, m], [v, u])])
    a, b, da, db = np.array([0.5, -1, 2]), rng.normal(size=(2, 3)), rng.normal(size=3), rng.normal(size=(2, 3))
    above, below = (f(a + step * da, b + step * db, da, db)[:6] for step in (1e-6, -1e-6))
    for found, high, low in zip(f(a, b, da, db)[6:], above, below):
        np.testing.assert_allclose(found, (high - low) / 2e-6, atol=1e-7)


def test_lop_adds_the_shares_of_repeated_outputs():
    y, matrix = m @ x, rng.normal(size=(2, 3))
    found = symdl.Lop([y, y], x, [v, 2 * v]).eval({m: matrix, x: [1, 2, 3], v: [1, -1]})
    np.testing.assert_allclose(found, [3, -3] @ matrix)


def test_bad_evaluation_points_and_disconnected_outputs():
    with pytest.raises(ValueError, match="must have 1 axes"):
        symdl.Rop(x * 2, x, m)
    with pytest.raises(ValueError, match="2 entries"):
        symdl.Lop(x * 2, x, [v, v])
    with pytest.raises(G.DisconnectedInputError, match="disconnected_outputs"):
        symdl.Rop(m * 2, x, v)
    assert symdl.Rop(m * 2, x, v, "ignore", "None") is None


def test_chosen_gradients_change_no_value_and_run_no_python(mode):
    marked = [G.grad_clip(x, -1, 2), G.grad_scale(x, v[0]), G.consider_constant(x) * x / x]
    looped, _ = symdl.scan(lambda state: G.grad_clip(state, -5, 5) * 2, None, x, n_steps=4)
    gradients = [symdl.grad((y**2).sum(), x) for y in marked] + [symdl.grad(looped[-1].sum(), x)]
    f = symdl.function([x, v], [*marked, G.undefined_grad(x), *gradients])
    value = [-3, 0.25, 4]
    expected = [value] * 4 + [[-1, 0.5, 2], [-60, 5, 80], [0, 0, 0], [5, 5, 5]]
    np.testing.assert_allclose(f(value, [10]), expected, atol=1e-14)
    assert mode == "FAST_COMPILE" or not any(isinstance(node.op, Callback) for node in f.maker.fgraph.toposort())
    with pytest.raises(ValueError, match="exceeds"):
        G.grad_clip(x, 1, -1)


def test_an_undefined_gradient_matters_only_if_it_is_needed():
    cost = (G.undefined_grad(x) * v).sum()
    with pytest.raises(G.NullTypeGradError, match="undefined_grad"):
        symdl.grad(cost, x)
    with pytest.raises(G.NullTypeGradError, match="undefined_grad"):
        symdl.grad(symdl.map(lambda a: G.undefined_grad(a) * 2, x)[0].sum(), x)
    with pytest.raises(ValueError, match="undefined_grad"):
        symdl.Rop(cost, x, v)
    of_x, of_v = symdl.grad(cost, [x, v], null_gradients="return")
    assert isinstance(of_x.type, G.NullType)
    with pytest.raises(G.NullTypeGradError, match="undefined_grad"):
        symdl.function([x, v], of_x)
    assert of_v.eval({x: [1, 2], v: [0, 0]}).tolist() == [1, 2]


def test_what_the_cost_reads_counts_as_used():
    a, b, c = T.dscalars("a", "b", "c")
    slope = symdl.grad(3 * a + b, a)
    assert symdl.function([a, b], slope * 2)(1, 2) == 6
    assert symdl.function([a, c], slope, givens={b: c * 2})(1, 2) == 3
    assert symdl.function([a, b, c], symdl.Rop(slope, a, c))(1, 2, 3) == 0
    assert slope.eval() == 3
    with pytest.raises(symdl.UnusedInputError, match="'c'"):
        symdl.function([a, b, c], slope)


def test_subgraph_gradients_chain_up_to_the_whole():
    hidden = T.tanh(m @ x)
    last, penalty = (hidden * v).sum() ** 2, (m**2).sum()
    (of_v,), (of_hidden,) = symdl.subgraph_grad([v], [hidden], cost=last)
    (of_m,), _ = symdl.subgraph_grad([m], [x], {hidden: of_hidden}, penalty)
    f = symdl.function([x, v, m], [of_v, of_m, *symdl.grad(last + penalty, [v, m])])
    found = f([1, 2, 3], [1, -1], rng.normal(size=(2, 3)))
    np.testing.assert_allclose(found[0], found[2])
    np.testing.assert_allclose(found[1], found[3])


def test_derivatives_of_a_loop_whole_and_truncated(mode):
    def derivatives(rate):
        whole, cut = (
            symdl.scan(lambda y: y * rate, outputs_info=T.ones_like(rate), n_steps=5, truncate_gradient=steps)[0][-1]
            for steps in (-1, 2)
        )
        found = [whole]
        for _ in range(3):
            found.append(symdl.grad(found[-1], rate))
        return [*found, symdl.grad(cut, rate)]

    assert_all_close(computed(derivatives, 3.0), [3**5, 5 * 3**4, 20 * 3**3, 60 * 3**2, 2 * 3**4])

"""A vectorized graph must give what the original gives, called once for each example."""

import pickle

import numpy as np
import pytest

import symdl
import symdl.tensor as T
from symdl.gradient import grad_clip, hessian, jacobian
from symdl.graph import toposort
from symdl.graph.primitives import Callback, Contract, External, Loop
from symdl.ifelse import ifelse
from symdl.tensor.correlation import correlate, windows
from tests.support import library_calls
from tests.support.derivatives import slopes
from tests.support.slow import slow_except, slow_if_compiled

x, w, i, k = T.dmatrix("x"), T.dmatrix("w"), T.lvector("i"), T.lscalar("k")
rng = np.random.default_rng(0)
STACKS = {
    x: rng.normal(size=(5, 3, 4)),
    w: rng.normal(size=(5, 4, 4)),
    i: rng.integers(-3, 3, (5, 6)),
    k: np.array([1, 2, 0, 2, 1]),
}


def has_loop(outputs):
    return any(isinstance(node.op, Loop) for node in toposort(outputs))


def compare(outputs, varying, mode="FAST_COMPILE"):
    stacks = {v: T.TensorType(v.dtype, [False] * (v.ndim + 1))() for v in varying}
    batched = symdl.vectorize(outputs, stacks)
    together = symdl.function([stacks.get(v, v) for v in STACKS], batched, mode=mode, on_unused_input="ignore")
    alone = symdl.function(list(STACKS), outputs, mode="FAST_COMPILE", on_unused_input="ignore")
    found = together(*(values if v in stacks else values[0] for v, values in STACKS.items()))
    expected = [alone(*(values[n * (v in stacks)] for v, values in STACKS.items())) for n in range(5)]
    for position, (result, rows) in enumerate(zip(found, zip(*expected), strict=True)):
        np.testing.assert_allclose(result, np.stack(rows), 1e-9, 1e-12, err_msg=f"output {position}", strict=True)
    return batched


def with_gradients(outputs):
    return outputs + symdl.grad(sum(T.sin(y).sum() for y in outputs), [x, w], disconnected_inputs="ignore")


def straight_outputs():
    cube = x[:, :, None] * w
    return with_gradients([
        T.tanh(x @ w) + w[0], x.max(0), x.prod(1), x.cumsum(1), x.cumprod(0), T.nnet.softmax(x), T.logsumexp(x, 0),
        T.concatenate([x, w]), x.reshape((2, -1)), T.alloc(x[0], 2, 4), x[::-1, 1:3], x[i], x[k, i], x[:, i],
        cube[i, :, k], cube[1:, i, i], T.set_subtensor(x[i], w[0]), T.inc_subtensor(cube[1:, i, k], x[0, 0]),
        T.set_subtensor(x[1:], w[:2]), windows(x, 1, 2), x.argmax(1), x.shape[0] * w, grad_clip(x, -0.1, 0.1),
        ifelse(x.shape[0] > 2, x * 2, w[:3]),
        correlate(cube.reshape((1, 2, 2, 12)), w.reshape((2, 2, 2, 2)), [2], [3]),
    ])  # fmt: skip


@pytest.mark.parametrize("varying", [[x], [w], [i], [k], [x, k], [x, w, i, k]], ids=str)
def test_primitives_are_batched_with_no_loop(varying):
    assert not has_loop(compare(straight_outputs(), varying))


def test_the_batched_graph_compiles():
    compare(straight_outputs(), [x, w, i], "FAST_RUN")


@pytest.mark.parametrize("varying", [[x], [w], [x, w]], ids=str)
def test_a_loop_stays_one_loop(varying):
    def step(row, a, b, count):
        return T.tanh(b @ w), a + row, count + 1

    states, _ = symdl.scan(step, x, [T.ones(4, "float64"), T.zeros(4, "float64"), T.constant(0)])
    batched = compare(with_gradients(states), varying, "FAST_RUN" if len(varying) == 2 else "FAST_COMPILE")
    bodies = [node.op.body.results for node in toposort(batched) if isinstance(node.op, Loop)]
    assert bodies and not any(map(has_loop, bodies))


@pytest.mark.parametrize(
    "build",
    [
        lambda: x[:k].sum(0),
        lambda: ifelse(k < 2, x[k + 1], x[0]),  # the branch not taken would be out of range
        lambda: T.unique(i % (k + 1)).sum() * x,
        lambda: symdl.scan(lambda a: (a * 2, symdl.until(a > 9)), None, abs(x[0, 0]), n_steps=20)[0][-1],
        lambda: symdl.scan(lambda a: a * x[0], None, w[0], n_steps=k + 1)[0][-1],
    ],
)
def test_examples_that_differ_in_shape_or_path_go_one_by_one(build, mode):
    compare([build()], [x, k], mode)


def operations(outputs, kind):
    return [node.op for node in toposort(outputs) if isinstance(node.op, kind)]


def in_loops(outputs, kind):
    return [op for loop in operations(outputs, Loop) for op in operations(loop.body.results, kind)]


@pytest.mark.parametrize("name", slow_except(library_calls.CALLS, "general", "det", "sort", "rfft", "unique"))
def test_a_library_routine_takes_a_stack(name):
    m, ms = T.dmatrix("m"), T.dtensor3("ms")
    results = library_calls.CALLS[name](m)
    outputs = [*results, T.grad(library_calls.cost_of(results), m)]
    *stacks, gradients = symdl.vectorize(outputs, {m: ms})
    batched = [*stacks, gradients, T.grad(library_calls.cost_of(stacks), ms)]
    assert has_loop(batched) == (name in library_calls.LOOPED)
    values = np.stack([library_calls.POINT, library_calls.POINT[::-1] * 1.1])
    expected = zip(*map(symdl.function([m], [*outputs, outputs[-1]], mode="FAST_COMPILE"), values))
    for found, rows in zip(symdl.function([ms], batched, mode="FAST_COMPILE")(values), expected, strict=True):
        np.testing.assert_allclose(found, np.stack(rows), 1e-8, 1e-10, strict=True)


def test_a_sort_after_a_product_is_one_sort_and_one_product(mode):
    batched = compare([T.sort(T.tanh(x @ w))], [x], mode)
    assert [len(operations(batched, kind)) for kind in (Contract, External, Loop)] == [1, 1, 0]


def test_the_examples_of_a_stack_fail_and_tie_each_on_its_own():
    a, stack = T.dmatrix("a"), T.dtensor3("stack")
    values = np.array([np.diag(row) for row in ([1.0, 1, 2], [0, 3, 2], [-1, 4, 9], [np.nan, 1, 2])])
    vector = T.nlinalg.eigh(a)[1][:, -1]  # which has a gradient, though the other two may have none
    for y, given in [(T.nlinalg.det(a), values), (T.slinalg.Cholesky(on_error="nan")(a), values), (vector, values[:3])]:
        ys = symdl.vectorize(y, {a: stack})
        alone = symdl.function([a], [y, T.grad(y.sum(), a)], mode="FAST_COMPILE")
        together = symdl.function([stack], [ys, T.grad(ys.sum(), stack)], mode="FAST_COMPILE")
        for found, rows in zip(together(given), zip(*map(alone, given))):
            np.testing.assert_allclose(found, rows, atol=1e-12)
            assert np.isfinite(found[0]).all()


@slow_if_compiled
def test_derivatives_through_a_solve_share_one_matrix(mode, monkeypatch):
    v, matrix, value = T.dvector(), STACKS[w][0], rng.normal(size=4)
    y = T.slinalg.solve(w + T.outer(v, v), T.sin(v))
    first, gradient = jacobian(y, v), T.grad(y @ y, v)
    f = symdl.function([v, w], [y, gradient, first, second := hessian(y @ y, v)])
    assert not has_loop([first, second])
    expected = [[slopes(lambda at: f(at, matrix)[n][j], value) for j in range(4)] for n in (0, 1)]  # noqa: B023
    ranks, solve = [], np.linalg.solve
    monkeypatch.setattr(np.linalg, "solve", lambda a, b: ranks.append(a.ndim) or solve(a, b))
    np.testing.assert_allclose(f(value, matrix)[2:], expected, 1e-5, 1e-6)
    assert set(ranks) == {2}


class Cubed(symdl.Op):
    """Its shape is known only when it has run."""

    itypes = otypes = (T.dmatrix,)
    calls = 0

    def perform(self, node, inputs, output_storage):
        self.calls += 1
        output_storage[0][0] = inputs[0] ** 3

    def grad(self, inputs, gradients):
        return [3 * inputs[0] ** 2 * gradients[0]]


class ShapedCubed(Cubed):
    def infer_shape(self, node, shapes):
        return shapes


@pytest.mark.parametrize(
    "middle",
    [
        lambda h: ShapedCubed()(h),
        lambda h: Cubed()(h),
        lambda h: ifelse(h[0, 0] > 0, h, w[:3]),
        lambda h: h[: k + 1].sum(0) * h,
        lambda h: ifelse(h[0, 0] > 0, T.exp(h), T.sin(h)),
        lambda h: ifelse(x.shape[0] > 2, ShapedCubed()(h), h),
        lambda h: symdl.scan(lambda a: (a * 2, symdl.until(a.max() > 3)), None, abs(h), n_steps=9)[0][-1],
        lambda h: symdl.scan(lambda a: T.tanh(ShapedCubed()(a)), None, h, n_steps=2)[0][-1],
    ],
)
@slow_if_compiled
def test_only_what_cannot_be_batched_is_in_a_loop(middle, mode):
    y = T.tanh(middle(T.tanh(x @ w)) @ w)
    batched = compare([y], [x, k], mode)
    assert len(operations(batched, Contract)) == 2 and not in_loops(batched, Contract)
    compare(with_gradients([y]), [x, k])


def test_a_shape_that_readers_demand_is_checked_and_needs_no_example(mode):
    op, xs = Cubed(), T.dtensor3()
    f = symdl.function([xs, w], symdl.vectorize(T.exp(op(x)) + w, {x: xs}))
    np.testing.assert_allclose(f(STACKS[x], STACKS[x][0]), np.exp(STACKS[x] ** 3) + STACKS[x][0])
    assert f(STACKS[x][:0], STACKS[x][0]).shape == (0, 3, 4) and op.calls == 5
    with pytest.raises(ValueError, match=r"has shape \(3, 4\)"):
        f(STACKS[x], STACKS[x][0].T)
    with pytest.raises(ValueError, match="same shape"):
        symdl.vectorize(T.exp(w[:k]), {k: i}).eval({w: STACKS[w][0], i: [1, 2]})


def test_a_gradient_goes_back_through_the_loop_of_one_node():
    xs = T.dtensor3()
    y = T.tanh(Cubed()(T.tanh(x @ w)).sum(0) + ifelse(x[0, 0] > 0, x[1] @ w, x[2]))
    cost = T.sin(symdl.vectorize(y, {x: xs})).sum()
    f = symdl.function([xs, w], [cost, T.grad(cost, w)], mode="FAST_COMPILE")
    wanted = slopes(lambda at: f(STACKS[x], at)[0], STACKS[w][0])
    np.testing.assert_allclose(f(STACKS[x], STACKS[w][0])[1], wanted, 1e-5, 1e-7)


def test_a_value_with_no_stack_is_computed_once_however_often_it_is_read():
    ragged = ShapedCubed()(x[: k + 1])
    centred = ragged - T.tanh(ragged.mean(0))
    batched = compare([T.exp(centred.max(0)) @ w, ragged.sum(), ragged.shape[1] * x], [x, k])
    assert len(in_loops(batched, Callback)) == 1 and not in_loops(batched, Contract)


def test_a_side_is_computed_only_for_the_examples_that_take_it(mode):
    op, xs, flag = ShapedCubed(), T.dtensor3(), T.bscalar()
    cubed = op(x)
    outputs = [*ifelse(x[0, 0] > 0, [cubed, cubed + 1], [x, x]), ifelse(flag, op(-x), x)]
    f = symdl.function([xs, flag], symdl.vectorize(outputs, {x: xs}))
    f(STACKS[x], 0)
    assert 0 < op.calls == (STACKS[x][:, 0, 0] > 0).sum() < 5


def test_a_formula_stays_stable_across_the_edge_of_a_loop():
    p, large = T.nnet.sigmoid(900 * x), T.exp(900 * x)
    compare([ifelse(k > 0, T.log(p), T.log(1 - p)), T.log(large[: k + 1].sum(0))], [x, k])


def test_a_shared_value_can_still_be_replaced():
    ks, p = T.lvector(), T.nnet.softmax(w)
    y = symdl.vectorize(T.log(p[:k]).sum(), {k: ks})
    f = symdl.function([ks, x], y, givens={p: x}, mode="FAST_COMPILE")
    np.testing.assert_allclose(f([1, 2], np.exp(np.ones((2, 5)))), [5, 10])


def test_a_check_must_pass_for_every_example():
    ks = T.lvector()
    y = symdl.vectorize(T.Assert("not positive")(w, k > 0) * k, {k: ks})
    f = symdl.function([ks, w], y, mode="FAST_COMPILE")
    assert f([1, 2], [[3]]).tolist() == [[[3]], [[6]]] and f(np.zeros(0, int), [[3]]).shape == (0, 1, 1)
    with pytest.raises(AssertionError, match="not positive"):
        f([1, 0], [[3]])


def test_a_chosen_gradient_survives_batching_and_a_pickle():
    a, scale, rows = T.dvector(), T.dscalar(), T.dmatrix()
    cost = symdl.vectorize((grad_clip(a * scale, -1, 1) ** 2).sum(), {a: rows}).sum()
    rows, scale, cost = pickle.loads(pickle.dumps((rows, scale, cost)))
    values = np.array([[0.1, 3], [-4, 0.2]])
    of_rows, of_scale = symdl.function([rows, scale], symdl.grad(cost, [rows, scale]))(values, 2)
    np.testing.assert_allclose(of_rows, np.clip(4 * values, -1, 1) * 2)
    np.testing.assert_allclose(of_scale, (np.clip(4 * values, -1, 1) * values).sum())


def test_stacks_must_fit():
    a, b, first, second = T.dscalar("a"), T.dscalar("b"), T.dvector(), T.dvector()
    with pytest.raises(TypeError, match="a stack of a"):
        symdl.vectorize(a, {a: x})
    with pytest.raises(ValueError, match="at least one"):
        symdl.vectorize(a, {})
    with pytest.raises(ValueError, match="number of elements"):
        symdl.function([first, second], symdl.vectorize([a, b], {a: first, b: second}))([1, 2], [1, 2, 3])


def test_jacobian_and_hessian_have_no_loop(mode):
    v, value, matrix = T.dvector(), rng.normal(size=4), STACKS[w][0]
    outputs = [*jacobian(T.tanh(w @ v), [v, w]), jacobian(T.outer(v, v), v), hessian(v @ w @ v + (v**3).sum(), v)]
    assert not has_loop(outputs)
    slope, eye = 1 - np.tanh(matrix @ value) ** 2, np.eye(4)
    expected = [
        slope[:, None] * matrix,
        np.einsum("i,ij,k->ijk", slope, eye, value),
        np.einsum("ik,j->ijk", eye, value) + np.einsum("jk,i->ijk", eye, value),
        matrix + matrix.T + np.diag(6 * value),
    ]
    for found, true in zip(symdl.function([v, w], outputs)(value, matrix), expected):
        np.testing.assert_allclose(found, true, atol=1e-12)

"""A vectorized graph must give what the original gives, called once for each example."""

import numpy as np
import pytest

import symdl
import symdl.tensor as T
from symdl.gradient import grad_clip, hessian, jacobian
from symdl.graph import toposort
from symdl.graph.primitives import Loop
from symdl.ifelse import ifelse
from symdl.tensor.correlation import correlate, windows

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
        lambda: T.sort(x),
        lambda: symdl.scan(lambda a: (a * 2, symdl.until(a > 9)), None, abs(x[0, 0]), n_steps=20)[0][-1],
        lambda: symdl.scan(lambda a: a * x[0], None, w[0], n_steps=k + 1)[0][-1],
    ],
)
def test_examples_that_differ_in_shape_or_path_go_one_by_one(build, mode):
    compare([build()], [x, k], mode)


def test_a_chosen_gradient_survives_batching():
    a, scale, rows = T.dvector(), T.dscalar(), T.dmatrix()
    cost = symdl.vectorize((grad_clip(a * scale, -1, 1) ** 2).sum(), {a: rows}).sum()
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

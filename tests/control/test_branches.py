"""A branch makes one pass, computes each costly value once, and hands on results of any shape."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symdl
import symdl.tensor as T
from symdl.graph import primitives as P
from symdl.ifelse import ifelse
from symdl.inspecting.kernels import kernels_of
from symdl.lowering.computation import numbered

W = np.random.default_rng(0).normal(size=(3, 3)) / 2
X = np.array([0.3, -0.5, 0.8])


def test_each_side_writes_the_result_in_one_pass():
    c, x = T.dscalar(), T.dmatrix()
    f = symdl.function([c, x], ifelse(c > 0, T.exp(2 * x), T.sin(2 * x)), "FAST_RUN", device="cpu")
    value = np.ones((300, 300))
    kernels = kernels_of(f, 1.0, value)
    assert [sorted(buffer.role for buffer in kernel.buffers) for kernel in kernels] == [["input", "result"]] * 2
    assert_allclose([f(1, value), f(-1, value)], [np.exp(2 * value), np.sin(2 * value)])


def nested(library, choose, h, w, taken):
    if not len(taken):
        return h
    return library.sin(choose(taken[0], lambda: nested(library, choose, library.tanh(h @ w), w, taken[1:]), h * h))


def second_derivative(depth):
    x, w, flags = T.dvector(), T.dmatrix(), T.bvector()
    y = nested(T, lambda c, then, other: ifelse(c, then(), other), x, w, [flags[n] for n in range(depth)])
    return symdl.function([x, w, flags], T.grad(T.sqr(T.grad(y.sum(), x)).sum(), [x, w]))


def test_second_derivatives_of_nested_conditions(mode):
    def plain(x, w, taken):
        return nested(np, lambda c, then, other: then() if c else other, x, w, taken).sum()

    def squared_gradient(x, w, taken):  # by complex steps, which are exact
        return sum((plain(x + 1e-30j * step, w, taken).imag / 1e-30) ** 2 for step in np.eye(3))

    f = second_derivative(3)
    for taken in itertools.product([0, 1], repeat=3):
        dx, dw = np.array([0.2, 0.1, -0.3]) * 1e-5, W.T * 1e-5
        change = squared_gradient(X + dx, W + dw, taken) - squared_gradient(X - dx, W - dw, taken)
        of_x, of_w = f(X, W, taken)
        assert_allclose(of_x @ dx + np.sum(of_w * dw), change / 2, rtol=1e-6)


def test_nested_conditions_compute_each_product_once():
    def products(depth):
        computation = second_derivative(depth).computation
        bodies = [computation.runnable]
        count = 0
        for roots in bodies:  # a node that two sides hold counts twice
            known = set(roots.parameters) if isinstance(roots, P.Body) else set()
            for x in symdl.graph.toposort(getattr(roots, "results", roots), known):
                count += isinstance(x.op, P.Contract)
                bodies += x.op.bodies if isinstance(x.op, P.Cond) else []
        return count, sum(isinstance(x.op, P.Contract) for x in numbered(computation.roots))

    run, written = products(12)
    assert run == written < 7 * 12


def test_a_side_finds_the_extents_of_its_result_by_running_once(mode):
    calls = []
    distinct = symdl.as_op([T.dvector], [T.dvector])(lambda v: calls.append(1) or np.unique(v))
    c, x = T.bscalar(), T.dvector()
    y = ifelse(c, distinct(x), x[x > 1])
    f = symdl.function([c, x], [y, T.ones_like(y)])
    assert [list(v) for v in f(1, [3, 1, 3])] == [[1, 3], [1, 1]]
    assert [list(v) for v in f(0, [3, 1, 3, 4])] == [[3, 3, 4], [1, 1, 1]]
    assert len(calls) == 1


def test_a_shape_needs_no_side(mode):
    c, x, i = T.bscalar(), T.dmatrix(), T.lscalar()
    row = x[i]
    f = symdl.function([c, x, i], [ifelse(c, row, T.zeros_like(row)), ifelse(c, x[i + 9], x[:, i]).shape])
    assert [list(v) for v in f(0, np.ones((4, 2)), 7)] == [[0, 0], [4]]


@pytest.mark.parametrize("outside", [False, True])
def test_stability_rules_see_into_what_a_side_captures(mode, outside):
    c, x = T.bscalar(), T.dvector()
    p = T.nnet.sigmoid(x)
    f = symdl.function([c, x], [ifelse(c, T.log(p), x), p if outside else x])
    assert list(f(1, [-1000])[0]) == [-1000]


def test_a_loop_passes_on_the_mask_of_what_it_holds(mode):
    w, rows = T.dvector(), T.dmatrix()
    root = T.sqrt(w)
    y, _ = symdl.scan(lambda row: T.switch(row > 0, root * row, 0) + T.switch(row > 1, T.log(w), 0), rows)
    gradient = symdl.function([w, rows], T.grad(y.sum(), w))
    assert_allclose(gradient([-1, 4, 0], [[0, 1, 0], [-1, 3, 0]]), [0, 1 + 1 / 4, 0])


def test_the_gradient_of_a_loop_runs_only_if_a_branch_reads_one_of_its_results(mode):
    a, b, x, i = T.bscalar(), T.bscalar(), T.dvector(), T.lscalar()
    (first, second), _ = symdl.scan(lambda v: [v * x[i], v * v], x)
    cost = ifelse(a, first.sum(), 0.0) + ifelse(b, second.sum(), 0.0) + x.sum()
    gradient = symdl.function([a, b, x, i], T.grad(cost, x))
    assert list(gradient(0, 0, [1, 2], 9)) == [1, 1]
    assert list(gradient(1, 1, [1, 2], 0)) == [1 + 1 + 3 + 2, 1 + 1 + 4]


def test_an_optimized_graph_can_be_differentiated_and_pickled():
    c, x = T.bscalar(), T.dvector()
    rows, _ = symdl.scan(lambda v: ifelse(v > 0, T.exp(v), v * v), x)
    cost = ifelse(c, T.tanh(rows @ W).sum(), rows.sum())
    graph = symdl.function([c, x], [cost, T.grad(cost, x)]).maker.fgraph
    c, x, cost, gradient = pickle.loads(pickle.dumps([*graph.inputs, *graph.outputs]))
    f = symdl.function([c, x], [gradient, T.grad(cost, x)], "FAST_COMPILE")
    slopes, values = np.where(X > 0, np.exp(X), 2 * X), np.where(X > 0, np.exp(X), X * X)
    assert_allclose(f(0, X), [slopes] * 2)
    assert_allclose(f(1, X), [slopes * (W @ (1 - np.tanh(values @ W) ** 2))] * 2)


def test_a_gradient_that_a_step_clips_is_clipped_in_each_step(mode):
    xs, w = T.dvector(), T.dscalar()
    y, _ = symdl.scan(lambda x: symdl.gradient.grad_clip(w, -1, 1) * x, xs)
    assert symdl.function([xs, w], T.grad(y.sum(), w))([3, 4, -0.5], 0) == 1 + 1 - 0.5


def test_equal_calls_merge_across_branches():
    c, a, b = T.dscalar(), T.dmatrix(), T.dvector()
    solve = T.slinalg.solve
    for outputs in [ifelse(c > 0, solve(a, b), b) + solve(a, b), [ifelse(c > 0, solve(a, b) * n, b) for n in (1, 2)]]:
        optimized = symdl.function([c, a, b], outputs).computation.optimized
        assert sum(isinstance(x.op, P.External) for x in numbered(optimized.roots)) == 1


def test_a_loop_of_no_steps_has_the_shape_of_a_side(mode):
    x, xs, w = T.dvector(), T.dmatrix(), T.dmatrix()
    y = ifelse(x[0] > 0, x @ w, x)
    f = symdl.function([xs, w], symdl.vectorize([y, y[0]], {x: xs}))
    assert [value.shape for value in f(np.zeros((0, 3)), W)] == [(0, 3), (0,)]


def test_branches_in_a_row_do_not_count_as_nested():
    y = x = T.dvector()
    flags, w = T.bvector(), T.dmatrix()
    for n in range(110):
        y = ifelse(flags[n], y @ w, y)
    gradient = symdl.function([flags, x, w], T.grad(y.sum(), x), "FAST_COMPILE")
    assert_allclose(gradient(np.arange(110) % 50 == 0, X, W), np.linalg.matrix_power(W, 3).sum(1))


def test_an_invariant_branch_that_stays_in_its_loop_stays_lazy(mode):
    x, i = T.dvector(), T.lscalar()
    y, _ = symdl.scan(lambda s: ifelse(i < 3, T.ones_like(x) + x[i], x) + s, None, x, n_steps=2)
    assert_allclose(symdl.function([x, i], y[-1])(X, 9), 3 * X)


def test_what_a_hoisted_branch_shares_with_one_in_the_loop_stays_lazy(mode):
    x, i = T.dvector(), T.lscalar()

    def step(s):
        element = x[i]
        return ifelse(i < 3, element, 1.0) + ifelse(s > 9, element, s)

    assert symdl.function([x, i], symdl.scan(step, None, T.constant(0, dtype="float64"), n_steps=2)[0][-1])(X, 9) == 2

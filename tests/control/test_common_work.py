"""What several branches need is computed once, and still only if one of them is taken."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symdl
import symdl.tensor as T
from symdl.ifelse import ifelse

WEIGHTS = np.random.default_rng(0).normal(size=(8, 3, 3))


def skipping(h, kept, weights):
    for n, w in enumerate(weights):
        h = ifelse(kept[n], h + T.tanh(h @ w), h)
    return T.sqr(h).sum()


@pytest.mark.simulated
def test_blocks_that_may_be_skipped_have_the_gradients_of_the_network_without_them(mode):
    x, kept, weights = T.dmatrix(), T.bvector(), [symdl.shared(w) for w in WEIGHTS[:4]]
    f, value = symdl.function([x, kept], T.grad(skipping(x, kept, weights), weights)), WEIGHTS[7, :2]
    for choice in ([0, 0, 0, 0], [1, 1, 1, 1], [0, 1, 0, 1], [0, 0, 1, 0]):
        h = x
        for w in itertools.compress(weights, choice):
            h = h + T.tanh(h @ w)
        plain = T.grad(T.sqr(h).sum(), weights, disconnected_inputs="ignore")
        assert_allclose(f(value, choice), symdl.function([x], plain, "FAST_COMPILE", on_unused_input="ignore")(value))


def test_their_code_grows_with_their_number():
    def size(depth):
        x, kept, weights = T.dmatrix(), T.bvector(), [symdl.shared(np.eye(3)) for _ in range(depth)]
        return len(symdl.function([x, kept], T.grad(skipping(x, kept, weights), weights)).computation.nodes)

    assert size(24) < 2.2 * size(12)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_random_branches_compute_what_lazy_python_does(seed):
    """Each product looks a weight up, and the index is out of range unless Python has needed that product."""
    rng = np.random.default_rng(seed)
    x, flags, rows, table = T.dvector(), T.bvector(), T.lvector(), T.constant(WEIGHTS)
    plan = [(rng.random(), *rng.integers(max(0, n - 4), n + 1, 3), rng.integers(5)) for n in range(14)]
    nodes, tests = [x], [flags[k] > 0 for k in range(5)]
    for n, (kind, a, b, c, k) in enumerate(plan):
        test = nodes[c].sum() > 0 if kind > 0.9 else tests[k]
        nodes.append(T.tanh(nodes[a] @ table[rows[n]]) if kind < 0.6 else ifelse(test, nodes[a], -nodes[b]))
    ends = [(k, rng.integers(8, 15)) for k in range(5)]
    f = symdl.function([x, flags, rows], sum(ifelse(tests[k], nodes[n], x) for k, n in ends), on_unused_input="ignore")

    def value(n, taken, indices):
        if not n:
            return WEIGHTS[0, 0]
        kind, a, b, c, k = plan[n - 1]
        if kind < 0.6:
            indices[n - 1] = n % 8
            return np.tanh(value(a, taken, indices) @ WEIGHTS[n % 8])
        is_true = value(c, taken, indices).sum() > 0 if kind > 0.9 else taken[k]
        return value(a, taken, indices) if is_true else -value(b, taken, indices)

    for taken in rng.random((12, 5)) < 0.4:
        indices = np.full(14, 99)
        wanted = sum(value(n if taken[k] else 0, taken, indices) for k, n in ends)
        assert_allclose(f(WEIGHTS[0, 0], taken, indices), wanted)

"""Sparse values in loops, branches and replacements, against NumPy on the dense matrices."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import symdl
import symdl.tensor as T
from symdl import sparse as S
from symdl.configuration import change_flags
from symdl.ifelse import ifelse
from tests.support.slow import slow_if_compiled

A = sp.csr_matrix([[0, 0.5, 0, 0], [0, 0, -0.7, 0], [0, 0.2, 0, 0.9], [0.4, 0, 0, 0]])
B = sp.csc_matrix([[1.1, 0, 0, 0], [0, 0, 0, 0], [0, -0.3, 0, 0], [0, 0, 0, 0.6]])
W = np.array([0.8, -1.2, 1.5])


def inputs():
    return S.csr_matrix("a", "float64"), S.csc_matrix("b", "float64"), T.dvector("w")


def dense(x):
    return x.toarray() if hasattr(x, "toarray") else x


def folded(step, start, sequence):
    for row in sequence:
        start = step(row, start)
    return start


def reduced(step, start, sequence, **options):
    return symdl.reduce(step, sequence, start, **options)[0]


def alternating(w, a, b):
    return symdl.reduce(lambda k, x, y: (y * k, x + y), w, [a, b])[0][1]


# Each is written for sparse variables, and for NumPy's arrays.
CASES = {
    "non-sequences": (
        lambda a, b, w: reduced(
            lambda k, v, a, b: T.tanh(a @ v + k * (b @ v)), T.ones(4), w, non_sequences=[a, b * 2], strict=True
        ),
        lambda a, b, w: folded(lambda k, v: np.tanh(a @ v + k * (2 * b @ v)), np.ones(4), w),
    ),
    "one pattern": (
        lambda a, b, w: reduced(lambda k, x: S.tanh(x * k) + x, a, w),
        lambda a, b, w: folded(lambda k, x: np.tanh(x * k) + x, a, w),
    ),
    "growing": (
        lambda a, b, w: reduced(lambda k, x: x @ a * k + x, b, w),
        lambda a, b, w: folded(lambda k, x: x @ a * k + x, b, w),
    ),
    "another format": (
        lambda a, b, w: reduced(lambda k, x: x.T * k, a, w),
        lambda a, b, w: folded(lambda k, x: x.T * k, a, w),
    ),
    "two states": (
        lambda a, b, w: alternating(w, a, b),
        lambda a, b, w: folded(lambda k, xy: (xy[1] * k, xy[0] + xy[1]), (a, b), w)[1],
    ),
    "an earlier step": (
        lambda a, b, w: symdl.scan(lambda k, x: x @ a * k + x, w, b)[0][1],
        lambda a, b, w: folded(lambda k, x: x @ a * k + x, b, w[:2]),
    ),
    "until": (
        lambda a, b, w: symdl.scan(lambda k, x: (x * k + b, symdl.until(k < 0)), w, a)[0][-1],
        lambda a, b, w: folded(lambda k, x: x * k + b, a, w[:2]),
    ),
    "mapped, one pattern": (lambda a, b, w: symdl.map(lambda k: a * k, w)[0][1], lambda a, b, w: a * w[1]),
    "mapped rows": (
        lambda a, b, w: symdl.map(lambda n, k: a[n : n + 1] * k, [T.arange(3), w])[0][-1],
        lambda a, b, w: a[2:3] * w[2],
    ),
    "nested": (
        lambda a, b, w: reduced(lambda k, x: reduced(lambda j, y: y * j + b * k, x, w), a, w),
        lambda a, b, w: folded(lambda k, x: folded(lambda j, y: y * j + b * k, x, w), a, w),
    ),
    "through dense zeros": (
        lambda a, b, w: reduced(lambda k, x: S.csr_from_dense(x.toarray() * k + (k - 0.8)), a, w[:1]),
        lambda a, b, w: a * w[0] + (w[0] - 0.8),
    ),
    "a branch in a loop": (
        lambda a, b, w: reduced(lambda k, x: ifelse(k > 0, x * k, x + b), a, w),
        lambda a, b, w: folded(lambda k, x: x * k if k > 0 else x + b, a, w),
    ),
    "first branch": (lambda a, b, w: ifelse(w[0] > 0, a * w[1], b), lambda a, b, w: a * w[1]),
    "second branch": (lambda a, b, w: ifelse(w[0] < 0, [w, a], [w, b[:2] * w[1]])[1], lambda a, b, w: b[:2] * w[1]),
    "a branch from dense": (
        lambda a, b, w: ifelse(w[0] < 0, a, S.csr_from_dense(b.toarray() + (w[0] - 0.8))),
        lambda a, b, w: b + (w[0] - 0.8),
    ),
    "a SciPy branch": (lambda a, b, w: ifelse(w[0] > 0, B, a) * w[2], lambda a, b, w: B.toarray() * w[2]),
    "SciPy values": (
        lambda a, b, w: reduced(lambda k, x, y: x * k + y, A, w, non_sequences=B) + ifelse(w[0] < 0, A, B),
        lambda a, b, w: folded(lambda k, x: x * k + dense(B), dense(A), w) + dense(B),
    ),
    "cloned": (lambda a, b, w: symdl.clone([w, S.tanh(a * w[0]).T], {a: b})[1], lambda a, b, w: np.tanh(b * w[0]).T),
    "a computed one replaced": (
        lambda a, b, w: symdl.clone(a @ S.sin(twice := a * 2).toarray(), {twice: b * w[0]}),
        lambda a, b, w: a @ np.sin(b * w[0]),
    ),
    "a transpose replaced": (
        lambda a, b, w: symdl.clone((turned := a.T).toarray() * w[0] + a, {turned: b}),
        lambda a, b, w: b * w[0] + a,
    ),
    "replaced in a loop": (
        lambda a, b, w: symdl.clone(reduced(lambda k, x: x @ a * k, a, w), {a: b}),
        lambda a, b, w: folded(lambda k, x: x @ b * k, b, w),
    ),
    "vectorized": (
        lambda a, b, w: symdl.vectorize(a @ (v := T.dvector()), {v: b.toarray() * w[0]}),
        lambda a, b, w: (b * w[0]) @ a.T,
    ),
}  # fmt: skip


def differences(cost, values, position):
    """Central differences, at the stored entries of a sparse matrix."""
    found = np.zeros(values[position].shape)
    for place in zip(*values[position].nonzero()):
        for sign in (1, -1):
            moved = [dense(x).copy() for x in values]
            moved[position][place] += sign * 1e-6
            found[place] += sign * cost(*moved) / 2e-6
    return found


@slow_if_compiled
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, mode):
    build, reference = CASES[name]
    y = build(*(variables := inputs()))
    gradients = symdl.grad(T.sin(dense(y) + 1).sum(), variables, disconnected_inputs="ignore")
    found, *slopes = symdl.function(variables, [y, *gradients], mode)(A, B, W)
    assert_allclose(dense(found), reference(dense(A), dense(B), W), atol=1e-14)
    if sp.issparse(found):
        found.check_format()
    for position, slope in enumerate(slopes):
        expected = differences(lambda *values: np.sin(reference(*values) + 1).sum(), [A, B, W], position)
        assert_allclose(dense(slope), expected, atol=1e-7)


def test_a_growing_state_has_the_entries_that_scipy_gives():
    a, b, w = inputs()
    f = pickle.loads(pickle.dumps(symdl.function([a, b, w], reduced(lambda k, x: x @ a + x, b, w), "FAST_COMPILE")))
    for steps in range(4):
        expected = folded(lambda k, x: x @ A + x, B, W[:steps])
        found = f(A, B, W[:steps])
        assert (found.format, found.nnz) == ("csc", expected.nnz)
        assert_allclose(dense(found), dense(expected))


@slow_if_compiled
def test_a_step_updates_sparse_shared_variables(mode):
    scaled, total, w = symdl.shared(A), symdl.shared(sp.csr_matrix((4, 4))), T.dvector()
    before = total * 1
    sums, updates = symdl.scan(
        lambda k, before: (total.sum() + before.sum(), [(scaled, scaled * k), (total, total + scaled @ scaled)]),
        w,
        non_sequences=before,
    )
    f, (x, y) = symdl.function([w], sums, mode, updates), (dense(A), np.zeros((4, 4)))
    for _ in range(2):
        expected, start = [], y.sum()
        for k in W:
            expected.append(y.sum() + start)
            x, y = x * k, y + x @ x
        assert_allclose(f(W), expected)
        assert_allclose([dense(scaled.get_value()), dense(total.get_value())], [x, y])


def test_a_state_widens_to_what_the_step_returns(interpreted):
    a, _, w = inputs()
    y = reduced(lambda k, x: x * k, S.cast(a * 10, "int32"), w)
    assert_allclose(dense(y.eval({a: A, w: W})), (10 * dense(A)).astype("int32") * W.prod())


def test_a_huge_state_is_never_dense_and_says_when_it_outgrows_its_room():
    n, (a, b, w) = 10**5, inputs()
    f = symdl.function([a, b, w], reduced(lambda k, x: x @ b, a, w), "FAST_COMPILE")
    shift = sp.eye(n, k=1, format="csc")
    assert (f(sp.eye(n), shift, W) != sp.eye(n, k=3)).nnz == 0
    with pytest.raises(ValueError, match="1,048,576 entries"):
        f(sp.eye(n), sum(sp.eye(n, k=k) for k in range(11)), W[:1])


@slow_if_compiled
def test_the_other_branch_is_not_computed(mode):
    (a, b, _), c = inputs(), T.bscalar()
    f = symdl.function([c, a, b], ifelse(c, a[[7]], a + b), mode)
    assert_allclose(dense(f(0, A, B)), dense(A + B))
    tall = sp.vstack([A, A]).tocsr()
    assert_allclose(dense(f(1, tall, B)), dense(tall[[7]]))


def test_a_computed_matrix_can_be_given_or_be_an_input(interpreted):
    a, b, _ = inputs()
    y = a @ (twice := a * 2).toarray()
    assert_allclose(symdl.function([a, b], y, givens={twice: b})(A, B), dense(A @ B))
    assert_allclose(symdl.function([a, twice], y)(A, B), dense(A @ B))
    with pytest.raises(ValueError, match="one pattern"):
        symdl.function([a, twice], a + twice)(A, A[::-1])


def test_a_known_gradient_may_be_sparse_or_dense(interpreted):
    a, b, _ = inputs()
    y = S.sqr(a).T
    slopes = [symdl.Lop(y, a, b), symdl.grad(None, a, known_grads={y: b.toarray()})]
    for slope in symdl.function([a, b], slopes)(A, A.T + B):
        assert_allclose(dense(slope), 2 * dense(A) * dense(A + B.T))


def test_a_copy_swaps_a_sparse_shared_variable():
    x, y = symdl.shared(A), symdl.shared(B.tocsr())
    assert_allclose(symdl.function([], x.toarray()).copy(swap={x: y})(), dense(B))


def test_test_values_reach_a_step():
    a, _, w = inputs()
    a.tag.test_value, w.tag.test_value = A, W
    with change_flags(compute_test_value="raise"):
        y = reduced(lambda k, x: x @ a * k, a, w)
        assert_allclose(dense(y.tag.test_value), dense(A @ A @ A @ A) * W.prod())


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda a, b, w: symdl.map(lambda row: row, a), TypeError, "sequence cannot be sparse"),
        (lambda a, b, w: symdl.scan(lambda k, x: x, w, {"initial": a, "taps": [-2]}), ValueError, "only the tap -1"),
        (lambda a, b, w: symdl.scan(lambda k, x: x.toarray(), w, a), TypeError, "next value is not"),
        (lambda a, b, w: symdl.scan(lambda k, x: a, w, T.eye(4)), TypeError, "is sparse"),
        (lambda a, b, w: symdl.scan(lambda k: {a: a * k}, w), TypeError, "only shared"),
        (lambda a, b, w: symdl.function([a, w], symdl.map(lambda k: a * k, w)[0]), TypeError, "take one step"),
        (lambda a, b, w: symdl.map(lambda k: a * k, w)[0].sum(), AttributeError, "take one step"),
        (lambda a, b, w: symdl.map(lambda k: a * k, w)[0][1:], TypeError, "one step at a time"),
        (lambda a, b, w: reduced(lambda k, x: x[1:], a, w).eval({a: A, w: W}), ValueError, "keep its shape"),
        (lambda a, b, w: ifelse(w[0], a, a.toarray()), TypeError, "alternative is not"),
        (lambda a, b, w: ifelse(w[0], a.toarray(), a), TypeError, "alternative is not"),
        (lambda a, b, w: symdl.clone(a.sum(), {a: T.eye(4)}), TypeError, "is sparse"),
    ],
)
def test_refusals(make, error, words, interpreted):
    with pytest.raises(error, match=words):
        make(*inputs())

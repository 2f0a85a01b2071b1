"""Totals of bools and small integers, and arithmetic on masks, against the same in int64."""

import numpy as np
import pytest
import scipy.signal
import scipy.sparse
from numpy.testing import assert_array_equal

import symdl
import symdl.tensor as T
from symdl import sparse
from symdl.ifelse import ifelse
from symdl.sandbox.rng_mrg import MRG_RandomStreams
from symdl.tensor.signal.conv import conv2d
from symdl.tensor.signal.pool import pool_2d

TOTALS = {
    "cumsum": (lambda m: m.cumsum(1), lambda m: m.cumsum(1)),
    "cumprod": (lambda m: m[:, :4].cumprod(1), lambda m: m[:, :4].cumprod(1)),
    "dot": (lambda m: T.dot(m, m.T), lambda m: m @ m.T),
    "batched": (lambda m: T.batched_dot(m, m), lambda m: (m * m).sum(1)),
    "tensordot": (lambda m: T.tensordot(m, m), lambda m: (m * m).sum()),
    "einsum": (lambda m: T.einsum("ij->i", m), lambda m: m.sum(1)),
    "einsum of two": (lambda m: T.einsum("ij,kl->ik", m, m), lambda m: np.outer(m.sum(1), m.sum(1))),
    "trace": (lambda m: T.trace(m[:, :2]), np.trace),
    "convolution": (lambda m: conv2d(m, m[:, 2:]), lambda m: scipy.signal.convolve2d(m, m[:, 2:], "valid")),
    "pool": (lambda m: pool_2d(m, (2, 200), mode="sum")[0], lambda m: [m[:, :200].sum(), m[:, 200:].sum()]),
    "bincount": (lambda m: T.extra_ops.bincount(np.zeros(300, int), m[0]), lambda m: [m[0].sum()]),
    "sparse sum": (lambda m: sparse.csr_from_dense(m).sum(1), lambda m: m.sum(1)),
    "sparse by dense": (lambda m: sparse.dot(sparse.csr_from_dense(m), m.T), lambda m: m @ m.T),
    "sparse by sparse": (lambda m: sparse.dot(*map(sparse.csr_from_dense, [m, m.T])), lambda m: m @ m.T),
    "sampled": (
        lambda m: sparse.sampling_dot(m, m, scipy.sparse.eye(2, dtype=bool)).toarray(),
        lambda m: m @ m.T * np.eye(2),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "most", "mode"),
    [
        ("bool", 1, "FAST_RUN"),
        ("int8", 127, "FAST_COMPILE"),
        ("uint8", 255, "FAST_RUN"),
        ("int16", 999, "FAST_COMPILE"),
    ],
)
def test_totals_do_not_wrap(dtype, most, mode):
    m, value = T.matrix(dtype=dtype), np.where(np.random.default_rng(0).random((2, 300)) < 0.95, most, 0)
    f = symdl.function([m], {name: build(m) for name, (build, _) in TOTALS.items()}, mode)
    for name, found in f(value.astype(dtype)).items():
        assert_array_equal(found, TOTALS[name][1](value), err_msg=name)


ARITHMETIC = [
    "m * 100 * 100",
    "m * 100 + n * 100",
    "-100 - 100 * m",
    "m * 200 * 200 * 200 * 200 * 200",
    "(m + 1) ** 40",
    "3 ** (m * 20)",
    "(-3 * m) ** 5",
    "-(m * -128)",
    "abs(m * -128)",
    "lib.square(m * 100)",
    "(m * 100 // 3 % 50) * 100",
    "(m * 100)[::-1].reshape((2, 2)).T.max(0) * 100",
    "lib.concatenate([m * 100, 1 - n]) * 100",
    "lib.where(n, m * 100, 3) * 100",
    "lib.maximum(m * 100, 3) + 100",
    "sum([m] * 300)",
    "(m * 100 | n * 27) * 100",
    "(m * -100 ^ n * 100) * 2",
    "(m * 100 & 127) * 100",
]


def test_a_mask_with_python_integers_does_not_wrap(mode):
    x, value = T.dvector(), np.array([-1.0, 0.5, 2, 3])
    results = [eval(text, {"lib": T, "m": x > 0, "n": x > 1}) for text in ARITHMETIC]
    branch = ifelse(x[1] > 0, (x > 0) * 100, (x > 1) * 2)
    (_, _, steps), _ = symdl.scan(lambda z, total: [total + z, (z > 0) * 1, (z > 0) * 100], x, [x[0], None, None])
    *found, branched, looped = symdl.function([x], [*results, branch * 100, steps * 100])(value)
    for text, result in zip(ARITHMETIC, found):
        assert_array_equal(result, eval(text, {"lib": np, "m": (value > 0) * 1, "n": (value > 1) * 1}), err_msg=text)
    assert_array_equal([branched, looped], [(value > 0) * 10_000] * 2)


def test_a_mask_keeps_its_bounds_through_a_draw_and_a_stopped_gradient():
    ones = [
        MRG_RandomStreams(1).binomial([1], p=1.0, dtype="int8"),
        symdl.gradient.zero_grad((T.ones(1) > 0) * 1),
        symdl.gradient.disconnected_grad((T.ones(1) > 0) * 1),
        T.sgn((T.ones(1) > 0) * 5),
    ]
    assert_array_equal(symdl.function([], [m * 100 * 100 for m in ones], "FAST_COMPILE")(), [[10_000]] * 4)


def test_an_outer_product_of_masks_leaves_float32_alone():
    x, value = T.fmatrix(), np.array([[-1, 2], [3, 4]], "float32")
    m = x > 0
    pairs = [T.einsum("bi,bj->bij", m, m), T.batched_dot(m[:, :, None], m[:, None]), m[:, :, None] @ m[:, None]]
    for found in symdl.function([x], [pair * x for pair in pairs])(value):
        assert_array_equal(found, ((value > 0)[:, :, None] & (value > 0)[:, None]) * value, strict=True)


def test_float32_weights_of_bincount_add_up_in_float64():
    weights = T.fvector()
    totals = T.extra_ops.bincount(np.zeros(9, int), weights).eval({weights: [2**24, *[1] * 8]})
    assert_array_equal(totals, np.array([2**24 + 8], "float32"), strict=True)


@pytest.mark.simulated
@pytest.mark.parametrize("mode", ["FAST_RUN", "FAST_COMPILE", "DebugMode"])
def test_a_product_keeps_its_total_in_the_accumulator(mode):
    a, b, g, stack = T.fmatrix("a"), T.fmatrix("b"), T.fmatrix("g"), T.ftensor3("stack")
    y = T.dot(a.T, b, acc_dtype="float64")
    results = [y, T.dot(a[:, 0], b[:, 0], acc_dtype="float64"), T.grad(None, b, known_grads={y: g})]
    results.append(symdl.vectorize(y, {a: stack})[1])
    assert {result.dtype for result in results} == {"float32"}
    random = np.random.default_rng(0)
    left, right, seed = (random.integers(-(2**20), 2**20, shape) for shape in [(40, 20), (40, 18), (20, 18)])
    arguments = [x.astype("float32") for x in (left, right, seed, np.stack([-left, left]))]
    exact = [left.T @ right, left[:, 0] @ right[:, 0], left @ seed, left.T @ right]  # in int64, and within 53 bits
    for found, wanted in zip(symdl.function([a, b, g, stack], results, mode=mode)(*arguments), exact):
        np.testing.assert_array_equal(found, wanted.astype("float32"), strict=True)
    assert not np.array_equal(arguments[0].T @ arguments[1], exact[0].astype("float32"))


def test_an_accumulator_must_hold_the_products():
    with pytest.raises(TypeError, match="acc_dtype=float32 cannot hold"):
        T.dot(T.dvector(), T.dvector(), acc_dtype="float32")
    x = T.ivector()
    assert T.dot(x, x, acc_dtype="int64").eval({x: [2**30, 2**30]}) == 2**61

"""Checks that this machine's code and the emulated ARM's must both pass."""

import numpy as np
from engines import ENGINES
from numpy.testing import assert_array_equal

import symdl
import symdl.tensor as T
from tools.ulp_sweep import UNARY


def check_against_interpreter(job, configure):
    """The result of one call, and all the state that it leaves."""
    outcomes = []
    for mode in ("FAST_RUN", "FAST_COMPILE"):
        configure(mode=mode)
        step, arguments, _ = ENGINES["symdl"](job, "cpu")
        outcomes.append([step(*arguments), *(x.get_value() for x in step.get_shared())])
    tolerance = 200 * np.finfo(job.dtype).eps
    for got, wanted in zip(*outcomes, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


def check_products(m, k, n):
    rng = np.random.default_rng(0)
    a, at, b, bt = T.fmatrices(4)
    products = [T.dot(a, b), T.dot(at.T, b) + 0, T.dot(a, bt.T), T.dot(at.T, bt.T), T.dot(bt, at).T]
    f = symdl.function([a, at, b, bt], products)
    for rows, depth in [(m, k), (m + 3, k + 2)]:  # the second runs a routine with symbolic extents
        left, right = (rng.integers(-4, 5, shape).astype("float32") for shape in [(rows, depth), (depth, n)])
        assert_array_equal(f(left, left.T, right, right.T), [left @ right] * 5)


def check_special_values(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 2, 3, 1e20, limits.max, np.inf, np.nan]
    values = np.array(sizes + [-size for size in sizes], dtype)
    x, y = T.col(dtype=dtype), T.vector(dtype=dtype)
    unary = [ours for ours, *_ in UNARY.values()] + [T.sqrt, T.floor, T.round, T.sgn, abs, T.isinf, T.isnan]
    outputs = [function(y) for function in unary] + [
        T.arctan2(x, y),
        x**y,
        x // y,
        x % y,
        T.max(x + y, axis=1),
        T.argmin(x * y, axis=0),
    ]
    compiled, interpreted = (
        symdl.function([x, y], outputs, mode=mode)(values[:, None], values) for mode in ("FAST_RUN", "FAST_COMPILE")
    )
    for got, wanted in zip(compiled, interpreted):
        np.testing.assert_allclose(got * 1.0, wanted * 1.0, rtol=4 * limits.eps, atol=float(limits.smallest_subnormal))
        np.testing.assert_array_equal(np.signbit(got[wanted == 0]), np.signbit(wanted[wanted == 0]))

"""Infinities, signed zeros, the integers' limits and very long sums, against NumPy."""

import operator

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import symdl
import symdl.tensor as T
from symdl.tensor.signal.pool import pool_2d
from tests.support.formulas import assert_all_close, computed

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_as_numpy(formulas, *values):
    """`formulas` takes T or NumPy first. Integers must be equal, and zeros must have the same sign."""
    results = computed(lambda *inputs: formulas(T, *inputs), *values)
    for n, (result, value) in enumerate(zip(results, formulas(np, *values), strict=True)):
        if result.dtype.kind == "f":
            assert_allclose(result, value, rtol=8 * np.finfo(result.dtype).eps, err_msg=f"result {n}")
            result, value = np.signbit(result[value == 0]), np.signbit(value[value == 0])
        assert_array_equal(result, value, err_msg=f"result {n}")


def all_pairs(first, second):
    return [grid.ravel() for grid in np.meshgrid(first, second)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_quotients_remainders_and_powers_of_awkward_floats(mode, dtype):
    sizes = np.array([0, 0.1, 0.7, 1, 3, 2.0**54, inf, nan], dtype)
    a, b = all_pairs(*[np.concatenate([sizes, -sizes])] * 2)
    assert_as_numpy(lambda _, a, b: [a // b, a % b, a // 0.1, a % -2, 7 // b, a**b, (-2) ** b, a**3, a**-2], a, b)


def test_functions_that_seem_to_cancel_keep_their_domains(mode):
    def pairs(m, x):
        inverses = [m.sqrt(x) * m.sqrt(x), m.expm1(m.log1p(x)), m.cosh(m.arccosh(x)), m.arccosh(m.cosh(x))]
        return [*inverses, (x**2) ** 1.5, (x**3) ** (1 / 3), m.sqrt(x * x), x / x, x - x, x * 0, 0 / x]

    assert_as_numpy(pairs, np.array([-inf, -2.5, -0.0, 0, 0.25, 2, inf, nan]))


def test_zeros_keep_their_signs(mode):
    def zeros(m, x):
        return [x + 0, x - 0, 0 - x, x + -0.0, x - -0.0, x * -0.0, x / 0.0, x / -0.0, m.where(x > 0, -0.0, 0.0)]

    assert_as_numpy(zeros, np.array([-0.0, 0, 2, -2]))


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint32", "uint64"])
def test_integers_at_their_limits(mode, dtype):
    limits = np.iinfo(dtype)
    a, b = all_pairs(np.array([limits.max, 1, limits.min, limits.min + 1], dtype), np.array([-1, 3, -4]).astype(dtype))

    def formulas(m, a, b):
        return [a.min(), a.argmin(), a[1:].argmax(), m.sort(a), a // b, a % b, abs(a), a + 1 > a, a * 2 // 2]

    assert_as_numpy(formulas, a, b)


def test_signed_and_unsigned_integers_are_compared_exactly(mode):
    a, b = all_pairs(np.array([-1, 2**53 + 1, 2**63 - 1]), np.array([2**53, 2**63 - 1, 2**63, 2**64 - 1], "uint64"))
    tests = [(T.lt, operator.lt), (T.ge, operator.ge), (T.eq, operator.eq), (T.neq, operator.ne)]
    results = computed(lambda a, b: [f(*pair) for f, _ in tests for pair in ((a, b), (b, a), (a, 2**63))], a, b)
    a, b = a.astype(object), b.astype(object)
    assert_array_equal(results, [f(*pair) for _, f in tests for pair in ((a, b), (b, a), (a, 2**63))])


@pytest.mark.parametrize("dtype", ["int32", "uint64", "float32"])
def test_python_integers_that_meet_first_do_not_wrap(mode, dtype):
    def formulas(n):
        return [T.mul(90, 90, n), T.constant(127) + 127 + n, -T.constant(-128) + n, T.switch(n > 2, 99, 3) * 99 + n]

    assert_array_equal(
        computed(formulas, np.array([1, 5], dtype)), [[8100, 40500], [255, 259], [129, 133], [298, 9806]]
    )


def test_long_float32_sums_do_not_drift(mode):
    x = np.tile(np.array([[0.1, 0.7], [0.3, 0.9]], "float32"), (400_000, 1))

    def sums(x):
        bias = T.zeros([2], "float32")
        pooled = pool_2d(x, (800_000, 1), True, mode="average_inc_pad")
        return [x.mean(0), pooled[0], x.var(0), symdl.grad(((x + bias) ** 2).sum(), bias)]

    exact = x.astype(float)
    assert_all_close(computed(sums, x), [exact.mean(0), exact.mean(0), exact.var(0), 2 * exact.sum(0)])

"""Checks each row of the operation table: value and dtype against NumPy, gradient against finite differences."""

import numpy as np
import pytest

import symdl
import symdl.tensor as T
from tests.support.derivatives import check_derivatives, declared
from tests.support.operation_table import CASES

pytestmark = pytest.mark.simulated


def has_floats(case):
    return any(value.dtype.kind == "f" for value in case.arguments)


def as_floats(case, dtype):
    return [value.astype(dtype) if value.dtype.kind == "f" else value for value in case.arguments]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_value_and_dtype(case, mode):
    # Both precisions go into one function, which halves the compile time.
    trials = [as_floats(case, dtype) for dtype in ("float64", "float32")[: 1 + has_floats(case)]]
    inputs = [declared(values) for values in trials]
    outputs = [case.symbolic(*variables) for variables in inputs]
    results = symdl.function([x for row in inputs for x in row], outputs)(*(value for row in trials for value in row))
    for values, output, result, tolerance in zip(trials, outputs, results, (1e-13, 2e-5)):
        wanted = np.asarray(case.reference(*values))
        assert (output.dtype, result.dtype.name, result.shape) == (*[case.dtype or wanted.dtype.name] * 2, wanted.shape)
        assert all(n == 1 for n, flag in zip(result.shape, output.broadcastable, strict=True) if flag)
        if result.dtype.kind == "f":
            np.testing.assert_allclose(result, wanted, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(result, wanted)


def is_differentiable(case):
    return has_floats(case) and case.symbolic(*declared(case.arguments)).dtype == "float64"


@pytest.mark.parametrize("case", list(filter(is_differentiable, CASES)), ids=lambda case: case.name)
def test_first_and_second_derivatives(case):
    check_derivatives(case)


@pytest.mark.parametrize("length", [2, 40])
def test_a_running_sum_keeps_the_sign_of_zero(length):
    x = T.dvector()
    assert np.signbit(T.cumsum(x).eval({x: np.full(length, -0.0)})).all()


def test_an_infinite_factor_that_is_repeated_stays_inside_its_sum(mode):
    x, signs = T.dscalar(), T.dvector()
    assert np.isnan(symdl.function([x, signs], T.alloc(x, 2, 3) @ signs)(np.inf, [1, -1, 1])).all()

"""Checks each row of the operation table: value and dtype against NumPy, gradient against finite differences."""

import numpy as np
import pytest

import symdl
import symdl.tensor as T
from tests.support.derivatives import check_derivatives, declared
from tests.support.operation_table import CASES
from tests.support.slow import slow_if_compiled

pytestmark = pytest.mark.simulated


def has_floats(case):
    return any(value.dtype.kind == "f" for value in case.arguments)


def as_floats(case, dtype):
    return [value.astype(dtype) if value.dtype.kind == "f" else value for value in case.arguments]


def check_values(cases):
    """All the cases and both precisions go into one function, which saves compilations."""
    trials = [(case, as_floats(case, "float64"), 1e-13) for case in cases]
    trials += [(case, as_floats(case, "float32"), 2e-5) for case in cases if has_floats(case)]
    inputs = [declared(values) for _, values, _ in trials]
    outputs = [case.symbolic(*variables) for (case, _, _), variables in zip(trials, inputs)]
    f = symdl.function([x for row in inputs for x in row], outputs)
    results = f(*(value for _, values, _ in trials for value in values))
    for (case, values, tolerance), output, result in zip(trials, outputs, results):
        wanted = np.asarray(case.reference(*values))
        dtype = case.dtype or wanted.dtype.name
        assert (output.dtype, result.dtype.name, result.shape) == (dtype, dtype, wanted.shape), case.name
        assert all(n == 1 for n, flag in zip(result.shape, output.broadcastable, strict=True) if flag), case.name
        if result.dtype.kind == "f":
            np.testing.assert_allclose(result, wanted, rtol=tolerance, atol=tolerance, err_msg=case.name)
        else:
            np.testing.assert_array_equal(result, wanted, err_msg=case.name)


@slow_if_compiled
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_value_and_dtype(case):
    check_values([case])


@pytest.mark.cpu_only
@pytest.mark.parametrize("first", range(0, len(CASES), 20))
def test_rows_that_are_compiled_together(first):
    check_values(CASES[first : first + 20])


def is_differentiable(case):
    return has_floats(case) and case.symbolic(*declared(case.arguments)).dtype == "float64"


@slow_if_compiled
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

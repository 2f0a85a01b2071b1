"""Checks each row of the operation table: value and dtype against NumPy, gradient against finite differences."""

import numpy as np
import pytest

import symdl
import symdl.tensor as T
from tests.support.operation_table import CASES


def declared(values):
    return [T.TensorType(value.dtype, [n == 1 for n in value.shape])() for value in values]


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


def slope(function, values, directions):
    """The derivative along `directions`, by central differences."""
    ahead, behind = ([v if d is None else v + step * d for v, d in zip(values, directions)] for step in (1e-6, -1e-6))
    return (function(*ahead) - function(*behind)) / 2e-6


def is_differentiable(case):
    return has_floats(case) and case.symbolic(*declared(case.arguments)).dtype == "float64"


@pytest.mark.parametrize("case", list(filter(is_differentiable, CASES)), ids=lambda case: case.name)
def test_first_and_second_derivatives(case):
    rng, values = np.random.default_rng(1), case.arguments
    inputs = declared(values)
    floats = [x for x in inputs if x.dtype == "float64"]
    weights = rng.uniform(0.5, 1.5, np.shape(case.reference(*values)))
    directions = [rng.uniform(-1, 1, value.shape) if value.dtype.kind == "f" else None for value in values]

    def along_directions(cost):
        gradients = T.grad(cost, floats, disconnected_inputs="ignore")
        assert [g.type for g in gradients] == [x.type for x in floats]
        return sum((g * d).sum() for g, d in zip(gradients, (d for d in directions if d is not None)))

    first = along_directions(T.sin(case.symbolic(*inputs) * weights / 8).sum())
    derivatives = symdl.function(inputs, [first, along_directions(first)], on_unused_input="ignore")
    wanted = [
        slope(lambda *v: np.sin(case.reference(*v) * weights / 8).sum(), values, directions),
        slope(lambda *v: derivatives(*v)[0], values, directions),
    ]
    np.testing.assert_allclose(derivatives(*values), wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("length", [2, 40])
def test_a_running_sum_keeps_the_sign_of_zero(length):
    x = T.dvector()
    assert np.signbit(T.cumsum(x).eval({x: np.full(length, -0.0)})).all()


def test_an_infinite_factor_that_is_repeated_stays_inside_its_sum(mode):
    x, signs = T.dscalar(), T.dvector()
    assert np.isnan(symdl.function([x, signs], T.alloc(x, 2, 3) @ signs)(np.inf, [1, -1, 1])).all()

"""Evaluates formulas on arrays."""

import numpy as np
from numpy.testing import assert_allclose

import symdl
import symdl.tensor as T


def variables_like(values):
    return [T.TensorType(value.dtype, [False] * value.ndim)() for value in values]


def gradients_of(formulas):
    return lambda x: [symdl.grad(y.sum(), x) for y in formulas(x)]


def computed(formulas, *values):
    values = [np.asarray(value) for value in values]
    inputs = variables_like(values)
    return symdl.function(inputs, formulas(*inputs), on_unused_input="ignore")(*values)


def assert_all_close(results, wanted, rtol=1e-6):
    for n, (result, value) in enumerate(zip(results, wanted, strict=True)):
        assert_allclose(result, value, rtol=rtol, err_msg=f"result {n}")


def added_at(x, rows, y):
    """For arrays and for variables."""
    if isinstance(x, np.ndarray):
        np.add.at(x := x.copy(), rows, y)
        return x
    return T.inc_subtensor(x[rows], y)

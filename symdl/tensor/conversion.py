"""How Python values and mixed dtypes become variables of one dtype."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from symdl.codegen.ir.dtypes import DTYPES, FLOATS, SIGNED
from symdl.configuration import config
from symdl.errors import user_error
from symdl.graph import Constant, Variable
from symdl.graph.types import as_numbers, dtype_name
from symdl.tensor.bounds import holds


def is_python_number(value: Any) -> bool:
    return type(value) in (int, float, bool)


def is_float(x: Variable) -> bool:
    return x.dtype in FLOATS


def constant(x: Any, name: str | None = None, ndim: int | None = None, dtype: Any = None) -> Constant:
    """A constant. A Python number without a dtype is weakly typed."""
    too_long = type(x) is int and not -(2**63) <= x < 2**64 and abs(x) < 1e308
    data = as_numbers(float(x) if too_long else x, "a constant")
    weak = dtype is None and is_python_number(x)
    if weak:
        data = data.astype("int64") if data.dtype == bool else data
        dtype = config.floatX if data.dtype.kind == "f" else None
    if ndim is not None:
        if ndim < data.ndim:
            raise user_error(ValueError, f"a constant with shape {data.shape} cannot have {ndim} axes")
        data = data.reshape((1,) * (ndim - data.ndim) + data.shape)
    with np.errstate(over="ignore"):
        made = Constant(data.astype(dtype_name(data.dtype if dtype is None else dtype), copy=False), name)
    made.literals = data.ravel() if weak else None
    return made


def _holds_variables(value: Any) -> bool:
    return isinstance(value, Variable) or (isinstance(value, list | tuple) and any(map(_holds_variables, value)))


def as_tensor_variable(x: Any, name: str | None = None, ndim: int | None = None) -> Variable:
    """A variable for a variable, a number, an array or a list of those."""
    if isinstance(x, Variable) and ndim is None:
        return x
    x = x.tolist() if isinstance(x, np.ndarray) and x.dtype == object else x  # what NumPy makes of variables
    if not _holds_variables(x):
        return constant(x, name, ndim)
    from symdl.tensor.layout import dimshuffle, stack  # which are built on this function

    variable = x if isinstance(x, Variable) else stack(list(x))
    if ndim is None or ndim == variable.ndim:
        return variable
    return dimshuffle(variable, [n if n >= 0 else "x" for n in range(variable.ndim - ndim, variable.ndim)])


@cache
def upcast(*dtypes: str) -> str:
    return np.result_type(*dtypes).name


def total_dtype(dtype: str) -> str:
    """That of a total of such numbers, in which a count does not wrap."""
    return dtype if dtype in FLOATS else DTYPES[dtype].accumulator


def _holds(dtype: str, literals: np.ndarray) -> bool:
    return holds(dtype, (int(literals.min()), int(literals.max())))


def _narrowest(literals: np.ndarray) -> str:
    """The dtype that Theano gives such numbers."""
    if literals.dtype.kind != "f":
        return next(dtype for dtype in (*SIGNED, "uint64") if _holds(dtype, literals))
    with np.errstate(over="ignore"):
        return "float32" if np.array_equal(literals.astype("float32"), literals, equal_nan=True) else config.floatX


def common_dtype(variables: Sequence[Variable]) -> str:
    """The dtype in which `variables` meet. Weakly typed ones give way where they can."""
    strong = [x.dtype for x in variables if x.literals is None]
    if not strong:
        return upcast(*([x.dtype for x in variables if is_float(x)] or [x.dtype for x in variables]))
    dtype = upcast(*strong)
    for x in variables:
        if x.literals is None or dtype in FLOATS:
            continue
        if is_float(x) or DTYPES[dtype].itemsize < 4 or not _holds(dtype, x.literals):
            dtype = upcast(dtype, _narrowest(x.literals))
    return dtype

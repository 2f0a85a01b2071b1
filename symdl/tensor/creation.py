"""Tensors that are made from a shape."""

from __future__ import annotations

from typing import Any

from symdl.errors import user_error
from symdl.graph import Variable
from symdl.graph.primitives import Broadcast, Iota
from symdl.graph.types import dtype_name
from symdl.tensor.constants import constant_value
from symdl.tensor.conversion import as_tensor_variable, common_dtype, constant, is_float
from symdl.tensor.elementwise import ceil, eq, maximum, switch
from symdl.tensor.layout import as_index, as_shape, broadcast_like, pattern_of
from symdl.tensor.scalar_op import as_dtype, cast, checked, keeping_weakness, pad_left

_countable = checked("countable", ValueError, "arange has a zero step, or bounds that are NaN or too far apart")


def alloc(value: Any, *shape: Any) -> Variable:
    """`value` repeated to fill a shape."""
    x, extents = as_tensor_variable(value), as_shape(shape)
    if x.ndim > len(extents):
        raise user_error(TypeError, f"{x} has {x.ndim} axes, more than the {len(extents)} of the shape to fill")
    return keeping_weakness(Broadcast(pattern_of(extents))(pad_left(x, len(extents)), *extents))


def zeros(shape: Any, dtype: Any = None) -> Variable:
    return alloc(constant(0, dtype=dtype_name(dtype)), *as_shape(shape))


def ones(shape: Any, dtype: Any = None) -> Variable:
    return alloc(constant(1, dtype=dtype_name(dtype)), *as_shape(shape))


def zeros_like(model: Any, dtype: Any = None, opt: bool = False) -> Variable:
    model = as_tensor_variable(model)
    return broadcast_like(constant(0, dtype=dtype or model.dtype), model)


def ones_like(model: Any, dtype: Any = None, opt: bool = False) -> Variable:
    model = as_tensor_variable(model)
    return broadcast_like(constant(1, dtype=dtype or model.dtype), model)


def fill(model: Any, value: Any) -> Variable:
    """`value` broadcast against `model`."""
    return switch(ones_like(model, "bool"), value, value)


second = fill


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Variable:
    """Evenly spaced values, as in NumPy."""
    bounds = [as_tensor_variable(x) for x in ((0, start, step) if stop is None else (start, stop, step))]
    if any(x.ndim for x in bounds):
        raise user_error(TypeError, "the bounds and step of arange must be scalars")
    if constant_value(bounds[2]) == 0:
        raise user_error(ValueError, "the step of arange cannot be zero")
    fractional = any(map(is_float, bounds))
    dtype = dtype_name(dtype or (common_dtype(bounds) if fractional else "int64"))
    start, stop, step = (cast(x, "float64" if fractional else "int64") for x in bounds)
    if constant_value(start) == 0 and constant_value(step) == 1 and not fractional:
        return as_dtype(Iota()(maximum(stop, 0)), dtype)
    if fractional:
        steps = ceil((stop - start) / step)
        length = _countable(cast(steps, "int64"), cast(abs(steps) < 2**62, "int64"))
    else:
        length = -((start - stop) // step)
    return as_dtype(start + step * Iota()(maximum(length, 0)), dtype)


def eye(n: Any, m: Any = None, k: Any = 0, dtype: Any = None) -> Variable:
    """Ones on the `k`-th diagonal of an `n` by `m` matrix."""
    rows, columns = (Iota()(as_index(size, "an extent")) for size in (n, n if m is None else m))
    return cast(eq(rows.dimshuffle(0, "x") + as_index(k, "a diagonal"), columns), dtype_name(dtype))


def identity_like(x: Variable) -> Variable:
    return eye(x.shape[0], x.shape[1], dtype=x.dtype)

"""Functions that combine elements along axes."""

from __future__ import annotations

from typing import Any

from symdl.codegen.ir.dtypes import DTYPES, FLOATS
from symdl.errors import user_error
from symdl.graph import Variable
from symdl.graph.primitives import Accumulate, LogSumExp, Norm, Reduce
from symdl.graph.types import dtype_name
from symdl.tensor.constants import Axes, constant_value, normalize_axes, normalize_axis
from symdl.tensor.conversion import as_tensor_variable, is_float, total_dtype, upcast
from symdl.tensor.elementwise import abs_, eq, isclose, isnan, maximum, minimum, neq, sqr, sqrt, switch
from symdl.tensor.layout import extent, flatten, positions, product, squeeze
from symdl.tensor.scalar_op import as_dtype, cast, floating


def _reduce(combine: Any, x: Variable, axis: Axes, keepdims: bool, accumulator: str | None = None) -> Variable:
    axes = normalize_axes(axis, x.ndim)
    if combine == "mul":  # one axis at a time, which is how its gradient copes with zeros
        for n in reversed(axes):
            x = Reduce(combine, (n,), accumulator or x.dtype)(x)
    elif axes:
        x = Reduce(combine, axes, accumulator or x.dtype)(x)
    return x if keepdims else squeeze(x, axes)


def _total(combine: str, x: Variable, axis: Axes, dtype: Any, keepdims: bool, acc_dtype: Any) -> Variable:
    dtype = dtype_name(dtype or total_dtype(x.dtype))
    accumulator = dtype_name(acc_dtype or DTYPES[x.dtype if is_float(x) or dtype == "bool" else dtype].accumulator)
    if upcast(x.dtype, accumulator) != accumulator and acc_dtype:
        raise user_error(TypeError, f"acc_dtype={accumulator} cannot hold the {x.dtype} values of {x}")
    held = x if x.dtype == dtype and is_float(x) and combine == "add" else as_dtype(x, accumulator)
    return cast(_reduce(combine, held, axis, keepdims, accumulator), dtype)


def sum(input: Any, axis: Axes = None, dtype: Any = None, keepdims: bool = False, acc_dtype: Any = None) -> Variable:
    """Integers add up in 64 bits. float32 adds up in float64 and is then rounded."""
    return _total("add", as_tensor_variable(input), axis, dtype, keepdims, acc_dtype)


def prod(
    input: Any,
    axis: Axes = None,
    dtype: Any = None,
    keepdims: bool = False,
    acc_dtype: Any = None,
    no_zeros_in_input: bool = False,
) -> Variable:
    return _total("mul", as_tensor_variable(input), axis, dtype, keepdims, acc_dtype)


def _count(x: Variable, axis: Axes) -> Variable:
    return product(extent(x, n) for n in normalize_axes(axis, x.ndim))


def mean(
    input: Any, axis: Axes = None, dtype: Any = None, op: bool = False, keepdims: bool = False, acc_dtype: Any = None
) -> Variable:
    x = as_tensor_variable(input)
    dtype = dtype_name(dtype or (x.dtype if is_float(x) else "float64"))
    total = sum(x, axis, dtype if dtype in FLOATS else "float64", keepdims, acc_dtype)
    return cast(total / cast(_count(x, axis), total.dtype), dtype)


def _centred(input: Any, axis: Axes, ddof: int, corrected: bool) -> tuple[Variable, Variable]:
    """The deviations from the mean, and their degrees of freedom."""
    if isinstance(ddof, bool):
        raise user_error(ValueError, "ddof must be a number; keepdims comes after it")
    x = as_tensor_variable(input)
    centred = x - mean(x, axis, keepdims=True)
    if corrected:  # takes out the rounding error of the mean
        centred = centred - mean(centred, axis, keepdims=True)
    count = cast(_count(x, axis), centred.dtype)
    return centred, maximum(count - ddof, 0) if ddof else count


def var(input: Any, axis: Axes = None, ddof: int = 0, keepdims: bool = False, corrected: bool = False) -> Variable:
    centred, freedom = _centred(input, axis, ddof, corrected)
    return sum(sqr(centred), axis, keepdims=keepdims) / freedom


def std(input: Any, axis: Axes = None, ddof: int = 0, keepdims: bool = False, corrected: bool = False) -> Variable:
    centred, freedom = _centred(input, axis, ddof, corrected)
    return norm(centred, 2, axis, keepdims) / sqrt(freedom)


def _extreme(combine: str, x: Any, axis: Axes, keepdims: bool) -> Variable:
    x = as_tensor_variable(x)
    return as_dtype(_reduce(combine, as_dtype(x, "int32") if x.dtype == "bool" else x, axis, keepdims), x.dtype)


def max(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    return _extreme("maximum", x, axis, keepdims)


def min(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    return _extreme("minimum", x, axis, keepdims)


def _first_extreme(combine: str, x: Any, axis: Axes, keepdims: bool) -> Variable:
    x = as_tensor_variable(x)
    axes = normalize_axes(axis, x.ndim)
    place = cast(0, "int64")
    for n in axes:
        place = place * extent(x, n) + positions(x, n)
    best = eq(x, _extreme(combine, x, axes, keepdims=True))
    return min(switch(best | isnan(x) if is_float(x) else best, place, _count(x, axes) - 1), axes, keepdims)


def argmax(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """The position of the first maximum, or of the first NaN. Several axes count as one flattened."""
    return _first_extreme("maximum", x, axis, keepdims)


def argmin(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    return _first_extreme("minimum", x, axis, keepdims)


def max_and_argmax(a: Any, axis: Axes = None, keepdims: bool = False) -> list[Variable]:
    return [max(a, axis, keepdims), argmax(a, axis, keepdims)]


def any(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    return neq(sum(cast(x, "bool"), axis, keepdims=keepdims), 0)


def all(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    return ~any(~cast(x, "bool"), axis, keepdims)


def allclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Variable:
    return all(isclose(a, b, rtol, atol, equal_nan))


def ptp(a: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    return max(a, axis, keepdims) - min(a, axis, keepdims)


def norm(x: Any, L: float, axis: Axes = None, keepdims: bool = False) -> Variable:
    """The L-norm of the elements. Its gradient at zero is zero, like that of `abs`."""
    x = as_tensor_variable(x)
    x, axes, order = as_dtype(x, floating(x.dtype)), normalize_axes(axis, x.ndim), constant_value(L)
    if order is None:
        return sum(abs_(x) ** L, axes, keepdims=keepdims) ** (1 / L)
    if order in (0, 1):
        return sum(abs_(x) if order else neq(x, 0), axes, x.dtype, keepdims)
    if abs(order) == float("inf"):
        return (max if order > 0 else min)(abs_(x), axes, keepdims)
    length = Norm(axes, float(order))(x)
    return length if keepdims else squeeze(length, axes)


def logsumexp(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    x = as_tensor_variable(x)
    axes = normalize_axes(axis, x.ndim)
    total = LogSumExp(axes)(as_dtype(x, floating(x.dtype)))
    return total if keepdims else squeeze(total, axes)


def _running(combine: Any, x: Any, axis: int | None) -> Variable:
    x = flatten(x) if axis is None else as_tensor_variable(x)
    totals = Accumulate(combine, normalize_axis(axis or 0, x.ndim))(as_dtype(x, total_dtype(x.dtype)))
    return as_dtype(totals, "bool") if x.dtype == "bool" and combine == "mul" else totals  # which is a mask still


def cumsum(x: Any, axis: int | None = None) -> Variable:
    """Integers add up in 64 bits."""
    return _running("add", x, axis)


def cumprod(x: Any, axis: int | None = None) -> Variable:
    return _running("mul", x, axis)


def largest(*args: Any) -> Variable:
    return args[0] if len(args) == 1 else maximum(largest(*args[: len(args) // 2]), largest(*args[len(args) // 2 :]))


def smallest(*args: Any) -> Variable:
    return args[0] if len(args) == 1 else minimum(smallest(*args[: len(args) // 2]), smallest(*args[len(args) // 2 :]))

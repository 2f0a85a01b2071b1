"""Shapes, and the functions that rearrange a tensor's elements."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from symdl.errors import user_error
from symdl.graph import Constant, Variable
from symdl.graph.primitives import Broadcast, Concat, DimShuffle, Iota, Map, Rebroadcast, Reshape, Size
from symdl.tensor.constants import constant_value, normalize_axes, normalize_axis
from symdl.tensor.conversion import as_tensor_variable, is_float
from symdl.tensor.elementwise import add, eq, mul, switch
from symdl.tensor.scalar_op import (
    CAST,
    as_dtype,
    builtin,
    checked,
    in_common_dtype,
    keeping_weakness,
    pad_left,
    same,
)
from symdl.tensor.short_vectors import known_length, picked_element

# Division on extents. A zero divisor is reported by the operation that the extent belongs to.
extent_div = builtin("extent_div", same, np.floor_divide, native="floordiv", arity=2)

inferable = checked("inferable", ValueError, "-1 in a shape could stand for anything, as another extent is 0")


def index_constant(number: int) -> Variable:
    return Constant(np.array(number, "int64"))


def as_index(value: Any, what: str) -> Variable:
    """An int64 scalar."""
    x = as_tensor_variable(value)
    if is_float(x) or x.ndim:
        raise user_error(TypeError, f"{what} must be an integer scalar, but {x} is {x.type}")
    return as_dtype(x, "int64") if isinstance(value, Variable) else index_constant(int(value))


def extent(x: Variable, axis: int) -> Variable:
    if isinstance(x, Constant):
        return index_constant(x.data.shape[axis])
    return index_constant(1) if x.broadcastable[axis] else Size(axis)(x)


def extents(x: Variable) -> list[Variable]:
    return [extent(x, axis) for axis in range(x.ndim)]


def filled_in(shape: Sequence[Any], x: Variable) -> list[Variable]:
    """`shape`, with an extent of `x` in the place of each None."""
    return [extent(x, axis) if n is None else as_index(n, "an extent") for axis, n in enumerate(shape)]


def product(factors: Iterable[Variable]) -> Variable:
    return functools.reduce(mul, list(factors) or [index_constant(1)])


def count(x: Variable) -> Variable:
    return product(extents(x))


def shape(x: Any) -> Variable:
    """The extents of `x`, as an int64 vector."""
    x = as_tensor_variable(x)
    return stack(extents(x)) if x.ndim else Constant(np.zeros(0, "int64"))


def get_vector_length(v: Any) -> int:
    length = known_length(as_tensor_variable(v))
    if length is None:
        raise user_error(ValueError, f"the length of {v} is not known until it is computed")
    return length


def as_shape(value: Any, ndim: int | None = None) -> list[Variable]:
    """Extents from a number, a sequence or a symbolic vector."""
    if isinstance(value, Variable) and value.ndim == 1:
        length = known_length(value) if ndim is None else ndim
        if length is None:
            raise user_error(ValueError, f"the length of the shape {value} is not known; give a tuple, or ndim")
        whole = reshape(value, (length,))  # a vector of another length fails when it is computed
        value = [whole[n] for n in range(length)]
    items = value if isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1 else [value]
    if ndim not in (None, len(items)):
        raise user_error(ValueError, f"the shape has {len(items)} entries, but ndim is {ndim}")
    return [as_index(item, "an extent") for item in items]


def pattern_of(new_extents: Sequence[Variable]) -> tuple[bool, ...]:
    return tuple(constant_value(picked_element(n)) == 1 for n in new_extents)


def dimshuffle(x: Any, pattern: Any) -> Variable:
    """Reorders axes. 'x' in `pattern` adds a broadcastable axis; only broadcastable ones may be left out."""
    x = as_tensor_variable(x)
    items = pattern if isinstance(pattern, list | tuple | range | np.ndarray) else [pattern]
    order = tuple(None if isinstance(item, str) and item == "x" else normalize_axis(item, x.ndim) for item in items)
    kept = [axis for axis in order if axis is not None]
    if len(set(kept)) < len(kept):
        raise user_error(ValueError, f"an axis is repeated in {pattern}")
    if lost := [axis for axis, flag in enumerate(x.broadcastable) if not flag and axis not in kept]:
        raise user_error(ValueError, f"cannot drop axis {lost[0]} of {x}, which is not broadcastable")
    return x if order == tuple(range(x.ndim)) else keeping_weakness(DimShuffle(order)(x))


def transpose(x: Any, axes: Any = None) -> Variable:
    x = as_tensor_variable(x)
    return dimshuffle(x, range(x.ndim)[::-1] if axes is None else axes)


def swapaxes(y: Any, axis1: int, axis2: int) -> Variable:
    y = as_tensor_variable(y)
    a, b = normalize_axis(axis1, y.ndim), normalize_axis(axis2, y.ndim)
    return dimshuffle(y, [{a: b, b: a}.get(n, n) for n in range(y.ndim)])


def squeeze(x: Any, axis: Any = None) -> Variable:
    """Drops the broadcastable axes, or those given."""
    x = as_tensor_variable(x)
    dropped = [n for n, flag in enumerate(x.broadcastable) if flag] if axis is None else normalize_axes(axis, x.ndim)
    return dimshuffle(x, [n for n in range(x.ndim) if n not in dropped])


def shape_padleft(t: Any, n_ones: int = 1) -> Variable:
    t = as_tensor_variable(t)
    return pad_left(t, t.ndim + n_ones)


def shape_padright(t: Any, n_ones: int = 1) -> Variable:
    t = as_tensor_variable(t)
    return dimshuffle(t, [*range(t.ndim), *"x" * n_ones])


def shape_padaxis(t: Any, axis: int) -> Variable:
    t = as_tensor_variable(t)
    axis = normalize_axis(axis, t.ndim + 1)
    return dimshuffle(t, [*range(axis), "x", *range(axis, t.ndim)])


def patternbroadcast(x: Any, broadcastable: Iterable[Any]) -> Variable:
    """`x` with other broadcast flags. An axis that gains one must have length 1 when computed."""
    x, pattern = as_tensor_variable(x), tuple(map(bool, broadcastable))
    if len(pattern) != x.ndim:
        raise user_error(ValueError, f"{x} has {x.ndim} axes, but the pattern has {len(pattern)}")
    return x if pattern == x.broadcastable else keeping_weakness(Rebroadcast(pattern)(x))


def addbroadcast(x: Any, *axes: int) -> Variable:
    x = as_tensor_variable(x)
    return patternbroadcast(x, [flag or n in normalize_axes(axes, x.ndim) for n, flag in enumerate(x.broadcastable)])


def unbroadcast(x: Any, *axes: int) -> Variable:
    x = as_tensor_variable(x)
    return patternbroadcast(
        x, [flag and n not in normalize_axes(axes, x.ndim) for n, flag in enumerate(x.broadcastable)]
    )


def never_negative(n: Variable, depth: int = 4) -> bool:
    n = picked_element(n)
    if (value := constant_value(n)) is not None:
        return bool(value >= 0)
    if isinstance(n.op, Map) and n.op.scalar in (add, mul, CAST) and n.dtype == "int64" and depth:
        return all(never_negative(source, depth - 1) for source in n.inputs)
    return isinstance(n.op, Size)


def reshape(x: Any, newshape: Any, ndim: int | None = None) -> Variable:
    """The same elements with another shape, in which one extent may be -1 for 'the rest'."""
    x, wanted = as_tensor_variable(x), as_shape(newshape, ndim)
    values = [constant_value(n) for n in wanted]
    if values.count(-1) > 1 or any(value is not None and value < -1 for value in values):
        raise user_error(ValueError, f"a shape may hold one -1 and no other negative number, unlike {tuple(wanted)}")
    resolved = list(wanted)
    for axis, n in enumerate(wanted):
        if values[axis] == -1 or (values[axis] is None and -1 not in values):
            others = product(wanted[:axis] + wanted[axis + 1 :])
            rest = inferable(extent_div(count(x), others), switch(eq(n, -1), others, 1))
            if values[axis] == -1:
                resolved[axis] = rest
            elif not never_negative(n):
                resolved[axis] = switch(eq(n, -1), rest, n)
    return keeping_weakness(Reshape(pattern_of(wanted))(x, *resolved))


def flatten(x: Any, ndim: int | None = None, outdim: int | None = None) -> Variable:
    """Keeps the first `ndim - 1` axes and merges the rest."""
    x = as_tensor_variable(x)
    ndim = next(n for n in (ndim, outdim, 1) if n is not None)
    if not 1 <= ndim <= max(x.ndim, 1):
        raise user_error(ValueError, f"cannot flatten {x}, which has {x.ndim} axes, to {ndim}")
    if ndim == x.ndim:
        return x
    old, flags = extents(x), x.broadcastable
    pattern = (*flags[: ndim - 1], all(flags[ndim - 1 :]))
    return keeping_weakness(Reshape(pattern)(x, *old[: ndim - 1], product(old[ndim - 1 :])))


def broadcast_like(value: Any, model: Variable) -> Variable:
    """`value` stretched to the shape and flags of `model`."""
    x = as_tensor_variable(value)
    if x.ndim > model.ndim:
        if not all(x.broadcastable[: x.ndim - model.ndim]):
            raise user_error(TypeError, f"{x} has {x.ndim} axes, too many to fill {model.ndim}")
        x = dimshuffle(x, range(x.ndim - model.ndim, x.ndim))
    return Broadcast(model.broadcastable)(pad_left(x, model.ndim), *extents(model)) if model.ndim else x


def concatenate(tensor_list: Sequence[Any], axis: int = 0) -> Variable:
    if not isinstance(tensor_list, list | tuple):
        raise user_error(TypeError, "concatenate takes a list or tuple of tensors")
    if not tensor_list:
        raise user_error(ValueError, "there is nothing to concatenate")
    parts = in_common_dtype(*tensor_list)
    if {part.ndim for part in parts} != {parts[0].ndim} or not parts[0].ndim:
        found = ", ".join(f"{part} has {part.ndim}" for part in parts[:6])
        raise user_error(TypeError, f"tensors to join need the same number of axes, at least one; {found}")
    return Concat(normalize_axis(axis, parts[0].ndim))(*parts)


def join(axis: int, *tensors: Any) -> Variable:
    return concatenate(tensors, axis)


def stack(*given: Any, axis: int = 0, tensors: Sequence[Any] = ()) -> Variable:
    """Joins along a new axis: `stack([a, b], axis)` or `stack(a, b)`."""
    if given and isinstance(given[0], list | tuple):
        given, axis = tuple(given[0]), given[1] if len(given) == 2 else axis
    return concatenate([shape_padaxis(x, axis) for x in given or tensors], axis)


def horizontal_stack(*args: Any) -> Variable:
    return concatenate(args, 1)


def vertical_stack(*args: Any) -> Variable:
    return concatenate(args, 0)


def positions(x: Variable, axis: int) -> Variable:
    """The index along an axis of `x`, ready to broadcast against it."""
    return DimShuffle(tuple(0 if n == axis else None for n in range(x.ndim)))(Iota()(extent(x, axis)))

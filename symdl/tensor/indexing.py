"""NumPy's indexing, for reading and for making changed copies."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from symdl.codegen.ir import expr as E
from symdl.errors import user_error
from symdl.graph import Variable
from symdl.graph.primitives import Broadcast, Gather, Scatter, Selection
from symdl.tensor.constants import constant_value, normalize_axis
from symdl.tensor.conversion import as_tensor_variable, is_float
from symdl.tensor.elementwise import eq, maximum, minimum, switch
from symdl.tensor.guards import having_extents, one_of, provided
from symdl.tensor.layout import (
    as_index,
    broadcast_like,
    dimshuffle,
    extent,
    extent_div,
    flatten,
    index_constant,
    patternbroadcast,
    positions,
    shape_padright,
)
from symdl.tensor.masks import flatnonzero, nonzero
from symdl.tensor.scalar_op import as_dtype, builtin, checked, pad_left, same
from symdl.tensor.short_vectors import known_length

# Where a slice's bound lands on an axis of length n. `low` is 0 going forwards, and -1 going backwards.
slice_bound = builtin(
    "slice_bound",
    same,
    lambda i, n, low: np.clip(np.where(i < 0, i + n, i), low, n + low),
    native=lambda i, n, low: E.minimum(E.maximum(E.select(i < 0, i + n, i), low), n + low),
    arity=3,
)

_covers = checked("covers", IndexError, "a boolean mask does not have the shape of the axes that it indexes")
_in_range = checked("in_range", ValueError, "an index is negative or too large; mode may be 'wrap' or 'clip'")


def _within_int64(given: Any) -> Any:
    return max(-(2**62), min(given, 2**62)) if isinstance(given, int) else given


def _takes_all(part: slice, broadcastable: bool) -> bool:
    numbers = part.start, part.stop, part.step
    if broadcastable and part.step != 0 and all(number is None or type(number) is int for number in numbers):
        return len(range(1)[part]) == 1
    return all(number is None for number in numbers)


def _range(part: slice, n: Variable) -> list[Variable]:
    """The start, step and length of a slice."""
    step = as_index(1 if part.step is None else _within_int64(part.step), "a slice's step")
    known_step = constant_value(step)
    if known_step == 0:
        raise user_error(ValueError, "a slice's step cannot be zero")

    def by_direction(forwards: Any, backwards: Any) -> Variable:
        if known_step is None:
            return as_index(switch(step < 0, backwards, forwards), "")
        return as_index(backwards if known_step < 0 else forwards, "")

    def bound(given: Any, forwards: Any, backwards: Any) -> Variable:
        if given is None:
            return by_direction(forwards, backwards)
        return slice_bound(as_index(_within_int64(given), "a slice's bound"), n, by_direction(0, -1))

    start, stop = bound(part.start, 0, n - 1), bound(part.stop, n, -1)
    if known_step == -1 and part.start is None and part.stop is None:
        return [start, step, n]
    return [start, step, maximum(stop - start if known_step == 1 else -extent_div(start - stop, step), 0)]


def _as_array(item: Any) -> Variable:
    if isinstance(item, list | tuple) and not item:
        item = np.zeros(0, "int64")
    return as_tensor_variable(np.bool_(item) if isinstance(item, bool) else item)


def as_indices(item: Any) -> Variable:
    index = _as_array(item)
    if is_float(index):
        raise user_error(TypeError, f"an index must be an integer, but {index} is {index.dtype}")
    # The upper half of uint64 must stay out of range, and not turn negative.
    return as_dtype(minimum(index, 2**63 - 1) if index.dtype == "uint64" else index, "int64")


def _of_one_shape(arrays: Sequence[Variable]) -> list[Variable]:
    """Index arrays broadcast as in NumPy: an axis of length 1 stretches, broadcastable or not."""
    ndim = max((index.ndim for index in arrays), default=0)
    arrays = [pad_left(index, ndim) for index in arrays]
    lengths = [[extent(index, n) for index in arrays if not index.broadcastable[n]] for n in range(ndim)]
    if all(len(found) < 2 for found in lengths):
        return arrays
    shape = [functools.reduce(lambda a, b: switch(eq(a, 1), b, a), found or [index_constant(1)]) for found in lengths]
    return [Broadcast(tuple(not found for found in lengths))(index, *shape) for index in arrays]


def _is_mask(item: Any) -> bool:
    return isinstance(item, Variable) and item.dtype == "bool"


def _axes_used(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if _is_mask(item) else 1


def _items(key: Any) -> list[Any]:
    """The parts of a key, with arrays and numbers as variables."""
    is_several = isinstance(key, tuple) or (isinstance(key, list) and any(isinstance(item, slice) for item in key))
    return [
        item if item is None or item is Ellipsis or isinstance(item, slice) else _as_array(item)
        for item in (key if is_several else [key])
    ]


def _fitted(mask: Variable, x: Variable, axis: int) -> Variable:
    return having_extents(_covers, mask, [extent(x, axis + n) for n in range(mask.ndim)])


def _unmasked(x: Variable, items: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The axes of `x` with "x" for each new one, and a slice or an array of integers for each of those."""
    pattern: list[Any] = []
    plain: list[Any] = []
    axis = 0
    for item in _without_ellipsis(x, items):
        used = _axes_used(item)
        pattern += range(axis, axis + used) if used else "x"
        if _is_mask(item):
            plain += nonzero(_fitted(item, x, axis)) if used else [flatnonzero(item)]
        else:
            plain.append(slice(None) if item is None else item)
        axis += used
    return pattern, plain


def _without_ellipsis(x: Variable, items: Sequence[Any]) -> list[Any]:
    """The items with slices in place of '...', so that they use every axis of `x`."""
    used = sum(map(_axes_used, items))
    dots = [n for n, item in enumerate(items) if item is Ellipsis]
    if len(dots) > 1:
        raise user_error(IndexError, "an index may hold one '...'")
    if used > x.ndim:
        raise user_error(IndexError, f"{x} has {x.ndim} axes, but {used} indices")
    at = dots[0] if dots else len(items)
    return [*items[:at], *[slice(None)] * (x.ndim - used), *items[at + 1 :]]


def subtensor(x: Any, key: Any) -> Variable:
    """`x[key]`, with integers, slices, None, '...', integer arrays and boolean masks."""
    x = as_tensor_variable(x)
    if type(key) is int and x.ndim == 1 and (length := known_length(x)) is not None and not -length <= key < length:
        raise user_error(IndexError, f"index {key} is out of range for a vector of length {length}")
    result = _gather(x, key)
    result.__dict__["_indexed"] = x, key
    return result


def _selection(x: Variable, key: Any) -> tuple[Variable, Selection, list[Variable]]:
    """`x` with its new axes, what `key` selects of that, and the selection's parameters."""
    given = _items(key)
    pattern, items = _unmasked(x, given)
    x = dimshuffle(x, pattern)
    indexed = [n for n, item in enumerate(items) if not isinstance(item, slice)]
    arrays = dict(zip(indexed, _of_one_shape([as_indices(items[n]) for n in indexed])))
    kinds: list[Any] = []
    parameters = []
    for axis, item in enumerate(items):
        if axis in arrays:
            kinds.append("array")
            parameters.append(arrays[axis])
        elif _takes_all(item, x.broadcastable[axis]):
            kinds.append("whole")
        else:
            kinds.append("range")
            parameters += _range(item, extent(x, axis))
    # As in NumPy, the arrays' axes go first unless the arrays stand side by side.
    places = [n for n, item in enumerate(given) if isinstance(item, Variable)]
    together = bool(places) and places[-1] - places[0] == len(places) - 1
    return x, Selection(tuple(kinds), indexed[0] if together else 0), parameters


def _gather(x: Variable, key: Any) -> Variable:
    padded, selection, parameters = _selection(x, key)
    return padded if padded is not x and not parameters else Gather(selection)(padded, *parameters)


def _changed(part: Any, value: Any, adds: bool) -> Variable:
    if "_indexed" not in getattr(part, "__dict__", ()):
        raise user_error(TypeError, f"the first argument must be the result of indexing, as in x[1:], not {part}")
    x, key = part.__dict__["_indexed"]
    items, y = _items(key), as_dtype(as_tensor_variable(value), x.dtype)
    if len(items) == 1 and _is_mask(mask := items[0]) and not y.ndim:  # needs no positions
        where = shape_padright(_fitted(mask, x, 0), x.ndim - mask.ndim)
        where = patternbroadcast(where, [*x.broadcastable[: mask.ndim], *where.broadcastable[mask.ndim :]])
        return switch(where, x + y if adds else y, x)
    padded, selection, parameters = _selection(x, key)
    y = broadcast_like(y, Gather(selection)(padded, *parameters))
    wide = "int64" if adds and x.dtype == "bool" else x.dtype
    whole = as_dtype(Scatter(selection, adds)(as_dtype(padded, wide), as_dtype(y, wide), *parameters), x.dtype)
    old_axes = [n for n, axis in enumerate(_unmasked(x, items)[0]) if axis != "x"]
    return patternbroadcast(dimshuffle(whole, old_axes), x.broadcastable)


def set_subtensor(x: Any, y: Any, inplace: bool = False, tolerate_inplace_aliasing: bool = False) -> Variable:
    """`set_subtensor(t[key], y)` is `t` with `y` in place of that part. With repeated indices the last wins."""
    return _changed(x, y, adds=False)


def inc_subtensor(
    x: Any, y: Any, inplace: bool = False, set_instead_of_inc: bool = False, tolerate_inplace_aliasing: bool = False
) -> Variable:
    """`inc_subtensor(t[key], y)` is `t` with `y` added to that part. Repeated indices add up."""
    return _changed(x, y, adds=not set_instead_of_inc)


def take(a: Any, indices: Any, axis: int | None = None, mode: str = "raise") -> Variable:
    """As `numpy.take`."""
    a = flatten(a) if axis is None else as_tensor_variable(a)
    axis, index = normalize_axis(axis or 0, a.ndim), as_indices(indices)
    if one_of(mode, ("raise", "clip", "wrap"), "the mode of take") != "raise":
        index = within(index, extent(a, axis), mode)
    return slice_along(a, axis, index)


def within(index: Variable, length: Variable, mode: str) -> Variable:
    """Indices from 0 up to `length`. Others are an error, or are brought there by 'wrap' or 'clip'."""
    if mode == "raise":
        return provided(_in_range, (index >= 0) & (index < length), index)
    return index % length if mode == "wrap" else index.clip(0, length - 1)


def slice_along(x: Variable, axis: int, item: Any) -> Variable:
    return subtensor(x, (slice(None),) * axis + (item,))


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Variable:
    """As `numpy.take_along_axis`. The result may be given to `set_subtensor` and `inc_subtensor`."""
    x, index = flatten(arr) if axis is None else as_tensor_variable(arr), as_indices(indices)
    if index.ndim != x.ndim:
        raise user_error(ValueError, f"{x} has {x.ndim} axes, but its indices {index} have {index.ndim}")
    axis = normalize_axis(axis or 0, x.ndim)
    others = [0 if flag else positions(x, n) for n, flag in enumerate(x.broadcastable)]
    return subtensor(x, (*others[:axis], index, *others[axis + 1 :]))

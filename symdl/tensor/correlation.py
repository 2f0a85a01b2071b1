"""Sliding windows, and the grouped cross-correlation that every convolution comes down to.

Images are (batch, group, channel, *space), and filters (group, output, channel, *space).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from symdl.errors import user_error
from symdl.graph import Variable
from symdl.graph.primitives import Correlate, Gather, Scatter, Selection, Window
from symdl.tensor.constants import constant_value
from symdl.tensor.conversion import constant
from symdl.tensor.creation import alloc, zeros
from symdl.tensor.elementwise import maximum
from symdl.tensor.indexing import set_subtensor
from symdl.tensor.layout import (
    as_index,
    as_shape,
    dimshuffle,
    extent,
    extent_div,
    extents,
    index_constant,
    patternbroadcast,
)
from symdl.tensor.products import contract
from symdl.tensor.scalar_op import as_factors, checked

_large_enough = checked(
    "large_enough", ValueError, "a window's size or step is not positive, or its padding is negative"
)


def window_numbers(given: Any, count: int, what: str, least: int = 1) -> list[Variable]:
    """A size, step or padding for each of `count` axes, checked now or, if it is symbolic, by each call."""
    numbers = as_shape(given, count)
    known = [constant_value(n) for n in numbers]
    if any(value is not None and value < least for value in known):
        raise user_error(ValueError, f"{what} must be at least {least} on each axis, but is {given}")
    return [_large_enough(n, n >= least) if value is None else n for n, value in zip(numbers, known)]


def _box(ndim: int, starts: Sequence[Any], lengths: Sequence[Variable]) -> tuple[Selection, list[Variable]]:
    """Ranges of the last axes. Unlike slices they are not clipped, so their lengths stay evident."""
    kinds: list[Any] = ["whole"] * (ndim - len(starts)) + ["range"] * len(starts)
    ranges = [(as_index(start, "padding"), index_constant(1), length) for start, length in zip(starts, lengths)]
    return Selection(tuple(kinds)), [number for own in ranges for number in own]


def cropped(x: Variable, starts: Sequence[Any], lengths: Sequence[Variable]) -> Variable:
    """Part of the last axes of `x`. The caller sees to it that it lies inside them."""
    selection, parameters = _box(x.ndim, starts, lengths)
    return Gather(selection)(x, *parameters)


def padded(x: Variable, widths: Sequence[tuple[Any, Any]], value: Any = 0) -> Variable:
    """`x` with `value` before and after each of its last axes. No width may be negative."""
    if all(constant_value(width) == 0 for pair in widths for width in pair):
        return x
    first = x.ndim - len(widths)
    lengths = extents(x)[first:]
    room = alloc(
        constant(value, dtype=x.dtype), *extents(x)[:first], *(n + a + b for n, (a, b) in zip(lengths, widths))
    )
    flags = [*x.broadcastable[:first], *[False] * len(widths)]
    selection, parameters = _box(x.ndim, [before for before, _ in widths], lengths)
    return Scatter(selection, adds=False)(patternbroadcast(room, flags), patternbroadcast(x, flags), *parameters)


def count_windows(length: Variable, step: Any, size: Any, dilation: Any = 1) -> Variable:
    """How many windows fit entirely."""
    return maximum(extent_div(length - (size - 1) * dilation - 1, step) + 1, 0)


def windows(x: Variable, axis: int, size: Any, step: Any = 1, dilation: Any = 1) -> Variable:
    """A view in which `axis` counts windows and a new last axis runs within one. The numbers must be positive."""
    step, size, dilation = (as_index(n, "a window's size or step") for n in (step, size, dilation))
    return Window(axis)(x, count_windows(extent(x, axis), step, size, dilation), step, size, dilation)


def correlate(images: Any, filters: Any, strides: Sequence[int], dilations: Sequence[int]) -> Variable:
    return Correlate(tuple(strides), tuple(dilations))(*as_factors(images, filters))


def labelled_windows(
    op: Correlate, images: Variable, sizes: Sequence[Variable]
) -> tuple[Variable, list[int], list[int], list[int]]:
    """The images' windows, and labels for the axes of those, of the filters and of the result."""
    for axis, row in enumerate(zip(sizes, op.strides, op.dilations), 3):
        images = windows(images, axis, *row)
    batch, group, channel, output, *rest = range(4 + 2 * len(sizes))
    space, within = rest[: len(sizes)], rest[len(sizes) :]
    return (
        images,
        [batch, group, channel, *space, *within],
        [group, output, channel, *within],
        [batch, group, output, *space],
    )


def correlate_windows(op: Correlate, images: Variable, filters: Variable) -> Variable:
    view, of_view, of_filters, of_result = labelled_windows(op, images, extents(filters)[3:])
    return contract(view, of_view, filters, of_filters, of_result)


def filters_gradient(op: Correlate, images: Variable, g: Variable, sizes: Sequence[Variable]) -> Variable:
    """The transpose in the filters, which have these spatial `sizes`."""
    view, of_view, of_filters, of_result = labelled_windows(op, images, sizes)
    return contract(g, of_result, view, of_view, of_filters)


def _in_phases(filters: Variable, phases: Sequence[int]) -> Variable:
    """Flipped filters whose outputs are the channels, each once for every phase, with the taps of that phase."""
    groups, outputs, channels, *sizes = extents(filters)
    taps, rank = [size if n == 1 else extent_div(size + n - 1, n) for size, n in zip(sizes, phases)], len(phases)
    if max(phases) > 1:
        whole = padded(filters, [(0, count * n - size) for count, n, size in zip(taps, phases, sizes)])
        apart = whole.reshape([groups, outputs, channels, *(n for pair in zip(taps, phases) for n in pair)])
        order = [0, 1, 2, *range(4, 3 + 2 * rank, 2), *range(3, 3 + 2 * rank, 2)]
        filters = dimshuffle(apart, order).reshape([groups, outputs, channels * math.prod(phases), *taps])
    return dimshuffle(filters, [0, 2, 1, *range(3, 3 + rank)])[(..., *[slice(None, None, -1)] * rank)]


def images_gradient(op: Correlate, g: Variable, filters: Variable, lengths: Sequence[Variable]) -> Variable:
    """The transpose in the images, which have these spatial `lengths`: `g`, padded, against the flipped filters.

    Pixels a stride apart meet the same taps, so each such phase is an output of its own. Along a
    dilated axis there is one phase, and `g` is spread out with zeros.
    """
    phases = [stride if dilation == 1 else 1 for stride, dilation in zip(op.strides, op.dilations)]
    flipped, rank = _in_phases(filters, phases), len(lengths)
    counts = [length if n == 1 else extent_div(length + n - 1, n) for length, n in zip(lengths, phases)]
    reaches = [(size - 1) * dilation for size, dilation in zip(extents(flipped)[3:], op.dilations)]
    room = zeros([*extents(g)[:3], *(count + reach for count, reach in zip(counts, reaches))], g.dtype)
    stops = [
        reach + n if phase > 1 else length for reach, n, phase, length in zip(reaches, extents(g)[3:], phases, lengths)
    ]
    places = [slice(reach, stop, stride // n) for reach, stop, stride, n in zip(reaches, stops, op.strides, phases)]
    result = correlate(set_subtensor(room[(..., *places)], g), flipped, [1] * rank, op.dilations)
    leading = [*extents(g)[:2], extent(filters, 2)]
    flags = [*g.broadcastable[:2], filters.broadcastable[2], *[False] * rank]
    if max(phases) == 1:
        return patternbroadcast(result.reshape([*leading, *lengths]), flags)
    order = [0, 1, 2, *(3 + axis + offset for axis in range(rank) for offset in (rank, 0))]
    interleaved = dimshuffle(result.reshape([*leading, *phases, *counts]), order)
    joined = patternbroadcast(interleaved.reshape([*leading, *(count * n for count, n in zip(counts, phases))]), flags)
    return cropped(joined, [0] * rank, lengths)

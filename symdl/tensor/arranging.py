"""Tensors made by repeating, shifting, splitting or choosing among the elements of others."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

from symdl.errors import user_error
from symdl.graph import Variable
from symdl.tensor.constants import normalize_axis
from symdl.tensor.conversion import as_tensor_variable, is_float
from symdl.tensor.creation import alloc, arange, fill, zeros, zeros_like
from symdl.tensor.elementwise import and_, eq, maximum
from symdl.tensor.guards import one_of, provided, with_axes
from symdl.tensor.indexing import as_indices, inc_subtensor, slice_along, take, take_along_axis, within
from symdl.tensor.layout import (
    as_index,
    as_shape,
    concatenate,
    dimshuffle,
    extent,
    extents,
    flatten,
    patternbroadcast,
    positions,
    reshape,
    shape_padaxis,
    stack,
)  # fmt: skip
from symdl.tensor.masks import flatnonzero
from symdl.tensor.reductions import cumsum
from symdl.tensor.scalar_op import checked, pad_left
from symdl.tensor.short_vectors import known_length

_countable = checked("repeatable", ValueError, "a number of repeats is negative")
_partition = checked("partition", ValueError, "the sizes given to split are negative, or do not add up to the length")


def _repetitions(reps: Any, ndim: int | None) -> list[Variable]:
    counts = as_tensor_variable(reps)
    if isinstance(reps, list | tuple) and not reps:
        return []
    if is_float(counts) or counts.ndim > 1:
        raise user_error(
            ValueError, f"the repetitions of tile must be an integer or a vector of them, not {counts.type}"
        )
    if isinstance(reps, Variable) and reps.ndim and ndim is not None and known_length(reps) is None:
        return as_shape(concatenate([alloc(1, ndim - extent(reps, 0)), reps]), ndim)
    return as_shape(reps)


def tile(x: Any, reps: Any, ndim: int | None = None) -> Variable:
    """As `numpy.tile`. `ndim`, the result's, is needed if the length of `reps` is not known."""
    x, counts = as_tensor_variable(x), _repetitions(reps, ndim)
    least = max(x.ndim, len(counts))
    if ndim is not None and ndim < least:
        raise user_error(ValueError, f"tiling {x} gives at least {least} axes, but ndim is {ndim}")
    x = pad_left(x, ndim or least)
    pairs = list(zip(as_shape([1] * (x.ndim - len(counts))) + counts, extents(x)))
    spaced = dimshuffle(x, [item for axis in range(x.ndim) for item in ("x", axis)])
    copies = alloc(spaced, *itertools.chain(*pairs))
    return reshape(copies, [n if flag else n * length for (n, length), flag in zip(pairs, x.broadcastable)])


def repeat(x: Any, repeats: Any, axis: int | None = None) -> Variable:
    """As `numpy.repeat`, with one count or with one for each element."""
    x = flatten(x) if axis is None else as_tensor_variable(x)
    axis, counts = normalize_axis(axis or 0, x.ndim), as_tensor_variable(repeats)
    if is_float(counts) or counts.ndim > 1:
        error = TypeError if is_float(counts) else ValueError
        raise user_error(error, f"the counts of repeat must be an integer or a vector of them, not {counts.type}")
    before, (length, *after) = extents(x)[:axis], extents(x)[axis:]
    if all(counts.broadcastable):
        count = as_index(dimshuffle(counts, ()), "a count")
        copies = alloc(shape_padaxis(x, axis + 1), *before, length, count, *after)
        return reshape(copies, [*before, length * count, *after])
    counts = alloc(as_indices(counts), length)
    total = provided(_countable, counts >= 0, counts.sum())
    runs_ending = inc_subtensor(zeros([total + 1], "int64")[cumsum(counts)], 1)
    return take(x, cumsum(runs_ending[:-1]), axis)


def roll(x: Any, shift: Any, axis: int | None = None) -> Variable:
    """As `numpy.roll`, along one axis."""
    x = as_tensor_variable(x)
    if axis is None:
        return patternbroadcast(reshape(roll(flatten(x), shift, 0), extents(x)), x.broadcastable)
    axis = normalize_axis(axis, x.ndim)
    cut = -as_index(shift, "a shift") % maximum(extent(x, axis), 1)
    parts = [slice_along(x, axis, part) for part in (slice(cut, None), slice(cut))]
    return patternbroadcast(concatenate(parts, axis), x.broadcastable)


def split(x: Any, splits_size: Any, n_splits: int, axis: int = 0) -> Variable | list[Variable]:
    """Consecutive parts with the given lengths along an axis. A single part is not put in a list."""
    x, sizes = as_tensor_variable(x), as_shape(splits_size, n_splits)
    axis, ends = normalize_axis(axis, x.ndim), list(itertools.accumulate(sizes))
    x = provided(_partition, and_(eq(ends[-1], extent(x, axis)), *(n >= 0 for n in sizes)), x)
    parts = [slice_along(x, axis, slice(start, end)) for start, end in zip([0, *ends], ends)]
    return parts[0] if n_splits == 1 else parts


def stacklists(arg: Any) -> Variable:
    """One tensor from nested lists of tensors."""
    return as_tensor_variable(arg)


def compress(condition: Any, x: Any, axis: int | None = None) -> Variable:
    """The slices of `x` along an axis where a vector is not zero."""
    return take(x, flatnonzero(with_axes(condition, "the condition of compress", 1, 1)), axis)


def choose(a: Any, choices: Any, out: None = None, mode: str = "raise") -> Variable:
    """As `numpy.choose`: at each position, the element of the choice that `a` numbers."""
    if out is not None:
        raise user_error(TypeError, "a symbolic result cannot be written to `out`")
    if isinstance(choices, list | tuple) and choices:
        model = sum(zeros_like(choice, "int8") for choice in choices)
        choices = stack([fill(model, as_tensor_variable(choice)) for choice in choices])
    choices = with_axes(choices, "choose", 1)
    index = within(as_indices(a), extent(choices, 0), one_of(mode, ("raise", "wrap", "clip"), "the mode of choose"))
    ndim = max(index.ndim + 1, choices.ndim)
    choices = dimshuffle(choices, [0, *"x" * (ndim - choices.ndim), *range(1, choices.ndim)])
    return take_along_axis(choices, pad_left(index, ndim), 0)[0]


def inverse_permutation(perm: Any) -> Variable:
    """For each permutation along the last axis, the one that undoes it."""
    perm = with_axes(perm, "inverse_permutation", 1)
    return inc_subtensor(take_along_axis(zeros_like(perm), perm, -1), positions(perm, perm.ndim - 1))


def permute_row_elements(x: Any, y: Any, inverse: bool = False) -> Variable:
    """`x` with each row reordered by the matching row of `y`, or by its inverse."""
    x, y = as_tensor_variable(x), inverse_permutation(y) if inverse else as_tensor_variable(y)
    ndim = max(x.ndim, y.ndim)
    return take_along_axis(pad_left(x, ndim), pad_left(y, ndim), -1)


@dataclass(frozen=True)
class _Grid:
    """Indexed with slices, it gives the coordinates along each: in full, or ready to broadcast if `sparse`."""

    sparse: bool

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        ranges = [arange(part.start or 0, part.stop, 1 if part.step is None else part.step) for part in parts]
        axes = range(len(ranges))
        lines = [dimshuffle(ranges[axis], [0 if n == axis else "x" for n in axes]) for axis in axes]
        grids = lines if self.sparse else [alloc(line, *(extent(own, 0) for own in ranges)) for line in lines]
        return grids if isinstance(key, tuple) else grids[0]


mgrid, ogrid = _Grid(sparse=False), _Grid(sparse=True)

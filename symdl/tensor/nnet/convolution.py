"""Convolution over any number of spatial axes, and its two transposes.

Images are (batch, channel, *space) and filters (output, channel in the group, *space). Unshared
filters differ from place to place: (output, *places, channel in the group, *space).
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

from symdl import hooks
from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.graph.primitives import Correlate, Reshape
from symdl.tensor import correlation
from symdl.tensor.constants import constant_value
from symdl.tensor.creation import zeros
from symdl.tensor.elementwise import and_, eq, maximum
from symdl.tensor.guards import with_axes
from symdl.tensor.layout import as_shape, extent_div, extents, index_constant, shape_padaxis, squeeze
from symdl.tensor.products import contract
from symdl.tensor.scalar_op import ScalarOp, checked, in_common_dtype

_declared_images = checked("declared_images", ValueError, "the images do not have the shape declared for them")
_declared_filters = checked("declared_filters", ValueError, "the filters do not have the shape declared for them")
_divisible = checked("divisible", ValueError, "num_groups does not divide the number of channels or of filters")
_transposable = checked(
    "transposable", ValueError, "convolving images and filters of these shapes would not give the shape of the output"
)


def _whole(value: Any, least: int) -> bool:
    number = constant_value(value) if isinstance(value, Variable) and not value.ndim else value
    return isinstance(number, Integral) and int(number) >= least


def _steps(given: Any, count: int, what: str) -> tuple[int, ...]:
    if given is None:
        return (1,) * count
    steps = tuple(given) if hasattr(given, "__iter__") else ()
    if len(steps) != count or not all(_whole(step, 1) for step in steps):
        raise user_error(ValueError, f"{what} must be {count} positive integers, not {given!r}")
    return tuple(map(constant_value, steps))


def borders(mode: Any, count: int) -> list[Any]:
    """For each axis, 'full', 'half', or the padding before and after it."""
    modes = list(mode) if isinstance(mode, list | tuple) else [mode] * count
    found: list[Any] = []
    for own in modes:
        pair = own if isinstance(own, list | tuple) else (own, own)
        if isinstance(own, str) and own in ("valid", "full", "half"):
            found.append((0, 0) if own == "valid" else own)
        elif len(pair) == 2 and all(_whole(width, 0) for width in pair):
            found.append(tuple(map(constant_value, pair)))
    if not len(found) == len(modes) == count:
        raise user_error(
            ValueError,
            f"border_mode must be 'valid', 'full', 'half', a width that is not negative, or a width or a pair of them "
            f"for each of {count} axes, not {mode!r}",
        )
    return found


def border_widths(border: Any, span: Any) -> tuple[Any, Any]:
    """The padding of one axis, for a filter that covers `span` cells."""
    if border not in ("full", "half"):
        return border
    width = span - 1 if border == "full" else span // 2
    return width, width


def _guarded(x: Variable, guard: ScalarOp, conditions: Sequence[Variable]) -> Variable:
    if not conditions:
        return x
    *others, last = extents(x)
    return Reshape(x.broadcastable)(x, *others, guard(last, functools.reduce(and_, conditions)))


def _as_declared(x: Variable, shape: Sequence[Any] | None, guard: ScalarOp) -> Variable:
    if shape is not None and len(shape) != x.ndim:
        raise user_error(ValueError, f"{x} has {x.ndim} axes, but is declared to have the shape {tuple(shape)}")
    return _guarded(x, guard, [eq(n, wanted) for n, wanted in zip(extents(x), shape or ()) if wanted is not None])


def _of_rank(value: Any, ndim: int, what: str) -> Variable:
    return with_axes(value, f"for its {what}, this convolution", ndim, ndim)


def _pulled_back(linear: Callable[[Variable], Variable], shape: Sequence[Variable], g: Variable) -> Variable:
    """The transpose of a linear function of a tensor of this shape."""
    point = zeros(shape, g.dtype)
    return hooks.grad((linear(point) * g).sum(), point)


@dataclass
class Convolution:
    """The settings of a convolution. `imshp` and `kshp` declare shapes, with None where any extent will do."""

    convdim: ClassVar[int]

    imshp: Any = None
    kshp: Any = None
    border_mode: Any = "valid"
    subsample: Any = None
    filter_flip: bool = True
    filter_dilation: Any = None
    num_groups: int = 1
    unshared: bool = False

    @filter_traceback
    def __post_init__(self) -> None:
        self.imshp, self.kshp = (None if shape is None else tuple(shape) for shape in (self.imshp, self.kshp))
        self.subsample = _steps(self.subsample, self.convdim, "subsample")
        self.filter_dilation = _steps(self.filter_dilation, self.convdim, "filter_dilation")
        self._borders = borders(self.border_mode, self.convdim)
        self._op = Correlate(self.subsample, self.filter_dilation)
        if not _whole(self.num_groups, 1):
            raise user_error(ValueError, f"num_groups must be a positive integer, not {self.num_groups!r}")
        self.num_groups = constant_value(self.num_groups)

    def _images(self, images: Any) -> Variable:
        return _as_declared(_of_rank(images, 2 + self.convdim, "images"), self.imshp, _declared_images)

    def _filters(self, filters: Any) -> Variable:
        ndim = 2 + self.convdim * (2 if self.unshared else 1)
        return _as_declared(_of_rank(filters, ndim, "filters"), self.kshp, _declared_filters)

    def _space(self, x: Variable) -> list[Variable]:
        return extents(x)[-self.convdim :]

    def _flipped(self, filters: Variable) -> Variable:
        return filters[(..., *[slice(None, None, -1)] * self.convdim)] if self.filter_flip else filters

    def _widths(self, sizes: Sequence[Variable]) -> list[tuple[Any, Any]]:
        spans = (maximum(size - 1, 0) * dilation + 1 for size, dilation in zip(sizes, self.filter_dilation))
        return list(map(border_widths, self._borders, spans))

    def _grouped(self, x: Variable, axis: int) -> Variable:
        """`x` with a new axis, before `axis`, that counts the groups."""
        if self.num_groups == 1:
            return shape_padaxis(x, axis)
        shape, flags, groups = extents(x), x.broadcastable, index_constant(self.num_groups)
        each = extent_div(shape[axis], groups)
        shape[axis : axis + 1] = groups, _divisible(each, eq(each * groups, shape[axis]))
        return Reshape((*flags[:axis], False, False, *flags[axis + 1 :]))(x, *shape)

    def _ungrouped(self, x: Variable, axis: int) -> Variable:
        if self.num_groups == 1:
            return squeeze(x, axis)
        shape, flags = extents(x), x.broadcastable
        shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
        return Reshape((*flags[:axis], False, *flags[axis + 2 :]))(x, *shape)

    def _output(self, g: Any, lengths: Sequence[Variable], sizes: Sequence[Variable]) -> Variable:
        """`g`, once checked to be as large as the output for padded images and filters of these spatial extents."""
        g = _of_rank(g, 2 + self.convdim, "output")
        counts = map(correlation.count_windows, lengths, self.subsample, sizes, self.filter_dilation)
        fits = [eq(n, count) & (n > 0) & (size > 0) for n, count, size in zip(self._space(g), counts, sizes)]
        return _guarded(g, _transposable, fits)

    def _locally_connected(self, images: Variable, filters: Variable) -> Variable:
        view, of_view, of_filters, of_result = correlation.labelled_windows(self._op, images, self._space(filters))
        group, output, *others = of_filters
        places = of_result[-self.convdim :]
        return contract(view, of_view, filters, [group, output, *places, *others], of_result)

    def convolve(self, images: Any, filters: Any) -> Variable:
        images, filters = self._images(images), self._filters(filters)
        x = self._grouped(correlation.padded(images, self._widths(self._space(filters))), 1)
        w = self._grouped(self._flipped(filters), 0)
        if self.unshared:
            return self._ungrouped(self._locally_connected(x, w), 1)
        return self._ungrouped(correlation.correlate(x, w, self.subsample, self.filter_dilation), 1)

    def transposed_in_images(self, filters: Any, g: Any, shape: Any) -> Variable:
        """The gradient of images with this spatial `shape`, given that of the output."""
        filters, g = in_common_dtype(self._filters(filters), g)
        lengths, sizes = as_shape(shape, self.convdim), self._space(filters)
        widths = self._widths(sizes)
        outer = [n + before + after for n, (before, after) in zip(lengths, widths)]
        g = self._output(g, outer, sizes)
        if self.unshared:
            whole = [extents(g)[0], extents(filters)[1 + self.convdim] * self.num_groups, *lengths]
            return _pulled_back(lambda images: self.convolve(images, filters), whole, g)
        spread = correlation.images_gradient(
            self._op, self._grouped(g, 1), self._grouped(self._flipped(filters), 0), outer
        )
        lengths = [_transposable(n, n >= 0) for n in lengths]
        return self._images(correlation.cropped(self._ungrouped(spread, 1), [pair[0] for pair in widths], lengths))

    def transposed_in_filters(self, images: Any, g: Any, shape: Any) -> Variable:
        """The gradient of filters with this spatial `shape`, given that of the output."""
        images, g = in_common_dtype(self._images(images), g)
        sizes = as_shape(shape, self.convdim)
        x = correlation.padded(images, self._widths(sizes))
        g = self._output(g, self._space(x), sizes)
        x = self._grouped(x, 1)
        if self.unshared:
            return _pulled_back(lambda w: self.convolve(images, w), [*extents(g)[1:], extents(x)[2], *sizes], g)
        found = self._ungrouped(correlation.filters_gradient(self._op, x, self._grouped(g, 1), sizes), 0)
        return self._filters(self._flipped(found))

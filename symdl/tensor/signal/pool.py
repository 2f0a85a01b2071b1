"""Pooling: the maximum, sum or mean of each window of the last axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symdl.codegen.ir.dtypes import DTYPES
from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.graph.primitives import Iota, Reshape
from symdl.tensor import reductions
from symdl.tensor.constants import constant_value
from symdl.tensor.conversion import is_float
from symdl.tensor.correlation import cropped, padded, window_numbers, windows
from symdl.tensor.elementwise import eq, maximum, minimum, switch
from symdl.tensor.guards import one_of, with_axes
from symdl.tensor.layout import extent_div, extents, product, shape_padright
from symdl.tensor.scalar_op import cast, checked, fractional

_MODES = ("max", "sum", "average_inc_pad", "average_exc_pad")
_MOST_NARROW_TERMS = 256  # a larger window adds up in float64, as other sums do
_BAD_PADDING = "padding needs ignore_border=True, and must be narrower than the window"
_allowed_padding = checked("allowed_padding", ValueError, _BAD_PADDING)


def _count(length: Any, size: Any, step: Any, ignore_border: bool) -> Any:
    """How many windows an axis has. One that keeps its border stops with the first window to reach the end."""
    symbolic = any(isinstance(n, Variable) for n in (length, size, step))
    larger, smaller, divide = (maximum, minimum, extent_div) if symbolic else (max, min, lambda a, b: a // b)
    if ignore_border:
        return divide(length, size) if size is step else larger(divide(length - size, step) + 1, 0)
    starts_inside = divide(length + step - 1, step)
    if size is step:
        return starts_inside
    return smaller(starts_inside, divide(larger(length - size, 0) + step - 1, step) + 1)


def _tiles(x: Variable, counts: Sequence[Variable], sizes: Sequence[Variable]) -> tuple[Variable, list[int]]:
    """Splits each of the last axes into windows that touch. Also gives the axes that run within a window."""
    first = x.ndim - len(sizes)
    covered = cropped(x, [0] * len(sizes), [count * size for count, size in zip(counts, sizes)])
    split = Reshape(x.broadcastable[:first] + (False, False) * len(sizes))
    view = split(covered, *extents(x)[:first], *(n for pair in zip(counts, sizes) for n in pair))
    return view, list(range(first + 1, view.ndim, 2))


def _newer_names(ws: Any, stride: Any, pad: Any, ds: Any, st: Any, padding: Any) -> list[Any]:
    """The window, stride and padding, under whichever of their two names each was given."""
    if padding is not None and isinstance(pad, tuple) and not any(pad):
        pad = None
    rows = [("ws", ws, "ds", ds), ("stride", stride, "st", st), ("pad", pad, "padding", padding)]
    for name, value, old_name, old_value in rows:
        if value is not None and old_value is not None:
            raise user_error(ValueError, f"{old_name} is another name for {name}; give only one")
    if ws is None and ds is None:
        raise user_error(ValueError, "pooling needs the size of its window, ws")
    return [old_value if value is None else value for _, value, _, old_value in rows]


@dataclass
class Pool:
    """Pools the last `ndim` axes. `openmp` has no effect."""

    ignore_border: bool = False
    mode: str = "max"
    ndim: int = 2
    openmp: bool | None = None

    @filter_traceback
    def __post_init__(self) -> None:
        self.mode = "max" if self.mode == "max_deterministic" else one_of(self.mode, _MODES, "the mode of pooling")

    @staticmethod
    @filter_traceback
    def out_shape(
        imgshape: Any,
        ws: Any = None,
        ignore_border: bool = False,
        stride: Any = None,
        pad: Any = None,
        ndim: int = 2,
        ds: Any = None,
        st: Any = None,
        padding: Any = None,
    ) -> list[Any]:
        """The shape of the result, from numbers or variables."""
        ws, stride, pad = _newer_names(ws, stride, pad, ds, st, padding)
        shape, stride, pad = list(imgshape), ws if stride is None else stride, (0,) * ndim if pad is None else pad
        if len(shape) < ndim:
            raise user_error(TypeError, f"the shape {imgshape} has fewer than the {ndim} axes to pool")
        counts = [_count(shape[n - ndim] + 2 * pad[n], ws[n], stride[n], ignore_border) for n in range(ndim)]
        return shape[:-ndim] + counts

    def _padding(self, pad: Any, size: Variable) -> Any:
        width, most = constant_value(pad), constant_value(size) if self.ignore_border else 1
        if width == 0:
            return 0
        if width is None or most is None:
            return _allowed_padding(pad, pad < (size if self.ignore_border else 1))
        if width >= most:
            raise user_error(NotImplementedError, _BAD_PADDING)
        return width

    @filter_traceback
    def __call__(self, x: Any, ws: Any, stride: Any = None, pad: Any = None) -> Variable:
        x, ndim = with_axes(x, "this pooling", self.ndim), self.ndim
        sizes = window_numbers(ws, ndim, "ws")
        steps = sizes if stride is None or stride is ws else window_numbers(stride, ndim, "stride")
        if (known := list(map(constant_value, sizes))) == list(map(constant_value, steps)) and None not in known:
            steps = sizes
        pads = list(map(self._padding, window_numbers((0,) * ndim if pad is None else pad, ndim, "pad", 0), sizes))
        lengths = extents(x)[-ndim:]
        counts = [_count(n + 2 * p, k, s, self.ignore_border) for n, p, k, s in zip(lengths, pads, sizes, steps)]

        overhangs = (maximum((count - 1) * s + k - n, 0) for count, s, k, n in zip(counts, steps, sizes, lengths))
        widths = list(zip(pads, pads if self.ignore_border else overhangs))
        view = padded(x, widths, DTYPES[x.dtype].limits[0] if self.mode == "max" else 0)
        is_padded = view is not x
        if steps is sizes:  # a reshape, whose gradient needs no scatter
            view, within = _tiles(view, counts, sizes)
        else:
            for axis, size, step in zip(range(x.ndim - ndim, x.ndim), sizes, steps):
                view = windows(view, axis, size, step)
            within = list(range(x.ndim, view.ndim))

        def real_cells() -> Variable:
            rows = enumerate(zip(lengths, counts, sizes, steps, pads), 1)
            return product(shape_padright(_real_cells(*row), ndim - n) for n, row in rows)

        if self.mode == "max":
            largest = reductions.max(view, within)
            if not is_padded or not is_float(x):
                return largest
            # Padding ties with minus infinity. A factor leaves that as it is, and gives back the padding's share.
            factor = cast(product(sizes), x.dtype) / cast(real_cells(), x.dtype)
            return largest * switch(eq(largest, -np.inf), factor, 1)
        is_short = None not in known and math.prod(known) <= _MOST_NARROW_TERMS
        total = reductions.sum(view, within, acc_dtype=x.dtype if is_float(x) and is_short else None)
        if self.mode == "sum":
            return total
        is_whole = not is_padded or (self.ignore_border and self.mode == "average_inc_pad")
        cells = product(sizes) if is_whole else real_cells()
        return cast(total, fractional(x.dtype)) / cast(cells, fractional(x.dtype))


def _real_cells(length: Variable, count: Variable, size: Variable, step: Variable, pad: Any) -> Variable:
    """How much of each window lies inside the axis."""
    starts = Iota()(count) * step - pad
    return minimum(starts + size, length) - maximum(starts, 0)


@filter_traceback
def pool_2d(
    input: Any,
    ws: Any = None,
    ignore_border: bool | None = None,
    stride: Any = None,
    pad: Any = (0, 0),
    mode: str = "max",
    ds: Any = None,
    st: Any = None,
    padding: Any = None,
) -> Variable:
    """Pools the last two axes. The stride is the window unless given. Partial windows stay unless `ignore_border`."""
    return Pool(bool(ignore_border), mode, 2)(input, *_newer_names(ws, stride, pad, ds, st, padding))


@filter_traceback
def pool_3d(
    input: Any,
    ws: Any = None,
    ignore_border: bool | None = None,
    stride: Any = None,
    pad: Any = (0, 0, 0),
    mode: str = "max",
    ds: Any = None,
    st: Any = None,
    padding: Any = None,
) -> Variable:
    """As `pool_2d`, over the last three axes."""
    return Pool(bool(ignore_border), mode, 3)(input, *_newer_names(ws, stride, pad, ds, st, padding))


@filter_traceback
def max_pool_2d_same_size(input: Any, patch_size: Any) -> Variable:
    """Keeps the maxima of each whole patch where they are, and makes everything else zero."""
    x, sizes = with_axes(input, "this pooling", 2), window_numbers(patch_size, 2, "patch_size")
    *leading, rows, columns = extents(x)
    counts = [extent_div(rows, sizes[0]), extent_div(columns, sizes[1])]
    view, within = _tiles(x, counts, sizes)
    kept = switch(eq(view, reductions.max(view, within, keepdims=True)), view, cast(0, x.dtype))
    down, across = counts[0] * sizes[0], counts[1] * sizes[1]
    joined = Reshape((*x.broadcastable[:-2], False, False))(kept, *leading, down, across)
    return padded(joined, [(0, rows - down), (0, columns - across)])

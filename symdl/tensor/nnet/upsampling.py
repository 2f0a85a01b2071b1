"""Bilinear upsampling of (batch, channel, row, column) images."""

from __future__ import annotations

import math
from typing import Any

from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.tensor.constants import constant_value
from symdl.tensor.creation import arange
from symdl.tensor.elementwise import clip, minimum
from symdl.tensor.guards import with_axes
from symdl.tensor.indexing import take
from symdl.tensor.layout import as_index, extent, shape_padright
from symdl.tensor.products import outer
from symdl.tensor.scalar_op import cast, checked, fractional

_enlarging = checked("enlarging", ValueError, "the ratio of an upsampling must be positive")


@filter_traceback
def bilinear_kernel_1D(ratio: Any, normalize: bool = True) -> Variable:
    """1, 2, ... `ratio` ... 2, 1, divided by `ratio` if it is to be normalized."""
    ratio = as_index(ratio, "a ratio")
    kernel = cast(ratio - abs(arange(1 - ratio, ratio)), "floatX")
    return kernel / cast(ratio, "floatX") if normalize else kernel


@filter_traceback
def bilinear_kernel_2D(ratio: Any, normalize: bool = True) -> Variable:
    down, across = ratio if isinstance(ratio, tuple) else (ratio, ratio)
    return outer(bilinear_kernel_1D(down, normalize), bilinear_kernel_1D(across, normalize))


def _interpolated(x: Variable, axis: int, ratio: Any, step: int) -> Variable:
    """Every `step`-th of `ratio` points for each cell, on the line between cells. The ends are held."""
    if (known := constant_value(ratio)) is not None and min(known, step) < 1:
        raise user_error(ValueError, f"the ratio of an upsampling must be positive, not {known}/{step}")
    ratio, n, dtype = as_index(ratio, "a ratio"), extent(x, axis), fractional(x.dtype)
    ratio = _enlarging(ratio, ratio > 0)
    place = clip(arange(0, n * ratio, step) - (ratio - 1) // 2, 0, (n - 1) * ratio)
    cell, weight = place // ratio, shape_padright(cast(place % ratio, dtype) / cast(ratio, dtype), x.ndim - 1 - axis)
    x = cast(x, dtype)
    return take(x, cell, axis) * (1 - weight) + take(x, minimum(cell + 1, n - 1), axis) * weight


def _resampled(input: Any, down: tuple[Any, int], across: tuple[Any, int]) -> Variable:
    x = with_axes(input, "upsampling", 4, 4)
    return _interpolated(_interpolated(x, 3, *across), 2, *down)


@filter_traceback
def frac_bilinear_upsampling(input: Any, frac_ratio: Any) -> Variable:
    """`frac_ratio` is a (numerator, denominator) pair, or one for the rows and one for the columns."""
    if not isinstance(frac_ratio, tuple) or len(frac_ratio) != 2:
        raise user_error(
            ValueError, f"frac_ratio must be a pair of integers or a pair of such pairs, not {frac_ratio!r}"
        )
    pairs = frac_ratio if isinstance(frac_ratio[0], tuple) else (frac_ratio, frac_ratio)
    return _resampled(input, *((p // math.gcd(p, q), q // math.gcd(p, q)) for p, q in pairs))


@filter_traceback
def bilinear_upsampling(
    input: Any,
    ratio: Any = None,
    frac_ratio: Any = None,
    batch_size: Any = None,
    num_input_channels: Any = None,
    use_1D_kernel: bool = True,
) -> Variable:
    """Multiplies the numbers of rows and columns by a ratio. The last three arguments have no effect."""
    if (ratio is None) == (frac_ratio is None):
        raise user_error(ValueError, "give either ratio or frac_ratio")
    return frac_bilinear_upsampling(input, frac_ratio) if ratio is None else _resampled(input, (ratio, 1), (ratio, 1))

"""Images as rows of patches, and back."""

from __future__ import annotations

from typing import Any

from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.tensor.correlation import padded, window_numbers, windows
from symdl.tensor.creation import arange
from symdl.tensor.elementwise import eq
from symdl.tensor.guards import with_axes
from symdl.tensor.indexing import take
from symdl.tensor.layout import as_shape, extent, extent_div, extents, product, reshape, swapaxes, unbroadcast
from symdl.tensor.nnet.convolution import border_widths
from symdl.tensor.scalar_op import checked

_MODES = ("valid", "ignore_borders", "half", "full", "wrap_centered")
_covering = checked("covering", TypeError, "the patches do not end at the image's edge; see mode='ignore_borders'")
_centred = checked("centred", TypeError, "wrap_centered needs patches of odd size, no larger than the image")


@filter_traceback
def images2neibs(ten4: Any, neib_shape: Any, neib_step: Any = None, mode: str = "valid") -> Variable:
    """A matrix with a row for each patch of the last two axes, in row-major order."""
    x = with_axes(ten4, "images2neibs", 4, 4)
    if mode not in _MODES:
        raise user_error(NotImplementedError, f"the mode must be one of {_MODES}, not {mode!r}")
    sizes = window_numbers(neib_shape, 2, "neib_shape")
    steps = sizes if neib_step is None else window_numbers(neib_step, 2, "neib_step")
    if mode in ("half", "full"):
        x = padded(x, [border_widths(mode, size) for size in sizes])
    for axis, size, step in zip((2, 3), sizes, steps):
        n = extent(x, axis)
        if mode == "wrap_centered":
            size = _centred(size, eq(size % 2, 1) & (size <= n))
            x = take(x, arange(n + size - 1) - size // 2, axis, mode="wrap")
        elif mode != "ignore_borders":
            size = _covering(size, (size <= n) & eq(extent_div(n - size, step) * step, n - size))
        x = windows(x, axis, size, step)
    return unbroadcast(reshape(x, (product(extents(x)[:4]), product(extents(x)[4:]))), 0, 1)


@filter_traceback
def neibs2images(neibs: Any, neib_shape: Any, original_shape: Any, mode: str = "valid") -> Variable:
    """Undoes `images2neibs` with its default step. Borders that were ignored become zero."""
    if mode not in _MODES[:2]:
        raise user_error(NotImplementedError, f"the mode must be one of {_MODES[:2]}, not {mode!r}")
    sizes, shape = window_numbers(neib_shape, 2, "neib_shape"), as_shape(original_shape, 4)
    counts = list(map(extent_div, shape[2:], sizes))
    patches = swapaxes(reshape(neibs, [*shape[:2], *counts, *sizes]), 3, 4)
    if mode == "valid":
        return reshape(patches, shape)
    covered = [count * size for count, size in zip(counts, sizes)]
    return padded(reshape(patches, [*shape[:2], *covered]), [(0, n - used) for n, used in zip(shape[2:], covered)])

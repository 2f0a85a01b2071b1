"""Convolution of images that have no channels."""

from __future__ import annotations

from typing import Any

from symdl.errors import filter_traceback
from symdl.graph import Variable
from symdl.tensor.guards import with_axes
from symdl.tensor.layout import dimshuffle, squeeze
from symdl.tensor.nnet import conv


def _with_one_channel(x: Variable, shape: Any) -> tuple[Variable, Any]:
    stacked = x.ndim == 3
    declared = None if shape is None else (shape[0] if stacked else 1, 1, *shape[-2:])
    return dimshuffle(x, (0, "x", 1, 2) if stacked else ("x", "x", 0, 1)), declared


@filter_traceback
def conv2d(
    input: Any,
    filters: Any,
    image_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    **hints: Any,
) -> Variable:
    """Each image with each filter: (image, filter, row, column), less the axis of an operand that is one matrix."""
    operands = [with_axes(operand, "signal.conv.conv2d", 2, 3) for operand in (input, filters)]
    (x, image_shape), (w, filter_shape) = map(_with_one_channel, operands, (image_shape, filter_shape))
    result = conv.conv2d(x, w, image_shape, filter_shape, border_mode, subsample, **hints)
    return squeeze(result, [axis for axis, operand in enumerate(operands) if operand.ndim == 2])

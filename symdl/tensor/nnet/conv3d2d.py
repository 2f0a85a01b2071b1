"""Convolution of videos whose time axis comes before the channels."""

from __future__ import annotations

from typing import Any

from symdl.errors import filter_traceback
from symdl.graph import Variable
from symdl.tensor.layout import swapaxes
from symdl.tensor.nnet.abstract_conv import AbstractConv3d


@filter_traceback
def conv3d(
    signals: Any, filters: Any, signals_shape: Any = None, filters_shape: Any = None, border_mode: Any = "valid"
) -> Variable:
    """Signals, filters and the result are all (count, time, channel, row, column)."""
    imshp, kshp = (
        None if shape is None else [shape[n] for n in (0, 2, 1, 3, 4)] for shape in (signals_shape, filters_shape)
    )
    op = AbstractConv3d(imshp, kshp, border_mode)
    return swapaxes(op(swapaxes(signals, 1, 2), swapaxes(filters, 1, 2)), 1, 2)

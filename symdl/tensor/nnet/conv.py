"""The convolution that Theano had before `nnet.conv2d`."""

from __future__ import annotations

from typing import Any

from symdl.errors import filter_traceback
from symdl.graph import Variable
from symdl.tensor.layout import addbroadcast
from symdl.tensor.nnet.abstract_conv import conv2d_with_old_keywords, get_conv_output_shape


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
    """As `nnet.conv2d`, but rows or columns that the declared shapes reduce to one are broadcastable."""
    result = conv2d_with_old_keywords(input, filters, image_shape, filter_shape, border_mode, subsample, **hints)
    if image_shape is None or filter_shape is None:
        return result
    shape = get_conv_output_shape(image_shape, filter_shape, border_mode, subsample)
    return addbroadcast(result, *(axis for axis in (2, 3) if shape[axis] == 1))

"""Convolution and pooling with the signatures of Theano's cuDNN functions. They run on any device."""

from __future__ import annotations

from typing import Any

from symdl.errors import filter_traceback
from symdl.graph import Variable
from symdl.tensor.guards import one_of
from symdl.tensor.layout import as_shape
from symdl.tensor.nnet.abstract_conv import conv2d, conv3d
from symdl.tensor.signal.pool import Pool


def _flips(conv_mode: str) -> bool:
    return one_of(conv_mode, ("conv", "cross"), "conv_mode") == "conv"


@filter_traceback
def dnn_conv(
    img: Any,
    kerns: Any,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    dilation: Any = (1, 1),
    conv_mode: str = "conv",
    direction_hint: Any = None,
    workmem: Any = None,
    algo: Any = None,
    precision: Any = None,
    num_groups: int = 1,
) -> Variable:
    """`conv2d`. The arguments that choose an algorithm have no effect, and the precision is that of the operands."""
    return conv2d(img, kerns, None, None, border_mode, subsample, _flips(conv_mode), dilation, num_groups)


@filter_traceback
def dnn_conv3d(
    img: Any,
    kerns: Any,
    border_mode: Any = "valid",
    subsample: Any = (1, 1, 1),
    dilation: Any = (1, 1, 1),
    conv_mode: str = "conv",
    direction_hint: Any = None,
    algo: Any = None,
    precision: Any = None,
    num_groups: int = 1,
) -> Variable:
    return conv3d(img, kerns, None, None, border_mode, subsample, _flips(conv_mode), dilation, num_groups)


@filter_traceback
def dnn_pool(img: Any, ws: Any, stride: Any = None, mode: str = "max", pad: Any = None) -> Variable:
    """Pools as many axes as `ws` has entries, ignoring the border. The stride is 1 unless given."""
    ndim = len(as_shape(ws))
    pool = Pool(True, "average_inc_pad" if mode == "average" else mode, ndim)
    return pool(img, ws, (1,) * ndim if stride is None else stride, pad)

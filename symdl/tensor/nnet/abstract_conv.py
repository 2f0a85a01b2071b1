"""Convolutions and their transposes, under Theano's names and signatures."""

from __future__ import annotations

from typing import Any

from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.tensor.nnet.conv_shapes import check_conv_gradinputs_shape as check_conv_gradinputs_shape
from symdl.tensor.nnet.conv_shapes import get_conv_gradinputs_shape as get_conv_gradinputs_shape
from symdl.tensor.nnet.conv_shapes import get_conv_gradinputs_shape_1axis as get_conv_gradinputs_shape_1axis
from symdl.tensor.nnet.conv_shapes import get_conv_gradweights_shape as get_conv_gradweights_shape
from symdl.tensor.nnet.conv_shapes import get_conv_gradweights_shape_1axis as get_conv_gradweights_shape_1axis
from symdl.tensor.nnet.conv_shapes import get_conv_output_shape as get_conv_output_shape
from symdl.tensor.nnet.conv_shapes import get_conv_shape_1axis as get_conv_shape_1axis
from symdl.tensor.nnet.convolution import Convolution
from symdl.tensor.nnet.upsampling import bilinear_kernel_1D as bilinear_kernel_1D
from symdl.tensor.nnet.upsampling import bilinear_kernel_2D as bilinear_kernel_2D
from symdl.tensor.nnet.upsampling import bilinear_upsampling as bilinear_upsampling
from symdl.tensor.nnet.upsampling import frac_bilinear_upsampling as frac_bilinear_upsampling

_SPEED_HINTS = {"direction_hint", "openmp", "unroll_batch", "unroll_kern", "unroll_patch", "verbose", "version"}


class _Conv1d(Convolution):
    convdim = 1


class AbstractConv2d(Convolution):
    convdim, __call__ = 2, filter_traceback(Convolution.convolve)


class AbstractConv2d_gradInputs(Convolution):
    convdim, __call__ = 2, filter_traceback(Convolution.transposed_in_images)


class AbstractConv2d_gradWeights(Convolution):
    convdim, __call__ = 2, filter_traceback(Convolution.transposed_in_filters)


class AbstractConv3d(Convolution):
    convdim, __call__ = 3, filter_traceback(Convolution.convolve)


class AbstractConv3d_gradInputs(Convolution):
    convdim, __call__ = 3, filter_traceback(Convolution.transposed_in_images)


class AbstractConv3d_gradWeights(Convolution):
    convdim, __call__ = 3, filter_traceback(Convolution.transposed_in_filters)


@filter_traceback
def conv2d(
    input: Any,
    filters: Any,
    input_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """Convolves (batch, channel, row, column) images with (output, channel, row, column) filters."""
    op = AbstractConv2d(
        input_shape, filter_shape, border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared
    )
    return op(input, filters)


@filter_traceback
def conv2d_with_old_keywords(
    input: Any,
    filters: Any,
    input_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    filter_flip: bool = True,
    image_shape: Any = None,
    filter_dilation: Any = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
    **hints: Any,
) -> Variable:
    """Convolves (batch, channel, row, column) images with (output, channel, row, column) filters.

    `image_shape` is the older name of `input_shape`. The `hints` about speed, such as `unroll_batch`, have no effect.
    """
    if unknown := sorted(set(hints) - _SPEED_HINTS):
        if "logical" in unknown[0]:
            raise user_error(ValueError, f"conv2d does not take {unknown[0]}; use filter_dilation or conv2d_transpose")
        raise user_error(TypeError, f"conv2d does not take {unknown[0]}")
    if image_shape is not None and input_shape is not None:
        raise user_error(ValueError, "image_shape is another name for input_shape; give only one")
    shape = image_shape if input_shape is None else input_shape
    return conv2d(
        input, filters, shape, filter_shape, border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared
    )


@filter_traceback
def conv3d(
    input: Any,
    filters: Any,
    input_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1, 1),
    num_groups: int = 1,
) -> Variable:
    """As `conv2d`, with a depth axis before the rows."""
    op = AbstractConv3d(input_shape, filter_shape, border_mode, subsample, filter_flip, filter_dilation, num_groups)
    return op(input, filters)


@filter_traceback
def conv2d_grad_wrt_inputs(
    output_grad: Any,
    filters: Any,
    input_shape: Any,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    op = AbstractConv2d_gradInputs(
        input_shape, filter_shape, border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared
    )
    return op(filters, output_grad, op.imshp[-2:])


@filter_traceback
def conv2d_grad_wrt_weights(
    input: Any,
    output_grad: Any,
    filter_shape: Any,
    input_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    op = AbstractConv2d_gradWeights(
        input_shape, filter_shape, border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared
    )
    return op(input, output_grad, op.kshp[-2:])


@filter_traceback
def conv3d_grad_wrt_inputs(
    output_grad: Any,
    filters: Any,
    input_shape: Any,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1, 1),
    num_groups: int = 1,
) -> Variable:
    op = AbstractConv3d_gradInputs(
        input_shape, filter_shape, border_mode, subsample, filter_flip, filter_dilation, num_groups
    )
    return op(filters, output_grad, op.imshp[-3:])


@filter_traceback
def conv3d_grad_wrt_weights(
    input: Any,
    output_grad: Any,
    filter_shape: Any,
    input_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1, 1),
    num_groups: int = 1,
) -> Variable:
    op = AbstractConv3d_gradWeights(
        input_shape, filter_shape, border_mode, subsample, filter_flip, filter_dilation, num_groups
    )
    return op(input, output_grad, op.kshp[-3:])


@filter_traceback
def conv2d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    input_dilation: Any = (1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """The transpose of the `conv2d` that takes images of `output_shape` to the shape of `input`."""
    settings = border_mode, input_dilation, filter_flip, filter_dilation, num_groups, unshared
    return conv2d_grad_wrt_inputs(input, filters, output_shape, filter_shape, *settings)


@filter_traceback
def separable_conv2d(
    input: Any,
    depthwise_filters: Any,
    pointwise_filters: Any,
    num_channels: int,
    input_shape: Any = None,
    depthwise_filter_shape: Any = None,
    pointwise_filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1),
) -> Variable:
    """Filters each channel by itself, then mixes the channels."""
    settings = border_mode, subsample, filter_flip, filter_dilation, num_channels
    apart = conv2d(input, depthwise_filters, input_shape, depthwise_filter_shape, *settings)
    return conv2d(apart, pointwise_filters, None, pointwise_filter_shape, filter_flip=filter_flip)


@filter_traceback
def separable_conv3d(
    input: Any,
    depthwise_filters: Any,
    pointwise_filters: Any,
    num_channels: int,
    input_shape: Any = None,
    depthwise_filter_shape: Any = None,
    pointwise_filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1, 1),
) -> Variable:
    """Filters each channel by itself, then mixes the channels."""
    settings = border_mode, subsample, filter_flip, filter_dilation, num_channels
    apart = conv3d(input, depthwise_filters, input_shape, depthwise_filter_shape, *settings)
    return conv3d(apart, pointwise_filters, None, pointwise_filter_shape, filter_flip=filter_flip)


@filter_traceback
def causal_conv1d(
    input: Any,
    filters: Any,
    filter_shape: Any,
    input_shape: Any = None,
    subsample: int = 1,
    filter_flip: bool = True,
    filter_dilation: int = 1,
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """Convolves (batch, channel, time) signals, padded in front so that no output sees a later input."""
    if len(filter_shape) != (4 if unshared else 3) or filter_shape[-1] is None:
        raise user_error(ValueError, f"filter_shape must be (output, channel, length), not {filter_shape}")
    border = [((filter_shape[-1] - 1) * filter_dilation, 0)]
    op = _Conv1d(input_shape, filter_shape, border, [subsample], filter_flip, [filter_dilation], num_groups, unshared)
    return op.convolve(input, filters)

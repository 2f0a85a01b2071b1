"""The shapes of a convolution's operands, each from the other two. Extents are numbers, variables or None."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from symdl.errors import filter_traceback
from symdl.tensor.constants import constant_value
from symdl.tensor.nnet.convolution import border_widths, borders


def _unknown(*given: Any) -> bool:
    return any(value is None for value in given)


def _padding(border_mode: Any, span: Any) -> Any:
    return sum(border_widths(borders([border_mode], 1)[0], span))


def _each_axis(
    rule: Callable[..., Any], first: Any, second: Any, border_mode: Any, steps: Any, dilations: Any
) -> list[Any]:
    count = len(steps)
    modes = border_mode if isinstance(border_mode, list | tuple) else [border_mode] * count
    dilations = [1] * count if dilations is None else dilations
    return [rule(first[n], second[n], modes[n], steps[n], dilations[n]) for n in range(-count, 0)]


@filter_traceback
def get_conv_shape_1axis(
    image_shape: Any, kernel_shape: Any, border_mode: Any, subsample: Any, dilation: Any = 1
) -> Any:
    if _unknown(image_shape, kernel_shape, border_mode, subsample, dilation):
        return None
    span = (kernel_shape - 1) * dilation + 1
    return (image_shape + _padding(border_mode, span) - span) // subsample + 1


@filter_traceback
def get_conv_gradinputs_shape_1axis(
    kernel_shape: Any, top_shape: Any, border_mode: Any, subsample: Any, dilation: Any
) -> Any:
    """None also under a stride, as several lengths then give the same output."""
    if _unknown(kernel_shape, top_shape, border_mode, dilation) or subsample != 1:
        return None
    span = (kernel_shape - 1) * dilation + 1
    return top_shape + span - 1 - _padding(border_mode, span)


@filter_traceback
def get_conv_gradweights_shape_1axis(
    image_shape: Any, top_shape: Any, border_mode: Any, subsample: Any, dilation: Any
) -> Any:
    """None also under a stride or 'half', as several sizes then give the same output."""
    if _unknown(image_shape, top_shape, border_mode, dilation) or subsample != 1 or border_mode == "half":
        return None
    reach = top_shape - image_shape if border_mode == "full" else image_shape + _padding(border_mode, None) - top_shape
    return reach // dilation + 1


@filter_traceback
def get_conv_output_shape(
    image_shape: Any, kernel_shape: Any, border_mode: Any, subsample: Any, filter_dilation: Any = None
) -> tuple[Any, ...]:
    space = _each_axis(get_conv_shape_1axis, image_shape, kernel_shape, border_mode, subsample, filter_dilation)
    return image_shape[0], kernel_shape[0], *space


@filter_traceback
def get_conv_gradinputs_shape(
    kernel_shape: Any,
    top_shape: Any,
    border_mode: Any,
    subsample: Any,
    filter_dilation: Any = None,
    num_groups: int = 1,
) -> tuple[Any, ...]:
    space = _each_axis(
        get_conv_gradinputs_shape_1axis, kernel_shape, top_shape, border_mode, subsample, filter_dilation
    )
    channels = kernel_shape[-1 - len(space)]
    return top_shape[0], None if channels is None else channels * num_groups, *space


@filter_traceback
def get_conv_gradweights_shape(
    image_shape: Any,
    top_shape: Any,
    border_mode: Any,
    subsample: Any,
    filter_dilation: Any = None,
    num_groups: int = 1,
    unshared: bool = False,
) -> tuple[Any, ...]:
    space = _each_axis(
        get_conv_gradweights_shape_1axis, image_shape, top_shape, border_mode, subsample, filter_dilation
    )
    channels = None if image_shape[1] is None else image_shape[1] // num_groups
    return top_shape[1], *(top_shape[2:] if unshared else ()), channels, *space


@filter_traceback
def check_conv_gradinputs_shape(
    image_shape: Any,
    kernel_shape: Any,
    output_shape: Any,
    border_mode: Any,
    subsample: Any,
    filter_dilation: Any = None,
) -> bool:
    """False if the numbers among these extents show that the convolution cannot give `output_shape`."""
    shapes = [[constant_value(n) for n in shape] for shape in (image_shape, kernel_shape, output_shape)]
    if any(len(shape) != 2 + len(subsample) for shape in shapes):
        return False
    if filter_dilation is not None and len(filter_dilation) != len(subsample):
        return False
    found = get_conv_output_shape(shapes[0], shapes[1], border_mode, subsample, filter_dilation)
    return all(_unknown(n, wanted) or n == wanted for n, wanted in zip(found, shapes[2]))

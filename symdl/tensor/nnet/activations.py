"""Activation functions."""

from __future__ import annotations

from typing import Any

from symdl.errors import filter_traceback
from symdl.graph import Variable
from symdl.graph.primitives import LogSoftmax, Softmax
from symdl.tensor import elementwise
from symdl.tensor.constants import Axes, constant_value, normalize_axes
from symdl.tensor.conversion import as_tensor_variable
from symdl.tensor.elementwise import clip, expm1, rectify, switch
from symdl.tensor.layout import extent, flatten, positions, reshape, shape_padleft, shape_padright
from symdl.tensor.products import contract, dot
from symdl.tensor.scalar_op import as_dtype, floating, fractional


@filter_traceback
def relu(x: Any, alpha: Any = 0) -> Variable:
    """`x` where it is positive and `alpha * x` elsewhere. The slope at zero is the mean of the two."""
    x = as_tensor_variable(x)
    x = as_dtype(x, floating(x.dtype))
    if not isinstance(alpha, Variable) and constant_value(alpha) == 0:
        return rectify(x)
    return rectify(x) - alpha * rectify(-x)


@filter_traceback
def elu(x: Any, alpha: Any = 1) -> Variable:
    x = as_tensor_variable(x)
    return switch(x > 0, x, alpha * expm1(x))


@filter_traceback
def selu(x: Any) -> Variable:
    """The `elu` that keeps a standard normal input's mean and variance."""
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


@filter_traceback
def hard_sigmoid(x: Any) -> Variable:
    return clip(as_tensor_variable(x) * 0.2 + 0.5, 0, 1)


@filter_traceback
def softsign(x: Any) -> Variable:
    x = as_tensor_variable(x)
    return elementwise.softsign(as_dtype(x, fractional(x.dtype)))


def _logits(c: Any, axis: Axes) -> tuple[tuple[int, ...], Variable]:
    x = as_tensor_variable(c)
    if x.ndim == 1 and axis is None:
        x = shape_padleft(x)
    return normalize_axes(-1 if axis is None else axis, x.ndim), as_dtype(x, floating(x.dtype))


@filter_traceback
def softmax(c: Any, axis: Axes = None) -> Variable:
    """exp(c), scaled to sum to one along `axis` or else the last. A vector without `axis` gives one row."""
    axes, x = _logits(c, axis)
    return Softmax(axes)(x)


@filter_traceback
def logsoftmax(c: Any, axis: Axes = None) -> Variable:
    axes, x = _logits(c, axis)
    return LogSoftmax(axes)(x)


@filter_traceback
def softmax_graph(c: Any) -> Variable:
    return softmax(c, axis=-1)


@filter_traceback
def softmax_with_bias(x: Any, b: Any) -> Variable:
    return softmax(as_tensor_variable(x) + b)


@filter_traceback
def h_softmax(
    x: Any,
    batch_size: Any,
    n_outputs: Any,
    n_classes: Any,
    n_outputs_per_class: Any,
    W1: Any,
    b1: Any,
    W2: Any,
    b2: Any,
    target: Any = None,
) -> Variable:
    """A softmax over classes times one within a class: for every output, or for each row's `target` alone."""
    x, W2, b2 = map(as_tensor_variable, (x, W2, b2))
    of_class = reshape(softmax(dot(x, W1) + b1), (batch_size, n_classes))
    W2 = reshape(W2, (n_classes, extent(x, 1), n_outputs_per_class))
    if target is None:
        return flatten(shape_padright(of_class) * softmax(dot(x, W2) + b2), 2)[:, :n_outputs]
    target = reshape(target, (batch_size,))
    rows, classes = positions(target, 0), target // n_outputs_per_class
    within = softmax(contract(x, (0, 1), W2[classes], (0, 1, 2), (0, 2)) + b2[classes])
    return of_class[rows, classes] * within[rows, target % n_outputs_per_class]

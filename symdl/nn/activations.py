"""Activation functions. Layers also take them by name."""

from __future__ import annotations

from typing import Any

from symdl import tensor as T
from symdl.graph import Variable

sigmoid, tanh, softplus, elu = T.nnet.sigmoid, T.tanh, T.nnet.softplus, T.nnet.elu


def linear(x: Variable) -> Variable:
    return x


def gaussian(x: Variable) -> Variable:
    return T.exp(-T.sqr(x))


def relu(x: Variable) -> Variable:
    """Its slope at zero is zero."""
    return T.switch(x <= 0, 0, x)


def leaky_relu(x: Variable, slope: Any = 0.01) -> Variable:
    return T.switch(x > 0, x, slope * x)


def softmax(x: Variable) -> Variable:
    return T.nnet.softmax(x, axis=-1)


def maxout(x: Variable, pieces: int = 2) -> Variable:
    """The largest of each run of `pieces` along the last axis."""
    *rest, last = (x.shape[axis] for axis in range(x.ndim))
    return x.reshape((*rest, last // pieces, pieces)).max(axis=-1)


BY_NAME = {"sigmoid": sigmoid, "tanh": tanh, "softplus": softplus, "elu": elu, "none": linear} | {
    function.__name__: function for function in (linear, gaussian, relu, leaky_relu, softmax)
}

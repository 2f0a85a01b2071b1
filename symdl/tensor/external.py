"""NumPy's and SciPy's functions as operations."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from symdl.graph import Variable
from symdl.graph.types import TensorType


def several_computed_by(*arguments: Any) -> list[Variable]:
    """`control.callbacks.callback`, which is built on this package and so cannot be imported while it loads."""
    from symdl.tensor.callbacks import callback

    return callback(*arguments)


def _listed(function: Callable[..., Any], *arrays: np.ndarray) -> list[Any]:
    return [function(*arrays)]


def computed_by(
    name: str,
    function: Callable[..., Any],
    inputs: Sequence[Variable],
    type: TensorType,
    shape: Sequence[Variable],
    gradient: Callable[..., Any] | None = None,
) -> Variable:
    """A callback with one result, whose shape is known."""
    return several_computed_by(name, partial(_listed, function), inputs, [type], gradient, [shape])[0]


def in_two_steps(function: Any, operands: int = 1) -> Callable[..., Callable[..., Any]]:
    """`function` in the form of one of Theano's Op classes, which is called with its options and then its operands."""
    names = list(inspect.signature(function).parameters)[operands:]
    return lambda *options, **named: partial(
        function, **dict(zip(names[: len(options)], options, strict=True)), **named
    )

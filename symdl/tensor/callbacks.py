"""Python functions as operations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symdl.errors import Origin, built_at, user_error
from symdl.graph import Variable
from symdl.graph.primitives import Callback, items
from symdl.graph.types import TensorType
from symdl.tensor import as_tensor_variable, patternbroadcast, reshape

Gradient = Callable[[Sequence[Variable], Sequence[Variable], Sequence[Variable | None]], Sequence[Variable | None]]


def callback(
    name: str,
    function: Callable[..., Sequence[Any]],
    inputs: Sequence[Any],
    types: Sequence[TensorType],
    gradient: Gradient | None = None,
    shapes: Sequence[Sequence[Any] | None] | None = None,
    has_effect: bool = False,
) -> list[Variable]:
    """The results of a pure `function`, which gets copies of its inputs as arrays and returns a sequence.

    `gradient(inputs, results, gradients)` gives a gradient or None for each input; a result that
    the cost does not depend on has None. `shapes` lets later code know the results' extents beforehand.
    """
    variables = [as_tensor_variable(x) for x in inputs]
    op = Callback(name, function, tuple(x.type for x in variables), tuple(types), gradient, has_effect)
    results = items(op(*variables))
    return [
        x if shape is None or not x.ndim else patternbroadcast(reshape(x, tuple(shape)), x.broadcastable)
        for x, shape in zip(results, shapes or [None] * len(results))
    ]


def _is_ready(x: Any, kind: TensorType) -> bool:
    """The usual case, which the full conversion would make several times as slow."""
    is_plain = type(x) is np.ndarray and x.dtype == kind.dtype and x.flags.c_contiguous and x.flags.aligned
    return is_plain and x.ndim == kind.ndim and not any(kind.broadcastable)


def call_python(op: Callback, origin: Origin, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The function's results, as row-major arrays of the declared types."""
    try:
        results = list(op.function(*arrays))
    except Exception as error:
        error.add_note(f"  in {op.name}, built at {origin}")
        if not hasattr(op.function, "user_op"):  # SciPy's frames would tell the user nothing
            error.__dict__["blames_input"] = True
        raise
    if len(results) == len(op.gives) and all(map(_is_ready, results, op.gives)):
        return results
    with built_at(origin):
        if len(results) != len(op.gives):
            raise user_error(TypeError, f"{op.name} returned {len(results)} values instead of {len(op.gives)}")
        typed = (
            kind.filter(x, allow_downcast=True, subject=f"a result of {op.name}") for kind, x in zip(op.gives, results)
        )
        return [np.require(x, requirements=["C", "A"]) for x in typed]

"""Python functions as operations, and how a running graph calls them and library routines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symdl.errors import attributed_to, user_error
from symdl.graph import Variable
from symdl.graph.primitives import Callback, External, items
from symdl.graph.types import TensorType, TupleType
from symdl.tensor.conversion import as_tensor_variable
from symdl.tensor.layout import patternbroadcast, reshape

Gradient = Callable[[Sequence[Variable], Sequence[Variable], Sequence[Variable | None]], Sequence[Variable | None]]


def callback(
    name: str,
    function: Callable[..., Sequence[Any]],
    inputs: Sequence[Any],
    types: Sequence[TensorType],
    gradient: Gradient | None = None,
    shapes: Sequence[Sequence[Any] | None] | None = None,
    **fields: Any,
) -> list[Variable]:
    """The results of a pure `function`, which gets copies of its inputs as arrays and returns a sequence.

    `gradient(inputs, results, gradients)` gives a gradient or None for each input; a result that
    the cost does not depend on has None. `shapes` lets later code know the results' extents beforehand, and
    each call checks them. Any other `fields` are those of `Callback`.
    """
    variables = [as_tensor_variable(x) for x in inputs]
    op = Callback(name, function, tuple(types), gradient, **fields)
    results = items(op(*variables))
    return [
        x if shape is None or not x.ndim else patternbroadcast(reshape(x, tuple(shape)), x.broadcastable)
        for x, shape in zip(results, shapes or [None] * len(results))
    ]


def _is_ready(x: Any, kind: TensorType) -> bool:
    """The usual case, which the full conversion would make several times as slow."""
    is_packed = type(x) is np.ndarray and x.dtype == kind.dtype and x.flags.c_contiguous and x.flags.aligned
    return is_packed and x.ndim == kind.ndim and not any(kind.broadcastable)


def _run(op: Any, arrays: Sequence[np.ndarray]) -> Sequence[Any]:
    if not isinstance(op, External):
        return list(op.function(*arrays))
    results = op.routine.numpy(*arrays, **op.keywords)
    return results if isinstance(results, tuple) else [results]


def call_python(node: Variable, arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
    """The results of an `External` or a `Callback`, as row-major arrays of the declared types."""
    assert node.op and isinstance(node.type, TupleType)
    op, types = node.op, node.type.items
    try:
        results = _run(op, arrays)
    except Exception as error:
        error.add_note(f"  in {op.name}, built at {node.origin}")
        if op.user_op is None:  # a library's frames would tell the user nothing
            error.__dict__["blames_input"] = True
        raise
    if len(results) == len(types) and all(map(_is_ready, results, types)):
        return results
    with attributed_to(node.origin):
        if len(results) != len(types):
            raise user_error(TypeError, f"{op.name} returned {len(results)} values instead of {len(types)}")
        subject = f"a result of {op.name}"
        typed = (kind.filter(x, allow_downcast=True, subject=subject) for kind, x in zip(types, results))
        return [np.require(x, requirements=["C", "A"]) for x in typed]

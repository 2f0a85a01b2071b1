"""The values that a graph shows without being run."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symdl.errors import user_error
from symdl.graph import Constant, Variable
from symdl.graph import primitives as P
from symdl.graph.numpy_forms import evaluate
from symdl.tensor.conversion import is_float
from symdl.tensor.scalar_op import CAST, is_map

Axes = int | Sequence[int] | None
_PURE_VIEWS = P.DimShuffle | P.Rebroadcast | P.Reshape | P.Broadcast  # which neither index nor write


def constant_operands(node: Variable) -> list[np.ndarray] | None:
    """The values of its inputs, if they all are constants."""
    sources = [x.inputs[0] if isinstance(x.op, P.Rebroadcast) else x for x in node.inputs]
    values = [x.data for x in sources if isinstance(x, Constant) and not x.is_adjustable]
    return values if len(values) == len(sources) else None


def folded(node: Variable, values: Sequence[np.ndarray]) -> Constant | None:
    """`node` for these values of its inputs. None on a fault, which a check or NanGuardMode is to report in a call."""
    try:
        with np.errstate(all="raise", under="ignore") if is_float(node) else np.errstate(all="ignore"):
            return Constant(evaluate(node, values))
    except (FloatingPointError, IndexError, ValueError):
        return None


def known_number(x: Variable, depth: int, resolve: Callable[[Variable], Variable] | None = None) -> np.ndarray | None:
    """The number in every element of `x`, if that follows from constants within `depth` operations.

    It looks through rearrangements and casts. Given `resolve`, which says what is known of extents and of indexed
    elements, it also does arithmetic.
    """
    if resolve and isinstance(x.op, P.Size | P.Gather):
        x = resolve(x)
    if isinstance(x, Constant) and not x.is_adjustable:
        distinct = np.unique(x.data) if resolve else x.data
        return distinct.reshape(()) if distinct.size == 1 else None
    if depth and isinstance(x.op, P.View if resolve else _PURE_VIEWS):
        return known_number(x.inputs[0], depth - 1, resolve)
    if not depth or not (isinstance(x.op, P.Map) if resolve else is_map(x, CAST)):
        return None
    numbers = []
    for source in x.inputs:
        if (number := known_number(source, depth - 1, resolve)) is None:
            return None
        numbers.append(number)
    with np.errstate(all="ignore"):
        return evaluate(x, numbers)


def constant_value(x: Any) -> Any:
    """The Python number that `x` is, however it has been rearranged or cast, or else None."""
    if not isinstance(x, Variable):
        return np.asarray(x).item() if np.ndim(x) == 0 else None
    number = known_number(x, depth=8)
    return None if number is None else number.item()


def normalize_axis(axis: Any, ndim: int) -> int:
    try:
        number = operator.index(constant_value(axis) if isinstance(axis, Variable) else axis)
    except TypeError:
        raise user_error(TypeError, f"an axis must be a constant integer, not {axis!r}") from None
    if not -ndim <= number < ndim:
        raise user_error(ValueError, f"axis {number} is out of range for a tensor with {ndim} axes")
    return number % ndim


def normalize_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim))
    axis = axis.data if isinstance(axis, Constant) else axis
    given = axis if isinstance(axis, list | tuple | range) or getattr(axis, "ndim", 0) > 0 else [axis]
    axes = sorted(normalize_axis(one, ndim) for one in given)
    if len(set(axes)) < len(axes):
        raise user_error(ValueError, f"an axis is repeated in {axis}")
    return tuple(axes)

"""Questions that programs ask about a graph as they build it."""

from __future__ import annotations

from typing import Any

import numpy as np

from symdl.analysis.extents import Extents
from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.graph.primitives import Size
from symdl.tensor.constants import constant_operands, folded, known_number
from symdl.tensor.conversion import as_tensor_variable
from symdl.tensor.layout import index_constant
from symdl.tensor.short_vectors import picked_element


class NotScalarConstantError(Exception):
    """A variable is not evidently one number."""


@filter_traceback
def static_shape(x: Any) -> tuple[int | None, ...]:
    """The extents that follow from the types of the inputs and from constants, with None for the others."""
    extents = Extents()
    return tuple(map(extents.number, extents.shape(as_tensor_variable(x))))


def _resolved(x: Variable) -> Variable:
    x, extents = picked_element(x), Extents()
    if isinstance(x.op, Size):
        return x if (number := extents.number(extents[x])) is None else index_constant(number)
    values = constant_operands(x)
    return (folded(x, values) or x) if values else x


@filter_traceback
def get_scalar_constant_value(v: Any, max_recur: int = 10) -> np.ndarray:
    """The number in every element of `v`, if that follows from constants within `max_recur` operations."""
    number = None if v is None else known_number(as_tensor_variable(v), max_recur, _resolved)
    if number is None:
        raise user_error(NotScalarConstantError, f"{v} is not evidently a constant with one value")
    return number


@filter_traceback
def extract_constant(x: Any) -> Any:
    """The number in every element of `x` if that is evident, or else `x`."""
    try:
        return get_scalar_constant_value(x)
    except NotScalarConstantError:
        return x

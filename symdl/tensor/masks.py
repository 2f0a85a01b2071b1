"""The positions of the elements that are not zero."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symdl.errors import user_error
from symdl.graph import Variable
from symdl.graph.primitives import Gather, Iota, Scatter, Selection
from symdl.tensor.conversion import as_tensor_variable
from symdl.tensor.creation import zeros
from symdl.tensor.layout import extent, extent_div, extents, flatten, index_constant, stack
from symdl.tensor.reductions import cumsum
from symdl.tensor.scalar_op import cast

_BY_INDEX, _BY_RANGE = Selection(("array",)), Selection(("range",))


def flatnonzero(a: Any) -> Variable:
    """As `numpy.flatnonzero`."""
    chosen = cast(cast(flatten(a), "bool"), "int64")
    total = chosen.sum()
    # Each position is written to the slot that counts the chosen ones before it. The last write is a chosen one's.
    slots = Scatter(_BY_INDEX, adds=False)(
        zeros([total + 1], "int64"), Iota()(extent(chosen, 0)), cumsum(chosen) - chosen
    )
    return Gather(_BY_RANGE)(slots, index_constant(0), index_constant(1), total)


def coordinates(flat: Variable, shape: Sequence[Variable]) -> tuple[Variable, ...]:
    """The index along each axis, for row-major positions that lie within a shape."""
    found = []
    for n in reversed(shape[1:]):
        outer = extent_div(flat, n)
        found.append(flat - outer * n)
        flat = outer
    return (flat, *reversed(found))


def nonzero(a: Any, return_matrix: bool = False) -> Any:
    """A vector of indices for each axis, in a tuple or as the rows of a matrix."""
    a = as_tensor_variable(a)
    if not a.ndim:
        raise user_error(ValueError, f"nonzero does not take a scalar such as {a}")
    indices = coordinates(flatnonzero(a), extents(a))
    return stack(indices) if return_matrix else indices


def nonzero_values(a: Any) -> Variable:
    return Gather(_BY_INDEX)(flatten(a), flatnonzero(a))

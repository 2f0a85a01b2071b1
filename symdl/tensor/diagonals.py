"""Diagonals and triangles of matrices."""

from __future__ import annotations

from typing import Any

from symdl.errors import user_error
from symdl.graph import Variable
from symdl.graph.primitives import Iota
from symdl.tensor.constants import normalize_axis
from symdl.tensor.conversion import as_tensor_variable, common_dtype, constant
from symdl.tensor.creation import ones, zeros
from symdl.tensor.elementwise import abs_, and_, eq, maximum, minimum, switch
from symdl.tensor.guards import having_extents, with_axes
from symdl.tensor.indexing import inc_subtensor
from symdl.tensor.layout import as_index, dimshuffle, extent, patternbroadcast, positions
from symdl.tensor.scalar_op import as_dtype, checked

_cubic = checked("cubic", ValueError, "fill_diagonal needs axes of equal length when there are more than two")


def _places(length: Variable, offset: Variable) -> tuple[Variable, Variable]:
    steps = Iota()(length)
    return steps + maximum(-offset, 0), steps + maximum(offset, 0)


def diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    """As `numpy.diagonal`: the two axes go, and the diagonal becomes the last."""
    a, k = as_tensor_variable(a), as_index(offset, "a diagonal")
    axes = normalize_axis(axis1, a.ndim), normalize_axis(axis2, a.ndim)
    a = dimshuffle(a, [*(n for n in range(a.ndim) if n not in axes), *axes])
    length = minimum(extent(a, a.ndim - 2) + minimum(k, 0), extent(a, a.ndim - 1) - maximum(k, 0))
    return a[(..., *_places(maximum(length, 0), k))]


def diag(v: Any, k: Any = 0) -> Variable:
    """The matrix with a vector on its `k`-th diagonal, or that diagonal of a matrix."""
    v, k = as_tensor_variable(v), as_index(k, "a diagonal")
    if not v.ndim:
        raise user_error(ValueError, f"diag does not take a scalar such as {v}")
    if v.ndim > 1:
        return diagonal(v, k)
    side = extent(v, 0) + abs_(k)
    return inc_subtensor(zeros([side, side], v.dtype)[_places(extent(v, 0), k)], v)


def trace(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    return diagonal(a, offset, axis1, axis2).sum(axis=-1)


def _diagonal_numbers(m: Variable) -> Variable:
    """Which diagonal of the last two axes each element is on."""
    return positions(m, m.ndim - 1) - positions(m, m.ndim - 2)


def _replaced(m: Variable, where: Variable, value: Variable) -> Variable:
    return patternbroadcast(switch(where, value, m), m.broadcastable)


def tril(m: Any, k: Any = 0) -> Variable:
    """`m` with zeros above the `k`-th diagonal of its last two axes."""
    m = with_axes(m, "tril", 2)
    return _replaced(m, _diagonal_numbers(m) > as_index(k, "a diagonal"), constant(0, dtype=m.dtype))


def triu(m: Any, k: Any = 0) -> Variable:
    """`m` with zeros below the `k`-th diagonal of its last two axes."""
    m = with_axes(m, "triu", 2)
    return _replaced(m, _diagonal_numbers(m) < as_index(k, "a diagonal"), constant(0, dtype=m.dtype))


def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Variable:
    """Ones on and below the `k`-th diagonal."""
    return tril(ones([N, N if M is None else M], dtype), k)


def _filling(a: Variable, val: Any) -> Variable:
    value = with_axes(val, "filling a diagonal", 0, 0)
    if common_dtype([a, value]) != a.dtype:
        raise user_error(TypeError, f"{a} is {a.dtype}, and cannot hold the {value.dtype} value {value}")
    return as_dtype(value, a.dtype)


def fill_diagonal_offset(a: Any, val: Any, offset: Any) -> Variable:
    """A matrix with a scalar on one of its diagonals."""
    a = with_axes(a, "fill_diagonal_offset", 2, 2)
    return _replaced(a, eq(_diagonal_numbers(a), as_index(offset, "a diagonal")), _filling(a, val))


def fill_diagonal(a: Any, val: Any) -> Variable:
    """`a` with a scalar wherever all the indices are equal."""
    a = with_axes(a, "fill_diagonal", 2)
    if a.ndim > 2:
        a = having_extents(_cubic, a, [extent(a, 0)] * a.ndim)
    return _replaced(a, and_(*(eq(positions(a, 0), positions(a, n)) for n in range(1, a.ndim))), _filling(a, val))

"""What the linear algebra functions share. A matrix or a vector may have leading axes, which `vectorize` adds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from symdl.graph import Variable
from symdl.graph.primitives import Scatter, View
from symdl.graph.types import TensorType
from symdl.tensor.constants import constant_value
from symdl.tensor.creation import ones_like, zeros_like
from symdl.tensor.diagonals import tril, triu
from symdl.tensor.elementwise import add, eq, inv, maximum, neq, switch
from symdl.tensor.external import Gradients, Requirement, Variables
from symdl.tensor.guards import with_axes
from symdl.tensor.layout import extents, positions, shape_padaxis, swapaxes
from symdl.tensor.reductions import norm
from symdl.tensor.scalar_op import as_dtype, floating


def as_floats(x: Any, who: str, least: int = 2) -> Variable:
    """A matrix, or if `least` allows it a vector, with a dtype that LAPACK has."""
    x = with_axes(x, who, least, 2)
    return as_dtype(x, floating(x.dtype))


def result_types(a: Variable, *ranks: int) -> list[TensorType]:
    """Of scalars, vectors or matrices that are computed from the matrix `a`."""
    return [TensorType(a.dtype, [*a.broadcastable[:-2], *[False] * rank]) for rank in ranks]


def square(a: Variable, *others: Variable, **options: Any) -> list[Requirement]:
    return [Requirement("a square matrix", eq(*extents(a)[-2:]), np.linalg.LinAlgError)]


def nan_on_failure(function: Callable[[np.ndarray], np.ndarray], a: np.ndarray) -> np.ndarray:
    """A function from matrices to matrices, with NaN for just those that LAPACK refuses."""
    try:
        return function(a)
    except np.linalg.LinAlgError:
        return np.stack([nan_on_failure(function, m) for m in a]) if a.ndim > 2 else np.full_like(a, np.nan)


def transposed(m: Variable) -> Variable:
    return swapaxes(m, -1, -2)


def as_row(w: Variable) -> Variable:
    """w[j] at [i, j]."""
    return shape_padaxis(w, -2)


def as_column(w: Variable) -> Variable:
    """w[i] at [i, j]."""
    return shape_padaxis(w, -1)


def or_zeros(gradients: Gradients, results: Variables) -> list[Variable]:
    return [zeros_like(y) if g is None else g for g, y in zip(gradients, results)]


def symmetric_from(m: Variable, lower: bool) -> Variable:
    """The symmetric matrix that one triangle of `m` stands for."""
    return tril(m) + transposed(tril(m, -1)) if lower else triu(m) + transposed(triu(m, 1))


def onto_triangle(g: Variable, lower: bool) -> Variable:
    """The gradient of the triangle that was read, from that of the symmetric matrix."""
    return tril(g) + tril(transposed(g), -1) if lower else triu(g) + triu(transposed(g), 1)


def reached(g: Variable, depth: int = 8) -> Variable:
    """Positive where the gradient `g` is not zero by construction, as it is outside a slice that the cost takes.

    A value of zero does not tell: it may be zero at this one point, beside a slope that is infinite.
    """
    if constant_value(g) == 0:
        return zeros_like(g)
    if depth and isinstance(g.op, View):
        return g.op(reached(g.inputs[0], depth - 1), *g.inputs[1:])
    if depth and (isinstance(g.op, Scatter) or getattr(g.op, "scalar", None) is add):
        return g.with_inputs([*(reached(x, depth - 1) for x in g.inputs[:2]), *g.inputs[2:]])
    return ones_like(g)


def used_columns(g: Variable) -> Variable:
    return reached(g).sum(axis=-2) > 0


def rounding_of(w: Variable) -> Variable:
    """How far apart two eigenvalues or singular values may come out that are equal. NumPy works in float64."""
    return 32 * (float(np.finfo(w.dtype).eps) * abs(w) + float(np.finfo(float).eps) * norm(w, 2, -1, keepdims=True))


def _differences(w: Variable) -> Variable:
    return as_row(w) - as_column(w)


def are_repeated(w: Variable) -> Variable:
    """At [i, j], whether two different places hold the same value, to within rounding."""
    place, rounding = positions(w, w.ndim - 1), rounding_of(w)
    are_close = abs(_differences(w)) <= maximum(as_row(rounding), as_column(rounding))
    return are_close & neq(as_row(place), as_column(place))


def shared_among_repeats(g: Variable, w: Variable) -> Variable:
    """The gradient of the values `w`, shared equally among those that tie, so that no arbitrary vector shows."""
    tolerance = np.finfo(w.dtype).eps ** 0.5 * abs(as_row(w))  # tiny values may differ
    ties = are_repeated(w) & (abs(_differences(w)) <= tolerance)
    return g + switch(ties, _differences(g), 0).sum(axis=-1) / (1 + ties.sum(axis=-1).astype(g.dtype))


def of_eigenvalues(g: Variable, w: Variable) -> Variable:
    """The same, but NaN where the cost picks one of a repeated eigenvalue's places and not another."""
    is_used = reached(g) > 0
    is_split = (are_repeated(w) & neq(as_row(is_used), as_column(is_used))).any(axis=-1)
    return switch(is_split, np.nan, shared_among_repeats(g, w))


def inverse_or(x: Variable, is_lost: Variable, is_needed: Variable) -> Variable:
    """1 / x. Where `x` is lost in rounding, that is NaN if it is needed, and otherwise zero."""
    return switch(is_lost, switch(is_needed, np.nan, zeros_like(x)), inv(x))


def inverse_gaps(w: Variable, used: Variable) -> Variable:
    """1 / (w[j] - w[i]) at [i, j], off the diagonal. The vectors of a repeated value have no derivative."""
    gaps, repeated = _differences(w), are_repeated(w)
    return inverse_or(gaps, repeated | eq(gaps, 0), repeated & (as_row(used) | as_column(used)))

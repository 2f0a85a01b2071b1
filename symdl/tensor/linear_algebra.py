"""What the linear algebra functions share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symdl.graph import Variable
from symdl.graph.primitives import Scatter, View
from symdl.graph.types import TensorType
from symdl.tensor.constants import constant_value
from symdl.tensor.creation import arange, ones_like, zeros_like
from symdl.tensor.diagonals import tril, triu
from symdl.tensor.elementwise import add, eq, inv, maximum, neq, switch
from symdl.tensor.guards import with_axes
from symdl.tensor.scalar_op import as_dtype, floating

Variables = Sequence[Variable]


def as_floats(x: Any, who: str, least: int = 2) -> Variable:
    """A matrix, or if `least` allows it a vector, with a dtype that LAPACK has."""
    x = with_axes(x, who, least, 2)
    return as_dtype(x, floating(x.dtype))


def typed_like(x: Variable, *ranks: int) -> list[TensorType]:
    return [TensorType(x.dtype, [False] * rank) for rank in ranks]


def or_zeros(gradients: Sequence[Variable | None], results: Variables) -> list[Variable]:
    return [zeros_like(y) if g is None else g for g, y in zip(gradients, results)]


def symmetric_from(m: Variable, lower: bool) -> Variable:
    """The symmetric matrix that one triangle of `m` stands for."""
    return tril(m) + tril(m, -1).T if lower else triu(m) + triu(m, 1).T


def onto_triangle(g: Variable, lower: bool) -> Variable:
    """The gradient of the triangle that was read, from that of the symmetric matrix."""
    return tril(g) + tril(g.T, -1) if lower else triu(g) + triu(g.T, 1)


def inverse_gradient(_: Variables, results: Variables, gradients: Variables) -> Variables:
    return [-(results[0].T @ gradients[0] @ results[0].T)]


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
    return reached(g).sum(axis=0) > 0


def rounding_of(w: Variable) -> Variable:
    """How far apart two eigenvalues or singular values may come out that are equal. NumPy works in float64."""
    return 32 * (float(np.finfo(w.dtype).eps) * abs(w) + float(np.finfo(float).eps) * w.norm(2))


def are_repeated(w: Variable) -> Variable:
    """At [i, j], whether two different places hold the same value, to within rounding."""
    place = arange(w.shape[0])
    return (abs(w - w[:, None]) <= maximum(rounding_of(w), rounding_of(w)[:, None])) & neq(place, place[:, None])


def shared_among_repeats(g: Variable, w: Variable) -> Variable:
    """The gradient of the values `w`, shared equally among those that tie, so that no arbitrary vector shows."""
    ties = are_repeated(w) & (abs(w - w[:, None]) <= np.finfo(w.dtype).eps ** 0.5 * abs(w))  # tiny values may differ
    return g + switch(ties, g - g[:, None], 0).sum(axis=1) / (1 + ties.sum(axis=1).astype(g.dtype))


def of_eigenvalues(g: Variable, w: Variable) -> Variable:
    """The same, but NaN where the cost picks one of a repeated eigenvalue's places and not another."""
    is_used = reached(g) > 0
    return switch((are_repeated(w) & neq(is_used, is_used[:, None])).any(axis=1), np.nan, shared_among_repeats(g, w))


def inverse_or(x: Variable, is_lost: Variable, is_needed: Variable) -> Variable:
    """1 / x. Where `x` is lost in rounding, that is NaN if it is needed, and otherwise zero."""
    return switch(is_lost, switch(is_needed, np.nan, zeros_like(x)), inv(x))


def inverse_gaps(w: Variable, used: Variable) -> Variable:
    """1 / (w[j] - w[i]) at [i, j], off the diagonal. The vectors of a repeated value have no derivative."""
    gaps, repeated = w - w[:, None], are_repeated(w)
    return inverse_or(gaps, repeated | eq(gaps, 0), repeated & (used | used[:, None]))

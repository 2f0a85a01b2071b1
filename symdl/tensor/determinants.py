"""The determinant and its logarithm. The determinant is a polynomial, so a singular matrix has its derivatives too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symdl.graph import Variable
from symdl.graph.primitives import Item
from symdl.tensor.creation import identity_like, zeros_like
from symdl.tensor.diagonals import trace
from symdl.tensor.elementwise import add
from symdl.tensor.external import computed_by, several_computed_by
from symdl.tensor.layout import extents
from symdl.tensor.linear_algebra import Variables, as_floats, inverse_gradient, typed_like


def _inverse_or_nan(a: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.inv(a)
    except np.linalg.LinAlgError:
        if a.shape[0] != a.shape[1]:
            raise
        return np.full_like(a, np.nan)


def _inverse(a: Variable) -> Variable:
    """It does not raise, as the gradient that needs it may be that of a branch which is not selected."""
    return computed_by("matrix_inverse", _inverse_or_nan, [a], a.type, extents(a), inverse_gradient)


def _products_of_others(s: np.ndarray) -> np.ndarray:
    """For each element along the last axis, the product of the rest. In logarithms, as parts of it may overflow."""
    is_zero = s == 0
    logs = np.log(np.where(is_zero, 1, s))
    other_zeros = is_zero.sum(-1, keepdims=True) - is_zero
    return np.where(other_zeros, 0, np.exp(logs.sum(-1, keepdims=True) - logs))


def _oriented_svd(a: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """With the sign of det(U) * det(V)."""
    u, s, vt = np.linalg.svd(a.astype(float))
    return u, s, vt, np.sign(np.linalg.det(u @ vt))


@np.errstate(all="ignore")
def _cofactors(a: np.ndarray) -> np.ndarray:
    a = a.astype(float)
    determinant = np.linalg.det(a)
    found = determinant * _inverse_or_nan(a).T
    if (abs(determinant) >= np.finfo(float).tiny and np.isfinite(found).all()) or not np.isfinite(a).all():
        return found
    u, s, vt, sign = _oriented_svd(a)
    return sign * u * _products_of_others(s) @ vt


@np.errstate(all="ignore")
def _cofactors_change(a: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """The derivative of the cofactors along a direction, in the bases in which `a` is diagonal."""
    if not np.isfinite(a).all():
        return np.full_like(a, np.nan)
    u, s, vt, sign = _oriented_svd(a)
    is_diagonal, change = np.eye(len(s), dtype=bool), u.T @ direction @ vt.T
    without_two = np.where(is_diagonal, 0, _products_of_others(np.where(is_diagonal, 1, s)))
    return sign * u @ (np.diag(without_two @ np.diag(change)) - without_two * change.T) @ vt


def _change_of_cofactors(a: Variable, direction: Variable) -> Variable:
    return computed_by("cofactors_change", _cofactors_change, [a, direction], a.type, extents(a), _change_gradient)


def _change_gradient(inputs: Variables, _: Variables, gradients: Variables) -> Variables:
    """From the third derivative on, a singular matrix gives NaN."""
    (a, direction), (g,) = inputs, gradients
    inverse = _inverse(a)
    x, y = inverse @ direction, inverse @ g
    inner = (trace(x) * trace(y) - trace(x @ y)) * identity_like(a) - trace(y) * x - trace(x) * y + x @ y + y @ x
    return [det(a) * (inner @ inverse).T, _change_of_cofactors(a, g)]


def _cofactors_gradient(inputs: Variables, _: Variables, gradients: Variables) -> Variables:
    return [_change_of_cofactors(inputs[0], gradients[0])]  # as second derivatives are symmetric


def _det_gradient(inputs: Variables, _: Variables, gradients: Sequence[Variable | None]) -> Variables:
    (a,), parts = inputs, []
    if gradients[0] is not None:
        parts.append(gradients[0] * computed_by("cofactors", _cofactors, [a], a.type, extents(a), _cofactors_gradient))
    if len(gradients) > 1 and (g := gradients[1]) is not None:
        parts.append(g * _inverse(a).T)
    return [add(*parts) if parts else zeros_like(a)]


@np.errstate(over="ignore")
def _det_with_logarithm(a: np.ndarray) -> list[np.ndarray]:
    sign, logarithm = np.linalg.slogdet(a.astype(float))
    return [np.asarray(x).astype(a.dtype) for x in (sign * np.exp(logarithm), logarithm, sign)]


def det(x: Any) -> Variable:
    """The determinant. The same call gives the logarithm of its size and its sign, for the stability rules."""
    x = as_floats(x, "det")
    return several_computed_by("det", _det_with_logarithm, [x], typed_like(x, 0, 0, 0), _det_gradient)[0]


def is_det(x: Variable) -> bool:
    return x.op == Item(0) and getattr(x.inputs[0].op, "function", None) is _det_with_logarithm

"""The inverse and the determinant. The determinant is a polynomial, so a singular matrix has its derivatives too."""

from __future__ import annotations

from typing import Any

import numpy as np

from symdl.graph import Variable
from symdl.tensor.creation import zeros_like
from symdl.tensor.diagonals import trace
from symdl.tensor.elementwise import add, eq
from symdl.tensor.external import Gradients, LibraryRoutine, Variables, on_stacks
from symdl.tensor.layout import extents, positions, shape_padright
from symdl.tensor.linear_algebra import as_floats, nan_on_failure, result_types, square, transposed


def _inverse_gradient(_: Variables, results: Variables, gradients: Variables, on_error: str) -> Variables:
    return [-(transposed(results[0]) @ gradients[0] @ transposed(results[0]))]


INVERSE = LibraryRoutine(
    "matrix_inverse",
    lambda a, on_error: np.linalg.inv(a) if on_error == "raise" else nan_on_failure(np.linalg.inv, a),
    requires=square,
    gradient=_inverse_gradient,
    batching=on_stacks,
)


def matrix_inverse(x: Any) -> Variable:
    return INVERSE(as_floats(x, "matrix_inverse"), on_error="raise")[0]


def _inverse_or_nan(a: Variable) -> Variable:
    """It does not raise, as the gradient that needs it may be that of a branch which is not selected."""
    return INVERSE(a, on_error="nan")[0]


def _products_of_others(s: np.ndarray) -> np.ndarray:
    """For each element along the last axis, the product of the rest. In logarithms, as parts of it may overflow."""
    is_zero = s == 0
    logs = np.log(np.where(is_zero, 1, s))
    other_zeros = is_zero.sum(-1, keepdims=True) - is_zero
    return np.where(other_zeros, 0, np.exp(logs.sum(-1, keepdims=True) - logs))


def _oriented_svd(a: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """With the sign of det(U) * det(V)."""
    u, s, vt = np.linalg.svd(a.astype(float))
    return u, s, vt, np.sign(np.linalg.det(u @ vt))[..., None, None]


def _is_finite(a: np.ndarray) -> Any:
    return np.isfinite(a).all((-2, -1))


@np.errstate(all="ignore")
def _cofactors(a: np.ndarray) -> np.ndarray:
    a = a.astype(float)
    determinant = np.linalg.det(a)
    found = determinant[..., None, None] * nan_on_failure(np.linalg.inv, a).mT
    is_singular = ~((abs(determinant) >= np.finfo(float).tiny) & _is_finite(found))
    if is_singular.any():
        needs_svd = is_singular & _is_finite(a)
        u, s, vt, sign = _oriented_svd(a[needs_svd])
        found[needs_svd] = sign * u * _products_of_others(s)[..., None, :] @ vt
    return found


@np.errstate(all="ignore")
def _cofactors_change(a: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """The derivative of the cofactors along a direction, in the bases in which `a` is diagonal."""
    is_finite = _is_finite(a)[..., None, None]
    u, s, vt, sign = _oriented_svd(np.where(is_finite, a, 0))
    is_diagonal, change = np.eye(s.shape[-1], dtype=bool), u.mT @ direction @ vt.mT
    without_two = np.where(is_diagonal, 0, _products_of_others(np.where(is_diagonal, 1, s[..., None, :])))
    on_diagonal = without_two @ np.linalg.diagonal(change)[..., None]
    return np.where(is_finite, sign * u @ np.where(is_diagonal, on_diagonal, -without_two * change.mT) @ vt, np.nan)


def _trace(m: Variable) -> Variable:
    return shape_padright(trace(m, 0, -2, -1), 2)


def _change_gradient(inputs: Variables, _: Variables, gradients: Variables) -> Variables:
    """From the third derivative on, a singular matrix gives NaN."""
    (a, direction), (g,) = inputs, gradients
    inverse, identity = _inverse_or_nan(a), eq(positions(a, a.ndim - 2), positions(a, a.ndim - 1))
    x, y = inverse @ direction, inverse @ g
    inner = (_trace(x) * _trace(y) - _trace(x @ y)) * identity - _trace(y) * x - _trace(x) * y + x @ y + y @ x
    return [shape_padright(DET(a)[0], 2) * transposed(inner @ inverse), *_COFACTORS_CHANGE(a, g)]


_COFACTORS_CHANGE = LibraryRoutine("cofactors_change", _cofactors_change, gradient=_change_gradient, batching=on_stacks)
_COFACTORS = LibraryRoutine(
    "cofactors",
    _cofactors,
    gradient=lambda inputs, _, gradients: _COFACTORS_CHANGE(*inputs, *gradients),  # as second derivatives are symmetric
    batching=on_stacks,
)


def _det_gradient(inputs: Variables, _: Variables, gradients: Gradients) -> Variables:
    (a,), (of_det, of_logarithm, _of_sign), parts = inputs, gradients, []
    if of_det is not None:
        parts.append(shape_padright(of_det, 2) * _COFACTORS(a)[0])
    if of_logarithm is not None:
        parts.append(shape_padright(of_logarithm, 2) * transposed(_inverse_or_nan(a)))
    return [add(*parts) if parts else zeros_like(a)]


@np.errstate(over="ignore")
def _det_with_logarithm(a: np.ndarray) -> tuple[np.ndarray, ...]:
    sign, logarithm = np.linalg.slogdet(a.astype(float))
    return tuple(np.asarray(x).astype(a.dtype) for x in (sign * np.exp(logarithm), logarithm, sign))


# The same call gives the logarithm of the determinant's size and its sign, for the stability rules.
DET = LibraryRoutine(
    "det",
    _det_with_logarithm,
    types=lambda a: result_types(a, 0, 0, 0),
    extents=lambda a: [extents(a)[:-2]] * 3,
    requires=square,
    gradient=_det_gradient,
    batching=on_stacks,
)


def det(x: Any) -> Variable:
    return DET(as_floats(x, "det"))[0]

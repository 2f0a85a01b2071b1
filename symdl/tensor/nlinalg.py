"""Inverses, determinants and decompositions, on NumPy's LAPACK."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from symdl.errors import user_error
from symdl.graph import Variable
from symdl.graph.types import TensorType
from symdl.tensor.constants import constant_value, normalize_axis
from symdl.tensor.conversion import as_tensor_variable
from symdl.tensor.creation import identity_like
from symdl.tensor.determinants import det, matrix_inverse
from symdl.tensor.diagonals import diag, diagonal, triu
from symdl.tensor.diagonals import trace as trace
from symdl.tensor.elementwise import eq, minimum, switch
from symdl.tensor.external import Gradients, LibraryRoutine, Requirement, Variables, in_two_steps
from symdl.tensor.guards import one_of, with_axes
from symdl.tensor.layout import concatenate, dimshuffle, extent, extents, flatten, product, reshape
from symdl.tensor.linear_algebra import (
    are_repeated,
    as_floats,
    inverse_gaps,
    of_eigenvalues,
    or_zeros,
    result_types,
    square,
    symmetric_from,
    used_columns,
)  # fmt: skip
from symdl.tensor.products import dot
from symdl.tensor.scalar_op import in_common_dtype
from symdl.tensor.slinalg import solve, solve_upper_triangular
from symdl.tensor.spectra import eigh, leading_columns, of_singular_values, svd

alloc_diag, extract_diag = diag, diagonal


def _of_dropped_values(a: Variable, rcond: Variable, g: Variable) -> Variable:
    """What singular values add to the gradient of the pseudo-inverse, if they are cut off but are not zero."""
    u, s, vt = svd(a, full_matrices=False)
    is_kept, kept = s > rcond * s[:1].sum(), s[:, None]
    first = switch(is_kept[:, None] & ~is_kept, s / kept / (kept - s) / (kept + s), 0)
    second, rotated = switch(is_kept[:, None], first * s / kept, 0), u.T @ g @ vt.T
    return u @ (rotated.T * (first + first.T) + rotated * (second + second.T)) @ vt


def _pinv_gradient(inputs: Variables, results: Variables, gradients: Variables) -> Sequence[Any]:
    """This holds while the rank stays the same."""
    (a, rcond), (y,), g = inputs, results, gradients[0].T
    left, right = g @ y @ y.T, y.T @ y @ g
    found = left - a @ (y @ left) + right - right @ y @ a - y.T @ g.T @ y.T
    is_negligible = (known := constant_value(rcond)) is not None and known <= 1e-12
    return [found if is_negligible else found + _of_dropped_values(a, rcond, g), None]


PINV = LibraryRoutine(
    "pinv",
    np.linalg.pinv,
    types=lambda a, rcond: [a.type.clone(broadcastable=a.broadcastable[::-1])],
    extents=lambda a, rcond: [extents(a)[::-1]],
    gradient=_pinv_gradient,
)


def pinv(x: Any, rcond: Any = 1e-15) -> Variable:
    """The pseudo-inverse. Singular values below `rcond` times the largest count as zero."""
    return PINV(as_floats(x, "pinv"), with_axes(rcond, "the rcond of pinv", 0, 0))[0]


def _real_eig(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    w, v = np.linalg.eig(a)
    if np.any(w.imag):
        raise ValueError("the matrix has complex eigenvalues, and tensors hold only real numbers")
    return w.real, v.real


def _eig_gradient(_: Variables, results: Variables, gradients: Gradients) -> Variables:
    (w, v), (of_w, of_v) = results, or_zeros(gradients, results)
    across = of_v - v * (v * of_v).sum(axis=0)  # the vectors keep their unit length
    inner = diag(of_eigenvalues(of_w, w)) + inverse_gaps(w, used_columns(of_v)) * (v.T @ across)
    is_defective = (are_repeated(w) & (abs(v.T @ v) > 0.999)).any()  # then the vectors are no basis
    return [switch(is_defective, np.nan, solve(switch(is_defective, identity_like(v), v.T), inner @ v.T))]


EIG = LibraryRoutine(
    "eig",
    _real_eig,
    types=lambda a: result_types(a, 1, 2),
    extents=lambda a: [extents(a)[:-1], extents(a)],
    requires=square,
    gradient=_eig_gradient,
)


def eig(x: Any) -> list[Variable]:
    """The eigenvalues, which must be real, and the eigenvectors in columns."""
    return EIG(as_floats(x, "eig"))


def _qr_gradient(inputs: Variables, results: Variables, gradients: Gradients, mode: str) -> Variables:
    """The first k columns settle Q and a square part of R. Any others are only multiplied by Q."""
    (a,), (q, r), (of_q, of_r) = inputs, results, or_zeros(gradients, results)
    k = minimum(*extents(a))
    used, of_r = used_columns(of_q)[:k] | used_columns(of_r.T)[:k], triu(of_r)
    if mode == "complete":
        q, of_q, r, of_r = q[:, :k], leading_columns(of_q, k), r[:k], of_r[:k]
    of_q = of_q + a[:, k:] @ of_r[:, k:].T
    adjusted = of_q + q @ symmetric_from(r[:, :k] @ of_r[:, :k].T - of_q.T @ q, lower=True)
    # A column that depends on earlier ones leaves its vector arbitrary, and with it all later ones.
    is_lost = abs(diagonal(r)) <= 32 * float(np.finfo(a.dtype).eps) * r[:, :k].norm(2, axis=0)
    triangle = r[:, :k] + diag(switch(is_lost, r[:, :k].norm(2) + 1, 0))
    found = concatenate([solve_upper_triangular(triangle, adjusted.T).T, q @ of_r[:, k:]], 1)
    return [switch((used & (is_lost.astype("int64").cumsum() > 0)).any(), np.nan, found)]


def _qr_extents(a: Variable, mode: str) -> list[Variables]:
    m, n = extents(a)
    k = m if mode == "complete" else minimum(m, n)
    return [[m, k], [k, n]]


QR = LibraryRoutine(
    "qr", np.linalg.qr, types=lambda a, mode: result_types(a, 2, 2), extents=_qr_extents, gradient=_qr_gradient
)
RAW_QR = LibraryRoutine(
    "raw_qr",
    lambda a: np.linalg.qr(a, "raw"),
    types=lambda a: result_types(a, 2, 1),
    extents=lambda a: [extents(a)[::-1], [minimum(*extents(a))]],
)


def qr(a: Any, mode: str = "reduced") -> Any:
    """As `numpy.linalg.qr`. The mode 'raw' has no gradient."""
    a = as_floats(a, "qr")
    if one_of(mode, ("reduced", "complete", "r", "raw"), "the mode of qr") == "r":
        return qr(a)[1]
    return RAW_QR(a) if mode == "raw" else QR(a, mode=mode)


def _lstsq_gradient(inputs: Variables, results: Variables, gradients: Gradients) -> Gradients:
    (a, b, rcond), (of_x, of_residuals, _, of_s) = inputs, gradients
    x, columns = (flatten(z[:, None], 2) for z in (results[0], b))
    misfit, of_a, of_b = columns - a @ x, a.zeros_like(), columns.zeros_like()
    if of_x is not None:
        inverse, g = pinv(a, rcond.clip(np.finfo(a.dtype).eps, 1)), reshape(of_x, extents(x))
        of_b = inverse.T @ g
        of_a = _pinv_gradient([a, rcond], [inverse], [g @ columns.T])[0]
    if of_residuals is not None:  # which are empty unless the system is overdetermined
        weighted = 2 * misfit * concatenate([of_residuals, x.sum(axis=0).zeros_like()])[: x.shape[1]]
        of_a, of_b = of_a - weighted @ x.T, of_b + weighted
    if of_s is not None:
        of_a = of_a + of_singular_values(a, of_s)
    return [of_a, reshape(of_b, extents(b)), None]


LSTSQ = LibraryRoutine(
    "lstsq",
    lambda a, b, rcond: np.linalg.lstsq(a, b, float(rcond)),
    types=lambda a, b, rcond: [*result_types(a, b.ndim, 1), TensorType("int64", ()), *result_types(a, 1)],
    extents=lambda a, b, rcond: [[extent(a, 1), *extents(b)[1:]], None, [], [minimum(*extents(a))]],
    requires=lambda a, b, rcond: [
        Requirement("operands with equally many rows", eq(extent(a, 0), extent(b, 0)), np.linalg.LinAlgError)
    ],
    gradient=_lstsq_gradient,
)


def lstsq(x: Any = None, y: Any = None, rcond: Any = -1) -> Any:
    """As `numpy.linalg.lstsq`: solution, residuals, rank and singular values. `lstsq()` is this function."""
    if x is None and y is None:
        return lstsq
    a, b = in_common_dtype(as_floats(x, "lstsq"), as_floats(y, "the right-hand side of lstsq", 1))
    return LSTSQ(a, b, rcond)


def matrix_dot(*args: Any) -> Variable:
    return functools.reduce(dot, args)


def matrix_power(M: Any, n: int) -> Variable:
    """A whole power, by repeated squaring."""
    M = with_axes(M, "matrix_power", 2, 2)
    if not isinstance(n, int | np.integer):
        raise user_error(TypeError, f"the exponent of matrix_power must be a Python integer, not {n!r}")
    if n <= 1:
        return M if n == 1 else identity_like(M) if n == 0 else matrix_power(matrix_inverse(M), -n)
    even = matrix_power(M @ M, n // 2)
    return even @ M if n % 2 else even


def norm(x: Any, ord: Any = None) -> Variable:
    """As `numpy.linalg.norm`. The infinite orders may also be written 'inf' and '-inf'."""
    x, order = as_floats(x, "norm", 1), float(ord) if ord in ("inf", "-inf") else ord
    if order is None or (order == "fro" and x.ndim == 2):
        return x.norm(2)
    if x.ndim == 1 and not isinstance(order, str):
        return x.norm(order)
    if x.ndim == 1 or order not in (1, -1, 2, -2, math.inf, -math.inf, "nuc"):
        raise user_error(ValueError, f"a {'vector' if x.ndim == 1 else 'matrix'} has no norm of order {ord!r}")
    sizes = abs(svd(x, compute_uv=False)) if order in (2, -2, "nuc") else abs(x).sum(axis=0 if abs(order) == 1 else 1)
    return sizes.sum() if order == "nuc" else sizes.max() if order > 0 else sizes.min()


def tensorinv(a: Any, ind: int = 2) -> Variable:
    """The inverse under `tensordot` over `ind` axes."""
    a = with_axes(a, "tensorinv", ind + 1)
    rows, columns = extents(a)[:ind], extents(a)[ind:]
    return reshape(matrix_inverse(reshape(a, [product(rows), product(columns)])), columns + rows)


def tensorsolve(a: Any, b: Any, axes: Sequence[int] | None = None) -> Variable:
    """The x for which `tensordot(a, x, x.ndim)` is `b`, once `axes` of `a` have been moved to the end."""
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    moved = [normalize_axis(axis, a.ndim) for axis in axes or ()]
    a = dimshuffle(a, [n for n in range(a.ndim) if n not in moved] + moved)
    shape = extents(a)[b.ndim :]
    return reshape(solve(reshape(a, [b.size, product(shape)]), flatten(b)), shape)


MatrixInverse, MatrixPinv, Det, Eig, Eigh, SVD = map(in_two_steps, (matrix_inverse, pinv, det, eig, eigh, svd))
AllocDiag, ExtractDiag, TensorInv = map(in_two_steps, (diag, diagonal, tensorinv))

"""The eigenvalues of symmetric matrices, and singular values."""

from __future__ import annotations

from typing import Any

import numpy as np

from symdl.errors import NullTypeGradError
from symdl.graph import Variable
from symdl.tensor.elementwise import eq, minimum, switch
from symdl.tensor.external import Gradients, LibraryRoutine, Variables, on_stacks
from symdl.tensor.guards import one_of, provided
from symdl.tensor.layout import extents
from symdl.tensor.linear_algebra import (
    as_column,
    as_floats,
    as_row,
    inverse_gaps,
    inverse_or,
    of_eigenvalues,
    onto_triangle,
    or_zeros,
    result_types,
    rounding_of,
    shared_among_repeats,
    square,
    transposed,
    used_columns,
)  # fmt: skip
from symdl.tensor.scalar_op import checked

_only_leading = checked(
    "only_leading", NullTypeGradError, "the vectors that complete a basis in svd or qr are arbitrary, with no gradient"
)


def _eigh_gradient(_: Variables, results: Variables, gradients: Gradients, UPLO: str) -> Variables:
    (w, v), (of_w, of_v) = results, or_zeros(gradients, results)
    scaled = v * as_row(of_eigenvalues(of_w, w))
    if gradients[1] is not None:
        scaled = scaled + v @ (inverse_gaps(w, used_columns(of_v)) * (transposed(v) @ of_v))
    return [onto_triangle(scaled @ transposed(v), lower=UPLO == "L")]


EIGH = LibraryRoutine(
    "eigh",
    np.linalg.eigh,
    types=lambda a, UPLO: result_types(a, 1, 2),
    extents=lambda a, UPLO: [extents(a)[:-1], extents(a)],
    requires=square,
    gradient=_eigh_gradient,
    batching=on_stacks,
)


def eigh(a: Any, UPLO: str = "L") -> list[Variable]:
    """The ascending eigenvalues, and the eigenvectors in columns, of the symmetric matrix with this triangle."""
    return EIGH(as_floats(a, "eigh"), UPLO=one_of(UPLO, ("L", "U"), "UPLO"))


def leading_columns(g: Variable, k: Variable) -> Variable:
    """The gradient of the first `k` columns of a basis, whose other columns must have none."""
    return provided(_only_leading, eq(g[..., k:], 0), g[..., :k])


def of_singular_values(a: Variable, g: Variable) -> Variable:
    """The gradient of `a`, from that of its singular values."""
    u, s, vt = SVD(a, full_matrices=False)
    return u * as_row(shared_among_repeats(g, s)) @ vt


def _svd_gradient(_: Variables, results: Variables, gradients: Gradients, full_matrices: bool) -> Variables:
    (u, s, vt), (of_u, of_s, of_vt) = results, or_zeros(gradients, results)
    v, of_v, k = transposed(vt), transposed(of_vt), extents(s)[-1]
    used_u, used_v = used_columns(of_u)[..., :k], used_columns(of_v)[..., :k]
    if full_matrices:
        u, v, of_u, of_v = u[..., :k], v[..., :k], leading_columns(of_u, k), leading_columns(of_v, k)

    def from_left(u: Variable, of_u: Variable, v: Variable, used: Variable) -> Variable:
        projected, sums = transposed(u) @ of_u, as_row(s) + as_column(s)
        share = as_row(s) / switch(eq(sums, 0), 1, sums)
        within = u @ (inverse_gaps(s, used) * share * (projected - transposed(projected)))
        inverses = inverse_or(s, s <= rounding_of(s), used & (extents(u)[-2] > k))
        return (within + (of_u - u @ projected) * as_row(inverses)) @ transposed(v)

    total = u * as_row(shared_among_repeats(of_s, s)) @ transposed(v)
    if gradients[0] is not None:
        total = total + from_left(u, of_u, v, used_u)
    if gradients[2] is not None:
        total = total + transposed(from_left(v, of_v, u, used_v))
    return [total]


def _svd_extents(a: Variable, full_matrices: bool) -> list[Variables]:
    *batch, m, n = extents(a)
    k = minimum(m, n)
    return [[*batch, m, m if full_matrices else k], [*batch, k], [*batch, n if full_matrices else k, n]]


SVD = LibraryRoutine(
    "svd",
    np.linalg.svd,
    types=lambda a, full_matrices: result_types(a, 2, 1, 2),
    extents=_svd_extents,
    gradient=_svd_gradient,
    batching=on_stacks,
)
SINGULAR_VALUES = LibraryRoutine(
    "singular_values",
    np.linalg.svdvals,
    types=lambda a: result_types(a, 1),
    extents=lambda a: [[*extents(a)[:-2], minimum(*extents(a)[-2:])]],
    gradient=lambda inputs, _, gradients: [of_singular_values(*inputs, *gradients)],
    batching=on_stacks,
)


def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    """As `numpy.linalg.svd`: U, the singular values and V transposed, or the values alone."""
    a = as_floats(a, "svd")
    return SVD(a, full_matrices=bool(full_matrices)) if compute_uv else SINGULAR_VALUES(a)[0]

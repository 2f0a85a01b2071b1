"""Linear systems, Cholesky factors and matrix exponentials."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from symdl.graph import Variable
from symdl.graph.primitives import External, Reshape, items
from symdl.graph.storable import Storable
from symdl.tensor.conversion import as_tensor_variable
from symdl.tensor.creation import zeros_like
from symdl.tensor.diagonals import tril, triu
from symdl.tensor.elementwise import eq, exp2, floor, log2, switch
from symdl.tensor.external import Batched, LibraryRoutine, Requirement, Variables, in_two_steps, moved_axis, on_stacks
from symdl.tensor.guards import one_of
from symdl.tensor.layout import concatenate, dimshuffle, extents, flatten, reshape
from symdl.tensor.linear_algebra import (
    as_column,
    as_floats,
    as_row,
    nan_on_failure,
    onto_triangle,
    square,
    symmetric_from,
    transposed,
)  # fmt: skip
from symdl.tensor.reductions import norm
from symdl.tensor.scalar_op import in_common_dtype, pad_left
from symdl.tensor.spectra import eigh

_TRANSPOSED = {"lower_triangular": "upper_triangular", "upper_triangular": "lower_triangular", "general": "general"}
MATRIX_STRUCTURES = (
    "general", "symmetric", "lower_triangular", "upper_triangular", "hermitian", "banded", "diagonal", "toeplitz",
)  # fmt: skip


def _from_scipy(name: str, *arrays: np.ndarray, **options: Any) -> Any:
    import scipy.linalg

    return getattr(scipy.linalg, name)(*arrays, **options)


def _solve(A: np.ndarray, b: np.ndarray, structure: str) -> np.ndarray:
    if A.ndim > 2 and b.ndim < A.ndim:  # NumPy would take a stack of vectors for a matrix
        return _solve(A, b[..., None], structure)[..., 0]
    if structure == "general":
        return np.linalg.solve(A, b)
    if A.ndim == 2:
        return _from_scipy("solve_triangular", A, b, lower=structure == "lower_triangular", check_finite=False)
    # SciPy has no native loop over a stack. LU swaps no rows of an upper triangle, and so only substitutes.
    if structure == "upper_triangular":
        return np.linalg.solve(np.triu(A), b)
    return np.flip(np.linalg.solve(np.triu(np.flip(A, (-2, -1))), np.flip(b, -2)), -2)


def _solvable(A: Variable, b: Variable, structure: str) -> list[Requirement]:
    same_rows = eq(extents(A)[-2], extents(b)[A.ndim - 2])
    return [*square(A), Requirement("as many rows on the right-hand side as in the matrix", same_rows)]


def _solve_gradient(inputs: Variables, results: Variables, gradients: Variables, structure: str) -> Variables:
    (A, _), (x,), (g,) = inputs, results, gradients
    (of_b,) = SOLVE(transposed(A), g, structure=_TRANSPOSED[structure])
    of_A = -(as_column(of_b) * as_row(x) if x.ndim < A.ndim else of_b @ transposed(x))
    triangle = {"lower_triangular": tril, "upper_triangular": triu}.get(structure)
    return [triangle(of_A) if triangle else of_A, of_b]


def _solve_batch(op: External, size: Variable, A: Batched, b: Batched) -> Variables:
    """A matrix that the examples share is factored once: they become more columns of the right-hand side."""
    if A.varies:
        return on_stacks(op, size, A, b)
    last = b.x.ndim - 1
    columns = moved_axis(b.x, 0, last)
    (x,) = items(op(A.x, flatten(columns, A.x.ndim)))
    return [moved_axis(Reshape(columns.broadcastable)(x, *extents(columns)), last, 0)]


SOLVE = LibraryRoutine(
    "solve",
    _solve,
    types=lambda A, b, structure: [b.type],
    extents=lambda A, b, structure: [extents(b)],
    requires=_solvable,
    gradient=_solve_gradient,
    batching=_solve_batch,
)


@dataclass(frozen=True)
class Solve(Storable):
    """Solves A x = b. A triangular `A_structure` reads that triangle alone; the other options change nothing."""

    A_structure: str = "general"
    lower: bool = False
    overwrite_A: bool = False
    overwrite_b: bool = False

    def __post_init__(self) -> None:
        one_of(self.A_structure, MATRIX_STRUCTURES, "A_structure")

    @property
    def options(self) -> dict[str, Any]:
        return {"structure": self.A_structure if self.A_structure in _TRANSPOSED else "general"}

    def __call__(self, A: Any, b: Any) -> Variable:
        A, b = in_common_dtype(as_floats(A, "solve"), as_floats(b, "the right-hand side of solve", 1))
        return SOLVE(A, b, **self.options)[0]


solve, solve_symmetric = Solve(), Solve("symmetric")
solve_lower_triangular, solve_upper_triangular = Solve("lower_triangular", lower=True), Solve("upper_triangular")


def _between_inverses(triangle: Variable, structure: str, symmetric: Variable) -> Variable:
    """inverse(triangle) @ symmetric @ inverse(triangle).T"""
    (half,) = SOLVE(triangle, symmetric, structure=structure)
    return SOLVE(triangle, transposed(half), structure=structure)[0]


def _factor(x: np.ndarray, lower: bool) -> np.ndarray:
    if x.ndim > 2:
        return np.linalg.cholesky(x, upper=not lower)
    return _from_scipy("cholesky", x, lower=lower, check_finite=False)  # which is quicker for one


def _cholesky(x: np.ndarray, lower: bool, on_error: str) -> np.ndarray:
    if on_error == "raise":
        return _factor(np.asarray_chkfinite(x), lower)
    return nan_on_failure(partial(_factor, lower=lower), x)


def _cholesky_gradient(_: Variables, results: Variables, gradients: Variables, lower: bool, on_error: str) -> Variables:
    factor, g = (m if lower else transposed(m) for m in (*results, *gradients))
    middle = symmetric_from(transposed(factor) @ tril(g), lower=True) / 2
    return [onto_triangle(_between_inverses(transposed(factor), "upper_triangular", middle), lower)]


CHOLESKY = LibraryRoutine("cholesky", _cholesky, requires=square, gradient=_cholesky_gradient, batching=on_stacks)


@dataclass(frozen=True)
class Cholesky(Storable):
    """The triangular factor of a positive definite matrix, of which only that triangle is read."""

    lower: bool = True
    on_error: str = "raise"

    def __post_init__(self) -> None:
        one_of(self.on_error, ("raise", "nan"), "on_error")

    @property
    def options(self) -> dict[str, Any]:
        return {"lower": bool(self.lower), "on_error": self.on_error}

    def __call__(self, x: Any) -> Variable:
        return CHOLESKY(as_floats(x, "cholesky"), **self.options)[0]


cholesky = Cholesky()


def eigvalsh(a: Any, b: Any = None, lower: bool = True) -> Variable:
    """The ascending eigenvalues w of a v = w b v, for symmetric `a` and positive definite `b`."""
    a = symmetric_from(as_floats(a, "eigvalsh"), lower)
    if b is not None:
        b = as_floats(b, "eigvalsh")
        factor, a = in_common_dtype(cholesky(b if lower else b.T), a)
        a = _between_inverses(factor, "lower_triangular", a)
    return eigh(a)[0]


def kron(a: Any, b: Any) -> Variable:
    """As `numpy.kron`."""
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    ndim = max(a.ndim, b.ndim)
    a, b = pad_left(a, ndim), pad_left(b, ndim)
    blocks = dimshuffle(a, [item for axis in range(ndim) for item in (axis, "x")])
    within = dimshuffle(b, [item for axis in range(ndim) for item in ("x", axis)])
    return reshape(blocks * within, [m * n for m, n in zip(extents(a), extents(b))])


def _expm_gradient(inputs: Variables, _: Variables, gradients: Variables) -> Variables:
    """The derivative along a direction is a corner of the exponential of a block matrix."""
    a, (g,), n = transposed(inputs[0]), gradients, extents(inputs[0])[-1]
    # The error of expm is relative to the whole block matrix, so `g` must not outweigh `a`.
    size = norm(g, 2, (-2, -1), keepdims=True)
    scale = exp2(floor(log2(switch(size > 0, size, 1))))
    blocks = concatenate([concatenate([a, g / scale], -1), concatenate([zeros_like(a), a], -1)], -2)
    return [EXPM(blocks)[0][..., :n, n:] * scale]


EXPM = LibraryRoutine(
    "expm", partial(_from_scipy, "expm"), requires=square, gradient=_expm_gradient, batching=on_stacks
)


def expm(A: Any) -> Variable:
    """The matrix exponential."""
    return EXPM(as_floats(A, "expm"))[0]


Eigvalsh, Expm = in_two_steps(eigvalsh, operands=2), in_two_steps(expm)

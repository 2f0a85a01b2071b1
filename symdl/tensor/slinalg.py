"""Linear systems, Cholesky factors and matrix exponentials, on SciPy."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from symdl.graph import Variable
from symdl.graph.storable import Storable
from symdl.tensor.conversion import as_tensor_variable
from symdl.tensor.creation import zeros_like
from symdl.tensor.diagonals import tril, triu
from symdl.tensor.elementwise import exp2, floor, log2, switch
from symdl.tensor.external import computed_by, in_two_steps
from symdl.tensor.guards import one_of
from symdl.tensor.layout import concatenate, dimshuffle, extent, extents, reshape
from symdl.tensor.linear_algebra import Variables, as_floats, onto_triangle, symmetric_from
from symdl.tensor.products import outer
from symdl.tensor.scalar_op import in_common_dtype, pad_left

_TRANSPOSED = {"lower_triangular": "upper_triangular", "upper_triangular": "lower_triangular"}
MATRIX_STRUCTURES = ("general", "symmetric", *_TRANSPOSED, "hermitian", "banded", "diagonal", "toeplitz")


def _from_scipy(name: str, *arrays: np.ndarray, **options: Any) -> Any:
    import scipy.linalg

    return getattr(scipy.linalg, name)(*arrays, **options)


@dataclass(frozen=True)
class Solve(Storable):
    """Solves A x = b. A triangular `A_structure` reads that triangle alone; the other options change nothing."""

    A_structure: str = "general"
    lower: bool = False
    overwrite_A: bool = False
    overwrite_b: bool = False

    def __post_init__(self) -> None:
        one_of(self.A_structure, MATRIX_STRUCTURES, "A_structure")

    def __call__(self, A: Any, b: Any) -> Variable:
        A, b = in_common_dtype(as_floats(A, "solve"), as_floats(b, "the right-hand side of solve", 1))
        return computed_by("solve", self._solve, [A, b], b.type, extents(b), self._gradient)

    def _solve(self, A: np.ndarray, b: np.ndarray) -> np.ndarray:
        if self.A_structure not in _TRANSPOSED:
            return np.linalg.solve(A, b)
        return _from_scipy("solve_triangular", A, b, lower=self.A_structure == "lower_triangular", check_finite=False)

    def _gradient(self, inputs: Variables, results: Variables, gradients: Variables) -> Variables:
        (A, _), (x,), (g,) = inputs, results, gradients
        of_b = Solve(_TRANSPOSED.get(self.A_structure, "general"))(A.T, g)
        of_A = -(outer(of_b, x) if x.ndim == 1 else of_b @ x.T)
        triangle = {"lower_triangular": tril, "upper_triangular": triu}.get(self.A_structure)
        return [triangle(of_A) if triangle else of_A, of_b]


solve, solve_symmetric = Solve(), Solve("symmetric")
solve_lower_triangular, solve_upper_triangular = Solve("lower_triangular", lower=True), Solve("upper_triangular")


@dataclass(frozen=True)
class Cholesky(Storable):
    """The triangular factor of a positive definite matrix, of which only that triangle is read."""

    lower: bool = True
    on_error: str = "raise"

    def __post_init__(self) -> None:
        one_of(self.on_error, ("raise", "nan"), "on_error")

    def __call__(self, x: Any) -> Variable:
        x = as_floats(x, "cholesky")
        return computed_by("cholesky", self._factor, [x], x.type, extents(x), self._gradient)

    def _factor(self, x: np.ndarray) -> np.ndarray:
        try:
            return _from_scipy("cholesky", x, lower=self.lower, check_finite=self.on_error == "raise")
        except np.linalg.LinAlgError:
            if self.on_error == "raise":
                raise
            return np.full_like(x, np.nan)

    def _gradient(self, _: Variables, results: Variables, gradients: Variables) -> Variables:
        factor, g = (m if self.lower else m.T for m in (*results, *gradients))
        middle = symmetric_from(factor.T @ tril(g), lower=True) / 2
        return [onto_triangle(_between_inverses(solve_upper_triangular, factor.T, middle), self.lower)]


cholesky = Cholesky()


def _between_inverses(solver: Solve, triangle: Variable, symmetric: Variable) -> Variable:
    """inverse(triangle) @ symmetric @ inverse(triangle).T"""
    return solver(triangle, solver(triangle, symmetric).T)


def eigvalsh(a: Any, b: Any = None, lower: bool = True) -> Variable:
    """The ascending eigenvalues w of a v = w b v, for symmetric `a` and positive definite `b`."""
    from symdl.tensor.nlinalg import eigh  # which is built on this module

    a = symmetric_from(as_floats(a, "eigvalsh"), lower)
    if b is not None:
        b = as_floats(b, "eigvalsh")
        a = _between_inverses(solve_lower_triangular, cholesky(b if lower else b.T), a)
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
    a, (g,) = inputs[0].T, gradients
    size = g.norm(2)  # the error of expm is relative to the whole block matrix, so `g` must not outweigh `a`
    scale = exp2(floor(log2(switch(size > 0, size, 1))))
    blocks = concatenate([concatenate([a, g / scale], 1), concatenate([zeros_like(a), a], 1)])
    return [expm(blocks)[: extent(a, 0), extent(a, 0) :] * scale]


def expm(A: Any) -> Variable:
    """The matrix exponential."""
    A = as_floats(A, "expm")
    return computed_by("expm", partial(_from_scipy, "expm"), [A], A.type, extents(A), _expm_gradient)


Eigvalsh, Expm = in_two_steps(eigvalsh, operands=2), in_two_steps(expm)

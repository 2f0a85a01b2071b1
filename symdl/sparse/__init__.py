"""Sparse matrices, written as plain functions over tensors. Their values are SciPy's."""

# ruff: noqa: F401, I001

from typing import Any

from symdl import tensor as T
from symdl.graph import Variable
from symdl.sparse.arithmetic import (
    add, cast, diag, dot, mul, on_entries, on_stored, row_scale, sampling_dot, sp_sum, structured_dot, sub, true_dot,
)  # fmt: skip
from symdl.sparse.stand_ins import packing as _packing, parts_of as _parts_of, widened_for as _widened_for
from symdl.sparse.structure import (
    CSM, as_format, clean, csc_from_dense, csm_properties, csr_from_dense, dense_from_sparse, ensure_sorted_indices,
    get_item, hstack, remove0, sp_zeros_like, square_diagonal, transpose, vstack,
    as_gradient as _as_gradient, as_stored as _as_stored, gradient_of_numbers as _gradient_of_numbers,
)  # fmt: skip
from symdl.sparse.variables import (
    SparseSharedVariable, SparseType, SparseVariable, as_sparse_or_tensor_variable, as_sparse_variable, csc_matrix,
    csr_matrix, matrix,
)  # fmt: skip

CSR, CSC = CSM("csr"), CSM("csc")
csr_fmatrix, csr_dmatrix = SparseType("csr", "float32"), SparseType("csr", "float64")
csc_fmatrix, csc_dmatrix = SparseType("csc", "float32"), SparseType("csc", "float64")
as_sparse = constant = as_sparse_variable
add_s_s = add_s_d = add
mul_s_s = mul_s_d = mul_s_v = col_scale = mul

# These keep zero at zero.
neg, sgn, sqr, sqrt, log1p, expm1 = map(on_entries, (T.neg, T.sgn, T.sqr, T.sqrt, T.log1p, T.expm1))
sin, tan, arcsin, arctan = map(on_entries, (T.sin, T.tan, T.arcsin, T.arctan))
sinh, tanh, arcsinh, arctanh = map(on_entries, (T.sinh, T.tanh, T.arcsinh, T.arctanh))
rint, ceil, floor, trunc = map(on_entries, (T.round, T.ceil, T.floor, T.trunc))
deg2rad, rad2deg = map(on_entries, (T.deg2rad, T.rad2deg))

# These would not, and leave alone what is not stored.
sp_ones_like, structured_sigmoid, structured_exp = map(on_stored, (T.ones_like, T.nnet.sigmoid, T.exp))
structured_log, structured_pow, structured_add = map(on_stored, (T.log, T.pow, T.add))
structured_minimum, structured_maximum = map(on_stored, (T.minimum, T.maximum))
structured_add_s_v = structured_add

csm_data, csm_indices, csm_indptr, csm_shape = (lambda csm, n=n: csm_properties(csm)[n] for n in range(4))


def _is_sparse_variable(x: Any) -> bool:
    return isinstance(x, SparseVariable)


def _is_dense_variable(x: Any) -> bool:
    return isinstance(x, Variable)

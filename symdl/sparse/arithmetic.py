"""Sums and products with sparse operands. The gradient of a sparse one has its pattern."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from symdl import tensor as T
from symdl.codegen.ir.dtypes import DTYPES
from symdl.errors import user_error
from symdl.graph import Variable
from symdl.sparse.structure import (
    as_format,
    as_matrix,
    dense_from_sparse,
    entries_where,
    from_coordinates,
    from_dense,
    hiding_zeros_as,
    if_equal,
    merged,
    remove0,
    sorted_pattern,
    summed_into,
    take_rows,
    transpose,
)
from symdl.sparse.variables import SparseVariable, as_sparse_or_tensor_variable, as_sparse_variable
from symdl.tensor.constants import normalize_axis
from symdl.tensor.conversion import common_dtype, is_float, total_dtype
from symdl.tensor.layout import extent
from symdl.tensor.scalar_op import as_factors, checked

_one_pattern = checked(
    "sparse_one_pattern",
    ValueError,
    "this sum is of two matrices with one pattern; one cannot be replaced by another pattern",
)


def on_entries(function: Any) -> Callable[..., SparseVariable]:
    """A `function` that keeps zero at zero, applied to a sparse matrix."""

    def elementwise(x: Any, *others: Any) -> SparseVariable:
        x = merged(as_sparse_variable(x))
        return x.with_data(function(x.data, *(_at_entries(x, y) for y in others)))

    return elementwise


def on_stored(function: Any) -> Callable[..., SparseVariable]:
    """Any `function`, applied to the stored entries alone."""
    return lambda x, *others: on_entries(function)(as_sparse_variable(x).as_stored(), *others)


def _at_entries(x: SparseVariable, dense: Any) -> Variable:
    """The elements of a tensor, broadcast to the shape of `x`, where `x` has entries."""
    y = as_matrix(dense)
    varying = [axis for axis, flag in enumerate(y.broadcastable) if not flag]
    key = tuple(if_equal(x.coordinates[axis], [x.extents[axis]], [extent(y, axis)]) for axis in varying)
    return y.dimshuffle(varying)[key] if key else y.dimshuffle(())


def _operands(x: Any, y: Any) -> tuple[Any, Any]:
    x, y = as_sparse_or_tensor_variable(x), as_sparse_or_tensor_variable(y)
    if isinstance(x, Variable) and isinstance(y, Variable):
        raise user_error(TypeError, f"neither {x} nor {y} is sparse; use the functions of symdl.tensor")
    return x, y


def add(x: Any, y: Any) -> Any:
    """Sparse if both operands are, and otherwise dense."""
    x, y = _operands(x, y)
    if isinstance(x, Variable) or isinstance(y, Variable):
        return T.add(*(as_matrix(z) if isinstance(z, Variable) else dense_from_sparse(z) for z in (x, y)))
    if x.has_pattern_of(y):  # as for a matrix and its gradient
        differs = T.any(x.indices - y.indices) | T.any(x.indptr - y.indptr)  # which cancels, unless one is replaced
        count = _one_pattern(extent(y.data, 0), T.cast(~differs, "int64"))
        return hiding_zeros_as(x.with_data(x.data + y.data[:count]), x, y)
    if x.is_full or y.is_full:
        return from_dense(dense_from_sparse(x) + dense_from_sparse(y), x.format)
    total = from_coordinates(x.format, T.concatenate([x.data, y.data]), _both_coordinates(x, y), x.extents)
    return hiding_zeros_as(total, x, y)


def _both_coordinates(x: SparseVariable, y: SparseVariable) -> list[Variable]:
    return [T.concatenate([a, if_equal(b, x.extents, y.extents)]) for a, b in zip(x.coordinates, y.coordinates)]


def sub(x: Any, y: Any) -> Any:
    x, y = _operands(x, y)
    if not is_float(y):  # which could wrap when it is negated
        y = y.astype(common_dtype([z if isinstance(z, Variable) else z.data for z in (x, y)]))
    return add(x, -y)


def _terms(x: SparseVariable, entries: Variable, factors: Variable) -> Variable:
    """Entries of `x` times `factors`. One that counts as dropped gives zero, even times infinity."""
    if x.hides_zeros and is_float(factors):
        factors = T.switch(T.eq(entries, 0) & (T.isinf(factors) | T.isnan(factors)), 0, factors)
    return entries * factors


def _scaled(x: SparseVariable, y: Variable) -> SparseVariable:
    return x.with_data(_terms(x, x.data, _at_entries(x, y)))


def mul(x: Any, y: Any) -> SparseVariable:
    """Elementwise. A dense operand broadcasts."""
    x, y = _operands(x, y)
    if isinstance(x, Variable) or isinstance(y, Variable):
        return _scaled(y, x) if isinstance(x, Variable) else _scaled(x, y)
    if x.is_full or y.is_full:
        other, full = (y, x) if x.is_full else (x, y)
        return remove0(as_format(_scaled(other, dense_from_sparse(full)), x.format))
    slots, union = sorted_pattern(x.format, _both_coordinates(x, y), x.extents)
    own = slots[: extent(x.data, 0)], slots[extent(x.data, 0) :]
    a, b = (summed_into(union, places, z.data).data for places, z in zip(own, (x, y)))
    in_x, in_y = (summed_into(union, places, T.ones_like(places)).data > 0 for places in own)
    return hiding_zeros_as(entries_where(union.with_data(a * b), in_x & in_y), x, y)


def cast(variable: Any, dtype: Any) -> SparseVariable:
    return on_entries(lambda data: T.cast(data, dtype))(variable)


def row_scale(x: Any, s: Any) -> SparseVariable:
    return mul(x, T.shape_padright(s))


def sp_sum(x: Any, axis: int | None = None, sparse_grad: bool = False) -> Variable:
    """A dense sum. Its gradient always has the pattern of `x`."""
    x = as_sparse_variable(x)
    if axis is None:
        return T.sum(x.data)
    kept = 1 - normalize_axis(axis, 2)
    totals = T.zeros([x.extents[kept]], DTYPES[x.dtype].accumulator)
    return T.cast(T.inc_subtensor(totals[x.coordinates[kept]], x.data), total_dtype(x.dtype))


def diag(x: Any) -> Variable:
    x = as_sparse_variable(x)
    places = T.arange(T.minimum(*x.extents))
    return x[places, places]


def _sparse_by_dense(x: SparseVariable, y: Variable) -> Variable:
    if y.ndim not in (1, 2):
        raise user_error(TypeError, f"a sparse matrix multiplies a vector or a matrix, but {y} has {y.ndim} axes")
    if x.is_full:
        return T.dot(dense_from_sparse(x), y)
    rows, columns = x.coordinates
    entries, met = as_factors(x.data, y[if_equal(columns, [x.extents[1]], [extent(y, 0)])])
    terms = _terms(x, T.shape_padright(entries, y.ndim - 1), met)
    totals = T.zeros([x.extents[0], *(extent(y, axis) for axis in range(1, y.ndim))], terms.dtype)
    return T.inc_subtensor(totals[rows], terms)


def _sparse_by_sparse(x: SparseVariable, y: SparseVariable) -> SparseVariable:
    if x.is_full or y.is_full:
        return from_dense(dot(x.toarray(), y) if x.is_full else dot(x, y.toarray()), x.format)
    rows, inner = x.coordinates
    met = take_rows(y, if_equal(inner, [x.extents[1]], [y.extents[0]]))  # a row for each entry of x
    entry, columns = met.coordinates
    terms = T.mul(*as_factors(x.data[entry], met.data))
    product = from_coordinates(x.format, terms, [rows[entry], columns], [x.extents[0], y.extents[1]])
    return hiding_zeros_as(product, x, y)


def structured_dot(x: Any, y: Any) -> Any:
    """The matrix product: sparse if both operands are, and otherwise dense."""
    x, y = _operands(x, y)
    if isinstance(x, Variable):
        return _sparse_by_dense(transpose(y), x.T).T
    return _sparse_by_dense(x, y) if isinstance(y, Variable) else _sparse_by_sparse(x, y)


def dot(x: Any, y: Any) -> Variable:
    """The matrix product, always dense."""
    product = structured_dot(x, y)
    return product if isinstance(product, Variable) else dense_from_sparse(product)


def true_dot(x: Any, y: Any, grad_preserves_dense: bool = True) -> SparseVariable:
    """The matrix product, always sparse."""
    x, y = _operands(x, y)
    product = structured_dot(x, y)
    format = (y if isinstance(x, Variable) else x).format
    return from_dense(product, format) if isinstance(product, Variable) else product


def sampling_dot(x: Any, y: Any, p: Any) -> SparseVariable:
    """`p * dot(x, y.T)` for dense `x` and `y`, computed only where `p` has entries."""
    x, y, p = as_matrix(x), as_matrix(y), as_sparse_variable(p)
    if p.is_full:
        return _scaled(p, T.dot(x, y.T))
    rows, columns = (if_equal(index, p.extents, [extent(x, 0), extent(y, 0)]) for index in p.coordinates)
    return p.with_data(p.data * T.sum(T.mul(*as_factors(x[rows], y[columns])), 1))

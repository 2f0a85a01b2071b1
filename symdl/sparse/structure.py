"""Functions that build a sparse matrix, take it apart, or move its entries.

The numbers always move by gathers and scatters, which is what gives them gradients.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from symdl import tensor as T
from symdl.errors import user_error
from symdl.graph import Constant, Variable
from symdl.sparse.variables import (
    INDEX,
    SparseVariable,
    as_sparse_or_tensor_variable,
    as_sparse_variable,
    assembled,
    lines_first,
    owners,
)
from symdl.tensor.conversion import is_float
from symdl.tensor.external import LibraryRoutine, Requirement
from symdl.tensor.layout import as_shape, extent, extents
from symdl.tensor.scalar_op import checked

_fitting = checked("sparse_shapes", ValueError, "the shapes of the operands of a sparse operation do not match")
_well_formed = checked("sparse_parts", ValueError, "data, indices, indptr and shape do not describe a sparse matrix")


def if_equal(indices: Variable, extents: Sequence[Variable], others: Sequence[Variable]) -> Variable:
    """`indices`, for use only if some extents equal others."""
    return _fitting(indices, T.cast(functools.reduce(T.and_, map(T.eq, extents, others)), indices.dtype))


def as_matrix(x: Any) -> Variable:
    x = T.as_tensor_variable(x)
    if x.ndim > 2:
        raise user_error(TypeError, f"{x} has {x.ndim} axes, but a sparse matrix has two")
    return T.shape_padleft(x, 2 - x.ndim)


def _totals_before(counts: Variable) -> Variable:
    """0, and then the running totals."""
    return T.concatenate([T.zeros([1], "int64"), T.cumsum(counts)])


def _is_free_of_repeats(indices: Variable, indptr: Variable) -> bool:
    """Whether that is evident from the graph."""
    if isinstance(indices, Constant) and isinstance(indptr, Constant):
        lines = np.searchsorted(indptr.data, np.arange(indices.data.size), "right")
        return np.unique([lines, indices.data], axis=1).shape[1] == indices.data.size
    return getattr(indices.tag, "distinct_within", None) is indptr


def _compress(format: str, data: Any, indices: Any, indptr: Any, shape: Any) -> SparseVariable:
    data, indices, indptr = (T.as_tensor_variable(x) for x in (data, indices, indptr))
    if any(x.ndim != 1 for x in (data, indices, indptr)) or is_float(indices) or is_float(indptr):
        raise user_error(TypeError, "data must be a vector, and indices and indptr vectors of integers")
    shape = as_shape(shape, 2)
    lines, places = lines_first(format, shape)
    lengths = T.eq(indices.size, data.size) & T.eq(indptr.size, lines + 1)
    ordered = T.all(T.eq(indptr[:1], 0)) & T.all(indptr[:-1] <= indptr[1:]) & T.all(T.eq(indptr[-1:], data.size))
    valid = T.cast(lengths & ordered & T.all((indices >= 0) & (indices < places)), INDEX)
    made = assembled(format, T.copy(data), _well_formed(indices, valid), _well_formed(indptr, valid), shape)
    made.may_repeat = not _is_free_of_repeats(indices, indptr)
    return merged(made) if made.dtype == "bool" else made  # whose entries would count twice in a product


def CSM(format: str) -> Any:
    """The function from data, indices, indptr and shape to a matrix in this format."""
    return functools.partial(_compress, format)


def csm_properties(csm: Any) -> list[Variable]:
    """The data, indices, indptr and shape."""
    x = as_stored(as_sparse_variable(csm))
    if not x.may_repeat:
        x.indices.tag.distinct_within = x.indptr  # so that new data in this pattern needs no sorting
    return [x.data, x.indices, x.indptr, T.cast(x.shape, INDEX)]


def _sort(line: np.ndarray, place: np.ndarray, lines: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, ...]:
    width = max(int(places), 1)
    keys, slots = np.unique(line.astype("int64") * width + place, return_inverse=True)
    return slots, keys % width, np.searchsorted(keys, np.arange(lines + 1) * width)


PATTERN = LibraryRoutine(
    "sparse_pattern",
    _sort,
    types=lambda *operands: [T.TensorType(INDEX, [False])] * 3,
    extents=lambda line, place, lines, places: [extents(line), None, [lines + 1]],
    requires=lambda line, place, *_: [Requirement("a row and a column for each entry", T.eq(line.size, place.size))],
)


def sorted_pattern(
    format: str, coordinates: Sequence[Variable], shape: Sequence[Variable]
) -> tuple[Variable, SparseVariable]:
    """Which entry each pair of coordinates becomes, and a matrix of zeros with those entries. It calls NumPy."""
    slots, indices, indptr = PATTERN(*lines_first(format, coordinates), *lines_first(format, shape))
    return slots, assembled(format, T.zeros_like(indices), indices, indptr, shape)


def summed_into(pattern: SparseVariable, slots: Variable, values: Variable) -> SparseVariable:
    return pattern.with_data(T.inc_subtensor(T.zeros_like(pattern.data, values.dtype)[slots], values))


def from_coordinates(
    format: str, values: Variable, coordinates: Sequence[Variable], shape: Sequence[Variable]
) -> SparseVariable:
    """Entries in any order, with those in one place added up."""
    slots, pattern = sorted_pattern(format, coordinates, shape)
    return summed_into(pattern, slots, values)


def hiding_zeros_as(made: SparseVariable, *operands: Any) -> SparseVariable:
    made.hides_zeros = any(isinstance(x, SparseVariable) and x.hides_zeros for x in operands)
    return made


def _sorted(x: SparseVariable, format: str) -> SparseVariable:
    if x.is_full:
        return from_dense(dense_from_sparse(x), format)
    return hiding_zeros_as(from_coordinates(format, x.data, x.coordinates, x.extents), x)


def ensure_sorted_indices(x: Any) -> SparseVariable:
    x = as_sparse_variable(x)
    return _sorted(x, x.format)


def merged(x: SparseVariable) -> SparseVariable:
    """With at most one entry in each place, as all but linear operations need."""
    return _sorted(x, x.format) if x.may_repeat else x


def as_format(x: Any, format: str) -> SparseVariable:
    x = as_sparse_variable(x)
    return x if x.format == format else _sorted(x, format)


def entries_where(x: SparseVariable, mask: Variable) -> SparseVariable:
    kept = T.flatnonzero(mask)
    return assembled(x.format, x.data[kept], x.indices[kept], _totals_before(mask)[x.indptr], x.extents)


def remove0(x: Any) -> SparseVariable:
    """Without the zeros that are stored."""
    x = merged(as_sparse_variable(x))
    made = x.with_data(T.copy(x.data))
    made.hides_zeros = True
    return made if is_float(x.data) else as_stored(made)  # integers have no gradient to keep


def as_stored(x: SparseVariable) -> SparseVariable:
    return entries_where(x, T.neq(x.data, 0)) if x.hides_zeros else x


def as_gradient(x: SparseVariable, g: Variable) -> SparseVariable:
    """The gradient of `x`, in its pattern, from that of its data."""
    if x.may_repeat:  # each of the entries in a place has the whole of that place's gradient
        slots, pattern = sorted_pattern(x.format, x.coordinates, x.extents)
        return pattern.with_data(T.set_subtensor(T.zeros_like(pattern.data, g.dtype)[slots], g))
    return entries_where(x.with_data(g), T.neq(x.data, 0)) if x.hides_zeros else x.with_data(g)


def gradient_of_numbers(x: SparseVariable, gradient: Any) -> Variable:
    """That of the data of `x`, from the gradient of the matrix. A vector is taken to be that already."""
    g = as_sparse_or_tensor_variable(gradient)
    if g.ndim != 2:
        return g
    rows, columns = x.coordinates
    return g[if_equal(rows, x.extents, [g.shape[0], g.shape[1]]), columns]


def clean(x: Any) -> SparseVariable:
    return remove0(ensure_sorted_indices(x))


def dense_from_sparse(x: Any) -> Variable:
    x = as_sparse_variable(x)
    return T.inc_subtensor(T.zeros(x.extents, x.dtype)[x.coordinates], x.data)


def csr_from_dense(x: Any) -> SparseVariable:
    x = as_matrix(x)
    if is_float(x) and not isinstance(x, Constant):  # its zeros may need gradients
        (height, width), numbers = extents(x), T.flatten(x)
        columns = T.flatten(T.fill(x, T.arange(width, dtype=INDEX)))
        made = assembled("csr", T.copy(numbers), columns, T.arange(height + 1) * width, [height, width])
        made.hides_zeros = made.is_full = True
        return made
    rows, columns = T.nonzero(x)
    return assembled("csr", x[rows, columns], columns, _totals_before(T.neq(x, 0).sum(1)), extents(x))


def csc_from_dense(x: Any) -> SparseVariable:
    return transpose(csr_from_dense(as_matrix(x).T))


def from_dense(x: Variable, format: str) -> SparseVariable:
    return csr_from_dense(x) if format == "csr" else csc_from_dense(x)


def transpose(x: Any) -> SparseVariable:
    """The same parts, read in the other format."""
    x = as_sparse_variable(x)
    data, indices, indptr = map(T.copy, (x.data, x.indices, x.indptr))  # to be differentiated or replaced alone
    return assembled("csc" if x.format == "csr" else "csr", data, indices, indptr, x.extents[::-1]).like(x)


def sp_zeros_like(x: Any) -> SparseVariable:
    x = as_sparse_variable(x)
    return assembled(x.format, x.data[:0], x.indices[:0], T.zeros_like(x.indptr), x.extents)


def square_diagonal(diag: Any) -> SparseVariable:
    diag = T.as_tensor_variable(diag)
    if diag.ndim != 1:
        raise user_error(TypeError, f"the diagonal must be a vector, but {diag} has {diag.ndim} axes")
    n = extent(diag, 0)
    return assembled("csc", T.copy(diag), T.arange(n), T.arange(n + 1), [n, n])


def _stacked(blocks: Sequence[Any], axis: int, format: str | None, dtype: Any) -> SparseVariable:
    parts = [as_sparse_variable(block) for block in blocks]
    if not parts:
        raise user_error(ValueError, "there is nothing to stack")
    if all(x.is_full for x in parts):
        return from_dense(T.concatenate([T.cast(x.toarray(), dtype or x.dtype) for x in parts], axis), format or "csc")
    parts = [merged(x) if dtype else x for x in parts]
    width = parts[0].extents[1 - axis]
    starts = list(itertools.accumulate((x.extents[axis] for x in parts), initial=T.constant(0, dtype="int64")))
    along = T.concatenate([x.coordinates[axis] + start for x, start in zip(parts, starts)])
    across = T.concatenate([if_equal(x.coordinates[1 - axis], [x.extents[1 - axis]], [width]) for x in parts])
    values = T.concatenate([T.cast(x.data, dtype or x.dtype) for x in parts])
    order = -1 if axis else 1
    made = from_coordinates(format or "csc", values, [along, across][::order], [starts[-1], width][::order])
    return hiding_zeros_as(made, *parts)


def vstack(blocks: Sequence[Any], format: str | None = None, dtype: Any = None) -> SparseVariable:
    return _stacked(blocks, 0, format, dtype)


def hstack(blocks: Sequence[Any], format: str | None = None, dtype: Any = None) -> SparseVariable:
    return _stacked(blocks, 1, format, dtype)


def take_rows(x: SparseVariable, rows: Variable) -> SparseVariable:
    """In CSR format. From a CSR matrix, this costs only the entries taken."""
    x = as_format(x, "csr")
    first = x.indptr[:-1][rows]
    indptr = _totals_before(x.indptr[1:][rows] - first)
    count = T.cast(indptr[-1], "int64")
    taken = T.arange(count) + (first - indptr[:-1])[owners(indptr, count)]
    return assembled("csr", x.data[taken], x.indices[taken], indptr, [extent(rows, 0), x.extents[1]]).like(x)


def _elements(x: SparseVariable, rows: Variable, columns: Variable) -> Variable:
    if x.format == "csc":
        return _elements(transpose(x), columns, rows)
    picked = take_rows(x, if_equal(rows, [rows.size], [columns.size]))
    owner, column = picked.coordinates
    found = T.switch(T.eq(column, columns[owner]), picked.data, 0)
    return T.inc_subtensor(T.zeros_like(rows, x.dtype)[owner], found)


def get_item(x: Any, key: Any) -> Any:
    """`x[key]`. Two integers give a scalar and two lists a vector; anything else gives a sparse matrix."""
    x, key = as_sparse_variable(x), key if isinstance(key, tuple) else (key,)
    if len(key) > 2:
        raise user_error(IndexError, f"{x} has 2 axes, but {len(key)} indices")
    chosen = [T.arange(n)[item] for n, item in zip(x.extents, key)]
    if any(places.ndim > 1 for places in chosen):
        raise user_error(IndexError, "an index of a sparse matrix must be an integer, a slice or a vector of integers")
    vectors = [T.flatten(places) for places in chosen]
    if len(key) == 2 and chosen[0].ndim == chosen[1].ndim and not any(isinstance(item, slice) for item in key):
        elements = _elements(x, *vectors)
        return elements if chosen[0].ndim else elements[0]
    part = x.with_data(T.copy(x.data))
    for axis, (item, places) in enumerate(zip(key, vectors)):
        if not isinstance(item, slice) or item != slice(None):
            part = transpose(take_rows(transpose(part), places)) if axis else take_rows(part, places)
    return as_format(part, x.format)

"""One sparse matrix in the place of another: as a replacement, as the other branch, or as a loop's next state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symdl import tensor as T
from symdl.errors import user_error
from symdl.graph import Variable
from symdl.graph.compound import Packing, is_scipy_matrix
from symdl.sparse.structure import as_format, merged
from symdl.sparse.variables import SparseVariable, as_sparse_variable
from symdl.tensor.conversion import common_dtype
from symdl.tensor.layout import extent, index_constant
from symdl.tensor.scalar_op import checked

_LEAST_ROOM, _MOST_GROWTH = 2**20, 8
_with_room = checked(
    "sparse_room",
    ValueError,
    f"a sparse matrix whose pattern changes in a loop can have {_LEAST_ROOM:,} entries, or {_MOST_GROWTH} times as many"
    " as its initial value; give that some stored zeros, or call a function once for each step",
)


def _is_sparse(value: Any) -> bool:
    return isinstance(value, SparseVariable) or is_scipy_matrix(value)


def parts_of(model: SparseVariable, value: Any, role: str) -> Sequence[Variable]:
    if not _is_sparse(value):
        raise user_error(TypeError, f"{model} is sparse, but its {role} is not")
    x = as_sparse_variable(value)
    return as_format(merged(x if model.hides_zeros else x.as_stored()), model.format).parts


def widened_for(x: SparseVariable, other: Any) -> SparseVariable:
    """Zeros that either hides stay among the parts, for their gradients."""
    y = as_sparse_variable(other) if _is_sparse(other) else x  # `parts_of` refuses it
    dtype, hides_zeros = common_dtype([x.data, y.data]), x.hides_zeros or y.hides_zeros
    if (dtype, hides_zeros) == (x.dtype, x.hides_zeros) and not x.may_repeat and not x.is_full:
        return x
    x = merged(x)
    made = x.with_data(T.cast(x.data, dtype))
    made.hides_zeros, made.is_full = hides_zeros, False
    return made


def packing(x: SparseVariable, keeps_pattern: bool, is_initial: bool) -> Packing:
    """A pattern that changes is padded, since a loop's state keeps its shape."""
    if keeps_pattern:
        return Packing(lambda y: [y.data], lambda parts: x.with_data(parts[0]))
    most = T.maximum(_MOST_GROWTH * extent(x.data, 0), _LEAST_ROOM) if is_initial else index_constant(_LEAST_ROOM)
    room = T.minimum(T.mul(*x.extents), most)

    def pack(y: SparseVariable) -> list[Variable]:
        y = merged(y)
        count = _with_room(extent(y.data, 0), T.cast(extent(y.data, 0) <= room, "int64"))
        padded = [T.set_subtensor(T.zeros([room], part.dtype)[:count], part) for part in (y.data, y.indices)]
        return [*padded, y.indptr, y.frame]

    def unpack(parts: Sequence[Variable]) -> SparseVariable:
        data, indices, indptr, frame = parts
        count = T.cast(indptr[-1], "int64")
        made = x.with_parts([data[:count], indices[:count], indptr, frame])
        made.may_repeat = False
        return made

    return Packing(pack, unpack)

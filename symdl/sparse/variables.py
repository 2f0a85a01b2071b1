"""Sparse matrices in CSR and CSC format, as four tensors each.

These are SciPy's `data`, `indices` and `indptr`, and an empty `frame` with the shape (rows, columns, 0).
Being extents rather than data, the numbers of rows and columns are known when a routine is compiled.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from symdl import tensor as T
from symdl.codegen.ir.dtypes import DTYPES, INTEGERS
from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.graph.compound import Compound, CompoundType, is_scipy_matrix
from symdl.graph.operators import Operators
from symdl.graph.shared_variables import SharedVariable, read_together, write_together
from symdl.graph.storable import Storable
from symdl.graph.types import TensorType, as_numbers, dtype_name
from symdl.tensor.elementwise import identity
from symdl.tensor.layout import extent, extents
from symdl.tensor.scalar_op import is_map

INDEX = "int32"


def _scipy_class(format: str) -> Any:
    import scipy.sparse  # type: ignore[import-untyped, unused-ignore]

    return getattr(scipy.sparse, f"{format}_matrix")


def _has_duplicates(value: Any) -> bool:
    return not value.has_canonical_format and not value.sorted_indices().has_canonical_format


@dataclass(frozen=True)
class SparseType(CompoundType, Storable):
    format: str
    dtype: str
    ndim = 2

    def __post_init__(self) -> None:
        if self.format not in ("csr", "csc"):
            raise user_error(ValueError, f"the sparse format must be 'csr' or 'csc', not {self.format!r}; convert it")
        object.__setattr__(self, "dtype", dtype_name(self.dtype))

    def __repr__(self) -> str:
        return f"{self.format} {self.dtype}"

    @property
    def part_types(self) -> list[TensorType]:
        return [*(TensorType(dtype, [False]) for dtype in (self.dtype, INDEX, INDEX)), TensorType("int8", [False] * 3)]

    def __call__(self, name: str | None = None) -> SparseVariable:
        parts = [kind.placeholder(name) for kind in self.part_types]
        for part, role in zip(parts, ("data", "indices", "indptr", "frame")):
            part.tag.role = role
        return SparseVariable(self, parts, name)

    make_variable = __call__

    def take_apart(self, value: Any, strict: bool, allow_downcast: bool | None, subject: str) -> list[np.ndarray]:
        is_ready = is_scipy_matrix(value) and value.format == self.format
        if strict and not is_ready:
            raise user_error(TypeError, f"{subject} is strict: it must be a {self.format} matrix")
        value = value if is_scipy_matrix(value) else as_numbers(value, subject)
        TensorType(self.dtype, [False, False]).check_array(value.shape, value.dtype, strict, allow_downcast, subject)
        if not is_scipy_matrix(value):
            value = _scipy_class(self.format)(value)
        elif not is_ready or _has_duplicates(value):  # any other keeps its order, which its gradient then shares
            value = self._summed(value, subject)
        count = value.indptr[-1]
        if max(count, *value.shape) > np.iinfo(INDEX).max:
            raise user_error(ValueError, f"{subject} has more rows, columns or entries than {INDEX} can count")
        arrays = value.data[:count], value.indices[:count], value.indptr, np.empty((*value.shape, 0), "int8")
        return [array.astype(kind.dtype, copy=False) for array, kind in zip(arrays, self.part_types)]

    def _summed(self, value: Any, subject: str) -> Any:
        """A new matrix in this format, with one entry for all those that `value` has in a place."""
        entries = value.tocoo(copy=False)
        numbers = entries.data.astype(self.dtype).astype(DTYPES[self.dtype].accumulator)
        summed = _scipy_class(self.format)((numbers, (entries.row, entries.col)), value.shape)
        if self.dtype in INTEGERS and np.any(summed.data.astype(self.dtype) != summed.data):
            raise user_error(ValueError, f"{subject} has duplicate entries whose sum does not fit in {self.dtype}")
        return summed

    def put_together(self, arrays: Sequence[np.ndarray]) -> Any:
        return _scipy_class(self.format)(tuple(arrays[:3]), arrays[3].shape[:2])


def owners(indptr: Variable, count: Variable) -> Variable:
    """For each of `count` entries, which of the runs that start at `indptr` it is in."""
    starts = T.inc_subtensor(T.zeros([count + 1], INDEX)[indptr[1:]], 1)
    return T.cumsum(starts)[:-1]


def _original(x: Variable) -> Variable:
    while is_map(x, identity):
        x = x.inputs[0]
    return x


def _method(name: str, reflected: bool = False) -> Callable[..., Any]:
    """A function of the package, which is built on this module."""

    def method(*args: Any, **keywords: Any) -> Any:
        from symdl import sparse

        return getattr(sparse, name)(*(args[::-1] if reflected else args), **keywords)

    return method


class SparseVariable(Compound):
    """A symbolic sparse matrix. Its lines are its rows in CSR format, and its columns in CSC."""

    type: SparseType
    ndim = 2
    may_repeat = False  # whether several entries may be in one place, where they mean their sum
    hides_zeros = False  # whether its zeros count as dropped. They stay among the parts, for their gradients
    is_full = False  # whether every place has an entry, so that dense operations are the quicker

    __add__, __radd__ = _method("add"), _method("add", reflected=True)
    __sub__, __rsub__ = _method("sub"), _method("sub", reflected=True)
    __mul__, __rmul__ = _method("mul"), _method("mul", reflected=True)
    __matmul__, __rmatmul__ = _method("structured_dot"), _method("structured_dot", reflected=True)
    __neg__, __getitem__, astype = _method("neg"), _method("get_item"), _method("cast")
    toarray, zeros_like, sum = _method("dense_from_sparse"), _method("sp_zeros_like"), _method("sp_sum")
    T = property(_method("transpose"))

    def __init__(self, type: SparseType, parts: Sequence[Variable], name: str | None = None) -> None:
        super().__init__(type, parts, name)
        self.data, self.indices, self.indptr, self.frame = parts
        self.format, self.dtype = type.format, type.dtype
        self.extents = extents(self.frame)[:2]

    @property
    def size(self) -> Variable:
        return extent(self.as_stored().data, 0)

    @property
    def shape(self) -> Variable:
        return T.stack(self.extents)

    @cached_property
    def coordinates(self) -> tuple[Variable, Variable]:
        """The row and the column of each entry."""
        return lines_first(self.format, (owners(self.indptr, extent(self.indices, 0)), self.indices))

    def with_parts(self, parts: Sequence[Variable]) -> SparseVariable:
        return SparseVariable(SparseType(self.format, parts[0].dtype), parts, self.name).like(self)

    def with_data(self, data: Variable) -> SparseVariable:
        """Other numbers in the same pattern. That is copied, so that to replace one matrix leaves the other alone."""
        parts = [T.unbroadcast(data, 0), *map(T.copy, self.parts[1:])]
        return SparseVariable(SparseType(self.format, data.dtype), parts).like(self)

    def has_pattern_of(self, other: SparseVariable) -> bool:
        pairs = zip(self.parts[1:], other.parts[1:])
        return self.format == other.format and all(_original(a) is _original(b) for a, b in pairs)

    def like(self, source: SparseVariable) -> SparseVariable:
        """Notes that the entries of this new matrix are a rearrangement of those of `source`."""
        self.may_repeat, self.hides_zeros, self.is_full = source.may_repeat, source.hides_zeros, source.is_full
        return self

    as_gradient, as_stored, parts_of = _method("_as_gradient"), _method("_as_stored"), _method("_parts_of")
    widened_for, packing = _method("_widened_for"), _method("_packing")
    gradient_of_numbers = _method("_gradient_of_numbers")

    def eval(self, inputs_to_values: Mapping[Any, Any] | None = None) -> Any:
        return Operators.eval(self, inputs_to_values)  # type: ignore[arg-type]

    def __iter__(self) -> NoReturn:
        raise user_error(TypeError, f"cannot iterate over the sparse {self}")

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError(f"{self} is sparse; use the functions of symdl.sparse, or dense_from_sparse")


def lines_first(format: str, pair: Sequence[Any]) -> tuple[Any, Any]:
    """Reorders something about rows and columns to be about lines and places within them, or back."""
    return (pair[0], pair[1]) if format == "csr" else (pair[1], pair[0])


def assembled(format: str, data: Any, indices: Any, indptr: Any, shape: Sequence[Any]) -> SparseVariable:
    """A matrix from parts that are known to agree."""
    kind = SparseType(format, data.dtype)
    parts = zip([data, indices, indptr, T.zeros([*shape, 0], "int8")], kind.part_types)
    return SparseVariable(kind, [T.patternbroadcast(T.cast(x, own.dtype), own.broadcastable) for x, own in parts])


class SparseSharedVariable(SparseVariable):
    """What `shared` makes of a SciPy matrix."""

    def __init__(self, value: Any, name: str | None, strict: bool, allow_downcast: bool | None) -> None:
        kind, self.strict, self.allow_downcast = SparseType(value.format, value.dtype), strict, allow_downcast
        self._stores = [SharedVariable(own, name, False, None) for own in kind.part_types]
        for store, array in zip(self._stores, kind.take_apart(value, False, None, "the value of a shared variable")):
            store.cell.store(array)
        super().__init__(kind, self._stores, name)

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> Any:
        """Always a copy."""
        return self.type.put_together(read_together(self._stores))

    @filter_traceback
    def set_value(self, new_value: Any, borrow: bool = False) -> None:
        arrays = self.type.take_apart(new_value, self.strict, self.allow_downcast, f"the value for {self}")
        write_together(dict(zip(self._stores, arrays)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if _has_duplicates(value := self.get_value()):  # which 0.1.0 kept
            self.set_value(value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "default_update":
            for store, new in zip(self._stores, self.parts_of(value, name)):
                setattr(store, name, new)
        super().__setattr__(name, value)


def matrix(format: str, name: str | None = None, dtype: Any = None) -> SparseVariable:
    return SparseType(format, dtype)(name)


def csr_matrix(name: str | None = None, dtype: Any = None) -> SparseVariable:
    return matrix("csr", name, dtype)


def csc_matrix(name: str | None = None, dtype: Any = None) -> SparseVariable:
    return matrix("csc", name, dtype)


def as_sparse_variable(x: Any, name: str | None = None) -> SparseVariable:
    """`x` itself, or a constant for a SciPy matrix. A format other than CSC becomes CSR."""
    if isinstance(x, SparseVariable):
        return x
    if not is_scipy_matrix(x):
        raise user_error(TypeError, f"a sparse variable or a SciPy sparse matrix is needed, not a {type(x).__name__}")
    kind = SparseType("csc" if x.format == "csc" else "csr", x.dtype)
    data, indices, indptr, _ = kind.take_apart(x, False, None, "a sparse constant")
    made = assembled(kind.format, data, indices, indptr, x.shape)
    made.name = name
    return made


def as_sparse_or_tensor_variable(x: Any, name: str | None = None) -> Any:
    is_sparse = isinstance(x, SparseVariable) or is_scipy_matrix(x)
    return as_sparse_variable(x, name) if is_sparse else T.as_tensor_variable(x, name)

"""Sorting and searching, on NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from symdl.codegen.ir.dtypes import INTEGERS
from symdl.errors import user_error
from symdl.graph import Variable
from symdl.graph.primitives import External, items
from symdl.graph.types import TensorType, dtype_name
from symdl.tensor.constants import constant_value, normalize_axis
from symdl.tensor.conversion import as_tensor_variable
from symdl.tensor.creation import zeros_like
from symdl.tensor.elementwise import abs_
from symdl.tensor.external import Batched, LibraryRoutine, Requirement, Variables
from symdl.tensor.guards import one_of, with_axes
from symdl.tensor.indexing import as_indices, inc_subtensor, take_along_axis
from symdl.tensor.layout import as_index, extents, flatten
from symdl.tensor.scalar_op import cast

_KINDS = ("quicksort", "mergesort", "heapsort", "stable", None)


def _along(a: Any, axis: int | None) -> tuple[Variable, int]:
    a = flatten(a) if axis is None else as_tensor_variable(a)
    return a, normalize_axis(axis or 0, a.ndim)


def _algorithm(kind: str, order: None) -> Any:
    if order is not None:
        raise user_error(ValueError, "tensors have no fields to give an order to")
    return one_of(kind, _KINDS, "the kind of sort")


def _along_next_axis(op: External, size: Variable, x: Batched, *settings: Batched) -> Variables | None:
    if any(setting.varies for setting in settings):
        return None
    options = op.keywords | {"axis": op.keywords["axis"] + 1}
    return op.routine(x.x, *(setting.x for setting in settings), **options)


def _sort_gradient(inputs: Variables, _: Variables, gradients: Variables, axis: int, kind: str) -> Variables:
    (a,), (g,) = inputs, gradients
    return [inc_subtensor(take_along_axis(zeros_like(a), argsort(a, axis, kind), axis), g)]


ARGSORT = LibraryRoutine("argsort", np.argsort, types=lambda a, **_: [a.type.clone("int64")], batching=_along_next_axis)
SORT = LibraryRoutine("sort", np.sort, gradient=_sort_gradient, batching=_along_next_axis)


def argsort(a: Any, axis: int | None = -1, kind: str = "quicksort", order: None = None) -> Variable:
    a, axis = _along(a, axis)
    return ARGSORT(a, axis=axis, kind=_algorithm(kind, order))[0]


def sort(a: Any, axis: int | None = -1, kind: str = "quicksort", order: None = None) -> Variable:
    a, axis = _along(a, axis)
    return SORT(a, axis=axis, kind=_algorithm(kind, order))[0]


def _resized(x: Variable, axis: int, dtype: str) -> TensorType:
    """The type of a tensor that is like `x`, but for its length along an axis."""
    return TensorType(dtype, [flag and n != axis for n, flag in enumerate(x.broadcastable)])


def _top_places(x: np.ndarray, kth: np.ndarray, axis: int, sorted: bool) -> np.ndarray:
    x, k = np.moveaxis(x, axis, -1), int(kth)
    places = np.argpartition(x, -k)[..., -k:] if k > 0 else np.argpartition(x, -k - 1)[..., :-k]
    if sorted:
        places = np.take_along_axis(places, np.argsort(np.take_along_axis(x, places, -1))[..., ::-1], -1)
    return np.moveaxis(places, -1, axis)


def _enough_elements(x: Variable, k: Variable, axis: int, sorted: bool) -> list[Requirement]:
    is_in_range = (abs_(k) > 0) & (abs_(k) <= extents(x)[axis])
    return [Requirement("a kth that is not zero, and no more than there are elements", is_in_range)]


TOPK = LibraryRoutine(
    "topk",
    _top_places,
    types=lambda x, k, axis, sorted: [_resized(x, axis, "int64")],
    extents=lambda x, k, axis, sorted: [[abs_(k) if n == axis else length for n, length in enumerate(extents(x))]],
    requires=_enough_elements,
    batching=_along_next_axis,
)


def topk_and_argtopk(
    x: Any, kth: Any, axis: int | None = -1, sorted: bool = True, idx_dtype: Any = "int64"
) -> list[Variable]:
    """The `kth` largest elements, or the `-kth` smallest, and their positions. `sorted` puts the largest first."""
    (x, axis), k = _along(x, axis), as_index(kth, "kth")
    if constant_value(k) == 0:
        raise user_error(ValueError, "kth cannot be zero")
    (places,) = TOPK(x, k, axis=axis, sorted=bool(sorted))
    return [take_along_axis(x, places, axis), cast(places, one_of(dtype_name(idx_dtype), INTEGERS, "idx_dtype"))]


def topk(x: Any, kth: Any, axis: int | None = -1, sorted: bool = True, idx_dtype: Any = "int64") -> Variable:
    return topk_and_argtopk(x, kth, axis, sorted, idx_dtype)[0]


def argtopk(x: Any, kth: Any, axis: int | None = -1, sorted: bool = True, idx_dtype: Any = "int64") -> Variable:
    return topk_and_argtopk(x, kth, axis, sorted, idx_dtype)[1]


SEARCHSORTED = LibraryRoutine(
    "searchsorted",
    np.searchsorted,
    types=lambda x, v, side: [v.type.clone("int64")],
    extents=lambda x, v, side: [extents(v)],
    batching=lambda op, size, x, v: None if x.varies else items(op(x.x, v.x)),
)


def searchsorted(x: Any, v: Any, side: str = "left", sorter: Any = None) -> Variable:
    """Where each element of `v` would go in a sorted vector, or in one that the indices `sorter` sort."""
    x, v = with_axes(x, "searchsorted", 1, 1), as_tensor_variable(v)
    in_order = x if sorter is None else x[as_indices(with_axes(sorter, "the sorter of searchsorted", 1, 1))]
    return SEARCHSORTED(in_order, v, side=one_of(side, ("left", "right"), "side"))[0]


def _distinct(x: np.ndarray, axis: int, wanted: tuple[bool, ...]) -> Any:
    found = np.unique(x, *wanted, axis=axis if x.ndim > 1 else None)  # type: ignore[call-overload]
    return (found[0], *map(np.ravel, found[1:])) if any(wanted) else found


# `wanted` says which of the indices, the inverse and the counts follow the values.
UNIQUE = LibraryRoutine(
    "unique",
    _distinct,
    types=lambda x, axis, wanted: [_resized(x, axis, x.dtype), *(TensorType("int64", [False]) for w in wanted if w)],
    extents=lambda x, axis, wanted: [None] * (1 + sum(wanted)),
)


def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Variable | list[Variable]:
    """As `numpy.unique`. The inverse is always a vector."""
    (x, axis), wanted = _along(ar, axis), (bool(return_index), bool(return_inverse), bool(return_counts))
    results = UNIQUE(x, axis=axis, wanted=wanted)
    return results if any(wanted) else results[0]

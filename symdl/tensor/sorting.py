"""Sorting and searching, on NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from symdl.codegen.ir.dtypes import INTEGERS
from symdl.errors import user_error
from symdl.graph import Variable
from symdl.graph.types import TensorType, dtype_name
from symdl.tensor.constants import constant_value, normalize_axis
from symdl.tensor.conversion import as_tensor_variable
from symdl.tensor.creation import zeros_like
from symdl.tensor.elementwise import abs_
from symdl.tensor.external import computed_by, several_computed_by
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


def argsort(a: Any, axis: int | None = -1, kind: str = "quicksort", order: None = None) -> Variable:
    a, axis = _along(a, axis)
    function = partial(np.argsort, axis=axis, kind=_algorithm(kind, order))
    return computed_by("argsort", function, [a], a.type.clone("int64"), extents(a))


def _unsorted(
    axis: int, kind: str, inputs: Sequence[Variable], _: Any, gradients: Sequence[Variable]
) -> list[Variable]:
    (a,), (g,) = inputs, gradients
    return [inc_subtensor(take_along_axis(zeros_like(a), argsort(a, axis, kind), axis), g)]


def sort(a: Any, axis: int | None = -1, kind: str = "quicksort", order: None = None) -> Variable:
    a, axis = _along(a, axis)
    function = partial(np.sort, axis=axis, kind=_algorithm(kind, order))
    return computed_by("sort", function, [a], a.type, extents(a), partial(_unsorted, axis, kind))


def _top_places(axis: int, in_order: bool, x: np.ndarray, kth: np.ndarray) -> np.ndarray:
    x, k = np.moveaxis(x, axis, -1), int(kth)
    if not 0 < abs(k) <= x.shape[-1]:
        raise ValueError(f"topk cannot take {abs(k)} of {x.shape[-1]} elements")
    places = np.argpartition(x, -k)[..., -k:] if k > 0 else np.argpartition(x, -k - 1)[..., :-k]
    if in_order:
        places = np.take_along_axis(places, np.argsort(np.take_along_axis(x, places, -1))[..., ::-1], -1)
    return np.moveaxis(places, -1, axis)


def topk_and_argtopk(
    x: Any, kth: Any, axis: int | None = -1, sorted: bool = True, idx_dtype: Any = "int64"
) -> list[Variable]:
    """The `kth` largest elements, or the `-kth` smallest, and their positions. `sorted` puts the largest first."""
    (x, axis), k = _along(x, axis), as_index(kth, "kth")
    if constant_value(k) == 0:
        raise user_error(ValueError, "kth cannot be zero")
    shape = [abs_(k) if n == axis else length for n, length in enumerate(extents(x))]
    type = TensorType("int64", [flag and n != axis for n, flag in enumerate(x.broadcastable)])
    places = computed_by("topk", partial(_top_places, axis, sorted), [x, k], type, shape)
    return [take_along_axis(x, places, axis), cast(places, one_of(dtype_name(idx_dtype), INTEGERS, "idx_dtype"))]


def topk(x: Any, kth: Any, axis: int | None = -1, sorted: bool = True, idx_dtype: Any = "int64") -> Variable:
    return topk_and_argtopk(x, kth, axis, sorted, idx_dtype)[0]


def argtopk(x: Any, kth: Any, axis: int | None = -1, sorted: bool = True, idx_dtype: Any = "int64") -> Variable:
    return topk_and_argtopk(x, kth, axis, sorted, idx_dtype)[1]


def searchsorted(x: Any, v: Any, side: str = "left", sorter: Any = None) -> Variable:
    """Where each element of `v` would go in a sorted vector, or in one that the indices `sorter` sort."""
    x, v = with_axes(x, "searchsorted", 1, 1), as_tensor_variable(v)
    function = partial(np.searchsorted, side=one_of(side, ("left", "right"), "side"))
    in_order = x if sorter is None else x[as_indices(with_axes(sorter, "the sorter of searchsorted", 1, 1))]
    return computed_by("searchsorted", function, [in_order, v], v.type.clone("int64"), extents(v))


def _distinct(wanted: Sequence[bool], axis: int, x: np.ndarray) -> list[np.ndarray]:
    found = np.unique(x, *wanted, axis=axis if x.ndim > 1 else None)  # type: ignore[call-overload]
    return [found[0], *map(np.ravel, found[1:])] if any(wanted) else [found]


def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Variable | list[Variable]:
    """As `numpy.unique`. The inverse is always a vector."""
    (x, axis), wanted = _along(ar, axis), (bool(return_index), bool(return_inverse), bool(return_counts))
    types = [x.type.clone(broadcastable=[flag and n != axis for n, flag in enumerate(x.broadcastable)])]
    types += [TensorType("int64", [False])] * sum(wanted)
    results = several_computed_by("unique", partial(_distinct, wanted, axis), [x], types)
    return results if any(wanted) else results[0]

"""Counting, differences and index arithmetic, beside the other functions that Theano keeps under this name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symdl.codegen.ir.dtypes import DTYPES
from symdl.errors import user_error
from symdl.graph import Variable
from symdl.tensor.arranging import compress, repeat
from symdl.tensor.constants import normalize_axis
from symdl.tensor.conversion import as_tensor_variable, total_dtype
from symdl.tensor.creation import arange, zeros
from symdl.tensor.diagonals import fill_diagonal, fill_diagonal_offset
from symdl.tensor.elementwise import abs_, eq, maximum, neq, switch
from symdl.tensor.external import in_two_steps
from symdl.tensor.guards import having_extents, one_of, provided, with_axes
from symdl.tensor.indexing import as_indices, inc_subtensor, slice_along, within
from symdl.tensor.layout import as_index, as_shape, concatenate, extents, product, shape_padright, squeeze
from symdl.tensor.masks import coordinates
from symdl.tensor.reductions import cumprod, cumsum
from symdl.tensor.scalar_op import cast, checked
from symdl.tensor.sorting import searchsorted, unique

__all__ = [
    "DiffOp", "Unique", "bartlett", "bincount", "compress", "cumprod", "cumsum", "diff", "fill_diagonal",
    "fill_diagonal_offset", "ravel_multi_index", "repeat", "searchsorted", "squeeze", "to_one_hot", "unique",
    "unravel_index",
]  # fmt: skip

_binnable = checked("binnable", ValueError, "bincount was given a negative number")
_one_weight_each = checked("one_weight_each", ValueError, "bincount needs as many weights as numbers")
_is_class = checked("is_class", IndexError, "a label given to to_one_hot is out of range")


def diff(x: Any, n: int = 1, axis: int = -1) -> Variable:
    """Differences between neighbours, taken `n` times."""
    x = as_tensor_variable(x)
    axis = normalize_axis(axis, x.ndim)
    if n < 0:
        raise user_error(ValueError, f"the order of diff cannot be negative, as {n} is")
    for _ in range(n):
        later, earlier = (slice_along(x, axis, part) for part in (slice(1, None), slice(-1)))
        x = neq(later, earlier) if x.dtype == "bool" else later - earlier
    return x


def bincount(x: Any, weights: Any = None, minlength: Any = None, assert_nonneg: bool = False) -> Variable:
    """How often each number occurs, or the sum of its weights. A negative number is always an error."""
    x = as_indices(with_axes(x, "bincount", 1, 1))
    length = concatenate([x + 1, [as_index(0 if minlength is None else minlength, "minlength")]]).max()
    if weights is not None:
        weights = having_extents(_one_weight_each, with_axes(weights, "a weight of bincount", 1, 1), extents(x))
    dtype = "int64" if weights is None else total_dtype(weights.dtype)
    bins = zeros([provided(_binnable, x >= 0, length)], DTYPES[dtype].accumulator)
    return cast(inc_subtensor(bins[x], 1 if weights is None else weights), dtype)


def to_one_hot(y: Any, nb_class: Any, dtype: Any = None) -> Variable:
    """A new last axis, with a one at each label. As an index does, a negative label counts from the end."""
    labels, n = as_indices(y), as_index(nb_class, "nb_class")
    labels = provided(_is_class, (labels >= -n) & (labels < n), switch(labels < 0, labels + n, labels))
    return cast(eq(shape_padright(labels), arange(n)), dtype)


def bartlett(M: Any) -> Variable:
    """The triangular window of `M` points."""
    n = as_index(M, "the length of a window")
    return 1 - cast(abs_(2 * arange(n) - (n - 1)), "float64") / maximum(n - 1, 1)


def _major_first(items: Sequence[Any], order: str) -> Sequence[Any]:
    return items if one_of(order, ("C", "F"), "order") == "C" else items[::-1]


def unravel_index(indices: Any, dims: Any, order: str = "C", ndim: int | None = None) -> tuple[Variable, ...]:
    """As `numpy.unravel_index`. `ndim` is needed if the length of `dims` is not known."""
    shape = as_shape(dims, ndim)
    flat = within(as_indices(indices), product(shape), "raise")
    return tuple(_major_first(coordinates(flat, _major_first(shape, order)), order))


def ravel_multi_index(multi_index: Sequence[Any], dims: Any, mode: str = "raise", order: str = "C") -> Variable:
    """As `numpy.ravel_multi_index`."""
    one_of(mode, ("raise", "wrap", "clip"), "the mode of ravel_multi_index")
    if not isinstance(multi_index, list | tuple):
        raise user_error(TypeError, "multi_index must be a tuple or list, with the indices along each axis")
    flat = as_index(0, "")
    for index, n in _major_first(list(zip(multi_index, as_shape(dims, len(multi_index)))), order):
        flat = flat * n + within(as_indices(index), n, mode)
    return flat


Unique, DiffOp = in_two_steps(unique), in_two_steps(diff)

"""Sums of products."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from symdl.errors import user_error
from symdl.graph import Variable
from symdl.graph.compound import Compound
from symdl.graph.primitives import Contract
from symdl.graph.types import dtype_name
from symdl.tensor.constants import normalize_axis
from symdl.tensor.conversion import as_tensor_variable, is_float, upcast
from symdl.tensor.creation import ones
from symdl.tensor.guards import with_axes
from symdl.tensor.layout import concatenate, dimshuffle, flatten, squeeze
from symdl.tensor.scalar_op import as_dtype, cast, in_common_dtype, product_dtype


class Term(NamedTuple):
    """An operand of a product, with a label for each axis."""

    value: Variable
    labels: list[int]


def contract(
    a: Variable, left: Sequence[int], b: Variable, right: Sequence[int], out: Sequence[int], acc_dtype: Any = None
) -> Variable:
    """Labels each axis, multiplies along equal labels, and sums over those that `out` lacks."""
    x, y = in_common_dtype(a, b)
    accumulator = product_dtype(x.dtype) if acc_dtype is None else dtype_name(acc_dtype)
    if upcast(x.dtype, accumulator) != accumulator or accumulator == "bool":
        raise user_error(TypeError, f"acc_dtype={accumulator} cannot hold sums of products of {x.dtype} values")
    number = {label: n for n, label in enumerate(dict.fromkeys([*out, *left, *right]))}  # so that twins are equal
    ours, theirs, kept = (tuple(number[label] for label in labels) for labels in (left, right, out))
    product = Contract(ours, theirs, kept, None if accumulator == x.dtype else accumulator)(x, y)
    axes = [*zip(left, a.broadcastable), *zip(right, b.broadcastable)]
    if a.dtype == b.dtype == "bool" and all(label in out or flag for label, flag in axes):
        return as_dtype(product, "bool")  # an outer product of masks is a mask, and leaves float32 alone
    return product


def broadcast_by_label(terms: Sequence[Term], labels: Container[int]) -> list[Term]:
    """Drops each broadcastable axis that has one of the `labels`, if another term is longer along it."""
    long = {label for x, own in terms for label, flag in zip(own, x.broadcastable) if not flag and label in labels}
    found = []
    for x, own in terms:
        gone = [axis for axis, label in enumerate(own) if x.broadcastable[axis] and label in long]
        found.append(Term(squeeze(x, gone), [label for axis, label in enumerate(own) if axis not in gone]))
    return found


def dot(a: Any, b: Any, acc_dtype: Any = None) -> Variable:
    """As `numpy.dot`: sums over the last axis of `a` and the second to last (or only) axis of `b`.

    `acc_dtype` is that of the running total, as in `sum`.
    """
    if isinstance(a, Compound) or isinstance(b, Compound):
        if acc_dtype is not None:
            raise user_error(TypeError, "only a product of dense tensors takes acc_dtype")
        return a @ b
    x, y = as_tensor_variable(a), as_tensor_variable(b)
    if not x.ndim or not y.ndim:
        return x * y
    left, right = list(range(x.ndim)), list(range(x.ndim, x.ndim + y.ndim))
    summed = right[max(y.ndim - 2, 0)] = left[-1]
    return contract(x, left, y, right, [label for label in left + right if label != summed], acc_dtype)


def matmul(a: Any, b: Any, acc_dtype: Any = None) -> Variable:
    """As `a @ b` in NumPy. Leading axes broadcast where they are missing or broadcastable."""
    x, y = as_tensor_variable(a), as_tensor_variable(b)
    if not x.ndim or not y.ndim:
        raise user_error(ValueError, "@ does not take scalars; use *")
    if min(x.ndim, y.ndim) == 1 or y.ndim == 2:
        return dot(x, y, acc_dtype)
    rank = max(x.ndim, y.ndim) - 2
    row, column, summed = rank, rank + 1, rank + 2
    left, right = [*range(rank + 2 - x.ndim, rank), row, summed], [*range(rank + 2 - y.ndim, rank), summed, column]
    first, second = broadcast_by_label([Term(x, left), Term(y, right)], range(rank))
    return contract(*first, *second, range(rank + 2), acc_dtype)


def outer(x: Any, y: Any) -> Variable:
    return dimshuffle(flatten(x), (0, "x")) * dimshuffle(flatten(y), ("x", 0))


def _paired(x: Variable, y: Variable, axes: Any, batch: int) -> Variable:
    """Sums over pairs of axes. The first `batch` axes of the two operands go together."""
    if not np.iterable(axes):
        if not 0 <= axes <= min(x.ndim, y.ndim) - batch:
            raise user_error(
                ValueError, f"cannot sum over {axes} axes of {x} and {y}, which have {x.ndim} and {y.ndim}"
            )
        axes = range(x.ndim - axes, x.ndim), range(batch, batch + axes)
    if len(axes) != 2:
        raise user_error(ValueError, f"axes must be a number, or hold the axes of each of the two operands, not {axes}")
    ours, theirs = (
        [normalize_axis(n, z.ndim) for n in (own if np.iterable(own) else [own])] for z, own in zip((x, y), axes)
    )
    if not len(ours) == len(set(ours)) == len(theirs) == len(set(theirs)):
        raise user_error(
            ValueError, f"the two operands need the same number of distinct axes to sum over, unlike {axes}"
        )
    if any(n < batch for n in ours + theirs):
        raise user_error(ValueError, f"the batch axis cannot be summed over, as in {axes}")
    partner = {n: n for n in range(batch)} | dict(zip(theirs, ours))
    left, right = list(range(x.ndim)), [partner.get(n, x.ndim + n) for n in range(y.ndim)]
    return contract(x, left, y, right, [label for label in dict.fromkeys(left + right) if label not in ours])


def tensordot(a: Any, b: Any, axes: Any = 2) -> Variable:
    """As `numpy.tensordot`."""
    return _paired(as_tensor_variable(a), as_tensor_variable(b), axes, batch=0)


def batched_tensordot(x: Any, y: Any, axes: Any = 2) -> Variable:
    """`tensordot` of each pair along the first axes, which `axes` counts too."""
    return _paired(with_axes(x, "a batched product", 1), with_axes(y, "a batched product", 1), axes, batch=1)


def batched_dot(a: Any, b: Any) -> Variable:
    """`dot` of each pair along the first axes."""
    x, y = as_tensor_variable(a), as_tensor_variable(b)
    return batched_tensordot(x, y, (x.ndim - 1, max(y.ndim - 2, 1)) if min(x.ndim, y.ndim) > 1 else 0)


def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
) -> Variable:
    """As `numpy.cov`."""
    parts = [with_axes(part, "cov", 1, 2) for part in (m, y) if part is not None]
    parts = [part if rowvar else part.T for part in parts]
    x = concatenate([part[None] if part.ndim == 1 else part for part in parts])
    x = x if is_float(x) else as_dtype(x, "float64")
    often, trust = (
        ones([x.shape[1]], x.dtype) if given is None else cast(with_axes(given, "a weight of cov", 1, 1), x.dtype)
        for given in (fweights, aweights)
    )
    weights = often * trust
    total = weights.sum()
    centred = x - (x * weights).sum(axis=1, keepdims=True) / total
    freedom = total - (int(not bias) if ddof is None else ddof) * (weights * trust).sum() / total
    return squeeze(dot(centred * weights, centred.T) / freedom)

"""What each primitive computes, in NumPy. This is the reference that compiled code is tested against."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symdl.codegen.ir.dtypes import DTYPES
from symdl.codegen.ir.stages import identity
from symdl.graph import Variable
from symdl.graph import primitives as P

_UFUNCS = {"add": np.add, "mul": np.multiply, "maximum": np.maximum, "minimum": np.minimum}


def _locate(x: np.ndarray, selection: P.Selection, parameters: Sequence[np.ndarray]) -> tuple[np.ndarray, Any]:
    """A view of `x` with its indexed axes side by side, and the key that picks the selection from it."""
    key: dict[int, Any] = {}
    for axis, kind, own in selection.split(parameters):
        if kind == "range":
            start, step, length = map(int, own)
            stop = start + step * length
            key[axis] = slice(start, stop if stop >= 0 else None, step) if length else slice(0)
        else:
            key[axis] = own[0] if own else slice(None)
    indexed = list(selection.arrays(parameters))
    order = selection.arrange([axis for axis in key if axis not in indexed], indexed)
    return x.transpose(order), tuple(key[axis] for axis in order)


def _recurrence(factors: np.ndarray, terms: np.ndarray, axis: int) -> np.ndarray:
    totals = np.array(terms)
    a, y = np.moveaxis(factors, axis, 0), np.moveaxis(totals, axis, 0)
    for i in range(1, len(y)):
        y[i] += a[i] * y[i - 1]
    return totals


def _compute(op: Any, values: Sequence[np.ndarray]) -> Any:
    x, *rest = values
    match op:
        case P.Map(scalar):
            return scalar.numpy(*values)
        case P.Reduce(combine, axes, accumulator):
            return _UFUNCS[combine].reduce(
                x, axes, accumulator, keepdims=True, initial=identity(combine, accumulator).param
            )
        case P.Accumulate(combine, axis):
            return _recurrence(x, rest[0], axis) if rest else _UFUNCS[combine].accumulate(x, axis, x.dtype)
        case P.Contract(left, right, out, accumulator):
            # einsum takes a repeated factor out of its sum, and so would make inf of inf - inf.
            a, b = (np.array(operand) if 0 in operand.strides else operand for operand in (x, rest[0]))
            a, b = (operand.astype(accumulator or x.dtype, copy=False) for operand in (a, b))
            return np.einsum(a, left, b, right, out, optimize=a.size * b.size > 1 << 16)
        case P.DimShuffle(order):
            kept = [axis for axis in order if axis is not None]
            moved = x.transpose(kept + [axis for axis in range(x.ndim) if axis not in kept])
            return moved.reshape([1 if axis is None else x.shape[axis] for axis in order])
        case P.Rebroadcast() | P.After() | P.WriteState() | P.Barrier():
            return x
        case P.Reshape():
            return x.reshape([int(n) for n in rest])
        case P.Broadcast():
            return np.broadcast_to(x, [int(n) for n in rest])
        case P.SumTo():
            axes = tuple(axis for axis, n in enumerate(rest) if n != x.shape[axis])
            return x.sum(axes, DTYPES[x.dtype.name].accumulator, keepdims=True)
        case P.Gather(selection):
            view, key = _locate(x, selection, rest)
            return view[key]
        case P.Scatter(selection, adds):
            changed = np.array(x)
            view, key = _locate(changed, selection, rest[1:])
            if adds and any(index.ndim for index in selection.arrays(rest[1:]).values()):
                np.add.at(view, key, rest[0])
            else:
                view[key] = view[key] + rest[0] if adds else rest[0]
            return changed
        case P.Window(axis):
            count, step, size, dilation = map(int, rest)
            shape, strides = [*x.shape, size], [*x.strides, x.strides[axis] * dilation]
            shape[axis], strides[axis] = count, x.strides[axis] * step
            return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=False)
        case P.Concat(axis):
            return np.concatenate(values, axis)
        case P.Iota():
            return np.arange(int(x))
        case P.Size(axis):
            return x.shape[axis]
    raise NotImplementedError(f"{op} has no NumPy form")


def evaluate(node: Variable, values: Sequence[np.ndarray]) -> np.ndarray:
    """The value of `node`, given those of its inputs. It may be a view of one of them."""
    return np.asarray(_compute(node.op, values)).astype(node.dtype, copy=False)

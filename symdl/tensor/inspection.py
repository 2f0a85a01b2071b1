"""Questions that programs ask about a graph as they build it."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

import symdl
from symdl.errors import user_error
from symdl.graph import Constant, Variable
from symdl.graph.primitives import Gather, Map, View
from symdl.tensor.conversion import as_tensor_variable
from symdl.tensor.scalar_op import ScalarOp


class NotScalarConstantError(Exception):
    """A variable is not evidently one number."""


def _repeated_number(x: Variable, shapes: symdl.analysis.shapes.Shapes, depth: int) -> np.ndarray | None:
    x = x if x.ndim else shapes.resolve(x)
    if isinstance(x.op, Gather) and all(isinstance(y, Constant) for y in x.inputs):
        with contextlib.suppress(IndexError):  # which a call will report
            x = Constant(symdl.analysis.numpy_forms.evaluate(x, [y.data for y in x.inputs if isinstance(y, Constant)]))
    if isinstance(x, Constant):
        distinct = np.unique(x.data)
        return distinct.reshape(()) if distinct.size == 1 else None
    if not depth or not isinstance(x.op, View | Map):
        return None
    if isinstance(x.op, View):
        return _repeated_number(x.inputs[0], shapes, depth - 1)
    numbers = [number for y in x.inputs if (number := _repeated_number(y, shapes, depth - 1)) is not None]
    with np.errstate(all="ignore"):
        return symdl.analysis.numpy_forms.evaluate(x, numbers) if len(numbers) == len(x.inputs) else None


def get_scalar_constant_value(v: Any, max_recur: int = 10) -> np.ndarray:
    """The number in every element of `v`, if that follows from constants within `max_recur` operations."""
    number = None if v is None else _repeated_number(as_tensor_variable(v), symdl.analysis.shapes.Shapes(), max_recur)
    if number is None:
        raise user_error(NotScalarConstantError, f"{v} is not evidently a constant with one value")
    return number


def extract_constant(x: Any) -> Any:
    """The number in every element of `x` if that is evident, or else `x`."""
    try:
        return get_scalar_constant_value(x)
    except NotScalarConstantError:
        return x


class _MapsAreInstances(type):
    def __instancecheck__(cls, op: Any) -> bool:
        return isinstance(op, Map | ScalarOp)


class Elemwise(metaclass=_MapsAreInstances):
    """Elementwise operations are its instances. Scalar operations take tensors, so `Elemwise(op)` is `op`."""

    def __new__(cls, scalar_op: ScalarOp, inplace_pattern: Any = None, name: str | None = None) -> Any:
        if not isinstance(scalar_op, ScalarOp):
            raise user_error(TypeError, f"{scalar_op!r} is not one of symdl's scalar operations; write it with tensors")
        return scalar_op

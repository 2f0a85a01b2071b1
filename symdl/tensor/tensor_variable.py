"""The classes by which Theano programs tell kinds of variable and of operation apart, with `isinstance`."""

from typing import Any

from symdl.errors import user_error
from symdl.graph import Constant, Variable
from symdl.graph.primitives import Map
from symdl.graph.shared_variables import SharedVariable
from symdl.tensor.scalar_op import ScalarOp


class _WithoutValue(type):
    def __instancecheck__(cls, instance: object) -> bool:
        if cls is not TensorVariable:
            return super().__instancecheck__(instance)
        return isinstance(instance, Variable) and not isinstance(instance, Constant | SharedVariable)


class TensorVariable(Variable, metaclass=_WithoutValue):
    """To `isinstance`, any variable that holds no value of its own."""


class _MapsAreInstances(type):
    def __instancecheck__(cls, op: Any) -> bool:
        return isinstance(op, Map | ScalarOp)


class Elemwise(metaclass=_MapsAreInstances):
    """Elementwise operations are its instances. Scalar operations take tensors, so `Elemwise(op)` is `op`."""

    def __new__(cls, scalar_op: ScalarOp, inplace_pattern: Any = None, name: str | None = None) -> Any:
        if not isinstance(scalar_op, ScalarOp):
            raise user_error(TypeError, f"{scalar_op!r} is not one of symdl's scalar operations; write it with tensors")
        return scalar_op

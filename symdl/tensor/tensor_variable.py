"""`TensorVariable`, by which programs tell an input or an expression from a shared variable or a constant."""

from symdl.graph import Constant, Variable
from symdl.graph.shared_variables import SharedVariable


class _WithoutValue(type):
    def __instancecheck__(cls, instance: object) -> bool:
        if cls is not TensorVariable:
            return super().__instancecheck__(instance)
        return isinstance(instance, Variable) and not isinstance(instance, Constant | SharedVariable)


class TensorVariable(Variable, metaclass=_WithoutValue):
    """To `isinstance`, any variable that holds no value of its own."""

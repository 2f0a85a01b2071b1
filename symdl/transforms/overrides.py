"""Values whose gradient is chosen rather than derived, and the stand-ins for a gradient that is missing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symdl import tensor as T
from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.graph import primitives as P
from symdl.graph.types import NullType
from symdl.tensor.callbacks import Gradient
from symdl.tensor.constants import constant_value
from symdl.tensor.scalar_op import builtin, same

disconnected_grad = builtin("disconnected_grad", same, lambda x: x, native=lambda x: x)
zero_grad = consider_constant = builtin("zero_grad", same, lambda x: x, native=lambda x: x)


class DisconnectedType:
    """Stands for the gradient of a variable that the cost does not depend on."""

    @property
    def type(self) -> DisconnectedType:
        return self

    def __call__(self) -> DisconnectedType:
        return self


disconnected_type = DisconnectedType()


def grad_undefined(op: Any, x_pos: int, x: Variable, comment: str = "") -> Variable:
    """What an operation's `grad` returns for an input in which it has no derivative."""
    return NullType(f"the gradient of {op} is undefined for input {x_pos}. {comment}".strip())()


def grad_not_implemented(op: Any, x_pos: int, x: Variable, comment: str = "") -> Variable:
    """What an operation's `grad` returns for an input whose derivative nobody has written."""
    return NullType(f"the gradient of {op} is not implemented for input {x_pos}. {comment}".strip())()


def checked_gradients(name: str, inputs: Sequence[Variable], given: Any) -> list[Variable | None]:
    """What a user's rule returned, as one gradient of the right rank, or None, for each input."""
    if not isinstance(given, list | tuple) or len(given) != len(inputs):
        raise user_error(ValueError, f"the gradient of {name} must be a list of {len(inputs)}, one for each input")
    gradients: list[Variable | None] = []
    for position, (x, g) in enumerate(zip(inputs, given)):
        if g is None:
            raise user_error(TypeError, f"the gradient of {name} is None; use grad_undefined or DisconnectedType()()")
        if isinstance(g, DisconnectedType):
            gradients.append(None)
            continue
        g = T.as_tensor_variable(g)
        if isinstance(g.type, NullType):
            g = NullType(g.type.why_null, x.type)()
        if g.ndim != x.ndim:
            raise user_error(ValueError, f"the gradient of {name} has {g.ndim} axes for input {position}, not {x.ndim}")
        gradients.append(g)
    return gradients


def with_gradient(name: str, inputs: Sequence[Any], values: Sequence[Any], gradient: Gradient) -> list[Variable]:
    """`values`, whose gradient goes straight to `inputs` by the rule `gradient`, which is as for a callback."""
    return P.items(P.Call(name, len(inputs), gradient)(*map(T.as_tensor_variable, (*inputs, *values))))


def _clipped(inputs: Sequence[Variable], results: Any, gradients: Any) -> list[Variable | None]:
    return [T.clip(gradients[0], *inputs[1:]), None, None]


def _scaled(inputs: Sequence[Variable], results: Any, gradients: Any) -> list[Variable | None]:
    return [gradients[0] * inputs[1], None]


def _undefined(inputs: Sequence[Variable], results: Any, gradients: Any) -> list[Variable | None]:
    return [NullType("a gradient has to pass through undefined_grad", inputs[0].type)()]


@filter_traceback
def grad_clip(x: Any, lower_bound: Any, upper_bound: Any) -> Variable:
    """`x`, whose gradient is clipped element by element on its way back."""
    low, high = constant_value(lower_bound), constant_value(upper_bound)
    if None not in (low, high) and low > high:
        raise user_error(ValueError, f"the lower bound of grad_clip, {low}, exceeds the upper, {high}")
    return with_gradient("grad_clip", [x, lower_bound, upper_bound], [x], _clipped)[0]


@filter_traceback
def grad_scale(x: Any, multiplier: Any) -> Variable:
    """`x`, whose gradient is multiplied on its way back."""
    return with_gradient("grad_scale", [x, multiplier], [x], _scaled)[0]


@filter_traceback
def undefined_grad(x: Any) -> Variable:
    """`x`, through which a gradient raises NullTypeGradError."""
    return with_gradient("undefined_grad", [x], [x], _undefined)[0]

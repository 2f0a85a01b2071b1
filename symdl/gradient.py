"""Theano's names for differentiation."""

from symdl.errors import DisconnectedInputError, GradientError, NullTypeGradError
from symdl.graph.types import NullType
from symdl.inspecting.modes.finite_differences import verify_grad
from symdl.transforms.gradient import Lop, Rop, grad, hessian, jacobian, subgraph_grad
from symdl.transforms.overrides import (
    DisconnectedType,
    consider_constant,
    disconnected_grad,
    disconnected_type,
    grad_clip,
    grad_not_implemented,
    grad_scale,
    grad_undefined,
    undefined_grad,
    zero_grad,
)

__all__ = [
    "DisconnectedInputError", "DisconnectedType", "GradientError", "Lop", "NullType", "NullTypeGradError", "Rop",
    "consider_constant", "disconnected_grad", "disconnected_type", "grad", "grad_clip", "grad_not_implemented",
    "grad_scale", "grad_undefined", "hessian", "jacobian", "subgraph_grad", "undefined_grad", "verify_grad",
    "zero_grad",
]  # fmt: skip

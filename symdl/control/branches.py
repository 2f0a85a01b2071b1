"""The lazy conditional. It is a plain node until `runnable` moves what only one side needs into that side."""

from __future__ import annotations

from typing import Any

from symdl import tensor as T
from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.graph.primitives import IfElse
from symdl.tensor.scalar_op import in_common_dtype


def _choose(condition: Variable, then: Any, otherwise: Any) -> Variable:
    a, b = T.as_tensor_variable(then), T.as_tensor_variable(otherwise)
    pair = in_common_dtype(a, b)
    if a.ndim != b.ndim or (pair[0].dtype not in (a.dtype, b.dtype)):
        raise user_error(TypeError, f"the branches of ifelse must have one type, but are {a.type} and {b.type}")
    flags = [p and q for p, q in zip(a.broadcastable, b.broadcastable)]
    return IfElse()(condition, *(T.patternbroadcast(x, flags) for x in pair))


@filter_traceback
def ifelse(condition: Any, then_branch: Any, else_branch: Any, name: str | None = None) -> Any:
    """One branch, chosen by a scalar. The other is not computed. Each may be a variable or a list of them."""
    test = T.cast(condition, "bool")
    if test.ndim:
        raise user_error(
            TypeError, "the condition of ifelse must be a scalar; tensor.switch chooses element by element"
        )
    if not isinstance(then_branch, list | tuple):
        return _choose(test, then_branch, else_branch)
    if not isinstance(else_branch, list | tuple) or len(then_branch) != len(else_branch):
        raise user_error(ValueError, "the branches of ifelse must have the same number of values")
    chosen = [_choose(test, a, b) for a, b in zip(then_branch, else_branch)]
    for x in chosen:
        x.mentions = tuple(y for other in chosen for y in other.inputs)  # they all count as used
    return type(then_branch)(chosen)

"""The lazy conditional. It is a plain node until `runnable` moves what only one side needs into that side."""

from __future__ import annotations

from typing import Any

from symdl import tensor as T
from symdl.analysis.stand_ins import in_one_form
from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.graph.compound import flatten, tensors_in
from symdl.graph.primitives import IfElse
from symdl.tensor.scalar_op import in_common_dtype


def _choose(condition: Variable, a: Variable, b: Variable) -> Variable:
    pair = in_common_dtype(a, b)
    if a.ndim != b.ndim or (pair[0].dtype not in (a.dtype, b.dtype)):
        raise user_error(TypeError, f"the branches of ifelse must have one type, but are {a.type} and {b.type}")
    flags = [p and q for p, q in zip(a.broadcastable, b.broadcastable)]
    return IfElse()(condition, *(T.patternbroadcast(x, flags) for x in pair))


def _alike(then: Any, otherwise: Any) -> tuple[Any, Any]:
    """The branches, with each pair of compound values in one form."""
    if not isinstance(then, list | tuple):
        return in_one_form(then, otherwise)
    if not isinstance(otherwise, list | tuple) or len(then) != len(otherwise):
        raise user_error(ValueError, "the branches of ifelse must have the same number of values")
    pairs = list(map(in_one_form, then, otherwise))
    return type(then)(a for a, _ in pairs), [b for _, b in pairs]


@filter_traceback
def ifelse(condition: Any, then_branch: Any, else_branch: Any, name: str | None = None) -> Any:
    """One branch, chosen by a scalar. The other is not computed. Each may be a variable or a list of them."""
    test = T.cast(condition, "bool")
    if test.ndim:
        raise user_error(
            TypeError, "the condition of ifelse must be a scalar; tensor.switch chooses element by element"
        )
    then, otherwise = _alike(then_branch, else_branch)
    tensors, rebuild = flatten(then)
    chosen = [_choose(test, a, b) for a, b in zip(tensors, tensors_in(otherwise))]
    for x in chosen:
        x.mentions = tuple(y for other in chosen for y in other.inputs)  # they all count as used
    return rebuild(chosen)

"""The outputs and updates of whatever a user asks to see."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symdl.compile.base import Function
from symdl.errors import user_error
from symdl.graph import Apply, Variable
from symdl.graph.compound import parts_in, tensors_in
from symdl.graph.owners import FunctionGraph


def split_roots(function: Function, roots: Sequence[Variable]) -> tuple[list[Variable], dict[Any, Variable]]:
    """What it returns, and the next values of its inputs with an update and of its shared variables."""
    computation, count = function.computation, len(function.computation.outputs)
    inputs, results, kept = function._as_given(roots[:count])
    updates = {old: new for n, value in kept.items() for old, new in zip(tensors_in(inputs[n]), tensors_in(value))}
    updates.update(zip(computation.updates, roots[count:]))
    return [y for result in results for y in tensors_in(result)], updates


def outputs_and_updates(obj: Any, caller: str) -> tuple[list[Variable], dict[Any, Variable]]:
    """Of variables as they were written, or of a function as it was optimized."""
    if isinstance(obj, Function):
        return split_roots(obj, obj.computation.as_run.roots)
    variables: list[Any] = []
    for x in obj if isinstance(obj, list | tuple) else [obj]:
        x = x.owner if isinstance(x, Variable) and x.dtype == "tuple" else x
        variables += x.outputs if isinstance(x, Apply | FunctionGraph) else parts_in(x)
    if not all(isinstance(x, Variable) for x in variables):
        raise user_error(TypeError, f"{caller} takes a variable, a list of variables or a function")
    return variables, {}

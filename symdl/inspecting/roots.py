"""The outputs and updates of whatever a user asks to see."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symdl.compile.base import Function
from symdl.compile.compounds import CompoundFunction, grouped
from symdl.errors import user_error
from symdl.graph import Apply, Variable
from symdl.graph.compound import Compound
from symdl.graph.owners import FunctionGraph


def split_roots(function: Function, roots: Sequence[Variable]) -> tuple[list[Variable], dict[Any, Variable]]:
    """What it returns, and the next values of its inputs with an update and of its shared variables."""
    computation, count = function.computation, len(function.computation.outputs)
    inputs = grouped(computation.inputs, [spec.variable for spec in function._parameters])
    results = function._returns.results if isinstance(function, CompoundFunction) else computation.outputs
    values = [*(y for parts in grouped(roots[:count], results) for y in parts), *roots[count:]]
    targets = [*(x for position in function._stateful for x in inputs[position]), *computation.updates]
    returned = len(values) - len(targets)
    return values[:returned], dict(zip(targets, values[returned:]))


def outputs_and_updates(obj: Any, caller: str) -> tuple[list[Variable], dict[Any, Variable]]:
    """Of variables as they were written, or of a function as it was optimized."""
    if isinstance(obj, Function):
        return split_roots(obj, obj.maker.fgraph.outputs)
    variables: list[Any] = []
    for x in obj if isinstance(obj, list | tuple) else [obj]:
        x = x.owner if isinstance(x, Variable) and x.dtype == "tuple" else x
        variables += x.outputs if isinstance(x, Apply | FunctionGraph) else x.parts if isinstance(x, Compound) else [x]
    if not all(isinstance(x, Variable) for x in variables):
        raise user_error(TypeError, f"{caller} takes a variable, a list of variables or a function")
    return variables, {}

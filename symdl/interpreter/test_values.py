"""`config.compute_test_value`: each variable gets a value as it is built, so that a mistake shows on its own line."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from symdl.analysis.checks import collect_checks, label
from symdl.analysis.stand_ins import as_symbolic
from symdl.configuration import config
from symdl.control.runnable import runnable
from symdl.errors import filter_traceback, in_pass, user_error
from symdl.graph import Constant, Variable, toposort
from symdl.graph.compound import as_stored, flatten
from symdl.graph.primitives import Item, Size, items
from symdl.graph.shared_variables import SharedVariable
from symdl.interpreter.evaluation import DryRun, Interpreter

_UNTESTED = "_lacks_test_value"  # remembered, so that a long chain of such variables takes linear time


def _stored(x: Variable) -> Any:
    return vars(x.tag).get("test_value") if "tag" in vars(x) else None


class _NotToCompute:
    """Inputs, variables that have a test value and, but for a retry, those that are known to lack one."""

    def __init__(self, retries: bool) -> None:
        self.retries = retries

    def __contains__(self, x: Any) -> bool:
        return x.op is None or _stored(x) is not None or (_UNTESTED in vars(x) and not self.retries)


def _known(x: Variable) -> Any:
    if (value := _stored(x)) is not None:
        return value if x.op else x.type.filter(value, subject=f"the test value of {label(x)}")
    return x.data if isinstance(x, Constant) else np.array(x.cell.value) if isinstance(x, SharedVariable) else None


def _computed(node: Variable, values: list[Any]) -> Any:
    if isinstance(node.op, Item):
        return values[0][node.op.index]
    if isinstance(node.op, Size):
        return np.array(values[0].shape[node.op.axis])
    stand_ins = [x if isinstance(x, Constant) else x.type.placeholder(x.name) for x in node.inputs]
    twin = node.recomputed(stand_ins)
    roots = runnable(items(twin) if node.dtype == "tuple" else [twin])
    try:
        results = Interpreter(roots, collect_checks(roots))(dict(zip(stand_ins, values)))
    except Exception:  # the whole graph gives a better message, with the names behind the operands
        whole = runnable(items(node) if node.dtype == "tuple" else [node])
        leaves = {x: _known(x) for x in toposort(whole) if x.op is None}
        if all(value is not None for value in leaves.values()):
            DryRun(whole, collect_checks(whole))(leaves)
        raise
    return results if node.dtype == "tuple" else np.array(results[0])


def test_value_of(root: Variable, retries: bool = True) -> Any:
    """None if an input that it needs has none."""
    for node in toposort([root], _NotToCompute(retries)):
        values = list(map(_known, node.inputs))
        if any(value is None for value in values):
            vars(node)[_UNTESTED] = True
        else:
            with in_pass(node.origin):
                node.tag.test_value = _computed(node, values)
    return _known(root)


def try_out(node: Variable) -> None:
    """Gives a new variable its test value. symdl's own placeholders may lack one, but the user's inputs may not."""
    if test_value_of(node, retries=False) is None and config.compute_test_value != "ignore":
        for x in node.inputs:
            if x.is_declared and x.op is None and _known(x) is None:
                error = user_error(ValueError, f"{label(x)} has no test value; set its tag.test_value")
                if config.compute_test_value != "warn":
                    raise error
                warnings.warn_explicit(str(error).splitlines()[0], UserWarning, node.origin.file, node.origin.line)


@filter_traceback
def get_test_value(v: Any) -> Any:
    """That of a variable, or the value of a constant or a shared variable."""
    tensors, rebuild = flatten(as_stored(as_symbolic(v)))
    values = list(map(test_value_of, tensors))
    if any(value is None for value in values):
        raise user_error(AttributeError, f"{label(tensors[0])} has no test value, or needs an input that has none")
    return rebuild(values)


def get_debug_values(*args: Any) -> list[Any]:
    """A list to loop over: it holds the test values, or nothing if those are off or ignorably missing."""
    try:
        values = tuple(map(get_test_value, args)) if config.compute_test_value != "off" else ()
    except AttributeError:
        if config.compute_test_value in ("raise", "pdb"):
            raise
        values = ()
    return list(values) if len(values) < 2 else [values]

"""Rules that users add. Nothing that they return is taken on trust, bar its value."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable
from typing import Any

from symdl.analysis.shapes import Shapes
from symdl.errors import filter_traceback, user_error, user_line
from symdl.graph import Constant, Variable, toposort
from symdl.graph import primitives as P
from symdl.rewrite.engine import RULES, Change, Rewriter, Rule, kind_of
from symdl.rewrite.optimizer import PASSES, REQUIRED_GROUPS, Optimizer
from symdl.rewrite.patterns import Identity, holes_for, matcher
from symdl.tensor.conversion import as_tensor_variable
from symdl.tensor.scalar_op import pad_left


def _has_new_input(new: Variable, old: Variable) -> bool:
    """Whether `new` reads an input or a shared variable that `old` does not."""
    leaves = {x for x in toposort([new], {old, *old.inputs}) if x.op is None and not isinstance(x, Constant)}
    return bool(leaves) and not leaves.issubset(toposort([old]))


def _register(function: Any, change: Change, tracks: tuple[Hashable, ...], group: str, active: bool) -> None:
    name, defined = function.__name__, user_line()
    taken = {*PASSES, group, *(rule.group for rule in RULES), *(rule.name for rule in RULES if rule.is_builtin)}
    if name in taken or not name.isidentifier():
        raise user_error(ValueError, f"a rule needs a name of its own, and cannot be called {name!r}")
    if group in (*REQUIRED_GROUPS, *PASSES):
        raise user_error(ValueError, f"rules cannot be added to {group!r}")

    def checked(node: Variable, shapes: Shapes) -> Variable | None:
        try:
            found = change(node, shapes)
            new = None if found is None or found is False or found is node else as_tensor_variable(found)
        except Exception as error:
            error.add_note(f"  in the rule {name!r}, applied to {node.op and node.op.name} at {node.origin}")
            raise
        if new is None:
            return None
        if isinstance(new, Constant) and not new.ndim:
            new = P.Broadcast(node.broadcastable)(pad_left(new, node.ndim), *shapes[node])
        if new.ndim != node.ndim:
            raise user_error(TypeError, f"the rule {name!r} replaces {node.type} by {new.type}", defined)
        if _has_new_input(new, node):
            raise user_error(ValueError, f"the rule {name!r} brings in a variable that the graph lacks there", defined)
        if any(isinstance(x.op, P.IfElse) for x in toposort([new], {node, *node.inputs})):
            raise user_error(ValueError, f"the rule {name!r} cannot bring in an ifelse; use switch", defined)
        return new

    RULES[:] = [rule for rule in RULES if rule.name != name]  # a notebook's cell may run again
    RULES.append(Rule(name, group, inspect.getdoc(function) or "", tracks, checked, False, active))


@filter_traceback
def add_rule(sides: Identity | None = None, *, group: str = "user", kinds: str = "f", active: bool = True) -> Any:
    """A decorator for a function that returns an elementwise expression to look for, and what to put instead.

    `kinds` are NumPy's letters for the dtypes that it holds for. Unless it is `active`, a mode has to include it.
    """
    if sides is None:
        return functools.partial(add_rule, group=group, kinds=kinds, active=active)
    holes = holes_for(sides, kinds)
    returned = sides(*holes)
    if not (isinstance(returned, tuple | list) and len(returned) == 2 and isinstance(returned[0], Variable)):
        raise user_error(TypeError, "a rule must return two expressions: what to look for, and what to put instead")
    left = returned[0]
    parts = [x for x in toposort([left]) if not isinstance(x, Constant)]
    if left.op is None or {x for x in parts if not isinstance(x.op, P.Map)} != set(holes):
        problem = "a rule's left side must be elementwise, in all of its parameters and no other variable"
        raise user_error(ValueError, f"{problem}; add_node_rule can match anything")
    # The operands of a node have been rewritten by the time that it is looked at.
    settled = left.with_inputs(Rewriter(r for r in Optimizer.chosen().rules if r.is_builtin)(left.inputs))
    patterns = [x for x in dict.fromkeys([left, settled]) if set(holes).issubset(toposort([x]))]
    _register(sides, matcher(sides, kinds, lambda: (holes, patterns), deep=False), (kind_of(left),), group, active)
    return sides


@filter_traceback
def add_node_rule(change: Callable[[Variable], Any] | None = None, *, group: str = "user", active: bool = True) -> Any:
    """A decorator for a function that is shown each computed variable, and returns its replacement or None."""
    if change is None:
        return functools.partial(add_node_rule, group=group, active=active)
    _register(change, lambda node, _: None if node.dtype == "tuple" else change(node), (None,), group, active)
    return change


@filter_traceback
def remove_rule(name: str) -> None:
    """Functions that were made with the rule keep it."""
    kept = [rule for rule in RULES if rule.is_builtin or rule.name != name]
    if len(kept) == len(RULES):
        raise user_error(ValueError, f"no rule named {name!r} has been added; a mode can exclude those of symdl")
    RULES[:] = kept

"""The graph optimizer: tables of rules, and the order in which they are applied."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from symdl.graph import Variable, toposort
from symdl.graph import primitives as P
from symdl.rewrite import algebra, composites, logarithms, norms, stability, structure  # noqa: F401  (for their rules)
from symdl.rewrite.custom import add_node_rule, add_rule, remove_rule
from symdl.rewrite.engine import RULES, Rewriter, Rule, rules_in
from symdl.rewrite.last_rows import last_state_of_a_loop
from symdl.rewrite.optimizer import REQUIRED_GROUPS, Optimizer
from symdl.rewrite.patterns import BARRIER

__all__ = ["add_node_rule", "add_rule", "decompose", "remove_rule", "rules", "stabilize"]


def rules() -> list[Rule]:
    """All that there are, each with a `name`, a `group` and a `reason`."""
    return list(RULES)


def decompose(roots: Sequence[Variable]) -> list[Variable]:
    """Leaves only the primitives that a back end runs, and no tensor that is needed only for its shape."""
    return Rewriter(rules_in(*REQUIRED_GROUPS))(roots)


def stabilize(
    roots: Sequence[Variable], barriers: Iterable[Variable]
) -> tuple[dict[Variable, Variable], dict[Variable, Variable]]:
    """A private copy with the stability rules applied, none of which looks inside `barriers`.

    Returns each variable's copy, and the original of each copy that can be swapped back for it.
    """
    rewriter, fenced = Rewriter(Optimizer.chosen().stabilizing, merge=False), set(barriers)
    originals: dict[Variable, Variable] = {}
    for node in toposort([*roots, *fenced]):
        if (value := P.called_value(node)) is not None and node.inputs[0].op.gradient is None:  # type: ignore[union-attr]
            rewriter.done[node] = rewriter.done[value]
        fired = len(rewriter.log)
        (copy,) = rewriter([node])
        if copy is not node and all(firing.rule.change is last_state_of_a_loop for firing in rewriter.log[fired:]):
            originals[copy] = node
        if node in fenced:
            rewriter.done[node] = fence = P.Map(BARRIER, node.dtype)(copy)
            rewriter.done[fence], fence.origin = fence, node.origin
            originals[fence] = node
    return rewriter.done, originals

"""What a graph with branches needs whichever are taken, and in what order its conditionals can run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

from symdl.graph import Variable, reachable
from symdl.graph.primitives import IfElse


def _surely_needed(roots: Iterable[Variable], known: Container[Variable]) -> set[Variable]:
    """What `roots` depend on by some path that enters no branch."""

    def unknown(variables: Iterable[Variable]) -> list[Variable]:
        return [x for x in variables if x not in known]

    return reachable(unknown(roots), lambda x: unknown(x.inputs[:1] if isinstance(x.op, IfElse) else x.inputs))


def eager_part(roots: Sequence[Variable], known: Iterable[Variable] = ()) -> set[Variable]:
    """What is needed whichever branches are taken, and what is `known` already."""
    eager = set(known)
    sides: dict[Variable, tuple[list[Variable], list[Variable]]] = defaultdict(lambda: ([], []))
    found = _surely_needed(roots, eager)
    while found:
        eager |= found
        conditionals = [x for x in found if isinstance(x.op, IfElse)]
        for x in conditionals:
            for side, value in zip(sides[x.inputs[0]], x.inputs[1:]):
                side.append(value)
        found = set()
        for condition in {x.inputs[0] for x in conditionals}:
            found |= _surely_needed(sides[condition][0], eager) & _surely_needed(sides[condition][1], eager)
    return eager


def levels_of(order: Sequence[Variable], eager: Container[Variable]) -> dict[Variable, int]:
    """The most eager conditionals on any path to each variable."""
    levels: dict[Variable, int] = {}
    for x in order:
        levels[x] = max((levels[source] for source in x.inputs), default=0) + (x in eager and isinstance(x.op, IfElse))
    return levels

"""Under which branches each value of a graph is needed.

ifelse(a, ifelse(b, x, y), y)  ->  x under (a, b); y under (a, not b) or (not a)
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from symdl.control.conditions import Branches, simplest
from symdl.control.nesting import check_levels
from symdl.graph import Variable, reachable, toposort
from symdl.graph import primitives as P


def is_costly(x: Variable) -> bool:
    """The rest is cheap to compute again, and the rules for stability have to see all of a formula."""
    return isinstance(x.op, P.IfElse | P.ControlFlow | P.PythonCall | P.Contract | P.Correlate)


class Needs:
    """A value is needed if any of its `ways` is taken. Some may `also` be wanted where nothing reads them."""

    def __init__(self, roots: Sequence[Variable], also: Mapping[Variable, Branches]) -> None:
        self.ways: dict[Variable, list[Branches]] = {}
        arriving = defaultdict(list, {x: [way] for x, way in also.items()} | {x: [()] for x in roots})
        for x in reversed(toposort(roots)):
            if x.op is not None and x in arriving:
                self.ways[x] = self._joined(x, simplest(arriving.pop(x)))
                for source, own in self._passed_on(x):
                    arriving[source] += own
        # An operation makes all its results at once.
        self.ways |= {x: self.ways[x.inputs[0]] for x in self.ways if isinstance(x.op, P.Item)}

    def _joined(self, x: Variable, ways: list[Branches]) -> list[Branches]:
        return ways

    def _passed_on(self, x: Variable) -> list[tuple[Variable, list[Branches]]]:
        ways = self.ways[x]
        if not isinstance(x.op, P.IfElse):
            return [(source, ways) for source in x.inputs]
        check_levels(1 + max(map(len, ways)))
        condition, then, otherwise = x.inputs
        if_true, if_false = ([(*way, (condition, side)) for way in ways] for side in (True, False))
        return [(condition, ways), (then, if_true), (otherwise, if_false)]


def surely_needed(roots: Sequence[Variable]) -> set[Variable]:
    """What `roots` depend on by some path that enters no branch."""
    return reachable(roots, lambda x: x.inputs[:1] if isinstance(x.op, P.IfElse) else x.inputs)

"""Computes once what branches on different conditions need.

    ifelse(a, f(x @ w), 0), ifelse(b, g(x @ w), 0)  ->  y = ifelse(a | b, x @ w, undefined); ifelse(a, f(y), 0), ...

Otherwise each branch gets a copy, and the gradient of n blocks that may be skipped has n copies of them all.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from symdl.control.conditions import Branches, any_of, common_prefix, within
from symdl.control.needs import Needs, is_costly, surely_needed
from symdl.errors import in_pass
from symdl.graph import Variable, toposort
from symdl.graph import primitives as P


class Undefined(Variable):
    """Stands for a value where nothing reads it."""


class _Guard(NamedTuple):
    """A value is kept under the branches `around`, and computed if those `inside` are taken too."""

    around: Branches = ()
    inside: Branches = ()


def _ranks(roots: Sequence[Variable]) -> dict[Variable, int]:
    """The most costly operations inside branches on any path to each variable. None depends on one of higher rank."""
    eager = surely_needed(roots)
    ranks: dict[Variable, int] = {}
    for x in toposort(roots):
        ranks[x] = max(map(ranks.__getitem__, x.inputs), default=0) + (is_costly(x) and x not in eager)
    return ranks


class _CommonWork(Needs):
    """Gives each costly value one way, and finds the conditionals that those around them have decided."""

    def __init__(self, roots: Sequence[Variable]) -> None:
        self._ranks = _ranks(roots)
        self._unions: dict[frozenset[Branches], Branches] = {}
        self._guards: dict[Variable, _Guard] = {}
        self.decided: dict[Variable, Variable] = {}
        super().__init__(roots, {})

    def _joined(self, x: Variable, ways: list[Branches]) -> list[Branches]:
        if len(ways) == 1 or not is_costly(x):
            return ways
        rank = max(self._ranks[condition] for way in ways for condition, _ in way)
        if rank >= self._ranks[x]:  # a condition may itself need the value
            return ways
        if (key := frozenset(ways)) not in self._unions:
            tests = list(map(set, ways))
            widest = [way for way, own in zip(ways, tests) if not any(own > other for other in tests)]
            with in_pass(x.origin):
                self._unions[key] = any_of(widest)
            self._ranks.setdefault(self._unions[key][-1][0], rank)
        around, way = common_prefix(ways), self._unions[key]
        self._guards[x] = _Guard(around, way[len(around) :])
        return [way]

    def _passed_on(self, x: Variable) -> list[tuple[Variable, list[Branches]]]:
        if isinstance(x.op, P.IfElse):
            known = {dict(way).get(x.inputs[0]) for way in self.ways[x]}
            if known in ({True}, {False}):
                self.decided[x] = x.inputs[1] if True in known else x.inputs[2]
                return [(self.decided[x], self.ways[x])]
        return super()._passed_on(x)

    def guard(self, x: Variable) -> _Guard:
        """That of an operation with several results goes around each of those."""
        operation = P.operation_of(x)
        return _Guard() if x.dtype == "tuple" else self._guards.get(operation, _Guard())

    def sources(self, x: Variable) -> Sequence[Variable]:
        conditions = [condition for way in self.guard(x) for condition, _ in way]
        return [*conditions, self.decided[x]] if x in self.decided else [*conditions, *x.inputs]


def with_common_work(roots: Sequence[Variable]) -> tuple[list[Variable], Needs]:
    work = _CommonWork(roots)
    done: dict[Variable, Variable] = {}
    kept: dict[Variable, Branches] = {}
    for x in toposort(roots, sources=work.sources):
        done[x] = done[work.decided[x]] if x in work.decided else x.with_inputs([done[y] for y in x.inputs])
        around, inside = (tuple((done[test], is_true) for test, is_true in way) for way in work.guard(x))
        if inside:
            with in_pass(x.origin):
                done[x] = within(inside, done[x], Undefined(x.type))
            kept[done[x]] = around
    roots = [done[root] for root in roots]
    return roots, Needs(roots, kept)

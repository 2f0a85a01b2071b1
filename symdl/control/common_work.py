"""Computes once what several branches need, where no path outside the branches does.

    ifelse(a, f(x @ w), 0), ifelse(b, g(x @ w), 0)  ->  y = ifelse(a | b, x @ w, 0); ifelse(a, f(y), 0), ...

Otherwise each branch gets a copy, and the gradient of n blocks that may be skipped has n copies of them all.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from symdl import tensor as T
from symdl.analysis.shapes import Shapes, are_harmless, is_given_extent
from symdl.control.needs import eager_part, levels_of
from symdl.errors import built_at
from symdl.graph import Constant, Variable, toposort
from symdl.graph import primitives as P
from symdl.tensor.layout import index_constant

_MOST_COPIES = 2  # as in a branch and its gradient. A conditional of its own would take more code


class _Branch(NamedTuple):
    """One side of the conditionals that run together."""

    condition: Variable
    is_true: bool
    level: int


def _is_costly(x: Variable) -> bool:
    """The rest is cheap to repeat, and the rules for stability have to see all of a formula."""
    source = x.inputs[0] if isinstance(x.op, P.Item) else x
    return x.dtype != "tuple" and isinstance(source.op, P.IfElse | P.Contract | P.Correlate | P.Loop)


def _common(order: Sequence[Variable], eager: set[Variable]) -> dict[Variable, tuple[_Branch, ...]]:
    """The costly values that are needed exactly when one of several branches is taken, each with those branches."""
    levels = levels_of(order, eager)
    sides: dict[_Branch, list[Variable]] = defaultdict(list)
    for x in order:
        if x in eager and isinstance(x.op, P.IfElse):
            for value, is_true in zip(x.inputs[1:], (True, False)):
                sides[_Branch(x.inputs[0], is_true, levels[x])].append(value)
    users: dict[Variable, list[_Branch]] = defaultdict(list)
    for branch, values in sides.items():
        for x in filter(_is_costly, toposort(values, eager)):
            users[x].append(branch)
    common = {x: tuple(own) for x, own in users.items() if len(own) > _MOST_COPIES}
    for branch in {branch for own in common.values() for branch in own}:
        surely = eager_part(sides[branch], eager)
        common = {x: own for x, own in common.items() if x in surely or branch not in own}
    # A condition may itself need the result of one of the branches.
    return {x: own for x, own in common.items() if max(levels[b.condition] for b in own) < min(b.level for b in own)}


def _any_taken(groups: Sequence[tuple[_Branch, ...]]) -> dict[tuple[_Branch, ...], Variable]:
    """For each group of branches, whether one is taken. It builds on a smaller group's, or they would be quadratic."""
    taken: dict[tuple[_Branch, ...], Variable] = {}
    for group in sorted(dict.fromkeys(groups), key=len):
        within = next(filter(set(group).issuperset, reversed(taken)), ())
        others = dict.fromkeys((b.condition, b.is_true) for b in group if b not in within)
        tests = [condition if is_true else ~condition for condition, is_true in others]
        taken[group] = functools.reduce(T.or_, [taken[within], *tests] if within else tests)
    return taken


def _blank(x: Variable, shapes: Shapes) -> Variable:
    """What stands for `x` where nothing reads it. With the same extents, the code that does read it knows them."""
    lengths = []
    for n in shapes[x]:
        inputs = toposort([n], sources=lambda y: () if is_given_extent(y) else y.inputs)
        is_known = are_harmless([n]) and all(y.op or isinstance(y, Constant) for y in inputs)
        lengths.append(n if is_given_extent(n) else T.maximum(n, 0) if is_known else index_constant(0))
    return T.patternbroadcast(T.zeros(lengths, x.dtype), x.broadcastable)


def with_common_work(roots: Sequence[Variable], order: Sequence[Variable], eager: set[Variable]) -> list[Variable]:
    """`roots`, followed by the values that their branches now share."""
    if not (common := _common(order, eager)):
        return list(roots)
    taken, shapes = _any_taken(list(common.values())), Shapes()
    done: dict[Variable, Variable] = {}
    for x in toposort(roots, sources=lambda x: [taken[common[x]], *x.inputs] if x in common else x.inputs):
        done[x] = x.with_inputs([done[source] for source in x.inputs])
        if x in common:
            with built_at(x.origin):
                done[x] = P.IfElse()(done[taken[common[x]]], done[x], _blank(done[x], shapes))
    return [done[x] for x in (*roots, *common)]

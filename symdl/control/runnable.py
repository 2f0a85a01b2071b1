"""Makes a graph ready to run: `IfElse` nodes become `Cond`s, and the bodies of those and of loops get their checks.

    ifelse(c, tanh(x @ w), x) * 2  ->  Cond(c, then: tanh(x @ w), otherwise: x) * 2

What only one side needs moves into it. A costly value that a later branch on the same condition needs too, as a
gradient does, is one more result of the first.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from symdl.analysis.checks import collect_checks, same_shape
from symdl.analysis.shapes import Shapes, is_opaque
from symdl.control.common_work import Undefined, with_common_work
from symdl.control.conditions import Branches
from symdl.control.needs import is_costly
from symdl.control.nesting import check_levels
from symdl.control.recomputing import with_recomputed
from symdl.errors import in_pass
from symdl.graph import Variable, depending_on, reachable, toposort
from symdl.graph import primitives as P
from symdl.graph.walks import forgetting
from symdl.rewrite.engine import RULES, Rewriter
from symdl.rewrite.structure import overridden_value
from symdl.tensor.layout import extents


def _without_needless_operands(roots: Sequence[Variable]) -> list[Variable]:
    """Reads extents off the inputs wherever the tensor that they belong to may never be computed."""
    order = toposort(roots)
    after_branches = depending_on((x for x in order if isinstance(x.op, P.IfElse)), order)

    def surely_needed_by(x: Variable) -> Sequence[Variable]:
        if isinstance(x.op, P.Size) and x in after_branches:
            return ()
        return x.inputs[:1] if isinstance(x.op, P.IfElse) else x.inputs

    eager, shapes = reachable(roots, surely_needed_by), Shapes()
    resolved: dict[Variable, Variable] = {}

    def sources(x: Variable) -> Sequence[Variable]:
        if isinstance(x.op, P.Size) and not is_opaque(x.inputs[0]) and not (x in eager and x.inputs[0] in eager):
            resolved[x] = shapes.resolve(x)
            return [resolved[x]]
        return x.inputs

    done: dict[Variable, Variable] = {}
    for x in toposort(roots, sources=sources):
        done[x] = done[resolved[x]] if x in resolved else x.with_inputs([done[source] for source in x.inputs])
    return [done[root] for root in roots]


@dataclass
class _Side:
    values: list[Variable]  # one for each conditional
    exports: dict[Variable, None] = field(default_factory=dict)  # what later branches take from it


class _Builder:
    """Makes one graph, or one body of a loop, that lies `level` loops and branches deep."""

    def __init__(self, needs: Mapping[Variable, list[Branches]], level: int) -> None:
        self._needs, self._level = needs, level
        self._loops: dict[P.Loop, P.Loop] = {}
        self.done: dict[Variable, Variable] = {}  # what the scopes around have computed, by its old and its new form

    def _define(self, old: Variable, new: Variable) -> None:
        self.done[old] = self.done[new] = new

    def copy(self, x: Variable, path: Branches = ()) -> None:
        new = x.with_inputs([self.done[source] for source in x.inputs])
        if isinstance(x.op, P.Loop):
            if x.op not in self._loops:
                self._loops[x.op] = _runnable_loop(x.op, self._level + len(path) + 1)
            new = new.recomputed(new.inputs)
            new.op = self._loops[x.op]
        self._define(x, new)

    def scope(self, roots: Sequence[Variable], path: Branches) -> None:
        """Computes what `roots` need under the branches of `path`. Those that lie deeper come out of their branches."""
        order = toposort(roots, self.done)
        eager = {x for x in order if x.op is None or path in set(self._needs[x])}
        levels: dict[Variable, int] = {}  # conditionals of one level do not need one another
        plain: dict[int, list[Variable]] = defaultdict(list)
        groups: dict[int, dict[Variable, list[Variable]]] = defaultdict(lambda: defaultdict(list))
        for x in order:
            levels[x] = max((levels.get(source, 0) for source in x.inputs), default=0)
            if x in eager and isinstance(x.op, P.IfElse):
                levels[x] += 1
                groups[levels[x]][x.inputs[0]].append(x)
            elif x in eager:
                plain[levels[x]].append(x)
        sides = {
            group[0]: [_Side([x.inputs[n] for x in group]) for n in (1, 2)]
            for level in sorted(groups)
            for group in groups[level].values()
        }
        self._find_exports([side for pair in sides.values() for side in pair], roots, eager)
        for level in sorted({*plain, *groups}):
            for group in groups[level].values():
                with in_pass(group[0].origin):
                    self._cond(group, sides[group[0]], path)
            for x in plain[level]:
                self.copy(x, path)

    def _find_exports(self, sides: Sequence[_Side], roots: Sequence[Variable], eager: set[Variable]) -> None:
        """A costly value that is needed under one path of branches belongs to the first side that needs it."""
        owners: dict[Variable, _Side] = {}

        def is_exported(x: Variable) -> bool:
            owner = owners.get(P.operation_of(x))
            if owner is not None:
                owner.exports[x] = None
            return owner is not None

        for side in sides:
            inside = toposort(side.values, eager, lambda x: () if x in self.done or is_exported(x) else x.inputs)
            for x in inside:
                if is_costly(x) and x not in self.done and len(self._needs[x]) == 1:
                    owners.setdefault(x, side)
        for x in roots:
            is_exported(x)

    def _cond(self, group: Sequence[Variable], sides: Sequence[_Side], path: Branches) -> None:
        test = group[0].inputs[0]
        check_levels(self._level + len(path) + 1)
        results, bodies, slots = list(group), [], []
        for side, is_true in zip(sides, (True, False)):
            own = {n: x for n, x in enumerate(side.values) if not isinstance(x, Undefined)}
            own |= dict(enumerate(side.exports, len(results)))
            results += side.exports
            with forgetting(self.done):
                self.scope(list(own.values()), (*path, (test, is_true)))
                values = tuple(self.done[x] for x in own.values())
            checks = tuple(collect_checks(values, self.done))
            bodies.append(P.Body((), values, checks, tuple(check.condition for check in checks)))
            slots.append(tuple(own))
        node = P.cond(self.done[test], bodies, tuple(slots), self.done)
        self._define(node, node)
        for x, item in zip(results, P.items(node)):
            item.name = x.name
            self._define(x, item)


def _runnable_loop(op: P.Loop, level: int) -> P.Loop:
    check_levels(level)
    parameters, results = op.body.parameters, runnable(op.body.results, level)
    checks = collect_checks(results)
    for old, new in zip(op.split(parameters)[1], results):
        checks += same_shape(new, extents(old), "a loop's state must keep its shape, {}")
    for y, own in zip(results[op.carries :], op.row_extents):
        wanted = [parameters[n - 1] for n in own]
        checks += same_shape(y, wanted, "a loop's output must have the same shape, {}, at each step")
    conditions = tuple(check.condition for check in checks)
    return replace(op, body=replace(op.body, results=tuple(results), checks=tuple(checks), conditions=conditions))


def runnable(roots: Sequence[Variable], level: int = 0) -> list[Variable]:
    order = toposort(roots)
    if any(isinstance(x.op, P.Barrier) for x in order):
        order = toposort(roots := with_recomputed(roots))
    if any(isinstance(x.op, P.IfElse) for x in order):
        # Afterwards, equal values may lie in different branches, and a call would need all of its arguments.
        merged = Rewriter(rule for rule in RULES if rule.change is overridden_value)(roots)
        roots, needs = with_common_work(_without_needless_operands(merged))
        builder = _Builder(needs.ways, level)
        builder.scope(roots, ())
    elif any(isinstance(x.op, P.Loop) for x in order):
        builder = _Builder({}, level)
        for x in order:
            builder.copy(x)
    else:
        return list(roots)
    return [builder.done[root] for root in roots]


def as_written(roots: Sequence[Variable]) -> list[Variable]:
    """The reverse of `runnable`, for a graph that users may transform or store."""

    def chosen_from(x: Variable) -> list[Variable]:
        branch = x.inputs[0]
        assert isinstance(x.op, P.Item) and isinstance(branch.op, P.Cond)
        sides = [results[x.op.index] for results in map(branch.op.results_of, (0, 1)) if x.op.index in results]
        return [branch.inputs[0], *sides] if len(sides) == 2 else sides

    def is_chosen(x: Variable) -> bool:
        return isinstance(x.op, P.Item) and isinstance(x.inputs[0].op, P.Cond)

    done: dict[Variable, Variable] = {}
    for x in toposort(roots, sources=lambda x: chosen_from(x) if is_chosen(x) else x.inputs):
        with in_pass(x.origin):
            if is_chosen(x):
                sources = [done[source] for source in chosen_from(x)]
                done[x] = P.IfElse()(*sources) if len(sources) > 1 else sources[0]
            elif isinstance(x.op, P.Loop):
                body = P.Body(x.op.body.parameters, tuple(as_written(x.op.body.results)))
                done[x] = replace(x.op, body=body)(*(done[source] for source in x.inputs))
            else:
                done[x] = x.with_inputs([done[source] for source in x.inputs])
    return [done[root] for root in roots]

"""The walk behind `vectorize`, which puts a loop over the examples around just what cannot be batched.

    tanh(my_op(W @ v))  ->  tanh(map(my_op, vs @ W.T))

A value whose shape may depend on the example is ragged. It has no stack, so its readers join its loop.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from symdl.analysis.shapes import Shapes
from symdl.control.conditions import Branches
from symdl.control.loops import loop, row_of
from symdl.control.needs import Needs, surely_needed
from symdl.errors import in_pass
from symdl.graph import Variable, depending_on, reachable, replace, toposort
from symdl.graph import primitives as P
from symdl.rewrite import stabilize
from symdl.tensor.constants import constant_value
from symdl.tensor.external import Batched
from symdl.tensor.layout import extents

# From a node and its inputs, of which some vary, to its value or to each of its results.
Rule = Callable[[Variable, Sequence[Batched]], Batched | list[Batched]]
# For values that must have one shape, or the call fails: the extent that each axis must have, or None for its own.
Pinned = Mapping[Variable, Sequence[Variable | None]]


class NeedsLoop(Exception):
    """The examples may differ in the shape of this node or in what it runs, or it has no batching rule."""


class _Walk:
    """Batches what it can. A node that is `looped` and not `ragged` gets a placeholder for its stack."""

    def __init__(
        self, roots: Sequence[Variable], given: Mapping[Variable, Batched], rule: Rule, pinned: Pinned
    ) -> None:
        self.done, self.pinned, self._rule = dict(given), pinned, rule
        self.looped: set[Variable] = set()
        self.ragged: set[Variable] = set()
        self.placeholders: dict[Variable, Variable] = {}
        self._seen, self._items = set(given), dict[Variable, list[Batched]]()
        # `givens` may yet replace what the examples share, so no shape is looked for behind that.
        self._shared: set[Variable] = set()
        self._shapes = Shapes(self._shared)
        self._visit(roots)

    def _visit(self, roots: Sequence[Variable]) -> None:
        for node in toposort(roots, self._seen):
            self._seen.add(node)
            with in_pass(node.origin):
                try:
                    value = self._batched(node)
                except NeedsLoop:
                    self._put_in_loop(node)
                    continue
            if isinstance(value, list):
                self._items[node] = value
            else:
                self.done[node] = value
                if not value.varies:
                    self._shared.add(node)

    def _batched(self, node: Variable) -> Batched | list[Batched]:
        if isinstance(node.op, P.Item) and node.inputs[0] in self._items:
            return self._items[node.inputs[0]][node.op.index]
        if not self.ragged.isdisjoint(node.inputs):
            if not (isinstance(node.op, P.Size) and self._is_uniform(length := self._shapes.resolve(node))):
                raise NeedsLoop
            self._visit([length])
            return self.done[length]
        inputs = [self.done[x] for x in node.inputs]
        if any(value.varies for value in inputs):
            return self._rule(node, inputs)
        return Batched(node.with_inputs([value.x for value in inputs]), False)

    def _is_uniform(self, length: Variable) -> bool:
        """Whether an extent is the same for all examples."""

        def sources(x: Variable) -> Sequence[Variable]:
            is_extent_of_stack = isinstance(x.op, P.Size) and x.inputs[0] in self.done
            return () if is_extent_of_stack or x in self.done or x in self.ragged else x.inputs

        return not any(
            x in self.ragged or (x in self.done and self.done[x].varies) for x in reachable([length], sources)
        )

    def _put_in_loop(self, node: Variable) -> None:
        self.looped.add(node)
        if node in self.pinned or (node.dtype != "tuple" and all(map(self._is_uniform, self._shapes[node]))):
            self.placeholders[node] = node.type.clone(broadcastable=(False, *node.broadcastable)).placeholder()
            self.done[node] = Batched(self.placeholders[node], True)
        else:
            self.ragged.add(node)

    def _matched_extents(self, node: Variable) -> list[list[Variable]]:
        """Groups of its operands' extents that must be equal."""
        by_label: dict[int, list[Variable]] = defaultdict(list)
        for position, x in enumerate(node.inputs if isinstance(node.op, P.Map | P.Contract) else ()):
            labels = (node.op.left, node.op.right)[position] if isinstance(node.op, P.Contract) else range(x.ndim)
            for label, length, is_stretched in zip(labels, self._shapes[x], x.broadcastable):
                if not is_stretched:
                    by_label[label].append(length)
        return list(by_label.values())

    def found_pinned(self, roots: Sequence[Variable]) -> Pinned:
        """The ragged values that cannot differ in shape after all, as in `W @ my_op(v)`, or as a result cannot."""
        needed, order = surely_needed(roots), toposort(roots)
        wanted: dict[Variable, Variable | None] = {n: None for root in roots for n in self._shapes[root]}
        for node in (x for x in reversed(order) if x in self.looped and x in needed):
            for group in self._matched_extents(node):
                if known := [n for n in group if self._is_uniform(n) and self.looped.isdisjoint(toposort([n]))]:
                    self._visit(known[:1])
                    wanted |= dict.fromkeys(group, self.done[known[0]].x)
                elif pinned := [n for n in group if n in wanted]:
                    wanted |= dict.fromkeys(group, wanted[pinned[0]])
        shapes = {x: self._shapes[x] for x in order if x in self.ragged and x.ndim}
        return {
            x: [wanted.get(n) for n in shape]
            for x, shape in shapes.items()
            if all(n in wanted or self._is_uniform(n) for n in shape)
        }


def _with_extents(x: Variable, wanted: Sequence[Variable | None]) -> Variable:
    """So that its loop knows them without a trial. One axis at a time, each is checked."""
    for axis, length in enumerate(wanted):
        if length is not None:
            x = P.Reshape(x.broadcastable)(x, *extents(x)[:axis], length, *extents(x)[axis + 1 :])
    return x


def _covers(ways: Sequence[Branches], others: Sequence[Branches]) -> bool:
    """Whether one of the `ways` is taken whenever one of the `others` is."""
    return all(any(other[: len(way)] == way for way in ways) for other in others)


class _Loops:
    """Makes the loops that a walk's placeholders stand for."""

    def __init__(self, walk: _Walk, roots: Sequence[Variable], rows: Sequence[Variable], size: Variable) -> None:
        self._walk, self._size = walk, size
        self._order, self._ways = toposort(roots), Needs(roots, {}).ways
        self._dependent = depending_on(rows, self._order)
        self._readers: dict[Variable, list[Variable]] = defaultdict(list)
        for node in self._order:
            for x in node.inputs:
                self._readers[x].append(node)
        self._partners: dict[Variable, list[Variable]] = defaultdict(list)
        for a, b in self._pairs_in_one_loop():
            self._partners[a].append(b)
            self._partners[b].append(a)

    def _pairs_in_one_loop(self) -> list[tuple[Variable, Variable]]:
        """A ragged value and its reader; and choices on one condition, of which neither needs the other's result."""
        pairs, levels, choices = [], dict[Variable, int](), dict[tuple[Variable, int], Variable]()
        for node in self._order:
            levels[node] = max((levels[x] for x in node.inputs), default=0)
            if node in self._walk.looped:
                pairs += [(x, node) for x in node.inputs if x in self._walk.ragged]
                if isinstance(node.op, P.IfElse):
                    levels[node] += 1
                    pairs.append((choices.setdefault((node.inputs[0], levels[node]), node), node))
        return pairs

    def _region(self, node: Variable) -> set[Variable]:
        """A node's partners, theirs in turn, and all that lies between any two: its strongly connected component."""
        later = reachable([node], lambda x: [*self._readers[x], *self._partners[x]])
        return reachable([node], lambda x: [y for y in (*x.inputs, *self._partners[x]) if y in later])

    def _loop(self, node: Variable) -> dict[Variable, Variable]:
        """The stacks of `node`, and of the others that its loop makes. What only a branch needs stays inside."""
        walk, region, ways = self._walk, self._region(node), self._ways[node]
        results = [x for x in self._order if x in region and x in walk.placeholders and self._ways[x] == ways]

        def is_inside(x: Variable) -> bool:
            if x in region or x not in walk.done:
                return True
            return x.op is not None and x in self._dependent and not _covers(self._ways[x], ways)

        body = toposort(results, sources=lambda x: x.inputs if is_inside(x) else ())
        outside = {x: walk.done[x] for x in body if not is_inside(x)}
        seen = {x: row_of(value.x) if value.varies else value.x for x, value in outside.items()}
        rows = {seen[x]: value.x for x, value in outside.items() if value.varies}
        outputs = [_with_extents(y, walk.pinned.get(x, ())) for x, y in zip(results, replace(results, seen))]
        stacks = loop(self._size, rows, [], outputs).outputs
        return {walk.placeholders[x]: stack for x, stack in zip(results, stacks)}

    def filled_in(self, values: Sequence[Batched]) -> list[Batched]:
        """`values` with loops in place of the placeholders. A loop that none of them needs is never made."""
        nodes = {placeholder: node for node, placeholder in self._walk.placeholders.items()}
        stacks: dict[Variable, Variable] = {}

        def sources(x: Variable) -> Sequence[Variable]:
            if x in nodes and x not in stacks:
                with in_pass(nodes[x].origin):
                    stacks.update(self._loop(nodes[x]))
            return [stacks[x]] if x in nodes else x.inputs

        filled: dict[Variable, Variable] = {}
        for x in toposort([value.x for value in values], sources=sources):
            filled[x] = filled[stacks[x]] if x in nodes else x.with_inputs([filled[y] for y in x.inputs])
        return [Batched(filled[value.x], value.varies) for value in values]


def _stabilized(roots: Sequence[Variable], rows: Sequence[Variable]) -> list[Variable]:
    """The rules for stability cannot see across the edge of a loop, so they go first, on what depends on `rows`."""
    order = toposort(roots)
    dependent = depending_on(rows, order)
    read = {x for node in order if node in dependent for x in node.inputs}.union(roots)
    shared = [x for x in order if x in read and x not in dependent and x.op and constant_value(x) is None]
    stable, _ = stabilize(roots, shared)
    return replace([stable[root] for root in roots], {stable[x]: x for x in shared})


def batched(roots: Sequence[Variable], given: Mapping[Variable, Batched], size: Variable, rule: Rule) -> list[Batched]:
    """`roots` for `size` examples, given the values of some inputs."""
    walk = _Walk(roots, given, rule, {})
    if not walk.looped:
        return [walk.done[root] for root in roots]
    rows = [x for x, value in given.items() if value.varies]
    roots = _stabilized(roots, rows)
    walk = _Walk(roots, given, rule, _Walk(roots, given, rule, {}).found_pinned(roots))
    return _Loops(walk, roots, rows, size).filled_in([walk.done[root] for root in roots])

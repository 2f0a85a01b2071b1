"""Loop fusion, by list scheduling: orders stages and fuses their loops.

    for i: t[i] = exp(x[i])
    for i: s[] += t[i]        ->   for i: s[] += exp(x[i])

Two stages share a loop when the reader wants, in each iteration, only what the writer made in
that iteration. Applying this again inside the shared loop gives row kernels such as softmax, and
a buffer that no other kernel reads shrinks to the part that one iteration needs.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.nests import Loop, Nest, leaves, map_stages, nested
from symdl.codegen.ir.program import Dataflow, Program, Step, buffers_of
from symdl.codegen.ir.stages import Buffer, Stage, offset_of, padded

_KERNEL_COST = 600  # bounds a kernel, because C compilers are superlinear in function size
_SHORT = 16  # this many iterations may move inside a longer loop without harm to locality
_MOST_SIBLINGS = 32

# For each member of a group, the axes of its own that the group's shared loops run over.
Group = dict[Stage, tuple[Expr, ...]]
# For each stage, the index of the loop that runs over each of its axes, as far as loops have been chosen.
Indices = dict[Stage, dict[Expr, Expr]]
# Whether a target gains if a stage joins a kernel's group, along these axes.
Welcome = Callable[[Stage, tuple[Expr, ...], Group], bool]


def memory_order(stage: Stage, free: Sequence[Expr]) -> list[Expr]:
    """Axes from the largest stride to the smallest, in the access that covers most of them."""
    if len(free) < 2:
        return list(free)
    offsets = [offset_of(access) for access in (stage.target, *stage.loads)]
    widest = max(offsets, key=lambda offset: len(offset.symbols.intersection(free)))

    def distance(var: Expr) -> float:
        step = E.stride(widest, var)
        return float("inf") if step is None or step is E.ZERO else max(E.estimate(step), E.estimate(-step))

    return sorted(free, key=distance, reverse=True)


class _Scheduler:
    """Splits stages into groups that share their next loop, in an order that their data allows."""

    def __init__(self, stages: Indices, last: Container[Stage] = (), welcomes: Welcome | None = None) -> None:
        self.last, self.welcomes = last, welcomes
        self.free = {stage: [var for var in stage.domain if var not in bound] for stage, bound in stages.items()}
        self.topics = {stage: self._topics(stage) for stage in stages}
        self.position = {stage: n for n, stage in enumerate(stages)}
        self.writer = {stage.out: stage for stage in stages if not stage.is_piece}
        self.needs = {s: [self.writer[b] for b in s.reads if b in self.writer] for s in stages}
        # Pieces never share a loop with their readers. A loop's store of its next state comes after them, unread.
        self.pieces: dict[Buffer, list[Stage]] = defaultdict(list)
        self.awaited: Counter[Stage] = Counter()  # how many buffers in pieces each stage still waits for
        self.waiters: dict[Stage, list[Stage]] = defaultdict(list)  # by the last piece that they wait for
        for stage in () if any(stages.values()) else stages:
            for buffer in filter(self.pieces.get, stage.reads):
                self.awaited[stage] += 1
                self.waiters[self.pieces[buffer][-1]].append(stage)
            if stage.is_piece:
                self.pieces[stage.out].append(stage)
        self.filled: Counter[Buffer] = Counter()  # how many of its first pieces are done
        self.readers: dict[Stage, list[Stage]] = defaultdict(list)
        for stage in stages:
            for need in self.needs[stage]:
                self.readers[need].append(stage)
        self.done: set[Stage] = set()
        self.queue: list[tuple[bool, int, int, Stage]] = []
        self.ready: dict[Buffer | None, dict[Stage, None]] = defaultdict(dict)
        self._next_loops: dict[Stage, list[tuple[Expr, ...]]] = {}
        for stage in stages:
            self._offer(stage)

    def _topics(self, stage: Stage) -> list[Buffer | None]:
        """What makes stages worth fusing though neither feeds the other: shared data, or no loop."""
        free = self.free[stage]
        return [load.param for load in stage.loads if not load.symbols.isdisjoint(free)] if free else [None]

    def _offer(self, stage: Stage) -> None:
        if stage not in self.done and not self.awaited[stage] and all(need in self.done for need in self.needs[stage]):
            # Small stages go first, so that a large loop finds all that it could absorb ready.
            heapq.heappush(self.queue, (stage in self.last, stage.work, self.position[stage], stage))
            for topic in self.topics[stage]:
                self.ready[topic][stage] = None

    def next_loops(self, stage: Stage) -> list[tuple[Expr, ...]]:
        """Each axis that could be this stage's next loop, or none if it has no axis left."""
        if stage not in self._next_loops:
            found: list[tuple[Expr, ...]] = []
            outside = 1
            for var in memory_order(stage, self.free[stage]):
                if outside <= _SHORT:
                    found.append((var,))
                outside *= E.estimate(stage.domain[var])
            self._next_loops[stage] = found or [()]
        return self._next_loops[stage]

    def _fits(self, stage: Stage, own: tuple[Expr, ...], group: Group) -> bool:
        for load in stage.loads:
            writer = self.writer.get(load.param)
            if writer is None or writer not in group:
                continue
            if own and len(load.args) != len(writer.target.args):
                return False
            asked_for = dict(zip(writer.target.args, load.args))
            if any(asked_for.get(theirs) is not ours for theirs, ours in zip(group[writer], own)):
                return False
        return True

    def _join(self, stage: Stage, seed: Stage, group: Group) -> tuple[Expr, ...] | None:
        """The axes along which `stage` can join `group`."""
        extents = [seed.domain[var] for var in group[seed]]
        if stage.kind in ("write", "scan", "product") or self.awaited[stage]:
            return None
        if seed.kind == "product":
            fed = any(need in group for need in self.needs[stage])
            own_axes = dict(zip((var for var in seed.target.args if var in seed.domain), stage.domain))
            is_alike = len(stage.domain) == len(extents) and stage.kind == "map"
            options = [tuple(own_axes[var] for var in group[seed])] if is_alike and fed else []
        else:
            options = self.next_loops(stage)
        for own in options:
            if [stage.domain[var] for var in own] == extents and self._fits(stage, own, group):
                return own if self.welcomes is None or self.welcomes(stage, own, group) else None
        return None

    def _grow(self, seed: Stage, own: tuple[Expr, ...]) -> Group:
        group: Group = {seed: own}
        members, cost = [seed], seed.value.cost
        for member in members:
            candidates = list(self.readers[member])
            for topic in self.topics[member]:
                siblings = islice(self.ready[topic], _MOST_SIBLINGS)
                candidates += [s for s in siblings if topic is None or (s in self.last) == (seed in self.last)]
            for stage in candidates:
                if stage in group or cost + stage.value.cost > _KERNEL_COST:
                    continue
                if any(need not in self.done and need not in group for need in self.needs[stage]):
                    continue
                if (joined := self._join(stage, seed, group)) is not None:
                    group[stage] = joined
                    members.append(stage)
                    cost += stage.value.cost + 1
        return group

    def _best_group(self, seed: Stage) -> Group:
        if seed.kind in ("write", "scan"):
            return {seed: tuple(seed.domain)}
        if seed.kind == "product":
            return self._grow(
                seed, tuple(var for var in (seed.target.args[n] for n in seed.out.order) if var in seed.domain)
            )
        groups = [self._grow(seed, own) for own in self.next_loops(seed)]
        return max(groups, key=lambda group: (sum(stage.work for stage in group), seed.reduced.isdisjoint(group[seed])))

    def _released_by(self, stage: Stage) -> Iterator[Stage]:
        yield from self.readers[stage]
        pieces = self.pieces.get(stage.out, [])
        while (n := self.filled[stage.out]) < len(pieces) and pieces[n] in self.done:
            self.filled[stage.out] += 1
            self.awaited.subtract(self.waiters[pieces[n]])
            yield from self.waiters[pieces[n]]

    def groups(self) -> Iterator[Group]:
        while self.queue:
            seed = self.queue[0][-1]
            if seed in self.done:
                heapq.heappop(self.queue)
                continue
            if seed.base:  # its readers go first, so that the write may be in place
                seed = next((stage for stage in self.ready[seed.base] if stage.base is None), seed)
            group = self._best_group(seed)
            self.done.update(group)
            for stage in group:
                for topic in self.topics[stage]:
                    self.ready[topic].pop(stage, None)
            for stage in dict.fromkeys([reader for member in group for reader in self._released_by(member)]):
                self._offer(stage)
            yield group


def _forwarded(run: Sequence[Stage]) -> Iterator[Stage]:
    """Hands each mapped value straight to the later stages of its run."""
    values: dict[Buffer, Expr] = {}
    for stage in run:
        if not values.keys().isdisjoint(stage.reads):
            stage = stage.with_loads(lambda load: values.get(load.param, load))
        if stage.kind == "map" and not stage.is_piece:
            values[stage.out] = stage.value
        yield stage


def _loops(group: Group, outside: Indices, taken: set[Expr]) -> tuple[Loop | Stage, ...]:
    """A loop runs over the seed's own axis, which spares most stages a renaming, unless another has `taken` that."""
    seed, own = next(iter(group.items()))
    shared = {E.symbol("i") if var in taken else var: seed.domain[var] for var in own}
    taken.update(own)
    indices = {stage: outside[stage] | dict(zip(axes, shared)) for stage, axes in group.items()}
    is_innermost = all(len(names) == len(stage.domain) for stage, names in indices.items()) and len(group) == 1
    if not shared or is_innermost or seed.kind in ("write", "scan", "product"):
        return nested(shared, *_forwarded([stage.renamed(names) for stage, names in indices.items()]))
    return nested(shared, *(item for part in _Scheduler(indices).groups() for item in _loops(part, indices, taken)))


def nest_of(stage: Stage) -> Nest:
    outermost: Indices = {stage: {}}
    return Nest(_loops(next(_Scheduler(outermost).groups()), outermost, set()))


def _localize(nest: Nest, private: set[Buffer]) -> Nest:
    """Turns buffers that only this nest uses into locals, without the axes of the loops around them."""
    if private.isdisjoint(stage.out for stage in nest.stages):
        return nest
    read = {buffer for stage in nest.stages for buffer in stage.reads}
    homes: dict[Buffer, tuple[Loop, ...]] = {}
    written: dict[Buffer, tuple[Expr, ...]] = {}
    for stage, path in leaves(nest.body):
        if stage.out in private and stage.out in read:
            homes[stage.out], written[stage.out] = path, stage.target.args
        for buffer in homes.keys() & stage.reads:
            homes[buffer] = tuple(a for a, b in zip(homes[buffer], path) if a is b)
    shrunk: dict[Buffer, tuple[Buffer, list[int]]] = {}
    declared: dict[Expr, list[Buffer]] = defaultdict(list)
    for buffer, home in homes.items():
        outer = {loop.var for loop in home}
        kept = [n for n in buffer.order if written[buffer][n] not in outer and written[buffer][n] is not E.ZERO]
        shape = tuple(buffer.shape[n] for n in kept)
        shrunk[buffer] = Buffer(buffer.dtype, padded(shape) if len(shape) == 1 else shape, "local"), kept
        declared[home[-1].var].append(shrunk[buffer][0])

    def shrink(load: Expr) -> Expr:
        if load.param not in shrunk:
            return load
        local, kept = shrunk[load.param]
        return local[[load.args[n] for n in kept]]

    def declare(body: Sequence[Loop | Stage]) -> tuple[Loop | Stage, ...]:
        return tuple(
            replace(item, body=declare(item.body), locals=tuple(declared[item.var])) if isinstance(item, Loop) else item
            for item in body
            if isinstance(item, Loop) or item.out not in private  # what is left of a forwarded value
        )

    def with_locals(stage: Stage) -> Stage:
        return stage if shrunk.keys().isdisjoint([stage.out, *stage.reads]) else stage.with_loads(shrink)

    return Nest(declare(map_stages(nest.body, with_locals)))


def _best_left_for_last(stages: Sequence[Stage], new_values: set[Buffer]) -> set[Stage]:
    """Stages that feed only updates. Run late, they find the old values dead and can overwrite them."""
    feeds_update, feeds_product = set(new_values), set()
    last = set()
    for stage in reversed(stages):
        if stage.out in feeds_update:
            feeds_update.update(stage.reads)
            overwrites = stage.kind in ("product", "write") or stage.out in new_values
            if overwrites and stage.out not in feeds_product:
                last.add(stage)
        if stage.kind == "product" or stage.out in feeds_product:
            feeds_product.update(stage.reads)
    return last


def fuse(flow: Dataflow, welcomes: Welcome | None = None) -> Program:
    new_values, welcomes = set(flow.updates.values()), welcomes if flow.may_fuse else lambda *_: False
    steps: list[Step] = []
    for segment in flow.segments:
        steps += segment.head
        unwritten = Counter(stage.out for stage in segment.stages)
        checks = [(check, buffers_of(check)) for check in segment.checks][::-1]
        last = _best_left_for_last(segment.stages, new_values)
        outermost: Indices = {stage: {} for stage in segment.stages}
        for group in _Scheduler(outermost, last, welcomes).groups():
            steps.append(Nest(_loops(group, outermost, set())))
            unwritten.subtract(stage.out for stage in group)
            while checks and not any(unwritten[buffer] for buffer in checks[-1][1]):
                steps.append(checks.pop()[0])
        steps += [check for check, _ in reversed(checks)]
    users: dict[Buffer, int] = defaultdict(int)
    for step in steps:
        for buffer in buffers_of(step):
            users[buffer] += 1
    private = {b for b, count in users.items() if count == 1 and b.role == "temporary"}
    private -= new_values | flow.outer | flow.kept
    return Program(
        flow.extents,
        [_localize(s, private) if isinstance(s, Nest) else s for s in steps],
        flow.results,
        flow.outer,
        flow.kept,
    )

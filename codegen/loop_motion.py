"""Moves work out of loops, where one large product does it faster than many small ones.

A value that an earlier loop computed on the same trip is kept instead of computed again, which is how
a gradient gets the forward pass's products. A product that needs no carried value is hoisted before
the loop. One that no later trip needs, such as a weight's gradient, sinks after it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from codegen import expr as E
from codegen.expr import Expr
from codegen.program import Dataflow, Let, Repeat, Require, Segment, Step, buffers_of
from codegen.stages import Buffer, Stage, by_position, loads, offset_of, pair, with_sources

_FREE_BYTES = 64 << 20  # rows may take this much memory, or else
_MOST_GROWTH = 16  # this many times what the loop's sequences and outputs take
_MOST_COMPARED_COST = 2000
_ROW = E.symbol("row")


@dataclass(frozen=True)
class _Check:
    require: Require


Item = Step | Stage | _Check


def _items(segments: Iterable[Segment]) -> list[Item]:
    return [item for s in segments for item in (*s.head, *s.stages, *map(_Check, s.checks))]


def _segments(items: Iterable[Item]) -> list[Segment]:
    segments = [Segment()]
    for item in items:
        if isinstance(item, Stage):
            segments[-1].stages.append(item)
        elif isinstance(item, _Check):
            segments[-1].checks.append(item.require)
        else:
            segments += [Segment()] * bool(segments[-1].stages or segments[-1].checks)
            segments[-1].head.append(item)
    return segments


def _addends(value: Expr) -> list[Expr]:
    return [term for arg in value.args for term in _addends(arg)] if value.op == "add" else [value]


def _is_outer(term: Expr) -> bool:
    """Whether this is an outer product, which is what a weight's gradient is for a single example."""
    if term.op != "mul" or any(factor.op != "load" for factor in term.args):
        return False
    a, b = (factor.symbols for factor in term.args)
    return bool(a - b and b - a)


class _Loop:
    """A loop whose body is plain stages. Each of their buffers may get a stack, with a row for each trip."""

    def __init__(self, step: Repeat) -> None:
        (segment,) = step.body.segments
        self.step, self.var, self.count = step, step.var, step.count
        self.stages, self.checks, self.updates = list(segment.stages), segment.checks, dict(step.body.updates)
        self.outer: set[Buffer] = set(step.body.outer)
        self.changing = {*self.updates, *(stage.out for stage in self.stages)}
        self.before: list[Item] = []
        self.after: list[Stage] = []
        self.head: list[Step] = []
        self.varying: set[Expr] = set()  # the symbols that each trip defines
        for item in segment.head:
            self._place(item)
        self.sequences = {load for s in self.stages for load in (s.target, *s.loads) if self.var in load.symbols}
        steps = [E.stride(offset_of(load), self.var) for load in self.sequences]
        has_states = any(load.param in self.changing for s in self.stages for load in self.sequences & {*s.loads})
        goes_back = not has_states and any(step is not None and E.estimate(-step) > 0 for step in steps)
        self.row = self.count - 1 - self.var if goes_back else self.var  # so that stacks lie as the sequences do
        self.stacks: dict[Buffer, Buffer] = {}
        self.filled: set[Buffer] = set()

    def _place(self, item: Let | Require) -> None:
        expr = item.value if isinstance(item, Let) else item.condition
        if expr.symbols & {self.var, *self.varying} or self.changing.intersection(buffers_of(item)) or self.is_guarded:
            self.head.append(item)
            self.varying.update([item.symbol] if isinstance(item, Let) else [])
        else:
            self.before.append(item if isinstance(item, Let) else replace(item, condition=expr | (self.count < 1)))

    @property
    def is_guarded(self) -> bool:
        """Whether a trip's accesses are safe only after a check of its own."""
        return any(isinstance(item, Require) and not item.on_data for item in self.head)

    def _is_movable(self, stage: Stage) -> bool:
        shapes = (n for buffer in (stage.out, *stage.reads) for n in buffer.shape)
        exprs = stage.value, stage.target, *stage.domain.values(), *shapes
        has_own_base = stage.base is None or stage.base in self.changing  # one from outside has no row for each trip
        return has_own_base and not self.is_guarded and all(self.varying.isdisjoint(expr.symbols) for expr in exprs)

    def _is_lasting(self, buffer: Buffer) -> bool:
        """Whether what a trip reads of a buffer is still there after the loop."""
        return buffer in self.outer and buffer not in self.updates

    def _scale(self, buffer: Buffer) -> Expr:
        """The bytes of a sequence. Of a table, which does not grow with the trips, the bytes that the trips take."""
        in_turn = (E.stride(offset_of(x), self.var) is not None for x in self.sequences if x.param is buffer)
        if self.count.symbols <= buffer.nbytes.symbols and any(in_turn):
            return buffer.nbytes
        uses = ((s, load) for s in self.stages for load in (s.target, *s.loads) if load.param is buffer)
        rows = (E.product(n for var, n in s.domain.items() if var in load.symbols) for s, load in uses)
        return max(rows, key=E.estimate, default=E.ZERO) * self.count * E.itemsize(buffer.dtype)

    def _affords(self, buffers: Iterable[Buffer]) -> bool:
        nbytes = sum((buffer.nbytes for buffer in set(buffers)), E.ZERO) * self.count
        present = sum(
            E.estimate(self._scale(buffer)) for buffer in {load.param for load in self.sequences} & self.outer
        )
        return E.at_most(nbytes, E.const(_FREE_BYTES)) or E.estimate(nbytes) <= _MOST_GROWTH * present

    def stack(self, buffer: Buffer) -> Buffer:
        if buffer not in self.stacks:
            turned = None if buffer.innermost is None else buffer.innermost + 1
            self.stacks[buffer] = Buffer(buffer.dtype, (self.count, *buffer.shape), innermost=turned)
        return self.stacks[buffer]

    def _in_stack(self, load: Expr, row: Expr) -> Expr:
        stack = self.stack(load.param)
        if len(load.args) == len(load.param.shape):
            return stack[(row, *load.args)]
        return stack[row * load.param.size + load.args[0]]

    def _forwards(self, stage: Stage, var: Expr) -> Stage:
        """With `var` for the number of the row."""
        trip = var if self.row is self.var else self.count - 1 - var
        return stage.substituted({self.var: trip})

    def _for_all_trips(self, stage: Stage, stacked: set[Buffer], sums: bool = False) -> Stage:
        var = E.symbol("trip")
        moved = self._forwards(stage, var).with_loads(lambda x: self._in_stack(x, var) if x.param in stacked else x)
        moved = replace(
            moved,
            domain={var: self.count} | stage.domain,
            reduced=stage.reduced | {var} if sums else stage.reduced,
            base=self.stack(stage.base) if stage.base in stacked else stage.base,
        )
        return moved.as_dot() if moved.combine == "dot" else moved

    def _read_stacks(self, buffers: set[Buffer]) -> None:
        """The stages that fill these buffers go, and their readers take a row of the stack instead."""
        gone = {*buffers, *map(self.stack, buffers)}
        stages = [stage for stage in self.stages if stage.out not in gone]
        copies = [self._copy(buffer, into_stack=False) for buffer in self._needed_whole if buffer in buffers]
        self.stages = copies + self._on_stacks(stages, buffers)
        self.outer.update(map(self.stack, buffers))
        self._drop_unread()

    def _on_stacks(self, stages: Sequence[Stage], buffers: set[Buffer]) -> list[Stage]:
        return [s.with_loads(lambda x: self._in_stack(x, self.row) if x.param in buffers else x) for s in stages]

    @property
    def _needed_whole(self) -> dict[Buffer, None]:
        return dict.fromkeys([*self.updates.values(), *(s.base for s in self.stages if s.base), *self._checked])

    @property
    def _checked(self) -> list[Buffer]:
        return [buffer for check in self.checks for buffer in buffers_of(check)]

    def _drop_unread(self) -> None:
        stores = (stage for stage in self.stages if stage.out in self.outer)
        self.stages = with_sources(self.stages, stores, [*self.updates.values(), *self._checked])

    def _copy(self, buffer: Buffer, into_stack: bool) -> Stage:
        stage = Stage.filling(buffer, lambda element: self._in_stack(element, self.row))
        return replace(stage, target=stage.value, value=stage.target, is_piece=True) if into_stack else stage

    def keep(self, buffer: Buffer) -> None:
        """Has each trip store a buffer in its stack."""
        if buffer not in self.filled:
            self.filled.add(buffer)
            self.outer.add(self.stack(buffer))
            self.changing.add(self.stack(buffer))
            has_pieces = any(stage.is_piece and stage.out is buffer for stage in self.stages)
            if has_pieces and buffer not in self._needed_whole:
                # Pieces fuse with no reader, so they may go straight there.
                self.stages = self._on_stacks(self.stages, {buffer})
            else:
                self.stages.append(self._copy(buffer, into_stack=True))

    def _free_stages(self) -> list[Stage]:
        """Those that need nothing from an earlier trip."""
        bound = self.changing & self.outer
        for stage in self.stages:
            if not self._is_movable(stage) or not bound.isdisjoint(stage.reads):
                bound.add(stage.out)
        return [stage for stage in self.stages if stage.out not in bound]

    def meanings(self, stages: Iterable[Stage]) -> Iterator[tuple[Stage, Hashable]]:
        """For each stage, a key that is the same in any loop whose rows would hold the same values.

        Where a map has been given a buffer differs from loop to loop, so its value is written out.
        """
        maps: dict[Buffer, Stage] = {}

        def resolved(load: Expr) -> Expr:
            source = maps.get(load.param)
            if source and len(load.args) == len(source.target.args):
                return E.substitute(source.value, dict(zip(source.target.args, load.args)))
            return load if self._is_lasting(load.param) else self._in_stack(load, _ROW)

        for stage in stages:
            if self._is_movable(stage) and not stage.is_piece and stage.kind != "write":
                value = E.rewrite(self._forwards(stage, _ROW).value, lambda x: resolved(x) if x.op == "load" else x)
                if stage.kind == "map" and value.cost < _MOST_COMPARED_COST:
                    maps[stage.out] = replace(stage, value=value)
                ranges = self.count, stage.out.shape, tuple(stage.domain.items()), frozenset(stage.reduced)
                yield stage, (value, stage.combine, stage.out.dtype, stage.out.innermost, stage.target.args, ranges)

    def reuse(self, known: dict[Hashable, tuple[_Loop, Buffer]]) -> None:
        found: dict[Buffer, tuple[_Loop, Buffer]] = {}
        costly: set[Buffer] = set()
        for stage, meaning in self.meanings(self._free_stages()):
            if meaning in known:
                loop, buffer = known[meaning]
                self.stacks[stage.out] = loop.stack(buffer)
                found[stage.out] = loop, buffer
            if stage.combine or not costly.isdisjoint(stage.reads):
                costly.add(stage.out)
        taken = found.keys() & costly
        others = [stage for stage in self.stages if stage.out not in taken]
        read = {*self.updates.values(), *self._checked}
        read.update(b for s in with_sources(others, (s for s in others if s.out in self.outer), read) for b in s.reads)
        if self._affords(taken & read):
            for buffer in by_position(taken & read):
                found[buffer][0].keep(found[buffer][1])
            self._read_stacks(taken & read)
        for buffer in found:
            del self.stacks[buffer]

    def hoist(self) -> None:
        free = self._free_stages()
        moved = with_sources(free, (stage for stage in free if stage.combine == "dot"))
        stacked = {stage.out for stage in moved}
        if any(self.var in stage.value.symbols for stage in moved) and self._affords(stacked):
            self.before += [self._for_all_trips(stage, stacked) for stage in moved]
            self.filled |= stacked
            self._read_stacks(stacked)

    def _totals(self, starts: dict[Buffer, Stage]) -> dict[Stage, Buffer]:
        """The stages that only add to a carried value which nothing else in the loop reads."""
        readers: dict[Buffer, list[Stage]] = defaultdict(list)
        for stage in self.stages:
            for buffer in stage.reads:
                readers[buffer].append(stage)
        unseen = self.updates.keys() - {b for step in (*self.head, *self.checks) for b in buffers_of(step)}
        totals = {}
        for old, new in self.updates.items():
            if old in unseen and old in starts and len(readers[old]) == 1 and readers[old][0].out is new:
                (stage,) = readers[old]
                own = [term for term in _addends(stage.value) if any(x.param is old for x in loads([term]))]
                adds = stage.kind == "map" and not stage.is_piece and own == [old[stage.target.args]]
                scatters = stage.base is old and stage.combine == "add" and not own
                is_alike = new.shape == old.shape and new.order == old.order
                if (adds or scatters) and is_alike and not readers[new] and new not in self._checked:
                    totals[stage] = old
        return totals

    def _summed(self, total: Stage, start: Stage, sums: set[Buffer], stacked: set[Buffer]) -> Iterator[Stage]:
        """What gives a carried total its final value at once. The buffers in `sums` hold sums over all trips."""
        old, value = start.out, start.value
        if total.kind == "write":
            yield (first := replace(start, target=Buffer(old.dtype, old.shape)[start.target.args]))
            yield self._for_all_trips(replace(total, target=old[total.target.args], base=first.out), stacked)
            return
        for term in _addends(total.value):
            if term is old[total.target.args]:
                continue
            if not (term.op == "load" and term.param in sums):
                is_dot = _is_outer(term)
                each = pair(*term.args) if is_dot else E.cast(term, "float64" if E.is_float(term.dtype) else term.dtype)
                term = Buffer(old.dtype, old.shape)[total.target.args]
                summing = replace(total, kind="reduce", target=term, value=each, combine="dot" if is_dot else "add")
                yield self._for_all_trips(summing, stacked, sums=True)
            value = term if E.static(value) == 0 else value + term
        yield replace(total, target=start.target, value=value, place=None)

    def _summands(self, totals: Iterable[Stage]) -> set[Buffer]:
        """The sums that are only added to a total, so that the trips can be one more axis to sum over."""
        uses = Counter(buffer for stage in self.stages for buffer in stage.reads)
        sums = {stage.out for stage in self.stages if stage.combine in ("dot", "add") and stage.reduced}
        sums -= {stage.out for stage in self.stages if stage.kind == "scan" or uses[stage.out] != 1}
        found = set()
        for total in (stage for stage in totals if stage.kind == "map"):
            terms = _addends(total.value)
            reads = Counter(load.param for term in terms for load in loads([term]))
            plain = (x for x in terms if x.op == "load" and x.symbols <= total.domain.keys() and len(loads([x])) == 1)
            found |= {x.param for x in plain if x.param in sums and reads[x.param] == 1}
        return found

    def _worth_sinking(self, totals: Mapping[Stage, Buffer], sums: set[Buffer]) -> list[Stage]:
        """Products that no later trip needs, other sums over their operands, and all that follows from those."""
        read = {buffer for stage in self.stages for buffer in stage.reads}
        read.update(buffer for step in self.head for buffer in buffers_of(step))
        anchors = [s for s in self.stages if not self._is_movable(s) or (s.out in self.outer and s.out in read)]
        carried = [new for old, new in self.updates.items() if old not in totals.values()]
        staying = set(with_sources(self.stages, anchors, [*carried, *self._checked]))
        loose = [stage for stage in self.stages if stage not in staying]
        products = [s for s in loose if s.combine == "dot" or (s in totals and any(map(_is_outer, _addends(s.value))))]
        operands = {buffer for stage in products for buffer in stage.reads}
        made = {stage.out for stage in products}
        for stage in loose:
            if not made.isdisjoint(stage.reads) or (stage.out in sums and operands.issuperset(stage.reads)):
                made.add(stage.out)
        return [stage for stage in loose if stage.out in made]

    def sink(self, starts: dict[Buffer, Stage]) -> list[Stage]:
        """`starts` fill the carried buffers before the loop. Returns those that are no longer wanted."""
        totals = {stage: old for stage, old in self._totals(starts).items() if self._is_movable(stage)}
        moved = self._worth_sinking(totals, sums := self._summands(totals))
        made, ended = {stage.out for stage in moved}, {totals[stage] for stage in moved if stage in totals}
        sums &= made
        given = {buffer for stage in moved for buffer in stage.reads if not self._is_lasting(buffer)} - made - ended
        stacked = given | made - sums - self.outer - {stage.out for stage in totals}
        is_split = any(stage.out in made and stage not in moved for stage in self.stages)
        if is_split or not self._affords(stacked) or any(stage.base in given for stage in moved):
            return []
        own_stacks = {self.stack(buffer) for buffer in made & stacked}
        for stage in moved:
            if stage in totals:
                self.after += self._summed(stage, starts[totals[stage]], sums, stacked)
            elif stage.out not in own_stacks:
                self.after.append(self._for_all_trips(stage, stacked, sums=stage.out in sums))
        self.stages = [stage for stage in self.stages if stage.out not in made]
        self.updates = {old: new for old, new in self.updates.items() if old not in ended}
        for buffer in by_position(given):
            self.keep(buffer)
        return [starts[old] for old in ended]

    def items(self) -> list[Item]:
        self._drop_unread()
        steps = (buffer for step in (*self.head, *self.checks) for buffer in buffers_of(step))
        used = {*steps, *self.updates, *(buffer for stage in self.stages for buffer in (stage.out, *stage.reads))}
        outer = frozenset(used & self.outer)
        segment = Segment(self.head, self.stages, self.checks)
        body = replace(self.step.body, segments=[segment], updates=self.updates, outer=outer)
        step = replace(self.step, body=body, outer=tuple(by_position(outer)))
        return [*self.before, *[step] * bool(self.head or self.stages or self.checks), *self.after]


def _is_plain(step: Repeat) -> bool:
    segment, *others = step.body.segments
    is_long = step.stop is None and not E.at_most(step.count, E.ONE)
    return is_long and not others and all(isinstance(item, Let | Require) for item in segment.head)


def _without_unread(items: Sequence[Item], flow: Dataflow) -> list[Item]:
    """A loop that has given up work may no longer read all that was made for it."""
    steps = (item.require if isinstance(item, _Check) else item for item in items if not isinstance(item, Stage))
    read = [*flow.results, *flow.updates.values(), *flow.outer, *flow.kept, *(b for s in steps for b in buffers_of(s))]
    wanted = set(with_sources([item for item in items if isinstance(item, Stage)], (), read))
    return [item for item in items if not isinstance(item, Stage) or item in wanted]


def move_out_of_loops(flow: Dataflow) -> Dataflow:
    items = [replace(x, body=move_out_of_loops(x.body)) if isinstance(x, Repeat) else x for x in _items(flow.segments)]
    loops = {n: _Loop(step) for n, step in enumerate(items) if isinstance(step, Repeat) and _is_plain(step)}
    known: dict[Hashable, tuple[_Loop, Buffer]] = {}
    for earlier, loop in pairwise(loops.values()):
        known |= {meaning: (earlier, stage.out) for stage, meaning in earlier.meanings(earlier.stages)}
        loop.reuse(known)
    starts = {item.out: item for item in items if isinstance(item, Stage) and item.kind == "map" and not item.is_piece}
    unwanted: set[Item] = set()
    for loop in loops.values():
        loop.hoist()
        unwanted.update(loop.sink(starts))
    kept = ((n, item) for n, item in enumerate(items) if not isinstance(item, Stage) or item not in unwanted)
    items = [x for n, item in kept for x in (loops[n].items() if n in loops else [item])]
    return replace(flow, segments=_segments(_without_unread(items, flow)))

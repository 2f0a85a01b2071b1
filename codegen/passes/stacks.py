"""A loop that work is being moved out of. What crosses its edge goes through a stack, with a row for each iteration."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from itertools import takewhile

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.program import Let, LoopStep, Require
from symdl.codegen.ir.stages import Buffer, Stage, by_position, offset_of
from symdl.codegen.passes.inplace import with_homes
from symdl.codegen.passes.items import (
    Item,
    body_of,
    changed_by,
    defines,
    expected_extents,
    guards,
    is_pure,
    items_of,
    read_by,
    reads,
    symbols_of,
    with_inlined_conditions,
    without_dead_code,
    writes,
)

FREE_BYTES = 64 << 20  # rows may take this much memory, or else
_MOST_GROWTH = 16  # this many times what the loop's sequences and outputs take


class Stacks(dict[Buffer, Buffer]):
    """A stack of `rows` rows for each buffer that is asked for. `row` is that of the current iteration."""

    def __init__(self, rows: Expr, row: Expr, expected: dict[Expr, Expr]) -> None:
        self.rows, self.row, self.expected = rows, row, expected

    def row_shape(self, buffer: Buffer) -> tuple[Expr, ...]:
        """Of a provided buffer, perhaps only the size is known before the loop."""
        return (E.replace(buffer.size, self.expected),) if buffer.role == "provided" else buffer.shape

    def __missing__(self, buffer: Buffer) -> Buffer:
        innermost = None if buffer.innermost is None else buffer.innermost + 1
        self[buffer] = Buffer(buffer.dtype, (self.rows, *self.row_shape(buffer)), innermost=innermost)
        return self[buffer]

    def element(self, load: Expr, row: Expr) -> Expr:
        buffer, stack = load.param, self[load.param]
        if buffer.role == "provided":
            return stack[row, E.replace(offset_of(load), self.expected)]
        if len(load.args) == len(buffer.shape):
            return stack[(row, *load.args)]
        return stack[row * buffer.size + load.args[0]]

    def redirected(self, stage: Stage, stacked: set[Buffer], row: Expr) -> Stage:
        return stage.with_loads(lambda load: self.element(load, row) if load.param in stacked else load)

    def batched(self, stage: Stage, stacked: set[Buffer], row: Expr, rows: Expr, sums: bool = False) -> Stage:
        """With `row` as one more axis. If it `sums`, the rows are more terms of its sum."""
        stage = replace(
            self.redirected(stage, stacked, row),
            domain={row: rows} | stage.domain,
            reduced=stage.reduced | {row} if sums else stage.reduced,
            base=self[stage.base] if stage.base in stacked else stage.base,
        )
        return stage.as_dot() if stage.combine == "dot" else stage

    def loading(self, buffer: Buffer) -> Stage:
        return Stage.filling(buffer, lambda element: self.element(element, self.row))

    def storing(self, buffer: Buffer) -> Stage:
        stage = self.loading(buffer)
        return replace(stage, target=stage.value, value=stage.target, is_piece=True)


def _overwritten(items: Sequence[Item], outer: set[Buffer]) -> tuple[set[Buffer], set[Buffer]]:
    """The buffers that a step changes in place, and those of them whose earlier contents are read too."""
    writers = Counter(buffer for item in items for buffer in writes(item))
    changed, stale, read = set[Buffer](), set[Buffer](), set(outer)
    for item in items:
        if not isinstance(item, Stage):
            changed.update(buffer for buffer in writes(item) if writers[buffer] > 1 or buffer in read)
            stale |= writes(item) & read
        read.update(reads(item))
    return changed, stale


class OpenLoop:
    """A loop whose body is a list of `items`, some of which go `before` or `after` it."""

    def __init__(self, step: LoopStep) -> None:
        self.step, self.var, self.count, self.stops = step, step.var, step.count, step.stop is not None
        self.updates: dict[Buffer, Buffer] = dict(step.body.updates)
        self.outer: set[Buffer] = set(step.body.outer)
        self.changing = changed_by(step.body)
        self.before: list[Item] = []
        self.items: list[Item] = []
        self.after: list[Item] = []
        self.varying: set[Expr] = set()  # the symbols that each iteration defines
        self.guards: set[Require] = set()
        items = items_of(step.body)
        self._hoist_scalars(items)
        self.items = with_inlined_conditions(self.items)
        self.in_place, self._stale = _overwritten(self.items, self.outer)
        self.sequences = {load for s in self.stages for load in (s.target, *s.loads) if self.var in load.symbols}
        row = self.count - 1 - self.var if self._goes_back() else self.var  # so that stacks lie as the sequences do
        self.stacks = Stacks(self.count, row, expected_extents(items))
        self.filled: set[Buffer] = set()  # the buffers whose stacks have their rows

    def _hoist_scalars(self, items: Sequence[Item]) -> None:
        all_guards = guards(items)
        for item in items:
            if isinstance(item, Let) and self._is_invariant(item, item.value):
                self.before.append(item)
            elif isinstance(item, Require) and self._is_invariant(item, item.condition):
                self.before.append(replace(item, condition=item.condition | (self.count < 1)))
            else:
                self.items.append(item)
                self.varying.update(defines(item))
                if isinstance(item, Require) and item in all_guards:
                    self.guards.add(item)

    def _is_invariant(self, item: Item, scalar: Expr) -> bool:
        return not self._varies(scalar) and not self.guards and self.changing.isdisjoint(reads(item))

    def _varies(self, scalar: Expr) -> bool:
        return self.var in scalar.symbols or not self.varying.isdisjoint(scalar.symbols)

    def _goes_back(self) -> bool:
        read = (load for stage in self.stages for load in stage.loads if load in self.sequences)
        if self.stops or any(load.param in self.changing for load in read):
            return False
        steps = (E.stride(offset_of(load), self.var) for load in self.sequences)
        return any(step is not None and E.estimate(-step) > 0 for step in steps)

    @property
    def stages(self) -> list[Stage]:
        return [item for item in self.items if isinstance(item, Stage)]

    def is_movable(self, item: Item) -> bool:
        """Whether it can do its work for all iterations at once, given the rows of what it reads."""
        if not is_pure(item) or not self._stale.isdisjoint([*reads(item), *writes(item)]):
            return False
        if isinstance(item, Stage) and item.base is not None and item.base not in self.changing:
            return False  # its base has no row for each iteration
        if not isinstance(item, Stage) and any(buffer.role == "provided" for buffer in reads(item)):
            return False  # only the side that reads it knows that it exists
        extents = [n for buffer in (*reads(item), *writes(item)) for n in self.stacks.row_shape(buffer)]
        if isinstance(item, Stage):
            extents += item.domain.values()
        return self.varying.isdisjoint(symbols_of(item)) and not any(map(self._varies, extents))

    def stateless(self, candidates: Container[Item]) -> list[Item]:
        """The candidates that need nothing from an earlier iteration, nor from any other item."""
        bound = self.changing & self.outer
        for item in self.items:
            if item not in candidates or not bound.isdisjoint(reads(item)):
                bound |= writes(item)
        return [item for item in self.items if not writes(item) <= bound]

    def outlives_loop(self, buffer: Buffer) -> bool:
        """Whether what an iteration reads of a buffer is still there after the loop."""
        return buffer in self.outer and buffer not in self.updates and buffer not in self._stale

    def _sequence_bytes(self, buffer: Buffer) -> Expr:
        """The bytes of a sequence. Of a table, which does not grow with the loop, those that the iterations take."""
        steps = (E.stride(offset_of(x), self.var) for x in self.sequences if x.param is buffer)
        is_read_in_turn = any(step is not None for step in steps)
        if self.stops and (buffer in self.changing or self.guards or not is_read_in_turn):
            return E.ZERO  # the count may be far more than will run, and this does not bound it
        if is_read_in_turn and self.count.symbols <= buffer.nbytes.symbols:
            return buffer.nbytes
        uses = ((s, load) for s in self.stages for load in (s.target, *s.loads) if load.param is buffer)
        rows = (E.product(n for var, n in s.domain.items() if var in load.symbols) for s, load in uses)
        return max(rows, key=E.estimate, default=E.ZERO) * self.count * E.itemsize(buffer.dtype)

    def affords(self, buffers: Iterable[Buffer]) -> bool:
        """Whether there is room for the stacks of these buffers."""
        nbytes = sum((self.stacks[buffer].nbytes for buffer in by_position(buffers)), E.ZERO)
        sequences = {load.param for load in self.sequences} & self.outer
        present = sum(E.estimate(self._sequence_bytes(buffer)) for buffer in sequences)
        return E.at_most(nbytes, E.const(FREE_BYTES)) or E.estimate(nbytes) <= _MOST_GROWTH * present

    def in_row(self, row: Expr) -> dict[Expr, Expr]:
        """The substitution for the iteration that has this row of the stacks."""
        return {self.var: E.substitute(self.stacks.row, {self.var: row})}

    def for_all_iterations(self, item: Item, stacked: set[Buffer], sums: bool = False) -> Item:
        """A stage gets one more axis, and a branch or an inner loop gets a loop of its own."""
        if isinstance(item, Stage):
            row = E.symbol("iteration")
            return self.stacks.batched(item.substituted(self.in_row(row)), stacked, row, self.step.iterations, sums)
        rows, results = by_position(stacked.intersection(reads(item))), by_position(writes(item))
        given = [buffer for buffer in rows if buffer not in results or buffer in self.in_place]
        items = [*map(self.stacks.loading, given), item, *map(self.stacks.storing, results)]
        outer = (self.outer - stacked).union(self.stacks[buffer] for buffer in rows)
        body = body_of(items, replace(self.step.body, kept=frozenset()), outer, {})
        body = with_homes(body, {x: Buffer(x.dtype, x.shape, innermost=x.innermost) for x in rows})
        outside = tuple(by_position(body.outer))
        return replace(self.step, count=self.step.iterations, body=body, outer=outside, stop=None)

    def _needed_whole(self) -> set[Buffer]:
        """The buffers for which a row of a stack cannot stand in."""
        in_steps = read_by(item for item in self.items if not isinstance(item, Stage))
        bases = (stage.base for stage in self.stages if stage.base)
        return {*self.updates.values(), *self.step.body.kept, *bases, *in_steps}

    def _redirect(self, stacks: Stacks, buffers: set[Buffer]) -> None:
        self.items = [stacks.redirected(x, buffers, stacks.row) if isinstance(x, Stage) else x for x in self.items]

    def read_rows(self, stacks: Stacks, buffers: set[Buffer]) -> None:
        """The items that fill these buffers go, and their readers take a row of a stack instead."""
        gone = buffers | {stacks[buffer] for buffer in buffers}
        self.items = [item for item in self.items if gone.isdisjoint(writes(item))]
        whole = by_position(buffers & self._needed_whole())
        self._redirect(stacks, buffers)
        head = list(takewhile(lambda item: isinstance(item, Let | Require) and not reads(item), self.items))
        self.items[len(head) : len(head)] = map(stacks.loading, whole)
        self.outer.update(stacks[buffer] for buffer in buffers)
        self.items = self.live(self.items)

    def live(self, items: Sequence[Item]) -> list[Item]:
        return without_dead_code(items, [*self.outer, *self.updates.values(), *self.step.body.kept])

    def keep(self, buffer: Buffer) -> None:
        """Has each iteration store a buffer in its stack."""
        if buffer in self.filled:
            return
        self.filled.add(buffer)
        self.outer.add(self.stacks[buffer])
        self.changing.add(self.stacks[buffer])
        has_pieces = any(stage.is_piece and stage.out is buffer for stage in self.stages)
        if has_pieces and buffer not in self._needed_whole():
            self._redirect(self.stacks, {buffer})  # pieces fuse with no reader, so they may go straight there
        else:
            self.items.append(self.stacks.storing(buffer))

    def closed(self) -> list[Item]:
        """What takes the place of the loop."""
        if not (items := self.live(self.items)):
            return [*self.before, *self.after]
        body = body_of(items, self.step.body, self.outer, self.updates)
        return [*self.before, replace(self.step, body=body, outer=tuple(by_position(body.outer))), *self.after]

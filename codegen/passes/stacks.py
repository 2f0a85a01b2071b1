"""A loop that work is being moved out of. What crosses its edge goes through stacks, with a row for each iteration."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.program import Let, LoopStep, Require, Segment, Step, buffers_of
from symdl.codegen.ir.stages import Buffer, Stage, by_position, offset_of, with_sources

_FREE_BYTES = 64 << 20  # rows may take this much memory, or else
_MOST_GROWTH = 16  # this many times what the loop's sequences and outputs take


class PlainLoop:
    """A loop whose body is plain stages. Each of their buffers may get a stack, with a row for each iteration."""

    def __init__(self, step: LoopStep) -> None:
        (segment,) = step.body.segments
        self.step, self.var, self.count = step, step.var, step.count
        self.stages, self.checks, self.updates = list(segment.stages), segment.checks, dict(step.body.updates)
        self.outer: set[Buffer] = set(step.body.outer)
        self.changing = {*self.updates, *(stage.out for stage in self.stages)}
        self.before: list[Step | Stage] = []
        self.after: list[Stage] = []
        self.head: list[Step] = []
        self.varying: set[Expr] = set()  # the symbols that each iteration defines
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
        """Whether an iteration's accesses are safe only after a check of its own."""
        return any(isinstance(item, Require) and not item.on_data for item in self.head)

    def is_movable(self, stage: Stage) -> bool:
        shapes = (n for buffer in (stage.out, *stage.reads) for n in buffer.shape)
        exprs = stage.value, stage.target, *stage.domain.values(), *shapes
        has_own_base = (
            stage.base is None or stage.base in self.changing
        )  # one from outside has no row for each iteration
        return has_own_base and not self.is_guarded and all(self.varying.isdisjoint(expr.symbols) for expr in exprs)

    def is_lasting(self, buffer: Buffer) -> bool:
        """Whether what an iteration reads of a buffer is still there after the loop."""
        return buffer in self.outer and buffer not in self.updates

    def _scale(self, buffer: Buffer) -> Expr:
        """The bytes of a sequence. Of a table, which does not grow with the loop, those that the iterations take."""
        in_turn = (E.stride(offset_of(x), self.var) is not None for x in self.sequences if x.param is buffer)
        if self.count.symbols <= buffer.nbytes.symbols and any(in_turn):
            return buffer.nbytes
        uses = ((s, load) for s in self.stages for load in (s.target, *s.loads) if load.param is buffer)
        rows = (E.product(n for var, n in s.domain.items() if var in load.symbols) for s, load in uses)
        return max(rows, key=E.estimate, default=E.ZERO) * self.count * E.itemsize(buffer.dtype)

    def affords(self, buffers: Iterable[Buffer]) -> bool:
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

    def in_stack(self, load: Expr, row: Expr) -> Expr:
        stack = self.stack(load.param)
        if len(load.args) == len(load.param.shape):
            return stack[(row, *load.args)]
        return stack[row * load.param.size + load.args[0]]

    def forwards(self, stage: Stage, var: Expr) -> Stage:
        """With `var` for the number of the row."""
        iteration = var if self.row is self.var else self.count - 1 - var
        return stage.substituted({self.var: iteration})

    def for_all_iterations(self, stage: Stage, stacked: set[Buffer], sums: bool = False) -> Stage:
        var = E.symbol("iteration")
        moved = self.forwards(stage, var).with_loads(lambda x: self.in_stack(x, var) if x.param in stacked else x)
        moved = replace(
            moved,
            domain={var: self.count} | stage.domain,
            reduced=stage.reduced | {var} if sums else stage.reduced,
            base=self.stack(stage.base) if stage.base in stacked else stage.base,
        )
        return moved.as_dot() if moved.combine == "dot" else moved

    def read_stacks(self, buffers: set[Buffer]) -> None:
        """The stages that fill these buffers go, and their readers take a row of the stack instead."""
        gone = {*buffers, *map(self.stack, buffers)}
        stages = [stage for stage in self.stages if stage.out not in gone]
        copies = [self._copy(buffer, into_stack=False) for buffer in self._needed_whole if buffer in buffers]
        self.stages = copies + self._on_stacks(stages, buffers)
        self.outer.update(map(self.stack, buffers))
        self._drop_unread()

    def _on_stacks(self, stages: Sequence[Stage], buffers: set[Buffer]) -> list[Stage]:
        return [s.with_loads(lambda x: self.in_stack(x, self.row) if x.param in buffers else x) for s in stages]

    @property
    def _needed_whole(self) -> dict[Buffer, None]:
        return dict.fromkeys([*self.updates.values(), *(s.base for s in self.stages if s.base), *self.checked])

    @property
    def checked(self) -> list[Buffer]:
        return [buffer for check in self.checks for buffer in buffers_of(check)]

    def _drop_unread(self) -> None:
        stores = (stage for stage in self.stages if stage.out in self.outer)
        self.stages = with_sources(self.stages, stores, [*self.updates.values(), *self.checked])

    def _copy(self, buffer: Buffer, into_stack: bool) -> Stage:
        stage = Stage.filling(buffer, lambda element: self.in_stack(element, self.row))
        return replace(stage, target=stage.value, value=stage.target, is_piece=True) if into_stack else stage

    def keep(self, buffer: Buffer) -> None:
        """Has each iteration store a buffer in its stack."""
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

    def items(self) -> list[Step | Stage]:
        self._drop_unread()
        steps = (buffer for step in (*self.head, *self.checks) for buffer in buffers_of(step))
        used = {*steps, *self.updates, *(buffer for stage in self.stages for buffer in (stage.out, *stage.reads))}
        outer = frozenset(used & self.outer)
        segment = Segment(self.head, self.stages, self.checks)
        body = replace(self.step.body, segments=[segment], updates=self.updates, outer=outer)
        step = replace(self.step, body=body, outer=tuple(by_position(outer)))
        return [*self.before, *[step] * bool(self.head or self.stages or self.checks), *self.after]


def is_plain(step: LoopStep) -> bool:
    segment, *others = step.body.segments
    is_long = step.stop is None and not E.at_most(step.count, E.ONE)
    return is_long and not others and all(isinstance(item, Let | Require) for item in segment.head)

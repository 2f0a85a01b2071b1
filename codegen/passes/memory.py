"""Gives each temporary an offset in an arena, sharing room between those that never meet."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.program import (
    Allocate,
    ControlFlow,
    IfStep,
    Invoke,
    Kernel,
    Let,
    LoopStep,
    Program,
    Require,
    Step,
    Yield,
    buffers_of,
)
from symdl.codegen.ir.stages import MOST_ELEMENTS, Buffer
from symdl.codegen.ir.statuses import NO_MEMORY

ALIGNMENT = 64
_MOST_SLACK = 8  # times a buffer's size
_SMALL_SLOT = 256 << 10


def aligned(nbytes: Expr) -> Expr:
    return E.ceil_div(nbytes, ALIGNMENT) * ALIGNMENT


def _size_checks(buffers: Sequence[Buffer]) -> Iterator[Require]:
    for shape in dict.fromkeys(buffer.shape for buffer in buffers):
        if all(extent.op == "const" for extent in shape):
            fits = E.const(math.prod(extent.param for extent in shape) < MOST_ELEMENTS, "bool")
        else:
            count = E.cast(shape[0], "float64")  # in floating point, where it cannot wrap around
            for extent in shape[1:]:
                count = count * E.cast(extent, "float64")
            fits = count < MOST_ELEMENTS
        if fits is not E.TRUE:
            yield Require(fits, NO_MEMORY)


class _Slots:
    """Parts of an arena, each as large as the largest buffer that takes a turn in it."""

    def __init__(self) -> None:
        self.sizes: list[Expr] = []
        self.free: list[int] = []

    def take(self, nbytes: Expr) -> int:
        def misfit(slot: int) -> tuple[bool, int]:
            spare = E.estimate(self.sizes[slot]) - E.estimate(nbytes)
            return spare < 0, abs(spare)

        recent = self.free[-32:]
        if alike := [s for s in recent if self.sizes[s] is nbytes]:
            self.free.remove(alike[-1])
            return alike[-1]

        def may_take(slot: int) -> bool:
            """A small buffer that lives long would keep a large slot from the next large one."""
            size = self.sizes[slot]
            is_wasted = E.estimate(size) > max(_MOST_SLACK * E.estimate(nbytes), _SMALL_SLOT)
            return not is_wasted and (E.at_most(nbytes, size) or E.at_most(size, nbytes))

        comparable = list(filter(may_take, recent))
        if not comparable:
            self.sizes.append(nbytes)
            return len(self.sizes) - 1
        slot = min(reversed(comparable), key=misfit)
        self.free.remove(slot)
        self.sizes[slot] = E.maximum(self.sizes[slot], nbytes)
        return slot


def _allocate(births: list[list[Buffer]], deaths: list[list[Buffer]], fewest_shared_bytes: int) -> list[Step]:
    """The steps that provide the buffers first used in one part of a program."""
    slots = _Slots()
    slot_of: dict[Buffer, int] = {}
    for born, dead in zip(births, deaths):
        slot_of |= {buffer: slots.take(buffer.nbytes) for buffer in born if buffer.role == "temporary"}
        slots.free += [
            slot_of[buffer] for buffer in dead if buffer in slot_of and E.estimate(buffer.nbytes) >= fewest_shared_bytes
        ]
    buffers = [buffer for born in births for buffer in born]
    steps: list[Step] = list(_size_checks(buffers))
    ends = [E.ZERO]
    for nbytes in slots.sizes:
        ends.append(ends[-1] + aligned(nbytes))
        if ends[-1].op != "const":
            steps.append(Let(name := E.symbol("end"), ends[-1]))
            ends[-1] = name
    offsets = {buffer: ends[slot] for buffer, slot in slot_of.items()}
    results = tuple(buffer for buffer in buffers if buffer.role == "result")
    return [*steps, Allocate(results, ends[-1], offsets)] if buffers else []


def _defines_extents(step: Step) -> bool:
    match step:
        case LoopStep():
            return step.stop is not None
        case IfStep():
            return bool(step.found)
    return isinstance(step, Let | Invoke)


def plan_memory(program: Program, fewest_shared_bytes: int = 0) -> Program:
    """Allocates before the first kernel, and again wherever data has given more extents."""
    steps = program.steps
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for n, step in enumerate(steps):
        for buffer in buffers_of(step):
            if buffer.role in ("result", "temporary") and buffer not in program.outer:
                first.setdefault(buffer, n)
                last[buffer] = n
    for buffer in program.results:
        if buffer not in first:  # an empty result, which no kernel fills
            first[buffer] = last[buffer] = len(steps)
    last |= dict.fromkeys(program.kept, len(steps))
    births, deaths = defaultdict(list), defaultdict(list)
    for buffer in first:
        births[first[buffer]].append(buffer)
        deaths[last[buffer]].append(buffer)

    starts, has_new_extents = [], True
    for n, step in enumerate(steps):
        uses_memory = isinstance(step, Kernel | ControlFlow | Yield | Invoke)
        if uses_memory and has_new_extents:
            starts.append(n)
        has_new_extents = _defines_extents(step) or (has_new_extents and not uses_memory)
    if has_new_extents:
        starts.append(len(steps))
    planned = list(steps[: starts[0]])
    for start, stop in zip(starts, [*starts[1:], len(steps) + 1]):
        span = range(start, stop)
        planned += [
            *_allocate([births[n] for n in span], [deaths[n] for n in span], fewest_shared_bytes),
            *steps[start:stop],
        ]
    return replace(program, steps=planned)

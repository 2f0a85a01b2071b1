"""Passes that add steps to a finished program in order to watch it, on any target. They change none of its kernels."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.nests import Loop
from symdl.codegen.ir.program import THREAD, Allocate, If, Invoke, Kernel, Program, Step, Store
from symdl.codegen.ir.stages import Buffer, Stage, offset_of
from symdl.codegen.units import Unit, extents_of, units_of, with_each_unit

TALLIES = ("runs", "nanoseconds", "flops", "traffic")
_CLOCK = E.intern("clock", E.INDEX)


def with_tallies(program: Program, operand: int) -> tuple[Program, np.ndarray]:
    """Has the program count in a table, which is to be one more operand.

    It has a row of `TALLIES` for each unit. The rows after those start with the most bytes of each allocation.
    """
    units = len(list(units_of(program)))
    rows = units + sum(isinstance(step, Allocate) for step in program.all_steps())
    table = Buffer(E.INDEX, (E.const(rows + 1), E.const(len(TALLIES))), "operand", operand)
    started, unit_rows, memory_rows = table[E.const(rows), E.ONE], iter(range(units)), iter(range(units, rows))

    def tally(*assignments: tuple[Expr, Expr]) -> Kernel:
        return Kernel([If(E.apply("eq", THREAD, 0), [Store(assignments)])], role="tally")

    def watched(item: Step | Unit) -> list[Step]:
        if isinstance(item, Allocate):
            most = table[E.const(next(memory_rows)), E.ZERO]
            return [item, tally((most, E.maximum(most, sum((x.nbytes for x in item.results), item.arena_bytes))))]
        if not isinstance(item, Unit):
            return [item]
        row, amounts = E.const(next(unit_rows)), (E.ONE, _CLOCK - started, item.flops, item.traffic)
        cells = (table[row, E.const(n)] for n in range(len(TALLIES)))
        return [tally((started, _CLOCK)), *item.steps, tally(*((x, x + more) for x, more in zip(cells, amounts)))]

    return with_each_unit(program, watched), np.zeros((rows + 1, len(TALLIES)), E.INDEX)


class Claim(NamedTuple):
    """That some elements of a buffer hold elements of `origin`. It is passed to Python as an address and `numbers`.

    The numbers are the extents of a grid of points, and then for the offset in the buffer and for each index of the
    origin its value at the first point and its step along each axis of the grid.
    """

    origin: Hashable
    buffer: Buffer
    axes: int
    numbers: tuple[Expr, ...]

    def read(self, words: Iterator[int]) -> tuple[int, list[np.ndarray]]:
        """The buffer's address. And, over the grid, the offsets followed by the indices."""
        address, numbers = next(words), np.array([next(words) for _ in self.numbers], np.int64)
        grid = np.indices(numbers[: self.axes].tolist(), sparse=True)
        start = np.zeros(numbers[: self.axes], np.int64)
        forms = numbers[self.axes :].reshape(-1, 1 + self.axes)
        return address, [sum((i * step for i, step in zip(grid, steps)), start + first) for first, *steps in forms]


def _claim(stage: Stage, path: tuple[Loop, ...]) -> Claim | None:
    """None for a value that the stage leaves nowhere, or only as a term of a sum over iterations."""
    if stage.place is None or stage.out.role == "local":
        return None
    extents, offset = extents_of(stage, path), offset_of(stage.target)
    grid = [var for var in extents if var in stage.place.symbols]
    if not offset.symbols.issuperset(grid):
        return None
    numbers: list[Expr | None] = [extents[var] for var in grid]
    for index in (offset, *stage.place.args):
        numbers += [E.substitute(index, dict.fromkeys(extents, E.ZERO)), *(E.stride(index, var) for var in grid)]
    known = tuple(n for n in numbers if n is not None)
    return Claim(stage.origin, stage.out, len(grid), known) if len(known) == len(numbers) else None


def _claims(unit: Unit) -> list[Claim]:
    last_writer = {stage.out: stage for stage, _ in unit.stages}
    lasting = (pair for pair in unit.stages if last_writer[pair[0].out] is pair[0] or last_writer[pair[0].out].is_piece)
    return [claim for pair in lasting if (claim := _claim(*pair))]


def with_probes(program: Program, probes: list[tuple[Unit, list[Claim]]]) -> Program:
    """Has the program show Python what each unit has made. It adds to `probes`, and calls the nth as function ~n."""

    def watched(item: Step | Unit) -> list[Step]:
        if not isinstance(item, Unit):
            return [item]
        probes.append((item, claims := _claims(item)))
        return [*item.steps, Invoke(~(len(probes) - 1), [(claim.buffer, claim.numbers) for claim in claims], [])]

    return with_each_unit(program, watched)

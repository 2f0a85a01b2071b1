"""Chooses how the threads of a device share a product, by a model of its time that was fitted on an H100.

The depth is the summed dimension, K. Tiles that are too few for the device split it into parts (split-K).
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from symdl.codegen.cuda.target import Gpu
from symdl.cuda_kernels import BLOCK

Axes = tuple[tuple[int, int, int], ...]  # for each loop: its extent, and its stride in the left and right operand
LEFT, RIGHT = 0, 1  # the operands, as `side`

_LONGEST_RUNNING_SUM = 4096
_LINE_BYTES = 128
MOST_MERGEABLE_BYTES = 2048  # of a shared buffer, in a kernel that others may join
_MOST_REGISTERS = 200
_WARPS = ((1, 32, 1), (1, 16, 2), (1, 8, 4), (4, 8, 1), (8, 4, 1), (8, 2, 2), (32, 1, 1))  # lanes, across, down
# Nanoseconds for each of the quantities that `effort` counts, fitted to timings.
_DIRECT_WEIGHTS = (0.076, 0.26, 1.1, 84, 2.3e-5, 0.14, 74, 1200, 1700)
_STAGED_WEIGHTS = (0.081, 0.13, 0.19, 150, 1.6e-4, 0.49, 0, 470, 2400)  # with operands in shared memory


@cache
def _count(axes: Axes) -> int:
    return max(math.prod(extent for extent, *_ in axes), 1)


def _offset(axes: Axes, side: int, number: int) -> int:
    offset, number = 0, min(number, _count(axes) - 1)
    for extent, *strides in reversed(axes):
        number, index = divmod(number, max(extent, 1))
        offset += index * strides[side]
    return offset


class Problem(NamedTuple):
    """`taps` are the short summed loops of a convolution's window, and `depth` the others."""

    batches: int
    rows: Axes
    columns: Axes
    depth: Axes
    taps: Axes
    itemsize: int
    is_depth_known: bool
    slowdown: int  # of a multiply-add, against float32
    gpu: Gpu

    def lies_along_depth(self, side: int) -> bool:
        own, summed = (self.rows, self.columns)[side], self.depth + self.taps
        return abs(_offset(summed, side, 1)) < abs(_offset(own, side, 1))


@cache
def _lines(problem: Problem, side: int, summed: Axes, lanes: int, count: int, step: int) -> int:
    """How many cache lines one read by a warp touches."""
    own = (problem.rows, problem.columns)[side]
    pairs = itertools.product(range(0, count * step, step), range(lanes))
    return len({(_offset(own, side, i) + _offset(summed, side, k)) * problem.itemsize // _LINE_BYTES for i, k in pairs})


class Tiles:
    """A way to run a problem, in the terms of product.cuh. With several `parts`, a second kernel joins them."""

    def __init__(self, problem: Problem, layout: Sequence[int], parts: int) -> None:
        m, n, lanes, across, down, stage = layout
        self.problem, self.shape, self.stage, self.parts = problem, (m, n, lanes, across, down), stage, parts
        self.height, self.width, self.sharers = m * down, n * across, BLOCK // (across * down)
        self.taps = 1 if stage else _count(problem.taps)
        depth, words = _count(problem.depth + problem.taps) // self.taps, max(problem.itemsize // 4, 1)
        self.steps = math.ceil(depth / (parts * (stage or self.sharers)))
        self.unroll = 1 if stage else max(min(32 // words // ((m + n) * self.taps), 8, self.steps), 1)
        self.terms = self.steps * (stage // self.sharers if stage else self.taps)  # that each sum gets
        self.is_long = not problem.is_depth_known or self.terms > _LONGEST_RUNNING_SUM
        down_tiles = math.ceil(_count(problem.rows) / self.height)
        across_tiles = math.ceil(_count(problem.columns) / self.width)
        self.blocks = problem.batches * parts * down_tiles * across_tiles
        self.reads = math.ceil((self.height + self.width) * stage / BLOCK) or (m + n) * self.taps  # in one step
        held = 2 * self.reads + m + n if stage else min(self.reads * self.unroll, 48)
        sums = 2 * m * n if self.is_long else m * n
        self.registers = (sums + held) * words + (m + n) * (1 if stage else 2) + 16  # of each thread
        fits_twice = 2 * BLOCK * (self.registers + 16) <= problem.gpu.registers  # on one multiprocessor
        self.needs_all_registers = not fits_twice or self.blocks <= problem.gpu.multiprocessors or self.reads > 100
        staged = 2 * stage * (self.height + self.width + 16 // problem.itemsize)
        self.shared_elements = max(BLOCK // lanes * m * n if self.sharers > 1 else 1, staged)

    def _lines_in_a_step(self) -> float:
        problem, (m, n, lanes, across, _) = self.problem, self.shape
        if not self.stage:
            in_warp = min(across, 32 // lanes)
            left = _lines(problem, LEFT, problem.depth, lanes, 32 // lanes // in_warp, m)
            return self.taps * (m * left + n * _lines(problem, RIGHT, problem.depth, lanes, in_warp, 1))
        total = 0.0
        for side, length in ((LEFT, self.height), (RIGHT, self.width)):
            deep = min(self.stage, 32) if problem.lies_along_depth(side) else 32 // min(length, 32)
            reads = length * self.stage / BLOCK
            total += reads * _lines(problem, side, problem.depth + problem.taps, deep, 32 // deep, 1)
        return total

    def effort(self) -> Sequence[float]:
        problem, (m, n, lanes, *_) = self.problem, self.shape
        if self.stage:
            indexing = self.reads * (2 + len(problem.depth + problem.taps))
        else:
            indexing = m + n + 5 * len(problem.depth)
        instructions = self.terms * (m * n * problem.slowdown + m + n) + self.steps * indexing
        turns = math.ceil(self.blocks / problem.gpu.multiprocessors)  # of the busiest multiprocessor
        resident = 1 if self.needs_all_registers else problem.gpu.registers // (BLOCK * self.registers)
        waves = math.ceil(turns / resident)
        outputs = math.ceil(m * n / self.sharers)
        ending = m * n * (2 * math.log2(lanes) + (2 if self.sharers > 1 else 0)) + 20 * outputs + 30
        depth = self.steps * (self.stage or self.sharers)
        return (
            turns * 8 * instructions,
            turns * 8 * self.steps * self._lines_in_a_step(),
            waves * (instructions + ending),
            waves * math.ceil(self.steps / self.unroll),  # waits for memory
            self.blocks * (self.height + self.width) * depth * problem.itemsize,  # from the second-level cache
            turns * 8 * ending,
            waves * outputs,
            self.parts > 1,
            1,
        )

    def nanoseconds(self) -> float:
        weights = _STAGED_WEIGHTS if self.stage else _DIRECT_WEIGHTS
        return sum(weight * amount for weight, amount in zip(weights, self.effort()))


def _shapes(problem: Problem) -> Iterator[tuple[int, ...]]:
    rows, columns = _count(problem.rows), _count(problem.columns)
    sides = [{side for side in (1, 2, 4, math.ceil(n / math.ceil(n / 8))) if side <= n} for n in (rows, columns)]
    spreads = itertools.product((1, 2, 4, 8), repeat=2)
    for m, n, (lanes, across, down), (wider, higher) in itertools.product(sides[0], sides[1], _WARPS, spreads):
        fits = (wider == 1 or n * across * wider < 2 * columns) and (higher == 1 or m * down * higher < 2 * rows)
        if fits and wider * higher <= BLOCK // 32 and 1 in (wider, down):
            yield m, n, lanes, across * wider, down * higher, 0
    staged = itertools.product((4, 8), (4, 8), (4, 8, 16, 32), (4, 8, 16, 32, 64), (16, 32, 64))
    for m, n, across, down, stage in staged:
        fits = n * across < 2 * columns and m * down < 2 * rows and 32 <= across * down <= BLOCK
        if fits and problem.itemsize >= 4 and stage * across * down >= 4 * BLOCK:
            yield m, n, 1, across, down, stage


def candidates(problem: Problem, in_one_block: bool) -> Iterator[Tiles]:
    room = (MOST_MERGEABLE_BYTES if in_one_block else problem.gpu.shared_bytes) // problem.itemsize
    for shape in _shapes(problem):
        whole = Tiles(problem, shape, 1)
        if whole.shared_elements <= room:
            most = 1 if in_one_block else whole.steps // (2 if whole.stage else 4)
            counts = {min(k * problem.gpu.multiprocessors // max(whole.blocks, 1), most) for k in (1, 2, 6)}
            ways = whole, *(Tiles(problem, shape, parts) for parts in sorted(counts) if parts > 1)
            yield from (tiles for tiles in ways if tiles.registers <= _MOST_REGISTERS)


@cache
def choose_tiles(problem: Problem, in_one_block: bool) -> Tiles:
    return min(candidates(problem, in_one_block), key=lambda t: t.nanoseconds() * (t.blocks if in_one_block else 1))

"""Maps a loop nest onto a GPU's threads, as a grid-stride loop.

    for i < 4096: for j < 100: s[i] += x[i, j]
    ->  for i = warp; i < 4096; i += warps:  for j = lane; j < 100; j += 32: t += x[i, j]
                                             s[i] = the warp's sum of t

The outer loops that nothing reduces over are the rows. A group of threads takes one row at a time
and shares the loops inside it. Where the rows are too few, a reduction is cut into parts, which
count as more rows, and a second pass joins them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from symdl.codegen.cuda.target import Gpu
from symdl.codegen.cuda.wide import widened
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.nests import Loop, leaves, map_stages, runs
from symdl.codegen.ir.program import CHUNK, THREAD, Call, Declare, For, If, Kernel, Let, Statement, Store, written
from symdl.codegen.ir.stages import Buffer, Stage
from symdl.codegen.passes.memory import aligned
from symdl.codegen.passes.tiling import (
    Body,
    Tiler,
    innermost_run,
    is_parallel,
    joined,
    lets,
    outer_loops,
    split_reductions,
    trip_count,
)
from symdl.cuda_kernels import BLOCK

MOST_BLOCKS = 1 << 20  # threads loop over what is left
_STEPS_WORTH_A_PART = 16  # fewer steps in a thread do not pay for a second pass
_LONG_LOOP = 1024
_PRIVATE_BYTES = 256


def _nearest_power_of_two(n: int) -> int:
    return 1 << round(math.log2(n))


def _quick_threads(gpu: Gpu) -> int:
    """A block on each multiprocessor. Up to this many, more threads make a small kernel end sooner."""
    return _nearest_power_of_two(gpu.multiprocessors * BLOCK)


def _busy_threads(gpu: Gpu) -> int:
    """As many as the device runs at once."""
    return _nearest_power_of_two(gpu.multiprocessors * gpu.resident_threads)


def count_blocks(threads: Expr, most: int = MOST_BLOCKS) -> Expr:
    return E.maximum(E.minimum(E.ceil_div(threads, BLOCK), most), 1)


def _renested(loops: Sequence[Loop], body: Body) -> Body:
    for loop in reversed(loops):
        body = (replace(loop, body=tuple(body)),)
    return body


def _is_contiguous(loop: Loop) -> bool:
    """Whether neighbouring iterations touch neighbouring elements of the largest arrays."""

    def first_step(access: Expr) -> Expr:
        first, second = (E.substitute(access.args[0], {loop.var: i}) for i in (E.ZERO, E.ONE))
        return second - first

    accesses = [(access, path) for stage, path in leaves([loop]) for access in (stage.target, *stage.loads)]
    sizes = {
        x: E.estimate(x.param.size)
        for x, path in accesses
        if x.param.role != "local" and all(inner.var in x.symbols for inner in path)
    }
    return any(2 * size >= max(sizes.values()) and first_step(x) is E.ONE for x, size in sizes.items())


def _inner_loops(body: Body) -> list[Loop]:
    return list(dict.fromkeys(loop for _, path in leaves(body) for loop in path))


def _steps(body: Body) -> int:
    return sum(
        E.estimate(item.extent) * _steps(item.body)
        if isinstance(item, Loop)
        else 1 + min(sum(stage.value.cost for stage in item) // 8, 3)
        for item in runs(body)
    )


def _kept_loops_first(body: Body) -> Body:
    """Reorders a simple nest of reductions so that each row is one result, and the longest sum comes next."""
    chain = outer_loops(body)
    stages = innermost_run(chain)
    summed = {tuple(loop.var in stage.reduced for loop in chain) for stage in stages if stage.reduced}
    if len(summed) != 1:
        return body
    flags = summed.pop()
    kept = [loop for loop, flag in zip(chain, flags) if not flag]
    rest = [loop for loop in chain if loop not in kept]
    if len(rest) > 1 and all(loop.extent.op == "const" for loop in rest[1:]) and rest[-1].extent.param < _LONG_LOOP:
        innermost = replace(rest[-1], body=tuple(stages), locals=chain[-1].locals)
        return _renested(kept, [joined([*rest[:-1], innermost])])  # as one loop, or lanes would be idle
    return _renested(kept + sorted(rest, key=lambda loop: -E.estimate(loop.extent)), stages)


def _rows_of(body: Body) -> tuple[list[Loop], Body]:
    rows = list(takewhile(lambda loop: not loop.is_reduced, outer_loops(body)))
    return rows, rows[-1].body if rows else body


class _GroupTiler(Tiler):
    """Code outside the lane loops runs in every thread of a group, and one of them stores its results."""

    def __init__(self, gpu: Gpu, group: int, groups: Expr, read: set[Buffer]) -> None:
        super().__init__()
        self.gpu, self.group, self.groups, self.read = gpu, group, groups, read
        self.lane = THREAD % group
        self.shared: list[Buffer] = []
        self.has_scratch = False

    def choose(self, body: Body) -> float:
        best = 0.0
        for loop in (item for item in body if isinstance(item, Loop) and self.group > 1):
            busy = min(E.estimate(loop.extent), self.group) if is_parallel(loop) else 0
            own, inside = busy * (4 if _is_contiguous(loop) else 1), self.choose(loop.body)
            if own > inside:
                self.put_in_lanes(loop, self.group)
            best = max(best, own, inside)
        return best

    def _is_private(self, buffer: Buffer) -> bool:
        return buffer.role == "local" and (self.group == 1 or buffer.lanes > 1 or not buffer.shape)

    def declare(self, buffer: Buffer) -> Declare:
        nbytes, private = replace(buffer, lanes=1).nbytes, self._is_private(buffer)
        if private and E.at_most(nbytes, E.const(_PRIVATE_BYTES)):
            return Declare(buffer)
        room, owners = aligned(nbytes), 1 if private else self.group
        taken = sum(E.static(other.nbytes) for other in self.shared)
        if not private and E.at_most(room * (BLOCK // owners) + taken, E.const(self.gpu.shared_bytes // 2)):
            self.shared.append(Buffer("uint8", (room * (BLOCK // owners),), "shared"))
            return Declare(buffer, self.shared[-1][THREAD // owners * room])
        self.has_scratch = True
        scratch = Buffer("uint8", (self.groups * (self.group // owners), room))
        return Declare(buffer, scratch[(CHUNK * BLOCK + THREAD) // owners * room])

    def _between_barriers(self, statements: list[Statement], stores: Sequence[Statement]) -> list[Statement]:
        """Waits for the group before and after it writes what others in it may read."""
        if all(self._is_private(b) or (b.role != "local" and b not in self.read) for b in written(stores)):
            return statements
        barrier = Call("sync_group", template=[self.group])
        return [barrier, *statements, barrier]

    def run(self, run: Sequence[Stage], lanes: int) -> list[Statement]:
        (store,) = super().run(run, lanes)
        if lanes > 1 or self.group == 1 or not isinstance(store, Store):
            return [store]
        own = [pair for pair in store.assignments if self._is_private(pair[0].param)]
        common = [pair for pair in store.assignments if not self._is_private(pair[0].param)]
        statements: list[Statement] = []
        for number, (target, value) in enumerate(common):
            if any(expr.op == "fold" for expr in E.walk([value])):  # which the whole group takes part in
                statements.append(Let(folded := E.symbol("folded", value.dtype, is_size=False), value))
                common[number] = target, folded
        if own:
            statements.append(Store(own))
        if common:
            first_lane: list[Statement] = [If(E.apply("eq", self.lane, 0), [Store(common)])]
            statements += self._between_barriers(first_lane, first_lane)
        return statements

    def iterate(self, loop: Loop, body: Sequence[Statement]) -> list[Statement]:
        if loop.var not in self.lanes:
            return [For(loop.var, E.ZERO, loop.extent, body)]
        loop, iteration = widened(loop, body) if E.estimate(loop.extent) >= 4 * self.group else (loop, body)
        in_lanes = For(loop.var, self.lane, loop.extent, iteration, step=E.const(self.group))
        return self._between_barriers([in_lanes], body)


def _choose_group(rows: Sequence[Loop], inner: Body, gpu: Gpu, can_split: bool, in_one_block: bool) -> int:
    """How many threads share a row: one, a power of two up to a warp, or the block."""
    loops = [loop for loop in _inner_loops(inner) if is_parallel(loop)]
    longest = max((E.estimate(loop.extent) for loop in loops), default=0)
    count = max(E.estimate(trip_count(rows)), 1)
    reads_along_rows = bool(rows) and not any(_is_contiguous(loop) and E.estimate(loop.extent) >= 8 for loop in loops)
    if longest <= 4 or (reads_along_rows and count >= 32 and can_split and count * longest > 4 * _quick_threads(gpu)):
        return 1
    for_each_row = max((BLOCK if in_one_block else _quick_threads(gpu)) // count, 1)
    spare, covering = 2 ** math.floor(math.log2(for_each_row)), 2 ** math.ceil(math.log2(longest))
    if reads_along_rows or in_one_block:
        group = min(spare, covering // 2)
    elif longest >= 2048 or (longest >= 256 and count < 1024):
        group = BLOCK
    else:
        group = covering if spare >= covering else covering // 2
    return BLOCK if group >= BLOCK and (longest >= 2048 or count < 1024) else min(group, 32)


def _split(
    rows: Sequence[Loop], loop: Loop, gpu: Gpu, group: int, trusts_hints: bool
) -> tuple[Body, list[Body]] | None:
    """Cuts the loop inside the rows into parts, if that gives idle threads something to do."""
    probe = _GroupTiler(gpu, group, E.ONE, set())
    probe.choose([loop])
    most = _busy_threads(gpu) // (max(E.estimate(trip_count(rows)), 1) * group)
    least_iterations = math.ceil(_STEPS_WORTH_A_PART * group / max(_steps(loop.body), 1))
    unit = max(group, 4) if loop.var in probe.lanes else 1  # keeps each part aligned
    parts = E.maximum(E.minimum(loop.extent // max(least_iterations, unit), most), 1)
    if most < 2 or (E.estimate(parts) <= 3 if trusts_hints else E.at_most(parts, E.const(3))):
        return None
    part, length = E.symbol("part", hint=0), E.ceil_div(loop.extent, parts * unit) * unit
    own = {loop.var: part * length + loop.var}
    body, second_passes = split_reductions(_renested(rows, [loop]), loop.var, part, parts)
    moved = map_stages(body, lambda stage: stage.substituted(own))
    (own_range,) = _rows_of(moved)[1]
    assert isinstance(own_range, Loop)
    own_range = replace(own_range, extent=E.maximum(E.minimum(length, loop.extent - part * length), 0))
    return _renested([Loop(part, parts, ()), *rows], [own_range]), second_passes


def tile_loops(body: Body, gpu: Gpu, is_second_pass: bool = False, in_one_block: bool = False) -> list[Kernel]:
    body, second_passes = _kept_loops_first(body), list[Body]()
    rows, inner = _rows_of(body)
    only = inner[0] if len(inner) == 1 and isinstance(inner[0], Loop) and is_parallel(inner[0]) else None
    group = _choose_group(rows, inner, gpu, only is not None, in_one_block)
    may_split = not in_one_block and not (rows and rows[-1].locals)
    if only is not None and may_split and (cut := _split(rows, only, gpu, group, trusts_hints=is_second_pass)):
        body, second_passes = cut
        rows, inner = _rows_of(body)

    stages = [stage for stage, _ in leaves(body)]
    read = {buffer for stage in stages for buffer in stage.reads} | {s.out for s in stages if s.kind == "write"}
    count, most_with_scratch = trip_count(rows), 2 * _busy_threads(gpu) // BLOCK  # each block has its own scratch
    groups = E.minimum(count, count_blocks(count * group, most_with_scratch) * (BLOCK // group))
    tiler = _GroupTiler(gpu, group, groups, read)
    tiler.choose(inner)
    statements: Sequence[Statement] = tiler.iteration(rows[-1], 1) if rows else tiler.statements(inner)
    if rows and group == 1 and 2 * E.estimate(count) >= _quick_threads(gpu):  # or more threads beat wider accesses
        rows[-1], statements = widened(rows[-1], statements)
    count, row = trip_count(rows), E.symbol("row")
    most = most_with_scratch if tiler.has_scratch else MOST_BLOCKS
    blocks = count_blocks(count * group, 1 if in_one_block else most)
    first = (CHUNK * BLOCK + THREAD) // group
    each_row = For(row, first, count, [*lets(row, rows), *statements], step=blocks * (BLOCK // group))
    kernels = [Kernel([*map(Declare, tiler.shared), each_row], blocks)]
    for second_pass in second_passes:
        kernels += tile_loops(second_pass, gpu, is_second_pass=True)
    return kernels

"""Vectorization and parallelization for the CPU: which loop runs in lanes, and how threads share the outermost.

for i in 0..m: for j in 0..n: y[i, j] = exp(x[i, j])
becomes
for i in this chunk of 0..m: for j in 0..n by 16: y[i, j:j+16] = exp(x[i, j:j+16])
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from symdl.codegen.cpu.rows import down_columns, in_blocks
from symdl.codegen.cpu.target import Cpu
from symdl.codegen.cpu.vector_printer import runs_lane_by_lane
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.nests import Loop, leaves, map_stages, runs
from symdl.codegen.ir.program import CHUNK, Declare, For, Kernel, Statement
from symdl.codegen.ir.stages import Buffer, Stage
from symdl.codegen.passes.memory import aligned
from symdl.codegen.passes.tiling import (
    Body,
    Tiler,
    innermost_run,
    is_parallel,
    joined,
    outer_loops,
    privatized,
    split_reductions,
    trip_count,
)

# Costs count simple operations, of which a core does two or three in a cycle.
_LOOP_COST = 3
_FOLD_COST = 24
_SMALL_BODY = 14  # cheap enough to be held up by a single running total
_REPEATED_BODY = 40  # cheap enough to print twice, and for masks to matter
_SCALAR_DRAG = 25  # scalar code is a chain of latencies: it shows beside this many times as much vector work
_STACK_BYTES = 2048


def count_chunks(work: Expr, cpu: Cpu) -> Expr:
    """Each further chunk makes the others wait a little longer, so many must each be larger."""
    wanted = work // cpu.grain if cpu.threads <= 8 else E.minimum(work // cpu.grain, 7 + work // (4 * cpu.grain))
    return E.maximum(E.minimum(wanted, cpu.threads), 1)


def chunk_range(count: Expr, chunks: Expr) -> tuple[Expr, Expr]:
    """Where the current chunk starts and stops, among `count` equal units of work."""
    return (E.ZERO, count) if chunks is E.ONE else (count * CHUNK // chunks, count * (CHUNK + 1) // chunks)


def _operations(run: Sequence[Stage]) -> list[Expr]:
    """What a run computes each time. The rest is the same throughout the kernel, and is computed once."""
    changing: dict[Expr, None] = {}
    for expr in E.walk([stage.value for stage in run] + [stage.target for stage in run if stage.kind != "reduce"]):
        is_local = expr.op == "load" and expr.param.role == "local"
        if expr.symbols or is_local or not changing.keys().isdisjoint(expr.args):
            changing[expr] = None
    return list(changing)


def _run_cost(run: Sequence[Stage]) -> int:
    return sum(expr.own_cost for expr in _operations(run))


def _runs_within(body: Sequence[Loop | Stage], iterations: int = 1) -> Iterator[tuple[list[Stage], int]]:
    for item in runs(body):
        if isinstance(item, Loop):
            yield from _runs_within(item.body, iterations * E.estimate(item.extent))
        else:
            yield item, iterations


def _body_cost(loop: Loop) -> float:
    """The cost of one iteration, or infinity if there are loops inside."""
    run = innermost_run([loop])
    return _run_cost(run) if run else math.inf


class VectorTiler(Tiler):
    """Locals too big for the stack get room for each of `chunks`. `spans` are the chunk's ranges of some loops."""

    def __init__(self, cpu: Cpu, chunks: Expr = E.ONE) -> None:
        super().__init__()
        self.cpu, self.chunks = cpu, chunks
        self.spans: dict[Expr, tuple[Expr, Expr]] = {}

    def lanes_for(self, roots: Iterable[Expr]) -> int:
        """Enough lanes to fill a register with the narrowest number among `roots`."""
        sizes = (E.itemsize(expr.dtype) for expr in E.walk(roots) if expr.dtype != "bool" and expr.op != "const")
        return self.cpu.lanes(min(sizes, default=4))

    def _lane_cost(self, expr: Expr, var: Expr, lanes: int) -> float:
        if expr.op == "fold":
            return math.inf
        if expr.is_small and var not in expr.symbols:
            return 0  # an index that all lanes share, for which the scalar units have time
        if expr.op == "load":
            step = E.stride(expr.args[0], var)
            if step not in (E.ZERO, E.ONE):
                return lanes * (4 if step is None else 1.5)
        elif runs_lane_by_lane(expr, self.cpu):
            return lanes * (expr.own_cost + 2)
        registers = lanes // self.cpu.lanes(E.itemsize(expr.dtype))
        return expr.own_cost * max(registers, 1)

    def _vector_cost(self, loop: Loop, lanes: int) -> float:
        is_ragged = any(loop.var in inner.extent.symbols for _, path in leaves(loop.body) for inner in path)
        if is_ragged or not is_parallel(loop):  # all lanes must make the same iterations inside
            return math.inf
        body = sum(
            iterations * (_LOOP_COST + sum(self._lane_cost(expr, loop.var, lanes) for expr in _operations(run)))
            for run, iterations in _runs_within(loop.body)
        )
        folds = sum(
            math.prod(E.estimate(inner.extent) for inner in path if inner.var not in stage.reduced)
            for stage, path in leaves(loop.body)
            if loop.var in stage.reduced
        )
        return math.ceil(E.estimate(loop.extent) / lanes) * body + folds * _FOLD_COST

    def choose(self, body: Sequence[Loop | Stage]) -> float:
        """Picks the vector loops that make `body` cheapest, and returns its cost."""
        total = 0.0
        for item in runs(body):
            if not isinstance(item, Loop):
                total += _run_cost(item) + len(item)
                continue
            lanes = self.lanes_for(root for stage, _ in leaves(item.body) for root in (stage.target, stage.value))
            outside = self._vector_cost(item, lanes)
            inside = E.estimate(item.extent) * (self.choose(item.body) + _LOOP_COST)
            if outside < inside:
                self.put_in_lanes(item, lanes)
            total += min(outside, inside)
        return total

    def count_totals(self, loop: Loop) -> int:
        lanes = self.lanes[loop.var]
        is_held_up = loop.is_reduced and _body_cost(loop) <= _SMALL_BODY
        return 4 * lanes if is_held_up and E.estimate(loop.extent) >= 8 * lanes else lanes

    def declare(self, buffer: Buffer) -> Declare:
        if buffer.nbytes.op == "const" and buffer.nbytes.param <= _STACK_BYTES:
            return Declare(buffer)
        room = aligned(buffer.nbytes) + 64  # a spare cache line keeps prefetchers off a neighbour's room
        return Declare(buffer, Buffer("uint8", (self.chunks, room))[room * CHUNK])

    def iterate(self, loop: Loop, body: Sequence[Statement]) -> list[Statement]:
        start, stop = self.spans.get(loop.var, (E.ZERO, loop.extent))
        if loop.var not in self.lanes:
            return [For(loop.var, start, stop, body)]
        lanes, wide = self.lanes[loop.var], self.count_totals(loop)
        ragged = loop.extent % lanes is not E.ZERO
        is_worth_a_tail = ragged and _body_cost(loop) <= _REPEATED_BODY and E.estimate(loop.extent) > lanes
        if wide == lanes and (self.cpu.is_draft or not is_worth_a_tail):
            return [For(loop.var, start, stop, body, lanes=lanes, masked=ragged)]
        middle = start + E.maximum(stop - start, 0) // wide * wide
        tail = [] if middle is stop else [For(loop.var, middle, stop, body, lanes=lanes, masked=ragged)]
        return [For(loop.var, start, middle, body, lanes=wide), *tail]


def _work(loop: Loop, cost: float) -> Expr:
    """`cost` as an expression that grows with the extents."""
    sizes = (E.product(inner.extent for inner in path) for _, path in leaves([loop]))
    size = E.substitute(max(sizes, key=E.estimate), {loop.var: E.ZERO})
    if size.op == "const":
        return E.const(min(cost, 2**60))
    return size * math.ceil(64 * cost / max(E.estimate(size), 1)) // 64


def _is_worth_blocking(loop: Loop, cost: float, rows: int) -> bool:
    once_a_row = _run_cost([item for item in loop.body if isinstance(item, Stage)])
    iterations = E.estimate(loop.extent)
    has_passes = len(loop.body) > 1 and any(isinstance(item, Loop) for item in loop.body)
    return has_passes and iterations >= rows and once_a_row * iterations * _SCALAR_DRAG > cost and is_parallel(loop)


def _with_enough_iterations(loop: Loop, tiler: VectorTiler, threads: int) -> Loop:
    """Joins the outermost loops until threads can have even chunks of them."""
    while len(pair := outer_loops([loop])[:2]) == 2:
        iterations = E.estimate(loop.extent)
        if iterations >= 8 * threads or iterations % threads == 0:
            break
        is_alike = all((pair[0].var in s.reduced) == (pair[1].var in s.reduced) for s, _ in leaves(loop.body))
        if not is_alike or not is_parallel(pair[1]) or any(own.var in tiler.lanes for own in pair):
            break
        loop = joined(pair)
    return loop


def _privatized_scatter(body: Body, cpu: Cpu) -> list[Kernel]:
    """Threads add their chunks of many rows into copies of a small table. No kernel if the nest is of another kind."""
    (stage, loops), *others = leaves(body)
    if others or stage.kind != "write" or not stage.combine or not loops or is_parallel(loops[0]):
        return []
    work = trip_count(loops) // 2
    tiler = VectorTiler(cpu, count_chunks(work, cpu))
    most_copies = E.estimate(trip_count(loops)) // (4 * max(E.estimate(stage.out.size), 1))
    if not 1 < E.estimate(tiler.chunks) <= most_copies:
        return []
    if stage.out.size.op != "const":  # a later call's table may be large
        tiler.chunks = E.maximum(E.minimum(tiler.chunks, trip_count(loops) // E.maximum(4 * stage.out.size, 1)), 1)
    clear, target, join = privatized(stage, Loop(CHUNK, tiler.chunks, ()))
    body = map_stages(body, lambda _: replace(stage, target=target))
    tiler.choose(body)
    tiler.spans[loops[0].var] = chunk_range(loops[0].extent, tiler.chunks)
    return [*tile_loops(clear, cpu), Kernel(tiler.statements(body), tiler.chunks, work), *tile_loops(join, cpu)]


def tile_loops(body: Sequence[Loop | Stage], cpu: Cpu) -> list[Kernel]:
    if kernels := _privatized_scatter(body, cpu):
        return kernels
    tiler, body = VectorTiler(cpu), down_columns(body)
    cost = tiler.choose(body)
    loop = body[0]
    if not isinstance(loop, Loop):
        return [Kernel(tiler.statements(body))]
    work = _work(loop, cost)
    if loop.var not in tiler.lanes and _is_worth_blocking(loop, cost, cpu.lanes(4)):
        tiler, loop = VectorTiler(cpu), in_blocks(loop, cpu.lanes(4))
        tiler.choose(loop.body)
        body = [loop]
    if len(body) == 1 and is_parallel(loop):
        tiler.chunks = count_chunks(work, cpu)
    if tiler.chunks is E.ONE:
        return [Kernel(tiler.statements(body), work=work)]
    loop = _with_enough_iterations(loop, tiler, E.estimate(tiler.chunks))
    lanes = tiler.lanes.get(loop.var, 1)
    start, stop = chunk_range(E.ceil_div(loop.extent, lanes), tiler.chunks)
    tiler.spans[loop.var] = E.minimum(start * lanes, loop.extent), E.minimum(stop * lanes, loop.extent)
    body, second_passes = split_reductions([loop], loop.var, CHUNK, tiler.chunks)
    kernels = [Kernel(tiler.statements(body), tiler.chunks, work)]
    if joins := [item for second_pass in second_passes for item in second_pass]:
        rest = VectorTiler(cpu)
        rest.choose(joins)
        kernels.append(Kernel(rest.statements(joins)))
    return kernels

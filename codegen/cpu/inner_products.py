"""A small product over a long depth, along which both operands lie in order: the vectors run along the depth.

That is the gradient of filters with few channels, whose columns would leave most lanes of a tile idle.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from symdl.codegen.cpu.loops import VectorTiler, count_chunks, share_of, tile_loops
from symdl.codegen.cpu.target import Cpu
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.nests import Loop
from symdl.codegen.ir.program import CHUNK, For, Kernel, Statement, Store
from symdl.codegen.ir.stages import Buffer, Stage, pair
from symdl.codegen.passes.tiling import joining_parts, lets, trip_count, unflattened

_MOST_RESULTS = 1 << 13
_BLOCK = 2048  # of the depth: all tiles take their turn at it while it is in the cache


def _sides(height: int, width: int, registers: int) -> tuple[float, int, int]:
    """The cycles that one vector of the depth takes with the best tile, and its rows and columns."""
    return min(
        (math.ceil(height / m) * math.ceil(width / n) * (max(m * n / 2, m + n, 4) + 0.5), m, n)
        for m, n in itertools.product(range(1, min(height, 6) + 1), range(1, min(width, 6) + 1))
        if m * n + min(m, n) + 2 <= registers
    )


def tile_inner_products(
    loops: Sequence[Loop], summed: Sequence[Loop], stages: Sequence[Stage], cpu: Cpu, cycles_to_beat: float
) -> list[Kernel]:
    """No kernel if the product is of another kind, or if this would take longer."""
    (product, *epilogue), (first, *inner), last = stages, summed, summed[-1]
    operands, dtype, depth = product.value.args, product.value.dtype, trip_count(summed)
    sides = [[loop for loop in loops if loop.var not in other.symbols] for other in reversed(operands)]
    if not (
        all(E.stride(x.args[0], last.var) is E.ONE for x in operands)
        and sorted(map(id, itertools.chain(*sides))) == sorted(map(id, loops))
        and E.at_most(trip_count(loops), E.const(_MOST_RESULTS))
        and E.estimate(depth) >= _BLOCK
        and E.estimate(trip_count(inner)) <= 16 * _BLOCK
    ):
        return []
    lanes, counts = cpu.lanes(E.itemsize(dtype)), [trip_count(side).param for side in sides]
    cycles, *tile = _sides(counts[0], counts[1], cpu.isa.registers)
    vectors = math.ceil(E.estimate(last.extent) / lanes) * E.estimate(trip_count(summed[:-1]))
    if 1.1 * cycles * vectors >= cycles_to_beat:
        return []
    work = trip_count(loops) * depth // lanes
    tiler = VectorTiler(cpu, count_chunks(work, cpu))
    partial, join = joining_parts(product, epilogue, loops, Loop(CHUNK, tiler.chunks, ()))

    tiles = [Loop(E.symbol("tile"), E.ceil_div(count, size), ()) for count, size in zip(counts, tile)]
    totals: dict[Expr, Expr] = {}  # with the term that each gets
    stores: list[Statement] = []
    for place in itertools.product(*map(range, tile)):
        numbers = [own.var * size + n for own, size, n in zip(tiles, tile, place)]
        where, is_real = dict[Expr, Expr](), E.TRUE
        for number, count, size, side in zip(numbers, counts, tile, sides, strict=True):
            where |= unflattened(E.minimum(number, count - 1) if count % size else number, side)
            is_real = is_real & (number < count) if count % size else is_real
        total, home = Buffer(dtype, (), "local", lanes=lanes)[()], E.substitute(partial, where)
        totals[total] = replace(product, value=pair(*(E.substitute(x, where) for x in operands))).combined(total)
        stores.append(Store([(home, home + E.select(is_real, E.intern("fold", dtype, (total,), "add"), 0))]))

    block, (low, high) = E.symbol("block"), share_of(first.extent, tiler.chunks)
    length = max(_BLOCK // max(E.estimate(trip_count(inner)), 1), 1)
    spans = {loop: (E.ZERO, loop.extent) for loop in inner} | {first: (block, E.minimum(block + length, high))}
    (start, stop), step = spans[last], [Store(list(totals.items()))]
    middle = start + E.maximum(stop - start, 0) // lanes * lanes
    body: list[Statement] = [For(last.var, start, middle, step, lanes=lanes)]
    body += [For(last.var, middle, stop, step, lanes=lanes, masked=True)] * (middle is not stop)
    for loop in reversed(summed[:-1]):
        body = [For(loop.var, *spans[loop], body)]
    zeros = Store([(total, E.const(0, dtype)) for total in totals])
    body = [*(tiler.declare(total.param) for total in totals), zeros, *body, *stores]
    number, results = E.symbol("number"), trip_count(loops)
    clear = For(number, E.ZERO, results, [Store([(partial.param[CHUNK * results + number], E.const(0, dtype))])])
    each = For(number, E.ZERO, trip_count(tiles), [*lets(number, tiles), *body])
    blocks = For(block, low, high, [each], step=E.const(length))
    return [Kernel([clear, blocks], tiler.chunks, work), *tile_loops(join, cpu)]

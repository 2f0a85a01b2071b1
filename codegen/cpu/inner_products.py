"""A small product with a long K, along which both operands lie in order: the vectors run along K.

    for i, j, k: c[i, j] += a[i, k] * b[j, k]
    becomes
    for a tile of i, j: (for k by 16: sums[i, j] += a[i, k:k+16] * b[j, k:k+16]);  c[i, j] = fold(sums[i, j])

That is the gradient of filters with few channels, whose columns would leave most lanes of a tile idle.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from symdl.codegen.cpu.loops import VectorTiler, chunk_range, count_chunks, tile_loops
from symdl.codegen.cpu.target import Cpu
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.nests import Loop
from symdl.codegen.ir.program import CHUNK, For, Kernel, Statement, Store
from symdl.codegen.ir.stages import Buffer, Stage, pair
from symdl.codegen.passes.tiling import lets, split_k, trip_count, unflattened

_MOST_RESULTS = 1 << 13
_BLOCK = 2048  # of K: all tiles take their turn at it while it is in the cache


def _best_tile(height: int, width: int, registers: int) -> tuple[float, int, int]:
    """The cycles that one vector of K takes with the best tile, and its rows and columns."""
    return min(
        (math.ceil(height / m) * math.ceil(width / n) * (max(m * n / 2, m + n, 4) + 0.5), m, n)
        for m, n in itertools.product(range(1, min(height, 6) + 1), range(1, min(width, 6) + 1))
        if m * n + min(m, n) + 2 <= registers
    )


def tile_inner_products(
    loops: Sequence[Loop], summed: Sequence[Loop], stages: Sequence[Stage], cpu: Cpu, cycles_to_beat: float
) -> list[Kernel]:
    """No kernel if the product is of another kind, or if this would take longer."""
    product, *epilogue = stages
    first, inner, last = summed[0], summed[1:], summed[-1]
    operands, dtype, k = product.value.args, product.value.dtype, trip_count(summed)
    rows, columns = sides = [[loop for loop in loops if loop.var not in x.symbols] for x in reversed(operands)]
    if not (
        all(E.stride(x.args[0], last.var) is E.ONE for x in operands)
        and all((loop in rows) != (loop in columns) for loop in loops)
        and E.at_most(trip_count(loops), E.const(_MOST_RESULTS))
        and E.estimate(k) >= _BLOCK
        and E.estimate(trip_count(inner)) <= 16 * _BLOCK
    ):
        return []
    lanes, counts = cpu.lanes(E.itemsize(dtype)), [trip_count(side).param for side in sides]
    cycles, *tile = _best_tile(counts[0], counts[1], cpu.isa.registers)
    vectors = math.ceil(E.estimate(last.extent) / lanes) * E.estimate(trip_count(summed[:-1]))
    if 1.1 * cycles * vectors >= cycles_to_beat:
        return []
    if cpu.is_draft:
        tile = [min(side, 2) for side in tile]
    work = trip_count(loops) * k // lanes
    tiler = VectorTiler(cpu, count_chunks(work, cpu))
    partial, join = split_k(product, epilogue, loops, Loop(CHUNK, tiler.chunks, ()))

    tiles = [Loop(E.symbol("tile"), E.ceil_div(count, size), ()) for count, size in zip(counts, tile)]
    totals: dict[Expr, Expr] = {}  # with the term that each gets
    stores: list[Statement] = []
    for place in itertools.product(*map(range, tile)):
        numbers = [own.var * size + n for own, size, n in zip(tiles, tile, place)]
        where, is_real = dict[Expr, Expr](), E.TRUE
        for number, count, size, side in zip(numbers, counts, tile, sides, strict=True):
            if count % size:  # the last tile's spare places repeat a real one
                is_real, number = is_real & (number < count), E.minimum(number, count - 1)
            where |= unflattened(number, side)
        total, home = Buffer(dtype, (), "local", lanes=lanes)[()], E.substitute(partial, where)
        totals[total] = replace(product, value=pair(*(E.substitute(x, where) for x in operands))).combined(total)
        stores.append(Store([(home, home + E.select(is_real, E.intern("fold", dtype, (total,), "add"), 0))]))

    block = E.symbol("block")
    low, high = chunk_range(first.extent, tiler.chunks)
    length = max(_BLOCK // max(E.estimate(trip_count(inner)), 1), 1)
    spans = {loop: (E.ZERO, loop.extent) for loop in inner} | {first: (block, E.minimum(block + length, high))}
    start, stop = spans[last]
    step = [Store(list(totals.items()))]
    middle = start + E.maximum(stop - start, 0) // lanes * lanes
    body: list[Statement] = [For(last.var, start, middle, step, lanes=lanes)]
    if middle is not stop:
        body.append(For(last.var, middle, stop, step, lanes=lanes, masked=True))
    for loop in reversed(summed[:-1]):
        body = [For(loop.var, *spans[loop], body)]
    zeros = Store([(total, E.const(0, dtype)) for total in totals])
    body = [*(tiler.declare(total.param) for total in totals), zeros, *body, *stores]
    number, results = E.symbol("number"), trip_count(loops)
    clear = For(number, E.ZERO, results, [Store([(partial.param[CHUNK * results + number], E.const(0, dtype))])])
    each = For(number, E.ZERO, trip_count(tiles), [*lets(number, tiles), *body])
    blocks = For(block, low, high, [each], step=E.const(length))
    return [Kernel([clear, blocks], tiler.chunks, work), *tile_loops(join, cpu)]

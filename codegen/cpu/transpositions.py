"""Elementwise work on operands that lie the other way round: a tile of each is transposed in registers first.

for i, j: y[i, j] = x[j, i] + b[j]
becomes
for each tile: t = transpose(the tile of x);  for i, j in it: y[i, j] = t[i, j] + b[j]
"""

from __future__ import annotations

from dataclasses import replace

from symdl.codegen.cpu.loops import VectorTiler, chunk_range, count_chunks
from symdl.codegen.cpu.target import Cpu
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.nests import Loop
from symdl.codegen.ir.program import Address, Call, For, Kernel, Statement
from symdl.codegen.ir.stages import Buffer
from symdl.codegen.passes.tiling import Body, crosswise_loads, innermost_run, lets, outer_loops, trip_count

_TILE = 64
_SHORTEST = 6


def can_transpose(dtype: str) -> bool:
    return E.itemsize(dtype) >= 4


def transpose(to: Expr, to_pitch: Expr, source: Expr, pitch: Expr, rows: Expr, length: Expr) -> Call:
    """Copies `rows` rows of `length` elements from `source` on, as columns."""
    return Call("transpose", [Address(to, is_written=True), to_pitch, Address(source), pitch, rows, length], [to.dtype])


def tile_transposition(body: Body, cpu: Cpu) -> list[Kernel]:
    """No kernel if the nest is of another kind."""
    loops = outer_loops(body)
    run = innermost_run(loops)
    if not run or any(stage.kind != "map" for stage in run) or loops[-1].locals:
        return []
    rows, crosswise = crosswise_loads(loops, run, _SHORTEST) or (loops[0], [])
    found = [load for load in crosswise if can_transpose(load.dtype) and load.cost == 1]
    if not found:
        return []
    columns, work = loops[-1], trip_count(loops) * (3 + sum(stage.value.cost for stage in run)) // cpu.lanes(4)
    tiler = VectorTiler(cpu, count_chunks(work, cpu))
    outer = [loop for loop in loops[:-1] if loop is not rows]
    down, across = tiles = [Loop(E.symbol("tile"), E.ceil_div(loop.extent, _TILE), ()) for loop in (rows, columns)]
    height, width = (
        E.minimum(loop.extent - tile.var * _TILE, _TILE) if loop.extent % _TILE is not E.ZERO else E.const(_TILE)
        for loop, tile in zip((rows, columns), tiles)
    )
    corner = {rows.var: down.var * _TILE, columns.var: across.var * _TILE}
    staged = {load: Buffer(load.dtype, (E.const(_TILE), E.const(_TILE)), "local") for load in found}
    copies: list[Statement] = []
    for load, buffer in staged.items():
        pitch = E.stride(load.args[0], columns.var)
        assert pitch is not None
        copies.append(transpose(buffer[E.ZERO], E.const(_TILE), E.substitute(load, corner), pitch, width, height))
    i, j = E.symbol("i"), E.symbol("j")
    moves = {rows.var: corner[rows.var] + i, columns.var: corner[columns.var] + j}
    reads = {load: buffer[i * _TILE + j] for load, buffer in staged.items()}
    moved = tuple(stage.changed(lambda root: E.substitute(E.replace(root, reads), moves)) for stage in run)
    inner = Loop(j, width, moved)
    tiler.lanes[j] = tiler.lanes_for(root for stage in moved for root in (stage.target, stage.value))
    number, numbered = E.symbol("number"), [*outer, *tiles]
    each = [*lets(number, numbered), *copies, *tiler.statements([replace(rows, var=i, extent=height, body=(inner,))])]
    chunk = For(number, *chunk_range(trip_count(numbered), tiler.chunks), each)
    return [Kernel([*map(tiler.declare, staged.values()), chunk], tiler.chunks, work)]

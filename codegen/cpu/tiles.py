"""Chooses the register tile of a product's micro-kernel: some rows, by some vectors of columns."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from symdl.codegen.cpu.target import Cpu
from symdl.codegen.cpu.transpositions import can_transpose
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.nests import Loop
from symdl.codegen.ir.stages import Stage
from symdl.codegen.passes.tiling import trip_count

_MOST_ROWS = 12  # each row needs an address register
_MOST_VECTORS = 6
_DRAFT_SUMS = 6  # vectors
_CACHED_BYTES = 8 << 20


@dataclass(frozen=True)
class Tile:
    """The operand `right` varies along the `column` loop, and along none of the `row_loops`."""

    row_loops: Sequence[Loop]
    column: Loop
    left: Expr
    right: Expr
    rows: int
    vectors: int
    columns: int
    packed: bool  # whether a panel of `right` is copied before its rows stream past
    is_transposed: bool  # whether that copy is a transposition
    cost: float


def _tiles(
    loops: Sequence[Loop], summed: Sequence[Loop], stages: Sequence[Stage], cpu: Cpu, chunks: int
) -> Iterator[Tile]:
    """Every way to tile a product and its epilogue, with its cost in cycles."""
    product, *epilogue = stages
    lanes, k = cpu.lanes(E.itemsize(product.value.dtype)), E.estimate(trip_count(summed))
    accesses = [product.target, *(load for stage in epilogue for load in (stage.target, *stage.loads))]
    # The rows of several arrays, a power of two apart, would fall into more ways than a cache set has.
    most_rows = _MOST_ROWS if len({stage.out for stage in epilogue}) <= 1 else 8
    for column in loops:
        left, right = sorted(product.value.args, key=lambda operand: column.var in operand.symbols)
        row_loops = [loop for loop in loops if loop.var not in right.symbols and loop is not column]
        if column.var in left.symbols or not row_loops:
            continue
        m, n = max(E.estimate(trip_count(row_loops)), 1), max(E.estimate(column.extent), 1)
        others = E.estimate(trip_count([loop for loop in loops if loop not in (*row_loops, column)]))
        left_cost = E.itemsize(left.dtype) / 16 if E.estimate(left.param.nbytes) > _CACHED_BYTES else 0  # from memory
        pitch = E.stride(right.args[0], column.var)
        is_along_k = E.stride(right.args[0], summed[-1].var) is E.ONE and E.estimate(summed[-1].extent) >= lanes // 2
        is_transposed = pitch not in (None, E.ONE) and is_along_k and can_transpose(right.dtype)
        vector_packing = 1 if pitch is E.ONE else 3 if is_transposed else lanes
        scattered = sum(E.stride(x.args[0], column.var) not in (E.ZERO, E.ONE) for x in set(accesses) if x.param.shape)
        for vectors in range(1, _MOST_VECTORS + 1):
            columns = vectors * lanes
            panels = math.ceil(n / columns)
            ragged = column.extent % columns is not E.ZERO
            for rows in range(1, min((cpu.isa.registers - vectors - 1) // vectors, most_rows, m) + 1):
                tiles = math.ceil(m / rows / chunks) * chunks
                packed = pitch is not E.ONE or (ragged and not cpu.has_masks) or (tiles >= 8 * chunks and panels > 1)
                step = max(rows * vectors / 2, (rows + 1.5 * vectors) / 2, 4) + 0.25 * vectors + 0.5
                step += rows * left_cost
                packing = k * vectors * vector_packing if packed else 0
                cost = panels * (tiles * (k * step + rows * vectors + 20) + packing) + 4 * scattered * m * n
                yield Tile(row_loops, column, left, right, rows, vectors, columns, packed, is_transposed, cost * others)


def choose_tile(loops: Sequence[Loop], summed: Sequence[Loop], stages: Sequence[Stage], cpu: Cpu, chunks: int) -> Tile:
    """Threads will take the rows in this many equal chunks."""
    tile = min(_tiles(loops, summed, stages, cpu, chunks), key=lambda tile: tile.cost)
    # Fewer rows make less code, and leave each sum in its order.
    return replace(tile, rows=min(tile.rows, max(_DRAFT_SUMS // tile.vectors, 1))) if cpu.is_draft else tile

"""Tiles a matrix product for the CPU, as BLIS does. K is the dimension that is summed over.

    for each panel of columns: for each block of K: pack the panel;
        for each tile of rows: the micro-kernel sums the block in registers;
            after the last block, the epilogue finishes the tile

Threads take chunks of the tiles, or splits of K if there are too few panels to go round.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace

from symdl.codegen.cpu.inner_products import tile_inner_products
from symdl.codegen.cpu.loops import VectorTiler, chunk_range, count_chunks, tile_loops
from symdl.codegen.cpu.target import Cpu
from symdl.codegen.cpu.tiles import choose_tile
from symdl.codegen.cpu.transpositions import transpose
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.nests import Loop, leaves
from symdl.codegen.ir.program import CHUNK, For, If, Kernel, Statement, Store
from symdl.codegen.ir.stages import Buffer, flat_offset, pair
from symdl.codegen.passes.tiling import Body, finishing, lets, split_k, summed_loops, trip_count, unflattened

_PANEL_BYTES = 256 << 10  # a panel should stay in the second-level cache while rows stream past it


def _around(loops: Sequence[Loop], span: tuple[Expr, Expr], body: Sequence[Statement]) -> Sequence[Statement]:
    """`body` in the summed loops, the outermost of which covers only `span`."""
    for loop in reversed(loops):
        body = [For(loop.var, *(span if loop is loops[0] else (E.ZERO, loop.extent)), body)]
    return body


class _ProductKernel:
    def __init__(self, body: Body, cpu: Cpu, invariant: Container[Buffer]) -> None:
        (product, self.loops), *rest = leaves(body)
        self.product, summed = summed_loops(product)
        self.cpu, self.epilogue, self.dtype = cpu, [stage for stage, _ in rest], product.value.dtype
        self.chunks_rows = self._is_best_chunked_by_rows(invariant)
        row_chunks = cpu.threads if self.chunks_rows else 1
        self.tile = tile = choose_tile(self.loops, summed, [self.product, *self.epilogue], cpu, row_chunks)
        self.lanes = tile.columns // tile.vectors
        cost = trip_count(summed) + 2 + sum(min(stage.value.cost, 40) for stage in self.epilogue)
        self.work = trip_count(self.loops) * cost // self.lanes
        self.tiler = VectorTiler(cpu, count_chunks(self.work, cpu))
        self.batch = [loop for loop in self.loops if loop not in (*tile.row_loops, tile.column)]
        self.height, self.panels = trip_count(tile.row_loops), E.ceil_div(tile.column.extent, tile.columns)
        self.row_tiles = E.ceil_div(self.height, tile.rows)

        self.splits_k = not self.chunks_rows and self._has_too_few_panels(E.estimate(trip_count(summed)))
        self.splits = self.tiler.chunks if self.splits_k else E.ONE

        most = _PANEL_BYTES // (tile.columns * E.itemsize(self.dtype))
        self.outer, self.summed = self._cut_for_blocks(summed, most)
        inner, length = trip_count(self.summed[1:]), self.summed[0].extent
        block_length = max(most // max(E.estimate(inner), 1), 1)
        self.inner_blocks = E.maximum(E.ceil_div(length, self.splits * block_length), 1)  # along `summed[0]`
        self.blocks = trip_count(self.outer) * self.inner_blocks  # of each split
        # Between blocks every row's sums wait in memory; with one block, a single tile's do.
        waiting = tile.rows * (E.ONE if self.blocks is E.ONE else self.row_tiles)
        self.sums = Buffer(self.dtype, (waiting, E.const(tile.columns)), "local")
        longest = E.ceil_div(length, self.splits * self.inner_blocks)
        self.panel = Buffer(self.dtype, (longest, inner, E.const(tile.columns)), "local")
        self.all_panels: Buffer | None = None
        if tile.right.param in invariant and self._can_pack_before_loop():
            self.tile, self.all_panels = replace(tile, packed=True), Buffer(self.dtype, (self.panels, self.panel.size))

    def _is_best_chunked_by_rows(self, invariant: Container[Buffer]) -> bool:
        """In a loop each thread keeps to its own rows, as it does in the other kernels, if weights fit its cache."""
        weights = next(x for x in self.product.value.args if self.loops[-1].var in x.symbols)
        rows = E.estimate(trip_count([loop for loop in self.loops if loop.var not in weights.symbols]))
        fits = E.estimate(weights.param.nbytes) <= 2 * _PANEL_BYTES
        return weights.param in invariant and fits and rows >= 4 * self.cpu.threads

    def _has_too_few_panels(self, k: int) -> bool:
        """Whether threads had better split K. Each then gets a copy of the result, so that must not grow."""
        threads, panels = E.estimate(self.tiler.chunks), E.estimate(trip_count(self.batch) * self.panels)
        is_long = k >= max(256 * threads, 4 * E.estimate(self.height))
        return is_long and panels < 4 * threads and panels % threads > 0 and trip_count(self.loops).op == "const"

    def _cut_for_blocks(self, summed: Sequence[Loop], most: int) -> tuple[Sequence[Loop], Sequence[Loop]]:
        """A block of K is a range of the first loop after the cut, with all of those inside it."""
        fewest = 8 * E.estimate(self.splits) if self.splits_k else 0
        for cut, loop in enumerate(summed):
            fits = E.estimate(trip_count(summed[cut + 1 :])) <= most and E.estimate(loop.extent) >= fewest
            if fits or not E.at_most(E.ONE, loop.extent):
                break
        return summed[:cut], summed[cut:]

    def _can_pack_before_loop(self) -> bool:
        right, column = self.tile.right, self.tile.column
        is_invariant = right.cost == 1 and right.symbols <= {loop.var for loop in (column, *self.summed)}
        is_whole = self.blocks is E.ONE and not self.splits_k and not self.batch
        return is_invariant and is_whole and self.panel.size.op == column.extent.op == "const"

    @property
    def _packs_each_panel(self) -> bool:
        return self.tile.packed and self.all_panels is None

    def _columns(self, first: Expr, lanes: int, body: Sequence[Statement]) -> For:
        """A vector loop over one panel's columns."""
        column, width = self.tile.column, self.tile.columns
        is_whole = column.extent % width is E.ZERO
        # An epilogue in a narrower dtype has more lanes than the tile's vectors, and may not divide it.
        masked = bool(width % lanes) or not (is_whole or column.extent % lanes is E.ZERO)
        return For(column.var, first, self._last_column(first), body, lanes=lanes, masked=masked)

    def _last_column(self, first: Expr) -> Expr:
        extent, width = self.tile.column.extent, self.tile.columns
        return first + width if extent % width is E.ZERO else E.minimum(first + width, extent)

    def _first_row(self, number: Expr) -> Expr:
        overlaps = self.height.op == "const" and self.height.param % self.tile.rows  # the last tile, its neighbour
        return E.minimum(number * self.tile.rows, self.height - self.tile.rows) if overlaps else number * self.tile.rows

    def _in_row(self, root: Expr, number: Expr, row: int) -> Expr:
        index = self._first_row(number) + row
        index = index if self.height.op == "const" else E.minimum(index, self.height - 1)  # spare rows repeat the last
        return E.substitute(root, unflattened(index, self.tile.row_loops))

    def _micro_kernel(
        self, right: Expr, number: Expr, first_column: Expr, sums: Expr, block: Expr, span: tuple[Expr, Expr]
    ) -> For:
        tile = self.tile
        totals = [Buffer(self.dtype, (), "local", lanes=tile.columns)[()] for _ in range(tile.rows)]
        homes = [self.sums[sums + row * tile.columns + tile.column.var - first_column] for row in range(tile.rows)]
        terms = (
            replace(self.product, value=pair(self._in_row(tile.left, number, row), right)) for row in range(tile.rows)
        )
        body: list[Statement] = [
            *(self.tiler.declare(total.param) for total in totals),
            Store([(total, E.const(0, self.dtype)) for total in totals]),
            *_around(self.summed, span, [Store([(total, term.combined(total)) for total, term in zip(totals, terms)])]),
        ]
        if block is not E.ZERO:  # each block sums from zero: one long running sum would lose its digits
            body.append(If(block > 0, [Store([(total, home + total) for home, total in zip(homes, totals)])]))
        body.append(Store(list(zip(homes, totals))))
        if tile.packed:  # a packed panel is whole: its spare columns hold zeros
            return For(tile.column.var, first_column, first_column + tile.columns, body, lanes=tile.columns)
        return self._columns(first_column, tile.columns, body)

    def _in_panel(self, offset: Expr, first_column: Expr) -> Expr:
        if self.all_panels is None:
            return self.panel[offset]
        return self.all_panels[first_column // self.tile.columns * self.panel.size + offset]

    def _packed(self, first_column: Expr, start: Expr) -> Expr:
        first, *inner = self.summed
        k = flat_offset([loop.extent for loop in self.summed], [first.var - start, *(loop.var for loop in inner)])
        return self._in_panel(k * self.tile.columns + self.tile.column.var - first_column, first_column)

    def packing_before_loop(self) -> list[Kernel]:
        if self.all_panels is None:
            return []
        number = E.symbol("panel")
        body = self._pack(number * self.tile.columns, (E.ZERO, self.summed[0].extent))
        return [Kernel([For(number, E.ZERO, self.panels, body)], work=self.all_panels.size)]

    def _pack(self, first_column: Expr, span: tuple[Expr, Expr]) -> list[Statement]:
        tile, last, packed = self.tile, self.summed[-1], self._packed(first_column, span[0])
        statements: list[Statement] = []
        if tile.column.extent % tile.columns is not E.ZERO:
            i = E.symbol("i")
            zero = Store([(self._in_panel(i, first_column), E.const(0, self.dtype))])
            clear = For(i, E.ZERO, self.panel.size, [zero], lanes=self.lanes)
            statements.append(If(first_column + tile.columns > tile.column.extent, [clear]))
        if not tile.is_transposed:
            copy = self._columns(first_column, self.lanes, [Store([(packed, tile.right)])])
            return [*statements, *_around(self.summed, span, [copy])]
        start, stop = span if last is self.summed[0] else (E.ZERO, last.extent)
        to, source = (E.substitute(x, {tile.column.var: first_column, last.var: start}) for x in (packed, tile.right))
        pitch, width = E.stride(tile.right.args[0], tile.column.var), self._last_column(first_column) - first_column
        assert pitch is not None
        call = transpose(to, E.const(tile.columns), source, pitch, width, stop - start)
        return [*statements, *_around(self.summed[:-1], span, [call])]

    def _panel(self, first_column: Expr, tiles: tuple[Expr, Expr], partial: Expr | None) -> list[Statement]:
        tile, k = self.tile, self.summed[0]
        block = E.ZERO if self.blocks is E.ONE else E.symbol("block")
        if self.inner_blocks is E.ONE:
            inner_block, statements = E.ZERO, lets(block, self.outer)
        else:
            inner_block = E.symbol("block")
            statements = lets(block, [*self.outer, Loop(inner_block, self.inner_blocks, ())])
        own = CHUNK * self.inner_blocks + inner_block if self.splits_k else inner_block
        start, stop = (k.extent * edge // (self.splits * self.inner_blocks) for edge in (own, own + 1))
        right = self._packed(first_column, start) if tile.packed else tile.right
        if self._packs_each_panel:
            statements += self._pack(first_column, (start, stop))

        number, row = E.symbol("tile"), E.symbol("row")
        sums = E.ZERO if self.blocks is E.ONE else number * (tile.rows * tile.columns)
        value = self.sums[sums + (row - self._first_row(number)) * tile.columns + tile.column.var - first_column]
        stores = finishing(self.product, self.epilogue, value) if partial is None else [(partial, value)]
        lanes = self.tiler.lanes_for(expr for store in stores for expr in store)

        own_rows = number * tile.rows, E.minimum((number + 1) * tile.rows, self.height)
        finish = For(row, *own_rows, [*lets(row, tile.row_loops), self._columns(first_column, lanes, [Store(stores)])])
        each: list[Statement] = [
            self._micro_kernel(right, number, first_column, sums, block, (start, stop)),
            finish if block is E.ZERO else If(E.apply("eq", block + 1, self.blocks), [finish]),
        ]
        statements.append(For(number, *tiles, each))
        return statements if block is E.ZERO else [For(block, E.ZERO, self.blocks, statements)]

    def kernels(self) -> list[Kernel]:
        """Numbers the tiles panel by panel, and gives each chunk an equal range of them or of K."""
        partial, after = None, []
        if self.splits_k:
            loops = [*self.batch, *self.tile.row_loops, self.tile.column]
            partial, join = split_k(self.product, self.epilogue, loops, Loop(CHUNK, self.splits, ()))
            after = tile_loops(join, self.cpu)
        count = trip_count(self.batch) * self.panels * self.row_tiles
        low, high = chunk_range(count, E.ONE if self.splits_k or self.chunks_rows else self.tiler.chunks)
        number = E.symbol("panel")
        done = number * self.row_tiles
        if self.chunks_rows:
            tiles = chunk_range(self.row_tiles, self.tiler.chunks)
        else:
            tiles = E.maximum(low - done, 0), E.minimum(high - done, self.row_tiles)
        panel = number % self.panels if self.batch else number
        body = [*lets(number // self.panels, self.batch), *self._panel(panel * self.tile.columns, tiles, partial)]
        per_panel = E.maximum(self.row_tiles, 1)
        chunk = For(number, low // per_panel, E.ceil_div(high, per_panel), body)
        buffers = [self.sums, self.panel] if self._packs_each_panel else [self.sums]
        return [Kernel([*map(self.tiler.declare, buffers), chunk], self.tiler.chunks, self.work), *after]


def tile_product(body: Body, cpu: Cpu, invariant: Container[Buffer]) -> tuple[list[Kernel], list[Kernel]]:
    """The kernels to run once before a loop in which some buffers are `invariant`, and those of the product itself."""
    product = _ProductKernel(body, cpu, invariant)
    stages, summed = [product.product, *product.epilogue], [*product.outer, *product.summed]
    if kernels := tile_inner_products(product.loops, summed, stages, cpu, product.tile.cost):
        return [], kernels
    return product.packing_before_loop(), product.kernels()

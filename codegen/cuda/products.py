"""Tiles a matrix product for the GPU: cuBLAS if it is large, and otherwise register tiles with the epilogue fused."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from symdl.codegen.cuda.loops import count_blocks, tile_loops
from symdl.codegen.cuda.patterns import over
from symdl.codegen.cuda.target import Gpu
from symdl.codegen.cuda.tiles import LEFT, RIGHT, Problem, choose_tiles
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.nests import Loop, extents_by_index, flattened, leaves, nested
from symdl.codegen.ir.program import Address, Call, Declare, Kernel, Lambda, Statement, Store
from symdl.codegen.ir.stages import Buffer, Stage, pair
from symdl.codegen.passes.tiling import (
    Body,
    element_for_each_iteration,
    finishing,
    iteration_number,
    split_k,
    summed_loops,
    trip_count,
)
from symdl.codegen.printer import ctype
from symdl.cuda_kernels import BLOCK

GEMM = "gemm"  # not a skeleton: the host calls cuBLAS
_LIBRARY_TERMS = 1 << 27  # multiplications that outweigh a separate launch for the epilogue
_FEWEST_LIBRARY_ROWS = 32  # a thinner product is bound by memory, and gains more from its epilogue
_MOST_TAPS = 49
_SLOTS = 8  # values of an epilogue that a thread works out before it stores them


def _mapped(loops: Sequence[Loop], assignments: Sequence[tuple[Expr, Expr]], gpu: Gpu) -> list[Kernel]:
    stages = [Stage("map", target, value, extents_by_index(loops)) for target, value in assignments]
    return tile_loops(flattened(nested(extents_by_index(loops), *stages)), gpu) if stages else []


def _stride_over(x: Expr, loops: Sequence[Loop]) -> Expr | None:
    """None unless the loops go through `x` in even steps."""
    if len(loops) == 1:
        return E.stride(x.args[0], loops[0].var)
    return None if loops else E.ZERO


@dataclass(frozen=True)
class _Product:
    gpu: Gpu
    stage: Stage
    epilogue: Sequence[Stage]
    loops: Sequence[Loop]
    left: Expr
    right: Expr  # varies along the result's last axis, unless both operands do
    batch: Sequence[Loop]
    rows: Sequence[Loop]
    columns: Sequence[Loop]
    summed: Sequence[Loop]

    @property
    def reads_windows(self) -> bool:
        """Whether an operand as a plain matrix would be larger than the buffer that it is a view of."""
        loops = [*self.loops, *self.summed]
        return any(
            E.estimate(trip_count([loop for loop in loops if loop.var in x.symbols])) > E.estimate(x.param.size)
            for x in (self.left, self.right)
        )

    def _split_depth(self) -> tuple[Sequence[Loop], Sequence[Loop]]:
        """The summed loops that threads share, and the short ones of a window, which each thread unrolls."""
        count = len(self.summed)
        while len(self.summed) > 1 and count and E.at_most(self.summed[count - 1].extent, E.const(7)):
            if not E.at_most(trip_count(self.summed[count - 1 :]), E.const(_MOST_TAPS)):
                break
            count -= 1
        return self.summed[:count], self.summed[count:]

    def problem(self) -> Problem:
        def stride(x: Expr, loop: Loop) -> int:
            step = E.stride(x.args[0], loop.var)
            return E.UNKNOWN_EXTENT if step is None else E.estimate(step) - E.estimate(-step)

        rows, columns, depth, taps = (
            tuple((E.estimate(loop.extent), stride(self.left, loop), stride(self.right, loop)) for loop in loops)
            for loops in (self.rows, self.columns, *self._split_depth())
        )
        batches, is_known = E.estimate(trip_count(self.batch)), trip_count(self.summed).op == "const"
        itemsize = E.itemsize(self.left.dtype)
        slowdown = self.gpu.float64_slowdown if self.left.dtype == "float64" else max(itemsize // 4, 1)
        return Problem(batches, rows, columns, depth, taps, itemsize, is_known, slowdown, self.gpu)

    def as_tiles(self, in_one_block: bool) -> list[Kernel]:
        problem, dtype = self.problem(), self.left.dtype
        tiles = choose_tiles(problem, in_one_block)
        depth, taps = (self.summed, ()) if tiles.stage else self._split_depth()
        a, b, total = (E.symbol("number", dtype, is_size=False) for _ in range(3))
        part, slot = Loop(E.symbol("part"), E.const(tiles.parts), ()), Loop(E.symbol("slot"), E.const(_SLOTS), ())
        stores, joins = finishing(self.stage, self.epilogue, total), list[Kernel]()
        if tiles.parts > 1:
            partial, join = split_k(self.stage, self.epilogue, self.loops, part)
            stores, joins = [(partial, total)], tile_loops(join, self.gpu)
        held = [Buffer(target.dtype, (slot.extent,), "local")[slot.var] for target, _ in stores]
        shared = Buffer(dtype, (E.const(tiles.shared_elements),), "shared")
        parts, batches, rows, columns, terms = map(trip_count, ([part], self.batch, self.rows, self.columns, depth))
        places = [[part], self.batch, self.rows, self.columns, [slot]]
        arguments: list[Expr | Address | Lambda] = [
            *(parts, batches, rows, columns, terms),
            Address(shared[E.ZERO], is_written=True),
            over([self.batch, self.rows, depth, taps], result=self.left),
            over([self.batch, self.columns, depth, taps], result=self.right),
            Lambda([a, b, total], [], replace(self.stage, value=pair(a, b)).combined(total)),
            over(places, [Store([(own, value) for own, (_, value) in zip(held, stores)])], value=total),
            over(places, [Store([(target, own) for own, (target, _) in zip(held, stores)])]),
        ]
        is_small = all(E.at_most(n, E.const(1 << 30)) for n in (parts * batches * rows * columns, terms))
        slots = max(_SLOTS // len(stores) * 4 // max(problem.itemsize, 4), 1)
        template = [
            *(ctype(dtype), "i32" if is_small else "i64", *tiles.shape, tiles.stage),
            *(problem.lies_along_depth(LEFT), problem.lies_along_depth(RIGHT)),
            *(tiles.taps, tiles.unroll, slots, tiles.is_long),
        ]
        count = parts * batches * E.ceil_div(rows, tiles.height) * E.ceil_div(columns, tiles.width)
        blocks = E.ONE if in_one_block else count_blocks(count * BLOCK)
        declared = map(Declare, [shared, *(own.param for own in held)])
        body: list[Statement] = [*declared, Call("tiled_product", arguments, template)]
        return [Kernel(body, blocks, needs_all_registers=tiles.needs_all_registers), *joins]

    def _matrix(
        self, x: Expr, down: Sequence[Loop], across: Sequence[Loop], steady: set[Expr]
    ) -> tuple[list[Kernel], list[Any]]:
        """An operand as cuBLAS takes it: whether transposed, address, leading dimension, batch stride.

        One that is not such a matrix is copied first. So is one at a changing offset, which would spoil the replay.
        """
        groups = [self.batch, down, across]
        origin = E.substitute(x, {loop.var: E.ZERO for loops in groups for loop in loops})
        between, row, column = (_stride_over(x, loops) for loops in groups)
        is_fixed = origin.symbols <= steady and origin.cost == 1
        if is_fixed and row is not None and column is not None and between is not None and between.is_size:
            for transposed, unit, lead, loops in ((0, column, row, across), (1, row, column, down)):
                if unit is E.ONE and E.at_most(trip_count(loops), lead):
                    return [], [E.const(transposed), Address(origin), E.maximum(lead, 1), between]
        loops = [loop for group in groups for loop in group]
        copy, lead = element_for_each_iteration(x.dtype, loops), trip_count(across)
        kernels = _mapped(loops, [(copy, x)], self.gpu)
        return kernels, [E.ZERO, Address(copy.param[E.ZERO]), E.maximum(lead, 1), lead * trip_count(down)]

    def as_library_call(self, steady: set[Expr]) -> list[Kernel]:
        copy_left, left = self._matrix(self.left, self.rows, self.summed, steady)
        copy_right, right = self._matrix(self.right, self.summed, self.columns, steady)
        out, loops = self.stage.target, [*self.batch, *self.rows, *self.columns]
        # cuBLAS cannot test the failure flag, so it never writes a shared variable.
        if out.param.role in ("local", "operand") or out.args[0] is not iteration_number(loops):
            out = element_for_each_iteration(out.dtype, loops)
        sizes = map(trip_count, (self.batch, self.rows, self.columns, self.summed))
        call = Call(GEMM, [*sizes, *left, *right, Address(out.param[E.ZERO], is_written=True)], [out.dtype])
        epilogue = _mapped(self.loops, finishing(self.stage, self.epilogue, out), self.gpu)
        return [*copy_left, *copy_right, Kernel([call]), *epilogue]


def tile_product(body: Body, gpu: Gpu, steady: set[Expr], in_one_block: bool) -> list[Kernel]:
    """`steady` are the symbols that depend on extents alone."""
    (stage, loops), *rest = leaves(body)
    stage, summed = summed_loops(stage)
    left, right = sorted(stage.value.args, key=lambda x: loops[-1].var in x.symbols)
    rows = [loop for loop in loops if loop.var not in right.symbols]
    columns = [loop for loop in loops if loop.var not in left.symbols and loop not in rows]
    batch = [loop for loop in loops if loop not in rows + columns]
    product = _Product(gpu, stage, [later for later, _ in rest], loops, left, right, batch, rows, columns, summed)
    terms = E.estimate(trip_count([*loops, *summed]))
    is_matrix = min(E.estimate(trip_count(side)) for side in (rows, columns)) >= _FEWEST_LIBRARY_ROWS
    if terms >= _LIBRARY_TERMS and is_matrix and E.is_float(left.dtype) and not product.reads_windows:
        return product.as_library_call(steady)
    return product.as_tiles(in_one_block)

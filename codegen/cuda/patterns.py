"""Nests that have a skeleton of their own: scans, colliding writes and transpositions."""

from __future__ import annotations

from collections.abc import Sequence

from symdl.codegen.cuda.loops import count_blocks, tile_loops
from symdl.codegen.cuda.target import Gpu
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.nests import Loop
from symdl.codegen.ir.program import Call, Kernel, Lambda, Statement, Store
from symdl.codegen.ir.stages import Stage, identity
from symdl.codegen.passes.tiling import (
    Body,
    crosswise_loads,
    innermost_run,
    is_parallel,
    lets,
    outer_loops,
    privatized,
    trip_count,
)
from symdl.codegen.printer import ctype
from symdl.cuda_kernels import BLOCK

_SCATTER_WIDTH = 512  # elements of one write that one warp takes
_MOST_OWNERS = 2048
_FEWEST_TRANSPOSED = 16


def over(
    groups: Sequence[Sequence[Loop]],
    body: Sequence[Statement] = (),
    result: Expr | None = None,
    value: Expr | None = None,
) -> Lambda:
    """A function of one flat index for each group of loops, and perhaps of a `value`."""
    numbers = [E.symbol("number") for _ in groups]
    indices = [let for number, loops in zip(numbers, groups) for let in lets(number, loops)]
    return Lambda(
        numbers if value is None else [*numbers, value], [*indices, *body], result, [*map(trip_count, groups)]
    )


def combining(name: str, dtype: str) -> Lambda:
    a, b = (E.symbol("total", dtype, is_size=False) for _ in range(2))
    return Lambda([a, b], [], E.apply(name, a, b))


def _scan(loops: Sequence[Loop], stage: Stage) -> list[Kernel]:
    (along,) = (loop for loop in loops if loop.var in stage.reduced)
    rows = [loop for loop in loops if loop is not along]
    count, length = trip_count(rows), E.estimate(along.extent)
    rows_are_enough = along is not loops[-1] and E.estimate(count) >= BLOCK
    if stage.combine == "affine" or length < 16 or rows_are_enough:
        return []
    group, dtype = BLOCK if length >= 1024 else 32, stage.value.dtype
    total = E.symbol("total", dtype, is_size=False)
    arguments: list[Expr | Lambda] = [
        count,
        along.extent,
        identity(str(stage.combine), dtype, is_running=True),
        over([rows, [along]], result=stage.value),
        combining(str(stage.combine), dtype),
        over([rows, [along]], [Store([(stage.target, total)])], value=total),
    ]
    return [Kernel([Call("scan_rows", arguments, [group, ctype(dtype)])], count_blocks(count * group))]


def _scatter(loops: Sequence[Loop], stage: Stage, gpu: Gpu) -> list[Kernel]:
    """Many additions to a small table go into copies of it, which are then summed in order."""
    apart = [loop for loop in loops if is_parallel(loop)]
    colliding = [loop for loop in loops if loop not in apart]
    if not colliding:
        return []
    writes, width, out, target = trip_count(colliding), trip_count(apart), stage.out, stage.target
    copies = E.minimum(E.minimum(writes // 32, _MOST_OWNERS), 2 * writes * width // E.maximum(out.size, 1))
    part = Loop(E.symbol("part"), E.maximum(copies, 1) if stage.combine and E.estimate(copies) >= 4 else E.ONE, ())
    owners = E.maximum(E.minimum(writes, _MOST_OWNERS) // part.extent, 1)
    place = E.substitute(target.args[0], {loop.var: E.ZERO for loop in apart})
    before, after = list[Kernel](), list[Kernel]()
    if part.extent is not E.ONE:
        clear, target, join = privatized(stage, part)
        before, after = tile_loops(clear, gpu), tile_loops(join, gpu)
    apply = over([[part], colliding, apart], [Store([(target, stage.combined(target))])])
    arguments: list[Expr | Lambda] = [part.extent, writes, width, owners, over([colliding], result=place), apply]
    warps = part.extent * owners * E.ceil_div(width, _SCATTER_WIDTH)
    return [*before, Kernel([Call("scatter_in_order", arguments, [_SCATTER_WIDTH])], count_blocks(warps * 32)), *after]


def _transposition(loops: Sequence[Loop], run: Sequence[Stage]) -> list[Kernel]:
    if not (crosswise := crosswise_loads(loops, run, _FEWEST_TRANSPOSED)):
        return []
    rows, (load, *_) = crosswise
    *others, columns = loops
    batch, staged = [loop for loop in others if loop is not rows], E.symbol("staged", load.dtype, is_size=False)
    groups = [batch, [rows], [columns]]
    store = Store([(stage.target, E.replace(stage.combined(stage.target), {load: staged})) for stage in run])
    lambdas = over(groups, result=load), over(groups, [store], value=staged)
    tiles = trip_count(batch) * E.ceil_div(rows.extent, 32) * E.ceil_div(columns.extent, 32)
    call = Call("transposed_tiles", [*map(trip_count, groups), *lambdas], [ctype(load.dtype)])
    return [Kernel([call], count_blocks(tiles * BLOCK))]


def tile_pattern(body: Body, gpu: Gpu) -> list[Kernel]:
    loops = outer_loops(body)
    run = innermost_run(loops)
    if not run or any(stage.kind == "reduce" for stage in run):
        return []
    if run[0].kind == "scan":
        return _scan(loops, run[0])
    if run[0].kind == "write" and (kernels := _scatter(loops, run[0], gpu)):
        return kernels
    return _transposition(loops, run)

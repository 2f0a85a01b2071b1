"""Strip-mining: takes the rows of a nest a block at a time.

for i in rows: m = max(x[i]);  y[i] = x[i] - m
becomes
for each block of rows: (for i in it: m[i] = max(x[i]));  (for i in it: y[i] = x[i] - m[i])
"""

from __future__ import annotations

from dataclasses import replace

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.nests import Loop, leaves, map_stages, runs
from symdl.codegen.ir.stages import Buffer, Stage
from symdl.codegen.passes.tiling import Body, combiner, outer_loops

_FEW_ROWS, _ROWS_AT_ONCE = 48, 8


def in_blocks(loop: Loop, rows: int) -> Loop:
    """For a loop that makes several passes over each row: takes several rows through each pass before the next.

    What is computed once a row can then run in vector lanes, and no row waits for its own last pass.
    """
    block = E.symbol("block", hint=0)
    count = E.const(rows) if loop.extent % rows is E.ZERO else E.minimum(rows, loop.extent - block * rows)
    wider = {buffer: replace(buffer, shape=(E.const(rows), *buffer.shape)) for buffer in loop.locals}

    def one_pass(items: Loop | list[Stage]) -> Loop:
        row = E.symbol("row")

        def widen(load: Expr) -> Expr:
            return wider[load.param][row * load.param.size + load.args[0]] if load.param in wider else load

        def move(stage: Stage) -> Stage:
            moved = stage.substituted({loop.var: block * rows + row}).with_loads(widen)
            return replace(moved, reduced=stage.reduced | {block, row}) if loop.var in stage.reduced else moved

        return Loop(row, count, map_stages([items] if isinstance(items, Loop) else items, move))

    return Loop(block, E.ceil_div(loop.extent, rows), tuple(map(one_pass, runs(loop.body))), tuple(wider.values()))


def down_columns(body: Body) -> Body:
    """Reduces several rows in registers before a column's total meets memory, or all of them if they are few."""
    loops, stages = outer_loops(body), [stage for stage, _ in leaves(body)]
    if len(loops) != 2 or loops[1].locals or list(loops[1].body) != stages:
        return body
    rows, along = loops
    if not all(stage.kind == "reduce" and stage.reduced & {rows.var, along.var} == {rows.var} for stage in stages):
        return body
    if E.at_most(rows.extent, E.const(_FEW_ROWS)) and E.estimate(along.extent) >= 2048:
        return (replace(along, body=(replace(rows, body=along.body),)),)
    if E.estimate(rows.extent) < 4 * _ROWS_AT_ONCE or E.estimate(along.extent) < 16:
        return body
    block, row = E.symbol("block", hint=0), E.symbol("row")
    partials = [Buffer(stage.value.dtype, (), "local")[E.ZERO] for stage in stages]
    count = E.minimum(_ROWS_AT_ONCE, rows.extent - block * _ROWS_AT_ONCE)
    place = {rows.var: block * _ROWS_AT_ONCE + row}
    some = tuple(
        replace(stage, target=partial, value=E.substitute(stage.value, place), reduced=frozenset({row}))
        for stage, partial in zip(stages, partials)
    )
    totals = (
        replace(stage, value=partial, combine=combiner(stage), reduced=frozenset({block}))
        for stage, partial in zip(stages, partials)
    )
    column = replace(along, body=(Loop(row, count, some), *totals), locals=tuple(x.param for x in partials))
    return (Loop(block, E.ceil_div(rows.extent, _ROWS_AT_ONCE), (column,)),)

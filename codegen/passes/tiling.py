"""What tiling a loop nest involves on any target.

On each path through a nest, at most one loop runs in lanes: of a vector on a CPU, of a group of
threads on a GPU. A reduction along that loop keeps a total for each lane, and folds them at the end.

    for i in 0..n: total += x[i]
    becomes
    for i in 0..n by 8: totals[0:8] += x[i:i+8]  and then  total = fold(totals)

A chunk is what one worker does of a kernel. A split is one worker's range of a reduction, and leaves a partial result.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.nests import Loop, extents_by_index, flattened, leaves, map_stages, nested, runs
from symdl.codegen.ir.program import Declare, Let, Statement, Store
from symdl.codegen.ir.stages import Buffer, Stage, count, flat_offset, identity, padded
from symdl.codegen.passes.fusion import memory_order

Body = Sequence[Loop | Stage]


def is_parallel(loop: Loop) -> bool:
    for stage, _ in leaves(loop.body):
        if stage.kind == "scan" and loop.var in stage.reduced:
            return False
        if stage.kind == "write" and E.stride(stage.target.args[0], loop.var) in (None, E.ZERO):
            return False
    return True


def combiner(stage: Stage) -> str:
    """The operation that joins two totals of a stage."""
    return "add" if stage.combine in ("dot", "affine") else str(stage.combine)


def summed_loops(product: Stage) -> tuple[Stage, tuple[Loop, ...]]:
    """A product, and the loops that it sums over."""
    product = product.renamed({var: E.symbol("k") for var in product.domain if var in product.reduced})
    order = memory_order(product, [var for var in product.domain if var in product.reduced])
    return next(leaves(flattened(nested({var: product.domain[var] for var in order}, product))))


def unflattened(number: Expr, loops: Sequence[Loop]) -> dict[Expr, Expr]:
    """The index of each loop in the iteration with this number."""
    place = {}
    for loop in reversed(loops[1:]):
        number, place[loop.var] = number // loop.extent, number % loop.extent
    return place | {loop.var: number for loop in loops[:1]}


def trip_count(loops: Sequence[Loop]) -> Expr:
    return E.product(E.grouped(loop.extent) for loop in loops)


def iteration_number(loops: Sequence[Loop]) -> Expr:
    return flat_offset([loop.extent for loop in loops], [loop.var for loop in loops])


def element_for_each_iteration(dtype: str, loops: Sequence[Loop]) -> Expr:
    """The current iteration's element of a new temporary."""
    return Buffer(dtype, tuple(loop.extent for loop in loops))[iteration_number(loops)]


def lets(number: Expr, loops: Sequence[Loop]) -> list[Statement]:
    return [Let(var, index) for var, index in unflattened(number, loops).items()]


def outer_loops(body: Body) -> list[Loop]:
    """The loops that everything in `body` is inside, as far as the first that has locals."""
    chain: list[Loop] = []
    while len(body) == 1 and isinstance(body[0], Loop) and not (chain and chain[-1].locals):
        chain.append(body[0])
        body = body[0].body
    return chain


def innermost_run(loops: Sequence[Loop]) -> list[Stage]:
    """The stages in the last of `loops`, or none if it holds another loop."""
    body = loops[-1].body if loops else ()
    run = [item for item in body if isinstance(item, Stage)]
    return run if len(run) == len(body) else []


def crosswise_loads(loops: Sequence[Loop], run: Sequence[Stage], shortest: int) -> tuple[Loop, list[Expr]] | None:
    """Loads that jump along the last loop but lie in order along another, and that loop.

    They can be made ahead of the stages, none of which writes their buffers.
    """
    *others, columns = loops
    written = {stage.out for stage in run}
    reads = dict.fromkeys(
        load for stage in run for load in stage.loads if load.param.role != "local" and load.param not in written
    )
    jumping = [x for x in reads if E.stride(x.args[0], columns.var) not in (None, E.ZERO, E.ONE)]
    for rows in others:
        found = [x for x in jumping if E.stride(x.args[0], rows.var) is E.ONE]
        if found and min(E.estimate(rows.extent), E.estimate(columns.extent)) >= shortest:
            return rows, found
    return None


def finishing(product: Stage, epilogue: Sequence[Stage], total: Expr) -> list[tuple[Expr, Expr]]:
    """What to store where, once one of a product's sums is known."""
    out = product.target
    stores = [(stage.target, E.replace(stage.value, {out: total})) for stage in epilogue]
    return stores if out.param.role == "local" or out is total else [(out, total), *stores]


def split_k(product: Stage, epilogue: Sequence[Stage], loops: Sequence[Loop], split: Loop) -> tuple[Expr, Body]:
    """Where each split of K leaves its partial sums, and the nest that adds them in order and finishes the product."""
    dtype = product.value.dtype
    partial = element_for_each_iteration(dtype, [split, *loops])
    each, total = E.symbol("split"), Buffer(dtype, (), "local")
    terms = E.substitute(partial, {split.var: each})
    join = Stage("reduce", total[E.ZERO], terms, {each: split.extent}, "add", frozenset({each}))
    last = (Stage("map", *store, {}) for store in finishing(product, epilogue, join.target))
    innermost = replace(loops[-1], body=(*nested(join.domain, join), *last), locals=(total,))
    return partial, flattened(nested(extents_by_index(loops[:-1]), innermost))


def privatized(scatter: Stage, split: Loop) -> tuple[Body, Expr, Body]:
    """Gives each split of a scatter a table of its own: the nest that clears them, the new target, and their sum."""
    out = scatter.out
    each, total = Loop(E.symbol("i"), out.size, ()), Buffer(out.dtype, (), "local")[E.ZERO]
    adding = Stage("map", out[each.var], out[each.var] + total, {})
    copy, join = split_k(Stage("reduce", total, total, {}), [adding], [each], split)
    clear = nested({each.var: copy.param.size}, Stage("map", copy.param[each.var], E.const(0, out.dtype), {}))
    return clear, E.substitute(copy, {each.var: scatter.target.args[0]}), join


def joined(loops: Sequence[Loop]) -> Loop:
    """Loops that hold only one another, as one. A stage must reduce over all of them or none."""
    var = E.symbol("i")
    place = unflattened(var, loops)

    def moved(stage: Stage) -> Stage:
        reduced = stage.reduced | {var} if loops[0].var in stage.reduced else stage.reduced
        return replace(stage.substituted(place), reduced=reduced)

    return Loop(var, trip_count(loops), map_stages(loops[-1].body, moved), loops[-1].locals)


def split_reductions(body: Body, var: Expr, split: Expr, splits: Expr) -> tuple[Body, list[Body]]:
    """Lets several workers share the loop over `var`. Each `split` reduces its own range.

    Returns the changed body, and for each such reduction a second pass that joins the partial results in order.
    """
    changed: dict[Stage, Stage] = {}
    second_passes: list[Body] = []
    for stage, path in leaves(body):
        if var in stage.reduced:
            kept = {loop.var: loop.extent for loop in path if loop.var not in stage.reduced}
            size, place = count(kept.values()), flat_offset(list(kept.values()), list(kept))
            partial, each = Buffer(stage.value.dtype, (splits, size)), E.symbol("split")
            changed[stage] = replace(stage, target=partial[split * size + place])
            terms, domain = partial[each * size + place], kept | {each: splits}
            join = Stage("reduce", stage.target, terms, domain, combiner(stage), frozenset({each}))
            join = join.renamed({own: E.symbol("i") for own in kept})
            second_passes.append(nested(join.domain, join))
    return map_stages(body, lambda stage: changed.get(stage, stage)), second_passes


class Tiler:
    """Turns loops of stages into statements. A target chooses the lane loops and says how one runs."""

    def __init__(self) -> None:
        self.lanes: dict[Expr, int] = {}  # by the variable of each lane loop
        self.locals: dict[Buffer, Buffer] = {}
        self.totals: dict[Stage, Expr] = {}

    def choose(self, body: Body) -> float:
        """Enters the best lane loops for `body` in `lanes`, and returns a measure of the choice."""
        raise NotImplementedError

    def declare(self, buffer: Buffer) -> Declare:
        raise NotImplementedError

    def iterate(self, loop: Loop, body: Sequence[Statement]) -> list[Statement]:
        raise NotImplementedError

    def count_totals(self, loop: Loop) -> int:
        """How many running totals a reduction along a lane loop keeps."""
        return self.lanes[loop.var]

    def put_in_lanes(self, loop: Loop, lanes: int) -> None:
        """In place of any loops inside it."""
        for _, path in leaves(loop.body):
            for inner in path:
                self.lanes.pop(inner.var, None)
        self.lanes[loop.var] = lanes

    def _local(self, load: Expr) -> Expr:
        return self.locals[load.param][load.args] if load.param in self.locals else load

    def run(self, run: Sequence[Stage], lanes: int) -> list[Statement]:
        assignments = []
        for stage in run:
            has_locals = not self.locals.keys().isdisjoint([stage.out, *stage.reads])
            local = stage.with_loads(self._local) if has_locals else stage
            total = self.totals.get(stage, local.target)
            assignments.append((total, local.combined(total)))
            if stage.kind == "scan":
                assignments.append((local.target, E.cast(local.combined(total), stage.out.dtype)))
        return [Store(assignments)]

    def statements(self, body: Body, lanes: int = 1) -> list[Statement]:
        """`lanes` is that of the lane loop around `body`, if there is one."""
        statements: list[Statement] = []
        for item in runs(body):
            statements += self.loop(item, lanes) if isinstance(item, Loop) else self.run(item, lanes)
        return statements

    def iteration(self, loop: Loop, lanes: int) -> list[Statement]:
        """One iteration of a loop."""
        self.locals |= {buffer: replace(buffer, lanes=lanes) for buffer in loop.locals}
        return [*(self.declare(self.locals[buffer]) for buffer in loop.locals), *self.statements(loop.body, lanes)]

    def loop(self, loop: Loop, lanes: int) -> list[Statement]:
        before: list[Statement] = []
        after: list[Statement] = []
        for stage, path in leaves([loop]):
            if loop.var in stage.reduced and stage not in self.totals:
                opening, closing = self._running_total(stage, path, lanes)
                before += opening
                after += closing
        return [*before, *self.iterate(loop, self.iteration(loop, self.lanes.get(loop.var, lanes))), *after]

    def _running_total(self, stage: Stage, path: Sequence[Loop], lanes: int) -> tuple[list[Statement], list[Statement]]:
        """What comes before and after the outermost loop that a stage reduces over."""
        kept = sorted((loop for loop in path if loop.var not in stage.reduced), key=lambda loop: loop.var in self.lanes)
        across = next((loop for loop in path if loop.var in self.lanes and loop not in kept), None)
        shape, dtype = tuple(loop.extent for loop in kept), stage.value.dtype
        shape = padded(shape) if kept and kept[-1].var in self.lanes else shape
        buffer = Buffer(dtype, shape, "local", lanes=self.count_totals(across) if across else lanes)
        total = self.totals[stage] = buffer[flat_offset(shape, [loop.var for loop in kept])]

        def fill(target: Expr, value: Expr) -> list[Statement]:
            names = {loop.var: E.symbol("i") for loop in kept}
            each = Stage("map", target, value, extents_by_index(kept)).renamed(names)
            body = nested(each.domain, each)
            if buffer.lanes == 1:
                self.choose(body)
            return self.statements(body, lanes)

        before = [self.declare(buffer), *fill(total, identity(combiner(stage), dtype, stage.kind == "scan"))]
        value = E.intern("fold", dtype, (total,), combiner(stage)) if across else total
        return before, [] if stage.kind == "scan" else fill(stage.target, E.cast(value, stage.out.dtype))

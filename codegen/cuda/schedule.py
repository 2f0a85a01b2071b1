"""Schedules a dataflow for the GPU: kernels, and the steps that the host takes between them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from symdl.codegen.cuda.host import runs_on_host
from symdl.codegen.cuda.loops import tile_loops
from symdl.codegen.cuda.merging import as_one, fit_one_launch, is_mergeable, merged, repeated
from symdl.codegen.cuda.patterns import tile_pattern
from symdl.codegen.cuda.products import GEMM, tile_product
from symdl.codegen.cuda.target import Gpu
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.nests import Nest
from symdl.codegen.ir.program import (
    THREAD,
    Call,
    Dataflow,
    If,
    IfStep,
    Invoke,
    Kernel,
    Let,
    LoopStep,
    Program,
    Require,
    Segment,
    Step,
    Store,
    Yield,
    written,
)
from symdl.codegen.ir.stages import Buffer, Stage, offset_of
from symdl.codegen.ir.structure import Structure, Template, Tilings
from symdl.codegen.passes.fusion import Group, fuse
from symdl.codegen.passes.inplace import reuse_storage
from symdl.codegen.passes.memory import plan_memory
from symdl.codegen.passes.tiling import Body

_FEWEST_REUSED_BYTES = 4 << 20  # buffers that take turns in memory make their kernels take turns too
_TINY_NEST = 4096  # points of work that one block does sooner than a second kernel starts
_TINY_ITERATION = 1 << 15
_MOST_ITERATIONS = 1024  # in one kernel, which a signal cannot stop
_SMALL_NEST = 1 << 21  # below this, waiting for a chain of steps costs more than another pass over memory
_MOST_SUMS_ACROSS_ROWS = 64


def _with_failure_flag(segment: Segment, arguments: int) -> tuple[Segment, dict[Require, list[int]]]:
    """Folds the checks on device data into one number, which is that of the first to fail, or zero."""
    on_device = [
        s for s in segment.head if isinstance(s, Require) and s.on_data and not runs_on_host(s.condition, arguments)
    ]
    checks = on_device + segment.checks
    if not checks:
        return segment, {}
    flag, first = Buffer("int32", ())[()], E.const(0, "int32")
    for check in reversed(checks):
        first = E.select(check.condition, first, check.status)
    passed = Require(E.apply("eq", flag, 0), 0)
    head = [step for step in segment.head if step not in on_device]
    statuses = list(dict.fromkeys(check.status for check in checks))
    return Segment(head, [*segment.stages, Stage("map", flag, first, {})], [passed]), {passed: statuses}


def steady_symbols(program: Program, outside: set[Expr]) -> set[Expr]:
    """Those that follow from extents and the numbers of iterations, and so may be fixed in a CUDA graph."""
    steady = outside.union(program.extents)
    for step in program.steps:
        if isinstance(step, Let) and step.value.symbols <= steady and all(e.op != "load" for e in E.walk([step.value])):
            steady.add(step.symbol)
        elif isinstance(step, LoopStep):
            steady.add(step.var)
            steady |= steady_symbols(step.body, steady) if isinstance(step.body, Program) else set()
        elif isinstance(step, IfStep):
            steady = steady.union(*(steady_symbols(side, steady) for side in step.bodies if isinstance(side, Program)))
    return steady


def _is_tiny(stages: Iterable[Stage], limit: int) -> bool:
    return E.at_most(sum((stage.points for stage in stages), E.ZERO), E.const(limit))


def _keeps_threads_busy(stage: Stage, own: tuple[Expr, ...], group: Group) -> bool:
    """A sum across rows makes them take turns, and a block that is read out of order has to pass through one group."""
    members = group | {stage: own}
    sums = [member for member, axes in members.items() if not member.reduced.isdisjoint(axes)]
    if sums and (len(sums) < len(members) or len({tuple(member.domain.values()) for member in sums}) > 1):
        is_large = max(E.estimate(member.points) for member in sums) >= _SMALL_NEST
        return is_large and all(E.estimate(member.out.size) <= _MOST_SUMS_ACROSS_ROWS for member in sums)
    blocks = {member.out for member in group if len(member.domain) - len(own) >= 2}
    return all(i.op in ("symbol", "const") for load in stage.loads if load.param in blocks for i in load.args)


def _read_back(symbol: Expr, value: Expr, arguments: int) -> Iterator[Step]:
    """Gives the host a value. What it cannot work out itself, the device leaves in memory."""
    if not runs_on_host(value, arguments) and not (value.op == "load" and runs_on_host(offset_of(value), arguments)):
        box = Buffer(value.dtype, ())[()]
        yield Kernel([If(E.apply("eq", THREAD, 0), [Store([(box, value)])])])
        value = box
    yield Let(symbol, value)


def library_call(kernel: Kernel) -> Call | None:
    first = kernel.body[0]
    return first if isinstance(first, Call) and first.function == GEMM else None


class Scheduler:
    """For a routine whose first operands are so many `arguments`."""

    def __init__(self, gpu: Gpu, arguments: int) -> None:
        self.gpu, self.arguments, self.tilings = gpu, arguments, Tilings()

    def schedule(self, flow: Dataflow, steady: Iterable[Expr] = ()) -> Program:
        program = self._ordered(flow, steady)
        return plan_memory(replace(program, steps=list(merged(program.steps, self.gpu))), _FEWEST_REUSED_BYTES)

    def _ordered(self, flow: Dataflow, steady: Iterable[Expr], in_one_block: bool = False) -> Program:
        segments, flags = zip(*(_with_failure_flag(segment, self.arguments) for segment in flow.segments))
        program = reuse_storage(fuse(replace(flow, segments=segments), _keeps_threads_busy), flow.updates)
        statuses = {check: own[check] for own in flags for check in own}
        steps = self._steps(program, statuses, steady_symbols(program, set(steady)), in_one_block)
        return replace(program, steps=list(steps))

    def _tile(self, nest: Nest, steady: set[Expr], in_one_block: bool) -> list[Kernel]:
        def template(body: Body, structure: Structure) -> Template:
            if nest.stages[0].kind == "product":
                kernels = tile_product(body, self.gpu, steady, in_one_block)
            else:
                kernels = tile_pattern(body, self.gpu) or tile_loops(body, self.gpu, in_one_block=in_one_block)
            return Template.of(kernels, structure)

        def traits(x: Buffer | Expr) -> bool:
            return x.role == "operand" if isinstance(x, Buffer) else x in steady

        return self.tilings.kernels(nest, in_one_block, traits, template)

    def _steps(
        self, program: Program, flags: dict[Require, list[int]], steady: set[Expr], in_one_block: bool
    ) -> Iterator[Step]:
        """The host looks at a failure flag only when it next has to wait anyway. Until then, kernels test it."""
        unread: Require | None = None
        for step in [*program.steps, None]:
            if isinstance(step, Nest):
                for kernel in self._tile(step, steady, in_one_block or _is_tiny(step.stages, _TINY_NEST)):
                    if unread and any(buffer.role == "operand" for buffer in written(kernel.body)):
                        kernel = replace(kernel, body=[If(unread.condition, kernel.body)])
                    yield replace(kernel, nests=(step,))
                continue
            if unread:
                yield Let(number := E.symbol("failed", "int32"), unread.condition.args[0])
                yield from (Require(E.apply("ne", number, status), status) for status in flags[unread])
            unread = step if isinstance(step, Require) and step in flags else None
            if isinstance(step, Let):
                yield from _read_back(step.symbol, step.value, self.arguments)
            elif isinstance(step, Require) and not unread:
                yield from _read_back(holds := E.symbol("holds", "bool"), step.condition, self.arguments)
                yield Require(holds, step.status)
            elif isinstance(step, LoopStep):
                yield self._inside_a_kernel(step, steady) or replace(step, body=self.schedule(step.body, steady))
            elif isinstance(step, IfStep):
                yield step.with_bodies(lambda side: self.schedule(side, steady))
            elif isinstance(step, Invoke | Yield):
                yield step

    def _inside_a_kernel(self, loop: LoopStep, steady: set[Expr]) -> Step | None:
        """A loop of tiny kernels as one persistent kernel, which a long loop launches several times."""
        first, *later = loop.body.segments
        needs_host = later or first.head or first.checks or loop.stop is not None
        if needs_host or not _is_tiny(first.stages, _TINY_ITERATION):
            return None
        program = self._ordered(loop.body, steady, in_one_block=True)
        kernels = list(filter(is_mergeable, program.steps))
        if not (0 < len(kernels) == len(program.steps) and fit_one_launch(kernels, self.gpu)):
            return None
        if E.at_most(loop.count, E.const(_MOST_ITERATIONS)):
            return repeated(as_one(kernels), loop.var, E.ZERO, loop.count)
        launch = E.symbol("launch")
        start, stop = launch * _MOST_ITERATIONS, E.minimum((launch + 1) * _MOST_ITERATIONS, loop.count)
        body = plan_memory(replace(program, steps=[repeated(as_one(kernels), loop.var, start, stop)]))
        return replace(loop, var=launch, count=E.ceil_div(loop.count, _MOST_ITERATIONS), body=body)

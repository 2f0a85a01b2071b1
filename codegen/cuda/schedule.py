"""Schedules a dataflow for the GPU: kernels, and the steps that the host takes between them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from symdl.codegen.cuda.host import runs_on_host
from symdl.codegen.cuda.loops import tile_loops
from symdl.codegen.cuda.patterns import tile_pattern
from symdl.codegen.cuda.products import GEMM, tile_product
from symdl.codegen.cuda.target import Gpu
from symdl.codegen.cuda.tiles import MOST_MERGEABLE_BYTES
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.nests import Nest, map_stages, nested
from symdl.codegen.ir.program import (
    THREAD,
    Call,
    Dataflow,
    Declare,
    For,
    If,
    IfStep,
    Invoke,
    Kernel,
    Let,
    LoopStep,
    Program,
    Require,
    Segment,
    Statement,
    Step,
    Store,
    Yield,
    buffers_of,
    flat_statements,
    written,
)
from symdl.codegen.ir.stages import Buffer, Stage, offset_of
from symdl.codegen.ir.structure import Structure, Template, Tilings
from symdl.codegen.passes.fusion import Group, fuse
from symdl.codegen.passes.inplace import reuse_storage
from symdl.codegen.passes.memory import plan_memory
from symdl.codegen.passes.tiling import Body
from symdl.cuda_kernels import BLOCK

_MOST_MERGED = 12
_MOST_MERGED_BYTES = 40 << 10  # of a block's 48 KB of shared memory; the skeletons declare a little more
_FEWEST_SHARED_BYTES = 4 << 20  # buffers that take turns in memory make their kernels take turns too
_TINY_NEST = 4096  # points of work that one block does sooner than a second kernel starts
_TINY_TRIP = 1 << 15
_MOST_TRIPS = 1024  # in one kernel, which a signal cannot stop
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
    return Segment(head, [*segment.stages, Stage("map", flag, first, {})], [passed]), {
        passed: list(dict.fromkeys(check.status for check in checks))
    }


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


def _tile(nest: Nest, gpu: Gpu, tilings: Tilings, steady: set[Expr], in_one_block: bool) -> list[Kernel]:
    def template(body: Body, structure: Structure) -> Template:
        if nest.stages[0].kind == "product":
            return Template.of(tile_product(body, gpu, steady, in_one_block), structure)
        return Template.of(tile_pattern(body, gpu) or tile_loops(body, gpu, in_one_block=in_one_block), structure)

    def traits(x: Buffer | Expr) -> bool:
        return x.role == "operand" if isinstance(x, Buffer) else x in steady

    return tilings.kernels(nest, in_one_block, traits, template)


def _read_back(symbol: Expr, value: Expr, arguments: int) -> Iterator[Step]:
    """Gives the host a value. What it cannot work out itself, the device leaves in memory."""
    if not runs_on_host(value, arguments) and not (value.op == "load" and runs_on_host(offset_of(value), arguments)):
        box = Buffer(value.dtype, ())[()]
        yield Kernel([If(E.apply("eq", THREAD, 0), [Store([(box, value)])])])
        value = box
    yield Let(symbol, value)


def _steps(
    program: Program,
    flags: dict[Require, list[int]],
    gpu: Gpu,
    tilings: Tilings,
    arguments: int,
    outside: set[Expr],
    in_one_block: bool,
) -> Iterator[Step]:
    """The host looks at a failure flag only when it next has to wait anyway. Until then, kernels test it."""
    steady = steady_symbols(program, outside)
    unread: Require | None = None
    for step in [*program.steps, None]:
        if isinstance(step, Nest):
            for kernel in _tile(step, gpu, tilings, steady, in_one_block or _is_tiny(step.stages, _TINY_NEST)):
                if unread and any(buffer.role == "operand" for buffer in written(kernel.body)):
                    kernel = replace(kernel, body=[If(unread.condition, kernel.body)])
                yield replace(kernel, nests=(step,))
            continue
        if unread:
            yield Let(number := E.symbol("failed", "int32"), unread.condition.args[0])
            yield from (Require(E.apply("ne", number, status), status) for status in flags[unread])
        unread = step if isinstance(step, Require) and step in flags else None
        if isinstance(step, Let):
            yield from _read_back(step.symbol, step.value, arguments)
        elif isinstance(step, Require) and not unread:
            yield from _read_back(holds := E.symbol("holds", "bool"), step.condition, arguments)
            yield Require(holds, step.status)
        elif isinstance(step, LoopStep):
            yield _loop(step, gpu, tilings, arguments, steady)
        elif isinstance(step, IfStep):
            yield step.with_bodies(lambda side: schedule(side, gpu, tilings, arguments, steady))
        elif isinstance(step, Invoke | Yield):
            yield step


def library_call(kernel: Kernel) -> Call | None:
    first = kernel.body[0]
    return first if isinstance(first, Call) and first.function == GEMM else None


def _is_mergeable(step: Step) -> bool:
    """Whether this is a kernel of one block that needs next to no shared memory."""
    return (
        isinstance(step, Kernel)
        and step.chunks is E.ONE
        and not any(
            (isinstance(s, Declare) and s.buffer.role == "shared" and s.buffer.nbytes.param > MOST_MERGEABLE_BYTES)
            or (isinstance(s, Call) and s.function in (GEMM, "transposed_tiles"))
            for s in flat_statements(step.body)
        )
    )


def _can_join(kernels: Sequence[Kernel]) -> bool:
    declared = [s.buffer for kernel in kernels for s in flat_statements(kernel.body) if isinstance(s, Declare)]
    nbytes = sum(buffer.nbytes.param for buffer in declared if buffer.role == "shared")
    return len(kernels) <= _MOST_MERGED and nbytes <= _MOST_MERGED_BYTES


def _joined(kernels: Sequence[Kernel]) -> Kernel:
    body: list[Statement] = [s for kernel in kernels for s in (Call("sync_group", template=[BLOCK]), *kernel.body)]
    return Kernel(body[1:], nests=tuple(dict.fromkeys(nest for kernel in kernels for nest in kernel.nests)))


def _merged(steps: Iterable[Step]) -> Iterator[Step]:
    """A kernel of one block joins the launch of one that it has to wait for anyway, with a barrier between them."""
    run: list[Kernel] = []
    for step in [*steps, None]:
        kernels = [step] if isinstance(step, Kernel) and _is_mergeable(step) else []
        touched = {buffer for kernel in run for buffer in written(kernel.body)}
        if run and (not kernels or not _can_join(run + kernels) or touched.isdisjoint(buffers_of(kernels[0]))):
            yield _joined(run)
            run = []
        run += kernels
        if step is not None and not kernels:
            yield step


def _repeated(iteration: Kernel, var: Expr, start: Expr, stop: Expr) -> Kernel:
    def in_loop(nest: Nest) -> Nest:
        body = map_stages(nest.body, lambda stage: stage.substituted({var: start + var}))
        return Nest(nested({var: stop - start}, *body))

    body = [For(var, start, stop, [*iteration.body, Call("sync_group", template=[BLOCK])])]
    return replace(iteration, body=body, nests=tuple(map(in_loop, iteration.nests)))


def _loop(loop: LoopStep, gpu: Gpu, tilings: Tilings, arguments: int, steady: set[Expr]) -> Step:
    """A loop of tiny kernels runs inside one, where an iteration costs a barrier and not a launch."""
    segments = loop.body.segments
    is_plain = len(segments) == 1 and not (segments[0].head or segments[0].checks) and loop.stop is None
    if is_plain and _is_tiny(segments[0].stages, _TINY_TRIP):
        program = _ordered(loop.body, gpu, tilings, arguments, steady, in_one_block=True)
        kernels = [step for step in program.steps if isinstance(step, Kernel) and _is_mergeable(step)]
        if 0 < len(kernels) == len(program.steps) and _can_join(kernels):
            iteration, launch = _joined(kernels), E.symbol("launch")
            if E.at_most(loop.count, E.const(_MOST_TRIPS)):
                return _repeated(iteration, loop.var, E.ZERO, loop.count)
            some = _repeated(
                iteration, loop.var, launch * _MOST_TRIPS, E.minimum((launch + 1) * _MOST_TRIPS, loop.count)
            )
            program = plan_memory(replace(program, steps=[some]))
            return replace(loop, var=launch, count=E.ceil_div(loop.count, _MOST_TRIPS), body=program)
    return replace(loop, body=schedule(loop.body, gpu, tilings, arguments, steady))


def _ordered(
    flow: Dataflow, gpu: Gpu, tilings: Tilings, arguments: int, steady: Iterable[Expr], in_one_block: bool = False
) -> Program:
    segments, flags = zip(*(_with_failure_flag(segment, arguments) for segment in flow.segments))
    program = reuse_storage(fuse(replace(flow, segments=segments), _keeps_threads_busy), flow.updates)
    statuses = {check: own[check] for own in flags for check in own}
    return replace(program, steps=list(_steps(program, statuses, gpu, tilings, arguments, set(steady), in_one_block)))


def schedule(flow: Dataflow, gpu: Gpu, tilings: Tilings, arguments: int, steady: Iterable[Expr] = ()) -> Program:
    program = _ordered(flow, gpu, tilings, arguments, steady)
    return plan_memory(replace(program, steps=list(_merged(program.steps))), _FEWEST_SHARED_BYTES)

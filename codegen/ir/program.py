"""A program: the steps of one call, in order."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.nests import Nest
from symdl.codegen.ir.stages import Buffer, Stage, loads

CHUNK = E.symbol("chunk")  # which share of a parallel kernel's work this is
THREAD = E.symbol("thread")  # which of the chunk's threads; on a CPU it has one


@dataclass(frozen=True)
class Let:
    """Gives a symbol its value."""

    symbol: Expr
    value: Expr


@dataclass(frozen=True)
class Require:
    """Ends the call with `status` unless `condition` holds. No memory access relies on one that is `on_data`."""

    condition: Expr
    status: int
    on_data: bool = False


@dataclass(frozen=True)
class Allocate:
    """Gets memory for results, and one arena with each temporary at its offset."""

    results: tuple[Buffer, ...]
    arena_bytes: Expr
    offsets: dict[Buffer, Expr]


@dataclass(frozen=True)
class Store:
    """Evaluates every value, and then stores each into its element."""

    assignments: Sequence[tuple[Expr, Expr]]


@dataclass(frozen=True)
class Declare:
    """A local, on the stack or else starting at the element `home` of a larger buffer."""

    buffer: Buffer
    home: Expr | None = None


@dataclass(frozen=True)
class For:
    """A loop over `lanes` values of `var` at a time. If `masked`, the last iteration may have fewer."""

    var: Expr
    start: Expr
    stop: Expr
    body: Sequence[Statement]
    step: Expr = E.ONE
    lanes: int = 1
    masked: bool = False


@dataclass(frozen=True)
class If:
    condition: Expr
    body: Sequence[Statement]


@dataclass(frozen=True)
class Address:
    element: Expr
    is_written: bool = False


@dataclass(frozen=True)
class Lambda:
    parameters: Sequence[Expr]
    body: Sequence[Statement]
    result: Expr | None = None
    limits: Sequence[Expr] = ()  # what each of the first parameters stays below


@dataclass(frozen=True)
class Call:
    """Calls a function that the target provides."""

    function: str
    arguments: Sequence[Expr | Address | Lambda] = ()
    template: Sequence[object] = ()


@dataclass(eq=False)
class Code:
    """The C functions of one nest, by their symbols, and the helpers that they call. NAME stands for a function's name.

    The cache keeps it under its `key`, with the pickled kernels that launch it and an object file that holds it.
    """

    key: str
    functions: dict[str, str] = field(default_factory=dict)
    helpers: dict[str, str] = field(default_factory=dict)
    launches: bytes = b""
    binary: bytes | None = None


@dataclass(frozen=True)
class Printed:
    """A kernel's whole body, once that is a function of some `code`."""

    code: Code
    symbol: str
    arguments: tuple[Buffer | Expr, ...]
    written: tuple[Buffer, ...]


Statement = Store | Declare | Let | For | If | Call | Printed


def flat_statements(body: Sequence[Statement]) -> Iterator[Statement]:
    """Each statement, and all those inside it."""
    for statement in body:
        yield statement
        parts = statement.arguments if isinstance(statement, Call) else [statement]
        for part in parts:
            if isinstance(part, For | If | Lambda):
                yield from flat_statements(part.body)


def written(body: Sequence[Statement]) -> Iterator[Buffer]:
    for statement in flat_statements(body):
        if isinstance(statement, Store):
            yield from (target.param for target, _ in statement.assignments)
        elif isinstance(statement, Call):
            yield from (arg.element.param for arg in statement.arguments if isinstance(arg, Address) and arg.is_written)
        elif isinstance(statement, Printed):
            yield from statement.written


def expressions(body: Sequence[Statement]) -> Iterator[Expr]:
    for statement in flat_statements(body):
        match statement:
            case Store(assignments):
                yield from (expr for assignment in assignments for expr in assignment)
            case Declare(home=Expr() as expr) | Let(value=expr) | If(condition=expr):
                yield expr
            case For():
                yield from (statement.start, statement.stop, statement.step)
            case Call(_, arguments):
                for arg in arguments:
                    found = arg.element if isinstance(arg, Address) else arg.result if isinstance(arg, Lambda) else arg
                    yield from [] if found is None else [found]


@dataclass(frozen=True, eq=False)
class Kernel:
    """Work that is tiled for a target. It runs once for each `CHUNK` below `chunks`, in any order."""

    body: Sequence[Statement]
    chunks: Expr = E.ONE
    work: Expr = E.ZERO  # roughly, in processor cycles
    nests: tuple[Nest, ...] = ()  # those that it has a part in
    needs_all_registers: bool = False  # on a GPU, so that only one block fits a multiprocessor
    role: Literal["kernel", "packing", "tally"] = "kernel"  # or a loop's preparation, or a profile's counting


@dataclass(frozen=True, eq=False)
class LoopStep:
    """Runs `body` for each `var` below `count`, or until `stop` holds after an iteration. `iterations` is how often.

    `outer` are the buffers from outside that the body reads or writes.
    """

    var: Expr
    count: Expr
    body: Any  # a Dataflow, and once it is scheduled a Program
    outer: tuple[Buffer, ...]
    stop: Expr | None
    iterations: Expr

    @property
    def bodies(self) -> tuple[Any, ...]:
        return (self.body,)

    def with_bodies(self, change: Callable[[Any], Any]) -> LoopStep:
        return replace(self, body=change(self.body))


@dataclass(frozen=True, eq=False)
class IfStep:
    """Runs its first body if `condition` holds, and otherwise its second. Both write results into `outer` buffers.

    A result that cannot be given memory beforehand is among the `outputs`, to which a side `Yield`s a buffer of its
    own. Those of their extents that only a side knows are the symbols in `found`.
    """

    condition: Expr
    bodies: tuple[Any, ...]
    outer: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...] = ()
    found: tuple[Expr, ...] = ()
    is_taken_first: bool = False  # whether the first iteration of the loop around it is sure to run the first body

    def with_bodies(self, change: Callable[[Any], Any]) -> IfStep:
        return replace(self, bodies=tuple(map(change, self.bodies)))


@dataclass(frozen=True, eq=False)
class Yield:
    """Makes `source` an `output` of the branch that this ends, and gives some symbols their values."""

    output: Buffer
    source: Buffer
    extents: dict[Expr, Expr]


@dataclass(frozen=True, eq=False)
class Invoke:
    """Calls Python by number. It provides `outputs`, and the values of the symbols `found` in their shapes."""

    function: int
    inputs: Sequence[tuple[Buffer, tuple[Expr, ...]]]
    outputs: Sequence[Buffer]
    found: Sequence[Expr] = ()


@dataclass(frozen=True, eq=False)
class Barrier:
    """Does nothing. The stages before it run before those after it, and so may give them their memory."""


ControlFlow = LoopStep | IfStep
Step = Let | Require | Allocate | Nest | Kernel | ControlFlow | Yield | Invoke | Barrier


def buffers_of(step: Step) -> list[Buffer]:
    """The buffers, other than locals, that a step touches."""
    match step:
        case Let(value=expr) | Require(condition=expr):
            found = [load.param for load in loads([expr])]
        case Kernel(body=[Printed(arguments=arguments)]):
            found = [x for x in arguments if isinstance(x, Buffer)]
        case Kernel():
            found = [load.param for load in loads(expressions(step.body))]
        case Nest():
            found = [buffer for stage in step.stages for buffer in (*stage.reads, stage.out)]
        case LoopStep() | IfStep():
            found = list(step.outer)
        case Yield():
            found = [step.source]
        case Invoke():
            found = [buffer for buffer, _ in step.inputs]
        case _:
            found = []
    return [buffer for buffer in dict.fromkeys(found) if buffer.role not in ("local", "shared")]


@dataclass
class Segment:
    """Steps that define and check extents, and then stages that may run in any order that their data allows.

    The `checks` guard no memory access, so each runs whenever its value is ready.
    """

    head: list[Step] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)
    checks: list[Require] = field(default_factory=list)


@dataclass(frozen=True)
class Dataflow:
    """What a call computes, before any order is chosen. `updates` maps buffers to their new values.

    For the body of a loop or a branch, `outer` are the buffers that outlive it, and `kept` those read just after it.
    """

    extents: Sequence[Expr]
    segments: Sequence[Segment]
    results: dict[Buffer, tuple[Expr, ...]]
    updates: dict[Buffer, Buffer]
    outer: frozenset[Buffer] = frozenset()
    kept: frozenset[Buffer] = frozenset()
    may_fuse: bool = True

    def origins(self) -> set[Hashable]:
        """Those of its stages, in loops and branches too."""
        steps = (step for segment in self.segments for step in segment.head if isinstance(step, ControlFlow))
        own = {stage.origin for segment in self.segments for stage in segment.stages}
        return own.union(*(body.origins() for step in steps for body in step.bodies))


@dataclass(frozen=True)
class Program:
    """`extents` are the symbols that the caller supplies; `results` gives each result's shape."""

    extents: Sequence[Expr]
    steps: Sequence[Step]
    results: dict[Buffer, tuple[Expr, ...]]
    outer: frozenset[Buffer] = frozenset()
    kept: frozenset[Buffer] = frozenset()

    def all_steps(self) -> Iterator[Step]:
        for step in self.steps:
            yield step
            for body in step.bodies if isinstance(step, ControlFlow) else ():
                yield from body.all_steps()


class Rendered(NamedTuple):
    source: str
    kernels: dict[Kernel, tuple[str, str]]  # the name and the text of each
    launcher: str = ""  # the Python that launches CUDA kernels
    is_long: bool = True  # whether other Python threads should run during a call
    is_draft: bool = False
    repays_draft: bool = False  # whether compiling it takes far longer than a few slow calls
    codes: Sequence[Code] = ()  # the parts of a C source: its kernels, and last the routine
    names: Mapping[str, str] = {}  # what the source calls each of their symbols

"""Renders a program as one C file: its kernels, and the routine `run` that calls them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby

from symdl.codegen.cache import digest
from symdl.codegen.cpu.kernels import printed
from symdl.codegen.cpu.launches import OPERAND, Launch, launching
from symdl.codegen.cpu.target import Cpu
from symdl.codegen.cpu.toolchain import HOST_HEADER
from symdl.codegen.cpu.vector_printer import VectorPrinter
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.program import (
    Allocate,
    Code,
    ControlFlow,
    IfStep,
    Invoke,
    Kernel,
    Let,
    LoopStep,
    Printed,
    Program,
    Rendered,
    Require,
    Step,
    Yield,
)
from symdl.codegen.ir.stages import Buffer
from symdl.codegen.ir.statuses import NO_MEMORY, RAISED, WRONG_GUESS
from symdl.codegen.ir.structure import Structure
from symdl.codegen.printer import TYPEDEFS, KernelTable, Value, ctype

_ITERATIONS_BETWEEN_POLLS = 32
_LONG_CALL = 100_000  # work that is worth giving up the interpreter lock for
_SHORTEST_DRAFTED = 50_000  # characters of source. Less compiles in a few tenths of a second
_MOST_DRAFTED_WORK = 4000  # for each character. With more, two slow calls lose what the compiler has gained
# After two calls, a draft declines all others once it has had most of the time since its first, or else a twentieth
# of it and 50 ms. A short run would lose more to another compilation.
_RETIRING = f"""\
static i64 calls, first, spent, is_retired;
i64 began = {{now}};
if (!calls++) first = began;
if (calls > 2 && (spent > 50000000 ? 20 * spent : 3 * spent / 2) > began - first) is_retired = 1;
if (is_retired) return {WRONG_GUESS};"""


def _work(program: Program) -> int:
    """Roughly, in processor cycles."""
    total = 0
    for step in program.steps:
        if isinstance(step, Kernel):
            total += E.estimate(step.work)
        elif isinstance(step, ControlFlow):
            total += sum(map(_work, step.bodies)) * (E.estimate(step.count) if isinstance(step, LoopStep) else 1)
    return total


def is_long(program: Program) -> bool:
    """Whether a call may take long enough that other Python threads should run meanwhile."""
    steps = list(program.all_steps())
    works = [E.static(step.work) for step in steps if isinstance(step, Kernel)]
    return any(isinstance(step, LoopStep | Invoke) for step in steps) or None in works or sum(works) > _LONG_CALL


def _may_be_slow(iteration: Program) -> bool:
    """Whether a look at the clock, for Ctrl-C, is nothing beside an iteration of a loop."""
    steps = list(iteration.all_steps())
    work = sum(E.estimate(step.work) for step in steps if isinstance(step, Kernel))
    return work > _LONG_CALL or any(isinstance(step, Invoke | LoopStep) for step in steps)


class _RoutinePrinter(VectorPrinter):
    def __init__(self, program: Program, cpu: Cpu, kernels: KernelTable) -> None:
        super().__init__({}, cpu, {})
        self.program, self.kernels = program, kernels
        self.codes: dict[str, Code] = {}  # of the kernels, by their keys
        self.in_arenas: dict[Buffer, tuple[str, int]] = {}
        self.is_long, self.arenas, self.sites = is_long(program), 0, 0
        for position, extent in enumerate(program.extents):
            self.bind(extent, self.assign(E.INDEX, [f"extents[{position}]"]), 0)

    def name_of(self, buffer: Buffer) -> str:
        if buffer.role == "operand":
            return f"(({ctype(buffer.dtype)} *)operands[{buffer.position}])"
        return self.names[buffer]

    def is_volatile(self, buffer: Buffer) -> bool:
        return True

    def earliest_depth(self, expr: Expr, operands: Sequence[Expr]) -> int:
        return len(self.scopes) - 1

    def _pointer(self, name: str, call: str) -> None:
        self.line(f"char *{name} = {call};", f"if (!{name}) return {NO_MEMORY};")

    def allocate(self, step: Allocate) -> None:
        for buffer in step.results:
            shape = ", ".join(str(self.value(extent)) for extent in self.program.results[buffer])
            self._pointer(f"result{buffer.position}", f"host->result(host, {buffer.position}, (i64[]){{{shape or 0}}})")
            self.names[buffer] = f"(({ctype(buffer.dtype)} *)result{buffer.position})"
        if step.offsets:
            self._pointer(
                arena := f"arena{self.arenas}", f"host->arena(host, {self.arenas}, {self.value(step.arena_bytes)})"
            )
            self.arenas += 1
        for buffer, offset in step.offsets.items():
            self.names[buffer] = f"(({ctype(buffer.dtype)} *)({arena} + {self.value(offset)}))"
            if offset.op == "const":
                self.in_arenas[buffer] = f"(i64){arena}", offset.param

    def _word(self, x: Buffer | Expr) -> tuple[str, int]:
        if isinstance(x, Expr):
            return f"(i64){self.value(x)}", 0
        if x.role == "operand":
            return OPERAND, x.position
        return self.in_arenas.get(x) or (f"(i64){self.name_of(x)}", 0)

    def _launch(self, kernel: Kernel) -> Launch:
        call = kernel.body[0]
        if not isinstance(call, Printed):  # an instrument has added it
            call = printed(kernel, Code(digest(repr(Structure(kernel.body).key))), self.cpu, self.definitions)
        self.codes[call.code.key] = call.code
        words = list(map(self._word, call.arguments))
        name = self.kernels.add(kernel, call.symbol, call.code.functions[call.symbol])
        return Launch(name, words, None if kernel.chunks is E.ONE else str(self.value(kernel.chunks)))

    def invoke(self, step: Invoke) -> None:
        """Passes, and gets back, each array as its address followed by its extents."""
        given = [
            word for buffer, shape in step.inputs for word in (f"(i64){self.name_of(buffer)}", *map(self.value, shape))
        ]
        words, room = self.fresh("words"), sum(1 + len(buffer.shape) for buffer in step.outputs)
        self.line(f"i64 {words}[{len(given) + room + 1}] = {{{', '.join(map(str, given)) or 0}}};")
        self.line(f"if (!host->invoke(host, {self.sites}, {step.function}, {words})) return {RAISED};")
        self.sites += 1
        answers = (f"{words}[{n}]" for n in range(len(given), len(given) + room))
        for buffer in step.outputs:
            self.names[buffer] = f"(({ctype(buffer.dtype)} *){next(answers)})"
            for extent, answer in zip(buffer.shape, answers):
                if extent in step.found:
                    self.bind(extent, Value((answer,), E.INDEX), self.depth)

    def loop_step(self, step: LoopStep) -> None:
        iterations = self.assign(E.INDEX, ["0"])
        with self.block(f"while ({iterations} < {self.value(step.count)})"):
            self.bind(step.var, iterations, self.depth)
            self.steps(step.body)
            between = 1 if _may_be_slow(step.body) else _ITERATIONS_BETWEEN_POLLS
            self.line(f"if (++{iterations} % {between} == 0 && host->interrupted(host)) return {RAISED};")
            if step.stop is not None:
                self.line(f"if ({self.value(step.stop)}) break;")
        if step.stop is not None:
            self.bind(step.iterations, iterations, self.depth)

    def branch(self, step: IfStep) -> None:
        for output in step.outputs:
            if output not in self.names:  # or else a branch around this one passes it on
                self.names[output] = name = self.fresh("given")
                self.line(f"{ctype(output.dtype)} *{name} = 0;")
        for symbol in step.found:
            if symbol not in self.values:
                self.bind(symbol, self.assign(E.INDEX, ["0"]), self.depth)
        then, otherwise = step.bodies
        with self.block(f"if ({self.value(step.condition)})"):
            self.steps(then)
        if otherwise.steps:
            with self.block("else"):
                self.steps(otherwise)

    def step(self, step: Step) -> None:
        match step:
            case Let(symbol, value):
                self.let(symbol, value)
            case Require(condition, status):
                self.line(f"if (!{self.value(condition)}) return {status};")
            case Allocate():
                self.allocate(step)
            case Invoke():
                self.invoke(step)
            case LoopStep():
                self.loop_step(step)
            case IfStep():
                self.branch(step)
            case Yield(output, source, extents):
                self.line(f"{self.name_of(output)} = {self.name_of(source)};")
                for symbol, extent in extents.items():
                    self.line(f"{self.value(symbol)} = {self.value(extent)};")
        self.forget_memory()

    def steps(self, program: Program) -> None:
        in_python = True
        for _, grouped in groupby(program.steps, lambda step: isinstance(step, Kernel)):
            steps = list(grouped)
            if kernels := [step for step in steps if isinstance(step, Kernel)]:
                if self.is_long and in_python:
                    self.line("host->leave_python(host);")
                most = 60 if self.is_long and not self.depth else 300  # a table costs nanoseconds for each call
                self.line(*launching(list(map(self._launch, kernels)), most))
            else:
                for step in steps:
                    self.step(step)
            in_python = not kernels and (
                in_python or any(isinstance(s, Allocate | Invoke | ControlFlow) for s in steps)
            )

    def routine(self, name: str) -> list[Code]:
        """The code of its kernels, and then its own."""
        if self.cpu.is_draft:
            self.line(*_RETIRING.format(now=f"{self.helper('nanoseconds', lambda: self.clock)}()").splitlines())
        self.steps(self.program)
        assert not self.parameters, "the routine uses a value that nothing defines"
        if self.cpu.is_draft:
            self.line("spent += nanoseconds() - began;")
        self.line("return 0;")
        text = self.function(f"{name}(Host *host, char *const *operands, const i64 *extents)")
        return [*self.codes.values(), Code(name, {name: text}, self.helpers)]


def c_file(codes: Sequence[Code], names: Mapping[str, str], linkage: str) -> str:
    """Declares all the kernels that have `names`, and defines the functions of `codes`."""
    helpers = {name: text for code in codes for name, text in code.helpers.items()}
    declared = [f"__attribute__((noinline)) {linkage} Kernel {name};" for name in names.values()]
    functions = {symbol: text for code in codes for symbol, text in code.functions.items()}
    named = [text.replace("NAME", names.get(symbol, symbol), 1) for symbol, text in functions.items()]
    return "\n\n".join([TYPEDEFS, HOST_HEADER.read_text().strip(), "\n".join([*helpers.values(), *declared]), *named])


def render(program: Program, cpu: Cpu) -> Rendered:
    codes = _RoutinePrinter(program, cpu, kernels := KernelTable()).routine("int run")
    source = c_file(codes, kernels.names, '__attribute__((visibility("hidden")))') + "\n"
    repays_draft = len(source) >= max(_SHORTEST_DRAFTED, _work(program) / _MOST_DRAFTED_WORK)
    return Rendered(
        source,
        kernels.launched,
        is_long=is_long(program),
        is_draft=cpu.is_draft,
        repays_draft=repays_draft,
        codes=codes,
        names=kernels.names,
    )


def render_together(programs: Sequence[Program], cpu: Cpu) -> str:
    """As `run0`, `run1` and so on, which share their kernels. Nothing is visible outside the file."""
    kernels, codes = KernelTable(), list[Code]()
    for n, program in enumerate(programs):
        codes += _RoutinePrinter(program, cpu, kernels).routine(f"static int run{n}")
    return c_file(codes, kernels.names, "static")

"""Renders a dataflow as one C file: its kernels, and the routine `run` that calls them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from codegen import expr as E
from codegen.cpu.loops import tile_loops
from codegen.cpu.products import tile_product
from codegen.cpu.target import Cpu
from codegen.cpu.toolchain import HOST_HEADER
from codegen.cpu.transpositions import tile_transposition
from codegen.cpu.vector_printer import VectorPrinter
from codegen.expr import Expr
from codegen.fusion import fuse
from codegen.inplace import reuse_storage
from codegen.memory import plan_memory
from codegen.printer import TYPEDEFS, Value, ctype
from codegen.program import (
    CHUNK,
    NO_MEMORY,
    RAISED,
    Allocate,
    Dataflow,
    Invoke,
    Kernel,
    Let,
    Program,
    Repeat,
    Require,
    Step,
)
from codegen.stages import Buffer, Nest, flattened

_TRIPS_BETWEEN_POLLS = 32
_LONG_CALL = 100_000  # work that is worth giving up the interpreter lock for


def _tile(nest: Nest, cpu: Cpu, in_loop: bool) -> list[Kernel]:
    body, is_product = flattened(nest.body), nest.stages[0].kind == "product"
    kernels = tile_product(body, cpu, in_loop) if is_product else tile_transposition(body, cpu) or tile_loops(body, cpu)
    return [replace(kernel, origins=nest.origins) for kernel in kernels]


def schedule(flow: Dataflow, cpu: Cpu, in_loop: bool = False) -> Program:
    program = reuse_storage(fuse(flow), flow.updates)
    steps: list[Step] = []
    for step in program.steps:
        if isinstance(step, Repeat):
            step = replace(step, body=schedule(step.body, cpu, in_loop=True))
        steps += _tile(step, cpu, in_loop) if isinstance(step, Nest) else [step]
    return plan_memory(replace(program, steps=steps))


def is_long(program: Program) -> bool:
    """Whether a call may take long enough that other Python threads should run meanwhile."""
    works = [E.static(step.work) for step in program.steps if isinstance(step, Kernel)]
    return any(isinstance(step, Repeat | Invoke) for step in program.steps) or None in works or sum(works) > _LONG_CALL


class _RoutinePrinter(VectorPrinter):
    def __init__(self, program: Program, cpu: Cpu) -> None:
        super().__init__({}, cpu)
        self.program = program
        self.is_long, self.arenas, self.sites = is_long(program), 0, 0
        self.kernels: dict[str, str] = {}  # from body to name, so that twins are compiled once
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

    def launch(self, kernel: Kernel) -> None:
        printer = VectorPrinter(self.helpers, self.cpu)
        printer.bind(CHUNK, Value(("chunk",), E.INDEX), 0)
        printer.body(kernel.body)
        unpack, words = [], []
        for position, (parameter, name) in enumerate(printer.parameters.items()):
            kind = ctype(parameter.dtype)
            if isinstance(parameter, Expr):
                unpack.append(f"{kind} {name} = args[{position}];")
                words.append(f"(i64){self.value(parameter)}")
            else:
                unpack.append(f"{kind} *{name} = ({kind} *)args[{position}];")
                words.append(f"(i64){self.name_of(parameter)}")
        name = self.kernels.setdefault(printer.function("", unpack), f"kernel{len(self.kernels)}")
        args = f"(i64[]){{{', '.join(words) or 0}}}"
        if kernel.chunks is E.ONE:
            self.line(f"{{ {name}({args}, 0); }}")
        else:
            self.line(f"{{ host->parallel({name}, {args}, {self.value(kernel.chunks)}); }}")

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
                if extent is not E.ONE:
                    self.bind(extent, Value((answer,), E.INDEX), self.depth)

    def repeat(self, step: Repeat) -> None:
        trips = self.assign(E.INDEX, ["0"])
        with self.block(f"while ({trips} < {self.value(step.count)})"):
            self.bind(step.var, trips, self.depth)
            self.steps(step.body)
            self.line(f"if (++{trips} % {_TRIPS_BETWEEN_POLLS} == 0 && host->interrupted(host)) return {RAISED};")
            if step.stop is not None:
                self.line(f"if ({self.value(step.stop)}) break;")
        if step.stop is not None:
            self.bind(step.trips, trips, self.depth)

    def steps(self, program: Program) -> None:
        in_python = True
        for step in program.steps:
            match step:
                case Let(symbol, value):
                    self.let(symbol, value)
                case Require(condition, status):
                    self.line(f"if (!{self.value(condition)}) return {status};")
                case Allocate():
                    self.allocate(step)
                case Invoke():
                    self.invoke(step)
                case Repeat():
                    self.repeat(step)
                case Kernel():
                    if self.is_long and in_python:
                        self.line("host->leave_python(host);")
                    self.launch(step)
            in_python = isinstance(step, Allocate | Invoke | Repeat) or (in_python and not isinstance(step, Kernel))
            self.forget_memory()

    def source(self) -> str:
        self.steps(self.program)
        assert not self.parameters, "the routine uses a value that nothing defines"
        self.line("return 0;")
        kernels = [
            f"__attribute__((noinline)) static void {name}(const i64 *args, i64 chunk){body}"
            for body, name in self.kernels.items()
        ]
        run = self.function("int run(Host *host, char *const *operands, const i64 *extents)")
        return (
            "\n\n".join([TYPEDEFS, HOST_HEADER.read_text().strip(), "\n".join(self.helpers.values()), *kernels, run])
            + "\n"
        )


def render(program: Program, cpu: Cpu) -> str:
    return _RoutinePrinter(program, cpu).source()

"""Renders a program as a module of CUDA kernels, and the Python that launches them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from symdl.codegen.cuda.host import PythonFunction, runs_on_host
from symdl.codegen.cuda.loops import MOST_BLOCKS
from symdl.codegen.cuda.printer import CudaPrinter
from symdl.codegen.cuda.schedule import library_call, steady_symbols
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.program import (
    CHUNK,
    THREAD,
    Address,
    Allocate,
    Declare,
    IfStep,
    Invoke,
    Kernel,
    Let,
    LoopStep,
    Program,
    Rendered,
    Require,
    Step,
    Yield,
    buffers_of,
    flat_statements,
    written,
)
from symdl.codegen.ir.stages import Buffer, offset_of
from symdl.codegen.ir.structure import Structure
from symdl.codegen.printer import TYPEDEFS, KernelTable, Value, ctype
from symdl.cuda_kernels import BLOCK, skeleton

_MOST_PARAMETERS = 512  # 4 KB, the limit before Volta, and on any GPU before CUDA 12.1


class _RoutinePrinter:
    def __init__(self, program: Program, arguments: int) -> None:
        self.program, self.arguments, self.steady = program, arguments, steady_symbols(program, set())
        self.helpers: dict[str, str] = {}
        self.kernels = KernelTable()
        self.printers: dict[Hashable, tuple[CudaPrinter, list[Buffer | Expr]]] = {}
        # Kernels that are being timed must not overlap.
        self.is_timed = any(isinstance(step, Kernel) and step.role == "tally" for step in program.steps)
        self.command_lists: list[str] = []
        self.variables: dict[Expr, str] = {}
        self.run = PythonFunction(self.variables.__getitem__)
        self.pointers: dict[Buffer, Expr] = {}
        self.regions: dict[Expr, str] = {}
        self.block_words = self.arenas = self.sites = 0
        self.waiting: list[Step] = []  # for the next command list
        for position, extent in enumerate(program.extents):
            self._define(extent, f"extents[{position}]")

    def _define(self, symbol: Expr, text: str) -> Expr:
        self.variables[symbol] = f"s{len(self.variables)}"
        self.run.line(f"{self.variables[symbol]} = {text}")
        return symbol

    def _pointer(self, buffer: Buffer) -> Expr:
        if buffer not in self.pointers:
            self.pointers[buffer] = pointer = E.symbol("operand")
            self.variables[pointer] = f"operand{buffer.position}"
            self.run.preamble.append(f"operand{buffer.position} = operands[{buffer.position}]")
        return self.pointers[buffer]

    def _address(self, element: Expr) -> Expr:
        return self._pointer(element.param) + offset_of(element) * E.itemsize(element.dtype)

    def _allocate(self, step: Allocate) -> None:
        for buffer in step.results:
            call = f"session.result({buffer.position}, {self.run.values(self.program.results[buffer])})"
            self.pointers[buffer] = self._define(E.symbol("result"), call)
        if step.offsets:
            arena = self._define(E.symbol("arena"), f"session.arena({self.arenas}, {self.run.value(step.arena_bytes)})")
            self.arenas += 1
            self.pointers |= {buffer: arena + offset for buffer, offset in step.offsets.items()}

    def _region(self, buffer: Buffer) -> str:
        """A name for the memory, which buffers that take turns in it have in common."""
        if buffer.role == "result":
            return f"result{buffer.position}"
        return self.regions.setdefault(self._pointer(buffer), f"r{len(self.regions)}")

    def _touching(self, kernel: Kernel, reads: Sequence[str], writes: Sequence[str]) -> str:
        scratch = [s.home.param for s in flat_statements(kernel.body) if isinstance(s, Declare) and s.home is not None]
        changed = [self._region(b) for b in (*written(kernel.body), *scratch) if b.role not in ("local", "shared")]
        if self.is_timed:
            changed.append("clock")
        used = [region for region in map(self._region, buffers_of(kernel)) if region not in changed]
        return f"launcher.touching({(*reads, *used)}, {(*writes, *dict.fromkeys(changed))})"

    def _is_steady(self, parameter: Buffer | Expr) -> bool:
        if isinstance(parameter, Expr):
            return parameter in self.steady
        return parameter.role == "temporary" or (parameter.role == "operand" and parameter.position >= self.arguments)

    def _printed(self, kernel: Kernel) -> tuple[Hashable, CudaPrinter, dict[Buffer | Expr, Buffer | Expr]]:
        """Its key, the printer of its first twin, and what it has in the place of each variable of that twin."""
        blocks = E.static(kernel.chunks) or MOST_BLOCKS
        structure = Structure((kernel.body, blocks, kernel.needs_all_registers), self._is_steady)
        if structure.key not in self.printers:
            printer = CudaPrinter(self.helpers)
            for symbol, text, count in ((CHUNK, "blockIdx", blocks), (THREAD, "threadIdx", BLOCK)):
                printer.bind(symbol, Value((f"(i32){text}.x" if count > 1 else "0",), E.INDEX), 0)
                printer.spans[symbol] = 0, count - 1
            printer.body(kernel.body)
            self.printers[structure.key] = printer, structure.variables
        printer, variables = self.printers[structure.key]
        return structure.key, printer, dict(zip(variables, structure.variables))

    def _kernel(self, kernel: Kernel, block: Expr, words: dict[Expr, int]) -> tuple[str, list[Expr]]:
        """Its name and arguments. What it reads from the `block` is added to `words`."""
        key, printer, own = self._printed(kernel)
        # A kernel with too many parameters is given the block, and finds there all but the counters of replayed loops.
        is_crowded = len(printer.parameters) > _MOST_PARAMETERS
        formals, unpack = {"const i64 *block_": block} if is_crowded else {}, []
        for formal, name in printer.parameters.items():
            parameter = own[formal]
            word = parameter if isinstance(parameter, Expr) else self._pointer(parameter)
            kind = ctype(parameter.dtype) + " "
            if isinstance(parameter, Buffer):
                kind = f"{kind}*" if formal in printer.written else f"const {kind}*__restrict__ "
            if is_crowded and word.symbols <= self.variables.keys():
                source = f"block_[{words.setdefault(word, len(words)) + 1}]"
            elif not self._is_steady(parameter):
                source = f"*{name}_"
                formals[f"const i64 {source}"] = block + 8 * words.setdefault(word, len(words)) + 8
            elif isinstance(parameter, Expr):
                source = f"{name}_"
                formals[f"i64 {source}"] = word
            else:
                formals[kind + name] = word
                continue
            unpack.append(f"{kind}{name} = ({kind.replace('__restrict__', '').strip()}){source};")
            if isinstance(parameter, Buffer):
                unpack.append(f"__builtin_assume(__isGlobal({name}));")
        # Asking for two blocks a multiprocessor allows 128 registers. Left to itself, ptxas spills to fit more.
        bounds = f"__launch_bounds__(BLOCK, {1 if kernel.needs_all_registers or kernel.chunks is E.ONE else 2})"
        text = printer.function(f'extern "C" __global__ void {bounds} NAME({", ".join(formals)})', unpack)
        return self.kernels.add(kernel, kernel if is_crowded else key, text), list(formals.values())

    def _launches(self, steps: Sequence[Step], body: PythonFunction, block: Expr, words: dict[Expr, int]) -> None:
        for item in steps:
            if isinstance(item, LoopStep):
                with body.counting(item.var, body.value(item.count), "inner"):
                    self._launches(item.body.steps, body, block, words)
            elif isinstance(item, IfStep):
                for lines, side in zip(body.sides(item.condition), item.bodies):
                    with lines:
                        self._launches(side.steps, body, block, words)
            elif not isinstance(item, Kernel):  # the host has taken this step before the replay
                continue
            elif call := library_call(item):
                given = [x for x in call.arguments if isinstance(x, Address | Expr)]
                numbers = [self._address(x.element) if isinstance(x, Address) else x for x in given]
                body.line(self._touching(item, ["inbox"], ["cuBLAS workspace"]))
                body.line(text := f"launcher.{call.function}({call.template[0]!r}, *{body.values(numbers)})")
                self.kernels.launched[item] = "cuBLAS", text
            else:
                name, numbers = self._kernel(item, block, words)
                body.line(self._touching(item, ["inbox"] if any(block in x.symbols for x in numbers) else [], []))
                body.line(f"launcher.kernel({name!r}, {body.value(item.chunks)}, {body.values(numbers)})")

    def _command_list(self, read: Expr | None = None, is_last: bool = False) -> str:
        """The call that runs the waiting kernels, and then gives the value of the element `read`."""
        fixed: dict[Expr, str] = {}
        words: dict[Expr, int] = {}
        block = E.symbol("block")
        body = PythonFunction(lambda x: "block" if x is block else fixed.setdefault(x, self.variables[x]))
        self._launches(self.waiting, body, block, words)
        name, self.waiting = f"commands{len(self.command_lists)}", []
        self.command_lists.append(body.text(f"{name}({', '.join(['launcher', 'block', *fixed.values()])})"))
        self.block_words = max(self.block_words, len(words))
        wanted = None
        if read is not None:
            wanted = f"({self.run.value(self._address(read))}, {read.dtype!r}, {self._region(read.param)!r})"
        changing = self.run.values([E.cast(word, E.INDEX) for word in words])
        return f"session.launch({name}, {self.run.values(list(fixed))}, {changing}, {wanted}, {is_last})"

    def _flush(self) -> None:
        if self.waiting:
            self.run.line(self._command_list())

    def _is_replayable(self, loop: LoopStep) -> bool:
        """Whether all that the host does for a loop can be done once, before it."""
        steps = [loop, *loop.body.all_steps()]
        counters = {step.var for step in steps if isinstance(step, LoopStep)}
        for step in steps:
            match step:
                case Invoke() | IfStep(outputs=[_, *_]) | LoopStep(stop=Expr()):
                    return False
                case Let(value=expr) | Require(condition=expr) | LoopStep(count=expr) | Allocate(arena_bytes=expr):
                    if not (runs_on_host(expr, self.arguments) and counters.isdisjoint(expr.symbols)):
                        return False
        return True

    def _before_replay(self, step: Step, runs: Expr) -> None:
        """`runs` is whether the loops and branches around the step come to it."""
        match step:
            case LoopStep(count=count, body=body):
                for inner in body.steps:
                    self._before_replay(inner, runs & (count > 0))
            case IfStep(condition, sides):
                for side, is_taken in zip(sides, (condition, ~condition)):
                    for inner in side.steps:
                        self._before_replay(inner, runs & is_taken)
            case Require():
                self._step(replace(step, condition=step.condition | ~runs))
            case Allocate():
                self._step(replace(step, arena_bytes=E.select(runs, step.arena_bytes, 0)))
            case Let():
                self._step(step)

    def _branch(self, branch: IfStep) -> None:
        """Each side has its own CUDA graphs. One graph over n branches would have 2**n forms."""
        self._flush()
        for output in branch.outputs:
            if output not in self.pointers:  # or else a branch around this one passes it on
                self.pointers[output] = self._define(E.symbol("given"), "0")
        for symbol in branch.found:
            if symbol not in self.variables:
                self._define(symbol, "0")
        for lines, side in zip(self.run.sides(branch.condition), branch.bodies):
            with lines:
                for step in side.steps:
                    self._step(step)
                self._flush()

    def _repeat(self, loop: LoopStep) -> None:
        self._flush()
        if loop.stop is not None:
            self._define(loop.iterations, "0")
        with self.run.counting(loop.var, self.run.value(loop.count), "iteration") as name:
            self.variables[loop.var] = name
            for step in loop.body.steps:
                self._step(step)
            if loop.stop is None:
                self._flush()
            else:
                self.run.line(f"{self.variables[loop.iterations]} += 1")
                self.run.line(f"if {self._command_list(loop.stop)}: break")

    def _invoke(self, step: Invoke) -> None:
        self.run.line(self._command_list())  # even with no kernel, for the arguments must have arrived
        given = self.run.values([word for buffer, shape in step.inputs for word in (self._pointer(buffer), *shape)])
        self.run.line(f"answers = iter(session.invoke({self.sites}, {step.function}, {given}))")
        self.sites += 1
        for buffer in step.outputs:
            self.pointers[buffer] = self._define(E.symbol("provided"), "next(answers)")
            for extent in buffer.shape:
                self._define(extent if extent in step.found else E.symbol("known"), "next(answers)")

    def _step(self, step: Step, is_last: bool = False) -> None:
        match step:
            case Kernel():
                self.waiting.append(step)
            case LoopStep() if self._is_replayable(step):
                self._before_replay(step, E.TRUE)
                self.waiting.append(step)
            case LoopStep():
                self._repeat(step)
            case IfStep():
                self._branch(step)
            case Yield(output, source, extents):
                for symbol, value in {self.pointers[output]: self._pointer(source), **extents}.items():
                    self.run.line(f"{self.variables[symbol]} = {self.run.value(value)}")
            case Invoke():
                self._invoke(step)
            case Allocate():
                self._allocate(step)
            case Require(condition, status):
                self.run.line(f"if not {self.run.value(condition)}: return {status}")
            case Let(symbol, value) if runs_on_host(value, self.arguments):
                self._define(symbol, self.run.value(value))
            case Let(symbol, value):
                self._define(symbol, self._command_list(value, is_last))

    def rendered(self) -> Rendered:
        steps = self.program.steps
        last_work = max((n for n, step in enumerate(steps) if not isinstance(step, Let | Require)), default=-1)
        is_finished = False
        for n, step in enumerate(steps):
            # The results come down with the failure flag, if that is what follows the last kernel.
            reads = isinstance(step, Let) and not runs_on_host(step.value, self.arguments)
            self._step(step, is_last=n > last_work and not is_finished)
            is_finished |= n > last_work and reads
        if not is_finished:
            self.run.line(self._command_list(is_last=True))
        self.run.line("return 0")
        host = [
            f"BLOCK_WORDS = {self.block_words}",
            *self.command_lists,
            self.run.text("run(session, operands, extents, counters)"),
        ]
        module = [TYPEDEFS, skeleton("common"), skeleton("mail"), *self.helpers.values(), *self.kernels.texts.values()]
        return Rendered("\n\n".join(module) + "\n", self.kernels.launched, "\n\n".join(host) + "\n")


def render(program: Program, arguments: int) -> Rendered:
    """The first operands are the function's `arguments`."""
    return _RoutinePrinter(program, arguments).rendered()

"""What each kernel of a function computes: its operations, the user's lines, its buffers and its code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.program import Invoke, buffers_of, written
from symdl.codegen.ir.stages import Buffer
from symdl.codegen.units import Unit, units_of
from symdl.compile.base import Function
from symdl.compile.targets import target_named
from symdl.errors import Origin, filter_traceback
from symdl.graph import Constant, Variable, toposort
from symdl.graph import primitives as P
from symdl.graph.shared_variables import SharedVariable
from symdl.lowering.computation import Computation, numbered
from symdl.lowering.generate import GENERATING, Generated
from symdl.tensor.conversion import is_float


class Timing(NamedTuple):
    """Totals over all the runs of a kernel. `traffic` is in bytes."""

    runs: int
    seconds: float
    flops: int
    traffic: int


class BufferReport(NamedTuple):
    name: str
    role: str  # input, shared, constant, result, temporary, or a callback's provided
    type: str
    nbytes: int | None
    is_written: bool
    holder: Variable | None


@dataclass(eq=False)
class KernelReport:
    """One kernel, or a few that share one job, or a callback. `depth` counts the loops around it.

    `shares` says how much of its work each line is to answer for: products take it all, or else operations equal parts.
    """

    name: str
    summary: str
    source: str
    depth: int
    nodes: list[Variable]
    lines: list[Origin]
    shares: dict[Origin, float]
    buffers: list[BufferReport]
    timing: Timing | None = None


def is_work(node: Variable) -> bool:
    is_lookup = isinstance(node.op, P.Gather) and any(x.ndim for x in node.inputs[1:])
    return (is_lookup or not isinstance(node.op, P.View | P.Item | P.Iota)) and (node.ndim > 0 or node.dtype != "int64")


def _with_inlined(own: Sequence[Variable], in_memory: set[Variable]) -> list[Variable]:
    def inlined(node: Variable) -> list[Variable]:
        sources = () if isinstance(node.op, P.Size | P.Item) else node.inputs
        return [x for x in sources if x not in in_memory and (x.ndim or is_float(x))]

    return [x for x in toposort(own, sources=inlined) if x.op and not isinstance(x.op, P.Item)]


def _counted(nodes: Sequence[Variable]) -> list[str]:
    counts = Counter(x.op.name for x in nodes if x.op)
    return [f"{name} x{count}" if count > 1 else name for name, count in counts.items()]


def _buffer_report(buffer: Buffer, is_written: bool, holder: Variable | None) -> BufferReport:
    kind = "shared" if isinstance(holder, SharedVariable) else "constant" if isinstance(holder, Constant) else "input"
    name = "" if holder is None else str(holder.name or (holder.op.name if holder.op else ""))
    shape = ", ".join(str(n.param) if n.op == "const" else "?" for n in buffer.shape)
    role = kind if buffer.role == "operand" else buffer.role
    return BufferReport(name, role, f"{buffer.dtype}[{shape}]", E.static(buffer.nbytes), is_written, holder)


def _nodes_at(origins: Iterable[Any]) -> list[Variable]:
    """An origin is a node after the loops that it lies in."""
    return [origin[-1] for origin in origins if origin]


class _Reporter:
    def __init__(self, computation: Computation, generated: Generated, units: Sequence[Unit]) -> None:
        self.generated, optimized = generated, computation.optimized
        self.position = numbered([*optimized.conditions, *optimized.plain_roots])
        self.wanted = numbered(optimized.plain_roots)  # the rest is for checks
        self.holders = {s.out: x for unit in units for s, _ in unit.stages for x in _nodes_at([s.origin])}
        self.stored = set(_nodes_at([*generated.reused, *(s.origin for unit in units for s, _ in unit.stages)]))

    def _buffers(self, unit: Unit) -> Iterator[BufferReport]:
        changed = {buffer for kernel in unit.kernels for buffer in written(kernel.body)}
        for buffer in dict.fromkeys(buffer for step in unit.steps for buffer in buffers_of(step)):
            holder = self.generated.operands[buffer.position] if buffer.role == "operand" else self.holders.get(buffer)
            yield _buffer_report(buffer, buffer in changed, holder)

    def __call__(self, unit: Unit) -> KernelReport:
        if isinstance(call := unit.steps[0], Invoke):
            nodes, texts = [self.generated.calls[call.function]], {"Python": ""}
        else:
            nodes = _with_inlined(_nodes_at(stage.origin for stage, _ in unit.stages), self.stored)
            nodes.sort(key=lambda x: self.position.get(x, -1))
            texts = dict(self.generated.rendered.kernels[kernel] for kernel in unit.kernels)
        served = _nodes_at(stage.serves for stage, _ in unit.served)
        own = [x for x in nodes if x in self.wanted and is_work(x)]
        working = [x for x in own if isinstance(x.op, P.Contract)] or own or nodes or served
        shares = {line: n / len(working) for line, n in Counter(x.origin for x in working).most_common()}
        checking = ["checks"] if any(x not in self.wanted and is_work(x) for x in nodes) else []
        copying = "packing" if unit.is_packing else "copy"
        if served and served[0].op:
            copying += f" for {served[0].op.name}"
        return KernelReport(
            name="+".join(texts).replace("+kernel", "+"),
            summary=", ".join([*_counted(own), *checking]) or copying,
            source="\n\n".join(texts.values()),
            depth=unit.depth,
            nodes=nodes,
            lines=list(dict.fromkeys([*shares, *(x.origin for x in own)])),
            shares=shares,
            buffers=list(self._buffers(unit)),
        )


def reports_of(computation: Computation, generated: Generated) -> list[KernelReport]:
    """One for each of the program's units."""
    with GENERATING:
        units = list(units_of(generated.program))
        return list(map(_Reporter(computation, generated, units), units))


@filter_traceback
def kernels_of(function: Function, *arguments: Any, device: str | None = None) -> list[KernelReport]:
    """In running order, for the routine that `function.source(*arguments)` shows, or for its like on another `device`.

    No target needs its hardware.
    """
    engine, variant, values = function._variant_for(arguments, {})
    if device is None and function.profile and (timed := function.profile.kernels_of(engine.computation, variant)):
        return timed
    target = engine._target if device is None else target_named(device)
    return reports_of(engine.computation, engine._generate(variant, values, target))

"""A program as people see it: units of work, each with what it computes, touches and costs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.nests import Loop, extents_by_index, leaves
from symdl.codegen.ir.program import ControlFlow, Invoke, Kernel, Program, Step
from symdl.codegen.ir.stages import Buffer, Stage, count

_MOVES = frozenset({"load", "const", "symbol", "select", "cast", "bitcast", "rare"})


def _flops(run: Sequence[Stage]) -> int:
    """At one point. A function such as exp counts as one."""
    operations = [e.op for e in E.walk(stage.value for stage in run) if E.is_float(e.dtype) and e.op not in _MOVES]
    return len(operations) + operations.count("fma") + sum(bool(s.combine) and E.is_float(s.out.dtype) for s in run)


@dataclass(frozen=True, eq=False)
class Unit:
    """A callback, or the neighbouring kernels that share the work of some nests. `depth` counts the loops around."""

    steps: tuple[Kernel, ...] | tuple[Invoke]
    depth: int

    @property
    def kernels(self) -> list[Kernel]:
        return [step for step in self.steps if isinstance(step, Kernel)]

    @property
    def is_packing(self) -> bool:
        return any(kernel.role == "packing" for kernel in self.kernels)

    @property
    def served(self) -> list[tuple[Stage, tuple[Loop, ...]]]:
        """The stages that it has a part in, each with the loops around it."""
        nests = dict.fromkeys(nest for kernel in self.kernels for nest in kernel.nests)
        return [pair for nest in nests for pair in leaves(nest.body)]

    @property
    def stages(self) -> list[tuple[Stage, tuple[Loop, ...]]]:
        """Those that it completes."""
        return [] if self.is_packing else self.served

    @property
    def flops(self) -> Expr:
        """Each stage of a product's run spans the summed axes, which are no loops of the nest."""
        runs: dict[tuple[tuple[Expr, Expr], ...], list[Stage]] = defaultdict(list)
        for stage, path in self.stages:
            runs[tuple(extents_of(stage, path).items())].append(stage)
        return sum((count(n for _, n in domain) * _flops(run) for domain, run in runs.items()), E.ZERO)

    @property
    def traffic(self) -> Expr:
        """The fewest bytes that it can move: each element that it reads or writes, once."""
        touched: dict[tuple[Buffer, bool], list[Expr]] = defaultdict(list)
        for stage, path in self.stages:
            extents = extents_of(stage, path)
            for x in (x for x in (stage.target, *stage.loads) if x.param.role != "local"):
                touched[x.param, x is stage.target].append(count(n for var, n in extents.items() if var in x.symbols))
        total = E.ZERO
        for (buffer, _), counts in touched.items():
            total += E.minimum(max(counts, key=E.estimate), buffer.size) * E.itemsize(buffer.dtype)
        return total


def extents_of(stage: Stage, path: Sequence[Loop]) -> dict[Expr, Expr]:
    return extents_by_index(path) | stage.domain


def _grouped(steps: Iterable[Step], depth: int) -> Iterator[Step | Unit]:
    run: list[Kernel] = []
    for step in [*steps, None]:
        if run and not (isinstance(step, Kernel) and step.role == run[-1].role and {*step.nests} & {*run[-1].nests}):
            yield Unit(tuple(run), depth)
            run = []
        if isinstance(step, Kernel):
            run.append(step)
        elif step is not None:
            yield Unit((step,), depth) if isinstance(step, Invoke) else step


def with_each_unit(program: Program, change: Callable[[Step | Unit], Iterable[Step]], depth: int = 0) -> Program:
    """Passes the units, and the steps between them, through `change`. It sees them in order, inside loops too."""
    steps: list[Step] = []
    for item in _grouped(program.steps, depth):
        if isinstance(item, ControlFlow):
            steps.append(item.with_bodies(lambda body: with_each_unit(body, change, depth + 1)))
        else:
            steps += change(item)
    return replace(program, steps=steps)


def units_of(program: Program, depth: int = 0) -> Iterator[Unit]:
    for item in _grouped(program.steps, depth):
        if isinstance(item, ControlFlow):
            for body in item.bodies:
                yield from units_of(body, depth + 1)
        elif isinstance(item, Unit):
            yield item

"""What a function takes, gives and computes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from symdl.analysis.checks import Check, collect_checks, keeps_static_extents
from symdl.analysis.shapes import needing_no_tensor
from symdl.codegen.cache import digest
from symdl.control.nesting import MOST_LEVELS
from symdl.control.runnable import runnable
from symdl.graph import Constant, Variable, toposort
from symdl.graph.primitives import Call, Callback, Cond, ControlFlow, IfElse, Loop, Map
from symdl.graph.shared_variables import SharedVariable
from symdl.graph.storable import Storable
from symdl.lowering.coefficients import coefficients
from symdl.lowering.modes import Mode
from symdl.rewrite import decompose
from symdl.rewrite.optimizer import Optimized, Optimizer


@dataclass(eq=False)
class In(Storable):
    """An input with options: a default `value`, a keyword `name`, or an `update` that it keeps between calls.

    `mutable` and `borrow` are permissions that symdl never needs: it does not write to arguments.
    """

    variable: Variable
    name: str | None = None
    value: Any = None
    update: Variable | None = None
    mutable: bool | None = None
    strict: bool = False
    allow_downcast: bool | None = None
    autoname: bool = True
    implicit: bool | None = None
    borrow: bool | None = None


def Param(variable: Variable, default: Any = None, name: str | None = None, **options: Any) -> In:
    """The older spelling of `In`."""
    return In(variable, name, default, **options)


@dataclass(eq=False)
class Out(Storable):
    """An output. With `on_device`, a function that runs on a GPU leaves the result there.

    `borrow` is a permission that symdl never needs: dead results are recycled anyway.
    """

    variable: Variable
    borrow: bool = False
    on_device: bool = False


def numbered(roots: Sequence[Variable]) -> dict[Variable, int]:
    numbers: dict[Variable, int] = {}
    pending = [roots]
    for ends in pending:
        for node in toposort(ends, numbers):
            numbers[node] = len(numbers)
            if isinstance(node.op, ControlFlow):
                pending += [[*body.parameters, *body.results] for body in node.op.bodies]
    return numbers


@dataclass(frozen=True, eq=False)
class Computation:
    """Outputs, and new values for some shared variables, in terms of inputs and shared variables."""

    inputs: Sequence[Variable]
    shared: Sequence[SharedVariable]
    outputs: Sequence[Variable]
    updates: Mapping[SharedVariable, Variable]
    mode: Mode
    optimizer: Optimizer

    @property
    def leaves(self) -> list[Variable]:
        return [*self.inputs, *self.shared]

    @property
    def roots(self) -> list[Variable]:
        return [*self.outputs, *self.updates.values()]

    @cached_property
    def runnable(self) -> list[Variable]:
        return runnable(self.roots)

    def check_nesting(self) -> None:
        """Refuses, before any call, loops and branches that lie too deep in one another."""
        if sum(isinstance(x.op, IfElse | Loop) for x in self.nodes) > MOST_LEVELS:
            self.runnable  # noqa: B018

    @cached_property
    def checks(self) -> list[Check]:
        checks = collect_checks(self.runnable)
        for x, update in zip(self.updates, self.runnable[len(self.outputs) :]):
            if x.type.static_extents:
                checks += keeps_static_extents(x, update)
        return checks

    @cached_property
    def optimized(self) -> Optimized:
        return self.optimizer(self.checks, self.runnable, self.coefficients)

    @cached_property
    def as_run(self) -> Optimized:
        """FAST_COMPILE rewrites only where a result would otherwise be wrong."""
        if self.mode.name != "FAST_COMPILE":
            return self.optimized
        return Optimizer(tuple(self.optimizer.stabilizing), ())(self.checks, self.runnable)

    def check_with(self, status: int) -> Check:
        return (self.checks if status <= len(self.checks) else self.optimized.checks)[status - 1]

    @cached_property
    def checks_on_shapes(self) -> tuple[list[Check], list[Variable]]:
        """Those that need no tensor's data, and so are quick to interpret, and their conditions."""
        is_optimized = "optimized" in vars(self)  # which it need not be after a hit in the cache
        conditions = self.optimized.conditions if is_optimized else decompose([x.condition for x in self.checks])
        plain = needing_no_tensor(toposort(conditions))
        pairs = [pair for pair in zip(self.checks, conditions) if pair[1] in plain]
        return [check for check, _ in pairs], [condition for _, condition in pairs]

    @cached_property
    def nodes(self) -> dict[Variable, int]:
        """Every variable with a number, the leaves first, and those in the bodies of loops included."""
        return numbered([*self.leaves, *self.roots])

    @cached_property
    def has_foreign_code(self) -> bool:
        """Whether rules or scalar operations of a user's have a say in its code, which no fingerprint shows."""
        scalars = (node.op.scalar for node in self.nodes if isinstance(node.op, Map))
        return self.optimizer.has_custom_rules or not all(scalar.is_builtin for scalar in scalars)

    @cached_property
    def coefficients(self) -> dict[Variable, Constant]:
        """Each with its adjustable twin. Users' rules get to see every value."""
        return {} if self.optimizer.has_custom_rules else coefficients(self.updates, self.outputs, self.nodes)

    @cached_property
    def coefficient_numbers(self) -> dict[Variable, int]:
        """For each of those twins, the number of a node that has its value."""
        return {twin: self.nodes[x] for x, twin in self.coefficients.items()}

    @cached_property
    def fingerprint(self) -> str:
        """The same for two computations that differ only in names, source lines, coefficients and Python callbacks."""
        number, first_use = self.nodes, dict[Callback, int]()
        lines = [repr((len(self.inputs), [number[x] for x in (*self.updates, *self.roots)], len(self.updates)))]
        lines += [*(rule.name for rule in self.optimizer.rules), *self.optimizer.passes]
        for node in number:
            if node in self.coefficients:
                lines.append(repr((node.type, self.coefficient_numbers[self.coefficients[node]])))
                continue
            op: object = node.op
            if isinstance(node.op, Loop):
                inside = [number[x] for x in (*node.op.body.parameters, *node.op.body.results)]
                op = node.op.sequences, node.op.carries, node.op.row_extents, node.op.stops, inside
            elif isinstance(node.op, Cond):
                op = node.op.slots, [[number[x] for x in (*body.parameters, *body.results)] for body in node.op.bodies]
            elif isinstance(node.op, Call):
                op = "call", node.op.arguments
            elif isinstance(node.op, Callback):
                op = type(node.op).__name__, first_use.setdefault(node.op, number[node])
            data = digest(repr(node.data.shape), node.data.tobytes()) if isinstance(node, Constant) else None
            lines.append(repr((op, node.type, [number[x] for x in node.inputs], data, node.literals)))
        return digest("\n".join(lines))

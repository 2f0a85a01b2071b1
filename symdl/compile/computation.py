"""What a function computes, settled from the arguments of `function`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from codegen.cache import digest
from symdl.checks import Check, collect_checks, label
from symdl.compile.modes import Mode
from symdl.control.branches import made_lazy
from symdl.errors import MissingInputError, NullTypeGradError, UnusedInputError, refusal
from symdl.gradient_rules import NullType
from symdl.graph import Constant, Variable, mentioned, replace, toposort
from symdl.primitives import Callback, Loop
from symdl.rewrite import spell_out
from symdl.rewrite.optimizer import Optimized, Optimizer
from symdl.shapes import needing_no_tensor
from symdl.shared_variables import SharedVariable
from symdl.tensor import as_tensor_variable, patternbroadcast
from symdl.tensor.conversion import common_dtype
from symdl.tensor.scalar_op import as_dtype


@dataclass(eq=False)
class In:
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
class Out:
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
            if isinstance(node.op, Loop):
                pending.append([*node.op.body.parameters, *node.op.body.results])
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
    def checks(self) -> list[Check]:
        return collect_checks(self.roots)

    @cached_property
    def optimized(self) -> Optimized:
        return self.optimizer(self.checks, self.roots)

    @cached_property
    def as_run(self) -> Optimized:
        """FAST_COMPILE rewrites only where a result would otherwise be wrong."""
        if self.mode.name != "FAST_COMPILE":
            return self.optimized
        return Optimizer(tuple(self.optimizer.stabilizing), ())(self.checks, self.roots)

    def check_with(self, status: int) -> Check:
        return (self.checks if status <= len(self.checks) else self.optimized.checks)[status - 1]

    @cached_property
    def checks_on_shapes(self) -> list[Check]:
        """Those that need no tensor's data, and so are quick to interpret."""
        conditions = spell_out([check.condition for check in self.checks])
        plain = needing_no_tensor(toposort(conditions))
        return [check for check, condition in zip(self.checks, conditions) if condition in plain]

    @cached_property
    def nodes(self) -> dict[Variable, int]:
        """Every variable with a number, the leaves first, and those in the bodies of loops included."""
        return numbered([*self.leaves, *self.roots])

    @cached_property
    def callbacks(self) -> dict[Callback, Variable]:
        """Each with a node that uses it."""
        brought_in = [*self.optimized.conditions, *self.optimized.roots] if self.optimizer.has_custom_rules else []
        return {node.op: node for node in (*numbered(brought_in), *self.nodes) if isinstance(node.op, Callback)}

    @cached_property
    def fingerprint(self) -> str:
        """The same for two computations that differ only in names, source lines and Python callbacks."""
        number = self.nodes
        lines = [repr((len(self.inputs), [number[x] for x in (*self.updates, *self.roots)], len(self.updates)))]
        lines += [*(rule.name for rule in self.optimizer.rules), *self.optimizer.passes]
        for node in number:
            op: object = node.op
            if isinstance(node.op, Loop):
                inside = [number[x] for x in (*node.op.body.parameters, *node.op.body.results)]
                op = node.op.sequences, node.op.carries, node.op.row_extents, node.op.stops, inside
            elif isinstance(node.op, Callback):
                op = type(node.op).__name__, number[self.callbacks[node.op]]
            data = digest(repr(node.data.shape), node.data.tobytes()) if isinstance(node, Constant) else None
            lines.append(repr((op, node.type, [number[x] for x in node.inputs], data, node.literals)))
        return digest("\n".join(lines))


def as_pairs(given: Any, what: str) -> list[tuple[Any, Any]]:
    pairs = list(given.items() if isinstance(given, Mapping) else () if given is None else given)
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise refusal(TypeError, f"{what} must be a dict, or a list of (variable, expression) pairs")
    return pairs


def as_type_of(model: Variable, value: Any, role: str) -> Variable:
    """`value` as a stand-in for `model`, provided that nothing is lost."""
    x = as_tensor_variable(value)
    lossless = common_dtype([x, model.type()]) == model.dtype
    if not lossless and x.literals is not None:
        with np.errstate(all="ignore"):
            lossless = np.array_equal(x.literals.astype(model.dtype), x.literals)
    if x.ndim != model.ndim or not lossless:
        advice = "" if x.ndim != model.ndim else f"; cast it to {model.dtype} if that is meant"
        raise refusal(TypeError, f"{label(model)} is {model.type}, but its {role} is {x.type}{advice}", x.origin)
    return patternbroadcast(as_dtype(x, model.dtype), model.broadcastable)


def _explicit_updates(given: Any) -> dict[SharedVariable, Variable]:
    updates: dict[SharedVariable, Variable] = {}
    for target, value in as_pairs(given, "updates"):
        if not isinstance(target, SharedVariable):
            raise refusal(TypeError, f"only shared variables can be updated, and {target} is not one")
        if target in updates:
            raise refusal(ValueError, f"{label(target)} is updated twice")
        updates[target] = as_type_of(target, value, "update")
    return updates


def _check_inputs(inputs: Sequence[Variable]) -> None:
    seen = set()
    for x in inputs:
        if not isinstance(x, Variable):
            raise refusal(TypeError, f"inputs must be symbolic variables, not {type(x).__name__}")
        if isinstance(x, SharedVariable | Constant):
            kind = "a constant" if isinstance(x, Constant) else "shared"
            raise refusal(TypeError, f"{x} is {kind} and cannot be an input; use givens to replace it")
        if x in seen:
            raise refusal(UnusedInputError, f"{label(x)} is listed twice among the inputs")
        seen.add(x)


def _replacements(inputs: Sequence[Variable], givens: Any) -> dict[Variable, Variable]:
    """Each input's stand-in, which cuts off whatever it was computed from, and the givens."""
    cuts = {x: x if x.op is None else x.type(x.name) for x in inputs}
    given = {}
    for old, new in as_pairs(givens, "givens"):
        if not isinstance(old, Variable):
            raise refusal(TypeError, f"givens replace symbolic variables, not {type(old).__name__}")
        if old in cuts or old in given:
            raise refusal(RuntimeError, f"givens cannot replace {label(old)}: it is an input, or given already")
        given[old] = as_type_of(old, new, "replacement")
    return cuts | dict(zip(given, replace(list(given.values()), cuts)))


def _one_for_each_cell(shared: Sequence[SharedVariable]) -> dict[SharedVariable, SharedVariable]:
    """Clones share their storage, and code that updates in place must know them to be one."""
    first: dict[object, SharedVariable] = {}
    return {x: first.setdefault(x.cell, x) for x in shared}


def _one_update_each(
    new_values: Mapping[SharedVariable, Variable], owners: Mapping[SharedVariable, SharedVariable], explicit: set[Any]
) -> tuple[list[SharedVariable], list[Variable]]:
    """The default updates of clones apply in turn, as those of a layer's running statistics do if it is used twice."""
    latest: dict[SharedVariable, Variable] = {}
    is_explicit = {owners[x] for x in explicit}
    for x, new in new_values.items():
        if (owner := owners[x]) in latest and owner in is_explicit:
            raise refusal(ValueError, "a shared variable and its clone, which has the same storage, are both updated")
        latest[owner] = replace([new], {x: latest[owner]})[0] if owner in latest else new
    return list(latest), list(latest.values())


def report_unused_input(position: int, name: str, action: str) -> None:
    message = f"input {position}, {name}, is not used; pass on_unused_input='ignore' if that is meant"
    if action == "raise":
        raise refusal(UnusedInputError, message)
    warnings.warn(message, stacklevel=5)


def build_computation(
    inputs: Sequence[Variable],
    outputs: Sequence[Any],
    updates: Any,
    givens: Any,
    no_default_updates: bool | Sequence[Variable],
    on_unused_input: str,
    mode: Mode,
) -> Computation:
    _check_inputs(inputs)
    if not isinstance(no_default_updates, bool | list | tuple | set):
        raise refusal(TypeError, "no_default_updates must be True, False or a list of shared variables")
    replacements, new_values = _replacements(inputs, givens), _explicit_updates(updates)
    explicit = set(new_values)
    pending = [*map(as_tensor_variable, outputs), *new_values.values()]
    roots: list[Variable] = []
    seen: dict[Variable, None] = {}
    while pending:  # a default update may bring in shared variables with default updates of their own
        roots += replace(pending, replacements)
        found = toposort(roots[-len(pending) :], seen)
        seen |= dict.fromkeys(found)
        pending = []
        for x in found:
            default = getattr(x, "default_update", None)
            wanted = not no_default_updates if isinstance(no_default_updates, bool) else x not in no_default_updates
            if isinstance(x, SharedVariable) and default is not None and wanted and x not in new_values:
                new_values[x] = as_type_of(x, default, "default_update")
                pending.append(new_values[x])

    arguments = [replacements[x] for x in inputs]
    supplied = set(arguments)
    for x in seen:
        if x.op is None and x not in supplied and not isinstance(x, SharedVariable | Constant):
            if isinstance(x.type, NullType):
                raise refusal(NullTypeGradError, x.type.why_null, x.origin)
            raise refusal(MissingInputError, f"{label(x)} ({x.type}) is needed, but is not among the inputs", x.origin)
    used = supplied if on_unused_input == "ignore" or seen.keys() >= supplied else mentioned(roots, replacements)
    for position, x in enumerate(arguments):
        if x not in used:
            report_unused_input(position, label(x), on_unused_input)
    owners = _one_for_each_cell([x for x in seen | dict.fromkeys(new_values) if isinstance(x, SharedVariable)])
    targets, roots[len(outputs) :] = _one_update_each(dict(zip(new_values, roots[len(outputs) :])), owners, explicit)
    clones: dict[Variable, Variable] = {x: owner for x, owner in owners.items() if x is not owner}
    roots = made_lazy(replace(roots, clones) if clones else roots)
    shared = list(dict.fromkeys(owners.values()))
    updates = dict(zip(targets, roots[len(outputs) :]))
    return Computation(arguments, shared, roots[: len(outputs)], updates, mode, mode.chosen_optimizer())

"""Checks the arguments of `function`, and assembles them into a computation."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from symdl.analysis.checks import label, refuse_certain_failure
from symdl.analysis.stand_ins import as_replacement, as_type_of, tensor_pairs
from symdl.control.state import discharge, has_own_default_update, written_state
from symdl.errors import MissingInputError, NullTypeGradError, UnusedInputError, user_error
from symdl.graph import Constant, Variable, mentioned, replace, toposort
from symdl.graph.compound import parts_in, tensors_in
from symdl.graph.shared_variables import SharedVariable
from symdl.graph.types import NullType
from symdl.lowering.computation import Computation
from symdl.lowering.modes import Mode
from symdl.tensor import as_tensor_variable


def _explicit_updates(given: Any) -> dict[SharedVariable, Variable]:
    updates: dict[SharedVariable, Variable] = {}
    for target, value in tensor_pairs(given, "updates"):
        if not isinstance(target, SharedVariable):
            raise user_error(TypeError, f"only shared variables can be updated, and {target} is not one")
        if target in updates:
            raise user_error(ValueError, f"{label(target)} is updated twice")
        updates[target] = as_type_of(target, value, "update")
    return updates


def _check_inputs(inputs: Sequence[Variable]) -> None:
    seen = set()
    for x in inputs:
        if not isinstance(x, Variable):
            raise user_error(TypeError, f"inputs must be symbolic variables, not {type(x).__name__}")
        if isinstance(x, SharedVariable | Constant):
            kind = "a constant" if isinstance(x, Constant) else "shared"
            raise user_error(TypeError, f"{x} is {kind} and cannot be an input; use givens to replace it")
        if x in seen:
            raise user_error(UnusedInputError, f"{label(x)} is listed twice among the inputs")
        seen.add(x)


def _replacements(inputs: Sequence[Variable], givens: Any) -> dict[Variable, Variable]:
    """Each input's stand-in, which cuts off whatever it was computed from, and the givens."""
    cuts = {x: x if x.op is None else Variable(x.type, name=x.name) for x in inputs}
    given = {}
    for old, new in tensor_pairs(givens, "givens"):
        if not isinstance(old, Variable):
            raise user_error(TypeError, f"givens replace symbolic variables, not {type(old).__name__}")
        if old in cuts or old in given:
            raise user_error(RuntimeError, f"givens cannot replace {label(old)}: it is an input, or given already")
        given[old] = as_replacement(old, new)
    return cuts | dict(zip(given, replace(list(given.values()), cuts)))


def _one_for_each_cell(shared: Sequence[SharedVariable]) -> dict[SharedVariable, SharedVariable]:
    """Clones share their storage, and code that updates in place must know them to be one."""
    first: dict[object, SharedVariable] = {}
    return {x: first.setdefault(x.cell, x) for x in shared}


def _one_update_each(
    new_values: Mapping[SharedVariable, Variable], owners: Mapping[SharedVariable, SharedVariable], explicit: set[Any]
) -> tuple[list[SharedVariable], list[Variable]]:
    """The default updates of clones apply in turn."""
    latest: dict[SharedVariable, Variable] = {}
    is_explicit = {owners[x] for x in explicit}
    for x, new in new_values.items():
        if (owner := owners[x]) in latest and owner in is_explicit:
            raise user_error(
                ValueError, "a shared variable and its clone, which has the same storage, are both updated"
            )
        latest[owner] = replace([new], {x: latest[owner]})[0] if owner in latest else new
    return list(latest), list(latest.values())


def _report_unused_input(position: int, x: Any, action: str) -> None:
    name = label(parts_in(x)[0])
    message = f"input {position}, {name}, is not used; pass on_unused_input='ignore' if that is meant"
    if action == "raise":
        raise user_error(UnusedInputError, message)
    warnings.warn(message, stacklevel=5)


def build_computation(
    given_inputs: list[Any],
    outputs: Sequence[Any],
    updates: Any,
    givens: Any,
    no_default_updates: bool | Sequence[Variable],
    on_unused_input: str,
    mode: Mode,
) -> Computation:
    _check_inputs(inputs := tensors_in(given_inputs))
    if not isinstance(no_default_updates, bool | list | tuple | set):
        raise user_error(TypeError, "no_default_updates must be True, False or a list of shared variables")
    held_still = set(() if isinstance(no_default_updates, bool) else tensors_in(list(no_default_updates)))
    replacements, given = _replacements(inputs, givens), _explicit_updates(updates)

    def may_move(x: SharedVariable) -> bool:
        return no_default_updates is not True and x not in held_still

    # An update that is a write, as those of scan and of a stream are, takes its turn with the graph's other writes.
    writes = {x: new for x, new in given.items() if written_state(new) is x and may_move(x) and x not in replacements}
    new_values = {x: new for x, new in given.items() if x not in writes}
    explicit = set(new_values)
    pending = [*map(as_tensor_variable, outputs), *writes.values(), *new_values.values()]
    traced: list[Variable] = []
    met: dict[Variable, None] = {}
    while pending:  # a default update may bring in shared variables with default updates of their own
        traced += replace(pending, replacements)
        found = toposort(traced[-len(pending) :], met)
        met |= dict.fromkeys(found)
        pending = []
        for x in found:
            if has_own_default_update(x) and may_move(x) and x not in new_values:
                new_values[x] = as_type_of(x, vars(x)["default_update"], "default_update")
                pending.append(new_values[x])
    # A write that the results hold is made when they are computed, which in a branch may be never.
    first, last = len(outputs), len(outputs) + len(writes)
    results, passed = [*traced[:first], *traced[last:]], traced[first:last]
    held = set(toposort(results)) if passed else ()
    results += [write for write in passed if write not in held]
    roots, written = discharge(results, lambda x: may_move(x) and x not in new_values)
    new_values = dict(zip(new_values, roots[first:])) | written
    roots = [*roots[: len(outputs)], *new_values.values()]
    seen = dict.fromkeys(toposort(roots))

    arguments = [replacements[x] for x in inputs]
    supplied = set(arguments)
    for x in seen:
        if x.op is None and x not in supplied and not isinstance(x, SharedVariable | Constant):
            if isinstance(x.type, NullType):
                raise user_error(NullTypeGradError, x.type.why_null, x.origin)
            raise user_error(
                MissingInputError, f"{label(x)} ({x.type}) is needed, but is not among the inputs", x.origin
            )
    used = supplied if on_unused_input == "ignore" or seen.keys() >= supplied else mentioned(traced, replacements)
    for position, x in enumerate(given_inputs):
        if not any(replacements[part] in used for part in parts_in(x)):
            _report_unused_input(position, x, on_unused_input)
    # In the order of the graph as written, which is that of an export's weights file.
    needed = seen | dict.fromkeys(new_values)
    owners = _one_for_each_cell([x for x in met | needed if x in needed and isinstance(x, SharedVariable)])
    targets, roots[len(outputs) :] = _one_update_each(new_values, owners, explicit)
    clones: dict[Variable, Variable] = {x: owner for x, owner in owners.items() if x is not owner}
    roots = replace(roots, clones) if clones else roots
    shared = list(dict.fromkeys(owners.values()))
    updates = dict(zip(targets, roots[len(outputs) :]))
    computation = Computation(arguments, shared, roots[: len(outputs)], updates, mode, mode.chosen_optimizer())
    computation.check_nesting()
    if any(x.type.static_extents for x in computation.leaves):
        refuse_certain_failure(computation.checks)
    return computation

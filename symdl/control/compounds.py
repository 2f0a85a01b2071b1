"""Loops over compound values, such as sparse matrices, which are packed into tensors of fixed shapes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from symdl.control.loops import Carry
from symdl.control.steps import stateful_loop
from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable, replace, toposort
from symdl.graph.compound import Compound, Packing, flatten, tensors_in
from symdl.graph.primitives import Callback, WriteState
from symdl.tensor.layout import as_index

_NO_STACK = "sparse outputs of a scan have no stack; take one step, as in outputs[-1], or make them dense"


class _Packed(Compound):
    def __init__(self, packing: Packing, parts: Sequence[Variable]) -> None:
        self.form, self.parts = packing, tuple(parts)

    def with_parts(self, parts: Sequence[Variable]) -> _Packed:
        return _Packed(self.form, parts)

    def holding(self, value: Compound) -> _Packed:
        return self.with_parts(self.form.pack(value))


class Steps:
    """The compound values that a loop has given. No type holds them all: `steps[n]` is one of them."""

    def __init__(self, stacks: _Packed) -> None:
        self._stacks = stacks

    @filter_traceback
    def __getitem__(self, step: Any) -> Compound:
        if isinstance(step, slice | tuple | list):
            raise user_error(TypeError, "the sparse outputs of a scan are taken one step at a time, as in outputs[-1]")
        index = as_index(step, "the step")
        return self._stacks.form.unpack([stack[index] for stack in self._stacks.parts])

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError(_NO_STACK)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(_NO_STACK)

    __array__ = __iter__ = _refuse


class Scanned(NamedTuple):
    stacks: list[Any]
    finals: list[Any]  # of the carries
    updates: dict[Any, Any]


def _packed_state(state: Any) -> Any:
    """With a packed placeholder and initial value. Its new value is left as it is."""
    if not isinstance(state.old, Compound):
        return state
    packing = state.initial.packing(state.new.has_pattern_of(state.old), is_initial=True)
    initial = _Packed(packing, packing.pack(state.initial))
    return state._replace(
        old=initial.with_parts([x.type.placeholder(state.old.name) for x in initial.parts]), initial=initial
    )


def _packed_output(y: Compound, changing: Collection[Variable]) -> _Packed:
    may_change = any(
        x in changing or isinstance(x.op, WriteState) or (isinstance(x.op, Callback) and x.op.has_effect)
        for x in toposort(y.parts[1:])
    )
    packing = y.packing(not may_change, is_initial=False)
    return _Packed(packing, packing.pack(y))


def _unpacked(x: Any) -> Any:
    return x.form.unpack(x.parts) if isinstance(x, _Packed) else x


def compound_loop(
    count: Variable,
    rows: Mapping[Variable, Variable],
    carries: Sequence[Any],
    outputs: Sequence[Any],
    stop: Variable | None,
    truncate: int,
    updates: Mapping[Any, Any],
    built: set[Variable],
    inside: set[Variable],
    fixed: set[Variable],
    mentions: tuple[Variable, ...],
) -> Scanned:
    """`stateful_loop`, whose carries, outputs and updates may be compound values."""
    carried: list[Any] = [x for x in updates if isinstance(x, Compound)]
    written = [*carries, *(Carry(x, x, updates[x]) for x in carried)]
    updates = {x: new for x, new in updates.items() if not isinstance(x, Compound)}
    states = list(map(_packed_state, written))
    olds, rebuild_states = flatten([state.old for state in states])
    inside.update(olds)

    # The step was traced on whole values. Now it reads them out of the packed placeholders.
    reads: dict[Variable, Variable] = {}
    for whole, state in zip(written, states):
        if isinstance(whole.old, Compound):
            reads |= zip(whole.old.parts, _unpacked(state.old).parts)
    results = [*(state.new for state in states), *outputs, *updates.values(), *([] if stop is None else [stop])]
    redone: dict[Any, Any] = dict(zip(results, results))
    if reads:
        tensors, rebuild = flatten(results)
        redone = dict(zip(results, rebuild(replace(tensors, {x: x for x in fixed} | reads))))

    packed = {new: old.holding(redone[new]) for old, _, new in states if isinstance(old, _Packed)}
    for y in outputs:
        if isinstance(y, Compound) and y not in packed:
            packed[y] = _packed_output(redone[y], {*rows, *olds, *updates})
    redone |= packed
    initials, news = (
        tensors_in([state.initial for state in states]),
        tensors_in([redone[state.new] for state in states]),
    )
    stacked, rebuild_stacks = flatten([redone[y] for y in outputs])
    updates = {x: redone[new] for x, new in updates.items()}
    done, updated = stateful_loop(
        count, rows, list(map(Carry, olds, initials, news)), stacked, redone.get(stop), truncate,
        built=built, updates=updates, inside=inside, fixed=fixed,
    )  # fmt: skip
    for y in (*done.outputs, *done.finals):
        y.mentions = mentions
    finals = list(map(_unpacked, rebuild_states(done.finals)))
    stacks = [Steps(x) if isinstance(x, _Packed) else x for x in rebuild_stacks(done.outputs)]
    return Scanned(stacks, finals[: len(carries)], updated | dict(zip(carried, finals[len(carries) :])))

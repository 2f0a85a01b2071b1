"""State that follows the graph, as random keys and running statistics do.

    old = read_state(count)
    y = after(x, write_state(old, old + 1))  # y is x, and `count` goes up whenever y is computed

The write is a node, so `clone` and `givens` reach it. `discharge` turns the writes into plain updates, for a function
or for a step of a loop. Every read sees the state as that began, and several writes to one state apply in turn.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Sequence
from typing import NamedTuple, TypeGuard

from symdl import tensor as T
from symdl.analysis.shapes import Shapes, is_opaque
from symdl.control.conditions import Branches, any_of, within
from symdl.errors import in_pass
from symdl.graph import Constant, Variable, toposort
from symdl.graph.primitives import After, IfElse, Size, WriteState
from symdl.graph.shared_variables import SharedVariable

_next_turn = itertools.count().__next__


def read_state(state: SharedVariable) -> Variable:
    """The value of `state`, for one write to build on."""
    return T.copy(state)


def write_state(old: Variable, new: Variable, *drawn: Variable) -> Variable:
    """`new`, which takes the place of the state that `old` was read from if it is computed.

    Whatever is `drawn` from `old` ties the write to its own inputs: where those vary, it is drawn and written anew.
    """
    return WriteState(_next_turn())(new, old, *drawn)


def after(x: Variable, *writes: Variable) -> Variable:
    """`x`. To compute it, or a gradient through it, is to make the `writes`."""
    return After()(x, *writes) if writes else x


def written_state(x: object) -> SharedVariable | None:
    """The shared variable that `x` is a write to. There is none if a given has put a plain value in its place."""
    if not (isinstance(x, Variable) and isinstance(x.op, WriteState)):
        return None
    source = next(iter(x.inputs[1].inputs), None)
    return source if isinstance(source, SharedVariable) else None


def has_own_default_update(x: Variable) -> TypeGuard[SharedVariable]:
    """Whether the user has given it one. That of a random state is only Theano's name for its write."""
    default = getattr(x, "default_update", None)
    return isinstance(x, SharedVariable) and default is not None and written_state(default) is not x


def _is_frozen(state: SharedVariable) -> bool:
    """As in Theano, a random state whose default update has been taken away stays as it is."""
    return getattr(state.tag, "is_rng", False) and getattr(state, "default_update", None) is None


def _when_computed(roots: Sequence[Variable], outside: Container[Variable]) -> dict[Variable, Branches]:
    """Each write that `roots` may make, with the branches that must be taken for it."""
    shapes = Shapes()
    sources: dict[Variable, Sequence[Variable]] = {}

    def needed_by(x: Variable) -> Sequence[Variable]:
        if x not in sources:
            sources[x] = x.inputs[:1] if isinstance(x.op, WriteState) else x.inputs
            if isinstance(x.op, Size) and not is_opaque(x.inputs[0]):
                sources[x] = [shapes.resolve(x)]
        return sources[x]

    ways: dict[Variable, list[Branches]] = defaultdict(list, {root: [()] for root in roots})
    found = {}
    for x in reversed(toposort(roots, outside, needed_by)):
        with in_pass(x.origin):
            branches = any_of(ways.pop(x)) if x.op else ()
        if isinstance(x.op, WriteState):
            found[x] = branches
        for position, source in enumerate(sources[x]):
            is_side = isinstance(x.op, IfElse) and position > 0
            ways[source].append((*branches, (x.inputs[0], position == 1)) if is_side else branches)
    return dict(reversed(found.items()))


def _value_numbers(roots: Sequence[Variable]) -> dict[Variable, int]:
    """The same for variables that are computed alike, as a variable and its clone are."""
    numbers: dict[Variable, int] = {}
    known: dict[Hashable, int] = {}
    for x in toposort(roots):
        key: Hashable = (x.op, *(numbers[source] for source in x.inputs)) if x.op else x
        if isinstance(x, Constant) and x.data.size == 1:
            key = x.type, x.data.tobytes()
        numbers[x] = known.setdefault(key, len(known))
    return numbers


def _distinct(writes: dict[Variable, Branches]) -> dict[Variable, Branches]:
    """In the order in which they were made. Copies of a write that have the same effect are one."""
    has_copies = len({write.op for write in writes}) < len(writes)
    numbers = _value_numbers([x for write in writes for x in write.inputs[:2]]) if has_copies else {}
    copies: dict[Hashable, list[Variable]] = defaultdict(list)
    for write in sorted(writes, key=lambda write: write.op.turn):  # type: ignore[union-attr]
        copies[write.op, *map(numbers.get, write.inputs[:2])].append(write)
    return {group[0]: any_of([writes[write] for write in group]) for group in copies.values()}


def _without_writes(roots: Sequence[Variable], outside: Container[Variable]) -> dict[Variable, Variable]:
    plain: dict[Variable, Variable] = {}
    for x in toposort(roots, outside):
        inputs = [plain.get(source, source) for source in x.inputs]
        if isinstance(x.op, After | WriteState):
            plain[x] = inputs[0] if x.name is None else T.copy(inputs[0], x.name)
        else:
            plain[x] = x.with_inputs(inputs)
    return plain


def _in_turn(steps: Sequence[tuple[SharedVariable, Variable, Variable, Branches]]) -> dict[SharedVariable, Variable]:
    """Each step is a state, the old and the new value of a write to it, and the branches that it lies in."""
    is_shared_out = len({state for state, *_ in steps}) < len(steps)
    order = toposort(x for _, old, new, _ in steps for x in (new, old)) if is_shared_out else []
    place = {x: n for n, x in enumerate(order)}
    latest: dict[SharedVariable, Variable] = {}
    for state, old, new, branches in steps:
        if state in latest:
            redone = {old: latest[state]}
            for x in order[place[old] + 1 : place[new] + 1]:
                redone[x] = x.with_inputs([redone.get(source, source) for source in x.inputs])
            new = redone.get(new, new)
        with in_pass(new.origin):
            latest[state] = within(branches, new, latest.get(state, old))
    return latest


class Discharged(NamedTuple):
    roots: list[Variable]
    updates: dict[SharedVariable, Variable]


def discharge(
    roots: Sequence[Variable], may_write: Callable[[SharedVariable], bool], outside: Container[Variable] = ()
) -> Discharged:
    """`roots` without their writes, and the updates that those amount to. What is `outside` is left as it is."""
    if not any(isinstance(x.op, After | WriteState) for x in toposort(roots, outside)):
        return Discharged(list(roots), {})
    made = _when_computed(roots, outside)
    states = {write: state for write in made if (state := written_state(write)) and may_write(state)}
    writes = _distinct({write: made[write] for write, state in states.items() if not _is_frozen(state)})
    conditions = [condition for branches in writes.values() for condition, _ in branches]
    plain = _without_writes([*roots, *writes, *conditions], outside)
    steps = []
    for write, branches in writes.items():
        new, old = (plain.get(x, x) for x in write.inputs[:2])
        steps.append((states[write], old, new, tuple((plain.get(test, test), side) for test, side in branches)))
    return Discharged([plain.get(root, root) for root in roots], _in_turn(steps))

"""Values that are another with a few elements changed. A loop keeps those in place, and pays only for the changes."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from weakref import WeakKeyDictionary

from symdl.graph import Variable, toposort
from symdl.graph import primitives as P


def carry_ended_by(x: Variable) -> int | None:
    """The number of the carried value whose last value `x` is."""
    if isinstance(x.op, P.Item) and isinstance(loop := x.inputs[0].op, P.Loop) and x.op.index in loop.finals:
        return loop.finals.index(x.op.index)
    return None


def is_overwritten(op: P.Loop, carry: int) -> bool:
    """Whether each iteration changes only some elements of a carried value."""
    new = op.body.results[carry]
    return op.split(op.body.parameters)[1][carry] in set(versions(new, bases(new)))


_OVERWRITTEN: WeakKeyDictionary[P.Cond, dict[int, int]] = WeakKeyDictionary()


def overwritten_by(op: P.Cond) -> dict[int, int]:
    """The results that both sides make by changing one captured value, each with the position of that."""
    if op not in _OVERWRITTEN:  # or else each level of nesting would double the time
        position = {x: n for n, x in enumerate(op.bodies[0].parameters)}
        then, otherwise = (
            {n: list(versions(x, bases(x, position)))[-1] for n, x in op.results_of(side).items()} for side in (0, 1)
        )
        _OVERWRITTEN[op] = {n: position[x] for n, x in then.items() if x is otherwise.get(n) and x in position}
    return _OVERWRITTEN[op]


def changed_from(x: Variable) -> Sequence[Variable]:
    """What `x` is, or may be, but for the elements that are written."""
    if isinstance(x.op, P.Scatter):
        return x.inputs[:1]
    if isinstance(x.op, P.IfElse):
        return x.inputs[1:]
    if isinstance(x.op, P.Item) and isinstance(branch := x.inputs[0].op, P.Cond):
        position = overwritten_by(branch).get(x.op.index)
        return () if position is None else [x.inputs[0].inputs[1 + position]]
    if (carry := carry_ended_by(x)) is not None:
        loop = x.inputs[0]
        assert isinstance(loop.op, P.Loop)
        return [loop.op.split(loop.inputs[1:])[1][carry]] if is_overwritten(loop.op, carry) else ()
    return ()


def versions(x: Variable | None, found: Mapping[Variable, Variable]) -> Iterator[Variable]:
    """`x`, its base, the base of that, and so on."""
    while x is not None:
        yield x
        x = found.get(x)


def bases(root: Variable, known: Container[Variable] = ()) -> dict[Variable, Variable]:
    """For `root` and its earlier versions, what each is a change of. For a choice, that is where its sides part."""
    found: dict[Variable, Variable] = {}
    for x in toposort([root], known, changed_from):
        if sources := changed_from(x):
            last = set(versions(sources[-1], found))
            if common := [y for y in versions(sources[0], found) if y in last]:
                found[x] = common[0]
    return found

"""The lazy conditional.

It stays a plain node while graphs are built and differentiated. Before one runs, whatever only a
branch needs moves into a loop that makes one iteration or none.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from symdl import tensor as T
from symdl.analysis.shapes import Shapes, are_harmless
from symdl.control.common_work import with_common_work
from symdl.control.loops import Carry, loop
from symdl.control.needs import eager_part, levels_of
from symdl.control.nesting import check_levels
from symdl.control.overwriting import bases
from symdl.errors import built_at, filter_traceback, user_error
from symdl.graph import Constant, Variable, replace, toposort
from symdl.graph.primitives import Composite, IfElse, Map, Reduce, View
from symdl.tensor.conversion import is_float
from symdl.tensor.layout import index_constant
from symdl.tensor.scalar_op import in_common_dtype

_DEEPEST_RULE = 5  # operations, as in log(1 - 1 / (1 + exp(x)))


def _choose(condition: Variable, then: Any, otherwise: Any) -> Variable:
    a, b = T.as_tensor_variable(then), T.as_tensor_variable(otherwise)
    pair = in_common_dtype(a, b)
    if a.ndim != b.ndim or (pair[0].dtype not in (a.dtype, b.dtype)):
        raise user_error(TypeError, f"the branches of ifelse must have one type, but are {a.type} and {b.type}")
    flags = [p and q for p, q in zip(a.broadcastable, b.broadcastable)]
    return IfElse()(condition, *(T.patternbroadcast(x, flags) for x in pair))


@filter_traceback
def ifelse(condition: Any, then_branch: Any, else_branch: Any, name: str | None = None) -> Any:
    """One branch, chosen by a scalar. The other is not computed. Each may be a variable or a list of them."""
    test = T.cast(condition, "bool")
    if test.ndim:
        raise user_error(
            TypeError, "the condition of ifelse must be a scalar; tensor.switch chooses element by element"
        )
    if not isinstance(then_branch, list | tuple):
        return _choose(test, then_branch, else_branch)
    if not isinstance(else_branch, list | tuple) or len(then_branch) != len(else_branch):
        raise user_error(ValueError, "the branches of ifelse must have the same number of values")
    chosen = [_choose(test, a, b) for a, b in zip(then_branch, else_branch)]
    for x in chosen:
        x.mentions = tuple(y for other in chosen for y in other.inputs)  # they all count as used
    return type(then_branch)(chosen)


def _check_nesting(eager: set[Variable]) -> None:
    """Peels level after level, which is far quicker than making the loops and finding that they are too many."""
    tests: set[Variable] = set()
    fresh, levels = eager, 0
    while conditionals := [x for x in fresh if isinstance(x.op, IfElse)]:
        levels += any(x.inputs[0] not in tests for x in conditionals)  # one on an outer condition is settled
        check_levels(levels)
        tests.update(x.inputs[0] for x in conditionals)
        fresh = eager_part([side for x in conditionals for side in x.inputs[1:]], eager) - eager
        eager = eager | fresh


def _is_there(x: Variable, outside: set[Variable]) -> bool:
    return x in outside or (x.op is None and not isinstance(x, Constant))


def _one_side(
    test: Variable, sides: Sequence[Sequence[Variable]], starts: Sequence[Variable], outside: set[Variable]
) -> Sequence[Variable]:
    """`starts`, replaced by the first side if `test` holds and otherwise by the second."""
    values = starts
    for side, iterations in zip(sides, (test, ~test)):
        old = [x.type.placeholder() for x in side]
        if in_place := {start: x for start, x in zip(starts, old) if _is_there(start, outside)}:
            side = replace(side, {x: x for x in outside} | in_place)  # the other side has not run if this one does
        inside = frozenset(x for x in toposort(side, outside) if x.op is not None)
        carries = [Carry(x, T.patternbroadcast(start, x.broadcastable), y) for x, start, y in zip(old, values, side)]
        values = loop(T.cast(iterations, "int64"), {}, carries, inside=inside).finals
    return values


def _rebuilt(x: Variable, depth: int) -> Variable:
    if not (depth and is_float(x) and isinstance(x.op, Map | View | Reduce | Composite)):
        return x
    return x.recomputed([_rebuilt(source, depth - 1) for source in x.inputs])


def _branch(side: Sequence[Variable], outside: set[Variable], test: Variable, position: int) -> list[Variable]:
    """One side of conditionals on `test`, in which further ones on it are settled."""
    done: dict[Variable, Variable] = {}
    for x in toposort(side, outside):
        done[x] = x.with_inputs([done.get(source, source) for source in x.inputs])
        if isinstance(x.op, IfElse) and x.inputs[0] is test:
            done[x] = done[x].inputs[position]
        elif isinstance(x.op, Map) and x.op.scalar in (T.log, T.log1p):
            done[x] = _rebuilt(done[x], _DEEPEST_RULE)  # the rules for stability must see its operand's formula
    return [done.get(x, x) for x in side]


def _as_loops(group: Sequence[Variable], done: dict[Variable, Variable]) -> Sequence[Variable]:
    """Conditionals with one condition, none of which needs another's result."""
    test, outside = done[group[0].inputs[0]], set(done.values())
    sides = [_branch(replace([x.inputs[n] for x in group], done), outside, test, n) for n in (1, 2)]
    shapes = Shapes()
    pairs = [list(zip(shapes[a], shapes[b])) for a, b in zip(*sides)]
    lengths = {(a, b): a if a is b else T.switch(test, a, b) for own in pairs for a, b in own}
    if lazy := [pair for pair in lengths if not are_harmless(pair, outside)]:  # these too are for one side only
        lengths |= zip(lazy, _one_side(test, list(zip(*lazy)), [index_constant(0)] * len(lazy), outside))
    room = [T.zeros([lengths[pair] for pair in own], x.dtype) for x, own in zip(group, pairs)]
    choices = [IfElse()(test, a, b) for a, b in zip(*sides)]
    changed = [bases(x, outside).get(x) for x in choices]  # where both sides only write into one value
    return _one_side(test, sides, [x if x and _is_there(x, outside) else new for x, new in zip(changed, room)], outside)


def made_lazy(roots: Sequence[Variable]) -> list[Variable]:
    order = toposort(roots)
    if not any(isinstance(x.op, IfElse) for x in order):
        return list(roots)
    _check_nesting(eager := eager_part(roots))
    count, roots = len(roots), with_common_work(roots, order, eager)
    if len(roots) > count:
        order, eager = toposort(roots), eager_part(roots)
    by_level: dict[int, list[Variable]] = defaultdict(list)
    for x, level in levels_of(order, eager).items():
        if x in eager:
            by_level[level].append(x)
    done: dict[Variable, Variable] = {}
    for level in sorted(by_level):
        groups: dict[Variable, list[Variable]] = defaultdict(list)
        for x in by_level[level]:
            if isinstance(x.op, IfElse):
                groups[x.inputs[0]].append(x)
        for group in groups.values():
            with built_at(group[0].origin):
                done |= zip(group, _as_loops(group, done))
        for x in by_level[level]:
            if x not in done:
                done[x] = x.with_inputs([done[source] for source in x.inputs])
    return [done[root] for root in roots[:count]]

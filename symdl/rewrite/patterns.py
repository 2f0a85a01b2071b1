"""Rules that are written as two elementwise expressions: what to look for, and what to put instead."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from symdl.analysis.shapes import Shapes
from symdl.codegen.ir.dtypes import DTYPES, of_kinds
from symdl.graph import Constant, Variable
from symdl.graph import primitives as P
from symdl.graph.types import TensorType
from symdl.rewrite.engine import RULES, Change, Rule, kind_of
from symdl.tensor.constants import constant_value
from symdl.tensor.conversion import is_float
from symdl.tensor.elementwise import identity
from symdl.tensor.scalar_op import CAST, ScalarOp, builtin, is_map, same

Sides = tuple[Variable, Variable]
Identity = Callable[..., Sides]
Bindings = dict[Variable, Variable]
Traced = tuple[Sequence[Variable], Sequence[Variable]]  # an identity's variables, and the spellings of its left side

IDENTITIES: dict[str, Identity] = {}
BARRIER = builtin("barrier", same, lambda x: x, lambda x, y: 1, lambda x: x)  # which no rule looks through
_MOST_VIEWS = 6


def _shows_its_input(x: Variable) -> bool:
    if is_map(x, CAST):
        return is_float(x) and is_float(x.inputs[0]) and DTYPES[x.inputs[0].dtype].itemsize < DTYPES[x.dtype].itemsize
    return isinstance(x.op, P.View) or is_map(x, identity)


def behind_views(x: Variable) -> tuple[Variable, Callable[[Variable], Variable]]:
    """What `x` shows, through views and widening, and a function that shows something else the same way."""
    chain: list[Variable] = []
    while len(chain) < _MOST_VIEWS and _shows_its_input(x):
        chain.append(x)
        x = x.inputs[0]

    def show(other: Variable) -> Variable:
        for view in reversed(chain):
            assert view.op is not None
            other = view.op(other, *view.inputs[1:])
        return other

    return x, show


def are_alike(a: Variable, b: Variable, *, depth: int = 6) -> bool:
    """Whether they are one formula, written twice. `grad` rewrites without merging such pairs first."""
    if a is b or a.type != b.type:
        return a is b
    if isinstance(a, Constant) and isinstance(b, Constant):
        is_number = a.data.size == b.data.size == 1 and not (a.is_adjustable or b.is_adjustable)
        return is_number and a.data.tobytes() == b.data.tobytes()
    is_pure = isinstance(a.op, P.Map | P.View | P.Reduce | P.Contract | P.Composite | P.Size)
    if not (depth and is_pure and a.op == b.op and not is_map(a, BARRIER)):
        return False
    return all(are_alike(x, y, depth=depth - 1) for x, y in zip(a.inputs, b.inputs))


def _match_all(
    patterns: Sequence[Variable], nodes: Sequence[Variable], bound: Bindings, deep: bool
) -> Iterator[Bindings]:
    if not patterns:
        yield bound
        return
    for more in _match(patterns[0], nodes[0], bound, deep):
        yield from _match_all(patterns[1:], nodes[1:], more, deep)


def _match(pattern: Variable, node: Variable, bound: Bindings, deep: bool) -> Iterator[Bindings]:
    """With `deep`, a function of one variable is also recognised behind views."""
    if isinstance(pattern, Constant):
        value, wanted = constant_value(node), pattern.data.item()
        wanted = np.array(wanted, node.dtype).item() if is_float(node) and value is not None else wanted
        if value == wanted and math.copysign(1, value) == math.copysign(1, wanted):
            yield bound
    elif not isinstance(pattern.op, P.Map):
        if are_alike(bound.get(pattern, node), node):
            yield bound | {pattern: node}
    elif is_map(node, pattern.op.scalar):
        for inputs in [node.inputs, node.inputs[::-1]] if pattern.op.scalar.commutes else [node.inputs]:
            yield from _match_all(pattern.inputs, inputs, bound, deep)
    elif deep and _shows_its_input(node):
        source, show = behind_views(node)
        varying = [x for x in source.inputs if constant_value(x) is None]
        if is_map(source, pattern.op.scalar) and len(varying) == 1 and varying[0].broadcastable == source.broadcastable:
            shown = [show(x) if x in varying else constant_value(x) for x in source.inputs]
            yield from _match(pattern, pattern.op.scalar(*shown), bound, deep)


def _may_be(wanted: Variable, x: Variable) -> bool:
    if isinstance(wanted, Constant):
        return constant_value(x) is not None
    scalar = kind_of(wanted)
    for _ in range(_MOST_VIEWS + 1):
        if (kind := kind_of(x)) is scalar or not (kind in (CAST, identity) or isinstance(x.op, P.View)):
            break
        x = x.inputs[0]
    return kind is scalar


def _may_match(pattern: Variable, node: Variable) -> bool:
    """A quick look at the operands, which spares most nodes the search."""
    for wanted in pattern.inputs:
        if isinstance(wanted.op, P.Map) or isinstance(wanted, Constant):
            for x in node.inputs:
                if _may_be(wanted, x):
                    break
            else:
                return False
    return True


def holes_for(sides: Identity, kinds: str) -> list[Variable]:
    kind = TensorType("float64" if "f" in kinds else "int64", ())
    return [kind.placeholder() for _ in inspect.signature(sides).parameters]


def matcher(sides: Identity, kinds: str, traced: Callable[[], Traced], deep: bool) -> Change:
    """Replaces the left side by the right, for dtypes of these `kinds`."""
    dtypes = of_kinds(kinds)

    def change(node: Variable, shapes: Shapes) -> Variable | None:
        if node.dtype not in dtypes:
            return None
        holes, patterns = traced()
        for pattern in patterns:
            if _may_match(pattern, node) and (bound := next(_match(pattern, node, {}, deep), None)) is not None:
                return sides(*(bound[hole] for hole in holes))[1]
        return None

    return change


def rule(group: str, root: ScalarOp, kinds: str = "f") -> Callable[[Identity], Identity]:
    """Registers an identity whose left side ends in `root`."""

    def register(sides: Identity) -> Identity:
        @cache
        def traced() -> Traced:
            return (holes := holes_for(sides, kinds)), [sides(*holes)[0]]

        change = matcher(sides, kinds, traced, deep=group == "stability")
        RULES.append(Rule(sides.__name__, group, sides.__doc__ or "", (root,), change))
        IDENTITIES[sides.__name__] = sides
        return sides

    return register

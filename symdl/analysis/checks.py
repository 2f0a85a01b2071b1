"""What must hold when a graph runs, and what to tell the user when it does not.

Checks are collected before any rewriting, so that no simplification can hide an error.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symdl import tensor as T
from symdl.analysis.extents import Extents
from symdl.analysis.shapes import Shapes, declared_shapes
from symdl.codegen.ir.stages import MOST_ELEMENTS
from symdl.errors import in_pass, user_error
from symdl.graph import Constant, Variable, toposort
from symdl.graph import primitives as P
from symdl.tensor.constants import constant_value
from symdl.tensor.conversion import is_float
from symdl.tensor.layout import extents, filled_in, inferable, never_negative, product
from symdl.tensor.scalar_op import CAST, is_map
from symdl.tensor.short_vectors import picked_element

Evaluate = Callable[[Variable], Any]  # gives an array, or None for what is not known before a call
_MOST_NAMED = 4


@dataclass(frozen=True)
class Check:
    """`condition` is a bool scalar. Memory accesses rely on a check unless it is `on_data`."""

    node: Variable
    condition: Variable
    error: type[Exception]
    explain: Callable[[Evaluate], str]
    on_data: bool = False

    def failure(self, evaluate: Evaluate) -> Exception:
        return user_error(self.error, self.explain(evaluate), self.node.origin)


def _named_source(x: Variable) -> Variable:
    """The variable that the user knows, behind the casts and padding that operations add."""
    source = x
    while source.name is None and (is_map(source, CAST) or isinstance(source.op, P.DimShuffle | P.Rebroadcast)):
        source = source.inputs[0]
    return source


def _named_ancestors(x: Variable) -> list[str]:
    """The nearest few names behind a variable."""
    queue, names = list(x.inputs), dict[str, None]()
    for source in itertools.islice(queue, 200):
        if source.name is None:
            queue += source.inputs
        else:
            names[label(source)] = None
    return list(names)[:3]


def label(x: Variable) -> str:
    source = _named_source(x)
    if source.name is not None:
        return repr(str(source.name)[:60])
    if source.op is None:
        return (
            "a constant"
            if isinstance(source, Constant)
            else f"an unnamed {'shared variable' if hasattr(source, 'cell') else 'input'}"
        )
    names = _named_ancestors(source)
    return f"the result of {source.op.name}" + (f" (from {', '.join(names)})" if names else "")


class _Collector:
    def __init__(self, given: Container[Variable] = ()) -> None:
        self.shapes = Shapes(given)
        self.alike: dict[Variable, Variable] = {}  # for an extent, another that a check has compared it with
        self.shapes_made: set[tuple[object, ...]] = set()  # by operations that have been checked

    def _numbers(self, evaluate: Evaluate, shape: Sequence[Variable]) -> tuple[int | None, ...]:
        return tuple(None if number is None else int(number) for number in map(evaluate, shape))

    def _described(self, evaluate: Evaluate, x: Variable) -> str:
        seen, own = (self._numbers(evaluate, self.shapes[y]) for y in (x, _named_source(x)))
        return f"{label(x)} has shape {own}" + (f", used here as {seen}" if seen != own else "")

    def on_shapes(
        self,
        node: Variable,
        condition: Variable,
        problem: str,
        culprits: Sequence[Variable],
        wanted: Sequence[Variable] = (),
        error: type[Exception] = ValueError,
    ) -> Check:
        """`problem` may hold {} for the `wanted` extents."""

        def explain(evaluate: Evaluate) -> str:
            models = (n.inputs[0] for n in map(picked_element, wanted) if isinstance(n.op, P.Size))
            lines = [self._described(evaluate, x) for x in list(dict.fromkeys([*culprits, *models]))[:_MOST_NAMED]]
            shown = (-1 if is_map(n, inferable) else k for n, k in zip(wanted, self._numbers(evaluate, wanted)))
            return "\n  ".join([problem.format(tuple(shown)), *lines])

        return Check(node, condition, error, explain)

    def _representative(self, n: Variable) -> Variable:
        """The same for all extents that the checks so far hold equal."""
        while n in self.alike:
            parent = self.alike[n]
            self.alike[n] = self.alike.get(parent, parent)  # which keeps the paths short
            n = parent
        return n

    def _equal(self, node: Variable, pairs: Sequence[tuple[Variable, int]], problem: str) -> Iterator[Check]:
        """Checks that some axes, each given with its tensor, have one length."""
        for other, axis in pairs[1:]:
            lengths = self.shapes[pairs[0][0]][pairs[0][1]], self.shapes[other][axis]
            first, second = map(self._representative, lengths)
            if first is not second:
                self.alike[second] = first
                yield self.on_shapes(node, P.Map(T.eq, "bool")(*lengths), problem, [pairs[0][0], other])

    def _new_extents(self, node: Variable, extents: Sequence[Variable]) -> Iterator[Check]:
        resolved = tuple(map(self.shapes.resolve, extents))
        if (key := (*resolved, node.broadcastable)) in self.shapes_made:
            return
        self.shapes_made.add(key)
        for n in extents:
            if not never_negative(n):
                yield self.on_shapes(node, n >= 0, "the shape {} has a negative extent", [], extents)
        for n, flag in zip(extents, node.broadcastable):
            if flag and not isinstance(n, Constant):
                yield self.on_shapes(node, T.eq(n, 1), "the shape {} lacks a 1 that its type has", [], extents)
        if not all(isinstance(n.op, P.Size) or 0 <= (constant_value(n) or -1) < 1 << 10 for n in resolved):
            count = product(T.cast(n, "float64") for n in extents)  # which cannot wrap around
            error = ValueError if isinstance(node.op, P.Reshape) else MemoryError
            yield self.on_shapes(node, count < MOST_ELEMENTS, "the shape {} is too large", [], extents, error)

    def _indices(self, node: Variable, selection: P.Selection, parameters: Sequence[Variable]) -> Iterator[Check]:
        x = node.inputs[0]
        for axis, kind, own in selection.split(parameters):
            if kind == "range" and not isinstance(own[1], Constant):
                yield Check(node, T.neq(own[1], 0), ValueError, lambda _: "a slice's step cannot be zero")
            elif kind == "array":
                yield from self._in_range(node, x, axis, own[0])

    def _in_range(self, node: Variable, x: Variable, axis: int, index: Variable) -> Iterator[Check]:
        n = self.shapes[x][axis]

        def explain(evaluate: Evaluate) -> str:
            length, given = evaluate(n), evaluate(index)
            if length is None or given is None:
                return f"an index is out of range for axis {axis}\n  {self._described(evaluate, x)}"
            bad = given[(given < -length) | (given >= length)].flat[0]
            source = f" (from {label(index)})" if _named_source(index).name is not None else ""
            return f"index {bad}{source} is out of range for axis {axis}\n  {self._described(evaluate, x)}"

        empty = T.eq(product(self.shapes[index]), 0)
        yield Check(node, (n > 0) | empty, IndexError, explain)
        source = index
        while isinstance(source.op, P.DimShuffle | P.Broadcast):
            source = source.inputs[0]
        if isinstance(source.op, P.Iota):
            yield Check(node, (self.shapes[source][0] <= n) | empty, IndexError, explain, on_data=True)
        else:
            yield Check(node, T.all((index >= -n) & (index < n)), IndexError, explain, on_data=True)

    def _of_external(self, node: Variable, op: P.External) -> Iterator[Check]:
        tensors = [x for x in node.inputs if x.ndim]
        for what, condition, error in op.routine.requires(*node.inputs, **op.keywords) if op.routine.requires else ():
            yield self.on_shapes(node, condition, f"{op.name} needs {what}", tensors, error=error)
        for result, shape in zip(P.items(node), declared_shapes(node)):
            yield from self._new_extents(result, shape or ())

    def of(self, node: Variable) -> Iterator[Check]:
        x, *rest = node.inputs or [node]
        shapes = self.shapes
        match node.op:
            case P.Map(scalar):
                for axis in range(node.ndim if sum(not all(y.broadcastable) for y in node.inputs) > 1 else 0):
                    problem = (
                        f"the operands of {scalar.name} differ on axis {axis}, and only broadcastable axes stretch"
                    )
                    yield from self._equal(node, [(y, axis) for y in node.inputs if not y.broadcastable[axis]], problem)
                if (precondition := scalar.precondition) and not is_float(node):
                    message = precondition.message.format(label(rest[0]))
                    yield Check(
                        node,
                        T.all(precondition.holds(rest[0])),
                        precondition.error,
                        lambda _: message,
                        not precondition.guards_memory,
                    )
            case P.Contract(left, right):
                for axis, name in enumerate(left):
                    if name in right:
                        problem = f"dot needs axis {axis} of one operand to match axis {right.index(name)} of the other"
                        yield from self._equal(node, [(x, axis), (rest[0], right.index(name))], problem)
            case P.Correlate(_, dilations):
                yield from self._equal(
                    node, [(x, 1), (rest[0], 0)], "the images and filters have different numbers of groups"
                )
                yield from self._equal(
                    node, [(x, 2), (rest[0], 2)], "the images and filters have different numbers of channels"
                )
                for length, size, dilation in zip(shapes[x][3:], shapes[rest[0]][3:], dilations):
                    fits = (size > 0) & ((size - 1) * dilation < length)
                    yield self.on_shapes(
                        node, fits, "the filters are empty, or larger than the padded images", node.inputs
                    )
            case P.Concat(joined):
                for axis in set(range(node.ndim)) - {joined}:
                    problem = f"tensors joined along axis {joined} must match on axis {axis}"
                    yield from self._equal(node, [(part, axis) for part in node.inputs], problem)
            case P.Reduce("maximum" | "minimum", axes):
                for axis in axes:
                    yield self.on_shapes(
                        node, shapes[x][axis] > 0, f"{node.op.name} over axis {axis}, which is empty", [x]
                    )
            case P.Rebroadcast(pattern):
                for axis in (n for n, flag in enumerate(pattern) if flag and not x.broadcastable[n]):
                    yield self.on_shapes(
                        node, T.eq(shapes[x][axis], 1), f"axis {axis} must have length 1 to be broadcastable", [x]
                    )
            case P.Reshape():
                same_count = T.eq(product(shapes[x]), product(shapes[node]))
                yield self.on_shapes(
                    node, same_count, "cannot reshape to {}: the number of elements differs", [x], rest
                )
                yield from self._new_extents(node, rest)
            case P.Broadcast():
                yield from self._new_extents(node, rest)
                for old, new in zip(shapes[x], shapes[node]):
                    if old is not new and old is not shapes.one:
                        yield self.on_shapes(
                            node, T.eq(old, new) | T.eq(old, 1), "cannot broadcast to the shape {}", [x], rest
                        )
            case P.Iota():
                yield from self._new_extents(node, [x])
            case P.Gather(selection) if picked_element(node) is node:
                yield from self._indices(node, selection, rest)
            case P.Scatter(selection):
                yield from self._indices(node, selection, rest[1:])
            case P.External():
                yield from self._of_external(node, node.op)


def same_shape(x: Variable, wanted: Sequence[Variable], problem: str) -> Iterator[Check]:
    """Checks that `x` has these extents, for which `problem` has a {}."""
    collector = _Collector()
    for n, other in zip(extents(x), wanted):
        yield collector.on_shapes(x, T.eq(n, other), problem, [x], wanted)


def keeps_static_extents(x: Variable, update: Variable) -> list[Check]:
    wanted = filled_in(x.type.shape, update)
    problem = f"{label(x)} is {x.type}, but its update has another shape"
    with in_pass(update.origin):
        return list(same_shape(update, wanted, problem.replace("{", "{{").replace("}", "}}")))


def refuse_certain_failure(checks: Sequence[Check]) -> None:
    """Raises the error of the first check that no arguments can pass."""
    known = Extents()

    def evaluate(n: Variable) -> np.ndarray | None:
        number = None if n.ndim else known.number(known[n])
        return None if number is None else np.array(number)

    for check in checks:
        if known.number(known[check.condition]) is False:
            raise check.failure(evaluate)


def collect_checks(roots: Sequence[Variable], given: Container[Variable] = ()) -> list[Check]:
    """In the order of evaluation. Where only a variable's shape is used, its data goes unchecked."""
    order = toposort(roots, given)
    computed = set(roots)
    for node in reversed(order):
        if node in computed and not isinstance(node.op, P.Size):
            computed.update(node.inputs)
        elif node.op is not None:
            computed.update(x for x in node.inputs if x.ndim == 0 and not is_float(x))  # they may be extents
    collector, checks = _Collector(given), []
    for node in order:
        if node.op is not None:
            with in_pass(node.origin):
                checks += [check for check in collector.of(node) if node in computed or not check.on_data]
    return checks

"""Turns a graph into terms, with its loops and branches opened."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from symdl.analysis.extents import Extents
from symdl.codegen.ir.expr import static
from symdl.graph import Constant, Variable, toposort
from symdl.graph import primitives as P
from symdl.graph.shared_variables import SharedVariable
from symdl.graph.types import TupleType
from symdl.graph.walks import in_order
from symdl.inspecting.notation.forms import Forms
from symdl.inspecting.notation.terms import ATOM, Part, Term, Weight, plain_name, separated
from symdl.tensor.scalar_op import is_guard
from symdl.tensor.short_vectors import picked_element

KnownShapes = Mapping[Variable, Sequence[int | None]]


def _condition(loop: Variable) -> Variable | None:
    """What must hold for a loop's only iteration, if it is one side of an `ifelse`."""
    op, count = loop.op, loop.inputs[0]
    if not isinstance(op, P.Loop) or op.sequences or op.row_extents or op.stops:
        return None
    is_test = isinstance(count.op, P.Map) and count.op.name == "cast" and count.inputs[0].dtype == "bool"
    return count.inputs[0] if is_test else None


def _negates(a: Variable, b: Variable) -> bool:
    return isinstance(a.op, P.Map) and a.op.name == "invert" and a.inputs[0] is b


def _side_before(loop: Variable) -> Variable | None:
    """The loop for the first side of an `ifelse`, if this is the loop for its second."""
    if not isinstance(loop.op, P.Loop) or not loop.op.carries or (unless := _condition(loop)) is None:
        return None
    starts = loop.op.split(loop.inputs[1:])[1]
    if [x.op for x in starts] != [P.Item(1 + n) for n in range(len(starts))]:
        return None
    first = starts[0].inputs[0]
    if not isinstance(first.op, P.Loop) or any(x.inputs[0] is not first for x in starts):
        return None
    test = _condition(first)
    return first if test is not None and (_negates(unless, test) or _negates(test, unless)) else None


def _written_into(first: Variable, side: Variable) -> dict[Variable, Variable]:
    """The carried values that one side of an `ifelse` reads, each with what it is before the first side."""
    assert isinstance(first.op, P.Loop) and isinstance(side.op, P.Loop)
    read = set(toposort(side.op.body.results))
    pairs = zip(side.op.split(side.op.body.parameters)[1], first.op.split(first.inputs[1:])[1])
    return {old: start for old, start in pairs if old in read}


def _squeezing(axes: Sequence[int], ndim: int) -> P.DimShuffle:
    return P.DimShuffle(tuple(axis for axis in range(ndim) if axis not in axes))


def _constants(loop: Variable) -> Sequence[Variable]:
    assert isinstance(loop.op, P.Loop)
    return loop.op.split(loop.inputs[1:])[2]


class Scope(Forms):
    """The terms of one graph or loop body. `scope[x]` is that of a variable."""

    def __init__(self, roots: Sequence[Variable], outer: Scope | None = None, header: Term | None = None) -> None:
        extents = Extents(outer.extents if outer else None)
        super().__init__(outer.made if outer else [], header, extents, outer.models if outer else {})
        self.terms: dict[Variable, Term] = {}
        self.order = toposort(roots)
        self._readers = Counter([*roots, *(x for node in self.order for x in node.inputs)])
        items = [(x.inputs[0], x.op.index) for x in self.order if isinstance(x.op, P.Item)]
        loops = [(x, x.op.carries, index) for x, index in items if isinstance(x.op, P.Loop)]
        stacking = {x for x, carries, index in loops if not 0 < index <= carries}
        self._first_sides = {x: _side_before(x) for x in {x for x, _, _ in loops} - stacking}
        self._results: dict[Variable, dict[int, Term]] = {}  # of loops
        self._extent_terms: set[Term] = outer._extent_terms if outer else set()

    def __getitem__(self, root: Variable) -> Term:
        for x, sources in in_order(root, self.terms, self._needs):
            self._define(x, self._translated(x, sources))
        return self.terms[root]

    def statement(self, kind: str, *parts: Part, **fields: Any) -> Term:
        return self.term(kind, parts, ATOM, Weight.STATEMENT, kind=kind, **fields)

    def type_of(self, x: Variable) -> str:
        if isinstance(x.type, TupleType):
            return repr(x.type)
        numbers = map(self.extents.number, self.extents.shape(x))
        return f"{x.dtype}[{', '.join('?' if n is None or n < 0 else str(n) for n in numbers)}]"

    def _define(self, x: Variable, term: Term) -> None:
        self.terms[x] = term
        term.variables.append(x)
        term.type = "" if isinstance(x.op, P.Loop) else self.type_of(x)
        if x.name is not None and term.kind not in ("row", "state"):
            term.name = x.name
        if x.dtype == "int64" and not x.ndim:
            term.value = self.extents[x]

    def declare(self, x: Variable, shape: Sequence[int | None] | None) -> None:
        kind = "shared" if isinstance(x, SharedVariable) else "input"
        if shape is None:
            shape = x.cell.value.shape if isinstance(x, SharedVariable) else [None] * x.ndim
        self.extents.assume(x, shape)
        self._define(x, self.statement(kind, kind))
        if x.name is not None and (role := getattr(vars(x).get("tag"), "role", None)):  # in a sparse matrix
            self.terms[x].name = f"{plain_name(x.name)}_{role}"
        if not any(x.broadcastable) and x.ndim:
            self.models[tuple(self.extents.shape(x))] = self.terms[x]

    def _needs(self, x: Variable) -> Sequence[Variable]:
        if (element := picked_element(x)) is not x:
            return [element]
        if isinstance(x.op, P.After | P.WriteState):
            return x.inputs[:1]
        if first := self._first_sides.get(x):
            starts = [start for side in (first, x) for start in _written_into(first, side).values()]
            return [first.inputs[0].inputs[0], *_constants(first), *_constants(x), *starts]
        return x.inputs

    def _translated(self, x: Variable, sources: Sequence[Variable]) -> Term:
        if isinstance(x, Constant):
            return self.constant(x)
        operands = [self.terms[source] for source in sources]
        if isinstance(x.op, P.Loop):
            first = self._first_sides.get(x)
            return self._branches(first, x, operands[0]) if first else self._loop(x, x.op, operands)
        if len(sources) < len(x.inputs):
            return self.same(operands[0])
        source, is_only_reader = sources[0], self._readers[sources[0]] == 1 and sources[0].name is None
        if isinstance(x.op, P.Item) and isinstance(source.op, P.Loop):
            return self._results[source][x.op.index]
        if isinstance(x.op, P.Item) and len(source.type.items) == 1 and is_only_reader:  # type: ignore[attr-defined]
            return operands[0]
        if isinstance(source.op, P.Reduce) and is_only_reader and x.op == _squeezing(source.op.axes, source.ndim):
            total = self.reduction(source, operands[0].operands[0], keepdims=False)
            total.variables.append(source)
            return total
        is_quotient = isinstance(x.op, P.Map) and x.op.name == "true_div"
        if is_quotient and is_only_reader and (mean := self.mean(operands[0], sources[1])):
            return mean
        return self._simple_extent(x, operands) or self._marked(x, self.operation(x, operands))

    def _is_extent(self, term: Term) -> bool:
        x = term.meant
        return x in self._extent_terms or (x.operation in ("size", "literal") and x.name is None)

    def _marked(self, x: Variable, term: Term) -> Term:
        if isinstance(x.op, P.Map) and not x.ndim and x.dtype == "int64" and all(map(self._is_extent, term.operands)):
            self._extent_terms.add(term)
        return term

    def _simple_extent(self, x: Variable, operands: Sequence[Term]) -> Term | None:
        """Arithmetic on extents that comes to a number, or to one of its operands, as `n * 1 + 0` does."""
        if not isinstance(x.op, P.Map) or x.ndim or x.dtype != "int64" or is_guard(x):
            return None
        if not all(map(self._is_extent, operands)):
            return None
        if (number := static(value := self.extents[x])) is not None:
            return self.literal(str(number))
        near = [*operands, *(y for term in operands for y in term.meant.operands)]
        return next((self.same(term) for term in near if term.value is value), None)

    def _inside(self, loop: Variable, header: Term, starts: Mapping[Variable, Variable]) -> Scope:
        """The scope of a loop's body, in which its constants, and `starts`, are what they are outside."""
        op: Any = loop.op
        inner = Scope(op.body.results, self, header)
        for parameter, x in [*zip(op.split(op.body.parameters)[2], _constants(loop)), *starts.items()]:
            inner.extents.given[parameter] = self.extents.shape(x)
            if not x.ndim:
                inner.extents.values[parameter] = self.extents[x]
            inner.terms[parameter] = inner.same(self.terms[x])
            inner.terms[parameter].variables.append(parameter)
        return inner

    def _reference(self, *sources: Term) -> Term:
        """What stands, after a loop or a branch, for a value that was made inside."""
        return self.term("reference", [], ATOM, Weight.NOTHING, namesake=sources[0], sources=sources)

    def _branches(self, first: Variable, second: Variable, test: Term) -> Term:
        headers = [self.statement("if", test, variables=[first])]
        sides = []
        for loop in first, second:
            assert isinstance(loop.op, P.Loop)
            if loop is second:
                headers.append(self.statement("else", sources=headers[:1]))
            inner = self._inside(loop, headers[-1], _written_into(first, loop))
            values = [(inner[y], inner.type_of(y)) for y in loop.op.body.results]
            sides.append([inner.statement("result", value, type=kind) for value, kind in values])
        self._results[second] = {}
        for index, (a, b) in enumerate(zip(*sides), 1):
            b.namesake = a
            self._results[second][index] = self._reference(a, b)
        return headers[1]

    def _loop(self, loop: Variable, op: P.Loop, operands: Sequence[Term]) -> Term:
        rows, old, _ = op.split(op.body.parameters)
        sequences, initial, _ = op.split(loop.inputs[1:])
        states = [self.statement("state", self.terms[x]) for x in initial]
        header = self.statement("for", "range(", operands[0], ")")
        inner = self._inside(loop, header, {})
        for row, x in zip(rows, sequences):
            inner.extents.given[row] = self.extents.shape(x)[1:]
            inner._define(row, inner.statement("row", self.terms[x], name=row.name))
        for state, parameter, x in zip(states, old, initial):
            inner.extents.given[parameter] = self.extents.shape(x)
            inner._define(parameter, state)
        values = [inner[y] for y in op.body.results]
        items = P.items(loop)
        stacked = zip([*states, *values[op.carries :]], items[1 + op.carries :])
        stacks = [inner.statement("stack", "[", value, "]", type=self.type_of(item)) for value, item in stacked]
        iterations = inner.statement("stack", "1", type="int64[]")
        finals = [inner.statement("next", y, namesake=x, type=x.type, keeps=[x]) for x, y in zip(states, values)]
        for state, final in zip(states, finals):
            state.keeps.append(final)
        if op.stops:
            header.keeps.append(inner.statement("until", values[-1]))
        made = [iterations, *finals, *stacks]
        self._results[loop] = {index: self._reference(term) for index, term in enumerate(made)}
        return header


def _write_known_extents(terms: Sequence[Term], extents: Extents) -> None:
    """Numbers in place of extents and arithmetic on them. This comes last, as slices are recognised by theirs."""
    for term in terms:
        number = None if term.value is None else extents.number(term.value)
        is_computed = term.weight == Weight.ARITHMETIC or term.operation == "size"
        if number is not None and number >= 0 and is_computed and term.name is None:
            term.operation, term.parts, term.binding, term.weight = "literal", [str(number)], ATOM, Weight.NOTHING


def translated(
    inputs: Sequence[Variable], outputs: Sequence[Variable], updates: Mapping[Any, Variable], shapes: KnownShapes
) -> tuple[list[Term], list[Term]]:
    """All the terms, each after its operands, and those among them that have to be shown."""
    scope = Scope([*outputs, *updates.values(), *updates])
    leaves = [x for x in dict.fromkeys([*inputs, *scope.order]) if x.op is None and not isinstance(x, Constant)]
    for x in leaves:
        scope.declare(x, shapes.get(x))
    results, new_values = [scope[y] for y in outputs], [scope[y] for y in updates.values()]
    ends = [
        scope.statement("update", value, namesake=scope[x], type=scope.type_of(y), keeps=[scope[x]])
        for (x, y), value in zip(updates.items(), new_values)
    ]
    if outputs:
        ends.append(scope.statement("return", *separated(results)))
    if shapes:
        _write_known_extents(scope.made, scope.extents)
    return scope.made, [*(scope[x] for x in inputs if x.op is None), *ends]

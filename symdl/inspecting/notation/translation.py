"""Turns a graph into terms, with its loops and branches opened."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from symdl.analysis.extents import Extents
from symdl.codegen.ir.expr import Expr, static
from symdl.graph import Constant, Variable, toposort
from symdl.graph import primitives as P
from symdl.graph.shared_variables import SharedVariable
from symdl.graph.types import TupleType
from symdl.graph.walks import in_order
from symdl.inspecting.notation.forms import Forms
from symdl.inspecting.notation.terms import ATOM, Part, Term, Weight, plain_name, separated
from symdl.tensor.elementwise import true_div
from symdl.tensor.scalar_op import is_guard, is_map
from symdl.tensor.short_vectors import picked_element

KnownShapes = Mapping[Variable, Sequence[int | None]]


def _squeezing(axes: Sequence[int], ndim: int) -> P.DimShuffle:
    return P.DimShuffle(tuple(axis for axis in range(ndim) if axis not in axes))


class Translation(Forms):
    """The terms of one graph or loop body. `scope[x]` is that of a variable."""

    def __init__(self, body: P.Body, outer: Translation | None = None, header: Term | None = None) -> None:
        if outer:
            super().__init__(outer.made, header, Extents(outer.extents), outer.models)
        else:
            super().__init__([], header, Extents(), {})
        self.terms: dict[Variable, Term] = {}
        self.order = toposort(body.results, set(body.parameters))
        self._readers = Counter([*body.results, *(x for node in self.order for x in node.inputs)])
        self._readers.update(body.parameters)  # which are read outside too
        self._results: dict[Variable, dict[int, Term]] = {}  # of loops and branches
        self._result_shapes: dict[tuple[Variable, int], Sequence[Expr]] = {}  # that a branch's sides agree on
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
        term.type = "" if isinstance(x.op, P.ControlFlow) else self.type_of(x)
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
        return x.inputs

    def _translated(self, x: Variable, sources: Sequence[Variable]) -> Term:
        if isinstance(x, Constant):
            return self.constant(x)
        operands = [self.terms[source] for source in sources]
        if isinstance(x.op, P.Loop):
            return self._loop(x, x.op, operands)
        if isinstance(x.op, P.Cond):
            return self._branches(x, x.op, operands[0])
        if len(sources) < len(x.inputs):
            return self.same(operands[0])
        source, is_only_reader = sources[0], self._readers[sources[0]] == 1 and sources[0].name is None
        if isinstance(x.op, P.Item) and isinstance(source.op, P.ControlFlow):
            if shape := self._result_shapes.get((source, x.op.index)):
                self.extents.given[x] = shape
            return self._results[source][x.op.index]
        if isinstance(x.op, P.Item) and len(P.item_types(source)) == 1 and is_only_reader:
            return operands[0]
        if isinstance(source.op, P.Reduce) and is_only_reader and x.op == _squeezing(source.op.axes, source.ndim):
            total = self.reduction(source, operands[0].operands[0], keepdims=False)
            total.variables.append(source)
            return total
        if is_map(x, true_div) and is_only_reader and (mean := self.mean(operands[0], sources[1])):
            return mean
        is_whole_number = isinstance(x.op, P.Map) and not x.ndim and x.dtype == "int64"
        if is_whole_number and not is_guard(x) and (simple := self._simple_extent(x, operands)):
            return simple
        term = self.operation(x, operands)
        if is_whole_number and all(map(self._is_extent, term.operands)):
            self._extent_terms.add(term)
        return term

    def _is_extent(self, term: Term) -> bool:
        x = term.meant
        return x in self._extent_terms or (x.operation in ("size", "literal") and x.name is None)

    def _simple_extent(self, x: Variable, operands: Sequence[Term]) -> Term | None:
        """Arithmetic on extents that comes to a number, or to one of its operands, as `n * 1 + 0` does."""
        if not all(map(self._is_extent, operands)):
            return None
        if (number := static(value := self.extents[x])) is not None:
            return self.literal(str(number))
        near = [*operands, *(y for term in operands for y in term.meant.operands)]
        return next((self.same(term) for term in near if term.value is value), None)

    def _inside(self, body: P.Body, header: Term, given: Iterable[tuple[Variable, Variable]]) -> Translation:
        """The scope of a body, in which some parameters are `given` what they are outside."""
        inner = Translation(body, self, header)
        for parameter, x in given:
            inner.extents.given[parameter] = self.extents.shape(x)
            if not x.ndim:
                inner.extents.values[parameter] = self.extents[x]
            inner.terms[parameter] = inner.same(self.terms[x])
            inner.terms[parameter].variables.append(parameter)
        return inner

    def _reference(self, *sources: Term) -> Term:
        """What stands, after a loop or a branch, for a value that was made inside."""
        return self.term("reference", [], ATOM, Weight.NOTHING, namesake=sources[0], sources=sources)

    def _branches(self, node: Variable, op: P.Cond, test: Term) -> Term:
        headers = [self.statement("if", test, variables=[node])]
        made: dict[int, list[Term]] = defaultdict(list)
        for side, body in enumerate(op.bodies):
            if not body.results:
                continue
            if side:
                headers.append(self.statement("else", sources=headers[:1]))
            inner = self._inside(body, headers[-1], zip(body.parameters, node.inputs[1:]))
            inner.extents = self.extents  # a side's formulas go on from those outside
            values = [inner[y] for y in body.results]
            for n, y, value in zip(op.slots[side], body.results, values):
                shape = self.extents.shape(y)
                if self._result_shapes.setdefault((node, n), shape) != shape:
                    self._result_shapes[node, n] = ()
                first = made[n][0] if made[n] else None
                made[n].append(inner.statement("result", value, type=inner.type_of(y), namesake=first))
        self._results[node] = {n: self._reference(*terms) for n, terms in made.items()}
        return headers[-1]

    def _loop(self, loop: Variable, op: P.Loop, operands: Sequence[Term]) -> Term:
        rows, old, held = op.split(op.body.parameters)
        sequences, initial, constants = op.split(loop.inputs[1:])
        states = [self.statement("state", self.terms[x]) for x in initial]
        header = self.statement("for", "range(", operands[0], ")")
        inner = self._inside(op.body, header, zip(held, constants))
        for row, x in zip(rows, sequences):
            inner.extents.given[row] = self.extents.shape(x)[1:]
            inner._define(row, inner.statement("row", self.terms[x], name=row.name))
        for state, parameter, x in zip(states, old, initial):
            inner.extents.given[parameter] = self.extents.shape(x)
            inner._define(parameter, state)
        values = [inner[y] for y in op.body.results]
        stacked = zip([*states, *values[op.carries :]], P.items(loop)[op.stacks.start :])
        stacks = [inner.statement("stack", "[", value, "]", type=self.type_of(item)) for value, item in stacked]
        iterations = inner.statement("stack", "1", type="int64[]")
        finals = [inner.statement("next", y, namesake=x, type=x.type, keeps=[x]) for x, y in zip(states, values)]
        for state, final in zip(states, finals):
            state.keeps.append(final)
        if op.stops:
            header.keeps.append(inner.statement("until", values[-1]))
        self._results[loop] = dict(enumerate(map(self._reference, [iterations, *finals, *stacks])))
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
    scope = Translation(P.Body((), (*outputs, *updates.values(), *updates)))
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

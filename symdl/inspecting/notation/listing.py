"""A graph as statements, like those of a program. Text, formulas and pictures are all made from these."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from symdl.compile.base import Function
from symdl.graph import Variable, replace
from symdl.graph.owners import FunctionGraph
from symdl.graph.shared_variables import SharedVariable
from symdl.inspecting.notation.folding import Formulas, Notation, folded_terms, names_of, pass_on_names, shown
from symdl.inspecting.notation.terms import ATOM, Term, plain_name, quoted, shortened
from symdl.inspecting.notation.translation import KnownShapes, translated
from symdl.inspecting.roots import outputs_and_updates

_LINES = {
    "for": "for {name} in {expression}:", "if": "if {expression}:", "else": "else:", "until": "until {expression}",
    "row": "{name}{type} in {expression}", "stack": "{name}{type} += {expression}", "next": "{name} <- {expression}",
    "update": "{name} <- {expression}", "return": "return {expression}",
}  # fmt: skip
_MOST_IN_A_FORMULA = 60  # variables
INPUTS = ("input", "shared")  # kinds of statement


@dataclass(eq=False, repr=False)
class Statement:
    """One line. Its `kind` is input, shared, constant, operation, update or return, or else one of these.

    A loop is a `state` for each carried value, and then a `for`. The body of that has a `row` for each sequence, which
    is shown in the header, then operations, and then `stack`, `next` and `until`. The bodies of an `if` and of the
    `else` after it end in `result`s with the same names.
    """

    kind: str
    name: str
    type: str
    expression: str
    operation: str
    defines: list[Variable]
    folded: list[Variable] = field(default_factory=list)  # written inside the expression
    reads: list[Statement] = field(default_factory=list)
    body: list[Statement] = field(default_factory=list)
    headers: tuple[Statement, ...] = ()  # of the loops and branches that it lies in, the outermost first
    is_named: bool = False  # by the user

    @property
    def depth(self) -> int:
        return len(self.headers)

    def line(self, with_type: bool = True) -> str:
        form = _LINES.get(self.kind, "{name}{type} = {expression}")
        return form.format(name=self.name, type=f": {self.type}" if with_type else "", expression=self.expression)

    def __repr__(self) -> str:
        return f"<{self.line()}>"


class _Writer:
    def __init__(self, terms: Sequence[Term], notation: Notation) -> None:
        pass_on_names(terms)
        self.terms, self.notation, self.folded = terms, notation, folded_terms(terms, notation)
        self.names = {term: notation.name(name) for term, name in names_of(terms, self.folded).items()}
        self.texts: dict[Term, tuple[str, int]] = {}  # with how tightly each binds

    def _mention(self, term: Term) -> tuple[str, int]:
        return self.texts[term] if term in self.folded else (self.names[term], ATOM)

    def _operand(self, term: Term, binding: int) -> str:
        text, own = self._mention(term)
        return text if own >= binding else self.notation.bracketed(text)

    def _write(self, term: Term) -> tuple[str, int]:
        if term.operation == "reference" and term.namesake is not None:
            return self.names[term.namesake], ATOM
        if self.notation.omits(term):
            return self._mention(*term.operands)
        return self.notation.write(term, self._operand), self.notation.binding(term)

    def statements(self) -> list[Statement]:
        made: dict[Term, Statement] = {}
        for term in self.terms:
            self.texts[term] = self._write(term)
            if term in self.folded:
                continue
            name, text = self.names.get(term, ""), self.texts[term][0]
            made[term] = line = Statement(
                term.kind, name, term.type, text, term.operation.removesuffix("()"), list(term.variables)
            )
            line.is_named = (term.namesake or term).name is not None
            inside = [*term.operands, *term.sources][::-1]
            while inside:
                if (x := inside.pop()) in self.folded:
                    line.folded += x.variables
                    inside += [*x.operands, *x.sources][::-1]
                else:
                    line.reads.append(made[x])
            line.folded, line.reads = list(dict.fromkeys(line.folded)), list(dict.fromkeys(line.reads))
            if term.header:
                header = made[term.header]
                header.body.append(line)
                line.headers = (*header.headers, header)
        for loop in (line for line in made.values() if line.kind == "for"):
            rows = [line for line in loop.body if line.kind == "row"]
            loop.name, loop.expression = self.notation.header([(x.name, x.expression) for x in rows], loop.expression)
        return [line for line in made.values() if not line.headers]


def listing(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    updates: Mapping[Any, Variable] | None = None,
    shapes: KnownShapes | None = None,
    notation: Notation | None = None,
) -> list[Statement]:
    """`inputs` come first, used or not. `shapes` are those of leaves, with None for an unknown extent."""
    terms = shown(*translated(inputs, outputs, updates or {}, shapes or {}))
    return _Writer(terms, notation or Notation()).statements()


def walk(statements: Sequence[Statement]) -> Iterator[Statement]:
    """Each statement in the order of the text, those inside loops and branches too."""
    for statement in statements:
        yield statement
        yield from walk(statement.body)


def known_shapes(function: Function) -> dict[Variable, list[int | None]]:
    """The extents of the arguments that its newest routine takes for granted, unless a shared one has changed since."""
    if not (variants := function._variants):
        return {}
    pairs = list(zip(function.computation.leaves, next(reversed(variants)).shapes))
    for x, shape in pairs:
        if isinstance(x, SharedVariable) and any(0 <= then != now for then, now in zip(shape, x.cell.value.shape)):
            return {}
    return {x: [n if n >= 0 else None for n in shape] for x, shape in pairs if not isinstance(x, SharedVariable)}


def listing_of(obj: Any, caller: str, notation: Notation | None = None) -> list[Statement]:
    outputs, updates = outputs_and_updates(obj, caller)
    if isinstance(obj, Function):
        return listing(obj.computation.leaves, outputs, updates, known_shapes(obj), notation)
    inputs = obj.inputs if isinstance(obj, FunctionGraph) else []
    return listing(inputs, outputs, updates, None, notation)


def near(root: Variable, size: int, is_edge: Callable[[Variable], bool] = lambda x: False) -> dict[Variable, bool]:
    """About `size` of the variables behind `root`, the nearest first, each with whether the search went past it."""
    found: dict[Variable, bool] = {}
    pending = [root]
    for x in pending:
        if x not in found:
            found[x] = x.op is None or x.dtype == "tuple" or (len(found) < size and not is_edge(x))
            if found[x]:
                pending += x.inputs
    return found


def nearest_part(root: Variable, size: int) -> tuple[Variable, list[Variable]]:
    """`root` with about `size` of the variables behind it, and the inputs that stand for the rest."""
    cut = {x: x.type.placeholder(x.name) for x, is_open in near(root, size).items() if not is_open}
    return replace([root], cut)[0], list(cut.values())


def formula(x: Variable, width: int = 80) -> str:
    """One line, with dots for what does not fit."""
    if x.dtype == "tuple" and x.op is not None:
        return f"{quoted(plain_name(x.op.name))}(...)"
    part, cut = nearest_part(x, _MOST_IN_A_FORMULA)
    notation = Formulas()
    notation.width, notation.repeated = width, width
    writer = _Writer(shown(*translated([], [part], {}, {})), notation)
    stand_ins = set(cut)
    for term in writer.names:
        is_left_out = term.kind not in INPUTS or term.variables[-1] in stand_ins
        if is_left_out and term.name is None:
            writer.names[term] = "loop(...)" if term.kind in ("stack", "next") else "..."
    return shortened(writer.statements()[-1].expression, width)

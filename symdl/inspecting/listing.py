"""A graph as statements, like those of a program. Text, formulas and pictures are all made from these."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from symdl.compile.base import Function
from symdl.gof.graph import FunctionGraph
from symdl.graph import Variable, replace
from symdl.inspecting.terms import ATOM, Term, Weight, plain_name, quoted
from symdl.inspecting.translation import KnownShapes, translated
from symdl.printing import outputs_and_updates
from symdl.shared_variables import SharedVariable

_LINES = {
    "for": "for {name} in {expression}:", "if": "if {expression}:", "else": "else:", "until": "until {expression}",
    "row": "{name}{type} in {expression}", "stack": "{name}{type} += {expression}", "next": "{name} <- {expression}",
    "update": "{name} <- {expression}", "return": "return {expression}",
}  # fmt: skip
_NAMELESS = ("for", "if", "else", "until", "return")
_MOST_IN_A_FORMULA = 60  # variables
_USUAL_NAME = 4  # characters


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

    def line(self, with_type: bool = True) -> str:
        form = _LINES.get(self.kind, "{name}{type} = {expression}")
        return form.format(name=self.name, type=f": {self.type}" * with_type, expression=self.expression)

    text = property(line)

    def __repr__(self) -> str:
        return f"<{self.line()}>"


class Notation:
    """How terms are written, and which are written inside others. This one gives each operation a line."""

    width = 64  # of an expression
    repeated = 26  # the longest that is written out each time that it is used
    heaviest = Weight.ARITHMETIC  # of those that are written inside others
    heaviest_repeated = Weight.VIEW
    keeps_names = True

    def name(self, text: str) -> str:
        return quoted(text)

    def write(self, term: Term, operand: Callable[[Term, int], str]) -> str:
        """`operand` gives the text of an operand that has to bind so tightly."""
        return "".join(
            part if isinstance(part, str) else operand(*part) if isinstance(part, tuple) else operand(part, 0)
            for part in term.parts
        )

    def bracketed(self, text: str) -> str:
        return f"({text})"

    def binding(self, term: Term) -> int:
        return term.binding

    def zipped(self, sequences: Sequence[str]) -> str:
        return f"zip({', '.join(sequences)})"


class Formulas(Notation):
    """As few lines as there can be without repeating much."""

    width, repeated, keeps_names = 1000, 40, False
    heaviest = heaviest_repeated = Weight.OPERATION


def _shown(terms: Sequence[Term], roots: Sequence[Term]) -> list[Term]:
    """Those that the roots need. A loop shows its count only if it has no row to show."""
    found: set[Term] = set()
    pending = list(roots)
    counted: list[Term] = []
    with_rows: set[Term | None] = set()
    while pending or counted:
        if not pending:
            if (loop := counted.pop()) in with_rows:
                loop.parts = []
            pending += loop.operands
        elif (term := pending.pop()) not in found:
            found.add(term)
            pending += [*term.sources, *term.keeps, *([term.header] if term.header else [])]
            if term.kind == "for":
                counted.append(term)
            else:
                pending += term.operands
            if term.kind == "row":
                with_rows.add(term.header)
    return [term for term in terms if term in found]


class _Writer:
    def __init__(self, terms: Sequence[Term], notation: Notation) -> None:
        self.terms, self.notation = terms, notation
        self.folded: set[Term] = set()
        self.names: dict[Term, str] = {}
        self.texts: dict[Term, tuple[str, int]] = {}  # with how tightly each binds
        self._pass_on_names()
        self._fold()
        self._name()

    def _pass_on_names(self) -> None:
        """A loop's or a branch's result has the user's name from where it is made."""
        for term in self.terms:
            if term.operation == "reference" and term.name is not None and term.namesake is not None:
                owner = term.namesake.namesake or term.namesake
                if owner.name is None:
                    owner.name, term.name = term.name, None

    def _is_named(self, term: Term) -> bool:
        return term.name is not None and (self.notation.keeps_names or term.kind == "constant")

    def _fold(self) -> None:
        notation = self.notation
        meant: dict[Term, Term] = {}
        readers: dict[Term, list[Term]] = defaultdict(list)
        for term in self.terms:
            if term.operation == "same" and not self._is_named(term):
                meant[term] = meant[term.operands[0]]
                self.folded.add(term)
                continue
            meant[term] = term
            for x in term.operands:
                readers[meant[x]].append(term)
        lengths: dict[Term, int] = {}
        is_light: dict[Term, bool] = {}  # whether it is no more than views, even with what is written inside it

        def length(x: Term) -> int:
            return lengths[x] if x in self.folded else _USUAL_NAME if x.name is None else len(plain_name(x.name))

        for term in self.terms:
            if meant[term] is not term:
                continue
            operands = [meant[x] for x in term.operands]
            lengths[term] = sum(len(part) for part in term.parts if isinstance(part, str)) + sum(map(length, operands))
            lengths[term] += _USUAL_NAME * (term.operation == "reference")
            is_repeated = len(readers[term]) > 1 or any(x.header is not term.header for x in readers[term])
            for x, times in sorted(Counter(operands).items(), key=lambda pair: -length(pair[0])):
                if lengths[term] > notation.width and x in self.folded and length(x) > 3 * _USUAL_NAME:
                    lengths[term] -= times * (length(x) - _USUAL_NAME)
                    self.folded.remove(x)
            is_light[term] = term.weight <= notation.heaviest_repeated and all(
                is_light[x] for x in operands if x in self.folded
            )
            if term.weight == Weight.STATEMENT or self._is_named(term):
                continue
            if term.weight == Weight.NOTHING:
                folds = not is_repeated or lengths[term] <= notation.repeated
            elif is_repeated:
                folds = is_light[term] and lengths[term] <= notation.repeated
            else:
                reader = readers[term][0]
                is_whole_line = reader.kind in ("next", "update", "result", "state") or reader.operation == "same"
                folds = term.weight <= notation.heaviest or is_whole_line
            if folds:
                self.folded.add(term)

    def _name(self) -> None:
        """The user's names come first. A second variable with one name gets a number."""
        lines = [x for x in self.terms if x not in self.folded and x.kind not in _NAMELESS]
        owners = [x for x in lines if x.namesake is None or x.operation == "reference"]
        wanted = {x: plain_name(x.name) for x in owners if x.name is not None}
        taken, given = set(wanted.values()), set()
        counters: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
        plain: dict[Term, str] = {}

        def numbered(stem: str) -> str:
            return next(name for n in counters[stem] if (name := f"{stem}{n + stem.endswith('_')}") not in taken)

        for term in owners:
            if term.kind == "row":
                sequence = term.operands[0].meant
                while sequence.operation == "index" and sequence in self.folded:
                    sequence = sequence.operands[0].meant
                name = plain.get(sequence.namesake or sequence) or wanted.get(term) or numbered("t")
                name = numbered(f"{name}_t_") if f"{name}_t" in taken else f"{name}_t"
            elif term in wanted:
                name = numbered(f"{wanted[term]}_") if wanted[term] in given else wanted[term]
            else:
                name = numbered("s" if term.kind == "state" else "t")
            taken.add(name)
            given.add(name)
            plain[term], self.names[term] = name, self.notation.name(name)
        for term in self.terms:
            if term.namesake is not None and term not in self.names:
                self.names[term] = self.names[term.namesake]

    def _operand(self, term: Term, binding: int) -> str:
        text, own = self.texts[term] if term in self.folded else (self.names[term], ATOM)
        return text if own >= binding else self.notation.bracketed(text)

    def _write(self, term: Term) -> tuple[str, int]:
        if term.operation == "reference" and term.namesake is not None:
            return self.names[term.namesake], ATOM
        if term.operation == "same":
            (x,) = term.operands
            return self.texts[x] if x in self.folded else (self.names[x], ATOM)
        return self.notation.write(term, self._operand), self.notation.binding(term)

    def statements(self) -> list[Statement]:
        made: dict[Term, Statement] = {}
        top: list[Statement] = []
        for term in self.terms:
            self.texts[term] = self._write(term)
            if term in self.folded:
                continue
            name, text = self.names.get(term, ""), self.texts[term][0]
            made[term] = line = Statement(term.kind, name, term.type, text, term.operation, list(term.variables))
            inside = [*term.operands, *term.sources][::-1]
            while inside:
                if (x := inside.pop()) in self.folded:
                    line.folded += x.variables
                    inside += [*x.operands, *x.sources][::-1]
                else:
                    line.reads.append(made[x])
            line.folded, line.reads = list(dict.fromkeys(line.folded)), list(dict.fromkeys(line.reads))
            (made[term.header].body if term.header else top).append(line)
        for loop in (line for line in made.values() if line.kind == "for"):
            rows = [line for line in loop.body if line.kind == "row"]
            loop.name = ", ".join(row.name for row in rows) or "_"
            if rows:
                loop.expression = self.notation.zipped([x.expression for x in rows]) if rows[1:] else rows[0].expression
        return top


def listing(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    updates: Mapping[Any, Variable] | None = None,
    shapes: KnownShapes | None = None,
    notation: Notation | None = None,
) -> list[Statement]:
    """`inputs` come first, used or not. `shapes` are those of leaves, with None for an unknown extent."""
    terms = _shown(*translated(inputs, outputs, updates or {}, shapes or {}))
    return _Writer(terms, notation or Notation()).statements()


def walk(statements: Sequence[Statement]) -> Iterator[tuple[int, Statement]]:
    """Each statement in the order of the text, with the number of loops and branches around it."""
    pending = [(0, statement) for statement in reversed(statements)]
    while pending:
        depth, statement = pending.pop()
        yield depth, statement
        pending += [(depth + 1, inner) for inner in reversed(statement.body)]


def known_shapes(function: Function) -> dict[Variable, list[int | None]]:
    """The extents of the arguments that its newest routine takes for granted, unless a shared one has changed since."""
    variants = getattr(function, "_of_tensors", function)._variants
    if not variants:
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


def nearest_part(root: Variable, size: int) -> tuple[Variable, list[Variable]]:
    """`root` with about `size` of the variables behind it, and the inputs that stand for the rest."""
    found, seen = [root], {root}
    cut: dict[Variable, Variable] = {}
    for count, x in enumerate(found):
        if x.op is not None and count >= size and x.dtype != "tuple":
            cut[x] = x.type(x.name)
        else:
            found += [source for source in dict.fromkeys(x.inputs) if source not in seen]
            seen.update(x.inputs)
    return replace([root], cut)[0], list(cut.values())


def formula(x: Variable, width: int = 80) -> str:
    """One line, with dots for what does not fit."""
    if x.dtype == "tuple" and x.op is not None:
        return f"{quoted(plain_name(x.op.name))}(...)"
    part, cut = nearest_part(x, _MOST_IN_A_FORMULA)
    notation = Formulas()
    notation.width, notation.repeated = width, width
    writer = _Writer(_shown(*translated([], [part], {}, {})), notation)
    stand_ins = set(cut)
    for term in writer.names:
        is_left_out = term.kind not in ("input", "shared") or term.variables[-1] in stand_ins
        if is_left_out and term.name is None:
            writer.names[term] = "loop(...)" if term.kind in ("stack", "next") else "..."
    text = writer.statements()[-1].expression
    return text if len(text) <= width else text[: width - 3] + "..."

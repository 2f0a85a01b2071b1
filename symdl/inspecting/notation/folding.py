"""Settles which terms are shown, which are written inside others, and what the rest are called."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Sequence

from symdl.inspecting.notation.terms import Term, Weight, plain_name, quoted, texts_of

_NAMELESS = ("for", "if", "else", "until", "return")
_WHOLE_LINES = ("next", "update", "result", "state")  # kinds of statement that have no operation of their own
_USUAL_NAME = 4  # characters


class Notation:
    """How terms are written, and which are written inside others. This one gives each operation a line."""

    width = 64  # of an expression
    repeated = 26  # the longest that is written out each time that it is used
    heaviest = Weight.ARITHMETIC  # of those that are written inside others
    heaviest_repeated = Weight.VIEW
    most_operators = 4  # on a line, not counting those on extents
    keeps_names = True

    def name(self, text: str) -> str:
        return quoted(text)

    def write(self, term: Term, operand: Callable[[Term, int], str]) -> str:
        return "".join(texts_of(term.parts, operand))

    def bracketed(self, text: str) -> str:
        return f"({text})"

    def binding(self, term: Term) -> int:
        return term.binding

    def omits(self, term: Term) -> bool:
        """Whether it is written as just its operand."""
        return term.operation == "same"

    def header(self, rows: Sequence[tuple[str, str]], count: str) -> tuple[str, str]:
        """What follows `for` and `in`, given the name and the sequence of each row."""
        names, sequences = (", ".join(texts) for texts in zip(*rows or [("_", count)]))
        return names, f"zip({sequences})" if len(rows) > 1 else sequences


class Formulas(Notation):
    """As few lines as there can be without repeating much."""

    width, repeated, most_operators, keeps_names = 1000, 40, 1000, False
    heaviest = heaviest_repeated = Weight.OPERATION


def shown(terms: Sequence[Term], roots: Sequence[Term]) -> list[Term]:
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


def pass_on_names(terms: Sequence[Term]) -> None:
    """A loop's or a branch's result has the user's name from where it is made."""
    for term in terms:
        if term.operation == "reference" and term.name is not None and term.namesake is not None:
            owner = term.namesake.namesake or term.namesake
            if owner.name is None:
                owner.name, term.name = term.name, None


def folded_terms(terms: Sequence[Term], notation: Notation) -> set[Term]:
    """Those that get no line."""
    named = {x for x in terms if x.name is not None and (notation.keeps_names or x.kind == "constant")}
    candidates = {x for x in terms if x.weight < Weight.STATEMENT and x not in named}
    # These are no variable, or no other variable than their operand, so they count as part of what reads them.
    folded = {x for x in candidates if x.operation == "same" or not x.variables}
    operands: dict[Term, list[Term]] = {}
    lengths: dict[Term, int] = {}
    readers: dict[Term, list[Term]] = defaultdict(list)
    for term in terms:
        operands[term] = [y for x in term.operands for y in (operands[x] if x in folded else [x])]
        lengths[term] = sum(len(part) for part in term.parts if isinstance(part, str))
        lengths[term] += sum(lengths[x] for x in term.operands if x in folded)
        if term.operation == "reference":
            lengths[term] += _USUAL_NAME
        if term not in folded:
            for x in operands[term]:
                readers[x].append(term)

    def length(x: Term) -> int:
        return lengths[x] if x in folded else _USUAL_NAME if x.name is None else len(plain_name(x.name))

    light: set[Term] = set()  # cheap enough to repeat, with all that is written inside them
    operators: Counter[Term] = Counter()
    for term in [x for x in terms if x not in folded]:
        lengths[term] += sum(map(length, operands[term]))
        operators[term] = sum(operators[x] for x in operands[term] if x in folded)
        if term.weight == Weight.ARITHMETIC and term.type != "int64[]":
            operators[term] += 1
        for x, times in sorted(Counter(operands[term]).items(), key=lambda pair: -length(pair[0])):
            is_too_long = lengths[term] > notation.width and length(x) > 3 * _USUAL_NAME
            if x in folded and (is_too_long or (operators[term] > notation.most_operators and operators[x])):
                lengths[term] -= times * (length(x) - _USUAL_NAME)
                operators[term] -= times * operators[x]
                folded.remove(x)
        if term.weight <= notation.heaviest_repeated and all(x in light for x in operands[term] if x in folded):
            light.add(term)
        if term in candidates:
            reader, *others = readers[term]
            if others or reader.header is not term.header:
                folds = term in light and lengths[term] <= notation.repeated
            else:
                folds = term.weight <= notation.heaviest or reader.kind in _WHOLE_LINES or reader.operation == "same"
            if folds:
                folded.add(term)
    return folded


def names_of(terms: Sequence[Term], folded: Container[Term]) -> dict[Term, str]:
    """The user's names come first. A second variable with one name gets a number."""
    lines = [x for x in terms if x not in folded and x.kind not in _NAMELESS]
    owners = [x for x in lines if x.namesake is None or x.operation == "reference"]
    wanted = {x: plain_name(x.name) for x in owners if x.name is not None}
    taken, given = set(wanted.values()), set()
    counters: dict[str, Iterator[int]] = {}
    names: dict[Term, str] = {}
    stems: dict[Term, str] = {}  # what the rows of a state's history are called after

    def numbered(stem: str, first: int) -> str:
        numbers = counters.setdefault(stem, itertools.count(first))
        return next(name for n in numbers if (name := f"{stem}{n}") not in taken)

    def free(name: str) -> str:
        return numbered(f"{name}_", 2) if name in taken else name

    for term in owners:
        if term.kind == "row":
            sequence = term.operands[0].meant
            while sequence.operation == "index" and sequence in folded:
                sequence = sequence.operands[0].meant
            sequence = sequence if sequence in names else sequence.namesake or sequence
            name = free(f"{stems.get(sequence) or names.get(sequence) or wanted.get(term) or 'row'}_t")
        elif term in wanted:
            name = free(wanted[term]) if wanted[term] in given else wanted[term]
        elif term.kind == "stack" and term.operands and term.operands[0].kind == "state":
            stems[term] = names[term.operands[0]]
            name = free(f"{stems[term]}_history")
        else:
            name = numbered("s" if term.kind == "state" else "t", 1)
        taken.add(name)
        given.add(name)
        names[term] = name
    for term in terms:
        if term.namesake is not None and term not in names:
            names[term] = names[term.namesake]
    return names

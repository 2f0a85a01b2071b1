"""Lays statements out as text."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from symdl.compile.base import Function
from symdl.errors import user_error
from symdl.inspecting.notation.folding import Formulas
from symdl.inspecting.notation.listing import INPUTS, Statement, listing_of, walk
from symdl.inspecting.notation.terms import ATOM, Term


class _Bracketed(Formulas):
    """Theano's habit: every operator has its brackets."""

    def write(self, term: Term, operand: Callable[[Term, int], str]) -> str:
        text = super().write(term, operand)
        return text if term.binding == self.binding(term) else self.bracketed(text)

    def binding(self, term: Term) -> int:
        return term.binding if term.operation == "literal" else ATOM


def _lines(statements: Sequence[Statement], with_types: bool) -> Iterator[str]:
    return ("    " * x.depth + x.line(with_types) for x in walk(statements) if x.kind != "row")


def _as_dots(x: Statement) -> Statement:
    return replace(x, kind="operation", expression="...", headers=())


def _near_the_results(statements: Sequence[Statement], depth: int, stop_on_name: bool) -> list[Statement]:
    """Those within `depth` steps, and the names of those that they read. A loop or a branch is one step."""
    owners = {inner: outer for outer in statements for inner in walk([outer])}
    level = {x for x in statements if x.kind in ("update", "return")}
    results = {y for x in level if not x.folded for y in x.reads}
    shown: set[Statement] = set()
    read: set[Statement] = set()
    for _ in range(min(depth, len(statements)) + 1):
        shown |= level
        found = {y for x in level for inner in walk([x]) for y in inner.reads if owners[y] not in shown}
        read |= found
        if stop_on_name:
            found = {y for y in found if not y.is_named or y.kind in INPUTS or y in results}
        level = {owners[y] for y in found}
    left_out = {x.name: x for x in owners if x in read and owners[x] not in shown}
    dotted = [x if x.kind in INPUTS else _as_dots(x) for x in left_out.values()]
    return dotted + [x for x in statements if x in shown]


def program(obj: Any, depth: int, with_types: bool, stop_on_name: bool) -> str:
    if not isinstance(depth, numbers.Integral):
        raise user_error(TypeError, f"depth must be a whole number, not {depth!r}")
    statements = listing_of(obj, "debugprint")
    if depth >= 0 or stop_on_name:
        statements = _near_the_results(statements, len(statements) if depth < 0 else depth, stop_on_name)
    return "".join(f"{x}\n" for x in _lines(statements, with_types))


def _speaks_for_itself(x: Statement) -> bool:
    return x.kind in INPUTS or (x.kind == "constant" and x.is_named)


def formulas(obj: Any) -> str:
    statements = [x for x in listing_of(obj, "pp", _Bracketed()) if not _speaks_for_itself(x)]
    lines = list(_lines(statements, with_types=False))
    if statements and statements[-1].kind == "return" and not isinstance(obj, Function):
        lines[-1] = statements[-1].expression
    return "\n".join(lines)

"""Terms: the operations of a graph as a reader would write them, before it is settled which of them get a line."""

from __future__ import annotations

import keyword
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Union

from symdl.codegen.ir.expr import Expr
from symdl.graph import Variable

# How tightly a term binds, as in Python.
CHOICE, COMPARISON, OR, XOR, AND, SUM, PRODUCT, UNARY, POWER, ATOM = range(10)
INFIX = {
    "lt": ("<", COMPARISON), "le": ("<=", COMPARISON), "gt": (">", COMPARISON), "ge": (">=", COMPARISON),
    "eq": ("==", COMPARISON), "neq": ("!=", COMPARISON), "or": ("|", OR), "xor": ("^", XOR),
    "and": ("&", AND), "add": ("+", SUM), "sub": ("-", SUM), "mul": ("*", PRODUCT),
    "true_div": ("/", PRODUCT), "int_div": ("//", PRODUCT), "extent_div": ("//", PRODUCT),
    "mod": ("%", PRODUCT), "dot": ("@", PRODUCT), "pow": ("**", POWER),
}  # fmt: skip
_LONGEST_NAME = 40


class Weight(IntEnum):
    """How much a term deserves a line of its own."""

    NOTHING = 0  # a literal, or another name for its operand
    VIEW = 1  # or an extent
    ARITHMETIC = 2
    OPERATION = 3
    STATEMENT = 4


# Text, an operand, or an operand with how tightly it must bind to do without brackets.
Part = Union[str, "Term", tuple["Term", int]]


@dataclass(eq=False, repr=False)
class Term:
    operation: str
    parts: Sequence[Part]
    binding: int = ATOM
    weight: Weight = Weight.OPERATION
    kind: str = "operation"  # of its statement
    header: Term | None = None  # the loop or branch that it is in
    variables: list[Variable] = field(default_factory=list)  # the last has its value
    name: Any = None  # the user's
    type: str = ""
    value: Expr | None = None  # of an integer scalar
    axes: tuple[int, ...] = ()  # of a reduction, or the one whose extent it is
    alias_of: Term | None = None
    namesake: Term | None = None  # whose name it goes by
    sources: Sequence[Term] = ()  # what it reads without showing it
    keeps: list[Term] = field(default_factory=list)  # what must be shown if it is

    @property
    def operands(self) -> list[Term]:
        return [part[0] if isinstance(part, tuple) else part for part in self.parts if not isinstance(part, str)]

    @property
    def meant(self) -> Term:
        """What it is another name for, or else itself."""
        return self.alias_of if self.alias_of and self.name is None else self


def texts_of(parts: Iterable[Part], operand: Callable[[Term, int], str], text: Callable[[str], str] = str) -> list[str]:
    """`operand` writes an operand that has to bind so tightly, and `text` what lies between the operands."""
    texts = []
    for part in parts:
        if isinstance(part, str):
            texts.append(text(part))
        else:
            texts.append(operand(*part) if isinstance(part, tuple) else operand(part, 0))
    return texts


def separated(items: Iterable[Part | list[Part]], separator: str = ", ") -> list[Part]:
    parts = [part for item in items for part in (separator, *(item if isinstance(item, list) else [item]))]
    return parts[1:]


class Maker:
    """Makes terms inside one loop or branch, or none, and adds them to `made`."""

    def __init__(self, made: list[Term], header: Term | None) -> None:
        self.made, self.header = made, header

    def term(self, operation: str, parts: Sequence[Part], *ranks: Any, **fields: Any) -> Term:
        self.made.append(Term(operation, parts, *ranks, header=self.header, **fields))  # type: ignore[misc]
        return self.made[-1]

    def same(self, x: Term) -> Term:
        return self.term("same", [x], ATOM, Weight.NOTHING, value=x.value, alias_of=x.meant)

    def literal(self, text: str) -> Term:
        return self.term("literal", [text], UNARY if text[0] == "-" else ATOM, Weight.NOTHING)

    def call(
        self, name: str, *arguments: Part | list[Part], weight: Weight = Weight.OPERATION, operation: str = ""
    ) -> Term:
        return self.term(operation or name, [f"{name}(", *separated(arguments), ")"], ATOM, weight)

    def view(self, operation: str, x: Term, *suffix: Part) -> Term:
        return self.term(operation, [(x, ATOM), *suffix], ATOM, Weight.VIEW)

    def infix(self, name: str, a: Term, b: Term) -> Term:
        sign, binding = INFIX[name]
        is_mixed = name == "dot" and a.meant.operation != "dot"  # a * b @ c is easily misread
        left = binding + 1 if binding in (COMPARISON, POWER) or is_mixed else binding
        weight = Weight.OPERATION if name == "dot" else Weight.ARITHMETIC
        return self.term(name, [(a, left), f" {sign} ", (b, binding + 1)], binding, weight)


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: max(width - 3, 0)] + "..."


def plain_name(name: Any, spell: Callable[[Any], str] = str) -> str:
    """Whatever the user gave as a name, as a string that is not too long."""
    try:
        text = spell(name)
    except Exception:
        text = type(name).__name__
    return shortened(text, _LONGEST_NAME)


def printable(text: str) -> str:
    return text if text.isprintable() else repr(text)


def quoted(name: str) -> str:
    """A name in quotes, with escapes, if it could be taken for anything else."""
    is_word = name.isidentifier() and name.isprintable() and not keyword.iskeyword(name)
    return name if is_word and name not in ("inf", "nan", "_") else repr(name)

"""The two sides of a rewrite as short formulas, with a letter for each large part that they have in common."""

from __future__ import annotations

import functools
import itertools
import string
from collections import Counter
from typing import NamedTuple

from symdl.graph import Variable, replace
from symdl.inspecting.notation.listing import formula, near
from symdl.inspecting.notation.terms import plain_name, quoted

_NEAR = 40  # variables
_WIDTH = 110
_MOST_REPEATED = 3
_LONGEST_KEPT = 16  # characters of a common part that is written out


class Difference(NamedTuple):
    before: str
    after: str
    where: list[str]  # what the letters stand for


def _repeated(root: Variable) -> list[Variable]:
    """The few nearest long parts that are used twice, for which a formula would have only dots."""
    readers = Counter(source for x, is_open in near(root, _NEAR).items() if is_open for source in x.inputs)
    found = (x for x, count in readers.items() if count > 1 and x.op is not None and x.dtype != "tuple")
    return list(itertools.islice((x for x in found if len(formula(x, _WIDTH)) > _LONGEST_KEPT), _MOST_REPEATED))


def difference(before: Variable, after: Variable) -> Difference:
    near_before, near_after = near(before, _NEAR), near(after, _NEAR)
    text = functools.cache(lambda x: formula(x, _WIDTH // 2))

    def is_lettered(x: Variable) -> bool:
        return x in near_before and x in near_after and (len(text(x)) > _LONGEST_KEPT or "..." in text(x))

    shown = near(before, _NEAR, is_lettered) | near(after, _NEAR, is_lettered)
    names = {str(x.name) for x in (*near_before, *near_after)}
    letters = (name for n in itertools.count(1) for c in string.ascii_lowercase if (name := c * n) not in names)
    parts = {x: x.type.placeholder(next(letters)) for x, is_open in shown.items() if not is_open}
    where = [f"{letter.name} = {text(x)}" for x, letter in parts.items()]
    sides = []
    for side in (lettered := replace([before, after], parts)):
        if "..." in formula(side, _WIDTH):
            repeated = {x: x.type.placeholder(next(letters)) for x in _repeated(side)}
            for x, letter in repeated.items():
                (part,) = replace([x], {y: other for y, other in repeated.items() if y is not x})
                where.append(f"{letter.name} = {formula(part, _WIDTH)}")
            (side,) = replace([side], repeated)
        sides.append(formula(side, _WIDTH))
    if sides[0] == sides[1] and (op := lettered[0].op):  # a formula leaves out what plainly does nothing
        sides[0] = f"{quoted(plain_name(op.name))}({', '.join(map(text, lettered[0].inputs))})"
    return Difference(sides[0], sides[1], where)

"""The two sides of a rewrite as short formulas, with a letter for each large part that they have in common."""

from __future__ import annotations

import functools
import itertools
import string
from collections.abc import Callable
from typing import NamedTuple

from symdl.graph import Variable, replace
from symdl.inspecting.listing import formula

_NEAR = 40  # variables
_WIDTH = 110
_LONGEST_KEPT = 16  # characters of a common part that is written out


class Difference(NamedTuple):
    before: str
    after: str
    where: list[str]  # what the letters stand for


def _near(root: Variable, is_edge: Callable[[Variable], bool] = lambda x: False) -> dict[Variable, bool]:
    """The variables behind `root`, the nearest first, each with whether the search went past it."""
    found: dict[Variable, bool] = {}
    pending = [root]
    for x in pending:
        if x not in found:
            found[x] = x.op is None or x.dtype == "tuple" or (len(found) < _NEAR and not is_edge(x))
            pending += x.inputs if found[x] else ()
    return found


def difference(before: Variable, after: Variable) -> Difference:
    near = _near(before), _near(after)
    text = functools.cache(lambda x: formula(x, _WIDTH // 2))

    def is_lettered(x: Variable) -> bool:
        return x in near[0] and x in near[1] and (len(text(x)) > _LONGEST_KEPT or "..." in text(x))

    shown = _near(before, is_lettered) | _near(after, is_lettered)
    names = {str(x.name) for x in (*near[0], *near[1])}
    letters = (name for n in itertools.count(1) for c in string.ascii_lowercase if (name := c * n) not in names)
    parts = {x: x.type(next(letters)) for x, is_open in shown.items() if not is_open}
    sides = [formula(side, _WIDTH) for side in replace([before, after], parts)]
    return Difference(sides[0], sides[1], [f"{letter.name} = {text(x)}" for x, letter in parts.items()])

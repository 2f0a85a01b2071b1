"""How deeply loops and branches may lie in one another. Passes take one level of Python's stack after another there."""

from __future__ import annotations

from collections.abc import Sequence

from symdl.errors import user_error
from symdl.graph import Variable, toposort
from symdl.graph.primitives import Loop

MOST_SCANS = 16
MOST_LEVELS = 100  # scans and branches together


def check_levels(levels: int) -> None:
    if levels > MOST_LEVELS:
        raise user_error(
            ValueError,
            f"at most {MOST_LEVELS} ifelse and scan may lie in one another's branches and steps;"
            " tensor.switch has no such limit",
        )


def _loops(roots: Sequence[Variable]) -> list[Loop]:
    return [x.op for x in toposort(roots) if isinstance(x.op, Loop)]


def check_scans_in(step: Sequence[Variable]) -> None:
    """Refuses a scan that would have too many others in it."""
    inner = _loops(step)
    for _ in range(MOST_SCANS - 1):
        inner = list({op.body: op for outer in inner for op in _loops(outer.body.results)}.values())
    if inner:
        raise user_error(ValueError, f"at most {MOST_SCANS} scans may lie in one another's steps")

"""Checks of what users pass to layers and models."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from typing import Any

from symdl.errors import nearest, refusal


def chosen(given: Any, table: Mapping[str, Any], what: str) -> Callable[..., Any]:
    """A function, or the one in the table that has this name."""
    if callable(given):
        return given
    if str(given).lower() not in table:
        closest = nearest(str(given), table)
        raise refusal(ValueError, f"there is no {what} {given!r}; did you mean {closest!r}? Or give a function")
    return table[str(given).lower()]


def positive(given: Any, what: str) -> int:
    if not isinstance(given, numbers.Integral) or int(given) < 1:
        raise refusal(ValueError, f"{what} must be a positive whole number, not {given!r}")
    return int(given)


def pair(given: Any, what: str) -> tuple[int, int]:
    both = tuple(given) if isinstance(given, tuple | list) else (given, given)
    if len(both) != 2:
        raise refusal(ValueError, f"{what} must be one number or two, not {given!r}")
    return positive(both[0], what), positive(both[1], what)


def fraction(given: Any, what: str) -> Any:
    """A symbolic one is taken on trust."""
    if isinstance(given, numbers.Real) and not 0 <= float(given) < 1:
        raise refusal(ValueError, f"{what} must be at least 0 and less than 1, not {given!r}")
    return float(given) if isinstance(given, numbers.Real) else given

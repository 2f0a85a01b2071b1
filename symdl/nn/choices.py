"""Checks of what users pass to layers and models."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

from symdl.errors import nearest, user_error
from symdl.graph import Variable


def chosen(given: Any, table: Mapping[str, Any], what: str) -> Callable[..., Any]:
    """A function, or the one in the table that has this name."""
    if callable(given):
        return given
    if str(given).lower() not in table:
        closest = nearest(str(given), table)
        raise user_error(ValueError, f"there is no {what} {given!r}; did you mean {closest!r}? Or give a function")
    return table[str(given).lower()]


def positive(given: Any, what: str, least: int = 1) -> int:
    if not isinstance(given, numbers.Integral) or int(given) < least:
        raise user_error(ValueError, f"{what} must be a whole number of at least {least}, not {given!r}")
    return int(given)


def pair(given: Any, what: str, least: int = 1) -> tuple[int, int]:
    both = tuple(given) if isinstance(given, tuple | list) else (given, given)
    if len(both) != 2:
        raise user_error(ValueError, f"{what} must be one number or two, not {given!r}")
    return positive(both[0], what, least), positive(both[1], what, least)


def amount(given: Any, what: str, below: float = math.inf) -> Any:
    """A number that is not negative, or a symbolic one, which is taken on trust."""
    if isinstance(given, Variable):
        return given
    if not isinstance(given, numbers.Real) or not 0 <= float(given) < below:
        raise user_error(ValueError, f"{what} must be at least 0 and less than {below}, not {given!r}")
    return float(given)


def fraction(given: Any, what: str) -> Any:
    return amount(given, what, 1)

"""The conditions under which a value inside branches of `ifelse` is computed."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from symdl import tensor as T
from symdl.graph import Variable
from symdl.graph.primitives import IfElse

Branches = tuple[tuple[Variable, bool], ...]  # conditions, outermost first, each with the value that it must have


def common_prefix(ways: Iterable[Branches]) -> Branches:
    prefix = []
    for choices in zip(*ways):
        if len(set(choices)) > 1:
            break
        prefix.append(choices[0])
    return tuple(prefix)


def _is_exhaustive(ways: Sequence[Branches]) -> bool:
    """Whether one of them is taken, whatever the conditions are."""
    return not all(ways) or any(
        all(_is_exhaustive([way[1:] for way in ways if way[0] == (condition, side)]) for side in (True, False))
        for condition in {way[0][0] for way in ways}
    )


def within(branches: Branches, value: Variable, otherwise: Variable) -> Variable:
    """`value` if all the branches are taken. An inner condition is not computed unless the outer ones hold."""
    for condition, is_true in reversed(branches):
        value = IfElse()(condition, value, otherwise) if is_true else IfElse()(condition, otherwise, value)
    return value


def _is_taken(way: Branches) -> Variable:
    condition, is_true = way[-1]
    return within(way[:-1], condition if is_true else ~condition, T.zeros_like(condition))


def any_of(ways: Sequence[Branches]) -> Branches:
    """Branches that are taken exactly when one of the `ways` is."""
    prefix = common_prefix(ways)
    rests = list(dict.fromkeys(way[len(prefix) :] for way in ways))
    return prefix if _is_exhaustive(rests) else (*prefix, (functools.reduce(T.or_, map(_is_taken, rests)), True))

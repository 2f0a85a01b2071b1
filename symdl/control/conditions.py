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


def simplest(ways: Iterable[Branches]) -> list[Branches]:
    """The same alternatives, without those that lie in another. Both sides of a condition make what lies around it."""
    found = dict.fromkeys(ways)
    if len(found) > 1:
        for length in range(max(map(len, found)), 0, -1):
            for way in [way for way in found if len(way) == length]:
                condition, is_true = way[-1]
                if (*way[:-1], (condition, not is_true)) in found:
                    found[way[:-1]] = None
    lengths = set(map(len, found))
    return [way for way in found if not any(way[:n] in found for n in lengths if n < len(way))]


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
    first, *others = alternatives = simplest(ways)
    if not others:
        return first
    prefix = common_prefix(alternatives)
    return (*prefix, (functools.reduce(T.or_, (_is_taken(way[len(prefix) :]) for way in alternatives)), True))

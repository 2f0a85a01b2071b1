"""Theano's names for walking and comparing graphs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symdl.graph import Apply, Constant, Variable
from symdl.graph.owners import FunctionGraph, ancestors, inputs, io_toposort, ops, orphans, stack_search, variables
from symdl.rewrite.engine import Rewriter
from symdl.transforms.cloning import clone

__all__ = [
    "Apply", "Constant", "FunctionGraph", "Variable", "ancestors", "equal_computations", "inputs", "io_toposort",
    "is_same_graph", "list_of_nodes", "ops", "orphans", "stack_search", "variables",
]  # fmt: skip


list_of_nodes = io_toposort


def _all_same(xs: Sequence[Variable], ys: Sequence[Variable]) -> bool:
    merged = Rewriter([])([*xs, *ys])
    return len(xs) == len(ys) and merged[: len(xs)] == merged[len(xs) :]


def is_same_graph(var1: Variable, var2: Variable, givens: Any = None) -> bool:
    """Whether the two apply the same operations to the same inputs, once `givens` are swapped in."""
    return _all_same(*([x] for x in clone([var1, var2], givens)))


def equal_computations(xs: Sequence[Variable], ys: Sequence[Variable], in_xs: Any = None, in_ys: Any = None) -> bool:
    """Whether `xs` are to `in_xs` as `ys` are to `in_ys`."""
    in_xs, in_ys = list(in_xs or ()), list(in_ys or ())
    is_alike = [x.type for x in in_xs] == [y.type for y in in_ys]
    return is_alike and _all_same(xs, clone(list(ys), list(zip(in_ys, in_xs))))

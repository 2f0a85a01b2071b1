"""Finds the constants that only scale the terms of an update, such as a learning rate.

    w <- w - 0.003 * g       0.003 is a coefficient
    m <- 0.9 * m + 0.1 * g   and so are 0.9 and 0.1

A routine reads them as operands, and neither the rules nor the cache's key see their values, so it serves any.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from symdl.errors import in_pass
from symdl.graph import Constant, Variable
from symdl.graph.primitives import DimShuffle
from symdl.tensor.conversion import is_float
from symdl.tensor.elementwise import add, identity, mul, neg, sub, true_div
from symdl.tensor.scalar_op import CAST, is_map

_DEEPEST = 12
Path = tuple[tuple[object, int], ...]  # from an update to an ancestor: each operation, and which of its inputs


def _parts(x: Variable, in_product: bool) -> Sequence[Variable]:
    """The terms of a sum, or the factors of a product. Inside a product, only a scalar is taken for a sum."""
    if is_map(x, add, sub):
        return x.inputs if not in_product or all(x.broadcastable) else ()
    if is_map(x, mul):
        return x.inputs
    return x.inputs[:1] if is_map(x, true_div, neg, identity, CAST) or isinstance(x.op, DimShuffle) else ()


def _is_ordinary(x: Constant) -> bool:
    """Zero and the powers of two make simpler code, and are what rules look for."""
    if not (is_float(x) and x.data.size == 1):
        return False
    return math.isfinite(number := x.data.item()) and abs(math.frexp(number)[0]) not in (0, 0.5)


def _terms(x: Variable, depth: int = 4) -> Iterator[Variable]:
    if depth and is_map(x, add, sub):
        for part in x.inputs:
            yield from _terms(part, depth - 1)
    else:
        yield x


def _is_step(old: Variable, new: Variable) -> bool:
    """Whether `new` is a multiple of `old` plus other terms. Beside a constant one, a rule may need the scales."""
    terms = list(_terms(new))
    keeps_old = any(x is old or (is_map(x, mul) and any(factor is old for factor in x.inputs)) for x in terms)
    return keeps_old and is_float(new) and not any(isinstance(x, Constant) for x in terms)


def _scales(updates: Mapping[Any, Variable], uses: Counter[Variable]) -> Iterator[tuple[Constant, Path]]:
    """It enters a node only once it has come by all its uses, so it leaves alone what the outputs need."""
    steps = dict.fromkeys(new for old, new in updates.items() if _is_step(old, new))
    pending: list[tuple[Variable, Path, bool]] = [(new, (), False) for new in steps]
    for x, path, in_product in pending:
        if isinstance(x, Constant) and in_product and _is_ordinary(x):
            yield x, path
        elif x.literals is None and len(path) < _DEEPEST:  # a weakly typed node knows the values below it
            scales = is_map(x, mul, true_div) or (in_product and not is_map(x, add, sub))
            for n, part in enumerate(_parts(x, in_product)):
                uses[part] -= 1
                if not uses[part] and part not in steps and (scales or not isinstance(part, Constant)):
                    pending.append((part, (*path, (x.op, n)), in_product or scales))


def coefficients(
    updates: Mapping[Any, Variable], outputs: Sequence[Variable], nodes: Iterable[Variable]
) -> dict[Variable, Constant]:
    """An adjustable twin for each, which those in like places with equal values share. `nodes` are the whole graph."""
    uses = Counter([*outputs, *(x for node in nodes for x in node.inputs)] if updates else [])
    twins: dict[Hashable, Constant] = {}
    found: dict[Variable, Constant] = {}
    for x, path in _scales(updates, uses):
        # By its place too, or a learning rate that happens to equal 1 - beta would make another routine.
        if (key := (path, x.type, x.data.item())) not in twins:
            with in_pass(x.origin):
                twins[key] = Constant(x.data, x.name)
            twins[key].is_adjustable = True
        found[x] = twins[key]
    return found

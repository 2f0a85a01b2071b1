"""The least and greatest value that an index can have."""

from __future__ import annotations

import math
from collections.abc import Sequence

from symdl.codegen.ir.expr import Expr

Span = tuple[float, float]
ANY: Span = (-math.inf, math.inf)


def fits_32_bits(span: Span) -> bool:
    return span[0] > -(1 << 31) and span[1] < 1 << 31


def _of_polynomial(expr: Expr, spans: Sequence[Span]) -> Span:
    """ANY unless its partial sums and products fit 32 bits too."""
    if not all(map(fits_32_bits, spans)):
        return ANY
    of_atom, low, high, largest = dict(zip(expr.args, spans)), 0.0, 0.0, 0.0
    for atoms, k in expr.param:
        ends = [k]
        for atom in atoms:
            ends = [end * own for end in (min(ends), max(ends)) for own in of_atom[atom]]
        low, high = low + min(ends), high + max(ends)
        largest += abs(k) * math.prod(max(1, *map(abs, of_atom[atom])) for atom in atoms)
    return (low, high) if largest < 1 << 31 else ANY


def span_of(expr: Expr, spans: Sequence[Span]) -> Span:
    """`spans` are those of its operands."""
    lows, highs = zip(*spans or [ANY])
    match expr.op:
        case "poly":
            return _of_polynomial(expr, spans)
        case "minimum":
            return min(lows), min(highs)
        case "maximum":
            return max(lows), max(highs)
        case "quot" if lows[0] >= 0 and lows[1] > 0:
            return 0, highs[0] if math.isinf(highs[0]) else highs[0] // lows[1]
        case "group" | "opaque":
            return spans[0]
    return ANY

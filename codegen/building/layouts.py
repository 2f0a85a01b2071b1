"""Chooses how a product's operands and result lie in memory, for a target that works on vectors.

A convolution turns its images so that the batch, or else the channel, is innermost. Every stride,
window and padding then moves whole vectors. What follows from a turned buffer is turned alike.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from symdl.codegen.building.builder import Builder, Tensor
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.expr import Expr
from symdl.codegen.ir.stages import WIDEST_VECTOR, axis, domain_of, offset_of, pair


def _use_of_lanes(extent: Expr, lanes: int) -> float:
    count = max(E.estimate(extent), 1)
    if count < lanes:  # narrow vectors have no masks, so a lone partial one is no cheaper than the widest
        return count / WIDEST_VECTOR
    return count / (math.ceil(count / lanes) * lanes)


def _best_for_convolution(shape: Sequence[Expr], rank: int, images: Expr, filters: Expr, lanes: int) -> int | None:
    """An axis of the result. Rows, which need no turning, make pooling slow, so they must fill their vectors better."""
    scores: dict[int | None, float] = {None: 0.0}
    for n in range(rank):
        if axis(n) in filters.symbols and axis(n) not in images.symbols:
            scores[n] = 0.8 * _use_of_lanes(shape[n], lanes)
        elif axis(n) in images.args and axis(n) not in filters.symbols and E.estimate(shape[n]) > 1:
            scores[n] = _use_of_lanes(shape[n], lanes) ** 0.5  # as long as a whole row within the product itself
    if rank and E.stride(offset_of(images), axis(rank - 1)) is E.ONE:
        is_thin = E.estimate(filters.param.size) <= 128  # so that turning would cost more than the product
        scores[None] = _use_of_lanes(shape[rank - 1], lanes) * (
            1.2 if is_thin and E.estimate(shape[rank - 1]) > 64 else 0.6
        )
    return max(scores, key=scores.__getitem__)


def _is_read_far_apart(shape: Sequence[Expr], rank: int, x: Expr, other: Expr) -> bool:
    """Whether each step of a long sum takes `x` to a new page, and it is read often enough to repay a copy."""
    step = E.stride(offset_of(x), axis(len(shape) - 1))
    readers = E.product(shape[n] for n in range(rank) if axis(n) not in x.symbols)
    is_large = step is not None and min(E.estimate(step), E.estimate(shape[-1]), E.estimate(readers)) >= 768
    return is_large and len(shape) > rank and axis(rank - 1) in other.symbols - x.symbols


def laid_out(
    builder: Builder, shape: tuple[Expr, ...], rank: int, operands: Sequence[Expr], windows: Sequence[Expr | None]
) -> tuple[Expr, Expr, int | None]:
    """The operands to read, and the result's innermost axis if that is chosen here.

    The first `rank` axes are the result's. `windows` has the index within a window for an operand that slides one.
    """
    operands, innermost = list(operands), None
    results, turned = {axis(n) for n in range(rank)}, Tensor(shape, pair(*operands)).turned_axis
    for side, (x, other, within) in enumerate(zip(operands, operands[::-1], windows)):
        if within is not None and within not in results:
            is_batch = turned is not None and turned < rank and axis(turned) not in other.symbols
            innermost = along = turned if is_batch else _best_for_convolution(shape, rank, x, other, builder.lanes)
        elif within is not None:  # the gradient of filters, which sums along the other operand's innermost axis
            along = Tensor(shape, other).turned_axis
        elif builder.is_invariant(x.param) and not builder.is_invariant(other.param) and turned is None:
            is_reused = any(var in other.symbols and var not in x.symbols for var in results)
            along = rank - 1 if is_reused and axis(rank - 1) not in other.symbols else None
        elif _is_read_far_apart(shape, rank, x, other):
            along = len(shape) - 1
        else:
            continue
        if along is not None and axis(along) in x.args:
            operands[side] = builder.in_order_along(x, axis(along), domain_of(shape))
    return operands[0], operands[1], innermost

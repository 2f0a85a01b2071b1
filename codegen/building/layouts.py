"""Layout assignment: how a product's operands and result lie in memory, for a target that works on vectors.

    y[n, o, h, w] = sum(x[n, c, h + u, w + v] * f[o, c, u, v])
    becomes
    xt[c, h, w, n] = x[n, c, h, w];  yt[o, h, w, n] = sum(xt[c, h + u, w + v, n] * f[o, c, u, v])

A convolution's images become batch-minor like this, or else channels-last, so that every stride, window and padding
moves whole vectors. What is computed from such a buffer takes its layout.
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
    """The result's minor axis. Row-major needs no copy but makes pooling slow, so it must fill its vectors better."""
    scores: dict[int | None, float] = {None: 0.0}
    for n in range(rank):
        if axis(n) in filters.symbols and axis(n) not in images.symbols:
            scores[n] = 0.8 * _use_of_lanes(shape[n], lanes)
        elif axis(n) in images.args and axis(n) not in filters.symbols and E.estimate(shape[n]) > 1:
            scores[n] = _use_of_lanes(shape[n], lanes) ** 0.5  # as long as a whole row within the product itself
    if rank and E.stride(offset_of(images), axis(rank - 1)) is E.ONE:
        # Transposing wide images would cost more than their product with so few weights.
        is_thin = E.estimate(filters.param.size) <= 128 and E.estimate(shape[rank - 1]) > 64
        scores[None] = _use_of_lanes(shape[rank - 1], lanes) * (1.2 if is_thin else 0.6)
    return max(scores, key=scores.__getitem__)


def _is_read_far_apart(shape: Sequence[Expr], rank: int, x: Expr, other: Expr) -> bool:
    """Whether each step of a long sum takes `x` to a new page, and it is read often enough to repay a copy."""
    step = E.stride(offset_of(x), axis(len(shape) - 1))
    readers = E.product(shape[n] for n in range(rank) if axis(n) not in x.symbols)
    is_large = step is not None and min(E.estimate(step), E.estimate(shape[-1]), E.estimate(readers)) >= 768
    return is_large and len(shape) > rank and axis(rank - 1) in other.symbols - x.symbols


def with_layouts(
    builder: Builder, shape: tuple[Expr, ...], rank: int, operands: Sequence[Expr], windows: Sequence[Expr | None]
) -> tuple[Expr, Expr, int | None]:
    """The operands to read, and the result's minor axis if that is chosen here.

    The first `rank` axes are the result's. `windows` has the index within a window for an operand that slides one.
    """
    operands, innermost = list(operands), None
    results, minor = {axis(n) for n in range(rank)}, Tensor(shape, pair(*operands)).minor_axis
    for side, (x, other, within) in enumerate(zip(operands, operands[::-1], windows)):
        if within is not None and within not in results:
            is_batch = minor is not None and minor < rank and axis(minor) not in other.symbols
            innermost = along = minor if is_batch else _best_for_convolution(shape, rank, x, other, builder.lanes)
        elif within is not None:  # the gradient of filters, which sums along the other operand's minor axis
            along = Tensor(shape, other).minor_axis
        elif builder.is_invariant(x.param) and not builder.is_invariant(other.param) and minor is None:
            # A loop's weights, where the back end cannot pack them beforehand, are at least transposed only once.
            is_reused = any(var in other.symbols and var not in x.symbols for var in results)
            along = rank - 1 if is_reused and axis(rank - 1) not in other.symbols else None
        elif _is_read_far_apart(shape, rank, x, other):
            along = len(shape) - 1
        else:
            continue
        if along is not None and axis(along) in x.args:
            operands[side] = builder.contiguous_along(x, axis(along), domain_of(shape))
    return operands[0], operands[1], innermost

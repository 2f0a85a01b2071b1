"""Turns uniform numbers into places in rows of weights. A weight of zero is never drawn."""

from __future__ import annotations

import math

import numpy as np

from symdl import tensor as T
from symdl.control.scans import foldl, scan
from symdl.graph import Variable
from symdl.tensor.constants import constant_value
from symdl.tensor.guards import provided
from symdl.tensor.layout import extents, pattern_of, positions
from symdl.tensor.scalar_op import checked, pad_left

_TICKETS = 2.0**62  # that a row's weights divide. Totals of integers are exact, in whatever order a device adds them
_STRIDES = 2 ** np.arange(62)
_MOST_PASSES = 32  # over a row, one for each draw. Sorting is quicker from here on, but calls NumPy

_drawable = checked(
    "drawable", ValueError, "each row of probabilities must be finite, with none negative and one at least above zero"
)
_enough = checked(
    "enough_choices", ValueError, "without replacement, cannot choose more elements than have a probability above zero"
)
_not_negative = checked("draw_count", ValueError, "cannot choose a negative number of elements")


def _valid(weights: Variable) -> Variable:
    weights = T.cast(weights, "float64")
    total = T.sum(weights, -1)
    return provided(_drawable, T.all(weights >= 0, -1) & (total > 0) & (total < math.inf), weights)


def _bisected(totals: Variable, tickets: Variable) -> Variable:
    """How many of a row's ascending `totals` are at most each of its `tickets`, all of which are below the last."""

    def advance(stride: Variable, passed: Variable, totals: Variable, tickets: Variable) -> Variable:
        probe = T.minimum(passed + stride, extents(totals)[-1]) - 1
        return T.switch(T.take_along_axis(totals, probe) <= tickets, passed + stride, passed)

    strides = T.constant(_STRIDES)
    needed = strides[: T.sum(strides <= extents(totals)[-1])]
    return foldl(advance, needed[::-1], T.zeros_like(tickets), [totals, tickets])[0]


def with_replacement(weights: Variable, u: Variable) -> Variable:
    """A place for each of a row's `u`."""
    weights = pad_left(_valid(weights), u.ndim)
    totals = T.cumsum(T.cast(weights / T.sum(weights, -1, keepdims=True) * _TICKETS, "int64"), -1)
    total = T.max(totals, -1, keepdims=True)
    tickets = T.minimum(T.cast(u * total, "int64"), total - 1)
    return T.sum(totals <= tickets, -1, keepdims=True) if u.broadcastable[-1] else _bisected(totals, tickets)


def counts(weights: Variable, u: Variable) -> Variable:
    """How many of a row's `u` fall on each place."""
    places = with_replacement(weights, u)
    shape = [*extents(places)[:-1], extents(weights)[-1]]
    if u.broadcastable[-1]:
        return T.patternbroadcast(T.eq(places, T.arange(shape[-1])), pattern_of(shape))
    return T.inc_subtensor(T.take_along_axis(T.zeros(shape, "int64"), places), 1)


def without_replacement(weights: Variable, count: Variable, u: Variable) -> Variable:
    """`count` different places of each row, in the order drawn. There is a `u` for each weight."""
    weights = _valid(weights)
    weights = provided(_enough, T.sum(weights > 0, -1) >= count, weights)
    # A race between exponential clocks with these rates finishes in the order of such draws.
    scores = T.log(weights) - T.log(-T.log(u))

    def take_best(left: Variable) -> list[Variable]:
        best = T.argmax(left, -1)
        return [T.switch(T.eq(positions(left, left.ndim - 1), T.shape_padright(best)), -math.inf, left), best]

    if (known := constant_value(count)) is not None and known <= _MOST_PASSES:
        (_, by_draw), _ = scan(take_best, outputs_info=[scores, None], n_steps=count)
        places = by_draw.dimshuffle(*range(1, by_draw.ndim), 0)
    else:
        places = T.argsort(-scores)[..., : provided(_not_negative, count >= 0, count)]
    return T.patternbroadcast(places, [*scores.broadcastable[:-1], *pattern_of([count])])

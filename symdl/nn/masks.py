"""Follows masks through what a `forward` computes between its sublayers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple

from symdl import tensor as T
from symdl.analysis.shapes import Shapes
from symdl.graph import Variable, toposort
from symdl.graph import primitives as P

_KEEP_AXES = (P.Map, P.Reduce, P.Accumulate, P.Composite, P.Rebroadcast, P.After, P.Scatter, P.Concat)


class Trail(NamedTuple):
    """A value's `mask` lies along its `axes`. After a loop or a reshape those are None, and only `source` is known."""

    source: Variable
    mask: Variable
    axes: tuple[int, ...] | None
    is_joined: bool = False  # with steps from elsewhere

    def is_leading(self) -> bool:
        return self.axes == tuple(range(self.mask.ndim))

    def lost(self) -> Trail:
        return Trail(self.source, self.source, None)


def _moved(trail: Trail, places: Sequence[int | None]) -> Trail | None:
    """`places` has the input's axis for each of the result's. The mask ends with any of its axes."""
    assert trail.axes is not None
    return trail._replace(axes=tuple(map(places.index, trail.axes))) if set(trail.axes) <= set(places) else None


def _gathered(node: Variable, selection: P.Selection, position: int, trail: Trail) -> Trail | None:
    assert trail.axes is not None
    parameters = node.inputs[1:]
    slices, rank = selection.slices(parameters), node.ndim + len(selection.arrays(parameters)) - node.inputs[0].ndim
    if position:  # the mask is that of the indices
        return _moved(trail, selection.arrange([None] * len(slices), range(rank)))
    if not set(trail.axes) <= set(slices):
        return trail.lost() if rank else None
    if cuts := [n for axis in trail.axes for n in slices[axis]]:
        if trail.is_joined:  # as when padded steps are shifted
            return trail.lost()
        kinds = tuple(selection.axes[axis] for axis in trail.axes)
        trail = trail._replace(mask=P.Gather(P.Selection(kinds))(trail.mask, *cuts))
    return _moved(trail, selection.arrange(list(slices), [None] * rank))


def _followed(node: Variable, position: int, trail: Trail) -> Trail | None:
    """What the node makes of the mask of its input at `position`."""
    op = node.op
    if isinstance(op, P.Size) or (position and isinstance(op, P.After)):
        return None
    if trail.axes is None:
        return trail
    if isinstance(op, P.DimShuffle):
        return _moved(trail, op.order)
    if isinstance(op, P.Contract):
        labels = op.right if position else op.left
        return _moved(trail, [labels.index(label) if label in labels else None for label in op.out])
    if isinstance(op, P.Gather):
        return _gathered(node, op.selection, position, trail)
    if isinstance(op, P.Reduce | P.LogSumExp | P.Norm) and set(op.axes) & set(trail.axes):
        return None
    if isinstance(op, P.Rebroadcast):
        before = node.inputs[0].broadcastable
        if any(node.broadcastable[n] and not before[n] for n in trail.axes):
            return None  # one step stands for all
    return trail if isinstance(op, _KEEP_AXES) and not (position and isinstance(op, P.Scatter)) else trail.lost()


def _fitted(mask: Variable, lengths: Sequence[Variable], otherwise: Variable | bool) -> Variable:
    """The mask if it has these lengths, which only a call can tell."""
    fits = reduce(and_, [T.eq(mask.shape[axis], n) for axis, n in enumerate(lengths)])
    for axis, n in enumerate(lengths):
        mask = mask.take(T.minimum(T.arange(n), mask.shape[axis] - 1), axis)
    return T.switch(fits, mask, otherwise)


def _merged(node: Variable, trails: Sequence[Trail | None]) -> Trail | None:
    found = [trail for trail in trails if trail]
    if not (placed := [trail for trail in found if trail.axes is not None]):
        return next(iter(found), None)
    first, axes = placed[0], placed[0].axes or ()
    if any(trail.axes != axes for trail in placed):  # as in the scores of attention
        return first.lost()
    if isinstance(node.op, P.Concat) and node.op.axis in axes:
        pieces = [
            trail.mask if trail and trail.axes else T.ones([x.shape[axis] for axis in axes], "bool")
            for x, trail in zip(node.inputs, trails)
        ]
        joined = T.concatenate(pieces, axes.index(node.op.axis))
        return Trail(first.source, _fitted(first.source, [node.shape[axis] for axis in axes], joined), axes, True)
    unmoved = [trail for trail in placed if trail.mask is trail.source]
    return first._replace(mask=reduce(and_, dict.fromkeys(trail.mask for trail in unmoved or placed)))


class Masks:
    """Those of the values in one `forward`."""

    def __init__(self) -> None:
        self._trails: dict[Variable, Trail | None] = {}
        self._guesses: dict[Variable, Trail] = {}  # masks that sublayers were given in case they fit

    def set(self, x: Variable, mask: Variable | None) -> None:
        if mask is None:
            self._trails[x] = None
        elif mask in self._guesses:
            self._trails[x] = self._guesses[mask]
        else:
            self._trails[x] = Trail(mask, mask, tuple(range(mask.ndim)) if mask.ndim <= x.ndim else None)

    def _trail_of(self, x: Variable) -> Trail | None:
        if not any(self._trails.values()):
            return None
        for node in toposort([x], self._trails):
            if (value := P.called_value(node)) is not None:
                self._trails[node] = self._trails[value]
                continue
            trails = [self._trails[source] for source in node.inputs]
            self._trails[node] = _merged(node, [trail and _followed(node, n, trail) for n, trail in enumerate(trails)])
        return self._trails[x]

    def of_input(self, x: Variable) -> Variable | None:
        """For a sublayer. Its input must have the mask's axes first, and then features."""
        leading = x.ndim - 1 if x.dtype in T.float_dtypes else x.ndim  # indices have no axis of features
        if (trail := self._trail_of(x)) is None or leading < trail.mask.ndim:
            return None
        if trail.axes is None:
            guess = _fitted(trail.source, [x.shape[axis] for axis in range(trail.source.ndim)], True)
            self._guesses[guess] = trail
            return guess
        return trail.mask if trail.is_leading() else None

    def of_output(self, y: Variable, x: Variable, mask: Variable | None, is_as_long: bool) -> Variable | None:
        """The one that follows it. Failing that it is `mask`, the input's, unless the time axis is gone.

        `is_as_long` if the layer's shapes give the output as many steps as the input.
        """
        if (trail := self._trail_of(y)) and trail.is_leading():
            return trail.mask
        if mask is None:
            return self.of_input(y)
        if y.ndim > mask.ndim or y.ndim >= x.ndim:
            return mask
        if trail is None or trail.axes is not None or y.ndim < mask.ndim or not is_as_long:
            return None
        shapes = Shapes()  # there may be as many features as steps
        last, (time, *features) = shapes[y][-1], shapes[x][mask.ndim - 1 :]
        return None if last is not time and any(last is n for n in features) else mask

"""What is known while layers build a graph: the calls under way, and the masks that they have made."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from symdl import tensor as T
from symdl.graph import Variable
from symdl.nn.holdings import Holder, Holdings
from symdl.nn.masks import Masks
from symdl.transforms.cloning import clone

Mask = Variable | None


@dataclass(frozen=True)
class Context:
    """What a layer may need to know beside its input.

    `mask` is (batch, time), and false at padding. If other processes have the rest of the batch, `share` is where
    this part starts and how long the whole is. `draws` numbers the random draws, or else each layer numbers its own.
    `apply` sets `frozen` if the layer, or one that holds it, is not `trainable`.
    """

    training: bool = False
    mask: Variable | None = None
    share: tuple[Variable, Variable] | None = None
    draws: Iterator[int] | None = None
    frozen: bool = False


@dataclass
class Trace:
    """One pass through an outermost layer."""

    holdings: Holdings
    masks: dict[int, tuple[Holder, Variable, Mask, Mask]] = field(default_factory=dict)  # of each layer's last call
    draws: set[Hashable] = field(default_factory=set)


@dataclass
class Call:
    """A `forward` that is under way."""

    trace: Trace
    context: Context
    masks: Masks = field(default_factory=Masks)


_call: ContextVar[Call | None] = ContextVar("call", default=None)
current_call = _call.get


@contextmanager
def calling(call: Call) -> Iterator[Call]:
    token = _call.set(call)
    try:
        yield call
    finally:
        _call.reset(token)


def new_trace(root: Holder) -> Call:
    """A caller for `root`, which takes nothing from any call that is under way."""
    return Call(Trace(Holdings(root)), Context())


def is_new_draw(draw: Hashable) -> bool:
    if (call := current_call()) is None:
        return True
    is_new = draw not in call.trace.draws
    call.trace.draws.add(draw)
    return is_new


def remember_mask(layer: Holder, x: Variable, before: Mask, after: Mask) -> None:
    if (call := current_call()) is not None:
        call.trace.masks[id(layer)] = layer, x, before, after


def recalled_mask(layer: Holder, x: Variable, mask: Mask, otherwise: Callable[[], Mask]) -> Mask:
    """What the layer's last call made of a mask, for this input. So no layer is traced again just for its mask."""
    if (call := current_call()) is None or id(layer) not in call.trace.masks:
        return otherwise()
    _, old_x, before, after = call.trace.masks[id(layer)]
    if x.ndim != old_x.ndim or getattr(mask, "ndim", None) != getattr(before, "ndim", None):
        return otherwise()
    if after is before:
        return mask
    pairs = [(old, new) for old, new in ((old_x, x), (before, mask)) if old is not None and old is not new]
    if after is None or not pairs:
        return after
    return clone(after, {old: T.cast(new, old.dtype) for old, new in pairs}, strict=False)

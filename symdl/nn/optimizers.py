"""Optimizers. Each takes a loss, or a list of gradients, and parameters, and returns updates for `function`.

The keys of the updates are the parameters and the optimizer's state. All take these options:
`learning_rate` is a number, a symbolic scalar or a schedule. `clip_norm` bounds the length of all the gradients
together, and `clip_value` each element. Then `weight_decay` times each parameter is added to its gradient.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np

from symdl import tensor as T
from symdl.control.scans import OrderedUpdates
from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable, reachable
from symdl.graph.shared_variables import SharedVariable
from symdl.nn.choices import amount, fraction
from symdl.sharing import shared


class _Step:
    def __init__(
        self,
        loss: Any,
        parameters: Sequence[Any],
        learning_rate: Any,
        weight_decay: Any = 0,
        clip_norm: Any = None,
        clip_value: Any = None,
        **unknown: Any,
    ) -> None:
        for name in unknown:
            common = "'learning_rate', 'weight_decay', 'clip_norm' and 'clip_value'"
            raise user_error(TypeError, f"this optimizer has no option {name!r}; all of them have {common}")
        given, self.updates = list(parameters), OrderedUpdates()
        if not given or not all(isinstance(p, SharedVariable) for p in given):
            raise user_error(TypeError, "the parameters must be one or more shared variables; is the layer built?")
        gradients = list(loss) if isinstance(loss, list | tuple) else T.grad(loss, given)
        if len(gradients) != len(given):
            raise user_error(ValueError, f"there are {len(gradients)} gradients for {len(given)} parameters")
        pairs = dict(zip(given, gradients))  # a parameter that is listed twice counts once
        self.parameters, gradients = list(pairs), [T.cast(g, p.dtype) for p, g in pairs.items()]
        # A model tags each gradient with the number of steps for which its weight was frozen.
        self.missed = {p: g.tag.missed for p, g in pairs.items() if hasattr(getattr(g, "tag", None), "missed")}
        if clip_norm is not None:
            length, limit = T.sqrt(sum(T.sqr(g).sum() for g in gradients)), amount(clip_norm, "clip_norm")
            gradients = [g * _like(g, T.switch(length > limit, limit / length, 1)) for g in gradients]
        if clip_value is not None:
            limit = amount(clip_value, "clip_value")
            gradients = [T.clip(g, -_like(g, limit), _like(g, limit)) for g in gradients]
        if _is_given(weight_decay, "weight_decay"):
            gradients = [g + _like(p, weight_decay) * p for p, g in zip(self.parameters, gradients)]
        self.gradients = gradients
        self.rate = learning_rate(self.taken) if callable(learning_rate) else amount(learning_rate, "learning_rate")

    @cached_property
    def taken(self) -> Variable:
        """How many steps came before this one."""
        count = shared(np.int64(0), "step")
        self.updates[count] = count + 1
        return T.cast(count, "float64")

    def __iter__(self) -> Iterator[tuple[Any, Variable, Any]]:
        """Each parameter with its gradient, and the rate in its dtype."""
        return ((p, g, _like(p, self.rate)) for p, g in zip(self.parameters, self.gradients))

    def decayed(self, p: Any, role: str, keep: Any, more: Variable) -> Variable:
        """The new value of some state for a parameter, which starts at zero. Each optimizer has roles of its own."""
        old = shared(np.zeros_like(p.get_value()), f"{p.name}.{role}", broadcastable=p.broadcastable)
        self.updates[old] = _like(p, keep) * old + more
        return self.updates[old]


def _is_given(decay: Any, what: str) -> bool:
    return isinstance(amount(decay, what), Variable) or decay > 0


def _as_scalar(number: Any, dtype: str) -> Variable:
    return T.cast(number, dtype) if isinstance(number, Variable) else T.constant(number, dtype=dtype)


def _like(p: Variable, number: Any) -> Variable:
    return _as_scalar(number, p.dtype)


@filter_traceback
def sgd(loss: Any, parameters: Sequence[Any], learning_rate: Any = 0.01, **options: Any) -> OrderedUpdates:
    step = _Step(loss, parameters, learning_rate, **options)
    return step.updates + {p: p - rate * g for p, g, rate in step}


@filter_traceback
def momentum(
    loss: Any, parameters: Sequence[Any], learning_rate: Any = 0.01, momentum: Any = 0.9, **options: Any
) -> OrderedUpdates:
    step, keep = _Step(loss, parameters, learning_rate, **options), fraction(momentum, "momentum")
    return {p: p - rate * step.decayed(p, "velocity", keep, g) for p, g, rate in step} + step.updates


@filter_traceback
def nesterov(
    loss: Any, parameters: Sequence[Any], learning_rate: Any = 0.01, momentum: Any = 0.9, **options: Any
) -> OrderedUpdates:
    step, keep = _Step(loss, parameters, learning_rate, **options), fraction(momentum, "momentum")
    moved = {p: p - rate * (g + _like(p, keep) * step.decayed(p, "impetus", keep, g)) for p, g, rate in step}
    return moved + step.updates


@filter_traceback
def adagrad(
    loss: Any, parameters: Sequence[Any], learning_rate: Any = 0.01, epsilon: float = 1e-10, **options: Any
) -> OrderedUpdates:
    step, epsilon = _Step(loss, parameters, learning_rate, **options), amount(epsilon, "epsilon")
    moved = {p: p - rate * g / (T.sqrt(step.decayed(p, "total", 1, T.sqr(g))) + epsilon) for p, g, rate in step}
    return moved + step.updates


@filter_traceback
def rmsprop(
    loss: Any,
    parameters: Sequence[Any],
    learning_rate: Any = 1e-3,
    rho: Any = 0.9,
    epsilon: float = 1e-8,
    **options: Any,
) -> OrderedUpdates:
    step, moved = _Step(loss, parameters, learning_rate, **options), {}
    rho, epsilon = fraction(rho, "rho"), amount(epsilon, "epsilon")
    for p, g, rate in step:
        squares = step.decayed(p, "power", rho, _like(p, 1 - rho) * T.sqr(g))
        moved[p] = p - rate * g / (T.sqrt(squares) + epsilon)
    return moved + step.updates


@filter_traceback
def adam(
    loss: Any,
    parameters: Sequence[Any],
    learning_rate: Any = 1e-3,
    beta1: Any = 0.9,
    beta2: Any = 0.999,
    epsilon: float = 1e-8,
    decoupled_decay: Any = 0,
    **options: Any,
) -> OrderedUpdates:
    """`decoupled_decay` shrinks the parameters directly, as AdamW does."""
    step, moved = _Step(loss, parameters, learning_rate, **options), {}
    beta1, beta2, epsilon = fraction(beta1, "beta1"), fraction(beta2, "beta2"), amount(epsilon, "epsilon")

    @cache
    def corrections(missed: Variable | None) -> tuple[Variable, Variable]:
        """Those for the start at zero go into two scalars, which leaves one root and one division an element."""
        count = step.taken + 1 if missed is None else step.taken + 1 - missed
        return 1 - beta1**count, T.sqrt(1 - beta2**count)

    @cache
    def scalars(dtype: str, ndim: int, missed: Variable | None) -> list[Variable]:
        """Parameters of one kind share them, which halves the graph of a deep model's updates."""
        first, second = corrections(missed)
        numbers = beta1, 1 - beta1, beta2, 1 - beta2, step.rate * second / first, epsilon * second
        typed = [_as_scalar(number, dtype) for number in numbers]
        return [T.shape_padleft(x, max(ndim - x.ndim, 0)) for x in typed]

    for p, g, rate in step:
        keep_mean, take_mean, keep_squares, take_squares, size, floor = scalars(p.dtype, p.ndim, step.missed.get(p))
        mean = step.decayed(p, "mean", keep_mean, take_mean * g)
        squares = step.decayed(p, "squares", keep_squares, take_squares * T.sqr(g))
        kept = p * (1 - rate * _like(p, decoupled_decay)) if _is_given(decoupled_decay, "decoupled_decay") else p
        moved[p] = kept - size * mean / (T.sqrt(squares) + floor)
    return moved + step.updates


def used_only_by(weights: Collection[Any], others: Collection[Any], updates: Mapping[Any, Any]) -> set[Any]:
    """These weights, and the optimizer's state that the `others` have no use for."""

    def used_by(start: Collection[Any], stop: set[Any]) -> set[Variable]:
        def sources(x: Variable) -> Sequence[Variable]:
            if x in stop:
                return ()
            return [T.as_tensor_variable(updates[x])] if x in updates else x.inputs

        return reachable(list(start), sources)

    if not weights:
        return set()
    theirs_alone = used_by(weights, set(others)) - used_by(others, set(weights)) - set(others)
    return {*weights, *(updates.keys() & theirs_alone)}


BY_NAME = {function.__name__: function for function in (sgd, momentum, nesterov, adagrad, rmsprop, adam)}

"""Batch normalisation."""

from __future__ import annotations

from typing import Any

from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.tensor import reductions
from symdl.tensor.constants import constant_value, normalize_axes
from symdl.tensor.conversion import as_tensor_variable
from symdl.tensor.elementwise import inv, maximum, sqrt, switch
from symdl.tensor.guards import one_of
from symdl.tensor.layout import addbroadcast, dimshuffle, extent, patternbroadcast, product, squeeze
from symdl.tensor.scalar_op import cast


def _axes(axes: Any, ndim: int) -> tuple[int, ...]:
    named = {"per-activation": [0], "spatial": [0, *range(2, ndim)]}
    given = named.get(axes) if isinstance(axes, str) else axes
    if given is None or not (found := normalize_axes(given, ndim)):
        raise user_error(ValueError, f"axes must be 'per-activation', 'spatial' or at least one axis, not {axes!r}")
    return found


def _aligned(x: Variable, axes: tuple[int, ...], *given: Any) -> list[Variable]:
    """Parameters that broadcast against `x`, from ones that either lack `axes` or have length 1 on them."""
    parameters = [as_tensor_variable(p) for p in given]
    kept = [n for n in range(x.ndim) if n not in axes]
    ranks = [p.ndim for p in parameters]
    if set(ranks) == {x.ndim}:
        return [addbroadcast(p, *axes) for p in parameters]
    if set(ranks) != {len(kept)}:
        raise user_error(ValueError, f"the parameters must all have {len(kept)} axes or all {x.ndim}, but have {ranks}")
    return [dimshuffle(p, ["x" if n in axes else kept.index(n) for n in range(x.ndim)]) for p in parameters]


def _inverse_deviation(variance: Variable, epsilon: Any) -> Variable:
    if (known := constant_value(epsilon)) is not None and known < 0:
        raise user_error(ValueError, f"epsilon cannot be negative, as {known} is")
    return inv(sqrt(variance + cast(epsilon, variance.dtype)))


@filter_traceback
def batch_normalization(inputs: Any, gamma: Any, beta: Any, mean: Any, std: Any, mode: str = "low_mem") -> Variable:
    """(inputs - mean) * gamma / std + beta. The two modes compile to the same code."""
    one_of(mode, ("low_mem", "high_mem"), "the mode")
    return (as_tensor_variable(inputs) - mean) * (as_tensor_variable(gamma) / std) + beta


@filter_traceback
def batch_normalization_train(
    inputs: Any,
    gamma: Any,
    beta: Any,
    axes: Any = "per-activation",
    epsilon: Any = 1e-4,
    running_average_factor: Any = 0.1,
    running_mean: Any = None,
    running_var: Any = None,
) -> tuple[Variable, ...]:
    """Normalises by the batch's own statistics.

    Gives the result, the mean, the inverse standard deviation, and the new running averages if the
    old ones are given. The running variance is the unbiased one, of which a single example tells nothing.
    """
    if (running_mean is None) != (running_var is None):
        raise user_error(ValueError, "give both running_mean and running_var, or neither")
    x = as_tensor_variable(inputs)
    axes = _axes(axes, x.ndim)
    averages = [] if running_var is None else [running_mean, running_var]
    scale, shift, *running = _aligned(x, axes, gamma, beta, *averages)
    mean, variance = reductions.mean(x, axes, keepdims=True), reductions.var(x, axes, keepdims=True)
    inverse = _inverse_deviation(variance, epsilon)
    count = cast(product(extent(x, n) for n in axes), variance.dtype)
    statistics = [mean, inverse]
    for old, new, fewest in zip(running, (mean, variance * (count / maximum(count - 1, 1))), (1, 2)):
        factor = cast(running_average_factor, new.dtype)
        moved = switch(count < fewest, old, old * (1 - factor) + new * factor)
        statistics.append(patternbroadcast(moved, old.broadcastable))
    if as_tensor_variable(gamma).ndim < x.ndim:
        statistics = [squeeze(statistic, axes) for statistic in statistics]
    return (x - mean) * (scale * inverse) + shift, *statistics


@filter_traceback
def batch_normalization_test(
    inputs: Any, gamma: Any, beta: Any, mean: Any, var: Any, axes: Any = "per-activation", epsilon: Any = 1e-4
) -> Variable:
    """Normalises by a given mean and variance."""
    x = as_tensor_variable(inputs)
    gamma, beta, mean, var = _aligned(x, _axes(axes, x.ndim), gamma, beta, mean, var)
    return (x - mean) * (gamma * _inverse_deviation(var, epsilon)) + beta

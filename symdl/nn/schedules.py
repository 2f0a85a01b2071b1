"""Learning rates that change. A schedule is a function of the number of steps taken, as a symbolic float64."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from symdl import tensor as T
from symdl.graph import Variable
from symdl.nn.choices import amount, positive

Schedule = Callable[[Variable], Any]  # those here are partials, so that a model that has one can be pickled


def exponential(rate: float, factor: float, every: int = 1) -> Schedule:
    """Multiplies the rate by `factor` after each `every` steps."""
    return partial(_exponential, amount(rate, "rate"), amount(factor, "factor"), positive(every, "every"))


def _exponential(rate: float, factor: float, every: int, step: Variable) -> Variable:
    return rate * factor ** (step // every)


def cosine(rate: float, steps: int, final: float = 0.0) -> Schedule:
    """Falls to `final` along half a cosine, and stays there."""
    return partial(_cosine, amount(rate, "rate"), positive(steps, "steps"), amount(final, "final"))


def _cosine(rate: float, steps: int, final: float, step: Variable) -> Variable:
    return final + (rate - final) * (1 + T.cos(math.pi * T.minimum(step / steps, 1))) / 2


def warm_up(rate: float | Schedule, steps: int) -> Schedule:
    """Scales a rate or a schedule by a ramp that reaches 1 at the step with this number."""
    return partial(_warm_up, rate if callable(rate) else amount(rate, "rate"), positive(steps, "steps"))


def _warm_up(rate: float | Schedule, steps: int, step: Variable) -> Variable:
    return (rate(step) if callable(rate) else rate) * T.minimum((step + 1) / steps, 1)

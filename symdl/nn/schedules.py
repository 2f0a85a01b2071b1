"""Learning rates that change. A schedule is a function of the number of steps taken, as a symbolic float64."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from symdl import Variable
from symdl import tensor as T
from symdl.nn.choices import positive

Schedule = Callable[[Variable], Any]


def exponential(rate: float, factor: float, every: int = 1) -> Schedule:
    """Multiplies the rate by `factor` after each `every` steps."""
    every = positive(every, "every")
    return lambda step: rate * factor ** (step // every)


def cosine(rate: float, steps: int, final: float = 0.0) -> Schedule:
    """Falls to `final` along half a cosine, and stays there."""
    steps = positive(steps, "steps")
    return lambda step: final + (rate - final) * (1 + T.cos(math.pi * T.minimum(step / steps, 1))) / 2


def warm_up(rate: float | Schedule, steps: int) -> Schedule:
    """Scales a rate or a schedule by a ramp that reaches 1 at the step with this number."""
    steps = positive(steps, "steps")
    return lambda step: (rate(step) if callable(rate) else rate) * T.minimum((step + 1) / steps, 1)

"""`verify_grad`, which tests a gradient against finite differences."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symdl import tensor as T
from symdl.compile.function import function
from symdl.errors import GradientError, filter_traceback, user_error
from symdl.graph import Variable
from symdl.transforms.gradient import grad


@filter_traceback
def verify_grad(
    fun: Callable[..., Variable],
    pt: Sequence[Any],
    n_tests: int = 2,
    rng: Any = None,
    eps: float | None = None,
    out_type: str | None = None,
    abs_tol: float | None = None,
    rel_tol: float | None = None,
    mode: str | None = None,
    cast_to_output_type: bool = False,
    no_debug_ref: bool = True,
) -> None:
    """Raises GradientError unless the gradient of `fun` at the point `pt` matches central differences.

    The result is projected on `n_tests` random directions. An element fails when both its absolute
    and its relative error exceed their tolerance.
    """
    point = [np.array(value) for value in pt]
    if any(value.dtype.kind != "f" for value in point):
        raise user_error(TypeError, "verify_grad needs a point of float32 or float64 arrays")
    inputs = [
        T.TensorType(value.dtype, [n == 1 for n in value.shape]).placeholder(f"input {k}")
        for k, value in enumerate(point)
    ]
    output = fun(*inputs)
    if not isinstance(output, Variable):
        raise user_error(TypeError, "verify_grad needs a function with one symbolic result")
    single = "float32" in {out_type, output.dtype, *(x.dtype for x in inputs)}
    eps = eps or (3e-3 if single else 1e-6)
    abs_tol, rel_tol = ((1e-2 if single else 1e-4) if tol is None else tol for tol in (abs_tol, rel_tol))
    weights = T.TensorType("float64", output.broadcastable).placeholder()
    cost = T.sum(weights * output)
    build = functools.partial(function, mode=mode, on_unused_input="ignore")
    measure = build([*inputs, weights], cost)
    differentiate = build([*inputs, weights], grad(cost, inputs, disconnected_inputs="ignore"))
    shape = build(inputs, output.shape)(*point)
    rng = rng or np.random.default_rng(0)
    for _ in range(n_tests):
        direction = rng.uniform(0.5, 1.5, size=tuple(shape))
        for k, (value, claimed) in enumerate(zip(point, differentiate(*point, direction))):
            for place in np.ndindex(value.shape):
                centre, samples = value[place], []
                for step in (eps, -eps):
                    value[place] = centre + step
                    samples.append((float(value[place]), float(measure(*point, direction))))
                value[place] = centre
                measured = (samples[0][1] - samples[1][1]) / (samples[0][0] - samples[1][0])
                error = abs(measured - claimed[place])
                if not (error <= abs_tol or error <= rel_tol * (abs(measured) + abs(claimed[place]))):
                    found = f"{claimed[place]:.6g}, but finite differences give {measured:.6g}"
                    raise user_error(GradientError, f"the gradient for input {k} at {place} is {found}")

"""Finite differences, and the check of an operation's derivatives against them."""

import numpy as np

import symdl
import symdl.tensor as T


def declared(values):
    return [T.TensorType(value.dtype, [n == 1 for n in value.shape])() for value in values]


def slope(function, values, directions):
    """The derivative along `directions`, by central differences."""
    ahead, behind = ([v if d is None else v + step * d for v, d in zip(values, directions)] for step in (1e-6, -1e-6))
    return (function(*ahead) - function(*behind)) / 2e-6


def slopes(function, at, step=1e-6):
    nudges = step * np.eye(at.size).reshape(-1, *at.shape)
    return np.reshape([(function(at + nudge) - function(at - nudge)) / (2 * step) for nudge in nudges], at.shape)


def check_derivatives(case):
    rng, values = np.random.default_rng(1), case.arguments
    inputs = declared(values)
    floats = [x for x in inputs if x.dtype == "float64"]
    weights = rng.uniform(0.5, 1.5, np.shape(case.reference(*values)))
    directions = [rng.uniform(-1, 1, value.shape) if value.dtype.kind == "f" else None for value in values]

    def along_directions(cost):
        gradients = T.grad(cost, floats, disconnected_inputs="ignore")
        assert [g.type for g in gradients] == [x.type for x in floats]
        return sum((g * d).sum() for g, d in zip(gradients, (d for d in directions if d is not None)))

    first = along_directions(T.sin(case.symbolic(*inputs) * weights / 8).sum())
    derivatives = symdl.function(inputs, [first, along_directions(first)], on_unused_input="ignore")
    wanted = [
        slope(lambda *v: np.sin(case.reference(*v) * weights / 8).sum(), values, directions),
        slope(lambda *v: derivatives(*v)[0], values, directions),
    ]
    np.testing.assert_allclose(derivatives(*values), wanted, rtol=1e-5, atol=1e-6)

"""A SymPy model and its gradient, compiled by symdl and by SymPy's `lambdify`."""

import numpy as np
import sympy as sp
from harness.report import heading, microseconds, row, times
from harness.timing import seconds

import symdl
import symdl.tensor as T

symbols = t, decay, frequency = sp.symbols("t decay frequency", real=True)
MODEL = sp.exp(-decay * t) * sp.sin(frequency * t) / sp.sqrt(1 + (decay * t) ** 2)


def main():
    print(heading("points", "symdl, us", "lambdify, us", "ratio"))
    expressions = [MODEL, MODEL.diff(decay), MODEL.diff(frequency)]
    for count in (1, 100, 1_000_000):
        variables = dict(zip(symbols, [T.dvector() if count > 1 else T.dscalar(), T.dscalar(), T.dscalar()]))
        ours = symdl.function(list(variables.values()), [symdl.from_sympy(y, variables) for y in expressions])
        theirs = sp.lambdify(symbols, expressions, "numpy" if count > 1 else "math", cse=True)
        arguments = np.linspace(0, 5, count) if count > 1 else 0.7, 0.3, 2.0
        np.testing.assert_allclose(ours(*arguments), theirs(*arguments), rtol=1e-9, atol=1e-14)
        own, other = (seconds(function, arguments) for function in (ours, theirs))
        row(f"{count:,}", microseconds(own), microseconds(other), times(other / own))


if __name__ == "__main__":
    main()

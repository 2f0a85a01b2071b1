"""Ways to keep a sample of a long test's cases in the quick run. CI runs them all."""

import pytest


def slow_except(cases, *quick):
    """For `parametrize`."""
    assert all(case in cases for case in quick)
    return [case if case in quick else pytest.param(case, marks=pytest.mark.slow) for case in cases]


def slow_if_compiled(test):
    """Runs a test in both modes, of which only the interpreter is quick."""
    modes = pytest.mark.parametrize("mode", slow_except(["FAST_RUN", "FAST_COMPILE"], "FAST_COMPILE"), indirect=True)
    return modes(pytest.mark.usefixtures("mode")(test))

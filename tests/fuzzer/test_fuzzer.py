"""A short, seeded run of the fuzzer."""

import pytest

import symdl
from tests.support.fuzzing.comparison import TALLY
from tests.support.slow import slow_except
from tools import fuzz

pytestmark = pytest.mark.simulated


@pytest.mark.parametrize("first", slow_except(range(0, 80 if symdl.config.device == "cpu" else 40, 10), 0))
def test_random_graphs_agree(first):
    assert list(fuzz.failures(range(first, first + 10), symdl.config.device)) == []


@pytest.mark.slow
@pytest.mark.cpu_only
@pytest.mark.skipif(not fuzz.HAS_PYTORCH, reason="needs PyTorch")
def test_few_calls_go_without_a_comparison():
    TALLY.clear()
    assert list(fuzz.failures(fuzz.interpreted(range(100, 200)))) == []
    assert TALLY["calls that agreed with PyTorch"] > 0.9 * 3 * 70
    excused = TALLY["results too ill-conditioned to compare with PyTorch"] + TALLY["states that the docs leave open"]
    assert excused < 0.05 * TALLY["results that agreed with PyTorch"]

"""A seeded minute of the fuzzer."""

import fuzz
import pytest

import symdl


@pytest.mark.parametrize("first", range(0, 280 if symdl.config.device == "cpu" else 40, 40))
def test_compiled_graphs_agree_with_numpy(first):
    assert list(fuzz.failures(range(first, first + 40))) == []


@pytest.mark.parametrize("seed", [pytest.param(837, id="GCC's crash"), pytest.param(1097, id="ragged lanes")])
def test_a_seed_that_once_failed(seed):
    """A change to the generator changes what a seed means."""
    fuzz.check_seed(seed)

"""A seeded minute of the fuzzer, and proof that it sees faults."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import fuzz
import pytest

import symdl
import symdl.tensor as T
from codegen import memory
from codegen.cpu import loops
from symdl.rewrite import add_node_rule

ON_CPU = symdl.config.device == "cpu"
on_cpu = pytest.mark.skipif(not ON_CPU, reason="plants a fault in the CPU's back end")


@pytest.mark.parametrize("first", range(0, 280 if ON_CPU else 40, 40))
def test_compiled_graphs_agree_with_numpy(first):
    assert list(fuzz.failures(range(first, first + 40))) == []


@pytest.mark.parametrize("seed", [pytest.param(837, id="GCC's crash"), pytest.param(1097, id="ragged lanes")])
def test_a_seed_that_once_failed(seed):
    """A change to the generator changes what a seed means."""
    fuzz.check_seed(seed)


@on_cpu
def test_no_sanitizer_objects():
    done = subprocess.run([sys.executable, Path(fuzz.__file__), "50300", "9", "sanitized"], capture_output=True)
    assert done.stdout.startswith(b"9 of 9 graphs agreed"), done.stderr.decode()[-3000:]


def first_failure(configure, tmp_path):
    configure(base_compiledir=str(tmp_path))  # what is planted must neither come from the cache nor stay there
    return next(fuzz.failures(range(200)))


@on_cpu
def test_it_finds_a_bad_rule(own_rules, configure, tmp_path):
    @add_node_rule
    def tanh_through_exp(y):
        """Right until exp overflows."""
        if y.owner.op.name == "tanh":
            grown = T.exp(2 * y.owner.inputs[0])
            return (grown - 1) / (grown + 1)

    assert "has [nan" in first_failure(configure, tmp_path)


@on_cpu
def test_it_finds_a_vector_tail_that_stops_short(monkeypatch, configure, tmp_path):
    whole = loops.For

    def short(*arguments, **options):
        loop = whole(*arguments, **options)
        return replace(loop, stop=loop.stop - 1) if loop.masked else loop

    monkeypatch.setattr(loops, "For", short)
    assert "AssertionError" in first_failure(configure, tmp_path)


@on_cpu
def test_it_finds_a_temporary_that_is_given_away_a_step_early(monkeypatch, configure, tmp_path):
    allocate = memory._allocate

    def hasty(births, deaths, *rest):
        return allocate(births, [*deaths[1:], []], *rest)

    monkeypatch.setattr(memory, "_allocate", hasty)
    assert "AssertionError" in first_failure(configure, tmp_path)

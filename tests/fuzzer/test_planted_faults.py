"""Proof that the fuzzer sees planted faults, and that sanitizers see none without them."""

import re
import subprocess
import sys
from dataclasses import replace

import pytest

import symdl
import symdl.tensor as T
from symdl.codegen.cpu import loops
from symdl.codegen.passes import memory
from symdl.control import state
from symdl.rewrite import add_node_rule
from tests.support.paths import ROOT
from tools import fuzz

pytestmark = [pytest.mark.slow, pytest.mark.cpu_only]
needs_pytorch = pytest.mark.skipif(not fuzz.HAS_PYTORCH, reason="needs PyTorch")


def test_no_sanitizer_objects():
    command = [sys.executable, "-m", "tools.fuzz", "50305", "5", "sanitized"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True)
    assert done.stdout.startswith(b"5 of 5 graphs agreed"), done.stderr.decode()[-3000:]


def first_failure(configure, tmp_path):
    configure(base_compiledir=str(tmp_path))  # what is planted must neither come from the cache nor stay there
    return next(fuzz.failures(fuzz.LARGE[:200]))


def test_it_finds_a_bad_rule(own_rules, configure, tmp_path):
    @add_node_rule
    def tanh_through_exp(y):
        """Right until exp overflows."""
        if y.owner.op.name == "tanh":
            grown = T.exp(2 * y.owner.inputs[0])
            return (grown - 1) / (grown + 1)

    assert "has [nan" in first_failure(configure, tmp_path)


def test_it_finds_a_vector_tail_that_stops_short(monkeypatch, configure, tmp_path):
    whole = loops.For

    def short(*arguments, **options):
        loop = whole(*arguments, **options)
        return replace(loop, stop=loop.stop - 1) if loop.masked else loop

    monkeypatch.setattr(loops, "For", short)
    assert "AssertionError" in first_failure(configure, tmp_path)


def test_it_finds_a_temporary_that_is_given_away_a_step_early(monkeypatch, configure, tmp_path):
    allocate = memory._allocate

    def hasty(births, deaths, *rest):
        return allocate(births, [*deaths[1:], []], *rest)

    monkeypatch.setattr(memory, "_allocate", hasty)
    assert "AssertionError" in first_failure(configure, tmp_path)


def failure_from(monkeypatch):
    """The first one, of a seed that passes without what has been planted."""
    failure = next(fuzz.failures(fuzz.interpreted(range(500))))
    monkeypatch.undo()
    fuzz.check_seed(int(re.search(r"\d+", failure)[0]))
    return failure


@needs_pytorch
def test_it_finds_a_derivative_that_is_wrong_by_a_millionth(monkeypatch):
    monkeypatch.setitem(vars(T.tanh), "derivative", lambda x, y: 1.000001 * (1 - y * y))
    assert "for PyTorch's" in failure_from(monkeypatch)


@needs_pytorch
def test_it_finds_a_gradient_that_is_truncated_a_step_late(monkeypatch):
    scan = symdl.scan

    def late(*arguments, truncate_gradient=-1, **options):
        return scan(*arguments, truncate_gradient=truncate_gradient + (truncate_gradient > 0), **options)

    monkeypatch.setattr(symdl, "scan", late)
    assert "for PyTorch's" in failure_from(monkeypatch)


@needs_pytorch
def test_it_finds_state_that_moves_in_a_branch_that_is_not_taken(monkeypatch):
    monkeypatch.setattr(state, "within", lambda branches, new, old: new)
    assert "for PyTorch's" in failure_from(monkeypatch)


@needs_pytorch
def test_it_finds_state_that_moves_for_a_shape(monkeypatch):
    monkeypatch.setattr(state, "is_opaque", lambda x: True)
    assert "for PyTorch's" in failure_from(monkeypatch)

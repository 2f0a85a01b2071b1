"""The code for ARM's NEON, cross-compiled and emulated, held to the checks that this machine's own code passes."""

import random
from importlib import import_module

import numpy as np
import pytest
from harness.jobs import JOBS
from harness.width_jobs import WIDTH_JOBS

import symdl
import symdl.tensor as T
from tests.support.arm.emulation import CROSS_COMPILER, EMULATOR, EmulatedFunction
from tests.support.back_end_checks import check_against_interpreter, check_products, check_special_values
from tests.support.fuzzing.comparison import check_random_graph
from tests.support.needs import needs
from tools.ulp_sweep import too_large, worst_errors

pytestmark = [pytest.mark.slow, needs(CROSS_COMPILER), needs(EMULATOR)]

SMALL_JOBS = {
    "cnn": {"batch": 5, "side": 13, "channels": (3, 9, 17), "widths": (19, 7)},
    "residual": {"batch": 3, "side": 9, "channels": (3, 5, 11), "dtype": "float64"},
    "lstm": {"steps": 7, "batch": 5, "features": 9, "units": 19},
    "gru-lm": {"steps": 5, "batch": 3, "words": 23, "features": 7, "units": 9, "dtype": "float64"},
}


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    EmulatedFunction.build_host(tmp_path_factory.mktemp("arm"))


@pytest.fixture(autouse=True)
def on_arm(host, configure, monkeypatch):
    monkeypatch.setattr("symdl.compile.targets.supported_instruction_sets", lambda: ["neon"])
    monkeypatch.setattr(import_module("symdl.compile.function"), "_fastest_class", lambda compiler: EmulatedFunction)
    configure(simd="neon", threads=3, device="cpu", mode="FAST_RUN")


def test_the_routines_are_neon():
    x, value = T.fmatrix(), np.eye(32, dtype="float32")
    f = symdl.function([x], T.dot(x, x))
    np.testing.assert_array_equal(f(value), value)
    assert isinstance(f, EmulatedFunction)
    assert "fmla" in f.source()


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs(seed):
    check_random_graph(random.Random(seed), calls=2)


@pytest.mark.parametrize("extents", [(67, 45, 131), (7, 2101, 18)])
def test_products(extents):
    check_products(*extents)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_vector_math_functions(dtype):
    assert not too_large(dtype, worst_errors(dtype, ["neon"], count=20_000, judged=60))
    check_special_values(dtype)


@pytest.mark.parametrize("name", SMALL_JOBS)
def test_training_with_convolutions_and_loops(name, configure):
    job = (JOBS | WIDTH_JOBS)[name][0](np.random.default_rng(0), **SMALL_JOBS[name])
    check_against_interpreter(job, configure)

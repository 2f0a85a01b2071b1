"""Runs the tests on the simulated GPU, and checks what works, or fails clearly, with no GPU at all."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import symdl
import symdl.tensor as T
from tests.support.cudasim.build import environment, what_is_missing

TESTS = Path(__file__).parents[1]
needs_simulator = pytest.mark.skipif(what_is_missing() is not None, reason=str(what_is_missing()))


@pytest.mark.slow
@needs_simulator
@pytest.mark.parametrize(
    "selection",
    [
        "gpu",
        "tensor/test_operations.py rewrite/test_stability.py",
        "fuzzer/test_fuzzer.py control/test_control.py -k 'not few_calls'",  # which needs the CPU
        "inspecting/test_profiling.py inspecting/test_debug_mode.py",
        "control/test_loop_growth.py control/test_common_work.py -k 'in_place or truncated or other_branch or skipped'",
        "tensor/test_convolution.py tensor/test_pooling.py",
        "random_streams/test_random_streams.py transforms/test_user_ops.py tensor/test_fft.py",
        "compile/test_function.py transforms/test_gradient.py rewrite/test_optimizer.py",
        "analysis/test_bad_input.py graph/test_types.py",
        "examples/test_examples.py -k 'not generalises'",  # those take minutes there
        "examples/test_sequence_examples.py -k 'agrees and not attention and not ctc'",
    ],
)
def test_on_the_simulated_gpu(selection):
    command = [
        TESTS / "support/cudasim/run",
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "--tb=short",
    ]
    flags = os.environ | {"SYMDL_TEST_FLAGS": "device=cuda", "PYTEST_ADDOPTS": ""}
    done = subprocess.run([*command, *shlex.split(selection)], cwd=TESTS, env=flags, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    assert re.match(r"\d+ passed(?!.*skipped)", done.stdout.splitlines()[-1]), done.stdout[-2000:]


def test_the_cuda_source_can_be_read_without_a_gpu():
    x = T.fmatrix()
    f = symdl.function([x], T.nnet.softmax(x), device="cuda")
    assert "__global__" in f.source()
    assert "reduce_group<32>" in f.source(np.zeros((5000, 100), "float32"))


def error_of_a_call(variables, prelude=""):
    script = prelude + "import symdl; print(symdl.function([], symdl.tensor.constant(1), device='cuda')())"
    done = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("", 1)
    assert len(done.stderr.splitlines()) < 10
    return done.stderr


def test_without_pycuda_the_error_says_what_to_install():
    assert 'pip install ".[cuda]"' in error_of_a_call(os.environ, "import sys; sys.modules['pycuda'] = None; ")


@pytest.mark.slow
@needs_simulator
def test_without_a_driver_or_a_device_the_error_says_so():
    assert "nvidia-smi" in error_of_a_call(environment() | {"CUDASIM_NO_DEVICE": "1"})
    if not Path("/proc/driver/nvidia").exists():
        assert "no NVIDIA driver" in error_of_a_call(environment() | {"LD_PRELOAD": ""})

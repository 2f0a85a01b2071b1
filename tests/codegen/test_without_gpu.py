"""What works, or fails clearly, with no GPU at all."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import symdl
import symdl.tensor as T
from tests.support.cudasim.build import environment
from tests.support.needs import needs_simulator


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

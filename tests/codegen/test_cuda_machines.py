"""Other people's drivers, GPUs and NVIDIA wheels. The driver is simulated; the bindings and NVRTC are real."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.cudasim.build import environment
from tests.support.needs import needs_simulator

pytestmark = [pytest.mark.slow, needs_simulator]

TRAINING = """\
import ctypes, numpy as np, symdl, symdl.tensor as T
x, w = T.dmatrix(), symdl.shared(np.linspace(-1, 1, 60).reshape(20, 3))
cost = -T.log(T.nnet.softmax(x @ w)[:, 0]).mean()
start, batch, costs = w.get_value(), np.linspace(0, 1, 6000).reshape(300, 20), []
for options in ({"device": "cuda"}, {"mode": "FAST_COMPILE"}):
    w.set_value(start)
    step = symdl.function([x], cost, updates={w: w - T.grad(cost, w) / 9}, **options)
    try:
        costs.append([step(batch) for _ in range(4)])
    except (RuntimeError, MemoryError) as error:
        print("MemoryError" if isinstance(error, MemoryError) else "RuntimeError", error)
        raise SystemExit
print(np.allclose(*costs), ctypes.CDLL("libcuda.so.1").sim_counter(b"graph launches"))
"""
DOCTOR = "import sys, symdl.__main__ as m; sys.argv[1:] = ['doctor']; m.main()"


def machine(series, **settings):
    return environment(series) | {f"CUDASIM_{name}": str(value) for name, value in settings.items()}


def output_of(script, variables):
    done = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, text=True)
    assert (done.stderr, done.returncode) == ("", 0)
    return done.stdout


@pytest.mark.parametrize(
    ("series", "driver", "capability"),
    [("12", 12000, 61), ("12", 13000, 70), ("13", 13000, 75), ("12", 13050, 107), ("13", 14000, 150)],
    ids=["GTX 1080", "V100", "T4", "PTX of 12", "PTX of 13"],
)
def test_a_model_trains_with_graphs(series, driver, capability):
    assert output_of(TRAINING, machine(series, DRIVER=driver, CAPABILITY=capability)) == "True 3\n"


@pytest.mark.parametrize(
    ("series", "driver", "capability", "message"),
    [
        ("13", 12080, 80, r'driver is for CUDA 12\.8.*"\.\[cuda12\]"'),
        ("13", 13000, 70, r'NVRTC 13.* sm_70.*"\.\[cuda12\]"'),
        ("12", 11080, 80, r"driver is for CUDA 11\.8.*version 525"),
        ("12", 12000, 37, "sm_37.*device=cpu"),
        ("13", 13000, 150, "too old to read its PTX"),
    ],
)
def test_a_mismatch_says_what_to_install(series, driver, capability, message):
    said = output_of(TRAINING, machine(series, DRIVER=driver, CAPABILITY=capability))
    assert re.match(f"RuntimeError .*{message}", said, re.DOTALL), said


@pytest.mark.parametrize(
    ("function", "code", "error"),
    [
        ("cuDevicePrimaryCtxRetain", 46, "RuntimeError"),
        ("cuDevicePrimaryCtxRetain", 2, "MemoryError"),
        ("cuModuleLoadDataEx", 200, "RuntimeError"),
        ("cuModuleLoadDataEx", 2, "MemoryError"),
        ("cuLaunchKernel", 719, "RuntimeError"),
        ("cuGraphInstantiateWithFlags", 2, "MemoryError"),
    ],
)
def test_the_drivers_refusals_are_the_documented_errors(function, code, error):
    assert output_of(TRAINING, machine("13", **{f"FAIL_{function}": code})).startswith(error)


@pytest.mark.parametrize(
    ("settings", "finding"),
    [
        ({"CAPABILITY": 150}, r"\(compute_\d+\), with cuBLAS, NVRTC 13"),
        ({"CAPABILITY": 70}, r"\[cuda12\]"),
        ({"FAIL_cuModuleLoadDataEx": 200}, "cuda0 cannot be used"),
    ],
)
def test_the_doctor_reports_the_gpu_and_goes_on(settings, finding):
    assert re.search(f"{finding}.*cache", output_of(DOCTOR, machine("13", **settings)), re.DOTALL)


@pytest.mark.parametrize(("own", "other"), [("12", "13"), ("13", "12")])
def test_nvrtc_is_of_the_bindings_series_even_if_the_other_was_loaded_first(own, other):
    script = f"""\
import ctypes
ctypes.CDLL({environment(other)["CUDASIM_NVRTC"]!r}, ctypes.RTLD_GLOBAL)
from symdl.codegen.cuda.nvrtc import compile_module, nvrtc_version
print(nvrtc_version()[0], compile_module("__global__ void kernel() {{}}", "sm_80")[0][1:4])
"""
    assert output_of(script, environment(own) | {"LD_PRELOAD": ""}) == f"{own} b'ELF'\n"


def test_ptx_keeps_the_driver_from_fusing_what_the_generator_did_not():
    script = """\
import symdl, symdl.tensor as T
from symdl.codegen.cuda.nvrtc import compile_module
x, y = T.fvector(), T.fvector()
ptx, _ = compile_module(symdl.function([x, y], x * y + x, device="cuda").source(), "compute_90")
print(ptx.endswith(b"\\0"), *set(ptx.decode().split()))
"""
    is_terminated, *words = output_of(script, environment() | {"LD_PRELOAD": ""}).split()
    arithmetic = {word for word in words if re.fullmatch(r"(mul|add|fma).*f32", word)}
    assert (is_terminated, arithmetic) == ("True", {"mul.rn.f32", "add.rn.f32"})  # a stated rounding is never fused


def test_every_skeleton_compiles_for_pascal_and_volta():
    script = """\
import symdl, symdl.tensor as T
from symdl.codegen.cuda.nvrtc import compile_module
import numpy as np
x, y, rows = T.fmatrix(), T.fmatrix(), T.lvector()
outputs = [T.nnet.softmax(x), x.cumsum(1), y.T + 1, x @ x[:, :9], T.inc_subtensor(x[rows], 1), T.erf(x)]
values = np.zeros((600, 600), "float32"), np.zeros((300, 500), "float32"), [1, 1]
source = symdl.function([x, y, rows], outputs, device="cuda").source(*values)
skeletons = "reduce_group", "scan_rows", "scatter_in_order", "transposed_tiles", "tiled_product"
print(*(name in source for name in skeletons))
print(*(compile_module(source, name)[0][1:4].decode() for name in ["sm_61", "sm_70"]))
"""
    assert output_of(script, environment("12") | {"LD_PRELOAD": ""}) == "True True True True True\nELF ELF\n"


def test_tiles_and_the_cache_follow_the_device(tmp_path):
    script = """\
import hashlib, numpy as np, symdl, symdl.tensor as T
x, y = T.dmatrix(), T.dmatrix()
f = symdl.function([x, y], [x @ y, y.sum()], device="cuda")
product, total = f(np.ones((24, 3000)), np.ones((3000, 70)))
assert (product == 3000).all() and total == 210_000
print(hashlib.sha256(f.source().encode()).hexdigest())
"""
    cache = {"SYMDL_FLAGS": f"{os.environ['SYMDL_FLAGS']},base_compiledir={tmp_path}"}
    devices = [{}, {"MULTIPROCESSORS": 6}, {"MULTIPROCESSORS": 6, "RESIDENT_THREADS": 1024}, {"FLOAT64_SLOWDOWN": 64}]
    assert len({output_of(script, machine("13", **settings) | cache) for settings in devices}) == 4

"""The simulated device catches planted faults. A fault breaks the context, so each runs in a new process."""

import subprocess
import sys

import pytest

SCRIPT = """\
import ctypes, numpy as np
from symdl.codegen.cuda.device import open_device, checked
from symdl.codegen.cuda.nvrtc import compile_module
device = open_device(0).__enter__()
driver, cuda = device.driver, device.bindings
source = 'extern "C" __global__ void kernel(int *x) {{ int t = threadIdx.x; {body} }}'
module = driver.module_from_buffer(compile_module(source, "sm_90")[0])
host = np.arange(64, dtype="int32")
memory = driver.mem_alloc(host.nbytes)
def launch(pointer=memory, grid=(1, 1), block=(64, 1, 1)):
    module.get_function("kernel")(pointer, grid=grid, block=block)
    return driver.from_device(memory, 64, "int32")
def capture():
    checked(cuda.cuStreamBeginCapture(device.stream.handle, cuda.CUstreamCaptureMode(1)))
try:
    {action}
except driver.Error as error:
    print(error)
import os, sys; sys.stdout.flush(); os._exit(0)
"""

pytestmark = pytest.mark.usefixtures("simulator")


def run(body, action):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT.format(body=body, action=action)], capture_output=True, text=True
    )
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    ("body", "action", "report"),
    [
        ("x[t + 1] = 0;", "launch()", "access outside device memory in kernel, block 0, thread 63"),
        ("x[t] = x[t - 1];", "launch()", "access outside device memory"),
        (
            "__shared__ int s[64]; s[t + 1] = 1; __syncthreads(); x[t] = s[t];",
            "launch()",
            "outside a local or shared array",
        ),
        ("struct alignas(16) P { int e[4]; }; if (!t) *(P *)(x + 1) = *(P *)(x + 8);", "launch()", "misaligned"),
        ("x[t] = 0;", "launch(np.uint64(host.ctypes.data))", "access outside device memory"),
        ("if (t % 32) x[t] = __shfl_sync(~0u, t, 1); else __syncthreads();", "launch()", "deadlock"),
        ("", "launch(block=(1025, 1, 1))", "launch limits"),
        ("", "launch(grid=(1, 65536))", "launch limits"),
        ("", "launch(np.int32(0))", "parameters do not match"),
        ("", "driver.memcpy_htod(host.ctypes.data, host)", "wrong kind of memory"),
        ("", "driver.memcpy_htod_async(memory, host, device.stream)", "wrong kind of memory"),
        ("", "capture(); driver.mem_alloc(8)", "during capture"),
        ("", "capture(); device.stream.synchronize()", "during capture"),
        ("", "print(set(launch().tolist()))", "{-1}"),
        ("__shared__ int s[64]; s[t / 2] = 5; x[t] = s[t];", "print(launch()[63])", "-1"),
    ],
)
def test_planted_fault_is_reported(body, action, report):
    assert report in run(body, action)


@pytest.mark.parametrize(("barrier", "verdicts"), [("", "[True, False]"), ("__syncthreads();", "[True, True]")])
def test_a_missing_barrier_shows_in_one_of_the_two_orders(barrier, verdicts):
    body = f"__shared__ int s; if (t == 0) s = 7; {barrier} x[t] = s;"
    action = 'print([(ctypes.CDLL("libcuda.so.1").sim_set_order(n), set(launch().tolist()) == {7})[1] for n in (0, 1)])'
    assert run(body, action).strip() == verdicts

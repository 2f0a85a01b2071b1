"""Tests that need a device, real or simulated. They run only with SYMDL_TEST_FLAGS=device=cuda."""

import ctypes
import os

import pytest

import symdl
from symdl.codegen.cuda.device import open_device

collect_ignore_glob = ["*.py"] if symdl.config.device == "cpu" else []


def pytest_itemcollected(item):
    item.add_marker("simulated")


@pytest.fixture
def early_cublas(monkeypatch):
    """Sends products to cuBLAS from a size that the simulated device does quickly."""
    monkeypatch.setattr("symdl.codegen.cuda.products._LIBRARY_TERMS", 1 << 24)


@pytest.fixture
def simulator():
    if "CUDASIM_HEADER" not in os.environ:
        pytest.skip("reads the simulated device's counters")
    library = ctypes.CDLL("libcuda.so.1")
    library.sim_counter.restype = ctypes.c_long
    return library


@pytest.fixture
def counted(simulator):
    """Gives what the simulated device did during a call."""
    events = ["allocations", "pinned allocations", "submissions", "graph launches", "graphs made", "kernels"]
    events += ["bytes uploaded", "bytes downloaded", "bytes copied", "cublas products", "tf32 products"]

    def during(action):
        open_device(0).finish()
        before = {event: simulator.sim_counter(event.encode()) for event in events}
        action()
        open_device(0).finish()
        return {event: simulator.sim_counter(event.encode()) - count for event, count in before.items()}

    return during


@pytest.fixture(params=[0, 1], ids=["forwards", "backwards"])
def either_order(request):
    """On the simulated device, runs warps and blocks in one order and then in the other."""
    library = ctypes.CDLL("libcuda.so.1") if "CUDASIM_HEADER" in os.environ else None
    if library:
        library.sim_set_order(request.param)
    yield
    if library:
        library.sim_set_order(-1)

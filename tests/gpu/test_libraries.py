"""What the driver and NCCL do when things go wrong."""

import ctypes
import multiprocessing
import threading

import numpy as np
import pytest

import symdl
from symdl.codegen.cuda.device import open_device
from symdl.codegen.cuda.installation import DeviceError
from symdl.codegen.cuda.nccl import Communicator, new_identity


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_child_of_a_fork_is_told_to_use_spawn_even_if_a_thread_held_the_device():
    w, forked = symdl.shared(np.zeros(3)), threading.Barrier(2)
    f = symdl.function([], updates={w: w + 1})
    f()

    def hold():
        with open_device(0):
            forked.wait(), forked.wait()

    def use():
        for action in (f, w.get_value, lambda: open_device(1).upload(np.ones(3))):
            with pytest.raises(DeviceError, match="spawn"):
                action()

    threading.Thread(target=hold).start()
    child = multiprocessing.get_context("fork").Process(target=use)
    forked.wait(), child.start(), forked.wait(), child.join(20), child.kill()
    f()
    assert (child.exitcode, w.get_value()[0]) == (0, 2)


def test_a_fault_in_the_network_ends_a_collective(simulator):
    device, network = open_device(0), ctypes.CDLL("libnccl.so.2")
    nccl, given = Communicator(device, new_identity(), 0, 1), device.upload(np.arange(3.0))
    assert nccl.all_reduce(given, "sum").get().tolist() == [0, 1, 2]
    network.sim_cut_network(1)
    with pytest.raises(DeviceError, match="the network is down"):
        nccl.all_reduce(given, "sum")
    network.sim_cut_network(0)
    with pytest.raises(DeviceError, match="ncclBroadcast failed"):
        nccl.broadcast(given, 0)
    assert given.copy().get().tolist() == [0, 1, 2]

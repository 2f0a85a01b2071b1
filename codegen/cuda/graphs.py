"""Puts a command list on a stream, or captures it as a CUDA graph in which independent launches overlap."""

from __future__ import annotations

import gc
import struct
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from typing import Any

from symdl.codegen.cuda.cublas import blas_of
from symdl.codegen.cuda.device import Device, Resource, checked
from symdl.codegen.cuda.installation import DeviceError, series
from symdl.cuda_kernels import BLOCK

_SET_DEPENDENCIES = 1


class Launcher:
    """What a generated command list calls. With no stream, it only prepares cuBLAS."""

    def __init__(self, device: Device, module: Any, stream: Any, tf32: bool) -> None:
        self.device, self.module, self.stream, self.tf32 = device, module, stream, tf32

    def touching(self, reads: Sequence[str], writes: Sequence[str]) -> None:
        """Names the regions of memory that the next work uses."""

    def kernel(self, name: str, blocks: int, words: Sequence[int]) -> None:
        if self.stream is not None:
            # The public call would inspect each argument; this one takes them packed.
            packed = struct.pack(f"{len(words)}q", *words)
            self.module.get_function(name)._launch_kernel((blocks, 1, 1), (BLOCK, 1, 1), packed, 0, self.stream)

    def gemm(self, *arguments: Any) -> None:
        blas_of(self.device).gemm(self.stream and self.stream.handle, self.tf32, *arguments)


@dataclass(eq=False)
class _Command:
    number: int
    before: int = 0  # a bit for each command that it follows, however indirectly
    ends: Sequence[Any] = ()  # its last nodes

    def follows(self, other: _Command) -> bool:
        return bool(self.before >> other.number & 1)


class _Recorder(Launcher):
    """Makes each command wait only for earlier ones that it has a region in common with.

    It keeps only the commands that may still be waited for, or a long loop would fill the memory with their bits.
    """

    def __init__(self, device: Device, module: Any, tf32: bool) -> None:
        super().__init__(device, module, device.capture_stream, tf32)
        self._last = _Command(0)
        self._writer: dict[str, _Command] = {}
        self._readers: dict[str, list[_Command]] = defaultdict(list)

    def touching(self, reads: Sequence[str], writes: Sequence[str]) -> None:
        cuda, handle = self.device.bindings, self.stream.handle
        if self._last.number:
            self._last.ends = checked(cuda.cuStreamGetCaptureInfo(handle))[3]
        earlier = {self._writer[region] for region in (*reads, *writes) if region in self._writer}
        earlier.update(reader for region in writes for reader in self._readers.pop(region, ()))
        command = self._last = _Command(self._last.number + 1)
        nodes = dict[int, Any]()
        for other in sorted(earlier, key=lambda other: -other.number):
            if not command.follows(other):
                command.before |= other.before | 1 << other.number
                nodes |= {int(node): node for node in other.ends}
        self._writer |= dict.fromkeys(writes, command)
        for region in reads:
            self._readers[region] = [*filterfalse(command.follows, self._readers[region]), command]
        edges = ([*nodes.values()], None) if series() >= 13 else ([*nodes.values()],)  # CUDA 13 added data on edges
        checked(cuda.cuStreamUpdateCaptureDependencies(handle, *edges, len(nodes), _SET_DEPENDENCIES))


def capture(device: Device, module: Any, tf32: bool, enqueue: Callable[[Launcher], None]) -> Resource | None:
    """None if something else in the process spoils the capture. Nothing has run then."""
    cuda, handle, collects = device.bindings, device.capture_stream.handle, gc.isenabled()
    checked(cuda.cuStreamBeginCapture(handle, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))
    gc.disable()  # another library's garbage might free device memory
    try:
        enqueue(_Recorder(device, module, tf32))
        is_whole = True
    except (DeviceError, MemoryError, device.driver.Error):  # a true fault comes again in the direct launch
        is_whole = False
    finally:
        status, graph = cuda.cuStreamEndCapture(handle)
        if collects:
            gc.enable()
    if status != 0:
        return None
    try:
        ready = checked(cuda.cuGraphInstantiate(graph, 0)) if is_whole else None
        return None if ready is None else Resource(device, ready, cuda.cuGraphExecDestroy)
    finally:
        cuda.cuGraphDestroy(graph)

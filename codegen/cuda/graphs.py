"""Puts a stretch of work on a stream, or captures it as a CUDA graph in which independent launches overlap."""

from __future__ import annotations

import gc
import struct
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from codegen.cuda.device import Device, DeviceError, Resource, checked
from codegen.cuda.libraries import blas_of
from cuda_kernels import BLOCK

_SET_DEPENDENCIES = 1


class Launcher:
    """What a generated stretch calls. With no stream, it only prepares cuBLAS."""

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


class _Recorder(Launcher):
    """Makes each piece of work wait only for earlier ones that it has a region in common with."""

    def __init__(self, device: Device, module: Any, tf32: bool) -> None:
        super().__init__(device, module, device.capture_stream, tf32)
        self._ends: list[list[Any]] = []  # the last nodes of each piece
        self._before: list[int] = []  # for each piece, a bit for each that it follows, however indirectly
        self._writer: dict[str, int] = {}
        self._readers: dict[str, list[int]] = defaultdict(list)

    def touching(self, reads: Sequence[str], writes: Sequence[str]) -> None:
        cuda, handle, piece = self.device.bindings, self.stream.handle, len(self._before)
        if piece:
            self._ends.append(checked(cuda.cuStreamGetCaptureInfo(handle))[3])
        earlier = {self._writer[region] for region in (*reads, *writes) if region in self._writer}
        earlier.update(reader for region in writes for reader in self._readers.pop(region, ()))
        before, nodes = 0, dict[int, Any]()
        for other in sorted(earlier, reverse=True):
            if not before >> other & 1:
                before |= self._before[other] | 1 << other
                nodes |= {int(node): node for node in self._ends[other]}
        self._before.append(before)
        self._writer |= dict.fromkeys(writes, piece)
        for region in reads:
            self._readers[region].append(piece)
        checked(cuda.cuStreamUpdateCaptureDependencies(handle, [*nodes.values()], None, len(nodes), _SET_DEPENDENCIES))


def capture(device: Device, module: Any, tf32: bool, enqueue: Callable[[Launcher], None]) -> Resource | None:
    """None if something else in the process spoils the capture. Nothing has run then."""
    cuda, handle, collects = device.bindings, device.capture_stream.handle, gc.isenabled()
    checked(cuda.cuStreamBeginCapture(handle, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))
    gc.disable()  # another library's garbage might free device memory
    try:
        enqueue(_Recorder(device, module, tf32))
        is_whole = True
    except (DeviceError, device.driver.Error):  # a true fault comes again in the direct launch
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

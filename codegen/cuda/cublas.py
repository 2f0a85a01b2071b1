"""cuBLAS, which multiplies large matrices."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

from symdl.codegen.cuda.device import Device, out_of_memory
from symdl.codegen.cuda.installation import DeviceError, installing, library, series

_WORKSPACE_BYTES = 32 << 20  # what cuBLAS's manual advises for Hopper, and more than it does for the others
_DEFAULT_MATH, _TF32_MATH = 0, 3
_GEMM_TYPES = {"float32": ("S", ctypes.c_float), "float64": ("D", ctypes.c_double)}
_NOT_INITIALIZED, _ALLOC_FAILED, _ARCH_MISMATCH = 1, 3, 8


class Blas:
    """A handle with a workspace of its own, so that its calls allocate nothing and can be captured."""

    def __init__(self, device: Device) -> None:
        self.library, self.handle = library("cublas"), ctypes.c_void_p()
        self._memory = device.allocate(_WORKSPACE_BYTES)
        self.workspace = ctypes.c_void_p(int(self._memory.held)), ctypes.c_size_t(_WORKSPACE_BYTES)
        self.call("cublasCreate_v2", ctypes.byref(self.handle))

    def call(self, name: str, *arguments: Any) -> None:
        status = getattr(self.library, name)(*arguments)
        if status == _ALLOC_FAILED:
            raise out_of_memory(f"the GPU is out of memory: {name} failed")
        if status in (_NOT_INITIALIZED, _ARCH_MISMATCH):
            advice = f"Check that the GPU has free memory, and run {installing(f'cuda{series()}')}."
            raise DeviceError(f"cuBLAS cannot start on this GPU: {name} failed with status {status}.\n  {advice}")
        if status:
            raise DeviceError(f"{name} failed with status {status}")

    def gemm(
        self,
        stream: int | None,
        tf32: bool,
        dtype: str,
        batches: int,
        rows: int,
        columns: int,
        depth: int,
        *matrices: int,
    ) -> None:
        """out = left @ right, row-major. For each operand `matrices` has: transposed, address, lead, batch stride."""
        if stream is None:  # a dry run, for which the handle was enough
            return
        left, right, out = matrices[:4], matrices[4:8], matrices[8]
        pointer, wide = ctypes.c_void_p, ctypes.c_int64
        self.call("cublasSetStream_v2", self.handle, pointer(stream))  # which resets the workspace
        self.call("cublasSetWorkspace_v2", self.handle, *self.workspace)
        self.call("cublasSetMathMode", self.handle, _TF32_MATH if tf32 else _DEFAULT_MATH)
        letter, real = _GEMM_TYPES[dtype]

        def matrix(address: int, lead: int, between: int) -> list[Any]:
            return [pointer(address), wide(lead)] if batches == 1 else [pointer(address), wide(lead), wide(between)]

        # cuBLAS is column-major, so it computes the transpose: right's transpose times left's.
        arguments = [self.handle, right[0], left[0], wide(columns), wide(rows), wide(depth)]
        arguments += [ctypes.byref(real(1)), *matrix(*right[1:]), *matrix(*left[1:])]
        arguments += [ctypes.byref(real(0)), *matrix(out, max(columns, 1), rows * columns)]
        if batches == 1:
            self.call(f"cublas{letter}gemm_v2_64", *arguments)
        else:
            self.call(f"cublas{letter}gemmStridedBatched_64", *arguments, wide(batches))


@cache
def blas_of(device: Device) -> Blas:
    return Blas(device)

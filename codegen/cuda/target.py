"""What the generator knows of a GPU."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial

from symdl.codegen.cache import KernelCache
from symdl.codegen.target import BackEnd


@dataclass(frozen=True)
class Gpu:
    """Until a call has opened the device, its properties are taken to be an H100's."""

    # No code depends on these two, so they stay out of the cache's key.
    number: int = field(default=0, repr=False)
    tf32: bool = field(default=False, repr=False)

    capability: int = 90  # ten times the compute capability
    multiprocessors: int = 132
    resident_threads: int = 2048  # of one multiprocessor
    registers: int = 64 << 10  # of one multiprocessor
    shared_bytes: int = 48 << 10  # that one block may declare
    float64_slowdown: int = 2  # of a multiply-add, against float32

    language = "CUDA"
    layout_lanes = 1

    @property
    def device(self) -> str:
        return f"cuda{self.number}"

    def back_end(self, arguments: int, cache: KernelCache | None, is_draft: bool) -> BackEnd:
        from symdl.codegen.cuda.routine import render
        from symdl.codegen.cuda.schedule import Scheduler

        return BackEnd(Scheduler(self, arguments).schedule, partial(render, arguments=arguments))

"""Measures what this machine can do on all its cores, and so the least time that a job can take."""

import ctypes
import mmap
import os
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from symdl.codegen.cpu.target import INSTRUCTION_SETS, available_threads, supported_instruction_sets
from symdl.codegen.cpu.toolchain import Compiler

TRIES, SECONDS_A_TRY = 7, 0.01


class Machine:
    def __init__(self, isa="native"):
        self.isa = INSTRUCTION_SETS[supported_instruction_sets()[0] if isa == "native" else isa]
        self.cores = sorted(os.sched_getaffinity(0))[: available_threads()]
        sizes = [f"-DVECTOR_BYTES={self.isa.vector_bytes}", f"-DREGISTERS={self.isa.registers}"]
        source = Path(__file__).with_name("limits.c").read_text()
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            file.write(Compiler("cc").build(source, ["-O2", "-ffp-contract=fast", *self.isa.flags, *sizes]))
            file.flush()
            self._loops = ctypes.CDLL(file.name)
        self.float32_flops = 0
        self._measure_arithmetic()

    def _best_rate(self, name, size):
        """Of a loop of limits.c that runs on every core at once, each with its share of `size` bytes."""
        loop, together = getattr(self._loops, name), threading.Barrier(len(self.cores))
        loop.restype, loop.argtypes = ctypes.c_double, [ctypes.c_void_p, ctypes.c_long, ctypes.c_long]
        share = max(size // len(self.cores), mmap.PAGESIZE)

        def tries(core):
            os.sched_setaffinity(0, [core])
            data = (ctypes.c_char * share).from_buffer(mmap.mmap(-1, share, mmap.MAP_PRIVATE))
            ctypes.memset(data, 0, share)  # untouched pages are all one page

            def timed(passes):
                return time.perf_counter(), loop(data, share // self.isa.vector_bytes, passes), time.perf_counter()

            passes = 1
            while (trial := timed(passes))[2] - trial[0] < SECONDS_A_TRY:
                passes *= 2
            return [(together.wait(), timed(passes))[1] for _ in range(TRIES)]

        with ThreadPoolExecutor(len(self.cores)) as pool:
            rounds = zip(*pool.map(tries, self.cores))
        return max(sum(work / (end - start) for start, work, end in cores) for cores in rounds)

    def _measure_arithmetic(self):
        self.float32_flops = max(self.float32_flops, self._best_rate("multiply_add", 0))

    def least_seconds(self, job):
        """And which limit sets them."""
        self._measure_arithmetic()  # again, since a busy moment can only lower it
        arithmetic = job.flops / (self.float32_flops * 4 / job.dtype.itemsize)
        reading, rewriting = (self._best_rate(name, job.working_bytes) for name in ("read_all", "rewrite_all"))
        memory = max(job.read_bytes / reading, job.moved_bytes / max(reading, rewriting))  # writes may overlap reads
        return max((arithmetic, "arithmetic"), (memory, "memory"))

"""What the generator knows of each kind of processor."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module

from symdl.codegen.cache import KernelCache
from symdl.codegen.cpu.quota import cpu_quota
from symdl.codegen.target import BackEnd

MOST_THREADS = 256


@dataclass(frozen=True)
class InstructionSet:
    """`instructions` maps a float operation to assembly, with `{s}` for the element size's letter."""

    name: str
    vector_bytes: int
    registers: int
    features: tuple[str, ...]
    flags: tuple[str, ...] = ()
    instructions: dict[str, str] = field(default_factory=dict, compare=False)


def _x86(rounding: str) -> dict[str, str]:
    modes = {"rint": 8, "floor": 9, "ceil": 10, "trunc": 11}
    return {
        "fma": "vfmadd231p{s} %2,%1,%0",
        "sqrt": "vsqrtp{s} %1,%0",
        "larger": "vmaxp{s} %2,%1,%0",
        "smaller": "vminp{s} %2,%1,%0",
        **{name: f"{rounding}p{{s}} ${mode},%1,%0" for name, mode in modes.items()},
    }


_ARM_UNARY = {"sqrt": "fsqrt", "rint": "frintn", "floor": "frintm", "ceil": "frintp", "trunc": "frintz"}

INSTRUCTION_SETS = {
    isa.name: isa
    for isa in (
        InstructionSet(
            "avx512",
            64,
            32,
            ("AVX512F", "AVX512VL", "AVX512BW", "AVX512DQ"),
            ("-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq", "-mfma", "-mbmi2", "-mprefer-vector-width=512"),
            _x86("vrndscale") | {"scale": "vscalefp{s} %2,%1,%0"},
        ),
        InstructionSet("avx2", 32, 16, ("AVX2", "FMA3"), ("-mavx2", "-mfma"), _x86("vround")),
        InstructionSet(
            "neon",
            16,
            32,
            ("ASIMD",),
            (),
            {"fma": "fmla %0.{n}{s},%1.{n}{s},%2.{n}{s}"}
            | {name: f"{mnemonic} %0.{{n}}{{s}},%1.{{n}}{{s}}" for name, mnemonic in _ARM_UNARY.items()},
        ),
        InstructionSet("portable", 16, 16, ()),
    )
}


@dataclass(frozen=True)
class Cpu:
    isa: InstructionSet
    threads: int
    grain: int = 20_000  # the fewest simple operations that pay for handing a chunk to another thread
    is_draft: bool = False  # whether code is to be quick to compile rather than to run. It gives the same bits

    device = "cpu"
    language = "C"
    tf32 = False

    @property
    def layout_lanes(self) -> int:
        return self.lanes(itemsize=4)

    @property
    def has_fma(self) -> bool:
        return "fma" in self.isa.instructions

    @property
    def has_masks(self) -> bool:
        """Whether a partial vector costs no more than a whole one."""
        return self.isa.name == "avx512"

    def lanes(self, itemsize: int) -> int:
        """Lanes of one vector. Narrow integers get no more than float32, so that they convert to it."""
        return self.isa.vector_bytes // max(itemsize, 4)

    def back_end(self, arguments: int, cache: KernelCache | None, is_draft: bool) -> BackEnd:
        from symdl.codegen.cpu.routine import render
        from symdl.codegen.cpu.schedule import schedule

        cpu = replace(self, is_draft=is_draft)
        return BackEnd(partial(schedule, cpu=cpu, cache=cache), partial(render, cpu=cpu))


def processor_features() -> dict[str, bool]:
    return import_module("numpy._core._multiarray_umath").__cpu_features__  # as numpy.show_runtime() reports


def supported_instruction_sets() -> list[str]:
    """Those that this machine runs, best first."""
    features = processor_features()
    return [name for name, isa in INSTRUCTION_SETS.items() if all(map(features.get, isa.features))]


def available_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores = min(cores, cpu_quota() or cores, MOST_THREADS)
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(asked)) if asked.isdecimal() and int(asked) else cores

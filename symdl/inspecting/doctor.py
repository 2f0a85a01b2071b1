"""What symdl finds on this machine, and what to do about anything missing."""

from __future__ import annotations

import os
import platform
import shlex
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from symdl import tensor as T
from symdl.codegen.cpu.runtime import LoadingError
from symdl.codegen.cpu.toolchain import CompilerError
from symdl.compile.function import function
from symdl.compile.native import native_function_class
from symdl.compile.targets import configured_cpu, configured_gpu
from symdl.configuration import change_flags, config, configured_cache


class Finding(NamedTuple):
    text: str
    advice: str = ""
    is_fault: bool = False  # whether functions will fail, or be slow, with the current flags


def _try_a_function(device: str) -> None:
    x = T.dvector()
    if (answer := function([x], (2 * x).sum(), mode="FAST_RUN", profile=False, device=device)([1, 2, 3])) != 12:
        raise RuntimeError(f"a test function gave {answer} instead of 12")


def _compiler() -> Finding:
    try:
        command = shlex.join(native_function_class(config.cc).compiler.command)
        if not _vectors().is_fault:
            _try_a_function("cpu")
    except (CompilerError, OSError, RuntimeError) as error:
        advice = "Install GCC, Clang or the extra [cc], and Python's headers. SYMDL_FLAGS=cc=... names a compiler."
        would_help = os.name == "posix" and not isinstance(error, LoadingError)
        return Finding(str(error), advice if would_help else "", is_fault=config.device == "cpu")
    return Finding(command)


def _vectors() -> Finding:
    try:
        isa = configured_cpu().isa
    except ValueError as error:
        return Finding(str(error).splitlines()[0], "Set simd=auto.", is_fault=True)
    return Finding(f"{isa.name}, {8 * isa.vector_bytes} bits")


def _threads() -> Finding:
    with change_flags(simd="auto"):
        count = configured_cpu().threads
    source = "the flag threads" if config.threads else "the process's cores, its CPU quota and OMP_NUM_THREADS"
    return Finding(f"{count}, from {source}")


def _blas() -> Finding:
    blas = np.show_config(mode="dicts")["Build Dependencies"]["blas"]
    return Finding(f"NumPy has {blas['name']} {blas.get('version', '')}".rstrip() + "; compiled products need none")


def _gpu() -> Finding:
    from symdl.codegen.cuda.cublas import blas_of
    from symdl.codegen.cuda.device import open_device
    from symdl.codegen.cuda.installation import driver_version
    from symdl.codegen.cuda.nvrtc import architecture_for, nvrtc_version

    gpu = configured_gpu(config.device)
    try:
        with open_device(gpu.number) as device:
            architecture = architecture_for(device.gpu.capability)
            blas_of(device)
        _try_a_function(gpu.device)
    except (MemoryError, RuntimeError) as error:
        problem, _, advice = str(error).partition("\n")
        return Finding(problem, " ".join(advice.split()), is_fault=config.device != "cpu")
    versions = "NVRTC {}.{} and a driver for CUDA {}.{}".format(*nvrtc_version(), *driver_version())
    return Finding(f"{device.name} ({architecture}), with cuBLAS, {versions}")


def describe_cache() -> Finding:
    try:
        cache = configured_cache()
        cache.prepare()
        entries, nbytes = cache.usage()
    except OSError as error:
        advice = "Each process will compile again. Set base_compiledir to a folder that only you can write."
        return Finding(str(error), advice, is_fault=True)
    return Finding(f"{cache.folder}: {entries} entries, {nbytes / 1e6:.1f} MB of at most {config.cache_megabytes}")


def findings(version: str) -> Iterator[tuple[str, Finding]]:
    yield "symdl", Finding(f"{version}, Python {platform.python_version()}, NumPy {np.__version__}")
    topics: dict[str, Callable[[], Finding]] = {
        "compiler": _compiler,
        "vectors": _vectors,
        "threads": _threads,
        "BLAS": _blas,
        "GPU": _gpu,
        "cache": describe_cache,
    }
    yield from ((title, look()) for title, look in topics.items())

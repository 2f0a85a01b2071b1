"""Builds the extension module in runtime.c, with a compiler that has passed a test, and loads it."""

from __future__ import annotations

import ctypes
import importlib.machinery
import importlib.util
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import numpy as np

from symdl.codegen.cache import Cache, Loaded, digest, source_digest
from symdl.codegen.cpu.target import INSTRUCTION_SETS, MOST_THREADS, supported_instruction_sets
from symdl.codegen.cpu.toolchain import ROUTINE_FLAGS, Compiler, CompilerError
from symdl.codegen.ir.statuses import RAISED, WRONG_GUESS

STRICT, DOWNCAST, ANY_PYTHON_FLOAT = 1, 2, 4  # flags that say how an argument may be converted

_HERE = Path(__file__).parent
TEAM_FLAGS = ("-pthread", f"-DMOST_THREADS={MOST_THREADS}", f"-I{_HERE}")
_DEFINED = {
    "WRONG_GUESS": WRONG_GUESS,
    "RAISED": RAISED,
    "STRICT": STRICT,
    "DOWNCAST": DOWNCAST,
    "ANY_PYTHON_FLOAT": ANY_PYTHON_FLOAT,
}

# For each line of known_answers.c, the right answer, and what another one shows that the compiler does.
_KNOWN_ANSWERS = (
    (3.0, "reorders sums"),
    (3.0, "reorders sums"),
    (0.0, "fuses products with sums"),
    (0.3, "divides by multiplying"),
    (0.1, "rounds constants"),
    (1.0, "assumes that there is no NaN"),
    (0.0, "ignores the sign of zero"),
    (2.0**-1023, "flushes tiny numbers to zero"),
    (1.0, "assumes that integers never overflow"),
)


class LoadingError(CompilerError):
    """The system will not run what the compiler has built."""


def _check_arithmetic(compiler: Compiler, cache: Cache) -> None:
    fused = INSTRUCTION_SETS["avx2"].flags if "avx2" in supported_instruction_sets() else ()
    binary = compiler.build((_HERE / "known_answers.c").read_text(), [*ROUTINE_FLAGS, *fused])
    answers = (ctypes.c_double * len(_KNOWN_ANSWERS))()
    _loaded(binary, cache, lambda path: ctypes.CDLL(str(path))).answer(answers)
    faults = {fault: None for found, (right, fault) in zip(answers, _KNOWN_ANSWERS) if found.hex() != right.hex()}
    if faults:
        raise CompilerError(
            f"{compiler.command[0]} gets known answers wrong: it {', '.join(faults)}. "
            "Take away options such as -ffast-math and -Ofast, or name another compiler with SYMDL_FLAGS=cc=..."
        )


def build_runtime(compiler: Compiler, cache: Cache) -> bytes:
    """A runtime in the cache stands for a compiler that has passed."""
    key = digest("runtime", source_digest(_HERE.parent), compiler.identity, sys.version, sys.abiflags, np.__version__)
    if entry := cache.get(key):
        return entry.binary
    headers = Path(sysconfig.get_path("include"))
    if not (headers / "Python.h").exists():
        raise CompilerError(f"Python's C headers are not in {headers} (Debian has them in python3-dev)")
    _check_arithmetic(compiler, cache)
    folders = (headers, sysconfig.get_path("platinclude"), np.get_include())
    flags = ["-O1", "-DNDEBUG", *TEAM_FLAGS, *(f"-I{folder}" for folder in folders)]
    flags += [f"-D{name}={number}" for name, number in _DEFINED.items()]
    flags += ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    return cache.put(key, compiler.build((_HERE / "runtime.c").read_text(), flags)).binary


def load_runtime(binary: bytes, cache: Cache) -> ModuleType:
    return _loaded(binary, cache, _imported)


def _loaded(binary: bytes, cache: Cache, loader: Callable[[Path], Loaded]) -> Loaded:
    try:
        return cache.load(binary, loader)
    except (ImportError, OSError) as error:
        raise LoadingError(
            f"compiled code cannot be loaded ({error}). "
            "If the folder is mounted noexec, set TMPDIR or base_compiledir to one that is not"
        ) from None


def _imported(path: Path) -> ModuleType:
    loader = importlib.machinery.ExtensionFileLoader("symdl_runtime", str(path))
    return importlib.util.module_from_spec(importlib.machinery.ModuleSpec(loader.name, loader, origin=loader.path))

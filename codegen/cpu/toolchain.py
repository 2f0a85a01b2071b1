"""Runs the C compiler, on generated routines and on the runtime that calls them."""

from __future__ import annotations

import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from subprocess import DEVNULL, PIPE

from symdl.codegen.cpu.target import processor_features

HOST_HEADER = Path(__file__).with_name("host.h")

# Fast-math is the default of Intel's compiler.
_FLAGS = ("-fPIC", "-pipe", "-w", "-fwrapv", "-fno-strict-aliasing", "-fno-fast-math")
# Arithmetic rounds as written: the generator alone decides what is fused and what is vectorised.
ROUTINE_FLAGS = (
    *("-O2", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
    *("-fno-tree-vectorize", "-fno-tree-slp-vectorize", "-fno-asynchronous-unwind-tables"),
)
# Left to itself, Zig builds for this very processor, and spends seconds on a support library that nothing here calls.
# Below -O1 it would also add a sanitizer, which needs that library.
_ZIG_FLAGS = ("-mcpu=baseline", "-rtlib=none", "-fno-sanitize=undefined", "-g0", "-fomit-frame-pointer")
_ZIG_CACHES = ("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR")

# The linker keeps only those kernels of an object file that the routine calls.
_DROP_UNUSED = "-Wl,-dead_strip" if sys.platform == "darwin" else "-Wl,--gc-sections"


class CompilerError(RuntimeError):
    """There is no C compiler, or it cannot build what it was given."""


def _packaged_compiler() -> list[str]:
    """Zig's Clang, from the extra `cc`."""
    spec = importlib.util.find_spec("ziglang")
    return [str(Path(spec.origin).with_name("zig")), "cc", *_ZIG_FLAGS] if spec and spec.origin else []


def with_stand_ins(command: str) -> list[str]:
    """The compilers to try. A `cc` may be there and not work, as on a Mac without its developer tools."""
    return [command, "zig"] if command == "cc" and _packaged_compiler() else [command]


class Compiler:
    def __init__(self, command: str) -> None:
        if os.name != "posix":
            raise CompilerError("native code needs Linux or another POSIX system, such as WSL on Windows")
        words = shlex.split(command)
        packaged = _packaged_compiler() if words == ["zig"] else []
        words, self.is_packaged = packaged or words, bool(packaged)
        program = shutil.which(words[0]) if words else None
        if program is None:
            raise CompilerError(
                f'no C compiler was found by the name {command!r}; pip install ".[cc]" brings one, named zig'
            )
        self.command = [os.path.abspath(program), *words[1:]]
        status = os.stat(program)
        machine = os.uname().machine, any(word.endswith("=native") for word in words) and processor_features()
        self.identity = repr((self.command, status.st_size, status.st_mtime_ns, machine, platform.libc_ver()))

    @cached_property
    def tuning(self) -> list[str]:
        """GCC's allocation by regions spills a register tile's sums to keep the constants of its epilogue."""
        if self.is_packaged:
            return []
        command = [*self.command, "-dM", "-E", "-x", "c", os.devnull]
        macros = subprocess.run(command, capture_output=True, check=False).stdout
        return ["-fira-region=one"] if b"__GNUC__" in macros and b"__clang__" not in macros else []

    def _start(self, folder: str, arguments: Sequence[str]) -> subprocess.Popen[str]:
        # Zig's own cache would need a home folder that can be written, and would keep every object for ever.
        variables = os.environ | dict.fromkeys(_ZIG_CACHES, folder) if self.is_packaged else None
        command = [*self.command, *_FLAGS, *arguments]
        try:
            return subprocess.Popen(command, cwd=folder, env=variables, stdout=DEVNULL, stderr=PIPE, errors="replace")
        except OSError as error:
            raise CompilerError(f"{self.command[0]} cannot be run: {error.strerror}") from None

    def _run(self, folder: str, *jobs: Sequence[str]) -> None:
        """All at once. A pool of threads could not start once the main thread has ended."""
        with ExitStack() as running:
            processes = []
            for arguments in jobs:
                processes.append(running.enter_context(self._start(folder, arguments)))
                running.callback(processes[-1].kill)  # if Ctrl-C, or another job's failure, ends the wait
            for process in processes:
                lines = process.communicate()[1].splitlines()
                if status := process.returncode:
                    errors = [line for line in lines if "error" in line] or lines
                    raise CompilerError("\n".join([f"{self.command[0]} failed with status {status}", *errors[:4]]))

    def compile(self, sources: Sequence[tuple[str, Sequence[str]]]) -> list[bytes]:
        """An object file for each source, which comes with its flags."""
        with tempfile.TemporaryDirectory(prefix="symdl-") as folder:
            jobs = []
            for n, (source, flags) in enumerate(sources):
                Path(folder, f"{n}.c").write_text(source)
                jobs.append([*flags, "-ffunction-sections", "-c", f"{n}.c", "-o", f"{n}.o"])
            self._run(folder, *jobs)
            return [Path(folder, f"{n}.o").read_bytes() for n in range(len(jobs))]

    def build(self, source: str | None, flags: Sequence[str], objects: Sequence[bytes] = ()) -> bytes:
        """A shared object, from a source or from object files or from both."""
        inputs = {"code.c": source.encode()} if source else {}
        inputs |= {f"{n}.o": binary for n, binary in enumerate(objects)}
        with tempfile.TemporaryDirectory(prefix="symdl-") as folder:
            for name, data in inputs.items():
                Path(folder, name).write_bytes(data)
            linking = [_DROP_UNUSED] if objects else []
            self._run(folder, ["-shared", *flags, *linking, *inputs, "-o", "code.so", "-lm"])
            return Path(folder, "code.so").read_bytes()

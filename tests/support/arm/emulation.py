"""A function whose routines are cross-compiled for 64-bit ARM, and run by QEMU under host.c."""

import io
import math
import subprocess
from pathlib import Path

import numpy as np

from symdl.codegen.cpu.runtime import TEAM_FLAGS
from symdl.codegen.cpu.toolchain import Compiler
from symdl.codegen.ir.statuses import RAISED, WRONG_GUESS
from symdl.compile.compiled import CompiledFunction
from symdl.compile.native import NativeFunction

CROSS_COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"


def _output(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=120, **options).stdout


def _words(*numbers):
    return np.array(numbers, "int64").tobytes()


def _read(stream, dtype, shape):
    return np.frombuffer(stream.read(math.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape).copy()


class EmulatedFunction(CompiledFunction):
    _toolchain, _build = NativeFunction._toolchain, NativeFunction._build

    @classmethod
    def build_host(cls, folder):
        host, source = folder / "host", Path(__file__).with_name("host.c")
        _output(CROSS_COMPILER, "-O1", *TEAM_FLAGS, source, "-o", host, "-ldl")
        c_library = Path(_output(CROSS_COMPILER, "-print-file-name=libc.so.6", text=True).strip()).resolve()
        cls.compiler, cls.host = Compiler(CROSS_COMPILER), [EMULATOR, "-L", c_library.parents[1], host]

    def _prepare(self):
        super()._prepare()
        self._loaded = []

    def _load(self, *variant):
        self._loaded.append(variant)

    def _attempt(self, leaves, variant, binary, routine, constants, calls):
        """The status, and the results of a call that succeeds."""
        extents, operands = variant.extents([x.shape for x in leaves]), [*leaves, *constants]
        if extents is None:
            return WRONG_GUESS, None
        request = [_words(len(extents), *extents, len(operands)), *(_words(x.nbytes) + x.tobytes() for x in operands)]
        request += [_words(len(routine.results))]
        request += [_words(rank, np.dtype(dtype).itemsize) for dtype, rank, _ in routine.results]
        reply = io.BytesIO(
            self._cache.load(binary, lambda path: _output(*self.host, path.resolve(), input=b"".join(request)))
        )
        if status := int(_read(reply, "int64", ())):
            return status, None
        results = [_read(reply, dtype, _read(reply, "int64", [rank])) for dtype, rank, _ in routine.results]
        updated = {home: result for (*_, home), result in zip(routine.results, results) if home >= 0}
        for cell, before in enumerate(operands, -len(self._parameters)):
            after = _read(reply, before.dtype, before.shape)
            if cell in routine.written:
                updated[cell] = after
            else:
                assert after.tobytes() == before.tobytes(), "the routine wrote to an operand that is not its to write"
        for cell, value in updated.items():
            self.computation.shared[cell].set_value(value)
        return status, results[: len(self.computation.outputs)]

    def _run(self, *args):
        leaves = list(self._leaves(args).values())
        for loaded in self._loaded:
            status, results = self._attempt(leaves, *loaded)
            assert status != RAISED, "there is no Python to call back under the emulator"
            if not status:
                return results[0] if self._single else results
            if status != WRONG_GUESS:
                self._fail(status, args)
        self._specialize(len(self._loaded), args)
        return self._run(*args)

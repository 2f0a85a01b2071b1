"""A function that runs on the CPU, and is called through the native runtime."""

from __future__ import annotations

import ctypes
import itertools
import os
import sys
from array import array
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from symdl.codegen.cache import KernelCache
from symdl.codegen.cpu.runtime import ANY_PYTHON_FLOAT, DOWNCAST, STRICT, build_runtime, load_runtime
from symdl.codegen.cpu.target import Cpu
from symdl.codegen.cpu.toolchain import Compiler, CompilerError, with_stand_ins
from symdl.compile.compiled import CompiledFunction
from symdl.configuration import config, configured_cache
from symdl.errors import filter_traceback
from symdl.graph import Variable
from symdl.graph.shared_variables import HOLDERS, SNAPSHOTS, Cell, before_writing, in_lock_order
from symdl.locks import IMPORTING, acquire_all
from symdl.lowering.routine import Routine
from symdl.lowering.variants import Strides, Variant

if TYPE_CHECKING:
    from symdl.codegen.ir.program import Rendered

_SMALLEST_VIEW = 2048  # a smaller argument with strides is copied


def _table(numbers: Iterable[int]) -> bytes:
    return array("q", numbers).tobytes()


def _copied_from(pointer: int, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    copy = np.empty(shape, dtype)
    ctypes.memmove(copy.ctypes.data, pointer, copy.nbytes)
    return copy


class NativeFunction(CompiledFunction):
    """The Python half of a function. The runtime's Dispatcher is the other."""

    compiler: Compiler
    _target: Cpu
    _configure: Any
    _add_variant: Any

    def _prepare(self) -> None:
        super()._prepare()
        self._calls: list[Sequence[Variable]] = []  # those of each routine
        rows = []
        for spec in self._parameters:
            dtype, downcast = spec.variable.dtype, spec.allow_downcast
            any_float = downcast is None and dtype == config.floatX
            wanted = {STRICT: spec.strict, DOWNCAST: downcast, ANY_PYTHON_FLOAT: any_float}
            flags = sum(flag for flag, is_set in wanted.items() if is_set)
            rows += [np.dtype(dtype).num, spec.variable.ndim, flags]
        cells = tuple(x.cell for x in self.computation.shared)
        locks = tuple(cell.lock for cell in in_lock_order(cells))
        self._wait_for_cells = partial(acquire_all, locks)
        self._before_writing = partial(before_writing, [x.cell for x in self.computation.updates])
        self._configure(_table(rows), cells, locks, len(self.computation.outputs), self._single, self._direct)

    def _toolchain(self) -> object:
        return self._target, self.compiler.identity

    def _build(self, rendered: Rendered, kernels: KernelCache) -> bytes:
        with IMPORTING:
            from symdl.codegen.cpu.linking import build

        return build(rendered, self.compiler, self._target, kernels)

    def _strides(self, args: Sequence[Any]) -> Strides:
        views = ((n, x) for n, x in enumerate(args) if type(x) is np.ndarray and not x.flags.c_contiguous)
        return tuple(
            (n, tuple(step // x.itemsize for step in x.strides))
            for n, x in views
            if x.dtype == self._parameters[n].variable.dtype and x.flags.aligned and x.size >= _SMALLEST_VIEW
            if all(step >= 0 and step % x.itemsize == 0 for step in x.strides)
        )

    def _load(
        self,
        variant: Variant,
        binary: bytes,
        routine: Routine,
        constants: Sequence[np.ndarray],
        calls: Sequence[Variable],
    ) -> Sequence[Any]:
        tables = (
            _table(n for shape in variant.shapes for n in shape),
            _table(
                steps[axis] * np.dtype(x.dtype).itemsize if (steps := dict(variant.strides).get(n)) else -1
                for n, x in enumerate(self.computation.inputs)
                for axis in range(x.ndim)
            ),
            _table(routine.written),
            _table(n for dtype, *rest in routine.results for n in (np.dtype(dtype).num, *rest)),
            tuple(constants),
            routine.is_long,
            len(self._calls),
        )
        self._calls.append(calls)
        self._cache.load(binary, lambda path: self._add_variant(os.fsencode(path), *tables))
        return constants

    @filter_traceback
    def _invoke(self, provided: dict[int, object], routine: int, site: int, function: int, address: int) -> None:
        """Makes a call of Python, whose arguments are described at `address`. Its results are described after them."""
        words, places = ctypes.cast(address, ctypes.POINTER(ctypes.c_int64)), itertools.count()
        results = self._call_python(self._calls[routine], function, (words[n] for n in places), _copied_from)
        provided[site] = results
        for word, n in zip([word for x in results for word in (x.ctypes.data, *x.shape)], places):
            words[n] = word


def _compiler_and_runtime(command: str) -> tuple[Compiler, bytes]:
    return (compiler := Compiler(command)), build_runtime(compiler, configured_cache())


def _first_that_works(commands: Sequence[str]) -> tuple[Compiler, bytes]:
    for command in commands[:-1]:
        with suppress(CompilerError):
            return _compiler_and_runtime(command)
    return _compiler_and_runtime(commands[-1])


@cache
def native_function_class(command: str) -> type[NativeFunction]:
    """Raises CompilerError if the runtime cannot be built with this C compiler."""
    compiler, binary = _first_that_works(with_stand_ins(command))
    runtime = _runtime.get("module") or _runtime.setdefault("module", load_runtime(binary, configured_cache()))
    # A free-threaded Python turns its lock on when it loads the runtime, unless told not to.
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        raise CompilerError("native functions need the interpreter lock, which PYTHON_GIL=0 or -X gil=0 keeps off")
    runtime.connect(Cell.array, Cell.lent, HOLDERS, SNAPSHOTS)  # type: ignore[misc]
    return type("Function", (runtime.Dispatcher, NativeFunction), {"compiler": compiler, "__module__": __name__})


_runtime: dict[str, Any] = {}  # one for the process, so that there is one thread team

"""A function that compiles its routines as calls need them, through the disk cache."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from codegen.cache import Cache, digest, source_digest
from codegen.program import FAILED_IN_LOOP
from symdl.compile.base import Function
from symdl.compile.interpreter import Interpreter, failure
from symdl.compile.routine import Routine
from symdl.compile.variants import Strides, Variant, next_variant
from symdl.configuration import config
from symdl.control.callbacks import call_python
from symdl.errors import brief, refusal
from symdl.graph import Constant

_PACKAGES = [Path(__file__).parents[2] / name for name in ("symdl", "codegen", "cuda_kernels")]


class CompiledFunction(Function):
    def _prepare(self) -> None:
        self._cache = Cache(config.base_compiledir)
        self._compiling = threading.RLock()

    def _toolchain(self) -> object:
        """All that the machine code depends on, besides symdl and the computation."""
        raise NotImplementedError

    def _build(self, source: str) -> bytes:
        raise NotImplementedError

    def _load(self, variant: Variant, binary: Path, routine: Routine, constants: Sequence[np.ndarray]) -> None:
        raise NotImplementedError

    def _strides(self, args: Sequence[Any]) -> Strides:
        """Those of the arguments that the first routine is to read where they lie."""
        return ()

    @brief
    def _specialize(self, tried: int, args: Sequence[Any]) -> None:
        """Adds a routine that takes these arguments, which none of the first `tried` did."""
        with self._compiling:
            if len(self._variants) > tried:
                return
            leaves = self._leaves(args)  # this refuses a broadcastable axis that is not 1 long
            if self._variants:  # a bad call must not use up a variant
                Interpreter([], self.computation.checks_on_shapes)(leaves)
            variant = next_variant(list(self._variants), list(leaves), [value.shape for value in leaves.values()])
            if not self._variants:
                variant = replace(variant, strides=self._strides(args))
            key = digest(
                *map(source_digest, _PACKAGES), repr((self._toolchain(), variant)), self.computation.fingerprint
            )
            entry = self._cache.get(key)
            if entry is None:
                routine = self._generate(variant, args)
                entry = self._cache.put(key, self._build(routine.source), routine)
            given = {number: x.data for x, number in self.computation.nodes.items() if isinstance(x, Constant)}
            constants = [given[item] if isinstance(item, int) else item for item in entry.notes.constants]
            self._load(variant, entry.binary, entry.notes, constants)
            self._variants[variant] = entry.notes.source

    def _call_python(self, function: int, words: Iterator[int], fetch: Callable[..., np.ndarray]) -> list[np.ndarray]:
        """Runs a callback on arrays that are each given as an address followed by extents."""
        op, node = list(self.computation.callbacks.items())[function]
        arrays = [fetch(next(words), tuple(islice(words, kind.ndim)), kind.dtype) for kind in op.takes]
        return call_python(op, node.origin, arrays)

    @brief
    def _fail(self, status: int, args: Sequence[Any]) -> None:
        if status == FAILED_IN_LOOP:  # the interpreter finds the trip and the values
            Interpreter(self.computation.roots, self.computation.checks)(self._leaves(args))
            raise refusal(ValueError, "a check inside a loop failed, by so little that the interpreter passes it")
        if status < 0:
            raise refusal(MemoryError, "the arrays of this call are too large to allocate")
        raise failure(self.computation.checks[status - 1], self._leaves(args))

"""A function that compiles its routines as calls need them, through the disk cache."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symdl.analysis.checks import label
from symdl.codegen.cache import Entry, KernelCache, digest, source_digest
from symdl.codegen.ir.statuses import FAILED_IN_BODY
from symdl.compile.base import Function
from symdl.configuration import configured_cache
from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.interpreter.evaluation import DryRun, Interpreter, failure
from symdl.locks import new_lock
from symdl.lowering.computation import Computation
from symdl.lowering.routine import Routine
from symdl.lowering.variants import Shapes, Strides, Variant, next_variant, why_not
from symdl.lowering.watching import Instrument, Stopwatch
from symdl.tensor.callbacks import call_python

if TYPE_CHECKING:
    from symdl.codegen.ir.program import Rendered
    from symdl.lowering.generate import Generated

_PACKAGE = Path(__file__).parents[1]


class Compilation(NamedTuple):
    """What an instrument is told of a new routine. `constants` are as it sees them, on the host or on a GPU."""

    computation: Computation
    variant: Variant
    reason: str
    seconds: dict[str, float]
    generated: Generated
    constants: Sequence[Any]


class CompiledFunction(Function):
    _instrument: Instrument | None = None
    _repays_draft = False

    def _prepare(self) -> None:
        self._cache = configured_cache()
        self._compiling = new_lock()

    def _toolchain(self) -> object:
        """All that the machine code depends on, besides symdl and the computation."""
        raise NotImplementedError

    def _build(self, rendered: Rendered, kernels: KernelCache) -> bytes:
        raise NotImplementedError

    def _load(
        self,
        variant: Variant,
        binary: bytes,
        routine: Routine,
        constants: Sequence[np.ndarray],
        calls: Sequence[Variable],
    ) -> Sequence[Any]:
        """Returns the constants where the routine finds them."""
        raise NotImplementedError

    def _strides(self, args: Sequence[Any]) -> Strides:
        """Those of the arguments that the first routine is to read where they lie."""
        return ()

    @filter_traceback
    def _specialize(self, tried: int, args: Sequence[Any]) -> None:
        """Adds a routine that takes these arguments, which none of the first `tried` did."""
        with self._compiling:
            if len(self._variants) > tried:
                return
            stopwatch, earlier = Stopwatch(), list(self._variants)
            leaves = self._leaves(args)  # this refuses a broadcastable axis that is not 1 long
            if earlier:  # a bad call must not use up a variant
                Interpreter([], *self.computation.checks_on_shapes)(leaves)
            shapes = [value.shape for value in leaves.values()]
            variant = self._next_variant(earlier, shapes, args)
            entry, generated = self._entry(variant, args, stopwatch)
            routine = generated.routine if generated else entry.notes
            written: list[Any] = list(self.computation.nodes)
            constants = [written[item].data if isinstance(item, int) else item for item in routine.constants]
            calls = generated.calls if generated else [call.restored(written) for call in routine.calls]
            placed = self._load(variant, entry.binary, routine, constants, calls)
            stopwatch.lap("load")
            self._variants[variant], self._repays_draft = routine.source, routine.repays_draft
            if self._instrument and generated:
                subjects = [*map(self._subject, range(len(args))), *map(label, self.computation.shared)]
                reason = why_not(earlier[-1], subjects, shapes) if earlier else "the first call"
                self._instrument.loaded(
                    Compilation(self.computation, variant, reason, stopwatch.seconds, generated, placed)
                )

    def _next_variant(self, earlier: Sequence[Variant], shapes: Shapes, args: Sequence[Any]) -> Variant:
        """The second begins as a draft if its shapes may be those of one last, smaller batch."""
        if earlier and earlier[-1].is_draft:  # before any other, which would give these shapes other bits
            return replace(earlier[-1], is_draft=False)
        variant = next_variant([own for own in earlier if not own.is_draft], self.computation.leaves, shapes)
        if not earlier:
            return replace(variant, strides=self._strides(args))
        is_smaller = all(map(operator.le, chain(*shapes), chain(*earlier[0].shapes)))
        if len(earlier) == 1 and is_smaller and self._repays_draft and not self._is_known_by_source:
            return replace(variant, is_draft=self._cache.get(self._key(variant, self.computation.fingerprint)) is None)
        return variant

    @property
    def _is_known_by_source(self) -> bool:
        """Only its source tells what users' code has made of a graph, and an instrument needs the program anyway."""
        return self._instrument is not None or self.computation.has_foreign_code

    def _key(self, *parts: object) -> str:
        return digest(source_digest(_PACKAGE), repr((self._toolchain(), *parts)))

    def _entry(self, variant: Variant, args: Sequence[Any], stopwatch: Stopwatch) -> tuple[Entry, Generated | None]:
        kernels = KernelCache(self._cache, self._key())
        make = partial(self._generate, variant, args, self._target, self._instrument, stopwatch, kernels)
        generated = make() if self._is_known_by_source else None
        content = generated.routine.source if generated else self.computation.fingerprint
        key = self._key(variant, content)
        if (entry := self._cache.get(key)) is None:
            generated = generated or make()
            entry = self._cache.put(key, self._build(generated.rendered, kernels), generated.routine)
            stopwatch.lap("compile")
        return entry, generated

    @staticmethod
    def _operands(call: Variable, words: Iterator[int], fetch: Callable[..., Any]) -> list[Any]:
        """Each is given as an address followed by extents."""
        return [fetch(next(words), tuple(islice(words, x.ndim)), x.dtype) for x in call.inputs]

    def _call_python(
        self, calls: Sequence[Variable], function: int, words: Iterator[int], fetch: Callable[..., Any]
    ) -> Sequence[Any]:
        if function < 0 and self._instrument:
            self._instrument.probed(~function, words, fetch)
            return []
        node = calls[function]
        arrays = self._operands(node, words, fetch)
        if self._instrument:
            return self._instrument.called_back(node, arrays, partial(call_python, node, arrays))
        return call_python(node, arrays)

    @filter_traceback
    def _fail(self, status: int, args: Sequence[Any]) -> None:
        if status == FAILED_IN_BODY:  # the interpreter finds the iteration and the values
            _, roots, checks, conditions, _ = self.computation.optimized
            DryRun(roots, checks, conditions)(self._leaves(args))
            raise user_error(
                ValueError, "a check inside a loop or a branch failed, by so little that the interpreter passes it"
            )
        if status < 0:
            raise user_error(MemoryError, "the arrays of this call are too large to allocate")
        raise failure(self.computation.check_with(status), self._leaves(args))

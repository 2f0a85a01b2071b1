"""The ways to watch a routine being made and run."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from symdl.codegen.ir.program import Program
    from symdl.compile.compiled import Compilation


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._last = time.perf_counter()

    def lap(self, stage: str) -> None:
        """Ends a stage, and starts the next."""
        start, self._last = self._last, time.perf_counter()
        self.seconds[stage] = self.seconds.get(stage, 0) + self._last - start


class Instrument:
    """Watches the routines of a compiled function from the inside."""

    tracks_places = False  # whether stages must know which elements of which variable they compute

    def added_to(self, program: Program, operands: int) -> tuple[Program, Sequence[np.ndarray]]:
        """The program with more steps, and the arrays that they need after the operands that it has."""
        raise NotImplementedError

    def loaded(self, compilation: Compilation) -> None:
        raise NotImplementedError

    def probed(self, number: int, words: Iterator[int], fetch: Callable[..., np.ndarray]) -> None:
        """Answers a call of Python by one of the added steps."""

    def called_back(self, node: Any, arrays: Sequence[np.ndarray], call: Callable[[], Sequence[np.ndarray]]) -> Any:
        return call()

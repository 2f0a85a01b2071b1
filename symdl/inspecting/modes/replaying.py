"""Goes through a call again, with the answers that its callbacks gave, so that none of them runs twice."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import chain

import numpy as np

from symdl.graph import Variable
from symdl.interpreter.evaluation import DryRun

Arrays = Sequence[np.ndarray]


def _site(node: Variable) -> Hashable:
    """The same for a call as it was written and as it was optimized, as a pass hands on the very origin."""
    return node.op, id(node.origin)


def _are_near(a: np.ndarray, b: np.ndarray) -> bool:
    return np.allclose(a, b, rtol=1e-3 if a.dtype.kind == "f" else 0, atol=1e-6, equal_nan=True)


class Recording:
    def __init__(self) -> None:
        self._calls: dict[Hashable, list[tuple[Arrays, Arrays]]] = defaultdict(list)
        self._next: dict[Hashable, int] = defaultdict(int)

    def add(self, node: Variable, operands: Arrays, results: Arrays) -> None:
        self._calls[_site(node)].append((operands, results))

    def rewind(self) -> None:
        self._next.clear()

    def clear(self) -> None:
        self._calls.clear()
        self.rewind()

    def answer(self, node: Variable, operands: Arrays) -> Arrays | None:
        """That of the next call on operands that are the same but for rounding, or else only in shape."""
        site = _site(node)
        calls, start = self._calls[site], self._next[site]
        in_turn = ((start + step) % len(calls) for step in range(len(calls)))
        alike = (n for n in in_turn if all(a.shape == b.shape for a, b in zip(calls[n][0], operands)))
        if (first := next(alike, None)) is None:
            return None
        chosen = next((n for n in chain([first], alike) if all(map(_are_near, calls[n][0], operands))), first)
        self._next[site] = chosen + 1
        return calls[chosen][1]


class Replay(DryRun):
    keeps_values = True
    recording: Recording

    def call(self, node: Variable, arrays: list[np.ndarray]) -> Arrays:
        return self.recording.answer(node, arrays) or super().call(node, arrays)

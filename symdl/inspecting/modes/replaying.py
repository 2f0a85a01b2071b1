"""Goes through a call again, with the answers that its callbacks gave, so that none of them runs twice."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from symdl.graph import Variable
from symdl.interpreter.evaluation import DryRun

Arrays = Sequence[np.ndarray]


def _site(node: Variable) -> Hashable:
    """The same for a call as it was written and as it was optimized, as a pass hands on the very origin."""
    return node.op, id(node.origin)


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
        calls, alike = self._calls[site], None
        for n in ((self._next[site] + step) % len(calls) for step in range(len(calls))):
            pairs = list(zip(calls[n][0], operands))
            if all(a.shape == b.shape for a, b in pairs):
                is_same = all(np.allclose(a, b, 1e-3 * (a.dtype.kind == "f"), 1e-6, equal_nan=True) for a, b in pairs)
                alike = n if is_same or alike is None else alike
                if is_same:
                    break
        if alike is None:
            return None
        self._next[site] = alike + 1
        return calls[alike][1]


class Replay(DryRun):
    keeps_values = True
    recording: Recording

    def call(self, node: Variable, arrays: list[np.ndarray]) -> Arrays:
        return self.recording.answer(node, arrays) or super().call(node, arrays)

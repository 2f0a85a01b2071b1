"""The states of the random draws that layers make from streams.

A stream makes a new state for each draw, as a graph is traced. So a checkpoint may be loaded before its states exist,
and a function that is traced again has new ones. Both take over the value that is kept under their name.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

import numpy as np

from symdl.graph import Variable, toposort
from symdl.graph.shared_variables import SharedVariable, read_together, write_together
from symdl.random_streams.base import Streams
from symdl.sharing import shared

FOLDER = "random_keys."  # in the path of each


def keys_behind(outputs: Iterable[Variable], inputs: Container[Variable] = ()) -> list[SharedVariable]:
    return [x for x in toposort(outputs, inputs) if isinstance(x, SharedVariable) and getattr(x.tag, "is_rng", False)]


def reseed(stream: Streams, number: int) -> None:
    """Makes it differ from the stream that it is this copy of, and from the other copies."""
    if (seed := stream.default_instance_seed) is not None:
        seed = int(np.random.SeedSequence([*np.ravel(seed).tolist(), number]).generate_state(1)[0]) or 1
    stream.default_instance_seed = seed
    stream.seed()


class RandomKeys:
    def __init__(self) -> None:
        self._keys: dict[str, SharedVariable] = {}  # an empty one stands for none
        self._first: dict[str, np.ndarray] = {}
        self._counts: dict[str, int] = {}

    def by_name(self) -> dict[str, SharedVariable]:
        return {name: key for name, key in self._keys.items() if key.cell.value.size}

    def use(self, purpose: str, keys: Sequence[SharedVariable], start: int = 0) -> None:
        """Has `keys` go on from where the last ones for this purpose are."""
        for n, key in enumerate(keys, start):
            if (old := self._keys.get(name := f"{purpose}.{n}")) is key:
                continue
            (fresh,) = read_together([key])
            self._first.setdefault(name, fresh)
            if old is not None and key not in set(self._keys.values()):
                (value,) = read_together([old])
                if (value.dtype, value.shape) == (fresh.dtype, fresh.shape):
                    write_together({key: value})
            self._keys[name] = key

    def add(self, purpose: str, keys: Sequence[SharedVariable]) -> None:
        """The same, for keys that come after those that were added before."""
        start = self._counts.get(purpose, 0)
        self._counts[purpose] = start + len(keys)
        self.use(purpose, keys, start)

    def to_restore(self, saved: dict[str, np.ndarray]) -> dict[SharedVariable, np.ndarray]:
        """The values to write. A key that was not saved had not been drawn from, so it starts again."""
        values = {key: self._first.get(name, np.zeros(0, key.dtype)) for name, key in self._keys.items()}
        for name, value in saved.items():
            if name not in self._keys and value.ndim == 1 and value.dtype.kind == "u":
                self._keys[name] = shared(value[:0])
            if name in self._keys:
                own = self._first.get(name, np.zeros(value.size, self._keys[name].dtype))
                if (own.dtype, own.shape) == (value.dtype, value.shape):
                    values[self._keys[name]] = value
        return values

"""The progress bar of `fit`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable

from tqdm.auto import tqdm

_SECONDS_BETWEEN_REPORTS = 0.2


class Progress:
    """One bar for all the epochs. It says how many steps may run before it is told again, which keeps it cheap."""

    def __init__(self, names: Iterable[str], epochs: range, batches: int, is_shown: bool) -> None:
        self.names, self.epochs, self.batches = list(names), epochs, batches
        self.shown: dict[str, float] = {}  # the figures of the last whole epoch
        self.steps_to_go = self._burst = 1
        self._done, self._reported = 0, time.monotonic()
        self._began = self._reported
        self.bar = tqdm(total=len(epochs) * batches, unit="batch", miniters=1, disable=not is_shown)

    def advance(self, steps: int, means: Callable[[], list[float]]) -> None:
        self._done += steps
        self.steps_to_go -= steps
        if self.steps_to_go:
            return
        if (now := time.monotonic()) - self._began < _SECONDS_BETWEEN_REPORTS / 4:
            self._burst *= 2
        elif now - self._began > _SECONDS_BETWEEN_REPORTS:
            self._burst = max(self._burst // 2, 1)
        if now - self._reported > _SECONDS_BETWEEN_REPORTS:
            self._report(self.shown | dict(zip(self.names, means())))  # which also waits for a GPU
            self._reported = now
        self.steps_to_go, self._began = self._burst, now

    def _report(self, figures: dict[str, float]) -> None:
        if self._done and not self.bar.disable:
            epoch = self.epochs[(self._done - 1) // self.batches]
            self.bar.set_description(f"epoch {epoch}/{self.epochs[-1]}", refresh=False)
            self.bar.set_postfix(figures, refresh=False)
            self.bar.update(self._done - self.bar.n)

    def close(self) -> None:
        self._report(self.shown)
        self.bar.close()

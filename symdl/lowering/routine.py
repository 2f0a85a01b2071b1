"""A routine, as the cache keeps it beside its machine code."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Routine(NamedTuple):
    source: str
    constants: list[int | np.ndarray]  # a node's number, or a value that the optimizer computed
    results: list[tuple[str, int, int]]  # dtype, rank, and the shared variable that it replaces or -1
    written: list[int]  # the shared variables that are overwritten
    is_long: bool
    launcher: str  # the Python that launches CUDA kernels

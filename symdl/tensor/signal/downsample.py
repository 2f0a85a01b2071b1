"""The name that pooling had before `signal.pool`."""

from __future__ import annotations

from typing import Any

from symdl.errors import filter_traceback
from symdl.graph import Variable
from symdl.tensor.signal.pool import max_pool_2d_same_size, pool_2d

__all__ = ["max_pool_2d", "max_pool_2d_same_size"]


@filter_traceback
def max_pool_2d(
    input: Any, ds: Any, ignore_border: bool | None = None, st: Any = None, padding: Any = (0, 0), mode: str = "max"
) -> Variable:
    return pool_2d(input, ds, ignore_border, st, padding, mode)

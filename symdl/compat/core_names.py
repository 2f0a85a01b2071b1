"""Names at the top of Theano that symdl's own interface does without."""

from typing import Any

import numpy as np

from symdl.configuration import change_flags
from symdl.graph.types import dtype_name

__all__ = ["_asarray", "change_flags"]


def _asarray(a: Any, dtype: Any, order: Any = None) -> np.ndarray:
    return np.asarray(a, dtype_name(dtype), order)

"""Names that Python and NumPy have removed since Theano's day."""

import collections
import collections.abc
import fractions
import inspect
import math
import time
from types import ModuleType
from typing import Any

import numpy as np

from symdl.codegen.ir.dtypes import DTYPES

ArgSpec = collections.namedtuple("ArgSpec", "args varargs keywords defaults")

_REMOVED: dict[ModuleType, dict[str, Any]] = {
    np: {
        "int": int, "float": float, "complex": complex, "object": object, "str": str, "unicode": str,
        "float_": np.float64, "string_": np.bytes_, "unicode_": np.str_,
        "Inf": np.inf, "Infinity": np.inf, "infty": np.inf, "PINF": np.inf, "NINF": -np.inf, "NaN": np.nan,
        "alltrue": np.all, "sometrue": np.any, "product": np.prod, "cumproduct": np.cumprod, "round_": np.round,
        "row_stack": np.vstack, "trapz": np.trapezoid, "asscalar": lambda array: array.item(),
        "cast": {
            key: lambda value, dtype=dtype: np.asarray(value).astype(dtype)
            for dtype in map(np.dtype, DTYPES)
            for key in (dtype, dtype.name, dtype.type, dtype.char)
        },
    },
    collections: {name: getattr(collections.abc, name) for name in collections.abc.__all__ if name != "ByteString"},
    inspect: {"ArgSpec": ArgSpec, "getargspec": lambda function: ArgSpec(*inspect.getfullargspec(function)[:4])},
    time: {"clock": time.process_time},
    fractions: {"gcd": math.gcd},
}  # fmt: skip


def restore_removed_aliases() -> None:
    for module, aliases in _REMOVED.items():
        for name, value in aliases.items():
            vars(module).setdefault(name, value)

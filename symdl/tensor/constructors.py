"""Input variables: `scalar` to `tensor7`, `row` and `col`, with dtype prefixes (`fmatrix`) and plurals (`dvectors`)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.graph.types import TensorType

_PATTERNS = {
    "scalar": (),
    "vector": (False,),
    "matrix": (False, False),
    "row": (True, False),
    "col": (False, True),
    **{f"tensor{rank}": (False,) * rank for rank in range(3, 8)},
}
_PREFIXES = {"b": "int8", "w": "int16", "i": "int32", "l": "int64", "f": "float32", "d": "float64"}
_REFUSED_PREFIXES = {"c": "complex64", "z": "complex128"}


def tensor(dtype: Any = None, broadcastable: Any = None, name: str | None = None, shape: Any = None) -> Variable:
    return TensorType(dtype, broadcastable, shape=shape)(name)


def _constructor(pattern: tuple[bool, ...], default: str | None) -> Callable[..., Variable]:
    def construct(name: str | None = None, dtype: Any = default, shape: Any = None) -> Variable:
        """An input variable. The dtype is `config.floatX` unless one is given, and `shape` fixes extents."""
        return tensor(dtype, pattern, name, shape)

    return construct


def _plural(one: Callable[..., Variable]) -> Callable[..., Any]:
    def construct(*names: Any) -> Any:
        """Several inputs: from their names, from a count, or from a string of one-letter names."""
        if len(names) == 1 and isinstance(names[0], int):
            return [one() for _ in range(names[0])]
        if len(names) == 1:
            names = tuple(names[0])
            if " " in names:
                raise user_error(ValueError, "give the names as separate strings")
        made = [one(name) for name in names]
        return made[0] if len(made) == 1 else made

    return filter_traceback(construct)


def _all_constructors() -> dict[str, Any]:
    made: dict[str, Any] = {}
    for name, pattern in _PATTERNS.items():
        kinds: dict[str, Any] = {prefix: TensorType(dtype, pattern) for prefix, dtype in _PREFIXES.items()}
        kinds |= {
            prefix: filter_traceback(_constructor(pattern, dtype))
            for prefix, dtype in {"": None, **_REFUSED_PREFIXES}.items()
        }
        for prefix, one in kinds.items():
            made[prefix + name] = one
            made[prefix + ("matrices" if name == "matrix" else name + "s")] = _plural(one)
    return made


CONSTRUCTORS = _all_constructors()

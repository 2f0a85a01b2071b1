"""Threefry-2x32 with 20 rounds (Salmon et al., 2011): random bits as a function of a counter and a key.

No element depends on another, so a draw is elementwise work, with one result on every device.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from symdl.codegen.ir import expr as E
from symdl.codegen.ir.dtypes import DTYPES, as_wide_as
from symdl.codegen.ir.functions import DEFINITIONS
from symdl.graph import Variable
from symdl.graph.primitives import Iota, Map, Reshape
from symdl.tensor.layout import dimshuffle, pattern_of, product
from symdl.tensor.scalar_op import ScalarOp, as_dtype, builtin, same

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
_BLOCK_SPACING = 1 << 60  # between the counters of one element, which is more than any tensor has elements


def threefry(x: Any, y: Any, key_low: Any, key_high: Any) -> tuple[Any, Any]:
    """Two random words from a counter and a key. All are uint32, as arrays or as generated code."""
    keys = key_low, key_high, key_low ^ key_high ^ _PARITY
    x, y = x + keys[0], y + keys[1]
    for group in range(1, 6):
        for distance in _ROTATIONS[(group - 1) % 2]:
            x = x + y
            y = (y << distance | y >> 32 - distance) ^ x
        x, y = x + keys[group % 3], y + (keys[(group + 1) % 3] + group)
    return x, y


def _halves(cast: Callable[[Any, str], Any], *wholes: Any) -> list[Any]:
    return [cast(half, "uint32") for whole in wholes for half in (whole, whole >> 32)]


def _word(n: int) -> ScalarOp:
    """One word of the block for a uint64 counter and key."""
    name = f"threefry_word{n}"
    DEFINITIONS[name] = lambda *words: threefry(*words)[n]  # printed once, however many draws call it

    def in_numpy(counter: np.ndarray, key: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return threefry(*_halves(np.astype, counter, key))[n]

    return builtin(name, same, in_numpy, native=lambda *args: E.apply(name, *_halves(E.cast, *args)), arity=2)


def _fraction(reinterpret: Callable[[Any, str], Any], bits: Any) -> Any:
    """The leading bits as the middle of one of the equal steps from 0 to 1, so never as either end."""
    real = np.dtype(as_wide_as(str(bits.dtype), "f"))
    digits, one = np.finfo(real).nmant, int(np.ones((), real).view(bits.dtype))
    return reinterpret(bits >> 8 * real.itemsize - digits | one, real.name) - (1 - 2.0 ** -(digits + 1))


def _joined(high: Any, low: Any) -> Any:
    return high << 32 | low


_WORDS = _word(0), _word(1)
_JOIN = builtin("join_words", same, _joined, native=_joined, arity=2)
_FRACTION = builtin(
    "fraction", same, partial(_fraction, lambda x, to: x.view(to)), native=partial(_fraction, E.bitcast)
)


def fractions(key: Variable, shape: Sequence[Variable], dtype: str, count: int = 1) -> list[Variable]:
    """Independent tensors, uniform on (0, 1). `key` is one uint64, and elements count in row-major order."""
    places = as_dtype(Reshape(pattern_of(shape))(Iota()(product(shape)), *shape), "uint64")
    key = dimshuffle(key, ["x"] * len(shape))

    def word(n: int) -> Variable:
        return Map(_WORDS[n % 2], "uint32")(places + n // 2 * _BLOCK_SPACING if n > 1 else places, key)

    def bits(n: int) -> Variable:
        if DTYPES[dtype].itemsize <= 4:
            return word(n)
        return _JOIN(*(as_dtype(word(2 * n + k), "uint64") for k in (0, 1)))

    return [Map(_FRACTION, dtype)(bits(n)) for n in range(count)]

"""The table of dtypes. Elsewhere a dtype is its name, and whatever depends on it is read from here."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal


@dataclass(frozen=True)
class Dtype:
    name: str
    kind: Literal["b", "i", "u", "f"]  # as in NumPy: bool, signed, unsigned or float
    itemsize: int
    accumulator: str  # in which sums of it are kept
    ctype: str  # its name in generated code
    c_builtin: str  # what that is a typedef of, as NVRTC has no <stdint.h>
    c_public: str  # its name in an exported header
    c_suffix: str = ""  # of literals and of libm's functions

    @cached_property
    def limits(self) -> tuple[Any, Any]:
        """The lowest and the highest value."""
        count = 1 << 8 * self.itemsize
        signed, unsigned = (-count // 2, count // 2 - 1), (0, count - 1)
        return {"b": (False, True), "i": signed, "u": unsigned, "f": (-math.inf, math.inf)}[self.kind]


DTYPES = {row.name: row for row in [
    Dtype("bool",    "b", 1, "int64",   "u8",  "unsigned char",      "uint8_t"),
    Dtype("int8",    "i", 1, "int64",   "i8",  "signed char",        "int8_t"),
    Dtype("int16",   "i", 2, "int64",   "i16", "short",              "int16_t"),
    Dtype("int32",   "i", 4, "int64",   "i32", "int",                "int32_t"),
    Dtype("int64",   "i", 8, "int64",   "i64", "long long",          "int64_t"),
    Dtype("uint8",   "u", 1, "uint64",  "u8",  "unsigned char",      "uint8_t"),
    Dtype("uint16",  "u", 2, "uint64",  "u16", "unsigned short",     "uint16_t"),
    Dtype("uint32",  "u", 4, "uint64",  "u32", "unsigned",           "uint32_t"),
    Dtype("uint64",  "u", 8, "uint64",  "u64", "unsigned long long", "uint64_t"),
    Dtype("float32", "f", 4, "float64", "f32", "float",              "float", c_suffix="f"),
    Dtype("float64", "f", 8, "float64", "f64", "double",             "double"),
]}  # fmt: skip


def of_kinds(kinds: str) -> tuple[str, ...]:
    return tuple(name for name, row in DTYPES.items() if row.kind in kinds)


FLOATS, INTEGERS, SIGNED = of_kinds("f"), of_kinds("iu"), of_kinds("i")


def as_wide_as(dtype: str, kind: str) -> str:
    """The dtype of another kind that has as many bits."""
    return next(name for name in of_kinds(kind) if DTYPES[name].itemsize == DTYPES[dtype].itemsize)

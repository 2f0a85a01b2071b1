"""Prints routines as a C library of their own, which needs only a compiler and libm."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from symdl.codegen.cache import digest
from symdl.codegen.cpu.routine import render_together
from symdl.codegen.cpu.target import Cpu
from symdl.codegen.ir.dtypes import DTYPES
from symdl.codegen.ir.program import Allocate, Program
from symdl.codegen.ir.statuses import FAILED_IN_BODY, NO_MEMORY, WRONG_GUESS

_LAUNCH_HEADER = Path(__file__).with_name("launch.h")
_SKELETON = Path(__file__).with_suffix(".c")
_PROBLEMS = {
    "NO_MEMORY": (NO_MEMORY, "there is not enough memory"),
    "BAD_SHAPE": (WRONG_GUESS, "an argument has a shape that its type does not allow"),
    "FAILED_IN_BODY": (FAILED_IN_BODY, "inside a loop or a branch, a shape does not fit or an index is out of range"),
    "BAD_FILE": (-5, "the file of weights cannot be opened or written"),
    "BAD_WEIGHTS": (-6, "the file of weights is truncated, or is for another function"),
    "BAD_PROCESSOR": (-7, "this processor lacks the vector instructions that the function was exported for"),
}
_NOISY_WARNINGS = ("unused-variable", "unused-parameter", "unused-function", "psabi", "tautological-compare")
_EXACT_ARITHMETIC = """\
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || __FINITE_MATH_ONLY__
#error "fast-math gives wrong numbers here: compile this file with -fno-fast-math"
#elif defined(__INTEL_LLVM_COMPILER) /* it reorders sums by default, and defines none of these */
#pragma float_control(precise, on)
#endif
#ifdef __clang__
#pragma clang fp contract(off)
#else
#pragma GCC optimize("wrapv", "no-strict-aliasing", "fp-contract=off")
#endif"""
_WRONG_FAMILY = '#ifndef __{family}__\n#error "exported with simd={simd}, which needs {family}"\n#endif'
_FOR_FEATURES = """\
#ifdef __clang__
#pragma clang attribute push(__attribute__(({target})), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC {target}
#endif

{routines}

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif"""


class Array(NamedTuple):
    """An argument, a weight or an output. A weight that `is_fixed` never changes its shape."""

    label: str
    dtype: str
    ndim: int
    value: np.ndarray | None = None
    is_fixed: bool = False

    @property
    def ctype(self) -> str:
        return DTYPES[self.dtype].c_public


class Alternative(NamedTuple):
    """A program, and the shapes that it takes. `places` and `homes` number the arrays of its operands and results."""

    program: Program
    guard: Sequence[int]
    places: Sequence[int]
    homes: Sequence[int]


def c_string(text: str) -> str:
    """A literal that is as safe inside a comment as outside."""
    data = text.encode(errors="backslashreplace")
    safe = (c if re.match(r"[\w .,:;()'=<>+-]", c, re.ASCII) else f"\\{ord(c):03o}" for c in map(chr, data))
    return f'"{"".join(safe)}"'


def _commas(items: Iterable[object]) -> str:
    """C has no empty arrays."""
    return "{" + (", ".join(map(str, items)) or "0") + "}"


@dataclass(frozen=True)
class Library:
    """`checks` says what each positive status means. The first alternative that takes a call's shapes runs it."""

    name: str
    arguments: Sequence[Array]
    shared: Sequence[Array]
    constants: Sequence[Array]
    outputs: Sequence[Array]
    alternatives: Sequence[Alternative]
    checks: Sequence[str]
    cpu: Cpu

    @property
    def _stored(self) -> list[Array]:
        return [*self.shared, *self.constants]

    @property
    def _features(self) -> list[str]:
        return [flag.removeprefix("-m") for flag in self.cpu.isa.flags if "=" not in flag]

    @property
    def _signature(self) -> int:
        """Weights that have been trained further still fit. Constants are a part of the function."""
        kinds = [(x.dtype, x.ndim, x.is_fixed and np.shape(x.value)) for x in self.shared]  # type: ignore[arg-type]
        return int(digest(repr(kinds), *(np.asarray(x.value).tobytes() for x in self.constants))[:15], 16)

    def weights(self) -> Iterable[bytes]:
        yield np.int64(self._signature).tobytes()
        for value in (np.asarray(x.value) for x in self._stored):
            yield from (np.array(value.shape, np.int64).tobytes(), value.tobytes())

    def _prototype(self, is_described: bool) -> str:
        lines = [f"{self.name}_state *state,"]
        for n, x in enumerate(self.arguments):
            formal = f"const {x.ctype} *input{n}, const int64_t shape{n}[{x.ndim}]" if x.ndim else f"{x.ctype} input{n}"
            lines.append(f"{formal}, /* {c_string(x.label)} */" if is_described else f"{formal},")
        return "\n    ".join([f"int {self.name}_call(", *lines, f"{self.name}_results *results)"])

    def header(self) -> str:
        name, fields = self.name, []
        for n, x in enumerate(self.outputs):
            field = f"const {x.ctype} *output{n}; int64_t shape{n}[{x.ndim}]" if x.ndim else f"{x.ctype} output{n}"
            fields.append(f"  {field}; /* {c_string(x.label)} */\n")
        return f"""\
/* Exported by symdl. Build with GCC or Clang: cc -O2 -fwrapv -fno-strict-aliasing {name}.c ... -lm
   Arrays are row-major. Functions return 0, or else a status that {name}_error explains. */
#ifndef {name}_H
#define {name}_H
#include <stdint.h>
#ifdef __cplusplus
extern "C" {{
#endif

/* The weights and the memory to work in. Each thread needs its own. */
typedef struct {name}_state {name}_state;

/* The arrays belong to the state. They last through its next call, and so may be arguments of that. */
typedef struct {{
{"".join(fields) or "  char none;" + chr(10)}}} {name}_results;

int {name}_open({name}_state **state, const char *weights_path);

/* A call that fails changes no weight. `results` may be null. */
{self._prototype(is_described=True)};

/* Writes the weights, as calls have updated them. */
int {name}_save(const {name}_state *state, const char *weights_path);
void {name}_close({name}_state *state);
const char *{name}_error(int status);

#ifdef __cplusplus
}}
#endif
#endif
"""

    def _tables(self) -> Iterable[str]:
        arrays, ways = [*self.arguments, *self._stored], self.alternatives
        arenas = (sum(isinstance(s, Allocate) and bool(s.offsets) for s in way.program.all_steps()) for way in ways)
        lowest = min(status for status, _ in _PROBLEMS.values())
        numbers = {
            "ARGUMENTS": len(self.arguments),
            "SHARED": len(self.shared),
            "ARRAYS": len(arrays),
            "OUTPUTS": len(self.outputs),
            "RESULTS": max(len(way.homes) for way in ways),
            "ARENAS": max(arenas),
            "MOST_AXES": max([1, *(x.ndim for x in (*arrays, *self.outputs))]),
            "ALL_AXES": len(ways[0].guard),
            "VARIANTS": len(ways),
            "CHECKS": len(self.checks),
            "LOWEST_STATUS": lowest,
        } | {name: status for name, (status, _) in _PROBLEMS.items()}
        yield f"enum {_commas(f'{name} = {n}' for name, n in numbers.items())};"
        yield "typedef struct { int itemsize, ndim; } Kind;"
        yield "typedef struct { Routine *run; int operands, results;"
        yield "  const i64 *guard; const int *places, *homes; } Variant;"
        for name, own in (("array", arrays), ("output", self.outputs)):
            kinds = [_commas([DTYPES[x.dtype].itemsize, x.ndim]) for x in own] or ["{0, 0}"]
            yield f"static const Kind {name}_kinds[] = {_commas(kinds)};"
        sizes = (np.asarray(x.value).nbytes if x.is_fixed else -1 for x in arrays)
        yield f"static const i64 fixed_bytes[] = {_commas(sizes)}, signature = {self._signature}LL;"
        rows = []
        for n, way in enumerate(ways):
            yield f"static const i64 guard{n}[] = {_commas(way.guard)};"
            yield f"static const int places{n}[] = {_commas(way.places)}, homes{n}[] = {_commas(way.homes)};"
            rows.append(f"{{run{n}, {len(way.places)}, {len(way.homes)}, guard{n}, places{n}, homes{n}}}")
        yield f"static const Variant variants[] = {_commas(rows)};"
        texts = {0: "no error"} | dict(_PROBLEMS.values()) | dict(enumerate(self.checks, 1))
        messages = (f"\n  {c_string(texts.get(status, ''))}" for status in range(lowest, len(self.checks) + 1))
        yield f"static const char *const messages[] = {_commas(messages)};"

    def _entry(self) -> Iterable[str]:
        numbered = list(enumerate(self.arguments))
        yield self._prototype(is_described=False) + " {"
        yield f"  const void *data[] = {_commas(f'input{n}' if x.ndim else f'&input{n}' for n, x in numbered)};"
        yield f"  const int64_t *shapes[] = {_commas(f'shape{n}' if x.ndim else 0 for n, x in numbered)};"
        yield "  int status = call(state, data, shapes);\n  if (status || !results) return status;"
        for n, x in enumerate(self.outputs):
            block = f"state->results[state->turn][{n}]"
            yield f"  results->output{n} = {'' if x.ndim else '*'}(const {x.ctype} *){block}.data;"
            yield from (f"  results->shape{n}[{axis}] = {block}.shape[{axis}];" for axis in range(x.ndim))
        yield "  return 0;\n}"

    def _routines(self) -> str:
        """They are compiled for the instruction set, whatever the flags. The code that checks the processor is not."""
        routines = render_together([way.program for way in self.alternatives], self.cpu)
        if not self._features:
            return routines
        return _FOR_FEATURES.format(target=f'target("{",".join(self._features)}")', routines=routines)

    def source(self) -> str:
        parts = [f'/* Exported by symdl. See the header. */\n#include "{self.name}.h"']
        if self.cpu.isa.instructions:
            parts.append(_WRONG_FAMILY.format(simd=self.cpu.isa.name, family="x86_64" if self._features else "aarch64"))
        supported = " && ".join(f'__builtin_cpu_supports("{name}")' for name in self._features) or "1"
        parts += [
            _EXACT_ARITHMETIC,
            "\n".join(f'#pragma GCC diagnostic ignored "-W{name}"' for name in _NOISY_WARNINGS),
            self._routines(),
            _LAUNCH_HEADER.read_text(),
            "\n".join(self._tables()),
            _SKELETON.read_text().replace("PROCESSOR_FITS", supported).replace("PREFIX", self.name),
            "\n".join(self._entry()),
        ]
        return "\n\n".join(parts) + "\n"

"""Builds a routine's shared object from new kernels and from those that the cache has compiled already."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from symdl.codegen.cache import KernelCache
from symdl.codegen.cpu.routine import c_file
from symdl.codegen.cpu.target import Cpu, available_threads
from symdl.codegen.cpu.toolchain import ROUTINE_FLAGS, Compiler
from symdl.codegen.ir.program import Code, Rendered

_SHORTEST_PART = 30_000  # characters. For less, one run of the compiler beats several and a link
_LINKAGE = '__attribute__((weak, visibility("hidden")))'  # two object files in the cache may both have a kernel


def _length(code: Code) -> int:
    return sum(map(len, code.functions.values()))


def _parts(codes: Sequence[Code]) -> Iterable[list[Code]]:
    """Of about equal length, one for each job."""
    *starts, length = accumulate(map(_length, codes), initial=0)
    jobs = min(available_threads(), 1 + length // _SHORTEST_PART)
    parts: dict[int, list[Code]] = {}
    for start, code in zip(starts, codes):
        parts.setdefault(jobs * start // length, []).append(code)
    return parts.values()


def _file(codes: Sequence[Code], names: Mapping[str, str]) -> str:
    """The routine's `names` for its kernels stand for their symbols, which are the same in every routine."""
    aliases = "".join(f"#define {name} {symbol}\n" for symbol, name in names.items())
    return aliases + c_file(codes, names, _LINKAGE)


def build(rendered: Rendered, compiler: Compiler, cpu: Cpu, cache: KernelCache) -> bytes:
    flags = [*ROUTINE_FLAGS, *compiler.tuning, *cpu.isa.flags]
    if rendered.is_draft:
        flags.append("-Og")  # a third of the time of -O2
    *kernels, routine = rendered.codes
    new = [code for code in kernels if code.binary is None]
    objects = list(dict.fromkeys(code.binary for code in kernels if code.binary))
    if sum(map(_length, new)) < _SHORTEST_PART:
        return compiler.build(_file([*new, routine], rendered.names) if objects else rendered.source, flags, objects)
    parts = list(_parts(new))
    sources = [(_file(codes, rendered.names), flags) for codes in parts]
    calling = _file([routine], rendered.names), [*flags, "-O0"] if rendered.is_draft else flags
    *made, main = compiler.compile([*sources, calling])
    for codes, binary in zip(parts, made):
        cache.put(binary, {code.key: code for code in codes if code.launches})
    return compiler.build(None, flags, [main, *made, *objects])

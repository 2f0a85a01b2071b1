"""`profile=True`: where the time of a function's calls goes, and why and for how long it was compiled."""

from __future__ import annotations

import atexit
import linecache
import os
import sys
import time
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TextIO

import numpy as np

from symdl.codegen.instruments import with_tallies
from symdl.codegen.ir.program import Program
from symdl.compile.compiled import Compilation, CompiledFunction
from symdl.compile.wrapping import Wrapper
from symdl.errors import Origin
from symdl.inspecting.kernels import KernelReport, Timing, reports_of
from symdl.inspecting.notation.terms import printable, shortened
from symdl.locks import new_lock
from symdl.lowering.computation import Computation
from symdl.lowering.variants import Variant
from symdl.lowering.watching import Instrument

_MOST_ROWS = 20


@dataclass(eq=False)
class RoutineProfile:
    """One compilation: its `reason`, the `seconds` that each stage took, and what its routine has done since."""

    reason: str
    seconds: dict[str, float]
    _key: tuple[Computation, Variant] | None  # until the function is gone
    _reports: list[KernelReport]
    _table: Any  # which the routine counts in
    _zero: Any = 0

    @property
    def kernels(self) -> list[KernelReport]:
        rows = (np.asarray(self._table) - self._zero).tolist()
        for report, (runs, nanoseconds, flops, traffic) in zip(self._reports, rows):
            report.timing = Timing(runs, nanoseconds / 1e9, flops, traffic)
        return self._reports

    @property
    def peak_bytes(self) -> int:
        """Of temporaries and results."""
        return int(np.asarray(self._table)[len(self._reports) :, 0].sum())


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.{2 if seconds * scale < 100 else 0}f} {unit}"


def size(nbytes: int) -> str:
    return f"{nbytes / 1e6:.1f} MB" if nbytes >= 1e6 else f"{nbytes / 1e3:.1f} kB"


def _fitted(text: str, width: int) -> str:
    return shortened(printable(text), width)


def _places(lines: Iterable[Origin]) -> str:
    by_file: dict[str, dict[str, None]] = defaultdict(dict)
    for origin in lines:
        by_file[os.path.basename(origin.file)][f"{origin.line}'" if origin.gradient_of else str(origin.line)] = None
    return " ".join(f"{file}:{','.join(numbers)}" for file, numbers in by_file.items())


def _table(heading: str, rows: Sequence[tuple[float, str]], total: float, most: int) -> Iterator[str]:
    """Rows in their order, leaving out the quickest if there are too many."""
    shown = set(sorted(range(len(rows)), key=lambda n: -rows[n][0])[:most])
    yield f"\n share  {heading}"
    yield from (f"{seconds / total:6.1%}  {text}".rstrip() for n, (seconds, text) in enumerate(rows) if n in shown)
    if rest := [seconds for n, (seconds, _) in enumerate(rows) if n not in shown]:
        yield f"{sum(rest) / total:6.1%}  in {len(rest)} more"


class ProfileStats(Instrument):
    """What `f.profile` is. Several functions may be given the same one. It is printed at exit unless it was before."""

    def __init__(self, atexit_print: bool = True, message: str | None = None, **options: Any) -> None:
        self.message = message
        self.routines: list[RoutineProfile] = []
        self.fct_callcount, self.fct_call_time = 0, 0.0  # without compilation
        self.shared_bytes = 0
        self._is_news, self._turn = False, new_lock()
        if atexit_print:
            atexit.register(lambda: self.summary() if self._is_news else None)

    def added_to(self, program: Program, operands: int) -> tuple[Program, Sequence[np.ndarray]]:
        watched, table = with_tallies(program, operands)
        return watched, [table]

    def loaded(self, compilation: Compilation) -> None:
        computation, variant, reason, seconds, generated, constants = compilation
        start, reports = time.perf_counter(), reports_of(computation, generated)
        seconds["load"] += time.perf_counter() - start
        self.routines.append(RoutineProfile(reason, seconds, (computation, variant), reports, constants[-1]))

    def kernels_of(self, computation: Computation, variant: Variant) -> list[KernelReport] | None:
        return next((routine.kernels for routine in self.routines if routine._key == (computation, variant)), None)

    def _let_go(self, computation: Computation) -> None:
        """A profile that waits for the exit must not keep a dead function's graph, or its shared variables."""
        for routine in self.routines:
            if routine._key and routine._key[0] is computation:
                routine._key = None
                for report in routine._reports:
                    report.nodes, report.buffers = [], []

    @property
    def compile_time(self) -> float:
        return sum(sum(routine.seconds.values()) for routine in self.routines)

    @property
    def peak_bytes(self) -> int:
        return max((routine.peak_bytes for routine in self.routines), default=0)

    @property
    def seconds_by_line(self) -> dict[Origin, float]:
        totals: dict[Origin, float] = defaultdict(float)
        for kernel, timing in self._timed(self.routines):
            for origin, share in kernel.shares.items():
                totals[origin] += share * timing.seconds
        return dict(totals)

    def reset(self) -> None:
        """Forgets the calls so far, such as those of a warm-up."""
        with self._turn:
            self.fct_callcount, self.fct_call_time = 0, 0.0
            for routine in self.routines:
                routine._zero = np.array(routine._table)

    @staticmethod
    def _timed(routines: Iterable[RoutineProfile]) -> list[tuple[KernelReport, Timing]]:
        return [(k, k.timing) for routine in routines for k in routine.kernels if k.timing and k.timing.runs]

    def _kernel_rows(self, routine: RoutineProfile) -> Iterator[tuple[float, str]]:
        for kernel, (runs, seconds, flops, traffic) in self._timed([routine]):
            rates = (f"{amount / seconds / 1e9:8.1f}" if amount and seconds else " " * 8 for amount in (flops, traffic))
            name = "| " * kernel.depth + kernel.name
            what = f"{_fitted(kernel.summary, 34):34}  {_fitted(_places(kernel.lines), 28)}"
            yield seconds, f"{runs:8} {duration(seconds / runs):>9} {' '.join(rates)}  {name:13} {what}"

    def _line_rows(self) -> Iterator[tuple[float, str]]:
        halves: dict[tuple[str, int], list[float]] = defaultdict(lambda: [0.0, 0.0])
        for origin, seconds in self.seconds_by_line.items():
            halves[origin.file, origin.line][bool(origin.gradient_of)] += seconds
        for place, parts in sorted(halves.items(), key=lambda item: -sum(item[1])):
            calls = max(self.fct_callcount, 1)
            times = " ".join(f"{duration(seconds / calls) if seconds else '':>9}" for seconds in parts)
            text = f"{_places([Origin(*place)])}  {linecache.getline(*place).strip()}"
            yield sum(parts), f"{times}  {_fitted(text, 90)}"

    def _lines(self, most: int) -> Iterator[str]:
        calls, total = self.fct_callcount, sum(timing.seconds for _, timing in self._timed(self.routines))
        yield f"Profile of {_fitted(self.message or 'a function', 100)}"
        pace = f", {duration(self.fct_call_time / calls)} each" if calls else ""
        yield f"{calls} calls{pace}" + (f", of which {duration(total / calls)} in kernels" if total and calls else "")
        if calls and not self.routines:
            yield "Only functions that are compiled, in the mode FAST_RUN, have kernels to time."
            return
        yield f"Peak memory: {size(self.peak_bytes)} of temporaries and results, {size(self.shared_bytes)} shared"
        for number, routine in enumerate(self.routines, 1):
            yield f"\nRoutine {number} took {duration(sum(routine.seconds.values()))} to make. Cause: {routine.reason}"
            stages = ", ".join(f"{stage} {duration(seconds)}" for stage, seconds in routine.seconds.items())
            yield f"  {stages}" if "compile" in routine.seconds else f"  {stages} (its machine code was in the cache)"
            if total and (rows := list(self._kernel_rows(routine))):
                heading = f"    runs      each  GFLOP/s     GB/s  {'kernel':13} {'operations':34}  lines (' gradient)"
                yield from _table(heading, rows, total, most)
        if total:
            yield from _table("  forward  gradient  line (times are for a call)", list(self._line_rows()), total, most)

    def __str__(self) -> str:
        self._is_news = False
        return "\n".join(self._lines(_MOST_ROWS))

    def summary(self, file: TextIO | None = None, n_ops_to_print: int = _MOST_ROWS, **options: Any) -> None:
        """Prints the profile, by default to standard error."""
        self._is_news = False
        print(*self._lines(n_ops_to_print), sep="\n", file=file or sys.stderr)


class ProfiledFunction(Wrapper):
    def __init__(self, given: Any, *arguments: Any) -> None:
        super().__init__(*arguments)
        message = given if type(given) is str else None
        stats = given if isinstance(given, ProfileStats) else ProfileStats(message=message)
        stats.message = stats.message or repr(self)[1:-1].removeprefix("symdl ")
        self.profile = self._stats = stats
        if isinstance(self._inner, CompiledFunction):
            self._inner._instrument = stats
        weakref.finalize(self, stats._let_go, self.computation)

    def _results(self, args: Sequence[Any]) -> list[Any]:
        stats = self._stats
        with stats._turn:  # calls at once would mix up their clocks
            known, start = len(stats.routines), time.perf_counter()
            results = self._inner(*args)
            stats.fct_call_time += time.perf_counter() - start
            stats.fct_callcount, stats._is_news = stats.fct_callcount + 1, True
            for routine in stats.routines[known:]:
                stats.fct_call_time -= sum(routine.seconds.values())
                stats.shared_bytes = max(stats.shared_bytes, sum(x.cell.value.nbytes for x in self.computation.shared))
        return results

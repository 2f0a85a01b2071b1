"""Looks for where symdl loses: at random shapes, on a large product, as shapes change, and beside a busy core."""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
from itertools import product
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from engines import ENGINES
from harness.environments import CACHE, HELD_TO, environment
from harness.jobs import JOBS, make_job
from harness.random_cases import KINDS, drawer, product_of
from harness.report import heading, microseconds, row, times
from harness.timing import let_threads_sleep, seconds

import symdl
import symdl.tensor as T
from symdl.configuration import change_flags

FLOATS = ["float32", "float64"]
CHANGING = [("mlp", "batch"), ("lstm", "steps"), ("lstm", "batch")]
EARLIER_EXTENTS, TIMED_EXTENTS = (40, 47, 29, 64, 18), (21, 50, 75)
THREADED = ["transcendental", "mlp", "lstm"]


class Outcome(NamedTuple):
    ratio: float
    description: str
    ours: float
    peer: str
    theirs: float


def section(title, *titles):
    print(f"\n{title}\n\n{heading(*titles)}", flush=True)


def in_symdl(arguments, formula):
    ops = SimpleNamespace(sum=T.sum, max=T.max, argmax=T.argmax, transposed_copy=T.transpose)
    inputs = [T.TensorType(x.dtype, [False] * x.ndim)() for x in arguments]
    return symdl.function(inputs, formula(ops, *inputs)), arguments


def in_numpy(arguments, formula):
    ops = SimpleNamespace(sum=np.sum, max=np.max, argmax=np.argmax)
    ops.transposed_copy = lambda x, axes: x.transpose(axes).copy()
    return formula, [ops, *arguments]


def in_torch(arguments, formula):
    import torch

    ops = SimpleNamespace(sum=torch.sum, max=torch.amax, argmax=torch.argmax)
    ops.transposed_copy = lambda x, axes: x.permute(axes).contiguous()
    return formula, [ops, *map(torch.from_numpy, arguments)]


def compare(cases, peers, rounds, **timing):
    """An engine runs all the cases in its turn, so that the others' threads are asleep."""
    engines = {"symdl": in_symdl, **peers}
    calls = {name: [make(*case) for _, *case in cases] for name, make in engines.items()}
    for (description, *_), *alike in zip(cases, *calls.values()):
        ours, *theirs = (np.asarray(function(*arguments)) for function, arguments in alike)
        if not all(np.array_equal(ours, answer) for answer in theirs):
            sys.exit(f"the engines disagree on {description}")
    best = dict.fromkeys(engines, np.inf)
    for name in [*engines] * rounds:
        let_threads_sleep()
        best[name] = np.minimum(best[name], [seconds(*call, **timing) for call in calls[name]])
    for n, (description, *_) in enumerate(cases):
        theirs, peer = min((best[name][n], name) for name in peers)
        yield Outcome(theirs / best["symdl"][n], description, best["symdl"][n], peer, theirs)


def outcome_row(outcome, *labels):
    ratio, description, ours, peer, theirs = outcome
    row(*labels, description, microseconds(ours), peer, microseconds(theirs), times(ratio))


def typed_case(dtype, description, *case):
    return f"{description}, {dtype}", *case


def random_shapes(options):
    found = {}
    for position, (kind, draw_case) in enumerate(KINDS.items()):
        rng = np.random.default_rng([options.seed, position])
        dtypes = [FLOATS[n % 2] for n in range(options.cases)]
        cases = [typed_case(dtype, *draw_case(rng, drawer(dtype))) for dtype in dtypes]
        found[kind] = sorted(compare(cases, {"NumPy": in_numpy, "PyTorch": in_torch}, 2, burst=0.002, bursts=3))
    worst_first = sorted(found.items(), key=lambda item: item[1][0])
    section(f"Random shapes, seed {options.seed}", "kind", "losses", "worst ratio", "geometric mean")
    for kind, outcomes in worst_first:
        ratios = [outcome.ratio for outcome in outcomes]
        losses = f"{sum(ratio < 1 for ratio in ratios)} of {len(ratios)}"
        row(kind, losses, times(ratios[0]), times(statistics.geometric_mean(ratios)))
    section("The losses", "kind", "case", "symdl, us", "fastest peer", "its time, us", "ratio")
    for kind, outcomes in worst_first:
        for outcome in (outcome for outcome in outcomes if outcome.ratio < 1):
            outcome_row(outcome, kind)


def large_product(options):
    section("A large product", "case", "symdl, us", "peer", "its time, us", "ratio")
    for dtype in FLOATS:
        draw = drawer(dtype)
        cases = [typed_case(dtype, *product_of(draw, 2048, 2048, 2048, flips)) for flips in product((0, 1), repeat=2)]
        for outcome in compare(cases, {"NumPy's BLAS": in_numpy}, 1, bursts=3):
            outcome_row(outcome)


def changing_shapes(options):
    section("Extents that change", "job", "extent", "compilations", "us", "specialised, us", "slower by")
    for name, extent in CHANGING:
        jobs = {n: JOBS[name][0](np.random.default_rng(0), **{extent: n}) for n in EARLIER_EXTENTS + TIMED_EXTENTS}
        step, routines = ENGINES["symdl"](jobs[EARLIER_EXTENTS[0]], "cpu")[0], set()
        for job in jobs.values():
            step(*job.inputs)
            routines.add(step.source())
        timed = [jobs[n] for n in TIMED_EXTENTS]
        specialised = sum(seconds(*ENGINES["symdl"](job, "cpu")[:2]) for job in timed) / len(timed)
        changing = seconds(lambda step, timed: [step(*job.inputs) for job in timed], [step, timed]) / len(timed)
        slower = f"{changing / specialised - 1:.0%}"
        row(name, extent, len(routines), microseconds(changing), microseconds(specialised), slower)


def busy_core(options):
    section("While another process spins on one core", "job", "idle, us", "one thread, us", "busy, us", "busy / idle")
    for name in THREADED:
        threaded = ENGINES["symdl"](make_job(name, "listed"), "cpu")[:2]
        with change_flags(threads=1):
            single = ENGINES["symdl"](make_job(name, "listed"), "cpu")[:2]
        idle, alone = (seconds(*call, burst=0.05) for call in (threaded, single))
        spin = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
        with subprocess.Popen(spin, stdout=subprocess.PIPE) as spinner:
            try:
                os.sched_setaffinity(spinner.pid, [max(os.sched_getaffinity(0))])
                spinner.stdout.readline()
                busy = seconds(*threaded, burst=0.1)  # long enough for many of the scheduler's slices
            finally:
                spinner.kill()
        row(name, *map(microseconds, (idle, alone, busy)), times(busy / idle))


PARTS = {"shapes": random_shapes, "product": large_product, "changing": changing_shapes, "busy": busy_core}


def run_parts(options):
    for part in options.parts:
        PARTS[part](options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=8, help="random shapes of each kind")
    parser.add_argument("--isa", default="native", choices=HELD_TO, help="hold every engine to this instruction set")
    options = parser.parse_args()
    if options.cases < 1 or options.seed < 0:
        parser.error("--cases must be positive, and --seed must not be negative")
    settings = environment("torch", CACHE, options.isa)
    os.environ.clear()
    os.environ.update(settings)  # which the allocator and the libraries read only as a process starts
    process = multiprocessing.get_context("spawn").Process(target=run_parts, args=[options])
    process.start()
    process.join()
    sys.exit(process.exitcode)


if __name__ == "__main__":
    main()

"""Races symdl against JAX, PyTorch and PyTensor, and makes one table and one chart. See docs/performance.md."""

import argparse
import math
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.environments import CACHE, HELD_TO
from harness.jobs import JOBS, make_job
from harness.limits import Machine
from harness.racing import Declined, Worker, WorkerFailed, race
from harness.report import Heat, Result, around_table, draw_chart, heading, microseconds, row, table, times
from harness.width_jobs import WIDTH_JOBS

PEERS = ["jax", "torch", "torch.compile", "pytensor-c", "pytensor-numba"]
GROUPS = {"core": JOBS, "wider": WIDTH_JOBS}
SIZES = ["listed", "awkward"]
PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
COMPILING_AT_ONCE = 2


def ready_workers(name, size, options):
    """symdl, and the peers that can run the job."""

    def ready(engine):
        try:
            return Worker(engine, name, size, options.cache, isa=options.isa).await_answers()
        except WorkerFailed as reason:
            if engine == "symdl":
                raise
            if not isinstance(reason, Declined):
                print(reason, file=sys.stderr)

    with ThreadPoolExecutor(COMPILING_AT_ONCE) as pool:
        slowest_first = [pool.submit(ready, engine) for engine in reversed(options.engines)]
    workers = [future.result() for future in reversed(slowest_first)]
    return [worker for worker in workers if worker]


def run_heat(name, size, options):
    workers = ready_workers(name, size, options)
    seconds = {worker.engine: median for worker, median in zip(workers, race(workers, options.rounds))}
    heat = Heat(seconds, {worker.engine: worker.peak_megabytes for worker in workers})
    row(name, size, *(microseconds(seconds.get(engine, math.nan)) for engine in options.engines), times(heat.ratio))
    return heat


def time_starts(name, options):
    """By engine, median seconds to the first result: with an empty cache, and with the one that this leaves."""
    engines = [engine for engine in ("symdl", "jax") if engine in options.engines]
    seconds = {state: {engine: [] for engine in engines} for state in ("cold", "warm")}
    for engine in engines * options.starts:
        with tempfile.TemporaryDirectory() as cache:
            for by_engine in seconds.values():
                worker = Worker(engine, name, options.sizes[0], cache, isa=options.isa)
                by_engine[engine].append(worker.await_first_result())
                worker.close()
    return {state: {key: statistics.median(x) for key, x in found.items()} for state, found in seconds.items()}


def measure(name, machine, options):
    try:
        result = Result(name, {size: run_heat(name, size, options) for size in options.sizes})
    except Declined as reason:
        return Result(name, excuse=str(reason))
    if (job := make_job(name, options.sizes[0])).flops:
        least, result.limit = machine.least_seconds(job)
        result.share_of_limit = least / result.heats[options.sizes[0]].seconds["symdl"]
    if options.starts:
        result.starts = time_starts(name, options)
    return result


def parse_options():
    names = [*JOBS, *WIDTH_JOBS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=names, help=f"any of {', '.join([*GROUPS, *names])}")
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--sizes", nargs="+", default=SIZES, choices=SIZES)
    parser.add_argument("--rounds", type=int, default=9, help="turns that each engine takes")
    parser.add_argument("--starts", type=int, default=1, help="times to time each start-up; 0 skips that")
    parser.add_argument("--isa", default="native", choices=HELD_TO, help="hold every engine to this instruction set")
    parser.add_argument("--cache", type=Path, default=CACHE)
    parser.add_argument("--chart", type=Path, help="draw the chart in this SVG or PNG file")
    parser.add_argument("--write", action="store_true", help=f"put the table in docs/{PAGE.name}, and the chart by it")
    options = parser.parse_args()
    options.jobs = [name for given in options.jobs for name in GROUPS.get(given, [given])]
    if unknown := set(options.jobs) - set(names):
        parser.error(f"there is no job called {', '.join(sorted(unknown))}")
    if options.rounds < 1 or options.starts < 0:
        parser.error("--rounds must be positive, and --starts must not be negative")
    options.engines = ["symdl", *options.peers]
    if options.write:
        options.chart = options.chart or PAGE.with_suffix(".svg")
        try:
            around_table(PAGE.read_text())  # before the race rather than after it
        except ValueError as error:
            parser.error(f"{PAGE}: {error}")
    return options


def main():
    options = parse_options()
    machine = Machine(options.isa)
    print("Microseconds a call:\n", heading("job", "size", *options.engines, "ratio"), sep="\n", flush=True)
    groups = {
        title: [measure(name, machine, options) for name in jobs if name in options.jobs]
        for title, jobs in GROUPS.items()
    }
    summary = table(groups, options.sizes, machine)
    print(f"\n{summary}")
    if options.write:
        PAGE.write_text(summary.join(around_table(PAGE.read_text())))
    if options.chart:
        draw_chart([result for results in groups.values() for result in results], options.sizes, options.chart)


if __name__ == "__main__":
    try:
        main()
    except WorkerFailed as failure:
        sys.exit(str(failure))

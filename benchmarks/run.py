"""Races symdl against JAX, PyTorch and PyTensor, and prints Markdown tables. See docs/performance.md."""

import argparse
import atexit
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from jobs import JOBS

PEERS = ["jax", "torch", "torch.compile", "pytensor-c", "pytensor-numba"]


def environment(cache):
    """Gives every engine its best settings, and its compile cache in `cache`."""
    settings = {key: value for key, value in os.environ.items() if key not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    return settings | {
        "SYMDL_FLAGS": f"{settings.get('SYMDL_FLAGS', '')},base_compiledir={cache}/symdl",
        "PYTENSOR_FLAGS": f"{settings.get('PYTENSOR_FLAGS', '')},base_compiledir={cache}/pytensor",
        "TORCHINDUCTOR_CACHE_DIR": f"{cache}/inductor",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "JAX_COMPILATION_CACHE_DIR": f"{cache}/jax",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }


class WorkerFailed(Exception):
    pass


class Worker:
    """An engine's process. It is stopped between its turns, so that its idle threads cannot spin."""

    def __init__(self, engine, job, size, cache, device="cpu"):
        limits = ["MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"]
        settings = environment(cache) | ({} if engine == "symdl" else dict.fromkeys(limits, str(2**31 - 1)))
        command = [sys.executable, str(Path(__file__).with_name("worker.py")), engine, job, size, device]
        self.engine, self.job, self.times, self.started = engine, job, [], time.perf_counter()
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=settings)
        self.answers = None
        atexit.register(self.close)

    def await_answers(self):
        self.read()
        self.start_seconds = time.perf_counter() - self.started
        self.answers = self.read()["answers"]
        self.process.send_signal(signal.SIGSTOP)
        return self

    def agrees_with(self, other):
        return self.answers is not None and np.allclose(self.answers, other.answers, rtol=2e-3, atol=0)

    def read(self):
        line = self.process.stdout.readline()
        if not line:
            raise WorkerFailed(f"{self.engine} failed; the peers come with: pip install '.[benchmark]'")
        reply = json.loads(line)
        if "unsupported" in reply:
            raise WorkerFailed(reply["unsupported"])
        return reply

    def take_turn(self):
        self.process.send_signal(signal.SIGCONT)
        print(file=self.process.stdin, flush=True)
        reply = self.read()
        self.process.send_signal(signal.SIGSTOP)
        self.times.append(reply["seconds"])
        self.peak_megabytes = reply["peak_megabytes"]

    def close(self):
        self.process.kill()
        self.process.wait()


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def microseconds(seconds):
    return f"{float(f'{seconds * 1e6:.3g}'):,g}"


def race(workers, rounds):
    """Each worker's median seconds for a call, provided that their answers agree."""
    for worker in workers:
        if not worker.agrees_with(workers[0]):
            raise WorkerFailed(
                f"{worker.engine} disagrees on {worker.job}: {worker.answers} against {workers[0].answers}"
            )
    for worker in workers * rounds:
        worker.take_turn()
    for worker in workers:
        worker.close()
    return [statistics.median(worker.times) for worker in workers]


def report(job, size, options):
    workers = [Worker(engine, job, size, options.cache).await_answers() for engine in options.engines]
    ours, *theirs = times = race(workers, options.rounds)
    ratio = min(theirs, default=ours) / ours
    leanest = min(worker.peak_megabytes for worker in workers[1:] or workers)
    row(job, *map(microseconds, times), f"{ratio:.1f}x", f"{workers[0].peak_megabytes:.0f} / {leanest:.0f}")
    return ratio


def start_up(job, engine, rounds):
    """Median seconds to the first result, with an empty cache and with the one that this leaves."""
    cold, warm = [], []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            for times in (cold, warm):
                worker = Worker(engine, job, "listed", cache).await_answers()
                worker.close()
                times.append(worker.start_seconds)
    return statistics.median(cold), statistics.median(warm)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=f"any of {', '.join(JOBS)}")
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--sizes", nargs="+", default=["listed", "awkward"], choices=["listed", "awkward"])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--start-up", action="store_true", help="time process start to first result instead")
    parser.add_argument("--cache", default=Path.home() / ".cache" / "symdl-benchmarks")
    options = parser.parse_args()
    options.engines = ["symdl", *options.peers]
    if options.start_up:
        row("job", *(f"{engine} {state}, s" for engine in options.engines for state in ("cold", "warm")))
        row(*["---"] * (1 + 2 * len(options.engines)))
        for job in options.jobs:
            row(
                job,
                *(f"{seconds:.2f}" for engine in options.engines for seconds in start_up(job, engine, options.rounds)),
            )
        return
    for size in options.sizes:
        print(f"\nMicroseconds a call, {size} sizes:\n")
        row("job", *options.engines, "ratio", "peak MB: symdl / leanest peer")
        row(*["---"] * (len(options.engines) + 3))
        ratios = [report(job, size, options) for job in options.jobs]
        print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.1f}x")


if __name__ == "__main__":
    main()

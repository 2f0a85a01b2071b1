"""Tests symdl on a real GPU, then races PyTorch and JAX there. Needs no network. See docs/gpu.md."""

import argparse
import contextlib
import math
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

from engines import ENGINES
from harness.jobs import DEVICE_JOBS, JOBS, make_job
from harness.racing import Worker, WorkerFailed, race
from harness.report import microseconds, row

ROOT = Path(__file__).parent.parent
TESTS = [
    "gpu",
    "tensor/test_operations.py",
    "fuzzer/test_fuzzer.py",
    "codegen/test_loop_motion.py",
    "tensor/test_convolution.py",
    "examples/test_examples.py",
    "compile/test_function.py",
    "analysis/test_bad_input.py",
]
SANITIZED = ["gpu/test_kernels.py", "-k", "forwards or any_way"]
JOBS_AT_ONCE = 4
MEMORY_BOUND = ("polynomial", "softmax", "sum")


def passes(title, wrapper, arguments, seconds):
    command = [*wrapper, sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", "", *arguments]  # the slow ones too
    flags = os.environ | {"SYMDL_TEST_FLAGS": "device=cuda"}
    process = subprocess.Popen(command, cwd=ROOT / "tests", env=flags, start_new_session=True)
    try:
        verdict = "FAILED" if process.wait(seconds) else "passed"
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)  # with its workers, which would disturb the race
        verdict = f"DID NOT FINISH in {seconds} s"
    print(f"{title}: {verdict}", flush=True)
    return verdict == "passed"


def run_tests():
    good = passes("tests", [], ["-n", str(min(os.cpu_count(), 14)), *TESTS], 90)
    if not shutil.which("compute-sanitizer"):
        print("compute-sanitizer is not on the PATH, so nothing ran under it")
        return good
    for tool in ("memcheck", "racecheck"):
        wrapper = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        good &= passes(tool, wrapper, SANITIZED, 40)
    return good


def copy_bandwidth():
    """Bytes read and written each second by a copy within the device."""
    from symdl.codegen.cuda.device import DeviceArray, open_device

    source, target = (DeviceArray(open_device(0), (1 << 30,), "uint8") for _ in range(2))
    times = []
    for _ in range(7):
        start = time.perf_counter()
        target.set(source)
        times.append(time.perf_counter() - start)
    return 2 * source.nbytes / statistics.median(times)


def bytes_moved(name):
    """What a memory-bound job cannot avoid: its inputs, and one result of their size unless it is a sum."""
    inputs = make_job(name, "large", blank=True).inputs
    return sum(x.nbytes for x in inputs) + inputs[0].nbytes * (name != "sum")


def race_jobs(names, options, cache):
    """By job and size, each engine's seconds. An engine that fails or disagrees has NaN."""
    teams = {
        (name, size): [Worker(engine, name, size, cache, "cuda") for engine in options.engines]
        for name in names
        for size in options.sizes
    }
    try:
        for worker in (worker for team in teams.values() for worker in team):  # they all compile at once
            with contextlib.suppress(WorkerFailed):
                worker.await_answers()
        for key, (ours, *peers) in teams.items():
            fit = [worker for worker in (ours, *peers) if ours.answers and worker.agrees_with(ours)]
            measured = dict(zip(fit, race(fit, rounds=7)))
            yield key, [measured.get(worker, math.nan) for worker in (ours, *peers)]
    finally:
        for worker in (worker for team in teams.values() for worker in team):
            worker.close()


def summarise(times):
    for size, target in (("listed", 2), ("large", 1)):
        steps = [
            name
            for name in JOBS
            if make_job(name, "listed", blank=True).parameters and (size == "listed" or JOBS[name][2])
        ]
        ratios = [ratio(times[name, size]) for name in steps if (name, size) in times and ratio(times[name, size]) > 0]
        if ratios:
            mean = statistics.geometric_mean(ratios)
            print(f"{len(ratios)} of {len(steps)} training steps, {size} size: {mean:.1f}x (target {target}x)")
    for name in (name for name in MEMORY_BOUND if (name, "large") in times):
        share = bytes_moved(name) / times[name, "large"][0] / copy_bandwidth()
        print(f"{name}: {share:.0%} of copy bandwidth (target 85%)")
    if ("transcendental", "large") in times:
        job = make_job("transcendental", "large")
        formula, arguments, _ = ENGINES["numpy"](job, "cpu")
        seconds = min(timeit.repeat(lambda: formula(*arguments), number=1, repeat=3))
        print(
            f"transcendental: {seconds / times['transcendental', 'large'][0]:.0f}x single-threaded NumPy (target 140x)"
        )


def ratio(times):
    return min((seconds for seconds in times[1:] if seconds > 0), default=math.nan) / times[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=[*reversed(JOBS), *DEVICE_JOBS], help="training steps come first")
    parser.add_argument("--peers", nargs="*", default=["jax", "torch", "torch.compile"])
    parser.add_argument("--sizes", nargs="+", default=["listed", "large"])
    parser.add_argument("--no-tests", action="store_true")
    parser.add_argument("--seconds", type=int, default=450, help="end the race after this long")
    options = parser.parse_args()
    options.engines = ["symdl", *options.peers]
    os.environ["PYTHONPATH"] = os.pathsep.join(
        map(os.path.abspath, [ROOT, *os.environ.get("PYTHONPATH", "").split(os.pathsep)])
    )
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(options.seconds)
    good, times = False, {}
    with tempfile.TemporaryDirectory() as cache, contextlib.suppress(KeyboardInterrupt):
        good = options.no_tests or run_tests()
        print("\nMicroseconds a call:\n")
        row("job", "size", *options.engines, "ratio")
        row(*["---"] * (len(options.engines) + 3))
        for first in range(0, len(options.jobs), JOBS_AT_ONCE):
            for (name, size), seconds in race_jobs(options.jobs[first : first + JOBS_AT_ONCE], options, cache):
                times[name, size] = seconds
                row(name, size, *map(microseconds, seconds), f"{ratio(seconds):.1f}x")
    signal.alarm(0)
    missing = [name for name in options.jobs if not times.get((name, options.sizes[0]), [math.nan])[0] > 0]
    print(f"\nNot measured: {', '.join(missing) or 'none'}")
    summarise(times)
    sys.exit(bool(missing) or not good)


if __name__ == "__main__":
    main()

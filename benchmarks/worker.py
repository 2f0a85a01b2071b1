"""One engine on one job, in its own process. It prints JSON lines, and times a burst for each line of input."""

import itertools
import json
import math
import re
import resource
import sys
import time
from pathlib import Path

import numpy as np
from engines import ENGINES, Unsupported
from harness.jobs import make_job

BURST_SECONDS = {"cpu": 0.06, "cuda": 0.02}


def report(**fields):
    print(json.dumps(fields), flush=True)


def summary(result):
    """A few numbers that depend on the elements and their positions."""
    values = np.asarray(result).ravel()[:: 1 + np.size(result) // 1_000_000].astype("float64")
    return [float(np.abs(values).mean()), float(np.abs(values * np.cos(np.arange(values.size))).mean())]


def burst(step, arguments, calls):
    start = time.perf_counter()
    for _ in itertools.repeat(None, calls):
        result = step(*arguments)
    if hasattr(result, "block_until_ready"):
        result.block_until_ready()
    elif getattr(result, "is_cuda", False):
        sys.modules["torch"].cuda.synchronize()
    elif hasattr(result, "is_exposed"):
        result.device.finish()
    return (time.perf_counter() - start) / calls


def calls_in_a_burst(step, arguments, seconds):
    calls = 1
    while (each := burst(step, arguments, calls)) * calls < seconds / 2:
        calls *= 2
    return math.ceil(seconds / each)


def peak_megabytes():
    """From the kernel's figure for this program if it has one, since `getrusage` includes that of its parent."""
    own = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return (int(own[1]) if own else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss) / 1024


def main(engine, name, size, device):
    job = make_job(name, size)
    try:
        step, arguments, finish = ENGINES[engine](job, device)
    except Unsupported as reason:
        return report(unsupported=str(reason))
    arguments = tuple(arguments)
    certain = job.certain(arguments)
    del job  # an engine that has copied its arrays is not charged for them twice
    first = finish(step(*certain))
    report(ready=True)
    answers = summary(first) + [number for _ in range(3) for number in summary(finish(step(*certain)))]
    calls = calls_in_a_burst(step, arguments, BURST_SECONDS[device])
    report(answers=answers)
    for _ in sys.stdin:
        burst(step, arguments, max(calls // 4, 1))  # wakes the threads and fills the caches
        seconds = burst(step, arguments, calls)
        report(seconds=seconds, peak_megabytes=peak_megabytes())


if __name__ == "__main__":
    main(*sys.argv[1:])

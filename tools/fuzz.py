"""The fuzzer. A seed settles a graph, its arguments, and the vectors, threads and passes that it is compiled with.

    python -m tools.fuzz FIRST_SEED COUNT [cpu | sanitized | cuda]

`sanitized` builds with AddressSanitizer and UBSan. `cuda` uses the simulated GPU, unless the flag `device` names one.
It prints each seed that fails; give that with a count of 1 for the traceback. At the end it counts what was compared.
"""

import argparse
import faulthandler
import importlib.util
import os
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from unittest import mock

import symdl
from symdl.codegen.cpu.target import supported_instruction_sets
from symdl.compile import targets
from symdl.configuration import change_flags
from tests.support.cudasim.build import environment
from tests.support.fuzzing.comparison import TALLY, check_random_graph
from tests.support.fuzzing.graphs import WideGraph
from tests.support.fuzzing.nested_graphs import NestedGraph

SANITIZING = "gcc -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-sanitize=alignment"
LARGE, COMPILED = range(7, 2**63, 10), range(0, 2**63, 5)  # seeds. The others are small, and interpreted
HAS_PYTORCH = importlib.util.find_spec("torch") is not None


def check_seed(seed, target="cpu"):
    rng = random.Random(seed)
    simd, threads = rng.choice(supported_instruction_sets()), rng.choice([1, 2, 2, 3, 5, 8])
    excluded = rng.choice([[]] * 12 + [["fusion"], ["loop_motion"], ["algebra", "constants"]])
    is_extreme, grain = rng.random() < 0.4, rng.choice([20_000, 500, 50])  # so that threads share small work too
    with change_flags(simd=simd, threads=threads):
        cpu = replace(targets.configured_cpu(), grain=grain)
    mode = symdl.compile.FAST_RUN.excluding(*excluded)
    if seed in LARGE:
        plan = {"kind": WideGraph, "mode": mode, "is_extreme": is_extreme}
    elif seed in COMPILED or target != "cpu":
        plan = {"kind": NestedGraph, "mode": mode, "resizes": rng.random() < 0.2}
    else:  # optimized but interpreted, which takes a quarter of the time
        plan = {"kind": NestedGraph, "mode": symdl.Mode("py", "fast_run")}
    with mock.patch.object(targets, "configured_cpu", lambda: cpu):
        check_random_graph(random.Random(f"graph {seed}"), with_pytorch=HAS_PYTORCH and target == "cpu", **plan)


def interpreted(seeds):
    return [seed for seed in seeds if seed not in LARGE and seed not in COMPILED]


def failures(seeds, target="cpu"):
    for seed in seeds:
        print(seed, end="\r", file=sys.stderr, flush=True)  # which tells after a crash too
        try:
            check_seed(seed, target)
        except Exception as error:
            if len(seeds) == 1:
                raise
            yield f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:300]}"


def variables_for(target):
    """Libraries that must be loaded before Python is."""
    if target == "cuda":
        return environment()
    runtime = subprocess.run(["gcc", "-print-file-name=libasan.so"], capture_output=True, text=True, check=True)
    return os.environ | {"LD_PRELOAD": runtime.stdout.strip(), "ASAN_OPTIONS": "detect_leaks=0"}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("target", nargs="?", default="cpu", choices=["cpu", "sanitized", "cuda"])
    first, count, target = vars(parser.parse_args()).values()
    if target != "cpu" and symdl.config.device == "cpu" and not os.environ.get("LD_PRELOAD"):
        os.execve(sys.executable, sys.orig_argv, variables_for(target))
    if target != "sanitized":
        faulthandler.enable()
    flags = {"sanitized": {"cc": SANITIZING}, "cuda": {"device": "cuda"} if symdl.config.device == "cpu" else {}}
    start, failed = time.monotonic(), 0
    with tempfile.TemporaryDirectory() as cache, change_flags(flags.get(target), base_compiledir=cache):
        for failed, line in enumerate(failures(range(first, first + count), target), 1):  # noqa: B007
            print(line, flush=True)
    print(f"{count - failed} of {count} graphs agreed in {time.monotonic() - start:.0f} s")
    if not HAS_PYTORCH:
        print("PyTorch is not installed, so nothing was compared with it")
    for outcome, times in sorted(TALLY.items()):
        print(f"{times:9,} {outcome}")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()

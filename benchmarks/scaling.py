"""What a second process gains in `fit`, and what an all-reduce costs: `python benchmarks/scaling.py`."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from harness.report import heading, row

MODELS = {"MLP 784-512-512-10": 128, "MLP, large batch": 1024, "LeNet-5": 128}
LENGTHS = [1, 10_000, 1_000_000]


def median_seconds(action, rounds=7):
    action()  # which compiles
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return np.median(times)


def step_seconds(name, batch, steps=24):
    from symdl import nn

    if name.startswith("MLP"):
        layers = [nn.Flatten(), nn.Dense(512, "relu"), nn.Dense(512, "relu")]
    else:
        layers = [nn.Conv2D(6, 5, padding=2, activation="relu"), nn.MaxPooling2D(), nn.Conv2D(16, 5, activation="relu")]
        layers += [nn.MaxPooling2D(), nn.Flatten(), nn.Dense(120, "relu"), nn.Dense(84, "relu")]
    model, rng = nn.Sequential([*layers, nn.Dense(10, "softmax")]), np.random.default_rng(0)
    model.compile("momentum", "cross_entropy")
    x, y = rng.random((batch * steps, 1, 28, 28), "float32"), rng.integers(0, 10, batch * steps)
    return median_seconds(lambda: model.fit(x, y, batch, epochs=4, verbose=False), 5) / (4 * steps)


def exchange_seconds(length, calls=200):
    import symdl

    total = symdl.shared(np.zeros(length, "float32"))
    f = symdl.function([], updates={total: symdl.distributed.all_reduce(total + 1, "mean")})
    return median_seconds(lambda: [f() for _ in range(calls)]) / calls


def measure():
    import symdl.distributed

    seconds = [*(step_seconds(*item) for item in MODELS.items()), *map(exchange_seconds, LENGTHS)]
    if symdl.distributed.rank() == 0:
        print(*seconds)


def main():
    columns = []
    for ranks, threads in ((1, 1), (1, 2), (2, 1)):
        command = [Path(sys.executable).with_name("mpiexec"), "-n", str(ranks), sys.executable, __file__, "measure"]
        flags = f"{os.environ.get('SYMDL_FLAGS', '')},floatX=float32,threads={threads}"
        done = subprocess.run(command, env=os.environ | {"SYMDL_FLAGS": flags}, stdout=subprocess.PIPE, check=True)
        columns.append(list(map(float, done.stdout.split())))
    print(heading("us a step", "1 process, 1 thread", "1 process, 2 threads", "2 processes, 1 thread each"))
    names = [*(f"{name}, batch {batch}" for name, batch in MODELS.items()), *(f"all-reduce of {n:,}" for n in LENGTHS)]
    for name, times in zip(names, zip(*columns)):
        row(name, *(f"{1e6 * seconds:,.1f}" for seconds in times))


if __name__ == "__main__":
    measure() if sys.argv[1:] else main()

"""`Sequential.fit`, with its progress bar, against hand-written loops that train the same model in the same way.

    python benchmarks/fit_overhead.py [ROUNDS] [MODEL ...]

Each shuffles every epoch and keeps the mean loss. They take turns, and the medians of an epoch's time are compared.
"""

import contextlib
import os
import statistics
import sys
import time

import numpy as np

import symdl
import symdl.tensor as T
from symdl import nn


def lenet():
    filters = [part for count in (6, 16) for part in (nn.Conv2D(count, 5, activation="tanh"), nn.MaxPooling2D())]
    return [*filters, nn.Flatten(), nn.Dense(120, "tanh"), nn.Dense(84, "tanh")]


MODELS = {  # hidden layers, the shape of the data, the batch size and the optimizer
    "tiny": (lambda: [nn.Dense(16, "tanh")], (60_000, 8), 10, nn.sgd),
    "few rows": (lambda: [nn.Dense(16, "tanh")], (1_000, 8), 10, nn.sgd),
    "dense": (lambda: [nn.Dense(256, "relu")], (12_800, 784), 64, nn.adam),
    "lenet": (lenet, (6_400, 1, 28, 28), 64, nn.adam),
    "lstm": (lambda: [nn.LSTM(64)], (3_200, 30, 16), 32, nn.adam),
}


def by_hand(model, optimizer, x, y, size):
    """Three usual ways to feed the batches. Each is a function that runs an epoch."""
    rng, total, count = np.random.default_rng(0), symdl.shared(0.0), len(x) // size
    xs, ys, order = symdl.shared(x), symdl.shared(y), symdl.shared(np.arange(len(x)))

    def compiled(inputs, batch, labels):
        loss = nn.losses.cross_entropy(model(batch, training=True), labels).mean()
        return symdl.function(inputs, updates=optimizer(loss, model.parameters) + {total: total + loss})

    batch, labels, rows, i = xs.type(), ys.type(), T.lvector(), T.lscalar()
    places = order[i * size : (i + 1) * size]
    on_arrays, on_rows = compiled([batch, labels], batch, labels), compiled([rows], xs[rows], ys[rows])
    on_index = compiled([i], xs[places], ys[places])

    def arrays():
        shuffled = rng.permutation(len(x)).reshape(count, size)
        for both in zip(x[shuffled], y[shuffled]):
            on_arrays(*both)

    def row_numbers():
        for some in rng.permutation(len(x)).reshape(count, size):
            on_rows(some)

    def batch_number():
        order.set_value(rng.permutation(len(x)), borrow=True)
        for n in range(count):
            on_index(n)

    def repeated(epoch):
        def run(epochs):
            for _ in range(epochs):
                total.set_value(0.0)
                epoch()
                total.get_value()

        return run

    return {epoch.__name__.replace("_", " "): repeated(epoch) for epoch in (arrays, row_numbers, batch_number)}


def race(name, rounds):
    hidden, shape, size, optimizer = MODELS[name]
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=shape).astype("float32"), rng.integers(0, 10, shape[0])
    model = nn.Sequential([*hidden(), nn.Dense(10, "softmax")], shape[1:])
    model.compile(optimizer, "cross_entropy")
    ways = {"fit": lambda epochs: model.fit(x, y, size, epochs), **by_hand(model, optimizer, x, y, size)}
    epochs, times, start = max(4_000_000 // x.size, 2), {way: [] for way in ways}, model.state()
    start = {variable: variable.get_value() for variable in start.values()}
    for _ in range(1 + rounds):  # the first compiles
        for way, run in ways.items():
            for variable, value in start.items():
                variable.set_value(value)
            began = time.perf_counter()
            run(epochs)
            times[way].append((time.perf_counter() - began) / epochs / (len(x) // size) * 1e6)
    steps = {way: statistics.median(taken[1:]) for way, taken in times.items()}
    fit, best = steps.pop("fit"), min(steps, key=steps.get)
    print(f"| {name} | {size} | {fit:.2f} | {steps[best]:.2f}, by {best} | {fit / steps[best] - 1:+.0%} |", flush=True)


if __name__ == "__main__":
    symdl.config.floatX = "float32"
    print("| Model | Batch | fit, µs a step | Best loop | Overhead |\n| --- | --- | --- | --- | --- |")
    with open(os.devnull, "w") as bars, contextlib.redirect_stderr(bars):
        for name in sys.argv[2:] or MODELS:
            race(name, int(sys.argv[1]) if sys.argv[1:] else 15)

"""The fourteen core jobs, and the way to make any job by name."""

import math
from itertools import pairwise
from types import SimpleNamespace

import numpy as np

from harness.formulas import (
    Job,
    dense_layers,
    dense_products,
    filters,
    normal,
    perceptron,
    through_dense,
    training_flops,
)
from harness.width_jobs import WIDTH_JOBS


def multiply(rng, dtype="float64"):
    return Job(lambda ops, a, b: a * b, [normal(rng, dtype), normal(rng, dtype)])


def linreg(rng, dtype="float64"):
    return Job(
        lambda ops, w, x, y: ops.mean((x * w - y) ** 2), [normal(rng, dtype), normal(rng, dtype)], [np.zeros((), dtype)]
    )


def polynomial(rng, n=1_000_000, dtype="float64"):
    inputs = [normal(rng, dtype, n), normal(rng, dtype, n)]
    return Job(lambda ops, a, b: a**2 + b**2 + 2 * a * b, inputs, flops=6 * n, result_size=n)


def transcendental(rng, n=1_000_000, dtype="float32"):
    def formula(ops, a, b):
        return ops.tanh(a) * ops.sigmoid(b) + ops.log(1 + ops.exp(a * b))

    return Job(formula, [normal(rng, dtype, n), normal(rng, dtype, n)], flops=8 * n, result_size=n)


def softmax(rng, rows=512, columns=1000, dtype="float32"):
    size = rows * columns
    return Job(lambda ops, x: ops.softmax(x), [normal(rng, dtype, rows, columns)], flops=5 * size, result_size=size)


def logreg(rng, rows=400, features=784, dtype="float64"):
    def loss(ops, w, b, x, y):
        return ops.logistic_loss(x @ w + b, y) + 0.01 * ops.sum(w**2)

    inputs = [normal(rng, dtype, rows, features), rng.integers(0, 2, rows).astype(dtype)]
    parameters = [normal(rng, dtype, features, scale=0.03), np.zeros((), dtype)]
    return Job(loss, inputs, parameters, rate=0.1, flops=training_flops(rows * features))


def mixture(rng, points=10_000, components=8, dtype="float64"):
    def loss(ops, centres, log_widths, logits, x):
        z = (x[:, None] - centres) * ops.exp(-log_widths)
        log_weights = logits - ops.logsumexp(logits, 0)
        return -ops.mean(ops.logsumexp(log_weights - log_widths - 0.5 * z**2 - 0.5 * math.log(2 * math.pi), 1))

    parameters = [normal(rng, dtype, components, scale=scale) for scale in (2, 0.1, 0.1)]
    return Job(loss, [normal(rng, dtype, points, scale=2)], parameters, flops=14 * points * components)


def convolutional(batch, side, channels, window, widths):
    def make(rng, batch=batch, side=side, channels=channels, window=window, widths=widths, dtype="float32"):
        def loss(ops, *arrays):
            *parameters, x, labels = arrays
            first_dense = 2 * len(channels) - 2
            for n in range(0, first_dense, 2):
                x = ops.pool(ops.relu(ops.convolve(x, parameters[n], parameters[n + 1])))
            logits = through_dense(ops, ops.flatten(x), parameters[first_dense:], "relu")
            return ops.cross_entropy(logits, labels)

        parameters, products, last_side = [], [], side
        for m, n in pairwise(channels):
            parameters += [filters(rng, dtype, m, n, window), np.zeros(n, dtype)]
            last_side = (last_side - window + 1) // 2
            products.append(batch * (2 * last_side) ** 2 * parameters[-2].size)
        widths = (channels[-1] * last_side**2, *widths)
        parameters += dense_layers(rng, dtype, widths)
        inputs = [normal(rng, dtype, batch, channels[0], side, side), rng.integers(0, widths[-1], batch)]
        return Job(loss, inputs, parameters, flops=training_flops(*products, *dense_products(batch, widths)))

    return make


def recurrent(cell, gates, steps, batch, features, units):
    def make(rng, steps=steps, batch=batch, features=features, units=units, dtype="float32"):
        def loss(ops, w, u, b, x, targets):
            return ops.mean((getattr(ops, cell)(x, w, u, b) - targets) ** 2)

        weights = [normal(rng, dtype, n, gates * units, scale=(2 * n) ** -0.5) for n in (features, units)]
        inputs = [normal(rng, dtype, steps, batch, n) for n in (features, units)]
        flops = training_flops(*(steps * batch * w.size for w in weights))
        return Job(loss, inputs, [*weights, np.zeros(gates * units, dtype)], rate=0.1, flops=flops, is_recurrent=True)

    return make


def total(rng, n=1_000_000):
    return Job(lambda ops, x: ops.sum(x * x), [normal(rng, "float32", n)])


def matmul(rng, n=1024):
    return Job(lambda ops, a, b: a @ b, [normal(rng, "float32", n, n), normal(rng, "float32", n, n)])


# name: (maker, the options of an awkward size, the options of a size that fills a GPU)
JOBS = {
    "multiply": (multiply, {"dtype": "float32"}, {}),
    "linreg": (linreg, {"dtype": "float32"}, {}),
    "polynomial": (polynomial, {"n": 333_331, "dtype": "float32"}, {"n": 1 << 26}),
    "transcendental": (transcendental, {"n": 170_003, "dtype": "float64"}, {"n": 1 << 26}),
    "softmax": (softmax, {"rows": 20_011, "columns": 13}, {"rows": 32_768, "columns": 4096}),
    "logreg": (logreg, {"rows": 3001, "features": 67, "dtype": "float32"}, {"rows": 65_536, "features": 1024}),
    "mixture": (mixture, {"points": 7919, "components": 21, "dtype": "float32"}, {"points": 10_000_000}),
    "mlp-small": (
        perceptron(10, (784, 16, 16, 10), "sigmoid"),
        {"batch": 7, "widths": (331, 23, 19, 29, 5), "dtype": "float64"},
        {"batch": 65_536},
    ),
    "mlp": (
        perceptron(60, (784, 500, 10), "tanh"),
        {"batch": 83, "widths": (601, 337, 17), "dtype": "float64"},
        {"batch": 8192, "widths": (784, 4096, 10)},
    ),
    "mlp-adam": (
        perceptron(128, (784, 512, 512, 10), "relu", optimizer="adam", rate=0.001),
        {"batch": 97, "widths": (433, 389, 211, 307, 11)},
        {"batch": 8192, "widths": (784, 4096, 4096, 10)},
    ),
    "lenet": (
        convolutional(64, 32, (1, 6, 16), 5, (120, 84, 10)),
        {"batch": 47, "side": 37, "channels": (2, 7, 19), "window": 4, "widths": (101, 53, 11)},
        {"batch": 4096},
    ),
    "cnn": (
        convolutional(64, 32, (3, 32, 64), 3, (128, 10)),
        {"batch": 29, "side": 43, "channels": (3, 21, 37, 53), "widths": (97, 7)},
        {"batch": 512, "side": 64},
    ),
    "elman": (
        recurrent("elman", 1, 200, 1, 16, 32),
        {"steps": 131, "batch": 3, "features": 13, "units": 43, "dtype": "float64"},
        {"batch": 512, "features": 256, "units": 512},
    ),
    "lstm": (
        recurrent("lstm", 4, 50, 32, 64, 128),
        {"steps": 67, "batch": 19, "features": 45, "units": 101},
        {"batch": 512, "features": 512, "units": 1024},
    ),
}
DEVICE_JOBS = {"sum": (total, {}, {"n": 1 << 27}), "matmul": (matmul, {}, {"n": 8192})}


def make_job(name, size, blank=False):
    """With `blank`, the data are zeros that take no memory until they are touched."""
    maker, awkward, large = (JOBS | WIDTH_JOBS | DEVICE_JOBS)[name]
    zeros = SimpleNamespace(standard_normal=None, integers=lambda low, high, count: np.zeros(count, "int64"))
    return maker(
        zeros if blank else np.random.default_rng(0), **{"listed": {}, "awkward": awkward, "large": large}[size]
    )

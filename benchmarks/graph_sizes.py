"""How the time of each stage grows with a graph's size: `python benchmarks/graph_sizes.py [OPERATIONS ...]`.

Times are seconds of processor, the C compiler's included, with an empty cache. With the argument `models` it times
training steps instead, by the clock and then by the processor.
"""

import os
import pickle
import sys
import tempfile
import time

import numpy as np
from harness.report import heading, row

import symdl
import symdl.tensor as T
from symdl import nn


def deep(x, count):
    for n in range(count // 3):
        x = T.sin(x) * (1 + n / count) + 0.1
    return x.sum()


def wide(x, count):
    return T.add(*(T.sin(x * (1 + n / count)) for n in range(count // 3))).sum()


def unrolled(x, count):
    """A recurrent network, written out."""
    weights, state = symdl.shared(np.eye(8) / 2), x
    for _ in range(count // 3):
        state = T.tanh(state @ weights + x)
    return state.sum()


def stacked(x, count):
    return T.stack([x[n % 8] * (1 + n / count) for n in range(count // 3)]).max()


def stages(shape, count):
    x = T.dvector("x")
    cost = shape(x, count)
    yield
    gradient = T.grad(cost, x)
    yield
    f = symdl.function([x], [cost, gradient])
    assert np.isfinite(f(np.linspace(0, 1, 8))[1]).all()
    yield
    pickle.loads(pickle.dumps(f))
    yield


def transformer(layers, width=256, words=512):
    def block():
        attending = [nn.LayerNormalization(), nn.Attention(4, causal=True)]
        mixing = [nn.LayerNormalization(), nn.Dense(4 * width, "relu"), nn.Dense(width)]
        return nn.Residual(attending), nn.Residual(mixing)

    blocks = [half for _ in range(layers) for half in block()]
    model = nn.Sequential([nn.Embedding(words, width), *blocks, nn.Dense(words)], input_shape=(32,))
    x = T.lmatrix()
    loss = -T.nnet.logsoftmax(model(x).reshape((-1, words)))[T.arange(x.size), x.flatten()].mean()
    return x, loss, list(model.parameters), np.zeros((8, 32), "int64")


def unet(widths=(32, 64, 128), side=32):
    weights = []

    def weight(*shape):
        weights.append(symdl.shared(np.full(shape, 0.01, "float32")))
        return weights[-1]

    def conv(h, before, after, stride=1):
        h = T.nnet.conv2d(h, weight(after, before, 3, 3), border_mode="half", subsample=(stride, stride))
        return h + weight(after)[:, None, None]

    def norm(h, width):
        groups = h.reshape((h.shape[0], 8, -1))
        groups = (groups - groups.mean(2, keepdims=True)) / T.sqrt(groups.var(2, keepdims=True) + 1e-5)
        h = groups.reshape(h.shape) * weight(width)[:, None, None] + weight(width)[:, None, None]
        return h * T.nnet.sigmoid(h)

    def level(h, side, width, *deeper):
        h = h + conv(norm(conv(norm(h, width), width, width), width), width, width)
        if not deeper:
            return h
        low, shape = level(conv(h, width, deeper[0], 2), side // 2, *deeper), (None, width, side, side)
        up = T.nnet.conv2d_transpose(low, weight(deeper[0], width, 4, 4), shape, border_mode=1, input_dilation=(2, 2))
        return conv(norm(T.concatenate([up, h], 1), 2 * width), 2 * width, width)

    x = T.ftensor4()
    loss = T.sqr(conv(level(conv(x, 3, widths[0]), side, *widths), widths[0], 3) - x).mean()
    return x, loss, weights, np.ones((16, 3, side, side), "float32")


def training_stages(x, loss, weights, batch):
    updates = nn.adam(loss, weights, 1e-3)
    yield
    step = symdl.function([x], loss, updates=updates)
    yield
    step(batch)
    yield
    step(batch[:-3])
    yield
    other = symdl.function([x], loss, updates=nn.adam(loss, weights, 3e-4))
    yield
    other(batch)
    yield


def models():
    def now():
        return time.perf_counter(), sum(os.times()[:4])

    symdl.config.floatX = "float32"
    print(heading("model", "gradient", "function", "first call", "uneven batch", "both anew", "new learning rate"))
    for name, make in {"2 layers": lambda: transformer(2), "40 layers": lambda: transformer(40), "U-Net": unet}.items():
        with tempfile.TemporaryDirectory() as symdl.config.base_compiledir:
            model = make()
            marks = [now(), *(now() for _ in training_stages(*model))]
        row(name, *(f"{clock:.2f} ({processor:.2f})" for clock, processor in np.diff(marks, axis=0)))


def graphs():
    print(heading("graph", "operations", "build", "gradient", "compile", "pickle and load"))
    shapes = [shape for shape in (deep, wide, unrolled, stacked) if shape.__name__ in sys.argv]
    for shape in shapes or (deep, wide, unrolled, stacked):
        for count in [int(word) for word in sys.argv[1:] if word.isdecimal()] or (1000, 10_000, 100_000):
            marks = [sum(os.times()[:4]), *(sum(os.times()[:4]) for _ in stages(shape, count))]
            row(shape.__name__, f"{count:,}", *(f"{seconds:.2f}" for seconds in np.diff(marks)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as symdl.config.base_compiledir:
        list(stages(deep, 3))  # which compiles the runtime
        (models if "models" in sys.argv else graphs)()

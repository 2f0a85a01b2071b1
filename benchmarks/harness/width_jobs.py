"""Jobs that widen the race beyond the core ones: other layers, other algorithms, and other ways to call."""

from dataclasses import replace
from itertools import accumulate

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

mlp = perceptron(60, (784, 500, 10), "tanh")
AWKWARD_MLP = {"batch": 83, "widths": (601, 337, 17)}


def gain_and_bias(dtype, width):
    return [np.ones(width, dtype), np.zeros(width, dtype)]


def transformer(rng, batch=8, length=64, heads=4, depth=32, hidden=512, dtype="float32"):
    """One block: causal attention and a feed-forward layer, each after a layer normalisation."""
    width, tokens = heads * depth, batch * length

    def loss(ops, *arrays):
        *p, x, targets = arrays
        projected = ops.dense(ops.layer_norm(x, *p[:2]), *p[2:4])
        queries, keys, values = (
            projected[:, :, n * width : (n + 1) * width].reshape((batch, length, heads, depth)) for n in range(3)
        )
        x = x + ops.dense(ops.causal_attention(queries, keys, values).reshape((batch, length, width)), *p[4:6])
        x = x + through_dense(ops, ops.layer_norm(x, *p[6:8]), p[8:], "relu")
        return ops.mean((x - targets) ** 2)

    parameters = [
        *gain_and_bias(dtype, width),
        *dense_layers(rng, dtype, (width, 3 * width)),
        *dense_layers(rng, dtype, (width, width)),
        *gain_and_bias(dtype, width),
        *dense_layers(rng, dtype, (width, hidden, width)),
    ]
    products = [tokens * w.size for w in parameters if w.ndim == 2] + [tokens * length * width // 2] * 2
    inputs = [normal(rng, dtype, batch, length, width) for _ in range(2)]
    return Job(loss, inputs, parameters, rate=0.1, flops=training_flops(0, *products))


def residual(rng, batch=32, side=16, channels=(3, 32, 64), classes=10, dtype="float32"):
    """A stem, one block that halves the image, and a classifier on the mean over the image."""
    colours, narrow, wide = channels
    layers = [(colours, narrow, 3), (narrow, wide, 3), (wide, wide, 3), (narrow, wide, 1)]

    def loss(ops, *arrays):
        *p, x, labels = arrays

        def layer(n, x, stride):
            w, gain, bias = p[3 * n : 3 * n + 3]
            return ops.batch_norm(ops.convolve_padded(x, w, layers[n][2] // 2, stride), gain, bias)

        x = ops.relu(layer(0, x, 1))
        x = ops.relu(layer(2, ops.relu(layer(1, x, 2)), 1) + layer(3, x, 2))
        return ops.cross_entropy(ops.dense(ops.image_mean(x), *p[-2:]), labels)

    parameters = [x for m, n, window in layers for x in (filters(rng, dtype, m, n, window), *gain_and_bias(dtype, n))]
    sides = [side, *[(side + 1) // 2] * 3]
    flops = training_flops(*(batch * s**2 * w.size for s, w in zip(sides, parameters[::3])))
    inputs = [normal(rng, dtype, batch, colours, side, side), rng.integers(0, classes, batch)]
    return Job(loss, inputs, parameters + dense_layers(rng, dtype, (wide, classes)), rate=0.1, flops=flops)


def language_model(rng, steps=30, batch=32, words=1000, features=64, units=128, dtype="float32"):
    """A GRU on padded sentences. The share that dropout keeps is an argument, so answers are compared with it at 1."""

    def loss(ops, embeddings, w, u, b, w_out, b_out, tokens, following, mask, kept):
        states = ops.masked_gru(ops.dropout(ops.embed(embeddings, tokens), kept), mask, w, u, b)
        logits = ops.dense(ops.dropout(states, kept).reshape((-1, units)), w_out, b_out)
        return ops.sum(ops.cross_entropies(logits, following.reshape((-1,))) * mask.reshape((-1,))) / ops.sum(mask)

    weights = [normal(rng, dtype, n, 3 * units, scale=n**-0.5) for n in (features, units)]
    parameters = [normal(rng, dtype, words, features), *weights, np.zeros(3 * units, dtype)]
    parameters += dense_layers(rng, dtype, (units, words))
    text = rng.integers(0, words, (steps + 1, batch))
    mask = (np.arange(steps)[:, None] < rng.integers(steps // 2, steps + 1, batch)).astype(dtype)
    return Job(
        loss,
        [text[:-1], text[1:], mask, np.asarray(0.8, dtype)],
        parameters,
        rate=1.0,
        flops=training_flops(0, *(steps * batch * w.size for w in parameters[1:] if w.ndim == 2)),
        is_recurrent=True,
        without_chance={3: np.ones((), dtype)},
    )


def inference(rng, widths=(784, 256, 128, 10), dtype="float32"):
    def formula(ops, *arrays):
        return ops.softmax(through_dense(ops, arrays[-1], arrays[:-1], "relu"))

    inputs, flops = [normal(rng, dtype, 1, widths[0])], 2 * sum(dense_products(1, widths))
    return Job(formula, inputs, dense_layers(rng, dtype, widths), None, flops=flops, result_size=widths[-1])


def kmeans(rng, points=20_000, features=32, clusters=16, dtype="float32"):
    """One step of Lloyd's algorithm, which returns the mean squared distance to the nearest centre."""

    def formula(ops, centres, x):
        nearest, labels = ops.min_and_argmin((centres**2).sum(1) - 2 * (x @ centres.T), 1)
        sums, counts = (ops.sum_by_label(rows, labels, clusters) for rows in (x, ops.ones_like(nearest)))
        return ops.mean(nearest + (x**2).sum(1)), sums / ops.at_least(counts, 1)[:, None]

    x = normal(rng, dtype, points, features)
    return Job(formula, [x], [x[:clusters].copy()], "replace", flops=x.size * (2 * clusters + 3))


def hessian_vector(rng, batch=128, widths=(256, 256, 128, 10), dtype="float32"):
    """The Hessian of a perceptron's loss times a flat vector, as a Newton solver asks for it."""
    model = mlp(rng, batch, widths, dtype)
    ends = list(accumulate(p.size for p in model.parameters))

    def formula(ops, *arrays):
        *parameters, x, labels, vector = arrays
        pieces = [vector[end - p.size : end].reshape(p.shape) for p, end in zip(model.parameters, ends)]
        products = ops.hessian_times(lambda p: model.formula(ops, *p, x, labels), parameters, pieces)
        return ops.concatenate([product.reshape((-1,)) for product in products])

    first, *later = dense_products(batch, widths)
    inputs = [*model.inputs, normal(rng, dtype, ends[-1])]
    return Job(formula, inputs, model.parameters, None, flops=6 * first + 16 * sum(later), result_size=ends[-1])


def minibatch(rng, rows=5000, batch=50, widths=(784, 100, 10), dtype="float32"):
    whole = mlp(rng, rows, widths, dtype)
    return replace(whole, batch=batch, flops=whole.flops * batch // rows)


def through(library):
    return lambda rng, **size: replace(mlp(rng, **size), library=library)


# name: (maker, the options of an awkward size, the options of a size that fills a GPU)
WIDTH_JOBS = {
    "transformer": (
        transformer,
        {"batch": 5, "length": 83, "heads": 3, "depth": 37, "hidden": 293},
        {"batch": 32, "length": 512, "heads": 8, "depth": 64, "hidden": 2048},
    ),
    "residual": (
        residual,
        {"batch": 19, "side": 23, "channels": (3, 21, 43), "classes": 7},
        {"batch": 256, "side": 56, "channels": (3, 64, 128)},
    ),
    "gru-lm": (
        language_model,
        {"steps": 41, "batch": 13, "words": 1531, "features": 53, "units": 89},
        {"batch": 512, "words": 10_000, "features": 512, "units": 1024},
    ),
    "inference": (inference, {"widths": (433, 389, 211, 97, 11), "dtype": "float64"}, {"widths": (4096,) * 4}),
    "k-means": (
        kmeans,
        {"points": 30_011, "features": 7, "clusters": 23, "dtype": "float64"},
        {"points": 2_000_000, "features": 64, "clusters": 256},
    ),
    "hessian-vector": (
        hessian_vector,
        {"batch": 67, "widths": (211, 149, 101, 59, 7), "dtype": "float64"},
        {"batch": 8192, "widths": (784, 2048, 2048, 10)},
    ),
    "minibatch": (
        minibatch,
        {"rows": 4001, "batch": 37, "widths": (331, 79, 43, 11), "dtype": "float64"},
        {"rows": 65_536, "batch": 8192, "widths": (784, 4096, 10)},
    ),
    "keras": (through("keras"), AWKWARD_MLP, {"batch": 8192, "widths": (784, 4096, 10)}),
    "lasagne": (through("lasagne"), AWKWARD_MLP, {"batch": 8192, "widths": (784, 4096, 10)}),
}

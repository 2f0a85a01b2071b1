"""Small training steps, each with arguments for a call."""

import numpy as np

import symdl
import symdl.tensor as T


def _weights(rng, **shapes):
    return [symdl.shared(rng.normal(0, 0.3, shape).astype("float32"), name) for name, shape in shapes.items()]


def _step(inputs, cost, weights, options):
    updates = [(w, w - 0.1 * g) for w, g in zip(weights, T.grad(cost, weights))]
    return symdl.function(inputs, cost, updates=updates, **options)


def recurrent(**options):
    rng, x = np.random.default_rng(0), T.ftensor3("x")
    W, U, b = weights = _weights(rng, W=(5, 16), U=(16, 16), b=(16,))
    start = T.zeros((x.shape[1], 16), "float32")
    states, _ = symdl.scan(lambda row, h: T.tanh(row @ W + h @ U + b), x, start)
    return _step([x], T.sqr(states - 1).mean(), weights, options), [rng.normal(size=(6, 4, 5)).astype("float32")]


def embedding(**options):
    rng, words, labels = np.random.default_rng(0), T.lvector("words"), T.lvector("labels")
    table, V = weights = _weights(rng, table=(9, 8), V=(8, 3))
    cost = T.nnet.categorical_crossentropy(T.nnet.softmax(table[words] @ V), labels).mean()
    return _step([words, labels], cost, weights, options), [[1, 4, 4, 0, 7], [0, 1, 2, 2, 1]]


def convolutional(**options):
    rng, x = np.random.default_rng(0), T.ftensor4("x")
    (filters,) = weights = _weights(rng, filters=(3, 2, 3, 3))
    pooled = T.signal.pool.pool_2d(T.nnet.relu(T.nnet.conv2d(x, filters, border_mode="half")), (2, 2), True)
    return _step([x], T.sqr(pooled).mean(), weights, options), [rng.normal(size=(4, 2, 6, 6)).astype("float32")]

"""What symdl and PyTensor, which both have Theano's interface, write alike."""

import functools
from types import SimpleNamespace

import numpy as np
from harness.formulas import adam, lstm_cell, masked_gru_cell, normalised

from engines import common_names


def operations(library, T, **own):
    """Recurrent layers are as a user writes them, with everything inside the step."""

    def first_state(x, u):
        return T.zeros((x.shape[1], u.shape[0]), x.dtype)

    def recur(step, states, x, w, u, b):
        def trip(row, h, *rest):
            return step(T.dot(row, w) + T.dot(h, u) + b, *rest)

        return library.scan(trip, [x], [first_state(x, u)] * states)[0]

    def masked_gru(x, mask, w, u, b):
        def trip(row, present, h):
            return masked_gru_cell(ops, T.dot(row, w) + b, T.dot(h, u), present, h, u.shape[0])

        return library.scan(trip, [x, mask], [first_state(x, u)])[0]

    def causal_attention(queries, keys, values):
        batch, length, heads, depth = (queries.shape[n] for n in range(4))
        q, k, v = (x.dimshuffle(0, 2, 1, 3).reshape((batch * heads, length, depth)) for x in (queries, keys, values))
        scores = ops.batched_dot(q, k.dimshuffle(0, 2, 1)) / T.sqrt(T.cast(depth, q.dtype))
        earlier = T.arange(length)[:, None] >= T.arange(length)
        weights = ops.softmax(T.switch(earlier, scores, np.asarray(-1e9, q.dtype)))
        return ops.batched_dot(weights, v).reshape((batch, heads, length, depth)).dimshuffle(0, 2, 1, 3)

    def sum_by_label(rows, labels, count):
        zeros = T.zeros((count, *(rows.shape[n] for n in range(1, rows.ndim))), rows.dtype)
        return T.inc_subtensor(zeros[labels], rows)

    def hessian_times(loss_of, parameters, vectors):
        gradients = library.grad(loss_of(parameters), parameters)
        return library.grad(sum(T.sum(g * v) for g, v in zip(gradients, vectors)), parameters)

    ops = SimpleNamespace(
        **common_names(T),
        **own,
        at_least=T.maximum,
        dense=lambda x, w, b: T.dot(x, w) + b,
        embed=lambda table, tokens: table[tokens],
        cross_entropy=lambda z, labels: ops.cross_entropies(z, labels).mean(),
        layer_norm=lambda x, gain, bias: normalised(ops, x, gain, bias, -1),
        min_and_argmin=lambda x, axis: (x.min(axis), x.argmin(axis)),
        elman=functools.partial(recur, T.tanh, 1),
        lstm=lambda x, w, u, b: recur(lambda gates, c: lstm_cell(ops, gates, c, u.shape[0]), 2, x, w, u, b)[0],
        masked_gru=masked_gru,
        causal_attention=causal_attention,
        sum_by_label=sum_by_label,
        hessian_times=hessian_times,
    )
    return ops


def _descent(library, T, job, loss, parameters):
    gradients = library.grad(loss, parameters)
    if job.optimizer == "sgd":
        return [(parameter, parameter - job.rate * gradient) for parameter, gradient in zip(parameters, gradients)]
    step = library.shared(np.zeros((), job.dtype))
    updates = [(step, step + 1)]
    for parameter, gradient, value in zip(parameters, gradients, job.parameters):
        moments = [library.shared(np.zeros_like(value)) for _ in range(2)]
        updates += zip([parameter, *moments], adam(T.sqrt, job.rate, step + 1, parameter, gradient, *moments))
    return updates


def function_and_arguments(library, T, ops, job, free_extent, output, **options):
    """`free_extent` is how the library's types spell an axis of any length."""
    inputs = [T.TensorType(value.dtype.name, (free_extent,) * value.ndim)() for value in job.inputs]
    parameters = [library.shared(value) for value in job.parameters]
    result, updates = job.formula(ops, *parameters, *inputs), []
    if job.optimizer == "replace":
        result, updates = result[0], list(zip(parameters, result[1:]))
    elif job.optimizer:
        updates = _descent(library, T, job, result, parameters)
    if not job.batch:
        return library.function(inputs, output(result), updates=updates, **options), job.inputs
    index = T.lscalar()
    rows = slice(index * job.batch, (index + 1) * job.batch)
    givens = {x: library.shared(value, borrow=True)[rows] for x, value in zip(inputs, job.inputs)}
    function = library.function([index], output(result), updates=updates, givens=givens, **options)
    return function, [np.asarray(job.middle_batch)]

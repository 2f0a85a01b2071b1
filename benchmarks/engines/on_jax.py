"""The jobs in JAX, with donated state and the channels last."""

import functools
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from harness.formulas import adam, lstm_cell, masked_gru_cell, normalised

from engines import common_names


def _recur(step, states, x, w, u, b, *sequences):
    def trip(carry, rows):
        carry = step(rows[0], carry[0] @ u, *rows[1:], *carry)
        return carry, carry[0]

    return jax.lax.scan(trip, (jnp.zeros((x.shape[1], len(u)), x.dtype),) * states, (x @ w + b, *sequences))[1]


def _convolve(x, w, padding=0, stride=1):
    layouts = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, w, (stride,) * 2, [(padding, padding)] * 2, dimension_numbers=layouts)


def _pool(x):
    """A maximum over reshaped axes, whose gradient is much faster on the CPU than that of `reduce_window`."""
    batch, rows, columns, channels = x.shape
    return x[:, : rows // 2 * 2, : columns // 2 * 2].reshape(batch, rows // 2, 2, columns // 2, 2, channels).max((2, 4))


def _operations(draw_key):
    def lstm(x, w, u, b):
        return _recur(lambda row, product, h, c: lstm_cell(ops, row + product, c, len(u)), 2, x, w, u, b)

    def masked_gru(x, mask, w, u, b):
        return _recur(lambda *values: (masked_gru_cell(ops, *values, len(u)),), 1, x, w, u, b, mask)

    ops = SimpleNamespace(
        **common_names(jnp),
        sigmoid=jax.nn.sigmoid,
        relu=jax.nn.relu,
        at_least=jnp.maximum,
        softmax=jax.nn.softmax,
        dense=lambda x, w, b: x @ w + b,
        embed=lambda table, tokens: table[tokens],
        convolve=lambda x, w, b: _convolve(x, w) + b,
        convolve_padded=_convolve,
        pool=_pool,
        flatten=lambda x: x.transpose(0, 3, 1, 2).reshape(len(x), -1),
        image_mean=lambda x: x.mean((1, 2)),
        batch_norm=lambda x, gain, bias: normalised(ops, x, gain, bias, (0, 1, 2)),
        layer_norm=lambda x, gain, bias: normalised(ops, x, gain, bias, -1),
        causal_attention=functools.partial(jax.nn.dot_product_attention, is_causal=True),
        dropout=lambda x, kept: jnp.where(jax.random.bernoulli(draw_key(), kept, x.shape), x / kept, 0),
        elman=functools.partial(_recur, lambda row, product, h: (jnp.tanh(row + product),), 1),
        lstm=lstm,
        masked_gru=masked_gru,
        min_and_argmin=lambda x, axis: (x.min(axis), x.argmin(axis)),
        sum_by_label=jax.ops.segment_sum,
        hessian_times=lambda loss_of, parameters, vectors: jax.jvp(jax.grad(loss_of), [parameters], [vectors])[1],
        logsumexp=jax.nn.logsumexp,
        logistic_loss=lambda z, y: (jax.nn.softplus(z) - y * z).mean(),
        cross_entropies=lambda z, labels: -jnp.take_along_axis(jax.nn.log_softmax(z), labels[:, None], 1)[:, 0],
        cross_entropy=lambda z, labels: ops.cross_entropies(z, labels).mean(),
    )
    return ops


def _first_state(job):
    state = {"parameters": job.parameters}
    if job.optimizer == "adam":
        zeros = [np.zeros_like(p) for p in job.parameters]
        state |= {"means": zeros, "squares": zeros, "step": np.zeros((), job.dtype)}
    if job.without_chance:
        state["key"] = jax.random.PRNGKey(0)
    return jax.tree.map(jnp.array, state)


def _advance(job, state, *arrays):
    """The result and the next state."""
    state, parameters = dict(state), state["parameters"]
    if job.batch:
        arrays = [jax.lax.dynamic_slice_in_dim(x, arrays[-1] * job.batch, job.batch) for x in arrays[:-1]]

    def draw_key():
        state["key"], key = jax.random.split(state["key"])
        return key

    def formula(parameters):
        return job.formula(_operations(draw_key), *parameters, *arrays)

    if job.optimizer == "replace":
        result, *parameters = formula(parameters)
        return result, {"parameters": parameters}
    loss, gradients = jax.value_and_grad(formula)(parameters)
    if job.optimizer == "sgd":
        return loss, state | {"parameters": [p - job.rate * g for p, g in zip(parameters, gradients)]}
    step, old = state["step"] + 1, zip(parameters, gradients, state["means"], state["squares"])
    new = map(list, zip(*(adam(jnp.sqrt, job.rate, step, *row) for row in old)))
    return loss, state | dict(zip(("parameters", "means", "squares"), new), step=step)


def build(job, device):
    jax.config.update("jax_platforms", device)
    jax.config.update("jax_default_matmul_precision", "highest")  # no TF32, as for the others
    jax.config.update("jax_enable_x64", job.dtype == "float64")
    job = job.with_channels_last()
    inputs = jax.device_put([*job.inputs, job.middle_batch] if job.batch else job.inputs)
    if not job.optimizer:
        formula = jax.jit(functools.partial(job.formula, _operations(None)))
        arguments = [*jax.device_put(job.parameters), *inputs]
        return lambda *arrays: formula(*arrays).block_until_ready(), arguments, np.asarray
    advance, state = jax.jit(functools.partial(_advance, job), donate_argnums=0), _first_state(job)

    def step(*arrays):
        nonlocal state
        result, state = advance(state, *arrays)
        return result

    return step, inputs, np.asarray

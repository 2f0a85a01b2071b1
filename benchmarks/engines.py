"""Each engine turns a job and a device, cpu or cuda, into `(step, arguments, finish)`.

`step(*arguments)` is one call, and `finish` gives its result as a NumPy array.
"""

import functools
import sys
from types import SimpleNamespace

import numpy as np
from jobs import adam, lstm_cell


def _shared_names(module):
    return {name: getattr(module, name) for name in ("exp", "log", "tanh", "sum", "mean")}


def _scanned_cells(scan, T, ops):
    """Recurrent layers as a user writes them, with everything inside the step."""

    def run(step, states, x, w, u, b):
        zeros = T.zeros((x.shape[1], u.shape[0]), x.dtype)
        return scan(lambda row, h, *rest: step(T.dot(row, w) + T.dot(h, u) + b, *rest), [x], [zeros] * states)[0]

    ops.elman = functools.partial(run, T.tanh, 1)
    ops.lstm = lambda x, w, u, b: run(lambda gates, c: lstm_cell(ops, gates, c, u.shape[0]), 2, x, w, u, b)[0]


def _theano_style(library, T, ops, job, output, **options):
    _scanned_cells(library.scan, T, ops)

    def declared(value):
        return T.TensorType(value.dtype.name, (False if library.__name__ == "symdl" else None,) * value.ndim)()

    inputs = [declared(value) for value in job.inputs]
    parameters = [library.shared(value) for value in job.parameters]
    result = job.formula(ops, *parameters, *inputs)
    updates = []
    gradients = library.grad(result, parameters) if parameters else []
    if job.optimizer == "adam":
        step = library.shared(np.zeros((), job.parameters[0].dtype))
        updates.append((step, step + 1))
    for parameter, gradient, value in zip(parameters, gradients, job.parameters):
        if job.optimizer == "adam":
            moments = [library.shared(np.zeros_like(value)) for _ in range(2)]
            updates += zip([parameter, *moments], adam(T.sqrt, job.rate, step + 1, parameter, gradient, *moments))
        else:
            updates.append((parameter, parameter - job.rate * gradient))
    return library.function(inputs, output(result), updates=updates, **options)


def symdl(job, device):
    import symdl
    import symdl.tensor as T
    from symdl.tensor.signal.pool import pool_2d

    ops = SimpleNamespace(
        **_shared_names(T),
        sigmoid=T.nnet.sigmoid,
        relu=T.nnet.relu,
        softmax=T.nnet.softmax,
        dense=lambda x, w, b: T.dot(x, w) + b,
        images=lambda x: x,
        convolve=lambda x, w, b: T.nnet.conv2d(x, w, filter_flip=False) + b.dimshuffle("x", 0, "x", "x"),
        pool=lambda x: pool_2d(x, (2, 2), ignore_border=True),
        flatten=lambda x: x.flatten(2),
        logsumexp=lambda x, axis: T.log(T.sum(T.exp(x), axis)),
        logistic_loss=lambda z, y: T.nnet.binary_crossentropy(T.nnet.sigmoid(z), y).mean(),
        cross_entropy=lambda z, labels: T.nnet.categorical_crossentropy(T.nnet.softmax(z), labels).mean(),
    )
    step = _theano_style(symdl, T, ops, job, functools.partial(symdl.Out, on_device=True), device=device)
    if device == "cpu":
        return step, job.inputs, np.asarray
    from codegen.cuda.device import open_device

    return step, list(map(open_device(0).upload, job.inputs)), np.asarray


def numpy(job, device):
    ops = SimpleNamespace(**_shared_names(np), sigmoid=lambda x: 1 / (1 + np.exp(-x)))
    return functools.partial(job.formula, ops), job.inputs, np.asarray


def pytensor(job, device, mode):
    import pytensor
    import pytensor.tensor as T
    from pytensor.tensor.special import log_softmax, softmax

    pytensor.config.floatX = job.inputs[0].dtype.name
    ops = SimpleNamespace(
        **_shared_names(T),
        sigmoid=T.sigmoid,
        relu=lambda x: T.maximum(x, 0),
        softmax=lambda x: softmax(x, axis=-1),
        dense=lambda x, w, b: T.dot(x, w) + b,
        logsumexp=T.logsumexp,
        logistic_loss=lambda z, y: (T.softplus(z) - y * z).mean(),
        cross_entropy=lambda z, labels: -log_softmax(z, axis=-1)[T.arange(labels.shape[0]), labels].mean(),
    )
    return _theano_style(pytensor, T, ops, job, pytensor.Out, mode=mode, trust_input=True), job.inputs, np.asarray


def jax(job, device):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_platforms", device)
    jax.config.update("jax_default_matmul_precision", "highest")  # no TF32, as for the others
    jax.config.update("jax_enable_x64", job.inputs[0].dtype == "float64")

    def recur(step, states, x, w, u, b):
        def trip(carry, row):
            carry = step(row + carry[0] @ u, *carry[1:])
            return carry, carry[0]

        return jax.lax.scan(trip, (jnp.zeros((x.shape[1], u.shape[0]), x.dtype),) * states, x @ w + b)[1]

    ops = SimpleNamespace(
        **_shared_names(jnp),
        images=lambda x: x.transpose(0, 2, 3, 1),
        convolve=lambda x, w, b: (
            jax.lax.conv_general_dilated(x, w, (1, 1), "VALID", dimension_numbers=("NHWC", "OIHW", "NHWC")) + b
        ),
        pool=lambda x: jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"),
        flatten=lambda x: x.transpose(0, 3, 1, 2).reshape(len(x), -1),
        elman=functools.partial(recur, lambda gates: (jnp.tanh(gates),), 1),
        lstm=lambda x, w, u, b: recur(lambda gates, c: lstm_cell(ops, gates, c, len(u)), 2, x, w, u, b),
        sigmoid=jax.nn.sigmoid,
        relu=jax.nn.relu,
        softmax=jax.nn.softmax,
        dense=lambda x, w, b: x @ w + b,
        logsumexp=jax.nn.logsumexp,
        logistic_loss=lambda z, y: (jax.nn.softplus(z) - y * z).mean(),
        cross_entropy=lambda z, labels: -jnp.take_along_axis(jax.nn.log_softmax(z), labels[:, None], 1).mean(),
    )
    inputs = [jax.device_put(value) for value in job.inputs]
    if not job.parameters:
        formula = jax.jit(functools.partial(job.formula, ops))
        return lambda *arrays: formula(*arrays).block_until_ready(), inputs, np.asarray

    @functools.partial(jax.jit, donate_argnums=0)
    def train(state, *arrays):
        parameters, *moments = state
        loss, gradients = jax.value_and_grad(lambda p: job.formula(ops, *p, *arrays))(parameters)
        if job.optimizer == "sgd":
            return loss, [[p - job.rate * g for p, g in zip(parameters, gradients)]]
        *moments, step = moments
        rows = [adam(jnp.sqrt, job.rate, step + 1, *row) for row in zip(parameters, gradients, *moments)]
        return loss, [*map(list, zip(*rows)), step + 1]

    state = [job.parameters]
    if job.optimizer == "adam":
        state += [
            *([np.zeros_like(p) for p in job.parameters] for _ in range(2)),
            np.zeros((), job.parameters[0].dtype),
        ]
    state = jax.tree.map(jnp.array, state)

    def step(*arrays):
        nonlocal state
        loss, state = train(state, *arrays)
        return loss

    return step, inputs, np.asarray


def torch(job, device, compiled):
    import torch
    import torch.nn.functional as F

    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True

    def recur(fused, states, x, w, u, b):
        if compiled:
            sys.exit("torch.compile does not take the fused recurrent layers")
        zeros = x.new_zeros(1, x.shape[1], len(u))
        weights = [w.T.contiguous(), u.T.contiguous(), b, torch.zeros_like(b)]
        return fused(x, (zeros, zeros) if states == 2 else zeros, weights, True, 1, 0.0, True, False, False)[0]

    def tensor(value):
        made = torch.tensor(value, device=device)
        return made.contiguous(memory_format=torch.channels_last) if made.ndim == 4 else made

    ops = SimpleNamespace(
        **_shared_names(torch),
        images=lambda x: x,
        convolve=F.conv2d,
        pool=lambda x: F.max_pool2d(x, 2),
        flatten=lambda x: x.flatten(1),
        elman=functools.partial(recur, torch.rnn_tanh, 1),
        lstm=functools.partial(recur, torch.lstm, 2),
        sigmoid=torch.sigmoid,
        relu=torch.relu,
        softmax=lambda x: torch.softmax(x, -1),
        dense=lambda x, w, b: torch.addmm(b, x, w),
        logsumexp=torch.logsumexp,
        logistic_loss=F.binary_cross_entropy_with_logits,
        cross_entropy=F.cross_entropy,
    )
    parameters, inputs = list(map(tensor, job.parameters)), list(map(tensor, job.inputs))

    def loss_of(parameters, *arrays):
        return job.formula(ops, *parameters, *arrays)

    def gradients_and_loss(*arrays):
        if compiled:  # the functional form lets the whole step become one graph
            return torch.func.grad_and_value(loss_of)(parameters, *arrays)
        loss = loss_of([p.requires_grad_() for p in parameters], *arrays)
        return torch.autograd.grad(loss, parameters), loss

    def descend(*arrays):
        gradients, loss = gradients_and_loss(*arrays)
        with torch.no_grad():
            torch._foreach_add_(parameters, gradients, alpha=-job.rate)
        return loss

    def prepare(function):
        if not compiled:
            return function
        if device == "cpu":
            return torch.compile(function)
        for tensor in (*parameters, *inputs):  # so that its CUDA graphs may use them in place
            torch._dynamo.mark_static_address(tensor)
        replayed = torch.compile(function, mode="reduce-overhead")
        return lambda *arrays: torch.compiler.cudagraph_mark_step_begin() or replayed(*arrays)

    if job.optimizer == "adam":
        optimizer, backward = torch.optim.Adam(parameters, job.rate, fused=True), prepare(gradients_and_loss)

        def step(*arrays):
            gradients, loss = backward(*arrays)
            for parameter, gradient in zip(parameters, gradients):
                parameter.grad = gradient
            optimizer.step()
            return loss
    else:
        step = prepare(descend if parameters else functools.partial(job.formula, ops))
    return step, inputs, lambda result: result.detach().cpu().numpy()


ENGINES = {
    "symdl": symdl,
    "jax": jax,
    "torch": functools.partial(torch, compiled=False),
    "torch.compile": functools.partial(torch, compiled=True),
    "pytensor-c": functools.partial(pytensor, mode="CVM"),
    "pytensor-numba": functools.partial(pytensor, mode="NUMBA"),
    "numpy": numpy,
}

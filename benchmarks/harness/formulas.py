"""What a job is, and the pieces of models that jobs and engines share."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np


@dataclass
class Job:
    """`formula(ops, *parameters, *inputs)` is the result, where `ops` has an engine's functions under common names.

    With the optimizer sgd or adam it is a loss, and a call is one step. With `replace` it is the result followed by
    the new parameters. With none the parameters are only read.
    """

    formula: Callable
    inputs: list
    parameters: list = field(default_factory=list)
    optimizer: str | None = "sgd"
    rate: float = 0.01
    flops: int = 0  # that no engine can avoid. An elementary function counts as one
    result_size: int = 1
    batch: int | None = None  # the inputs stay with the engine, and a call's one argument picks this many rows
    is_recurrent: bool = False
    library: str | None = None  # that symdl is driven through
    without_chance: dict = field(default_factory=dict)  # by position, arguments that make the result certain

    def __post_init__(self):
        if not self.parameters:
            self.optimizer = None

    @property
    def dtype(self):
        return (self.parameters or self.inputs)[0].dtype

    @property
    def middle_batch(self):
        return len(self.inputs[0]) // self.batch // 2

    @property
    def state_bytes(self):
        return sum(x.nbytes for x in self.parameters) * (3 if self.optimizer == "adam" else 1)

    @property
    def read_bytes(self):
        inputs = [x[: self.batch] for x in self.inputs] if self.batch else self.inputs
        return sum(x.nbytes for x in inputs) + self.state_bytes

    @property
    def working_bytes(self):
        """Of the arrays that outlive a call, and that it must touch."""
        return self.read_bytes + self.result_size * self.dtype.itemsize

    @property
    def moved_bytes(self):
        return self.working_bytes + (self.state_bytes if self.optimizer else 0)

    def certain(self, arguments):
        """Those on which engines with different random numbers must agree."""
        return [self.without_chance.get(position, argument) for position, argument in enumerate(arguments)]

    def with_channels_last(self):
        """Images become (batch, row, column, channel), and filters (row, column, input, output)."""

        def moved(arrays, *axes):
            return [np.ascontiguousarray(x.transpose(axes)) if x.ndim == 4 else x for x in arrays]

        return replace(self, inputs=moved(self.inputs, 0, 2, 3, 1), parameters=moved(self.parameters, 2, 3, 1, 0))


def normal(rng, dtype, *shape, scale=1.0):
    return np.asarray(rng.standard_normal(shape) * scale, dtype) if rng.standard_normal else np.zeros(shape, dtype)


def filters(rng, dtype, inputs, outputs, window):
    return normal(rng, dtype, outputs, inputs, window, window, scale=(inputs * window**2) ** -0.5)


def dense_layers(rng, dtype, widths):
    return [x for m, n in pairwise(widths) for x in (normal(rng, dtype, m, n, scale=m**-0.5), np.zeros(n, dtype))]


def through_dense(ops, x, parameters, activation):
    for n in range(0, len(parameters), 2):
        x = ops.dense(getattr(ops, activation)(x) if n else x, parameters[n], parameters[n + 1])
    return x


def dense_products(batch, widths):
    """The multiply-adds of each layer."""
    return [batch * m * n for m, n in pairwise(widths)]


def training_flops(on_data, *on_activations):
    """From each product's multiply-adds. One has two gradients, unless an operand is the data."""
    return 4 * on_data + 6 * sum(on_activations)


def perceptron(batch, widths, activation, **training):
    def make(rng, batch=batch, widths=widths, dtype="float32"):
        def loss(ops, *arrays):
            *parameters, x, labels = arrays
            return ops.cross_entropy(through_dense(ops, x, parameters, activation), labels)

        inputs = [normal(rng, dtype, batch, widths[0]), rng.integers(0, widths[-1], batch)]
        flops = training_flops(*dense_products(batch, widths))
        return Job(loss, inputs, dense_layers(rng, dtype, widths), flops=flops, **training)

    return make


def _columns(x, count, units):
    return (x[:, n * units : (n + 1) * units] for n in range(count))


def lstm_cell(ops, gates, memory, units):
    """The new output and memory."""
    enter, keep, candidate, leave = _columns(gates, 4, units)
    memory = ops.sigmoid(keep) * memory + ops.sigmoid(enter) * ops.tanh(candidate)
    return ops.sigmoid(leave) * ops.tanh(memory), memory


def masked_gru_cell(ops, from_input, from_state, mask, state, units):
    """The new state, which is the old one in rows whose mask is zero."""
    inputs, states = (list(_columns(x, 3, units)) for x in (from_input, from_state))
    reset, keep = (ops.sigmoid(inputs[n] + states[n]) for n in range(2))
    new = (1 - keep) * ops.tanh(inputs[2] + reset * states[2]) + keep * state
    return mask[:, None] * new + (1 - mask[:, None]) * state


def normalised(ops, x, gain, bias, axis):
    """For engines with no layer or batch normalisation of their own."""
    centred = x - x.mean(axis, keepdims=True)
    return centred / ops.sqrt((centred**2).mean(axis, keepdims=True) + NORM_EPSILON) * gain + bias


NORM_EPSILON = 1e-5


def adam(sqrt, rate, step, parameter, gradient, mean, square):
    """The new parameter and moments, for engines with no optimizer of their own."""
    mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
    return parameter - rate / (1 - 0.9**step) * mean / (sqrt(square * (1 / (1 - 0.999**step))) + 1e-8), mean, square

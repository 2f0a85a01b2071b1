"""Recurrent layers. Sequences are (batch, time, features). At a masked step the state stays as it was."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from symdl import tensor as T
from symdl.control.scans import scan
from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.nn import activations, initializers
from symdl.nn.choices import chosen, positive
from symdl.nn.layer import Context, Layer, Shape, as_mask

sigmoid = T.nnet.sigmoid


class Recurrent(Layer):
    """Subclasses give `advance`. The weights of their `gates` lie side by side."""

    needs_shape = True
    gates = states = 1

    @filter_traceback
    def __init__(
        self,
        units: int,
        return_sequences: bool = False,
        go_backwards: bool = False,
        initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = None,
        **options: Any,
    ) -> None:
        self.units, self.return_sequences, self.go_backwards = positive(units, "units"), return_sequences, go_backwards
        self.initializer, self.recurrent_initializer = initializer, recurrent_initializer
        super().__init__(**options)

    def create(self, shape: Shape) -> Shape:
        self.expect(shape, "time?", "features")
        width = self.gates * self.units
        recurrent = self._orthogonal_gates if self.recurrent_initializer is None else self.recurrent_initializer
        self.weight = self.add_weight("weight", (shape[1], width), self.initializer)
        self.recurrent_weight = self.add_weight("recurrent_weight", (self.units, width), recurrent)
        self.bias = self.add_weight("bias", [width], self._first_bias())
        return (shape[0], self.units) if self.return_sequences else (self.units,)

    def _orthogonal_gates(self, shape: Shape) -> np.ndarray:
        return np.hstack([initializers.orthogonal([self.units] * 2) for _ in range(self.gates)])

    def _first_bias(self) -> Any:
        return 0

    def split(self, together: Variable) -> list[Variable]:
        return [together[:, n * self.units : (n + 1) * self.units] for n in range(self.gates)]

    def advance(self, driven: Variable, *states: Variable) -> list[Variable]:
        """The next states, the output first. `driven` is the input times `weight`, plus `bias`."""
        raise NotImplementedError

    @filter_traceback
    def step(self, x: Variable, *states: Variable) -> list[Variable]:
        """The states after one step on (batch, features)."""
        self.require_weights()
        return self.advance(T.dot(x, self.weight) + self.bias, *states)

    @filter_traceback
    def run(self, x: Any, initial: Any = None, mask: Any = None) -> tuple[Variable, list[Variable]]:
        """The output of each step, in the order of the input, and the last states."""
        self.require_weights()
        x, mask, dtype = T.as_tensor_variable(x), as_mask(mask), self.weight.dtype
        starts = [T.zeros((x.shape[0], self.units), dtype)] * self.states if initial is None else initial
        starts = starts if isinstance(starts, list | tuple) else [starts]
        starts = [T.unbroadcast(T.cast(start, dtype), 0, 1) for start in starts]
        if len(starts) != self.states:
            raise user_error(ValueError, f"{self.name} has {self.states} states, but was given {len(starts)}")

        def masked_step(row: Variable, is_real: Variable, *old: Variable) -> list[Variable]:
            return [T.switch(is_real[:, None], *both) for both in zip(self.step(row, *old), old)]

        if mask is not None:  # padding may hold anything, even NaN. This also checks the mask's shape, as scan does not
            mask = T.unbroadcast(mask, 0, 1)
            x = T.switch(mask[:, :, None], x, 0)
        rows = T.cast(x, dtype).swapaxes(0, 1)
        step, sequences = (self.step, [rows]) if mask is None else (masked_step, [rows, mask.T])
        stacks, _ = scan(step, sequences, starts, go_backwards=self.go_backwards, return_list=True)
        return (stacks[0][::-1] if self.go_backwards else stacks[0]).swapaxes(0, 1), [stack[-1] for stack in stacks]

    def forward(self, x: Variable, context: Context) -> Variable:
        outputs, last = self.run(x, mask=context.mask)
        return outputs if self.return_sequences else last[0]

    def mask_after(self, x: Variable, mask: Variable | None) -> Variable | None:
        return mask if self.return_sequences else None


class SimpleRNN(Recurrent):
    @filter_traceback
    def __init__(self, units: int, activation: Any = "tanh", **options: Any) -> None:
        self.activation = chosen(activation, activations.BY_NAME, "activation")
        super().__init__(units, **options)

    def advance(self, driven: Variable, *states: Variable) -> list[Variable]:
        return [self.activation(driven + T.dot(states[0], self.recurrent_weight))]


class GRU(Recurrent):
    """The gates are reset, update and candidate. The reset comes after the product, which has a bias of its own."""

    gates = 3

    def create(self, shape: Shape) -> Shape:
        output_shape = super().create(shape)
        self.recurrent_bias = self.add_weight("recurrent_bias", [self.units], 0)
        return output_shape

    def advance(self, driven: Variable, *states: Variable) -> list[Variable]:
        (h,) = states
        (r, z, n), (hr, hz, hn) = self.split(driven), self.split(T.dot(h, self.recurrent_weight))
        candidate = T.tanh(n + sigmoid(r + hr) * (hn + self.recurrent_bias))
        return [candidate + sigmoid(z + hz) * (h - candidate)]


class LSTM(Recurrent):
    """The gates are input, forget, candidate and output. The states are the output and the cell."""

    gates, states = 4, 2

    def _first_bias(self) -> Any:
        return np.repeat([0, 1, 0, 0], self.units)  # so that it starts by remembering

    def advance(self, driven: Variable, *states: Variable) -> list[Variable]:
        h, cell = states
        i, f, g, o = self.split(driven + T.dot(h, self.recurrent_weight))
        cell = sigmoid(f) * cell + sigmoid(i) * T.tanh(g)
        return [sigmoid(o) * T.tanh(cell), cell]


class Bidirectional(Layer):
    """A recurrent layer, and a twin with weights of its own that runs the other way. Their outputs lie side by side."""

    needs_shape = True

    @filter_traceback
    def __init__(
        self, layer: Recurrent, input_shape: Any = None, name: str | None = None, trainable: bool = True
    ) -> None:
        if not isinstance(layer, Recurrent):
            raise user_error(TypeError, f"Bidirectional takes a recurrent layer, not {type(layer).__name__}")
        self.forwards, self.backwards = layer, copy.deepcopy(layer)
        self.backwards.go_backwards = not layer.go_backwards
        if layer.input_shape is not None:  # so that the twin draws anew
            self.backwards.input_shape, self.backwards._own = None, {}
        super().__init__(layer.input_shape if input_shape is None else input_shape, name, trainable)

    def create(self, shape: Shape) -> Shape:
        (*steps, units), _ = (part.build(shape).output_shape for part in (self.forwards, self.backwards))
        return (*steps, 2 * units)

    def forward(self, x: Variable, context: Context) -> Variable:
        return T.concatenate([part.apply(x, context) for part in (self.forwards, self.backwards)], axis=-1)

    def mask_after(self, x: Variable, mask: Variable | None) -> Variable | None:
        return self.forwards.mask_after(x, mask)

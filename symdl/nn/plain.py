"""Layers that need no more than a line or two of arithmetic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from symdl import tensor as T
from symdl.control.state import after, read_state, write_state
from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.nn import activations, initializers
from symdl.nn.choices import chosen, fraction, positive
from symdl.nn.layer import Context, Layer, Shape, as_index
from symdl.nn.tracing import is_new_draw
from symdl.random_streams import MRG_RandomStreams
from symdl.transforms.cloning import clone

_KEY_SPACING = 1 << 40  # a key grows by one each call


class Activation(Layer):
    """Any function that keeps the shape."""

    is_rank_free = True

    @filter_traceback
    def __init__(self, activation: Any, **options: Any) -> None:
        self.activation = chosen(activation, activations.BY_NAME, "activation")
        super().__init__(**options)

    def forward(self, x: Variable, context: Context) -> Variable:
        return self.activation(x)


class Affine(Layer):
    """A linear map, a bias and an activation."""

    needs_shape = True

    def __init__(self, activation: Any, use_bias: bool, initializer: Any, **options: Any) -> None:
        self.activation = chosen(activation, activations.BY_NAME, "activation")
        self.use_bias, self.initializer = use_bias, initializer
        super().__init__(**options)

    def create_weights(self, shape: Sequence[int], outputs: int) -> None:
        self.weight = self.add_weight("weight", shape, self.initializer)
        self.bias = self.add_weight("bias", [outputs], 0) if self.use_bias else None

    def finish(self, product: Variable, axes_after: int = 0) -> Variable:
        return self.activation(product if self.bias is None else product + T.shape_padright(self.bias, axes_after))


class Dense(Affine):
    """Works on the last axis. Its `weight` is (inputs, units)."""

    is_rank_free = True

    @filter_traceback
    def __init__(
        self,
        units: int,
        activation: Any = None,
        use_bias: bool = True,
        initializer: Any = "glorot_uniform",
        **options: Any,
    ) -> None:
        self.units = positive(units, "units")
        super().__init__(activation, use_bias, initializer, **options)

    def create(self, shape: Shape) -> Shape:
        self.expect(shape, "...", "features")
        self.create_weights((shape[-1], self.units), self.units)
        return (*shape[:-1], self.units)

    def forward(self, x: Variable, context: Context) -> Variable:
        return self.finish(T.dot(x, self.weight))


class Maxout(Dense):
    """Each unit is the largest of several linear `pieces`."""

    @filter_traceback
    def __init__(self, units: int, pieces: int = 2, **options: Any) -> None:
        self.pieces = positive(pieces, "pieces")
        super().__init__(positive(units, "units") * self.pieces, **options)

    def create(self, shape: Shape) -> Shape:
        return (*super().create(shape)[:-1], self.units // self.pieces)

    def forward(self, x: Variable, context: Context) -> Variable:
        return activations.maxout(super().forward(x, context), self.pieces)


class PerFeature(Layer):
    """Has weights for each place along an `axis` of the batch: by default the channels of images, or else the last."""

    needs_shape = True

    @filter_traceback
    def __init__(self, axis: int | None, **options: Any) -> None:
        self.axis = axis
        super().__init__(**options)

    def axis_in(self, ndim: int) -> int:
        if self.axis is not None:
            return self.axis % ndim
        return 1 if ndim >= 4 else ndim - 1

    def add_vector(self, name: str, shape: Shape, initializer: Any, trainable: bool = True) -> Any:
        axis = self.axis_in(1 + len(shape))
        if abs(self.axis or 0) > len(shape) or not axis or shape[axis - 1] is None:
            problem = f"cannot have features on axis {self.axis or axis} of a batch of examples of shape {shape}"
            raise user_error(ValueError, f"{self.name} {problem}")
        return self.add_weight(name, [shape[axis - 1]], initializer, trainable)

    def along(self, vector: Variable, x: Variable) -> Variable:
        """The vector, laid along the features of `x`."""
        return vector.dimshuffle([0 if n == self.axis_in(x.ndim) else "x" for n in range(x.ndim)])


class PReLU(PerFeature):
    """A leaky ReLU that learns a slope for each feature."""

    @filter_traceback
    def __init__(self, initializer: Any = 0.25, axis: int | None = None, **options: Any) -> None:
        self.initializer = initializer
        super().__init__(axis, **options)

    def create(self, shape: Shape) -> Shape:
        self.slope = self.add_vector("slope", shape, self.initializer)
        return shape

    def forward(self, x: Variable, context: Context) -> Variable:
        return activations.leaky_relu(x, self.along(self.slope, x))


class Flatten(Layer):
    takes_floats = False

    def create(self, shape: Shape) -> Shape:
        return (None if None in shape else math.prod(shape),)

    def forward(self, x: Variable, context: Context) -> Variable:
        return x.flatten(2) if x.ndim > 1 else x[:, None]

    def mask_after(self, x: Variable, mask: Variable | None) -> None:
        return None


class Reshape(Flatten):
    """Gives each example a new shape."""

    @filter_traceback
    def __init__(self, shape: Sequence[int], **options: Any) -> None:
        self.shape = tuple(positive(n, "each extent of the shape") for n in shape)
        super().__init__(**options)

    def create(self, shape: Shape) -> Shape:
        if super().create(shape)[0] not in (None, math.prod(self.shape)):
            raise user_error(ValueError, f"{self.name} cannot turn examples of shape {shape} into {self.shape}")
        return self.shape

    def forward(self, x: Variable, context: Context) -> Variable:
        return T.unbroadcast(x.reshape((x.shape[0], *self.shape)), *range(1 + len(self.shape)))


class _Draws:
    """Numbers the draws from a key. Deep copies of a layer have equal keys, so they share this."""

    def __init__(self, seed: int, count: int = 0) -> None:
        self.seed, self.count = seed, count

    def __deepcopy__(self, memo: Any) -> _Draws:
        return self

    def __next__(self) -> int:
        self.count += 1
        while not is_new_draw((self.seed, self.count)):  # a copy from a pickle has drawn it
            self.count += 1
        return self.count


class Dropout(Layer):
    """In training, sets a fraction of the elements to zero, and scales up the others."""

    is_rank_free = True

    @filter_traceback
    def __init__(self, rate: Any, **options: Any) -> None:
        self.rate, self._count = fraction(rate, "the rate of dropout"), T.TensorType("int64", ()).placeholder()
        super().__init__(**options)
        self._draws = _Draws(int(initializers.generator.integers(1, 2**31)))
        stream = MRG_RandomStreams(self._draws.seed)
        self._noise = stream.uniform((self._count,), dtype="float32")
        self.key = self.keep("key", stream.updates()[0][0])

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if isinstance(count := state["_draws"], int):  # 0.1.0 pickled it
            self._draws = _Draws(int(self.key.get_value().sum()), count)

    def forward(self, x: Variable, context: Context) -> Variable:
        if not context.training:
            return x
        # A process that has a part of a batch takes its part of the whole batch's noise, which costs nothing more.
        start, rows = context.share or (0, x.shape[0])
        shape = [rows, *(x.shape[axis] for axis in range(1, x.ndim))]
        draw = next(self._draws if context.draws is None else context.draws)
        old, offset = read_state(self.key), T.constant(draw * _KEY_SPACING % 2**64, dtype="uint64")
        noise = clone(self._noise, {self._count: math.prod(shape), self.key: old + offset})
        noise = after(noise, write_state(old, old + 1, noise)).reshape(shape)
        kept = (noise[start : start + x.shape[0]] if context.share else noise) >= self.rate
        return T.switch(kept, T.cast(x * (1 / (1 - self.rate)), x.dtype), 0)


class Embedding(Layer):
    """A vector for each whole number below `count`. With `mask_zero`, later layers take 0 for padding."""

    takes_floats, is_rank_free = False, True

    @filter_traceback
    def __init__(
        self, count: int, units: int, mask_zero: bool = False, initializer: Any = "uniform", **options: Any
    ) -> None:
        self.units, self.mask_zero = positive(units, "units"), mask_zero
        super().__init__(**options)
        self.weight = self.add_weight("weight", (positive(count, "count"), self.units), initializer)

    def create(self, shape: Shape) -> Shape:
        return (*shape, self.units)

    def forward(self, x: Variable, context: Context) -> Variable:
        if x.dtype in T.float_dtypes:
            raise user_error(TypeError, f"{self.name} takes whole numbers, not {x.dtype}")
        return self.weight[as_index(x, self.weight.shape[0])]

    def mask_after(self, x: Variable, mask: Variable | None) -> Variable | None:
        return T.neq(x, 0) if self.mask_zero else mask


class Masking(Layer):
    """Has later layers skip the steps at which all features equal `value`."""

    @filter_traceback
    def __init__(self, value: float = 0.0, **options: Any) -> None:
        self.value = value
        super().__init__(**options)

    def forward(self, x: Variable, context: Context) -> Variable:
        return T.switch(self.mask_after(x, None)[..., None], x, 0)

    def mask_after(self, x: Variable, mask: Variable | None) -> Variable:
        value = float(str(self.value) if isinstance(self.value, np.floating) else self.value)
        if math.isnan(value):
            return T.any(~T.isnan(x), axis=-1)
        with np.errstate(over="ignore"):
            rounded = float(np.float32(value))
        if x.dtype == "float32":
            return T.any(T.neq(x, np.float32(rounded)), axis=-1)
        is_other = T.neq(x, np.float64(value))
        if x.dtype == "float64" and rounded != value and math.isclose(rounded, value, rel_tol=1e-6):
            is_other &= T.neq(x, np.float64(rounded))  # the data may have been float32
        return T.any(is_other, axis=-1)

"""Layers that standardise their input, and then learn a scale and a shift for each feature."""

from __future__ import annotations

from typing import Any

import symdl
from symdl import Variable
from symdl import tensor as T
from symdl.nn.choices import fraction
from symdl.nn.layer import Context, Layer, Shape
from symdl.nn.plain import along, feature_axis


class _Normalization(Layer):
    needs_shape = True

    def __init__(self, axis: int | None = None, epsilon: float = 1e-5, **options: Any) -> None:
        self._given_axis, self.epsilon = axis, float(epsilon)
        super().__init__(**options)

    def create(self, shape: Shape) -> Shape:
        self.axis = feature_axis(self, self._given_axis, shape)
        self.scale = self.add_weight("scale", [shape[self.axis - 1]], 1)
        self.shift = self.add_weight("shift", [shape[self.axis - 1]], 0)
        return shape

    def _scaled(self, centred: Variable, variance: Variable, scale: Variable) -> Variable:
        scale, shift = (along(vector, self.axis, centred.ndim) for vector in (scale, self.shift))
        return centred * (1 / T.sqrt(variance + self.epsilon)) * scale + shift


class LayerNormalization(_Normalization):
    """Over the features of each example, and of each step or pixel."""

    def forward(self, x: Variable, context: Context) -> Variable:
        centred = x - x.mean(self.axis, keepdims=True)
        return self._scaled(centred, T.sqr(centred).mean(self.axis, keepdims=True), self.scale)


class BatchNormalization(_Normalization):
    """Over the batch in training, padding apart, and otherwise by running statistics.

    Any function that uses its training output moves those, by the share `1 - momentum`, as a default update.
    """

    def __init__(self, axis: int | None = None, momentum: float = 0.9, epsilon: float = 1e-5, **options: Any) -> None:
        self.momentum = fraction(momentum, "momentum")
        super().__init__(axis, epsilon, **options)

    def create(self, shape: Shape) -> Shape:
        super().create(shape)
        self.mean = self.add_weight("mean", [shape[self.axis - 1]], 0, trainable=False)
        self.variance = self.add_weight("variance", [shape[self.axis - 1]], 1, trainable=False)
        return shape

    def _moving(self, running: Any, seen: Variable, carrier: Variable) -> Variable:
        """`carrier`, tied by its shape to a second name for `running`, which alone has the update."""
        twin = running.clone()
        twin.default_update = running + (1 - self.momentum) * (seen - running)
        return carrier.reshape(twin.shape)

    def forward(self, x: Variable, context: Context) -> Variable:
        if not context.training:
            mean, variance = (along(vector, self.axis, x.ndim) for vector in (self.mean, self.variance))
            return self._scaled(x - mean, variance, self.scale)
        others = [axis for axis in range(x.ndim) if axis != self.axis]

        def total(terms: Variable) -> Variable:
            if context.mask is not None:
                terms = T.switch(T.shape_padright(context.mask, x.ndim - context.mask.ndim), terms, 0)
            return symdl.distributed.all_reduce(terms.sum(others)) if context.share else terms.sum(others)

        is_plain = context.mask is None and not context.share
        count = T.cast(T.prod([x.shape[axis] for axis in others]), x.dtype) if is_plain else total(T.ones_like(x))
        mean = total(x) / T.maximum(count, 1)
        centred = x - along(mean, self.axis, x.ndim)
        squares = total(T.sqr(centred))
        unbiased = T.switch(count > 1, squares / (count - 1), self.variance)
        scale = self._moving(self.variance, unbiased, self._moving(self.mean, mean, self.scale))
        return self._scaled(centred, along(squares / T.maximum(count, 1), self.axis, x.ndim), scale)

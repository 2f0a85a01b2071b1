"""Layers that standardise their input, and then learn a scale and a shift for each feature."""

from __future__ import annotations

from typing import Any

from symdl import distributed
from symdl import tensor as T
from symdl.control.state import after, read_state, write_state
from symdl.errors import filter_traceback
from symdl.graph import Variable
from symdl.nn.choices import amount, fraction
from symdl.nn.layer import Context, Shape
from symdl.nn.plain import PerFeature


class _Normalization(PerFeature):
    @filter_traceback
    def __init__(self, axis: int | None = None, epsilon: float = 1e-5, **options: Any) -> None:
        self.epsilon = amount(epsilon, "epsilon")
        super().__init__(axis, **options)

    def create(self, shape: Shape) -> Shape:
        self.scale, self.shift = self.add_vector("scale", shape, 1), self.add_vector("shift", shape, 0)
        return shape

    def _scaled(self, centred: Variable, variance: Variable, scale: Variable) -> Variable:
        scale, shift = self.along(scale, centred), self.along(self.shift, centred)
        return centred * (1 / T.sqrt(variance + self.epsilon)) * scale + shift


class LayerNormalization(_Normalization):
    """Over the features of each example, and of each step or pixel."""

    def forward(self, x: Variable, context: Context) -> Variable:
        axis = self.axis_in(x.ndim)
        centred = x - x.mean(axis, keepdims=True)
        return self._scaled(centred, T.sqr(centred).mean(axis, keepdims=True), self.scale)


class BatchNormalization(_Normalization):
    """Over the batch in training, padding apart, and otherwise by running statistics.

    Those move, by the fraction `1 - momentum`, each time that its training output is computed. If it is
    frozen, it uses them in training too.
    """

    @filter_traceback
    def __init__(self, axis: int | None = None, momentum: float = 0.9, epsilon: float = 1e-5, **options: Any) -> None:
        self.momentum = fraction(momentum, "momentum")
        super().__init__(axis, epsilon, **options)

    def create(self, shape: Shape) -> Shape:
        super().create(shape)
        self.mean = self.add_vector("mean", shape, 0, trainable=False)
        self.variance = self.add_vector("variance", shape, 1, trainable=False)
        return shape

    def _moved(self, running: Any, seen: Variable, counts: Variable) -> Variable:
        old = read_state(running)
        return write_state(old, T.switch(counts, old + (1 - self.momentum) * (seen - old), old))

    def forward(self, x: Variable, context: Context) -> Variable:
        if not context.training or context.frozen:
            return self._scaled(x - self.along(self.mean, x), self.along(self.variance, x), self.scale)
        others = [axis for axis in range(x.ndim) if axis != self.axis_in(x.ndim)]
        has_padding = context.mask is not None and context.mask.ndim < x.ndim  # or its time axis is gone

        def total(terms: Variable) -> Variable:
            if context.mask is not None and has_padding:
                terms = T.switch(T.shape_padright(context.mask, x.ndim - context.mask.ndim), terms, 0)
            return distributed.all_reduce(terms.sum(others)) if context.share else terms.sum(others)

        if has_padding or context.share:
            count = total(T.ones_like(x))
        else:
            count = T.cast(T.prod([x.shape[axis] for axis in others]), x.dtype)
        mean = total(x) / T.maximum(count, 1)
        centred = x - self.along(mean, x)
        squares = total(T.sqr(centred))
        writes = [
            self._moved(self.mean, mean, count > 0),
            self._moved(self.variance, squares / T.maximum(count - 1, 1), count > 1),
        ]
        scale = after(self.scale, *writes)  # which is where an export's weights file has the statistics
        return after(self._scaled(centred, self.along(squares / T.maximum(count, 1), x), scale), *writes)

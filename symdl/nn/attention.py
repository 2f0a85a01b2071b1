"""Scaled dot-product attention with several heads."""

from __future__ import annotations

from typing import Any

from symdl import tensor as T
from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.nn.choices import positive
from symdl.nn.layer import Context, Layer, Shape, as_mask
from symdl.nn.plain import Dense

_IGNORED = -1e9  # a score that gets no weight. It is finite, so that a row that is all padding gives no NaN


class Attention(Layer):
    """Each step of (batch, time, features) attends to all that are not masked, or if `causal` to those up to itself."""

    needs_shape = True

    @filter_traceback
    def __init__(
        self, heads: int = 1, causal: bool = False, initializer: Any = "glorot_uniform", **options: Any
    ) -> None:
        self.heads, self.causal, self.initializer = positive(heads, "heads"), causal, initializer
        super().__init__(**options)

    def create(self, shape: Shape) -> Shape:
        self.expect(shape, "time?", "features")
        if shape[1] % self.heads:
            raise user_error(ValueError, f"{self.heads} heads cannot share {shape[1]} features")
        if self.input_shape is None:
            self.query, self.key, self.value, self.output = (
                Dense(shape[1], initializer=self.initializer, name=f"{self.name}.{role}")
                for role in ("query", "key", "value", "output")
            )
        for projection in (self.query, self.key, self.value, self.output):
            projection.build(shape)
        self.width = shape[1] // self.heads
        return shape

    def _by_head(self, x: Variable) -> Variable:
        return T.unbroadcast(x.reshape((x.shape[0], x.shape[1], self.heads, self.width)), 0, 1, 2, 3)

    @filter_traceback
    def attend(self, x: Any, memory: Any = None, mask: Any = None) -> tuple[Variable, Variable]:
        """The outputs, and the weights (batch, head, time, memory's time). `mask` is for `memory`, by default `x`."""
        self.require_weights()
        memory, mask = x if memory is None else memory, as_mask(mask)
        queries, keys, values = map(self._by_head, (self.query(x), self.key(memory), self.value(memory)))
        scores = T.einsum("bthw,bshw->bhts", queries, keys) * self.width**-0.5
        if mask is not None:
            scores = T.switch(mask[:, None, None, :], scores, _IGNORED)
        if self.causal:
            scores = T.switch(T.arange(scores.shape[2])[:, None] >= T.arange(scores.shape[3]), scores, 2 * _IGNORED)
        weights = T.nnet.softmax(scores, axis=-1)
        return self.output(T.einsum("bhts,bshw->bthw", weights, values).flatten(3)), weights

    def forward(self, x: Variable, context: Context) -> Variable:
        return self.attend(x, mask=context.mask)[0]

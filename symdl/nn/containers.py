"""Layers that are made of other layers."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.nn.layer import Context, Layer, Shape, as_mask
from symdl.nn.tracing import calling, current_call, new_trace, recalled_mask, remember_mask


class Chain(Layer):
    """Layers in a row."""

    takes_floats = has_settings = False

    @filter_traceback
    def __init__(
        self, layers: Any = (), input_shape: Any = None, name: str | None = None, trainable: bool = True
    ) -> None:
        self.layers: list[Layer] = []
        super().__init__(input_shape, name, trainable)
        for layer in [layers] if isinstance(layers, Layer) else layers or ():
            self._append(layer)

    def is_container(self) -> bool:
        return type(self).create is Chain.create

    @filter_traceback
    def add(self, layer: Layer) -> None:
        if self.input_shape is not None and any(part.is_container() for part in self.layers):
            self.build(self.input_shape)  # as one of them may have grown
        self._append(layer)

    def _append(self, layer: Layer) -> None:
        if not isinstance(layer, Layer):
            raise user_error(TypeError, f"{layer!r} is not a layer; a function becomes one in Activation")
        if not self.layers and self.input_shape is None and layer.input_shape is not None:
            self.build(layer.input_shape)
        if self.input_shape is not None:
            self.output_shape = layer.build(self.output_shape).output_shape
        self.layers.append(layer)

    def create(self, shape: Shape) -> Shape:
        for layer in self.layers:
            shape = layer.build(shape).output_shape
        return shape

    def _through(self, x: Variable, context: Context) -> tuple[Variable, Variable | None]:
        y, mask = x, context.mask
        with calling(current_call() or new_trace(self)):
            for layer in self.layers:
                y, mask = layer.apply(y, replace(context, mask=mask)), as_mask(layer.mask_after(y, mask))
            remember_mask(self, x, context.mask, mask)
        return y, mask

    def forward(self, x: Variable, context: Context) -> Variable:
        return self._through(x, context)[0]

    def mask_after(self, x: Variable, mask: Variable | None) -> Variable | None:
        return recalled_mask(self, x, mask, lambda: self._through(x, Context(mask=mask))[1])


class Residual(Layer):
    """The sum of some layers' output and their input, which passes through a `shortcut` if the shapes differ."""

    @filter_traceback
    def __init__(
        self,
        layers: Any,
        shortcut: Any = None,
        input_shape: Any = None,
        name: str | None = None,
        trainable: bool = True,
    ) -> None:
        self.main, self.shortcut = Chain(layers), Chain(shortcut)
        super().__init__(self.main.input_shape if input_shape is None else input_shape, name, trainable)

    def is_container(self) -> bool:
        return type(self).create is Residual.create

    def create(self, shape: Shape) -> Shape:
        main, short = (part.build(shape).output_shape for part in (self.main, self.shortcut))
        if main != short:
            raise user_error(
                ValueError, f"{self.name} cannot add shapes {main} and {short}; give it a shortcut that fits"
            )
        return main

    def forward(self, x: Variable, context: Context) -> Variable:
        return self.main.apply(x, context) + self.shortcut.apply(x, context)

    def mask_after(self, x: Variable, mask: Variable | None) -> Variable | None:
        return self.main.mask_after(x, mask)

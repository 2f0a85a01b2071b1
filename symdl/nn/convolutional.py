"""Layers for images, which are (channels, rows, columns)."""

from __future__ import annotations

import math
from typing import Any

from symdl import tensor as T
from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.nn.choices import pair, positive
from symdl.nn.layer import Context, Layer, Shape
from symdl.nn.plain import Affine
from symdl.tensor.nnet.conv_shapes import get_conv_shape_1axis
from symdl.tensor.signal.pool import pool_2d


def _places(layer: Layer, shape: Shape, spans: Shape, strides: Shape, borders: Any) -> Shape:
    """How many windows fit along each axis of an image."""
    places = tuple(map(get_conv_shape_1axis, shape[1:], spans, borders, strides))
    if any(n is not None and n < 1 for n in places):
        raise user_error(ValueError, f"{layer.name} has a window of {spans}, which is larger than its images, {shape}")
    return places


class Conv2D(Affine):
    """Correlates, as other libraries do. `padding` is 'valid', 'same', 'full' or a number of cells on each side."""

    @filter_traceback
    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: Any = "valid",
        dilation: Any = 1,
        groups: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        initializer: Any = "glorot_uniform",
        **options: Any,
    ) -> None:
        self.filters, self.groups = positive(filters, "filters"), positive(groups, "groups")
        self.size, self.strides = pair(kernel_size, "kernel_size"), pair(strides, "strides")
        self.dilation = pair(dilation, "dilation")
        self.spans = tuple((size - 1) * step + 1 for size, step in zip(self.size, self.dilation))
        named = {"valid": (0, 0), "same": [(n - 1) / 2 for n in self.spans], "full": [n - 1 for n in self.spans]}
        if isinstance(padding, str) and padding not in named:
            raise user_error(
                ValueError, f"padding must be 'valid', 'same', 'full' or numbers of cells, not {padding!r}"
            )
        cells: Any = named[padding] if isinstance(padding, str) else pair(padding, "padding", 0)
        self.borders = tuple((math.floor(n), math.ceil(n)) for n in cells)
        super().__init__(activation, use_bias, initializer, **options)

    def create(self, shape: Shape) -> Shape:
        self.expect(shape, "channels", "rows?", "columns?")
        if shape[0] % self.groups or self.filters % self.groups:
            raise user_error(
                ValueError, f"{self.groups} groups cannot share {shape[0]} channels and {self.filters} filters"
            )
        places = _places(self, shape, self.spans, self.strides, self.borders)
        self.create_weights((self.filters, shape[0] // self.groups, *self.size), self.filters)
        return (self.filters, *places)

    def forward(self, x: Variable, context: Context) -> Variable:
        geometry: dict[str, Any] = {
            "subsample": self.strides,
            "filter_dilation": self.dilation,
            "num_groups": self.groups,
        }
        return self.finish(T.nnet.conv2d(x, self.weight, border_mode=self.borders, filter_flip=False, **geometry), 2)


class _Pooling(Layer):
    """Windows that do not fit are left out. The strides are the window's size unless they are given."""

    mode: str

    @filter_traceback
    def __init__(self, pool_size: Any = 2, strides: Any = None, **options: Any) -> None:
        self.size = pair(pool_size, "pool_size")
        self.strides = self.size if strides is None else pair(strides, "strides")
        super().__init__(**options)

    def create(self, shape: Shape) -> Shape:
        self.expect(shape, "channels?", "rows?", "columns?")
        return (shape[0], *_places(self, shape, self.size, self.strides, (0, 0)))

    def forward(self, x: Variable, context: Context) -> Variable:
        return pool_2d(x, self.size, ignore_border=True, stride=self.strides, mode=self.mode)


class MaxPooling2D(_Pooling):
    mode = "max"


class AveragePooling2D(_Pooling):
    mode = "average_inc_pad"


class GlobalAveragePooling2D(Layer):
    def create(self, shape: Shape) -> Shape:
        self.expect(shape, "channels?", "rows?", "columns?")
        return shape[:1]

    def forward(self, x: Variable, context: Context) -> Variable:
        return x.mean(axis=(2, 3))

"""What all layers have in common."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from symdl import tensor as T
from symdl.configuration import config
from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.nn import initializers
from symdl.nn.choices import chosen, positive
from symdl.nn.holdings import Holder, Holdings
from symdl.nn.random_keys import keys_behind
from symdl.nn.tracing import Call, Context, calling, current_call, new_trace, recalled_mask, remember_mask
from symdl.sharing import shared

Shape = tuple[Any, ...]  # of one example. An extent that varies, such as a sequence's length, is None

_INHERITED: Any = object()


class Layer(Holder):
    """Subclasses give `forward`, and `create` if they have weights or change the shape.

    A layer is built, which makes its weights, once it is given an `input_shape` or joins a model that has one.
    It is built again for each other shape that it is used with, and keeps the weights that it has.
    """

    takes_floats = True  # so that other inputs are converted
    is_rank_free = False  # whether it takes any number of axes, whatever it was built for
    needs_shape = False  # whether it cannot be used before it is built

    @filter_traceback
    def __init__(
        self, input_shape: Sequence[Any] | None = None, name: str | None = None, trainable: bool = True
    ) -> None:
        if not trainable:
            self.trainable = False
        self._start_holding()
        self.name = name or type(self).__name__.lower()
        self.input_shape: Shape | None = None
        self.output_shape: Shape = ()
        self._ranks: set[int] = set()
        if input_shape is not None:
            self.build(input_shape)

    def create(self, shape: Shape) -> Shape:
        """Makes the weights for inputs of this shape, and returns the shape of the outputs."""
        return shape

    def is_container(self) -> bool:
        """Whether `create` only builds its parts, and so can be asked again in case they have grown."""
        return False

    def forward(self, x: Variable, context: Context) -> Variable:
        raise NotImplementedError

    def mask_after(self, x: Variable, mask: Variable | None) -> Variable | None:
        """The mask of the output."""
        return recalled_mask(self, x, mask, lambda: mask)

    @filter_traceback
    def build(self, input_shape: Sequence[Any]) -> Self:
        given = input_shape if isinstance(input_shape, tuple | list) else [input_shape]
        shape = tuple(None if n is None else positive(n, "each extent of input_shape") for n in given)
        if shape != self.input_shape or self.is_container():
            before = () if self.input_shape in (None, shape) else Holdings(self).declared().values()
            output_shape = tuple(self.create(shape))
            if before and not set(before) <= set(Holdings(self).declared().values()):
                raise user_error(
                    ValueError, f"{self.name} has weights for inputs of shape {self.input_shape}, not {shape}"
                )
            self.input_shape, self.output_shape = shape, output_shape
        self._ranks.add(1 + len(shape))
        return self

    def require_weights(self) -> None:
        if self.input_shape is None:
            raise user_error(ValueError, f"{self.name} has no weights yet; give it an input_shape, or call its build")

    def expect(self, shape: Shape, *axes: str) -> None:
        """Refuses other ranks, unless the axes start with '...'. An axis that ends in '?' need not be known."""
        named = [axis for axis in axes if axis != "..."]
        fits = len(shape) == len(named) or ("..." in axes and len(shape) > len(named))
        if not fits or any(n is None and axis[-1] != "?" for n, axis in zip(shape[::-1], named[::-1])):
            wanted = ", ".join(axes).replace("?", " or None")
            raise user_error(ValueError, f"{self.name} takes examples of shape ({wanted}), not {shape}")

    def add_weight(self, name: str, shape: Sequence[int], initializer: Any, trainable: bool = True) -> Any:
        """`initializer` is a name, a function of the shape, a number or an array."""
        if name in self._own:
            if (found := self._own[name][0].get_value().shape) != tuple(shape):
                raise user_error(ValueError, f"{self.name}.{name} has shape {found}, but this use needs {tuple(shape)}")
            return self._own[name][0]
        is_value = isinstance(initializer, np.ndarray | int | float | np.number | list)
        value = np.asarray(initializer if is_value else chosen(initializer, initializers.BY_NAME, "initializer")(shape))
        if value.ndim and value.shape != tuple(shape):
            raise user_error(ValueError, f"{self.name}.{name} has shape {tuple(shape)}, but was given {value.shape}")
        return self.keep(name, shared(np.broadcast_to(value, shape).astype(config.floatX)), trainable)

    def keep(self, name: str, variable: Any, trainable: bool = False) -> Any:
        """Makes a shared variable a part of the layer's state."""
        variable.name, self._own[name] = f"{self.name}.{name}", (variable, trainable)
        return variable

    @filter_traceback
    def apply(self, x: Any, context: Context) -> Variable:
        """`forward`, on an input that has been checked and converted."""
        x = T.as_tensor_variable(x)
        if self.needs_shape:
            self.require_weights()
        if self.input_shape is not None and x.ndim not in self._ranks and not self.is_rank_free:
            wanted = f"a batch of examples of shape {self.input_shape}, so {1 + len(self.input_shape)} axes"
            raise user_error(TypeError, f"{self.name} takes {wanted}, but {x} has {x.ndim}")
        weights = [w for w, _ in self._own.values()]
        dtype = next((z.dtype for z in (*weights, x) if z.dtype in T.float_dtypes), config.floatX)
        outer, context = current_call(), replace(context, mask=as_mask(context.mask))
        with calling(outer or new_trace(self)) as caller:
            y = self._traced(T.cast(x, dtype) if self.takes_floats else x, context, caller)
            if outer and isinstance(y, Variable):
                mask = as_mask(self.mask_after(x, context.mask))
                if mask is not context.mask or (mask is not None and y is not x):
                    outer.masks.set(y, mask)
        if not outer:
            outputs = [z for z in (y if isinstance(y, list | tuple) else [y]) if isinstance(z, Variable)]
            if keys := keys_behind(outputs, {x} if context.mask is None else {x, context.mask}):
                known = {*Holdings(self).declared().values(), *self._random_keys.by_name().values()}
                purpose = "training" if context.training else "inference"
                self._random_keys.add(purpose, [key for key in keys if key not in known])
        return y

    def _traced(self, x: Variable, context: Context, caller: Call) -> Variable:
        frozen = context.frozen or not self.trainable or id(self) in caller.trace.holdings.frozen
        with calling(Call(caller.trace, replace(context, frozen=frozen))) as call:
            call.masks.set(x, context.mask)
            y = self.forward(x, call.context)
        if type(self).mask_after is Layer.mask_after and isinstance(y, Variable):
            is_as_long = (self.input_shape or ())[:1] == self.output_shape[:1]
            remember_mask(self, x, context.mask, call.masks.of_output(y, x, context.mask, is_as_long))
        return y

    @filter_traceback
    def __call__(self, x: Any, training: bool | None = None, mask: Any = _INHERITED) -> Variable:
        """The outputs for a batch. Dropout and batch statistics apply only in `training`.

        Within another layer's `forward`, what is not given is taken from that call.
        """
        x, caller = T.as_tensor_variable(x), current_call()
        context = caller.context if caller else Context()
        if mask is _INHERITED:
            mask = caller.masks.of_input(x) if caller else None
        training = context.training if training is None else training
        return self.apply(x, replace(context, training=training, mask=mask))


def as_index(numbers: Variable, count: Variable) -> Variable:
    """A negative number goes out of range, and so is an error. As it is, it would count from the end."""
    index = T.cast(numbers, "int64")
    return T.switch(index < 0, index - count, index)


def as_mask(given: Any) -> Variable | None:
    return None if given is None else T.cast(given, "bool")

"""What all layers have in common."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

import symdl
from symdl import Variable
from symdl import tensor as T
from symdl.errors import brief, refusal
from symdl.nn import initializers
from symdl.nn.choices import chosen, positive

Shape = tuple[Any, ...]  # of one example. An extent that varies, such as a sequence's length, is None


@dataclass(frozen=True)
class Context:
    """What a layer may need to know beside its input.

    `mask` is (batch, time), and false at padding. If other processes have the rest of the batch, `share` is where
    this part starts and how long the whole is. `draws` numbers the random draws, or else each layer numbers its own.
    """

    training: bool = False
    mask: Variable | None = None
    share: tuple[Variable, Variable] | None = None
    draws: Iterator[int] | None = None


class Layer:
    """Subclasses give `forward`, and `create` if they have weights or change the shape.

    A layer is built, which makes its weights, once it is given an `input_shape` or joins a model that has one.
    It is built again for each other shape that it is used with, and keeps the weights that it has.
    """

    takes_floats = True  # so that other inputs are converted
    is_rank_free = False  # whether it takes any number of axes, whatever it was built for
    needs_shape = False  # whether it cannot be used before it is built

    @brief
    def __init__(self, input_shape: Sequence[Any] | None = None, name: str | None = None) -> None:
        self.name = name or type(self).__name__.lower()
        self.input_shape: Shape | None = None
        self.output_shape: Shape = ()
        self._ranks: set[int] = set()
        self._own: dict[str, tuple[Any, bool]] = {}
        if input_shape is not None:
            self.build(input_shape)

    def create(self, shape: Shape) -> Shape:
        """Makes the weights for inputs of this shape, and returns the shape of the outputs."""
        return shape

    def forward(self, x: Variable, context: Context) -> Variable:
        raise NotImplementedError

    def mask_after(self, x: Variable, mask: Variable | None) -> Variable | None:
        """The mask of the output."""
        return mask

    @property
    def parts(self) -> Sequence[Layer]:
        """The layers among its attributes, and in lists among them."""
        groups = (value if isinstance(value, list | tuple) else [value] for value in vars(self).values())
        return [part for group in groups for part in group if isinstance(part, Layer)]

    @brief
    def build(self, input_shape: Sequence[Any]) -> Self:
        given = input_shape if isinstance(input_shape, tuple | list) else [input_shape]
        shape = tuple(None if n is None else positive(n, "each extent of input_shape") for n in given)
        if shape != self.input_shape:
            before, output_shape = self.state(), tuple(self.create(shape))
            if self.input_shape is not None and not set(before.values()) <= set(self.state().values()):
                raise refusal(
                    ValueError, f"{self.name} has weights for inputs of shape {self.input_shape}, not {shape}"
                )
            self.input_shape, self.output_shape = shape, output_shape
        self._ranks.add(1 + len(shape))
        return self

    def require_weights(self) -> None:
        if self.input_shape is None:
            raise refusal(ValueError, f"{self.name} has no weights yet; give it an input_shape, or call its build")

    def expect(self, shape: Shape, *axes: str) -> None:
        """Refuses other ranks, unless the axes start with '...'. An axis that ends in '?' need not be known."""
        named = [axis for axis in axes if axis != "..."]
        fits = len(shape) == len(named) or ("..." in axes and len(shape) > len(named))
        if not fits or any(n is None and axis[-1] != "?" for n, axis in zip(shape[::-1], named[::-1])):
            wanted = ", ".join(axes).replace("?", " or None")
            raise refusal(ValueError, f"{self.name} takes examples of shape ({wanted}), not {shape}")

    def add_weight(self, name: str, shape: Sequence[int], initializer: Any, trainable: bool = True) -> Any:
        """`initializer` is a name, a function of the shape, a number or an array."""
        if name in self._own:
            if (found := self._own[name][0].get_value().shape) != tuple(shape):
                raise refusal(ValueError, f"{self.name}.{name} has shape {found}, but this use needs {tuple(shape)}")
            return self._own[name][0]
        is_value = isinstance(initializer, np.ndarray | int | float | np.number | list)
        value = np.asarray(initializer if is_value else chosen(initializer, initializers.BY_NAME, "initializer")(shape))
        if value.ndim and value.shape != tuple(shape):
            raise refusal(ValueError, f"{self.name}.{name} has shape {tuple(shape)}, but was given {value.shape}")
        return self.keep(name, symdl.shared(np.broadcast_to(value, shape).astype(symdl.config.floatX)), trainable)

    def keep(self, name: str, variable: Any, trainable: bool = False) -> Any:
        """Makes a shared variable a part of the layer's state."""
        variable.name, self._own[name] = f"{self.name}.{name}", (variable, trainable)
        return variable

    def _walk(self) -> Iterator[tuple[str, Any, bool]]:
        yield from ((name, *entry) for name, entry in self._own.items())
        for n, part in enumerate(self.parts):
            yield from ((f"{n}.{path}", *entry) for path, *entry in part._walk())  # type: ignore[misc]

    def state(self) -> dict[str, Any]:
        """All its shared variables by their paths: parameters, running statistics and random keys."""
        paths: dict[Any, str] = {}
        for path, x, _ in self._walk():
            paths.setdefault(x, path)
        return {path: x for x, path in paths.items()}

    @property
    def parameters(self) -> list[Any]:
        """The shared variables to train."""
        return list(dict.fromkeys(x for _, x, trainable in self._walk() if trainable))

    @brief
    def apply(self, x: Any, context: Context) -> Variable:
        """`forward`, on an input that has been checked and converted."""
        x = T.as_tensor_variable(x)
        if self.needs_shape:
            self.require_weights()
        if self.input_shape is not None and x.ndim not in self._ranks and not self.is_rank_free:
            wanted = f"a batch of examples of shape {self.input_shape}, so {1 + len(self.input_shape)} axes"
            raise refusal(TypeError, f"{self.name} takes {wanted}, but {x} has {x.ndim}")
        weights = [w.dtype for w, _ in self._own.values() if w.dtype.startswith("float")]
        dtype = weights[0] if weights else x.dtype if x.dtype.startswith("float") else symdl.config.floatX
        return self.forward(T.cast(x, dtype) if self.takes_floats else x, context)

    @brief
    def __call__(self, x: Any, training: bool = False, mask: Any = None) -> Variable:
        """The outputs for a batch. Dropout and batch statistics apply only in `training`."""
        return self.apply(x, Context(training, as_mask(mask)))


def as_index(numbers: Variable, count: Variable) -> Variable:
    """A negative number goes out of range, and so is an error. As it is, it would count from the end."""
    index = T.cast(numbers, "int64")
    return T.switch(index < 0, index - count, index)


def as_mask(given: Any) -> Variable | None:
    return None if given is None else T.cast(given, "bool")

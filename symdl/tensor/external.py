"""The table of library routines: NumPy's and SciPy's functions as operations. Each row lies beside its function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from symdl.graph import Variable
from symdl.graph.primitives import Broadcast, External, items
from symdl.graph.types import TensorType
from symdl.tensor.conversion import as_tensor_variable
from symdl.tensor.layout import dimshuffle, extents, shape_padleft

Variables = Sequence[Variable]
Gradients = Sequence[Variable | None]
ROUTINES: dict[str, LibraryRoutine] = {}


class Requirement(NamedTuple):
    """`what` a routine needs of its operands, in words and as a bool scalar."""

    what: str
    condition: Variable
    error: type[Exception] = ValueError


class Batched(NamedTuple):
    """A value under `vectorize`: with a row for each example if it `varies`, and otherwise the same for all."""

    x: Variable
    varies: bool

    @property
    def padded(self) -> Variable:
        return self.x if self.varies else shape_padleft(self.x)

    def stack(self, size: Variable) -> Variable:
        """With a row for each of `size` examples."""
        return self.x if self.varies else Broadcast((False, *self.x.broadcastable))(self.padded, size, *extents(self.x))


def _type_of_first(x: Variable, *others: Variable, **options: Any) -> list[TensorType]:
    return [x.type]


def _extents_of_first(x: Variable, *others: Variable, **options: Any) -> list[Variables]:
    return [extents(x)]


@dataclass(frozen=True, eq=False, repr=False)
class LibraryRoutine:
    """A pure function from a library. Calling it adds an `External`, and gives all its results.

    Pickles and the cache hold its name and its options, which are plain values, so neither may ever change.
    All its functions but `batching` get the options by keyword. By default one result is like the first operand.
    """

    name: str
    numpy: Callable[..., Any]  # (*arrays) -> an array, or a tuple of them
    types: Callable[..., Sequence[TensorType]] = _type_of_first  # (*operands), of which only the types count
    # (*operands) -> a shape for each result, or None where that depends on the data. Compiled code trusts these.
    extents: Callable[..., Sequence[Variables | None]] = _extents_of_first
    requires: Callable[..., Iterable[Requirement]] | None = None  # (*operands)
    # (operands, results, gradients) -> one for each operand. A result that the cost does not depend on has None.
    gradient: Callable[..., Gradients] | None = None
    # (op, number of examples, *Batched operands) -> a stack of each result, or None if it takes a loop
    batching: Callable[..., Variables | None] | None = None

    def __post_init__(self) -> None:
        ROUTINES[self.name] = self

    def with_options(self, **options: Hashable) -> External:
        return External(self, tuple(sorted(options.items())))

    def __call__(self, *operands: Any, **options: Hashable) -> list[Variable]:
        return items(self.with_options(**options)(*map(as_tensor_variable, operands)))

    def __repr__(self) -> str:
        return self.name


def on_stacks(op: External, size: Variable, *operands: Batched) -> Variables:
    """The batching rule of a routine that maps over leading axes, which all its operands have alike."""
    return items(op(*(operand.stack(size) for operand in operands)))


def moved_axis(x: Variable, source: int, destination: int) -> Variable:
    order = [n for n in range(x.ndim) if n != source]
    return dimshuffle(x, [*order[:destination], source, *order[destination:]])


def in_two_steps(function: Any, operands: int = 1) -> Callable[..., Callable[..., Any]]:
    """`function` in the form of one of Theano's Op classes, which is called with its options and then its operands."""
    names = list(inspect.signature(function).parameters)[operands:]
    return lambda *options, **named: partial(
        function, **dict(zip(names[: len(options)], options, strict=True)), **named
    )

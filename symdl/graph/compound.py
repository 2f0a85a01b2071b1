"""Symbolic values that are made of several tensors, such as sparse matrices. No graph holds one: only its parts."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from symdl.graph.operators import equality
from symdl.graph.shared_variables import SharedVariable
from symdl.graph.storable import Storable
from symdl.graph.variables import Tag, Variable


def is_scipy_matrix(value: Any) -> bool:
    module = sys.modules.get("scipy.sparse")  # without which there can be none
    return module is not None and module.issparse(value)


class CompoundType:
    def take_apart(self, value: Any, strict: bool, allow_downcast: bool | None, subject: str) -> list[np.ndarray]:
        """The arrays that `value` is made of."""
        raise NotImplementedError

    def put_together(self, arrays: Sequence[np.ndarray]) -> Any:
        raise NotImplementedError

    def filter(
        self, value: Any, strict: bool = False, allow_downcast: bool | None = None, subject: str = "the value"
    ) -> Any:
        return self.put_together(self.take_apart(value, strict, allow_downcast, subject))


class _CompoundTag(Tag):
    """A test value goes to the parts, which are what graphs are built from."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "test_value":
            whole: Any = self._variable
            for part, array in zip(whole.parts, whole.type.take_apart(value, False, None, "the test value")):
                part.tag.test_value = array


class Packing(NamedTuple):
    """Between a compound value and tensors whose shapes stay the same from step to step of a loop."""

    pack: Callable[[Any], list[Variable]]
    unpack: Callable[[Sequence[Variable]], Compound]


class Compound(Storable):
    """The first of the `parts` holds the numbers, and alone has a gradient. The others say where they go."""

    __array_ufunc__ = None  # so that arrays and tensors leave an operator to this class
    __pandas_priority__ = Variable.__pandas_priority__
    __eq__, __ne__, __hash__ = equality(True), equality(False), object.__hash__  # which refuse to serve as masks
    in_python = None

    def __init__(self, type: Any, parts: Sequence[Any], name: str | None = None) -> None:
        self.type, self.parts, self.name = type, tuple(parts), name

    @cached_property
    def tag(self) -> Any:
        return _CompoundTag(self)  # type: ignore[arg-type]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("tag", "_functions")}

    def __repr__(self) -> str:
        return f"<{self.type}>" if self.name is None else str(self.name)

    def with_parts(self, parts: Sequence[Variable]) -> Compound:
        """A value of the same kind."""
        raise NotImplementedError

    def as_gradient(self, data: Variable) -> Compound:
        """Its gradient, from that of its numbers."""
        raise NotImplementedError

    def gradient_of_numbers(self, gradient: Any) -> Variable:
        """The other way round, from a gradient that is compound or a tensor."""
        raise NotImplementedError

    def as_stored(self) -> Compound:
        """With the parts that a user is to see."""
        raise NotImplementedError

    def parts_of(self, value: Any, role: str) -> Sequence[Variable]:
        """The parts of a symbolic `value` that is to stand for this one."""
        raise NotImplementedError

    def widened_for(self, other: Any) -> Compound:
        """The same value, in a form that `other` can take with no loss. It is `self` if that has one already."""
        raise NotImplementedError

    def has_pattern_of(self, other: Any) -> bool:
        """Whether the graph shows that the two differ in their numbers alone."""
        raise NotImplementedError

    def packing(self, keeps_pattern: bool, is_initial: bool) -> Packing:
        """For the values that a loop's state takes after this initial one, or for all those of a step's output."""
        raise NotImplementedError


Rebuild = Callable[[Sequence[Any]], Any]


def parts_in(x: Any) -> Sequence[Any]:
    return x.parts if isinstance(x, Compound) else [x]


def flatten(value: Any) -> tuple[list[Any], Rebuild]:
    """The tensors in a value or a list of values, and the function that makes its like of other tensors, or arrays.

    Each value's first tensor has that value's place, so positions in messages and options hold. The others follow:

        tensors, rebuild = flatten([sparse, x])  # [sparse.data, x, sparse.indices, sparse.indptr, sparse.frame]
    """
    is_sequence = isinstance(value, list | tuple)
    values = list(value) if is_sequence else [value]

    def rebuild(tensors: Sequence[Any]) -> Any:
        made, others = list(tensors[: len(values)]), iter(tensors[len(values) :])
        for place, x in enumerate(values):
            if isinstance(x, Compound):
                parts = [made[place], *(next(others) for _ in x.parts[1:])]
                made[place] = x.with_parts(parts) if isinstance(parts[0], Variable) else x.type.put_together(parts)
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(made)  # a named tuple keeps its names
        return made if is_sequence else made[0]

    groups = [parts_in(x) for x in values]
    return [group[0] for group in groups] + [part for group in groups for part in group[1:]], rebuild


def tensors_in(value: Any) -> list[Any]:
    return flatten(value)[0]


def as_stored(x: Any) -> Any:
    return x.as_stored() if isinstance(x, Compound) else x


def is_shared(x: Any) -> bool:
    return all(isinstance(part, SharedVariable) for part in parts_in(x))

"""Symbolic values that are made of several tensors, such as sparse matrices. No graph holds one: only its parts."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from symdl.graph.operators import equality
from symdl.graph.storable import Storable
from symdl.graph.variables import Tag, Variable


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


class Compound(Storable):
    """The first of the `parts` holds the numbers, and alone has a gradient. The others say where they go."""

    __array_ufunc__ = None  # so that arrays and tensors leave an operator to this class
    __pandas_priority__ = Variable.__pandas_priority__
    __eq__, __ne__, __hash__ = equality(True), equality(False), object.__hash__  # which refuse to serve as masks
    in_python = None

    def __init__(self, type: Any, parts: Sequence[Variable], name: str | None = None) -> None:
        self.type, self.parts, self.name = type, tuple(parts), name

    @cached_property
    def tag(self) -> Any:
        return _CompoundTag(self)  # type: ignore[arg-type]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("tag", "_functions")}

    def __repr__(self) -> str:
        return f"<{self.type}>" if self.name is None else str(self.name)

    def with_parts(self, parts: Sequence[Variable]) -> Compound:
        """A value of the same type."""
        raise NotImplementedError

    def with_data(self, data: Variable) -> Compound:
        """The same arrangement of other numbers."""
        raise NotImplementedError

    def as_gradient(self, data: Variable) -> Compound:
        """Its gradient, from that of its numbers."""
        raise NotImplementedError

    def as_stored(self) -> Compound:
        """With the parts that a user is to see."""
        raise NotImplementedError

    def parts_of(self, value: Any, role: str) -> Sequence[Variable]:
        """The parts of a symbolic `value` that is to stand for this one."""
        raise NotImplementedError

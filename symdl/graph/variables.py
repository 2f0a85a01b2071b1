"""Variables, and the graphs that they form."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from symdl import hooks
from symdl.configuration import config
from symdl.errors import Origin, attributed_to, is_in_pass, user_error, user_line
from symdl.graph.operators import Operators, equal, python_value, unequal
from symdl.graph.storable import Storable
from symdl.graph.types import TensorType, TupleType


class Primitive:
    """An operation. Instances with equal fields are the same operation."""

    user_op: Any = None  # the user's `Op` that it applies, which `owner` shows in its place

    def result_type(self, *inputs: Variable) -> TensorType:
        raise NotImplementedError

    def __call__(self, *inputs: Variable) -> Variable:
        result = Variable(self.result_type(*inputs).without_extents(), self, inputs)
        if config.compute_test_value != "off" and not is_in_pass():
            hooks.try_out(result)
        return result

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def __deepcopy__(self, memo: Any) -> Primitive:
        return self  # it never changes


class Apply:
    """Theano's view of how variables are computed. Making one for a user's `Op` gives fresh `outputs` their meaning."""

    def __init__(self, op: Any, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.op, self.inputs, self.outputs, self.tag = op, list(inputs), list(outputs), SimpleNamespace()
        if not all(isinstance(x, Variable) for x in (*self.inputs, *self.outputs)):
            raise user_error(TypeError, "the inputs and outputs of an Apply must be symbolic variables")
        if self.outputs and all(y.op is None for y in self.outputs):
            for y in self.outputs:  # `x.type()` is how an Op says "of this rank", whatever its extents
                y.type = y.type.without_extents()
            for index, (y, result) in enumerate(zip(self.outputs, op.results_of(self))):
                y.op, y.inputs = result.op, result.inputs
                y.__dict__.update(owner=self, index=index)
                vars(y.tag).update(vars(result.tag))

    @property
    def nin(self) -> int:
        return len(self.inputs)

    @property
    def nout(self) -> int:
        return len(self.outputs)

    def default_output(self) -> Variable:
        index = getattr(self.op, "default_output", None)
        if index is None and len(self.outputs) != 1:
            raise user_error(AttributeError, f"{self.op} has several outputs, and no default_output")
        return self.outputs[index or 0]

    out = property(default_output)

    def __repr__(self) -> str:
        return f"{self.op.name if isinstance(self.op, Primitive) else self.op}({', '.join(map(str, self.inputs))})"


class Tag(Storable):
    """Free notes on a variable. With `config.compute_test_value` on, a missing `test_value` is computed when read."""

    __slots__ = ("__dict__", "_variable")

    def __init__(self, variable: Variable) -> None:
        self._variable = variable

    def __copy__(self) -> Tag:
        twin = type(self)(self._variable)
        vars(twin).update(vars(self))
        return twin

    def __getattr__(self, name: str) -> Any:
        if name != "test_value" or config.compute_test_value == "off":
            raise AttributeError(f"the tag has no {name!r}")
        return hooks.get_test_value(self._variable)


_scope: ContextVar[set[Variable] | None] = ContextVar("scope", default=None)


@contextmanager
def scope() -> Iterator[set[Variable]]:
    """Collects the variables that this thread makes inside, such as those of a loop's step."""
    built: set[Variable] = set()
    token = _scope.set(built)
    try:
        yield built
    finally:
        _scope.reset(token)
        if (outer := _scope.get()) is not None:
            outer |= built


class Variable(Operators, Storable):
    """A symbolic tensor: an input if it has no `op`, and otherwise the result of `op` on `inputs`."""

    # The Python numbers that a weakly typed variable may equal. It takes the dtype of what it meets.
    literals: np.ndarray | None = None
    # What it was derived from but does not need, as a gradient may not need its cost. Such inputs count as used.
    mentions: tuple[Variable, ...] = ()
    is_declared = False  # whether the user has made it, as an input
    in_python: int | None = None  # what `if` makes of a mask from `==` or `!=`, or of a count of those

    def __init__(
        self,
        type: TensorType,
        op: Primitive | None = None,
        inputs: Sequence[Variable] = (),
        name: str | None = None,
        origin: Origin | None = None,
    ) -> None:
        self.type, self.op, self.inputs, self.name = type, op, tuple(inputs), name
        self.origin = origin or user_line()
        if (built := _scope.get()) is not None:
            built.add(self)

    @property
    def dtype(self) -> str:
        return self.type.dtype

    @property
    def broadcastable(self) -> tuple[bool, ...]:
        return self.type.broadcastable

    @property
    def ndim(self) -> int:
        return len(self.type.broadcastable)

    @cached_property
    def tag(self) -> Any:
        return Tag(self)

    @cached_property
    def owner(self) -> Apply | None:
        from symdl.graph.primitives import Item, items  # which are built on this module

        if self.op is None:
            return None
        if isinstance(self.type, TupleType):
            return Apply(self.op if self.op.user_op is None else self.op.user_op, self.inputs, items(self))
        if not isinstance(self.op, Item):
            return Apply(self.op, self.inputs, [self])
        node = self.inputs[0].owner  # the results of one operation have one owner
        assert node is not None
        node.outputs[self.op.index] = self
        return node

    @cached_property
    def index(self) -> int | None:
        """Its place among the outputs of its owner."""
        return getattr(self.op, "index", 0) if self.op else None

    def recomputed(self, inputs: Sequence[Variable]) -> Variable:
        """A new variable for the same operation, on inputs of the same types."""
        twin = Variable(self.type, self.op, inputs, self.name, self.origin)
        twin.literals, twin.mentions = self.literals, self.mentions
        return twin

    def with_inputs(self, inputs: Sequence[Variable]) -> Variable:
        """The same, but this very variable if the inputs are its own."""
        return self if all(map(operator.is_, inputs, self.inputs)) else self.recomputed(inputs)

    def clone(self) -> Variable:
        """A variable with this type and name and no owner. A constant keeps its data, a shared variable its storage."""
        twin = Variable(self.type, name=self.name) if self.op else copy.copy(self)
        twin.__dict__.pop("default_update", None)
        twin.tag = Tag(twin)
        vars(twin.tag).update(vars(self.tag))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out what is only remembered, such as the functions that `eval` has compiled."""
        remembered = ("owner", "index", "mentions", "in_python", "_functions", "_lacks_test_value")
        return {key: value for key, value in self.__dict__.items() if key not in remembered}

    def __setstate__(self, state: Any) -> None:
        """Takes the attributes and tags of this variable and its ancestors."""
        for x, attributes, notes in state:
            vars(x).update(attributes)
            if notes:
                vars(x.tag).update(notes)

    def __repr__(self) -> str:
        if self.name is not None:
            return str(self.name)
        return f"<{self.op.name}: {self.type}>" if self.op else f"<{self.type}>"


_MUTABLE = (np.ndarray, list)


class Equality(Variable):
    """`left == right` or `left != right`. In a graph it is a mask; to `if` and `in`, whether they are one variable.

    Searching a list makes many that only `if` sees, so the mask is built when it is first looked at.
    """

    def __init__(self, left: Any, right: Any, is_equal: bool) -> None:
        self.origin, self.name = user_line(), None
        is_same = left is right
        if left.in_python is not None and (other := python_value(right)) is not None:
            is_same = bool(left.in_python == other)  # as in `(x == y) == False`
        self.in_python = is_same == is_equal
        self._comparison = equal if is_equal else unequal, left, right.copy() if type(right) in _MUTABLE else right

    def _become_mask(self) -> None:
        comparison, left, right = self._comparison
        with attributed_to(self.origin):
            mask = comparison(left, right)
        self.type, self.op, self.inputs, self.__class__ = mask.type, mask.op, mask.inputs, Variable  # type: ignore[assignment]
        del self._comparison

    def __getattr__(self, name: str) -> Any:
        if name not in ("type", "op", "inputs"):
            raise AttributeError(f"a variable has no attribute {name!r}")
        self._become_mask()
        return getattr(self, name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        self._become_mask()
        return self.__reduce_ex__(protocol)


class Constant(Variable):
    is_adjustable = False  # whether one routine is to serve any value of it, which no pass may then look at

    def __init__(self, data: np.ndarray, name: str | None = None) -> None:
        super().__init__(TensorType(data.dtype, [extent == 1 for extent in data.shape]), name=name)
        self.data = np.array(data, dtype=self.dtype, order="C")
        self.data.flags.writeable = False

    @property
    def value(self) -> np.ndarray:
        return self.data

    def __repr__(self) -> str:
        if self.name is None and self.data.size <= 6:
            return str(self.data.flat[0]) if self.data.size == 1 else str(self.data.tolist())
        return super().__repr__()


def mentioning(x: Variable, sources: Iterable[Variable]) -> Variable:
    """A copy of `x` that `mentions` the `sources`."""
    twin = x.copy()
    twin.mentions = tuple(sources)
    return twin

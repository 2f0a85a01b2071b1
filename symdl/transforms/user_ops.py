"""Operations that users write: in Python, by Theano's protocol, or as a graph."""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from symdl import tensor as T
from symdl.analysis.stand_ins import as_replacement
from symdl.configuration import config
from symdl.control.state import written_state
from symdl.errors import MissingInputError, NullTypeGradError, filter_traceback, user_error
from symdl.graph import Apply, Constant, Variable, mentioning, replace, toposort
from symdl.graph.shared_variables import SharedVariable
from symdl.graph.storable import Storable
from symdl.graph.types import NullType, TensorType
from symdl.tensor.callbacks import callback
from symdl.tensor.conversion import is_float
from symdl.tensor.layout import extents
from symdl.transforms.gradient import Lop
from symdl.transforms.overrides import (
    DisconnectedType,
    checked_gradients,
    disconnected_grad,
    disconnected_type,
    with_gradient,
)


def _as_arguments(name: object, models: Sequence[Variable], given: Sequence[Any]) -> list[Variable]:
    if len(given) != len(models):
        raise user_error(ValueError, f"{name} takes {len(models)} inputs, but was given {len(given)}")
    return [as_replacement(model, x, f"value in {name}") for model, x in zip(models, given)]


def _cut_where_unconnected(ends: Sequence[Variable], pattern: Sequence[Sequence[bool]] | None) -> list[Variable]:
    """The inputs or the outputs, given a row of their connections for each."""
    if pattern is not None and len(pattern) != len(ends):
        raise user_error(ValueError, "a connection pattern needs a row for each input, and a column for each output")
    return [x if pattern is None or any(pattern[n]) else disconnected_grad(x) for n, x in enumerate(ends)]


def _zeros_for(y: Variable) -> Variable:
    return T.zeros_like(y, y.dtype if is_float(y) else config.floatX)


class Application:
    """The callback behind one node of a user's operation."""

    def __init__(self, node: Apply) -> None:
        self.node = node

    def __call__(self, *arrays: np.ndarray) -> list[Any]:
        storage: list[list[Any]] = [[None] for _ in self.node.outputs]
        self.node.op.perform(self.node, list(arrays), storage)
        return [cell[0] for cell in storage]

    def gradient(self, inputs: Sequence[Variable], results: Sequence[Variable], given: Any) -> list[Variable | None]:
        gradients = [g or (disconnected_type if is_float(y) else _zeros_for(y)) for y, g in zip(results, given)]
        found = self.node.op.L_op(list(inputs), list(results), gradients)
        return checked_gradients(str(self.node.op), inputs, found)


class Op(Storable):
    """Subclasses give `make_node`, or `itypes` and `otypes`, and `perform`, which must be a pure function.

    They may add `grad` or `L_op`, `infer_shape`, `connection_pattern`, `__props__` and `default_output`.
    """

    itypes: Sequence[TensorType] | None = None
    otypes: Sequence[TensorType] | None = None
    default_output: int | None = None
    has_effect = False  # as `Print` has, whose results are its inputs

    @cached_property
    def name(self) -> str | None:
        return type(self).__name__

    def make_node(self, *inputs: Any) -> Apply:
        if self.itypes is None or self.otypes is None:
            raise user_error(NotImplementedError, f"{self} needs make_node, or both itypes and otypes")
        arguments = _as_arguments(self, [kind(f"input {n}") for n, kind in enumerate(self.itypes)], inputs)
        return Apply(self, arguments, [kind() for kind in self.otypes])

    def perform(self, node: Apply, inputs: list[np.ndarray], output_storage: list[list[Any]]) -> None:
        raise user_error(NotImplementedError, f"{self} has no perform method; symdl runs neither c_code nor make_thunk")

    def grad(self, inputs: list[Variable], output_gradients: list[Any]) -> Sequence[Any]:
        raise user_error(NullTypeGradError, f"{self} has no grad method")

    def L_op(self, inputs: list[Variable], outputs: list[Variable], output_gradients: list[Any]) -> Sequence[Any]:
        return self.grad(inputs, output_gradients)

    @filter_traceback
    def __call__(self, *inputs: Any, return_list: bool = False, **options: Any) -> Any:
        outputs = self.make_node(*inputs, **options).outputs
        if self.default_output is not None:
            outputs = [outputs[self.default_output]]
        return list(outputs) if return_list or len(outputs) != 1 else outputs[0]

    def results_of(self, node: Apply) -> list[Variable]:
        """The outputs of a new node, in terms of symdl's primitives."""
        infer_shape, connection_pattern = (getattr(self, name, None) for name in ("infer_shape", "connection_pattern"))
        try:
            shapes = infer_shape and infer_shape(node, [tuple(extents(x)) for x in node.inputs])
        except NotImplementedError:  # how an operation says that it cannot tell
            shapes = None
        run, pattern = Application(node), connection_pattern and connection_pattern(node)
        inputs = _cut_where_unconnected(node.inputs, pattern)
        types = [y.type for y in node.outputs]
        results = callback(
            str(self), run, inputs, types, run.gradient, shapes, has_effect=self.has_effect, user_op=self
        )
        return _cut_where_unconnected(results, list(zip(*pattern)) if pattern else None)

    def _properties(self) -> dict[str, Any] | None:
        names = getattr(self, "__props__", None)
        return None if names is None else {name: getattr(self, name) for name in names}

    def __eq__(self, other: Any) -> bool:
        own = self._properties()
        return self is other or (own is not None and type(self) is type(other) and own == other._properties())

    def __hash__(self) -> int:
        own = self._properties()
        return id(self) if own is None else hash((type(self), *own.values()))

    def __str__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in (self._properties() or {}).items())
        return type(self).__name__ + (f"{{{shown}}}" if shown else "")


class FromFunctionOp(Op):
    """What `as_op` makes."""

    def __init__(self, fn: Callable[..., Any], itypes: Any, otypes: Any, infer_shape: Any = None) -> None:
        self.fn, self.infer_shape = fn, infer_shape
        self.itypes, self.otypes = ([*x] if isinstance(x, list | tuple) else [x] for x in (itypes, otypes))
        if not all(isinstance(kind, TensorType) for kind in (*self.itypes, *self.otypes)):
            raise user_error(TypeError, "itypes and otypes must be tensor types, such as tensor.dmatrix")

    def perform(self, node: Apply, inputs: list[np.ndarray], output_storage: list[list[Any]]) -> None:
        results = self.fn(*inputs)
        output_storage[:] = [[x] for x in (results if isinstance(results, list | tuple) else [results])]

    def __reduce_ex__(self, protocol: Any) -> Any:
        """As a decorator it has taken the function's name, by which pickle would look for the function."""
        is_global = getattr(sys.modules.get(getattr(self.fn, "__module__", "")), str(self), None) is self
        return (
            (pkgutil.resolve_name, (f"{self.fn.__module__}:{self}",)) if is_global else super().__reduce_ex__(protocol)
        )

    def __str__(self) -> str:
        return getattr(self.fn, "__name__", "as_op")


def as_op(itypes: Any, otypes: Any, infer_shape: Any = None) -> Callable[[Callable[..., Any]], FromFunctionOp]:
    """A decorator that makes an operation, with no gradient, of a pure function on arrays."""
    return lambda fn: FromFunctionOp(fn, itypes, otypes, infer_shape)


class OpFromGraph(Op):
    """A graph that can be applied to other inputs. It is always inlined, whatever `inline` says.

    `grad_overrides(inputs, output_gradients)` or `lop_overrides(inputs, outputs, output_gradients)`
    replaces its gradient. Either may be an OpFromGraph over all those, or a list with an entry for
    each input: a function that gives that one gradient, 'default', `NullType()()` or `DisconnectedType()()`.
    """

    @filter_traceback
    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        inline: bool = False,
        lop_overrides: Any = "default",
        grad_overrides: Any = "default",
        rop_overrides: Any = "default",
        connection_pattern: Sequence[Sequence[bool]] | None = None,
        name: str | None = None,
        mode: Any = None,
        on_unused_input: str | None = None,
    ) -> None:
        if not isinstance(outputs, list | tuple) or not all(isinstance(x, Variable) for x in (*inputs, *outputs)):
            raise user_error(TypeError, "the inputs and outputs of OpFromGraph must be lists of symbolic variables")
        if lop_overrides != "default" and grad_overrides != "default":
            raise user_error(ValueError, "give lop_overrides or grad_overrides, not both")
        if rop_overrides != "default":
            raise user_error(
                NotImplementedError, "Rop follows from the gradient; use grad_overrides, not rop_overrides"
            )
        self.inputs, self.outputs, self.name, self._pattern = list(inputs), list(outputs), name, connection_pattern
        leaves = [x for x in toposort(outputs, set(inputs)) if x.op is None and not isinstance(x, Constant)]
        if missing := [x for x in leaves if not isinstance(x, SharedVariable)]:
            raise user_error(MissingInputError, f"{missing[0]} is needed, but is not among the inputs of OpFromGraph")
        self.shared_inputs, self._sees_outputs = leaves, lop_overrides != "default"
        self._overrides = lop_overrides if self._sees_outputs else grad_overrides
        if isinstance(self._overrides, list) and len(self._overrides) != len(inputs):
            raise user_error(ValueError, f"a list of overrides needs an entry for each of the {len(inputs)} inputs")
        if isinstance(self._overrides, list) and connection_pattern is None:
            self._pattern = [[not isinstance(rule, DisconnectedType)] for rule in self._overrides]

    def __str__(self) -> str:
        return self.name or type(self).__name__

    def _inlined(self, inputs: Sequence[Variable]) -> list[Variable]:
        given = dict(zip([*self.inputs, *self.shared_inputs], inputs))
        # Its states are read where it is applied, so in a loop it draws at each step.
        reads = [x.inputs[1] for x in toposort(self.outputs, given) if written_state(x) in given]
        return replace(self.outputs, given | {old: old.recomputed([given[old.inputs[0]]]) for old in reads})

    def make_node(self, *inputs: Any) -> Apply:
        arguments = _cut_where_unconnected(_as_arguments(self, self.inputs, inputs), self._pattern)
        arguments += self.shared_inputs
        results = [mentioning(y, arguments) for y in self._inlined(arguments)]
        if self._overrides != "default":
            results = with_gradient(str(self), arguments, results, self._gradient)
        return Apply(self, arguments, results)

    def _gradient(self, inputs: Sequence[Variable], results: Sequence[Variable], given: Any) -> list[Variable | None]:
        gradients = [g or _zeros_for(y) for y, g in zip(results, given)]
        own = list(inputs[: len(self.inputs)])
        groups = [own, list(results), gradients] if self._sees_outputs else [own, gradients]

        def follow(rule: Any, position: int | None) -> Any:
            if isinstance(getattr(rule, "type", None), NullType | DisconnectedType):
                return rule if position is not None else [rule] * len(self.inputs)
            if isinstance(rule, Op):
                return rule(*(x for group in groups for x in group), return_list=position is None)
            if position is None or rule != "default":
                return rule(*groups)
            apart = [T.copy(x) for x in inputs]  # the same variable may be given twice
            return Lop(self._inlined(apart), apart[position], gradients, apart, "ignore")

        rules = self._overrides
        found = [follow(rule, n) for n, rule in enumerate(rules)] if isinstance(rules, list) else follow(rules, None)
        of_shared = [follow("default", n) for n in range(len(self.inputs), len(inputs))]
        return [*checked_gradients(str(self), groups[0], found), *of_shared]

"""The operations that every graph is made of, and the type of each one's result.

Each pass keeps its own table of them: extents in `shapes`, run-time checks in `checks`, gradients in
`pullbacks`, NumPy in `numpy_forms`, and native code in `compile.lowering`.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from symdl.codegen.ir.dtypes import FLOATS
from symdl.graph.types import TensorType, TupleType
from symdl.graph.variables import Constant, Primitive, Variable
from symdl.graph.walks import toposort

if TYPE_CHECKING:
    from symdl.analysis.checks import Check
    from symdl.tensor.external import LibraryRoutine
    from symdl.tensor.scalar_op import ScalarOp

Part = TypeVar("Part")
Pattern = tuple[bool, ...]


@dataclass(frozen=True)
class Map(Primitive):
    """A scalar operation on inputs of one rank, with its result converted to `dtype`."""

    scalar: ScalarOp
    dtype: str

    def result_type(self, *inputs: Variable) -> TensorType:
        return TensorType(self.dtype, map(all, zip(*(x.broadcastable for x in inputs), strict=True)))

    @property
    def name(self) -> str:
        return self.scalar.name


@dataclass(frozen=True)
class Reduce(Primitive):
    """Combines along `axes`, which stay with length 1. The running total has the dtype `accumulator`."""

    combine: Literal["add", "mul", "maximum", "minimum"]
    axes: tuple[int, ...]
    accumulator: str

    def result_type(self, *inputs: Variable) -> TensorType:
        return _kept(inputs[0], self.axes)

    @property
    def name(self) -> str:
        return {"add": "sum", "mul": "prod"}.get(self.combine, self.combine[:3])


def _kept(x: Variable, axes: tuple[int, ...]) -> TensorType:
    return TensorType(x.dtype, [flag or n in axes for n, flag in enumerate(x.broadcastable)])


@dataclass(frozen=True)
class Accumulate(Primitive):
    """Running totals along an axis. `affine` takes a and b, and gives y[i] = a[i] * y[i-1] + b[i]."""

    combine: Literal["add", "mul", "affine"]
    axis: int

    def result_type(self, *inputs: Variable) -> TensorType:
        return inputs[-1].type


@dataclass(frozen=True)
class Contract(Primitive):
    """A sum of products, as in einsum. Each label names an axis of at least two of the three tensors.

    With an `accumulator`, the products and their total have that dtype. A total of floats is then rounded to theirs.
    """

    left: tuple[int, ...]
    right: tuple[int, ...]
    out: tuple[int, ...]
    accumulator: str | None = None

    def result_type(self, *inputs: Variable) -> TensorType:
        a, b = inputs
        flags = dict(zip(self.right, b.broadcastable)) | dict(zip(self.left, a.broadcastable))
        dtype = a.dtype if a.dtype in FLOATS else self.accumulator or a.dtype
        return TensorType(dtype, [flags[label] for label in self.out])

    @property
    def name(self) -> str:
        return "dot"


class View(Primitive):
    """Shows the elements of its first input in another arrangement. Other inputs are indices or extents."""


@dataclass(frozen=True)
class DimShuffle(View):
    """Reorders axes. None makes a new one; those left out must be broadcastable."""

    order: tuple[int | None, ...]

    def result_type(self, *inputs: Variable) -> TensorType:
        return TensorType(inputs[0].dtype, [n is None or inputs[0].broadcastable[n] for n in self.order])


@dataclass(frozen=True)
class _Patterned(Primitive):
    pattern: Pattern

    def result_type(self, *inputs: Variable) -> TensorType:
        return TensorType(inputs[0].dtype, self.pattern)


class Rebroadcast(_Patterned, View):
    """Changes which axes are broadcastable."""


class Reshape(_Patterned, View):
    """The same elements in row-major order, with the extents that follow the input."""


class Broadcast(_Patterned, View):
    """Stretches each axis of length 1, broadcastable or not, to the extents that follow the input."""


class SumTo(_Patterned):
    """The transpose of Broadcast: sums each axis whose extent has to become 1."""


@dataclass(frozen=True, eq=False)
class WriteState(View):
    """Its first input, which replaces the shared variable that its second was read from. See `symdl.control.state`.

    Copies of a write share this operation. Writes to one variable apply in the order of their `turn`.
    """

    turn: int

    def result_type(self, *inputs: Variable) -> TensorType:
        return inputs[0].type

    @property
    def name(self) -> str:
        return "write_state"


@dataclass(frozen=True)
class After(View):
    """Its first input. The others are writes, which are made whenever this is computed."""

    def result_type(self, *inputs: Variable) -> TensorType:
        return inputs[0].type


@dataclass(frozen=True)
class Barrier(View):
    """Its first input. What is computed from it merges with nothing earlier, and waits for the last inputs.

    Between them may be the `arguments` of a block, from which `control.recomputing` is to compute the first again.
    """

    arguments: int

    def result_type(self, *inputs: Variable) -> TensorType:
        return inputs[0].type


@dataclass(frozen=True)
class Window(View):
    """Sliding windows along `axis`, which then counts them; a new last axis runs within each.

    The inputs after the tensor are the count, the step between windows, their size, and the step
    within one. The caller sees to it that they stay inside the axis.
    """

    axis: int

    def result_type(self, *inputs: Variable) -> TensorType:
        flags = [flag and n != self.axis for n, flag in enumerate(inputs[0].broadcastable)]
        return TensorType(inputs[0].dtype, [*flags, False])


@dataclass(frozen=True)
class Selection:
    """Which elements an index picks.

    An axis is taken whole, over a range (three inputs: start, step, length), or at an array of
    indices (one input). The arrays have one shape, whose axes go at `position` in the result.
    """

    axes: tuple[Literal["whole", "range", "array"], ...]
    position: int = 0

    @staticmethod
    def along(axis: int, ndim: int, kind: Literal["range", "array"] = "range") -> Selection:
        """Takes all the other axes whole."""
        return Selection(tuple(kind if n == axis else "whole" for n in range(ndim)), axis if kind == "array" else 0)

    def split(self, parameters: Sequence[Part]) -> Iterator[tuple[int, str, Sequence[Part]]]:
        """Each axis, with its kind and its share of the parameters."""
        start = 0
        for axis, kind in enumerate(self.axes):
            stop = start + {"whole": 0, "range": 3, "array": 1}[kind]
            yield axis, kind, parameters[start:stop]
            start = stop

    def arrays(self, parameters: Sequence[Part]) -> dict[int, Part]:
        return {axis: own[0] for axis, kind, own in self.split(parameters) if kind == "array"}

    def slices(self, parameters: Sequence[Part]) -> dict[int, Sequence[Part]]:
        """The other axes, each with its start, step and length, or with nothing if it is taken whole."""
        return {axis: own for axis, kind, own in self.split(parameters) if kind != "array"}

    def arrange(self, sliced: Sequence[Part], indexed: Sequence[Part]) -> list[Part]:
        """Something about each axis of the result, from the same about the other axes and the arrays'."""
        return [*sliced[: self.position], *indexed, *sliced[self.position :]]


@dataclass(frozen=True)
class Gather(View):
    selection: Selection

    def result_type(self, *inputs: Variable) -> TensorType:
        x, *parameters = inputs
        kinds = zip(self.selection.axes, x.broadcastable)
        sliced = [kind == "whole" and flag for kind, flag in kinds if kind != "array"]
        flags = zip(*(index.broadcastable for index in self.selection.arrays(parameters).values()))
        return TensorType(x.dtype, self.selection.arrange(sliced, list(map(all, flags))))


@dataclass(frozen=True)
class Scatter(Primitive):
    """Its first input, with the second added to or put into a selection of it."""

    selection: Selection
    adds: bool

    def result_type(self, *inputs: Variable) -> TensorType:
        return inputs[0].type

    @property
    def name(self) -> str:
        return "inc_subtensor" if self.adds else "set_subtensor"


@dataclass(frozen=True)
class Concat(Primitive):
    axis: int

    def result_type(self, *inputs: Variable) -> TensorType:
        flags = map(any, zip(*(x.broadcastable for x in inputs)))
        return TensorType(
            inputs[0].dtype, [flag and (n != self.axis or len(inputs) == 1) for n, flag in enumerate(flags)]
        )


@dataclass(frozen=True)
class Iota(Primitive):
    """0, 1, 2, ... up to its input."""

    def result_type(self, *inputs: Variable) -> TensorType:
        return TensorType("int64", [False])


@dataclass(frozen=True)
class Size(Primitive):
    axis: int

    def result_type(self, *inputs: Variable) -> TensorType:
        return TensorType("int64", [])


@dataclass(frozen=True)
class Composite(Primitive):
    """Keeps its name, and with it a stable gradient, until `rewrite.composites` spells it out."""

    axes: tuple[int, ...]

    def result_type(self, *inputs: Variable) -> TensorType:
        return inputs[0].type


class Softmax(Composite):
    pass


class Shares(Softmax):
    """The gradient of `LogSumExp`: a softmax that is zero, and not NaN, where every term is minus infinity."""


class LogSoftmax(Composite):
    pass


class LogSumExp(Composite):
    def result_type(self, *inputs: Variable) -> TensorType:
        return _kept(inputs[0], self.axes)


@dataclass(frozen=True)
class Norm(Composite):
    """sum(abs(x) ** order) ** (1 / order), for a finite order other than zero."""

    order: float
    is_scaled: bool = True  # otherwise squares may overflow or vanish in float64, which saves a pass

    def result_type(self, *inputs: Variable) -> TensorType:
        return _kept(inputs[0], self.axes)


@dataclass(frozen=True)
class Correlate(Primitive):
    """Slides filters over images, with no padding and no flip. A composite, for its fast gradient.

    Images are (batch, group, channel, *space) and filters (group, output, channel, *space). The
    result is (batch, group, output, *space). Make one with `tensor.correlation.correlate`.
    """

    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    def result_type(self, *inputs: Variable) -> TensorType:
        images, filters = (x.broadcastable for x in inputs)
        return TensorType(inputs[0].dtype, [*images[:2], filters[1], *[False] * len(self.strides)])


@dataclass(frozen=True)
class Item(Primitive):
    """One result of an operation that has several."""

    index: int

    def result_type(self, *inputs: Variable) -> TensorType:
        return item_types(inputs[0])[self.index]


def operation_of(x: Variable) -> Variable:
    """The node that computes `x`: itself, unless it is one result of several."""
    return x.inputs[0] if isinstance(x.op, Item) else x


@dataclass(frozen=True)
class External(Primitive):
    """A call of a library's routine, whose row in `tensor.external` says all else. Make one by calling the row."""

    routine: LibraryRoutine
    options: tuple[tuple[str, Hashable], ...]  # in the order of their names

    @cached_property
    def keywords(self) -> dict[str, Any]:
        return dict(self.options)

    def result_type(self, *inputs: Variable) -> TensorType:
        return TupleType(self.routine.types(*inputs, **self.keywords))

    @property
    def name(self) -> str:
        return self.routine.name


@dataclass(frozen=True, eq=False, repr=False)
class Callback(Primitive):
    """A user's Python or a collective, from arrays to a sequence of arrays. Make one with `tensor.callbacks`."""

    label: str
    function: Callable[..., Sequence[Any]]
    gives: tuple[TensorType, ...]
    gradient: Callable[..., Sequence[Variable | None]] | None
    has_effect: bool = False  # then its results are like its inputs, and stand in for them where it must not run again
    user_op: Any = None
    on_device: bool = False  # then it is given arrays on a GPU as they are, and must not change them

    def result_type(self, *inputs: Variable) -> TensorType:
        return TupleType(self.gives)

    @property
    def name(self) -> str:
        return self.label


PythonCall = External | Callback


@dataclass(frozen=True, eq=False, repr=False)
class Call(Primitive):
    """A named subgraph. Its inputs are its `arguments`, and then the values that it computes from those.

    The subgraph lies in the graph around it, so every pass sees through it, and rewriting drops the call. Only `grad`
    tells. It follows a `gradient`, which is as a callback's, straight to the arguments. Without one it goes through
    the subgraph, and the `policy` says whether it reads the values that were made there or computes them again.
    """

    label: str
    arguments: int
    gradient: Callable[..., Sequence[Variable | None]] | None = None
    policy: Literal["keep", "recompute"] = "keep"

    def split(self, inputs: Sequence[Part]) -> tuple[Sequence[Part], Sequence[Part]]:
        return inputs[: self.arguments], inputs[self.arguments :]

    def result_type(self, *inputs: Variable) -> TensorType:
        return TupleType(x.type for x in self.split(inputs)[1])

    @property
    def name(self) -> str:
        return self.label


def called_value(x: Variable) -> Variable | None:
    """What `x` is inside the subgraph, if it is a result of a `Call`."""
    if isinstance(x.op, Item) and isinstance(call := x.inputs[0].op, Call):
        return call.split(x.inputs[0].inputs)[1][x.op.index]
    return None


@dataclass(frozen=True)
class IfElse(Primitive):
    """Its second input if its first is true, or else its third. `control.runnable` turns it into a `Cond`."""

    def result_type(self, *inputs: Variable) -> TensorType:
        return inputs[1].type


@dataclass(frozen=True, eq=False, repr=False)
class Body:
    """A graph inside an operation. Once it is runnable it has `checks`, whose `conditions` are rewritten with it."""

    parameters: tuple[Variable, ...]
    results: tuple[Variable, ...]
    checks: tuple[Check, ...] = ()
    conditions: tuple[Variable, ...] = ()
    identity: object = field(default_factory=object)  # the same in each rewritten form

    @property
    def roots(self) -> tuple[Variable, ...]:
        return (*self.conditions, *self.results)


@dataclass(frozen=True, eq=False, repr=False)
class Cond(Primitive):
    """Runs its first body if its first input is true, and otherwise its second. Make one with `cond`.

    The parameters of both are the variables that they capture, which are the other inputs, so a rule can look through
    them. `slots` says which results each body gives. One that the body which has run does not give is undefined.
    """

    bodies: tuple[Body, ...]
    slots: tuple[tuple[int, ...], ...]

    def results_of(self, side: int) -> dict[int, Variable]:
        return dict(zip(self.slots[side], self.bodies[side].results))

    def result_type(self, *inputs: Variable) -> TensorType:
        results = self.results_of(0) | self.results_of(1)
        return TupleType(results[n].type for n in sorted(results))


def cond(
    test: Variable, sides: Sequence[Body], slots: tuple[tuple[int, ...], ...], outside: Container[Variable]
) -> Variable:
    """The sides capture whatever they need that is `outside`, and compute the rest."""

    def is_captured(x: Variable) -> bool:
        return operation_of(x) in outside and not isinstance(x, Constant)

    read = toposort((x for side in sides for x in side.roots), sources=lambda x: () if is_captured(x) else x.inputs)
    captured = tuple(filter(is_captured, read))
    return Cond(tuple(replace(side, parameters=captured) for side in sides), slots)(test, *captured)


@dataclass(frozen=True)
class Loop(Primitive):
    """Repeats a body. Make one with `control.loop`.

    The body's parameters stand for a row of each sequence, each carried value, and each constant. Its results are the
    new carried values, a row of each output, and perhaps a condition to stop on.

    The inputs are the most iterations to make, then a value for each parameter of the body; a sequence
    has one row for each iteration. The results are the iterations made, the final carried values, the history
    of each as the iterations began, and the outputs. `row_extents` says which inputs give the extents of
    each output's rows. Only the last `truncate` iterations, if that is not negative, pass on gradient.
    """

    body: Body
    sequences: int
    carries: int
    row_extents: tuple[tuple[int, ...], ...]
    stops: bool
    truncate: int = -1

    @property
    def bodies(self) -> tuple[Body, ...]:
        return (self.body,)

    @property
    def finals(self) -> range:
        """Where the last value of each carried one is among the results."""
        return range(1, 1 + self.carries)

    @property
    def stacks(self) -> range:
        """Where the histories and then the outputs are, which go with the body's results one by one."""
        return range(self.finals.stop, self.finals.stop + self.carries + len(self.row_extents))

    def split(self, values: Sequence[Part]) -> tuple[Sequence[Part], Sequence[Part], Sequence[Part]]:
        """The sequences, carried values and constants, among one thing for each parameter."""
        end = self.sequences + self.carries
        return values[: self.sequences], values[self.sequences : end], values[end:]

    def split_results(self, values: Sequence[Part]) -> tuple[Sequence[Part], Sequence[Part], Sequence[Part]]:
        """The final values, histories and outputs, among one thing for each result."""
        stacks = values[self.stacks.start :]
        return values[self.finals.start : self.finals.stop], stacks[: self.carries], stacks[self.carries :]

    def result_type(self, *inputs: Variable) -> TensorType:
        rows = [x.type for x in self.body.results[: len(self.stacks)]]
        stacks = [row.clone(broadcastable=(False, *row.broadcastable)) for row in rows]
        return TupleType([TensorType("int64", ()), *rows[: self.carries], *stacks])


ControlFlow = Loop | Cond


def item_types(several: Variable) -> tuple[TensorType, ...]:
    assert isinstance(several.type, TupleType)
    return several.type.items


def items(several: Variable) -> list[Variable]:
    return [Item(index)(several) for index in range(len(item_types(several)))]

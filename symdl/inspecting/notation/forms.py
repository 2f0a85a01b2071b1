"""How each primitive is written, in NumPy's notation where it has one."""

from __future__ import annotations

import dataclasses
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from symdl.analysis.extents import Extents
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.dtypes import DTYPES, FLOATS, SIGNED
from symdl.codegen.ir.expr import ONE, ZERO, Expr
from symdl.graph import Constant, Variable
from symdl.graph import primitives as P
from symdl.inspecting.notation import terms as B
from symdl.inspecting.notation.terms import INFIX, Maker, Part, Term, Weight, plain_name, printable, quoted, separated
from symdl.tensor.elementwise import identity, inv, invert, mul, neg, sqr
from symdl.tensor.guards import ASSERT
from symdl.tensor.scalar_op import CAST, is_guard, is_map

_PREFIX = {neg: "-", invert: "~"}
_MOST_ELEMENTS = 6
_FILLS = {"0": "zeros", "0.0": "zeros", "False": "zeros", "1": "ones", "1.0": "ones", "True": "ones"}
_DEEPEST_BOUND = 8  # operations between a slice's length and its bounds, or between a guard and its cause


def _numbers(data: np.ndarray) -> str:
    return f"[{', '.join(map(_numbers, data))}]" if data.ndim else str(data[()])


def _tuple(items: Sequence[Part]) -> list[Part]:
    return ["(", *separated(items), ",)" if len(items) == 1 else ")"]


def _axis(axes: Sequence[int]) -> str:
    return f"axis={axes[0] if len(axes) == 1 else tuple(axes)}"


def _index(items: list[list[Part]]) -> list[Part]:
    used = max((n + 1 for n, item in enumerate(items) if item != [":"]), default=1)
    is_row = len(items) == used + 1 and all(item == ["None"] for item in items[:used])  # as in x[None, :]
    return ["[", *(separated(items if is_row else items[:used]) or ["()"]), "]"]


def _factors(pair: Sequence[Term]) -> list[Term]:
    """The first few of a product that was built from the left."""
    factors = list(pair)
    while factors[0].operation == "mul" and factors[0].name is None and len(factors) < _MOST_ELEMENTS:
        factors[:1] = factors[0].operands
    return factors


def _name_and_options(op: P.PythonCall | P.Call) -> tuple[str, list[str]]:
    name, options = op.name, op.keywords if isinstance(op, P.External) else {}
    if op.user_op is not None and (properties := op.user_op._properties()) is not None:
        name, options = type(op.user_op).__name__, properties
    shown = [f"{quoted(key)}={printable(plain_name(x, repr))}" for key, x in options.items() if not callable(x)]
    return quoted(plain_name(name)), shown


def _assertion(condition: Term) -> Term | None:
    """The call of the `Assert` that a guard's condition comes from."""
    for _ in range(_DEEPEST_BOUND):
        if any(isinstance(x.op, P.External) and x.op.routine is ASSERT for x in condition.meant.variables):
            return condition.meant
        condition = next(iter(condition.meant.operands), condition)
    return None


class Forms(Maker):
    """Makes the terms for the operations of one graph or loop body."""

    def __init__(self, made: list[Term], header: Term | None, extents: Extents, models: dict[Any, Term]) -> None:
        super().__init__(made, header)
        self.extents = extents
        self.models = models  # an input of each shape

    def constant(self, x: Constant) -> Term:
        if x.data.size == 1 and x.ndim and x.name is None:
            return self._shuffle(self.literal(str(x.data.flat[0])), (None,) * x.ndim, 0)
        if 0 < x.data.size <= _MOST_ELEMENTS:
            term = self.literal(_numbers(x.data))
        else:
            first = [*map(str, x.data.flat[:3]), "..."] if x.data.size else []
            term = self.term("constant", [f"constant({', '.join(first)})"], B.ATOM, Weight.STATEMENT)
        term.kind = "constant"
        return term

    def operation(self, node: Variable, operands: Sequence[Term]) -> Term:
        x, *rest = operands
        match node.op:
            case P.Map():
                return self._map(node, node.op, operands)
            case P.Reduce():
                return self.reduction(node, x, keepdims=True)
            case P.Accumulate(combine, axis):
                name = {"add": "cumsum", "mul": "cumprod", "affine": "linear_recurrence"}[combine]
                return self.call(name, *operands, _axis([axis]))
            case P.Contract(accumulator=str(wide)):
                total = self._product(node.op, self._cast(x, wide), self._cast(rest[0], wide))
                return total if wide == node.dtype else self._cast(total, node.dtype)
            case P.Contract():
                return self._product(node.op, x, rest[0])
            case P.DimShuffle(order):
                return self._shuffle(x, order, node.inputs[0].ndim)
            case P.Rebroadcast():
                return self.same(x)
            case P.Reshape() | P.Broadcast() | P.SumTo():
                return self._to_shape(node, x, rest)
            case P.Window(axis):
                options = zip(("count=", "step=", "size=", "dilation="), rest)
                shown = [[key, n] for key, n in options if n.value is not ONE or key in ("count=", "size=")]
                return self.call("windows", x, _axis([axis]), *shown, weight=Weight.VIEW)  # type: ignore[arg-type]
            case P.Gather(selection):
                return self._selected(node, x, selection, rest)
            case P.Scatter(selection):
                part = self._selected(node, x, selection, rest[1:])
                return self.call(node.op.name, list(part.parts), self._unstretched(rest[0]))
            case P.Concat(axis):
                return self._joined(node, axis, operands)
            case P.Iota():
                return self.call("arange", x, weight=Weight.VIEW)
            case P.Size(axis):
                size = self.view("size", x, f".shape[{axis}]")
                size.axes = (axis,)
                return size
            case P.Norm(axes, power):
                return self.call("norm", x, f"{power:g}", _axis(axes), "keepdims=True")
            case P.LogSumExp(axes):
                return self.call("logsumexp", x, _axis(axes), "keepdims=True")
            case P.Composite(axes):
                name = "log_softmax" if isinstance(node.op, P.LogSoftmax) else node.op.name
                return self.call(name, x, _axis(axes))
            case P.IfElse():
                parts: list[Part] = [(rest[0], B.COMPARISON), " if ", (x, B.COMPARISON), " else ", rest[1]]
                return self.term("ifelse", parts, B.CHOICE)
            case P.Item(index):
                return self.view("item", x, f"[{index}]")
            case P.External() | P.Callback() | P.Call():
                name, settings = _name_and_options(node.op)  # which may be any name, even a primitive's
                return self.call(name, *operands, *settings, operation=f"{name}()")
        op: Any = node.op
        given = dataclasses.asdict(op).items()  # a correlation's strides and dilations
        return self.call(op.name, *operands, *(f"{key}={value}" for key, value in given if set(value) != {1}))

    def _unpadded(self, x: Term) -> Term:
        """Without the leading axes that broadcasting would add anyway."""
        if x.meant.operation != "pad" or x.meant.name is not None:
            return x
        return self._instead_of(x.meant, x.meant.operands[0])

    def _unstretched(self, x: Term) -> Term:
        """What is written to part of a tensor is broadcast anyway."""
        if x.name is None and x.operation in ("zeros", "zeros_like", "ones", "ones_like"):
            bare = self.literal("0" if x.operation in ("zeros", "zeros_like") else "1")
        elif x.name is None and x.operation == "broadcast_to":
            bare = x.operands[0]
        else:
            return self._unpadded(x)
        return self._instead_of(x, bare)

    def _instead_of(self, x: Term, simpler: Term) -> Term:
        term = self.same(simpler)
        term.variables = list(x.variables)
        return term

    def _map(self, node: Variable, op: P.Map, operands: Sequence[Term]) -> Term:
        name, scalar = op.name, op.scalar
        if is_guard(node) and (assertion := _assertion(operands[-1])):
            return self.call("Assert", operands[0], list(assertion.parts[1:-1]))
        if is_guard(node) or scalar is identity:
            return self.same(operands[0])
        bare = [self._unpadded(x) for x in operands]
        if all(new is not old for new, old in zip(bare, operands)):  # one of them has to show the rank
            kept = next((n for n, x in enumerate(bare) if x.meant.operation != "literal"), 0)
            bare[kept] = operands[kept]
        if scalar is mul and (whole := self._model(_factors(operands), of_inputs=False)):
            return self.view("count", whole, ".size")
        if name in INFIX:
            return self.infix(name, *bare)
        if scalar in _PREFIX:
            return self.term(name, [_PREFIX[scalar], (bare[0], B.POWER)], B.UNARY, Weight.ARITHMETIC)
        if scalar is sqr:
            return self.infix("pow", bare[0], self.literal("2"))
        if scalar is inv:
            return self.infix("true_div", self.literal("1"), bare[0])
        if scalar is CAST:
            if isinstance(x := node.inputs[0], Constant) and x.name is None and x.data.size == 1 and x.dtype in SIGNED:
                return self.constant(Constant(x.data.astype(node.dtype)))
            return self._cast(bare[0], node.dtype)
        is_extent = not node.ndim and node.dtype == "int64"
        return self.call(quoted(plain_name(name)), *bare, weight=Weight.ARITHMETIC if is_extent else Weight.OPERATION)

    def _cast(self, x: Term, dtype: str) -> Term:
        return self.call(dtype, x, weight=Weight.ARITHMETIC, operation="cast")

    def reduction(self, node: Variable, x: Term, keepdims: bool) -> Term:
        op: Any = node.op
        options = [_axis(op.axes)] if len(op.axes) < node.ndim else []
        if keepdims:
            options.append("keepdims=True")
        if op.accumulator not in (node.dtype, DTYPES[node.dtype].accumulator):
            options.append(f"acc_dtype={op.accumulator}")
        total = self.call(op.name, x, *options)
        total.axes = op.axes if len(op.axes) < node.ndim else ()
        return total

    def mean(self, total: Term, divisor: Variable) -> Term | None:
        """If a sum is divided by the number of its terms."""
        reduced = total.variables[0]
        if total.operation != "sum" or total.name is not None or not isinstance(reduced.op, P.Reduce):
            return None
        while isinstance(divisor.op, P.DimShuffle) or is_map(divisor, CAST):
            divisor = divisor.inputs[0]
        shape = self.extents.shape(reduced.inputs[0])
        if divisor.ndim or divisor.dtype != "int64":
            return None
        if self.extents[divisor] is not E.product(shape[axis] for axis in reduced.op.axes):
            return None
        return self.term("mean", ["mean(", *total.parts[1:]], variables=list(total.variables))

    def _product(self, op: P.Contract, a: Term, b: Term) -> Term:
        summed = [label for label in op.left if label not in op.out]
        for (x, left), (y, right) in ((a, op.left), (b, op.right)), ((b, op.right), (a, op.left)):
            free = tuple(label for label in (*left, *right) if label not in summed)
            if len(summed) == 1 and free == op.out and len(right) <= 2 and (len(left) == 2 or left[-1] == summed[0]):
                x = x if left[-1] == summed[0] else self._shuffle(x, (1, 0), 2)
                return self.infix("dot", x, y if right[0] == summed[0] else self._shuffle(y, (1, 0), 2))
            if len(left) == len(right) == 1 and op.out == left + right:
                return self.call("outer", x, y)
        letters = dict(zip(dict.fromkeys(op.left + op.right), string.ascii_letters + "αβγδεζηθικλμ"))
        spelled = ("".join(letters[label] for label in labels) for labels in (op.left, op.right, op.out))
        return self.call("einsum", '"{},{}->{}"'.format(*spelled), a, b)

    def _shuffle(self, x: Term, order: Sequence[int | None], ndim: int) -> Term:
        kept = [axis for axis in order if axis is not None]
        if x.operation == "pad" and x.name is None and x.weight == Weight.NOTHING and not kept:
            x, ndim = x.operands[0], 0
        if list(order) == list(range(ndim)):
            return self.same(x)
        if x.operation == "literal" and x.name is None and not ndim:
            return self.term("pad", ["[" * len(order), x, "]" * len(order)], B.ATOM, Weight.NOTHING)
        if kept != sorted(kept):
            if list(order) == list(range(ndim))[::-1]:
                return self.view("transpose", x, ".T")
            method = "transpose" if len(order) == len(kept) == ndim else "dimshuffle"
            return self.view("dimshuffle", x, f".{method}{tuple('x' if axis is None else axis for axis in order)}")
        items, read = [], 0
        for axis in order:
            if axis is None:
                items.append("None")
            else:
                items += ["0"] * (axis - read) + [":"]
                read = axis + 1
        is_padding = list(order) == [None] * (len(order) - ndim) + list(range(ndim))
        index = _index([[item] for item in items + ["0"] * (ndim - read)])
        return self.view("pad" if is_padding else "index", x, *index)

    def _model(self, extents: Sequence[Term], of_inputs: bool = True) -> Term | None:
        """A tensor whose shape they are."""
        sizes = [n.meant for n in extents]
        if sizes and all(n.operation == "size" and n.axes == (axis,) for axis, n in enumerate(sizes)):
            x, *others = (n.operands[0].meant for n in sizes)
            if all(other is x for other in others) and x.variables and x.variables[-1].ndim == len(sizes):
                return x
        return self.models.get(tuple(n.value for n in extents)) if of_inputs else None

    def _to_shape(self, node: Variable, x: Term, extents: Sequence[Term]) -> Term:
        source, is_reshape = node.inputs[0], isinstance(node.op, P.Reshape)
        kept = (n.value is not None and self.extents.spans(source, axis, n.value) for axis, n in enumerate(extents))
        if node.ndim == source.ndim and ((is_reshape and node.ndim == 1) or all(kept)):
            asserted = [n.meant for n in extents if n.meant.operation == "Assert"]
            return self.call("Assert", x, list(asserted[0].parts[3:-1])) if asserted else self.same(x)
        model = self._model(extents)
        shape: list[Part] = [(model, B.ATOM), ".shape"] if model else _tuple(extents)
        if is_reshape:
            return self.view("reshape", x, ".reshape(", *(shape if model or not extents else separated(extents)), ")")
        if isinstance(node.op, P.SumTo):
            return self.call("sum_to", x, shape)
        fill = self._unpadded(x)
        is_literal = fill.meant.operation == "literal" and fill.meant.name is None
        name = _FILLS.get(str(fill.meant.parts[0])) if is_literal else None
        if name and model and model.variables[-1].dtype == node.dtype:
            return self.call(f"{name}_like", model, weight=Weight.VIEW)
        if name:
            options = [] if node.dtype in FLOATS else [node.dtype]
            return self.call(name, shape, *options, weight=Weight.VIEW)
        return self.call("broadcast_to", fill, shape, weight=Weight.VIEW)

    def _joined(self, node: Variable, axis: int, parts: Sequence[Term]) -> Term:
        elements = [self._unpadded(x) for x in parts]
        if node.ndim > 1 or any(new is old for new, old in zip(elements, parts)):
            return self.call("concatenate", ["[", *separated(parts), "]"], _axis([axis]))
        if model := self._model(elements):
            return self.view("shape", model, ".shape")
        return self.term("stack", ["[", *separated(elements), "]"], B.ATOM, Weight.VIEW)

    def _selected(self, node: Variable, x: Term, selection: P.Selection, parameters: Sequence[Term]) -> Term:
        items: list[list[Part]] = [
            self._slice(node.inputs[0], axis, *own) if kind == "range" else list(own) or [":"]
            for axis, kind, own in selection.split(parameters)
        ]
        if all(item == [":"] for item in items) and isinstance(node.op, P.Gather):
            return self.same(x)
        arrays = selection.arrays(node.inputs[len(node.inputs) - len(parameters) :])
        part = self.view("index", x, *_index(items))
        if any(index.ndim for index in arrays.values()):
            part.weight = Weight.OPERATION
            by_numpy = min(arrays) if max(arrays) - min(arrays) < len(arrays) else 0
            if selection.position != by_numpy:
                part.parts = [*part.parts, f".with_indexed_axes_at({selection.position})"]
        return part

    def _slice(self, x: Variable, axis: int, start: Term, step: Term, length: Term) -> list[Part]:
        assert start.value is not None and step.value is not None and length.value is not None
        stride: list[Part] = [] if step.value is ONE else [":", step]
        is_reversed = E.static(step.value) == -1 and start.value is length.value - 1
        if self.extents.spans(x, axis, length.value) and (is_reversed or not stride):
            return [":", *stride]
        if bounds := self._bounds(self.extents.shape(x)[axis], start, step.value, length):
            return [*bounds, *stride]
        if is_reversed:
            return ["reversed(range(", length, "))"]
        if start.value is ZERO and not stride:
            return [":", length]
        stop = self.infix("add", start, self.infix("mul", step, length) if stride else length)
        first, by, count = map(self.extents.number, (start.value, step.value, length.value))
        if None not in (first, by, count):
            stop.value = E.const(first + by * count)
        return ["range(", start, ", ", stop, ", ", step, ")"] if stride else [start, ":", stop]

    def _bounds(self, n: Expr, start: Term, step: Expr, length: Term) -> list[Part] | None:
        """The `start:stop` that `tensor.indexing` would turn into this start and length, on an axis of length `n`."""
        if E.static(step) is None or start.value is None:
            return None
        low, first, last = (ZERO, ZERO, n) if E.static(step) > 0 else (-ONE, n - 1, -ONE)
        starts: dict[Expr | None, list[Part]] = {first: []}
        stops: dict[Expr | None, list[Part]] = {last: []}
        found = [start, length]
        for _ in range(_DEEPEST_BOUND):
            for bound in (found := [x.meant for x in found]):
                if bound.operation == "slice_bound" and [x.value for x in bound.operands[1:]] == [n, low]:
                    starts[bound.value] = stops[bound.value] = [bound.operands[0]]
            found = [y for x in found if x.weight == Weight.ARITHMETIC for y in x.operands]
        for stop, written in stops.items():
            if stop is not None and start.value in starts:
                count = stop - start.value if step is ONE else -((start.value - stop) // step)
                if E.maximum(count, 0) is length.value:
                    return [*starts[start.value], ":", *written]
        return None

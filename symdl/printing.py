"""Shows graphs as text."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from symdl import primitives as P
from symdl.compile.base import Function
from symdl.errors import brief, refusal
from symdl.graph import Apply, Constant, Variable, toposort
from symdl.shared_variables import SharedVariable
from symdl.tensor import as_tensor_variable
from symdl.user_ops import Op

_HIDDEN_FIELDS = {"scalar", "dtype", "combine", "accumulator", "pattern", "adds"}  # the name or the type shows them


def _call(node: Variable, names: Mapping[Variable, str]) -> str:
    op: Any = node.op
    args = [names[x] for x in node.inputs]
    if isinstance(op, P.Gather | P.Scatter):
        leading = 1 + isinstance(op, P.Scatter)
        forms = {"whole": ":", "range": "range(start={}, step={}, length={})", "array": "{}"}
        part = (
            f"{args[0]}[{', '.join(forms[kind].format(*own) for _, kind, own in op.selection.split(args[leading:]))}]"
        )
        return part if leading == 1 else f"{op.name}({part}, {args[1]})"
    if isinstance(op, P.Item):
        return f"{args[0]}[{op.index}]"
    if isinstance(op, P.Loop | P.Callback):
        return f"{op.name}({', '.join(args)})"
    if isinstance(op, P.Contract):
        args.insert(
            0,
            "'{},{}->{}'".format(
                *("".join(chr(ord("a") + n) for n in labels) for labels in (op.left, op.right, op.out))
            ),
        )
    else:
        args += [
            f"{field.name}={getattr(op, field.name)}"
            for field in dataclasses.fields(op)
            if field.name not in _HIDDEN_FIELDS
        ]
    return (
        f"{op.name}({', '.join(args)})".replace("None", "'x'")
        if isinstance(op, P.DimShuffle)
        else f"{op.name}({', '.join(args)})"
    )


def outputs_and_updates(obj: Any, caller: str) -> tuple[list[Variable], dict[Any, Variable]]:
    """Of variables as they were written, or of a function as it was optimized."""
    if isinstance(obj, Function):
        roots, count = obj.maker.fgraph.outputs, len(obj.computation.outputs)
        return roots[:count], dict(zip(obj.computation.updates, roots[count:]))
    variables = list(obj) if isinstance(obj, list | tuple) else [obj]
    if not all(isinstance(x, Variable) for x in variables):
        raise refusal(TypeError, f"{caller} takes a variable, a list of variables or a function")
    return variables, {}


def _listing(outputs: Sequence[Variable], updates: Mapping[Any, Variable]) -> Iterator[str]:
    names: dict[Variable, str] = {}
    taken: set[str] = set()
    for node in toposort([*outputs, *updates.values(), *updates]):
        if isinstance(node, Constant) and node.name is None and node.data.size <= 6:
            names[node] = repr(node)
            continue
        name = f"%{len(taken)}" if node.name is None else str(node.name)
        name = name if name.isprintable() else repr(name)
        names[node] = name = f"{name}%{len(taken)}" if name in taken else name
        taken.add(name)
        kind = "constant" if isinstance(node, Constant) else "shared" if isinstance(node, SharedVariable) else "input"
        yield f"{name}: {node.type} = {_call(node, names) if node.op else kind}"
        if isinstance(node.op, P.Loop):
            yield from ("    " + line for line in _listing(node.op.body.results, {}))
    yield from (f"update {names[target]} <- {names[value]}" for target, value in updates.items())
    yield f"return {', '.join(names[x] for x in outputs)}".rstrip()


@brief
def debugprint(obj: Any, depth: int = -1, print_type: bool = True, file: Any = None, **layout: Any) -> Any:
    """Prints variables as they were written, or a function as it was optimized, one operation a line.

    `file="str"` returns the text instead. Theano's options for the layout of its tree are ignored.
    """
    lines = _listing(*outputs_and_updates(obj, "debugprint"))
    text = "\n".join(lines) + "\n"
    if file == "str":
        return text
    print(text, end="", file=file)
    return file


_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "true_div": "/", "int_div": "//", "mod": "%", "pow": "**",
    "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "and": "&", "or": "|", "xor": "^",
}  # fmt: skip


@brief
def pp(variable: Variable) -> str:
    """A variable as one formula. What is used twice is written twice, so `debugprint` suits large graphs better."""
    if not isinstance(variable, Variable):
        raise refusal(TypeError, f"pp takes a symbolic variable, not a {type(variable).__name__}")
    texts: dict[Variable, str] = {}
    for node in toposort([variable]):
        args = [texts[x] for x in node.inputs]
        if node.op is None:
            texts[node] = repr(node)
        elif isinstance(node.op, P.Map) and node.op.name in _INFIX:
            texts[node] = f"({args[0]} {_INFIX[node.op.name]} {args[1]})"
        else:
            texts[node] = f"(-{args[0]})" if node.op.name == "neg" else _call(node, texts)
    return texts[variable]


pprint = pp


def _print_attributes(op: Print, value: Any) -> None:
    for name in op.attrs:
        attribute = getattr(value, name)
        print(op.message, name, "=", attribute() if callable(attribute) else attribute)


class Print(Op):
    """Gives its input, and prints these `attrs` of the array on the way. It runs only if its result is used."""

    __props__ = ("message", "attrs", "global_fn")

    def __init__(
        self, message: str = "", attrs: Sequence[str] = ("__str__",), global_fn: Any = _print_attributes
    ) -> None:
        self.message, self.attrs, self.global_fn = message, tuple(attrs), global_fn

    def make_node(self, *inputs: Any) -> Apply:
        (x,) = map(as_tensor_variable, inputs)
        return Apply(self, [x], [x.type()])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        self.global_fn(self, inputs[0])
        output_storage[0][0] = inputs[0]

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return shapes

    def grad(self, inputs: list[Variable], output_gradients: list[Any]) -> list[Any]:
        return output_gradients

"""Shows graphs as text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symdl.errors import filter_traceback, user_error
from symdl.graph import Apply, Variable
from symdl.tensor import as_tensor_variable
from symdl.transforms.user_ops import Op


@filter_traceback
def debugprint(
    obj: Any,
    depth: int = -1,
    print_type: bool = True,
    file: Any = None,
    ids: str = "CHAR",
    stop_on_name: bool = False,
    done: Any = None,
    print_storage: bool = False,
    print_clients: bool = False,
    used_ids: Any = None,
) -> Any:
    """Prints variables as they were written, or a function as it was optimized, one operation a line.

    `depth` leaves out what is more than so many lines away from the results, and `stop_on_name` what is behind a named
    variable. `file="str"` returns the text instead. The other options, for the layout of Theano's tree, have no effect.
    """
    from symdl.inspecting.notation.text import program

    if file not in (None, "str") and not hasattr(file, "write"):
        raise user_error(TypeError, f'file must be an open file or "str", not {file!r}')
    text = program(obj, depth, print_type, stop_on_name)
    if file == "str":
        return text
    print(text, end="", file=file)
    return file


@filter_traceback
def pp(variable: Any) -> str:
    """A variable as one formula. Loops, and long parts that are used twice, get lines of their own before it."""
    from symdl.inspecting.notation.text import formulas

    return formulas(variable)


pprint = pp


def __getattr__(name: str) -> Any:
    if name != "pydotprint":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from symdl.inspecting.pictures.drawing import pydotprint

    return pydotprint


def _print_attributes(op: Print, value: Any) -> None:
    for name in op.attrs:
        attribute = getattr(value, name)
        print(op.message, name, "=", attribute() if callable(attribute) else attribute)


class Print(Op):
    """Gives its input, and prints these `attrs` of the array on the way. It runs only if its result is used."""

    __props__ = ("message", "attrs", "global_fn")
    has_effect = True

    def __init__(
        self, message: str = "", attrs: Sequence[str] = ("__str__",), global_fn: Any = _print_attributes
    ) -> None:
        self.message, self.attrs, self.global_fn = message, tuple(attrs), global_fn

    def __str__(self) -> str:
        return f"Print{{message={self.message!r}}}"

    def make_node(self, *inputs: Any) -> Apply:
        (x,) = map(as_tensor_variable, inputs)
        return Apply(self, [x], [x.type.placeholder()])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        self.global_fn(self, inputs[0])
        output_storage[0][0] = inputs[0]

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return shapes

    def grad(self, inputs: list[Variable], output_gradients: list[Any]) -> list[Any]:
        return output_gradients

"""What a callback is called in a listing, and the options that were bound into its function."""

from __future__ import annotations

import dataclasses
import inspect
import itertools
from functools import partial
from typing import Any

from symdl.graph.primitives import Callback
from symdl.inspecting.notation.terms import plain_name, printable, quoted


def _options(function: Any) -> dict[str, Any]:
    options: dict[str, Any] = {}
    pending = [function]
    for function in pending:
        if isinstance(function, partial):
            names = inspect.signature(function.func).parameters if inspect.isfunction(function.func) else ()
            options |= zip(itertools.chain(names, map("argument_{}".format, itertools.count())), function.args)
            options |= function.keywords
            pending += filter(callable, function.args)
        elif dataclasses.is_dataclass(owner := getattr(function, "__self__", None)):
            options |= {field.name: getattr(owner, field.name) for field in dataclasses.fields(owner)}
    return options


def described(op: Callback) -> tuple[str, list[str]]:
    user_op = getattr(op.function, "user_op", None)
    properties = None if user_op is None else user_op._properties()
    name, options = (op.label, _options(op.function)) if properties is None else (type(user_op).__name__, properties)
    shown = {key: value for key, value in options.items() if not callable(value) and value is not op.label}
    return quoted(plain_name(name)), [f"{quoted(key)}={printable(plain_name(x, repr))}" for key, x in shown.items()]

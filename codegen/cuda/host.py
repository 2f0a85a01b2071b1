"""Prints the host's half of a routine as Python: extents, checks, and the launches between them.

`run` works out one call. Launches that need nothing back from the device in between make a command list: a
function of its own, which the session captures as a CUDA graph. Values that change from call to call reach
the kernels through a block of device memory, so that the graph stays valid.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from symdl.codegen.cuda.installation import DeviceError
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.dtypes import DTYPES
from symdl.codegen.ir.expr import Expr
from symdl.codegen.printer import INFIX, indented

_MOST_LEVELS = 20  # Python compiles no more loops in one another
_FORMS = {
    **{op: f"{{0}} {INFIX[op]} {{1}}" for op in ("add", "sub", "mul", "and", "or", "xor", *E.COMPARISONS)},
    **dict.fromkeys(("quot", "floordiv"), "{0} // {1} if {1} else 0"),
    "mod": "{0} % {1} if {1} else 0",
    **dict.fromkeys(("opaque", "group"), "{0}"),
    "neg": "-{0}",
    "abs": "abs({0})",
    "minimum": "min({0}, {1})",
    "maximum": "max({0}, {1})",
    "select": "{1} if {0} else {2}",
}


def runs_on_host(root: Expr, arguments: int) -> bool:
    def has_python_form(expr: Expr) -> bool:
        if expr.op == "load":
            return expr.param.is_counter(arguments)
        if expr.dtype == "float64":  # just enough for the checks on sizes
            return expr.op in ("cast", "mul") or (expr.op == "const" and math.isfinite(expr.param))
        if E.is_float(expr.dtype) or (expr.op == "cast" and E.is_float(expr.args[0].dtype)):
            return False
        return expr.op in _FORMS or expr.op in ("const", "symbol", "poly", "cast", "not")

    return all(map(has_python_form, E.walk([root])))


class PythonFunction:
    """The body of one generated function."""

    def __init__(self, name_symbol: Callable[[Expr], str]) -> None:
        self.preamble: list[str] = []
        self._lines: list[str] = []
        self._depth = 0
        self._names: dict[Expr, str] = {}
        self._name_symbol = name_symbol

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        if self._depth == _MOST_LEVELS:
            raise DeviceError(
                f"on a GPU, at most {_MOST_LEVELS} ifelse and scan may lie in one another; use device=cpu"
            )
        outside = dict(self._names)
        self.line(f"{header}:")
        self._depth += 1
        self.line("pass")
        yield
        self._depth, self._names = self._depth - 1, outside

    @contextmanager
    def counting(self, var: Expr, count: str, prefix: str) -> Iterator[str]:
        name = f"{prefix}{len(self._lines)}"
        with self.block(f"for {name} in range({count})"):
            self._names[var] = name
            yield name

    def sides(self, condition: Expr) -> list[AbstractContextManager[None]]:
        """The blocks of an `if` and of its `else`."""
        return [self.block(f"if {self.value(condition)}"), self.block("else")]

    def value(self, root: Expr) -> str:
        for expr in E.walk([root], self._names.__contains__):
            if expr.op in ("const", "symbol"):
                self._names[expr] = f"({expr.param!r})" if expr.op == "const" else self._name_symbol(expr)
            else:
                text = self._text(expr, [self._names[arg] for arg in expr.args])
                self._names[expr] = f"v{len(self._lines)}"
                self.line(f"{self._names[expr]} = {text}")
        return self._names[root]

    def values(self, roots: Sequence[Expr]) -> str:
        return "(" + "".join(f"{self.value(root)}, " for root in roots) + ")"

    def _text(self, expr: Expr, args: Sequence[str]) -> str:
        if expr.op == "load":
            return f"counters[{expr.param.position}]"
        if expr.op == "poly":
            names = dict(zip(expr.args, args))
            text = " + ".join(" * ".join([str(k), *(names[atom] for atom in atoms)]) for atoms, k in expr.param)
        elif expr.op == "not":
            text = ("not " if expr.dtype == "bool" else "~") + args[0]
        elif expr.op == "cast":
            text = f"float({args[0]})" if E.is_float(expr.dtype) else f"int({args[0]})"
        else:
            text = _FORMS[expr.op].format(*args)
        if E.is_float(expr.dtype) or expr.dtype == "bool" or expr.is_small:
            return text
        low, high = DTYPES[expr.dtype].limits
        return f"(({text}) - {low}) % {high - low + 1} + {low}"  # wraps around as the device does

    def text(self, signature: str) -> str:
        return "\n".join([f"def {signature}:", *indented([*self.preamble, *self._lines] or ["pass"])])

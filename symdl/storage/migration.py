"""Reads the callbacks of release 0.1.0, whose fields were a label, a function, types taken and given, and a gradient.

A library routine was such a callback, with its options in a closure. So was a chosen gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from symdl.graph.primitives import Call, Callback
from symdl.graph.types import TensorType
from symdl.storage.kinds import METHODS, kind_of
from symdl.tensor.slinalg import Cholesky, Solve
from symdl.transforms.user_ops import Application

# The kinds of the functions in those closures. The label says all that they did.
RETIRED_CODE = {
    "one result", "insist", "sort gradient", "top places", "unique", "scipy linalg", "expm gradient",
    "inverse gradient", "pinv gradient", "det gradient", "eigh gradient", "eig", "eig gradient",
    "singular values gradient", "svd gradient", "qr gradient", "lstsq", "lstsq gradient", "rfft", "rfft gradient",
    "irfft", "irfft gradient", "scipy special", "special gradient", "iv slope", "jv slope", "gamma density",
    "sparse pattern", "draw", "draw by method", "draw choices", "draw permutations", "draw multinomials",
}  # fmt: skip


def retired(*arguments: Any) -> NoReturn:
    raise NotImplementedError("this stands for a function of symdl 0.1.0")


class GradientRule:
    """What held the `gradient` of a callback that never called back."""

    gradient: Callable[..., Any]


def call(label: str, _: Any, takes: Sequence[Any], gives: Sequence[Any], rule: GradientRule, *__: Any) -> Call:
    return Call(label, len(takes) - len(gives), rule.gradient)


def method(owner: Any, kind: str, is_own: bool) -> Any:
    """A `Solve` or a `Cholesky` stands in for the methods that it had, as it holds their options."""
    if is_own and isinstance(owner, Solve | Cholesky | GradientRule):
        return owner
    return getattr(owner, METHODS[kind] if is_own else kind)


def _bound_into(function: Any) -> tuple[Sequence[Any], dict[str, Any]]:
    return (function.args, function.keywords) if isinstance(function, partial) else ((), {})


def library_call(
    label: str, function: Any, takes: Sequence[TensorType], gives: Sequence[TensorType], *_: Any
) -> tuple[str, dict[str, Any]] | None:
    """The name and the options of the routine that a callback ran, if it ran one."""
    if function is not retired and not isinstance(function, partial):
        return None
    bound, keywords = _bound_into(function)
    if len(bound) == 1:  # a wrapper around the function that gave the one result
        (function,) = bound
        bound, keywords = _bound_into(function)
    match label:
        case "solve" | "cholesky":
            return label, function.options
        case "matrix_inverse":
            return label, {"on_error": "raise"}
        case "svd" if len(gives) == 1:
            return "singular_values", {}
        case "qr" if keywords["mode"] == "raw":
            return "raw_qr", {}
        case "topk":
            return label, {"axis": bound[0], "sorted": bool(bound[1])}
        case "unique":
            return label, {"wanted": bound[0], "axis": bound[1]}
        case "assert":
            return label, {"message": str(bound[0])}
        case "rfft":
            return label, {"rank": takes[0].ndim - 1}
        case "irfft":
            return label, {"rank": gives[0].ndim - 1}
        case "uniform" | "normal" | "binomial" | "randint" | "poisson" | "choice" | "permutation" | "multinomial":
            return label, {"rank": bound[1], "dtype": gives[1].dtype, "broadcastable": gives[1].broadcastable}
    return label, keywords


def callback(label: str, function: Any, takes: Any, *fields: Any) -> Callback:
    """That of a user's operation, or of a collective."""
    user_op = function.node.op if isinstance(function, Application) else None
    return replace(Callback(label, function, *fields), user_op=user_op, on_device=kind_of(type(function)) == "exchange")

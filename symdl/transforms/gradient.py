"""Reverse-mode differentiation."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from symdl import tensor as T
from symdl.analysis.checks import label
from symdl.configuration import config
from symdl.errors import DisconnectedInputError, NullTypeGradError, filter_traceback, user_error
from symdl.graph import Variable, mentioned, mentioning, replace
from symdl.graph.compound import Compound, parts_in
from symdl.graph.primitives import Iota
from symdl.graph.types import NullType
from symdl.tensor.conversion import is_float
from symdl.tensor.layout import count, extents
from symdl.transforms.backpropagation import like_gradient_of, stable_gradients
from symdl.transforms.batching import vectorize
from symdl.transforms.loop_gradient import Seeds
from symdl.transforms.overrides import DisconnectedType, disconnected_type


def _gradients(seeds: Seeds, wrt: Sequence[Variable], fixed: Sequence[Variable]) -> dict[Variable, Variable]:
    return {x: own.gradient for x, own in stable_gradients(seeds, wrt, fixed).items()}


def _or_null(seeds: Seeds, x: Variable, fixed: Sequence[Variable]) -> dict:
    try:
        return _gradients(seeds, [x], fixed)
    except NullTypeGradError as error:
        return {x: NullType(str(error), x.type)()}


def _in_form_of(given: Any, results: Sequence[Any]) -> Any:
    if isinstance(given, Variable | Compound):
        return results[0]
    return tuple(results) if isinstance(given, tuple) else list(results)


def _gradient_dtype(x: Variable) -> str:
    return x.dtype if is_float(x) else config.floatX


def _one_or_many(given: Any) -> list[Any]:
    is_one = isinstance(given, Variable | Compound) or not isinstance(given, Iterable)
    return [] if given is None else [given] if is_one else list(given)


def _variables(given: Any, what: str) -> list[Variable]:
    """A compound value, such as a sparse matrix, is differentiated in its numbers."""
    items = [parts_in(x)[0] for x in _one_or_many(given)]
    for item in items:
        if not isinstance(item, Variable):
            raise user_error(TypeError, f"{what} must be symbolic variables, not {type(item).__name__}")
    return items


def _of_numbers(x: Any, gradient: Any) -> Any:
    return x.gradient_of_numbers(gradient) if isinstance(x, Compound) else gradient


def _seeds(cost: Variable | None, known_grads: Mapping[Variable, Any]) -> list[tuple[Variable, Variable]]:
    if cost is None and not known_grads:
        raise user_error(ValueError, "grad needs a cost or known_grads")
    if cost is not None and (not isinstance(cost, Variable) or cost.ndim):
        found = (
            f"{label(cost)} has {cost.ndim} axes" if isinstance(cost, Variable) else f"it is a {type(cost).__name__}"
        )
        raise user_error(TypeError, f"the cost must be a symbolic scalar, but {found}")
    seeds: list[tuple[Variable, Variable]] = []
    if cost is not None and cost not in known_grads:
        seeds.append((cost, T.constant(1, dtype=_gradient_dtype(cost))))
    for x, (whole, known) in zip(_variables(list(known_grads), "the keys of known_grads"), known_grads.items()):
        if isinstance(known, DisconnectedType):
            continue
        g = T.as_tensor_variable(_of_numbers(whole, known))
        if g.ndim != x.ndim:
            raise user_error(TypeError, f"the known gradient of {label(x)} must have {x.ndim} axes, not {g.ndim}")
        seeds.append((x, T.fill(x, like_gradient_of(g, x))))  # which checks its shape
    return seeds


@filter_traceback
def grad(
    cost: Variable | None,
    wrt: Any,
    consider_constant: Any = None,
    disconnected_inputs: str = "raise",
    add_names: bool = True,
    known_grads: Mapping[Variable, Any] | None = None,
    return_disconnected: str = "zero",
    null_gradients: str = "raise",
) -> Any:
    """The gradient of a scalar `cost` for a variable, or for each in a list or tuple.

    Nothing flows through `consider_constant`. `known_grads` gives gradients to start from, beside
    or instead of the cost. For a variable that the cost does not depend on, `disconnected_inputs`
    is 'raise', 'warn' or 'ignore', and `return_disconnected` is 'zero', 'None' or 'Disconnected'.
    """
    options = {
        "disconnected_inputs": (disconnected_inputs, ("raise", "warn", "ignore")),
        "return_disconnected": (str(return_disconnected).lower(), ("zero", "none", "disconnected")),
        "null_gradients": (null_gradients, ("raise", "return")),
    }
    for name, (value, choices) in options.items():
        if value not in choices:
            raise user_error(ValueError, f"{name} must be one of {', '.join(choices)}, not {value!r}")
    targets = _one_or_many(wrt)
    wanted, fixed = _variables(targets, "wrt"), _variables(consider_constant, "consider_constant")
    seeds = _seeds(cost, known_grads or {})

    # No stability rule may skip over an intermediate in `wrt`. That need not cost the others their stability.
    found: dict[Variable, Variable] = {}
    for group in ([x for x in wanted if x.op is None], [x for x in wanted if x.op is not None]):
        if null_gradients == "return":
            found |= {x: g for x in group for g in _or_null(seeds, x, fixed).values()}
        elif group:
            found |= _gradients(seeds, group, fixed)

    gradients = []
    for x, target in zip(wanted, targets):
        g = found.get(x)
        if g is None:
            problem = f"the cost does not depend on the value of {label(x)}"
            _disconnected(problem, "disconnected_inputs", disconnected_inputs, x)
            g = _stand_in(x, str(return_disconnected).lower())
        if isinstance(g, Variable) and not isinstance(g.type, NullType):
            g = mentioning(g, itertools.chain(*seeds))
            if add_names and cost is not None and None not in (cost.name, x.name):
                g.name = f"(d{cost.name}/d{x.name})"
        gradients.append(target.as_gradient(g) if isinstance(target, Compound) and isinstance(g, Variable) else g)
    return _in_form_of(wrt, gradients)


def _disconnected(problem: str, option: str, action: str, x: Variable) -> None:
    message = f"{problem}; {option}='ignore' gives zeros"
    if action == "warn":
        warnings.warn(message, stacklevel=4)
    elif action != "ignore":
        raise user_error(DisconnectedInputError, message, x.origin)


def _stand_in(x: Variable, kind: str) -> Any:
    if kind == "zero":
        return T.zeros_like(x, _gradient_dtype(x))
    return None if kind == "none" else disconnected_type


def _paired(variables: Sequence[Variable], points: Any, what: str) -> list[tuple[Variable, Variable]]:
    given = [T.as_tensor_variable(v) for v in (points if isinstance(points, list | tuple) else [points])]
    if len(given) != len(variables):
        raise user_error(ValueError, f"eval_points has {len(given)} entries, but {what} has {len(variables)}")
    for x, v in zip(variables, given):
        if v.ndim != x.ndim:
            raise user_error(ValueError, f"the evaluation point for {label(x)} must have {x.ndim} axes, not {v.ndim}")
    return list(zip(variables, given))


def _summed(pairs: Iterable[tuple[Variable, Variable]]) -> dict[Variable, Variable]:
    totals: dict[Variable, Variable] = {}
    for x, g in pairs:
        totals[x] = totals[x] + g if x in totals else g
    return totals


def _any_gradient_of(y: Variable) -> Variable:
    return y.type.clone(_gradient_dtype(y)).placeholder()


@filter_traceback
def Lop(f: Any, wrt: Any, eval_points: Any, consider_constant: Any = None, disconnected_inputs: str = "raise") -> Any:
    """`eval_points` times the Jacobian of `f`, for each variable in `wrt`."""
    outputs, points = _one_or_many(f), eval_points if isinstance(eval_points, list | tuple) else [eval_points]
    points = [_of_numbers(y, g) for y, g in itertools.zip_longest(outputs[: len(points)], points)]
    known = _summed(_paired(_variables(outputs, "f"), points, "f"))
    return grad(None, wrt, consider_constant, disconnected_inputs, known_grads=known)


class _NotDifferentiable(NullTypeGradError, ValueError):
    """Theano's `Rop` raises a ValueError."""


@filter_traceback
def Rop(
    f: Any, wrt: Any, eval_points: Any, disconnected_outputs: str = "raise", return_disconnected: str = "zero"
) -> Any:
    """The Jacobian of each variable in `f` times `eval_points`: how it changes as `wrt` moves that way.

    `Lop` is linear in its vector, so differentiating it in that vector transposes it.
    """
    outputs, pairs = _variables(f, "f"), _paired(_variables(wrt, "wrt"), eval_points, "wrt")
    probes = [_any_gradient_of(y) for y in outputs]
    try:
        pulled = Lop(outputs, [x for x, _ in pairs], probes, disconnected_inputs="ignore")
    except NullTypeGradError as error:
        raise user_error(_NotDifferentiable, f"Rop needs a gradient: {error}") from None
    known = _summed(zip(pulled, (v for _, v in pairs)))
    pushed = grad(None, probes, None, "ignore", known_grads=known, return_disconnected="None")
    zeros = [_stand_in(y, "zero") for y in outputs]
    connected = iter(replace(list(filter(None, pushed)), dict(zip(probes, zeros))))
    results = []
    for y, change in zip(outputs, pushed):
        if change is None and {x for x, _ in pairs}.isdisjoint(mentioned([y], {})):
            _disconnected(f"{label(y)} does not depend on wrt", "disconnected_outputs", disconnected_outputs, y)
            results.append(_stand_in(y, str(return_disconnected).lower()))
        else:
            found = _stand_in(y, "zero") if change is None else next(connected)
            results.append(mentioning(found, [y, *(v for _, v in pairs)]))
    return _in_form_of(f, results)


@filter_traceback
def jacobian(expression: Variable, wrt: Any, consider_constant: Any = None, disconnected_inputs: str = "raise") -> Any:
    """The derivative of each element of `expression`. Its axes come first, and then those of `wrt`."""
    if not isinstance(expression, Variable):
        raise user_error(TypeError, f"jacobian takes one symbolic variable, not a {type(expression).__name__}")
    if not expression.ndim:
        return grad(expression, wrt, consider_constant, disconnected_inputs)
    probe, size, shape = _any_gradient_of(expression), count(expression), extents(expression)
    rows = Lop(expression, _variables(wrt, "wrt"), probe, consider_constant, disconnected_inputs)
    basis = T.eq(T.shape_padright(Iota()(size), expression.ndim), Iota()(size).reshape(shape))
    stacks = vectorize(rows, {probe: T.cast(basis, probe.dtype)})
    return _in_form_of(wrt, [x if expression.ndim == 1 else x.reshape([*shape, *extents(x)[1:]]) for x in stacks])


@filter_traceback
def hessian(cost: Variable, wrt: Any, consider_constant: Any = None, disconnected_inputs: str = "raise") -> Any:
    """The second derivatives of a scalar `cost`, in each variable of `wrt` on its own."""
    wanted = _variables(wrt, "wrt")
    gradients = grad(cost, wanted, consider_constant, disconnected_inputs)
    return _in_form_of(wrt, [jacobian(g, x, consider_constant, "ignore") for g, x in zip(gradients, wanted)])


@filter_traceback
def subgraph_grad(
    wrt: Sequence[Variable],
    end: Sequence[Variable],
    start: Mapping[Variable, Any] | None = None,
    cost: Variable | None = None,
    details: bool = False,
) -> tuple[Any, ...]:
    """The gradients of `wrt` and of `end`, where the flow stops, from a `cost` and the gradients in `start`.

    With `details`, the share of `start` and that of `cost` follow, each for `wrt` and then `end`.
    """
    if cost is None and start is None:
        raise user_error(ValueError, "subgraph_grad needs a cost or start")
    wanted = [*wrt, *end]
    of_start = None if start is None else grad(None, wanted, end, "ignore", known_grads=start)
    of_cost = None if cost is None else grad(cost, wanted, end, "ignore")
    totals = [T.add(*parts) for parts in zip(*filter(None, [of_start, of_cost]))]
    gradients = totals[: len(wrt)], totals[len(wrt) :]
    return (*gradients, of_start, of_cost) if details else gradients

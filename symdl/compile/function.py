"""`function`, which compiles a graph."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

from symdl import hooks
from symdl.analysis.stand_ins import as_replacement
from symdl.codegen.cpu.target import Cpu
from symdl.codegen.cpu.toolchain import CompilerError
from symdl.codegen.target import Target
from symdl.compile.assembly import build_computation
from symdl.compile.base import Function, Returns
from symdl.compile.compounds import CompoundFunction
from symdl.compile.interpreted import InterpretedFunction
from symdl.compile.native import native_function_class
from symdl.compile.targets import target_named
from symdl.compile.wrapping import Engine
from symdl.configuration import config
from symdl.errors import filter_traceback, user_error
from symdl.graph.compound import Compound, as_stored, flatten
from symdl.lowering.computation import In, Out
from symdl.lowering.modes import Mode, get_mode


@cache
def _fastest_class(compiler: str) -> type[Function]:
    try:
        return native_function_class(compiler)
    except CompilerError as error:
        warnings.warn(f"symdl is running on its slow NumPy interpreter: {error}", RuntimeWarning, stacklevel=7)
        return InterpretedFunction


def _function_class(mode: Mode, target: Target) -> type[Function]:
    if mode.name == "FAST_COMPILE":
        return InterpretedFunction
    if isinstance(target, Cpu):
        return _fastest_class(config.cc)
    from symdl.compile.gpu import GpuFunction

    return GpuFunction


def _engine(mode: Mode, target: Target, profile: Any) -> Engine:
    engine = mode.engine(partial(_function_class, mode, target))
    if config.profile if profile is None else profile:
        engine = partial(hooks.profiled, profile, engine)
    return engine


def _parameter(given: Any, allow_downcast: bool | None) -> In:
    spec = given if isinstance(given, In) else In(given)
    name = spec.name if spec.name is not None or not spec.autoname else getattr(spec.variable, "name", None)
    return replace(
        spec, name=name, allow_downcast=allow_downcast if spec.allow_downcast is None else spec.allow_downcast
    )


def _results_and_form(outputs: Any) -> tuple[list[Any], Returns]:
    if isinstance(outputs, Mapping):
        return list(outputs.values()), Returns(keys=tuple(outputs))
    if outputs is None or isinstance(outputs, list | tuple):
        return list(outputs or ()), Returns()
    return [outputs], Returns(single=True)


@filter_traceback
def function(
    inputs: Any,
    outputs: Any = None,
    mode: Any = None,
    updates: Any = None,
    givens: Any = None,
    no_default_updates: Any = False,
    accept_inplace: bool = False,
    name: str | None = None,
    rebuild_strict: bool = True,
    allow_input_downcast: bool | None = None,
    profile: Any = None,
    on_unused_input: str | None = None,
    device: str | None = None,
) -> Function:
    """A callable that computes `outputs` from `inputs`, and then applies all `updates` at once.

    `outputs` is a variable, a list or a dict, and the results have the same form. `givens` replace
    variables of the graph. The mode 'FAST_RUN' compiles on the first call; 'FAST_COMPILE' interprets,
    always on the CPU. `device` is 'cpu', 'cuda' or 'cuda<number>'. These and `profile` default to `config`.
    """
    if not isinstance(inputs, list | tuple):
        raise user_error(TypeError, "the inputs must be in a list, even if there is only one")
    if on_unused_input not in (None, "raise", "warn", "ignore"):
        raise user_error(ValueError, f"on_unused_input must be 'raise', 'warn' or 'ignore', not {on_unused_input!r}")
    mode, target = get_mode(mode), target_named(device)
    parameters = [_parameter(given, allow_input_downcast) for given in inputs]
    listed, returns = _results_and_form(outputs)
    results = [as_stored(item.variable if isinstance(item, Out) else item) for item in listed]
    results += [as_replacement(spec.variable, spec.update, "update") for spec in parameters if spec.update is not None]
    variables, (tensors, rebuild) = [spec.variable for spec in parameters], flatten(results)
    on_unused_input = on_unused_input or config.on_unused_input
    computation = build_computation(
        variables, tensors, updates, givens, no_default_updates or False, on_unused_input, mode
    )
    on_device = frozenset(n for n, item in enumerate(listed) if isinstance(item, Out) and item.on_device)
    if any(isinstance(results[n], Compound) for n in on_device):
        raise user_error(TypeError, "only a tensor can be left on the device")
    engine = _engine(mode, target, profile)
    if any(isinstance(x, Compound) for x in [*variables, *results]):
        engine = partial(CompoundFunction, engine)
    return engine(computation, parameters, replace(returns, on_device=on_device, rebuild=rebuild), target, name)

"""A callable function: how arguments are matched and checked, and how results are returned."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from symdl import hooks
from symdl.analysis.stand_ins import tensor_pairs
from symdl.codegen.cache import KernelCache
from symdl.codegen.target import Target
from symdl.compile.targets import is_present
from symdl.control.runnable import as_written
from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.graph.compound import Rebuild, flatten
from symdl.graph.owners import FunctionGraph
from symdl.graph.shared_variables import SharedVariable
from symdl.interpreter.evaluation import failure
from symdl.locks import IMPORTING, new_lock
from symdl.lowering.computation import Computation, In, Out
from symdl.lowering.variants import Variant, generic
from symdl.lowering.watching import Instrument, Stopwatch

if TYPE_CHECKING:
    from symdl.inspecting.modes.profiling import ProfileStats
    from symdl.lowering.generate import Generated


@dataclass(frozen=True)
class Returns:
    """The form of a function's results: one array, a list, or a dict with these keys."""

    single: bool = False
    keys: tuple[Any, ...] | None = None
    on_device: frozenset[int] = frozenset()
    rebuild: Rebuild = list  # from the computation's outputs to the results and kept values, which may be compound


class Function:
    """What `function` returns. Inputs with an update come last among the computation's outputs."""

    _run: Any
    profile: ProfileStats | None = None
    trust_input = False  # may be set, but arguments are checked regardless

    def __init__(
        self, computation: Computation, parameters: Sequence[In], returns: Returns, target: Target, name: str | None
    ) -> None:
        self.computation, self.name = computation, name
        self._parameters, self._returns, self._target = parameters, returns, target
        self._stateful = [n for n, spec in enumerate(parameters) if spec.update is not None]
        self._keeping_state = new_lock()
        self._single = returns.single and not self._stateful
        self._direct = returns.keys is None and not self._stateful  # whether results need no more work
        self._defaults = {
            n: self._convert(n, spec.value).copy() for n, spec in enumerate(parameters) if spec.value is not None
        }
        self._variants: dict[Variant, str] = {}  # with their source
        self._prepare()

    def _prepare(self) -> None:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<symdl function {self.name or ''}({', '.join(map(str, self.computation.inputs))})>"

    def _repr_svg_(self) -> str | None:
        return hooks.notebook_svg(self)

    def _subject(self, position: int) -> str:
        name = self._parameters[position].name
        return f"argument {position}" + (f" ({str(name)[:60]!r})" if name else "")

    @filter_traceback
    def _convert(self, position: int, value: Any) -> np.ndarray:
        spec = self._parameters[position]
        array = spec.variable.type.filter(value, spec.strict, spec.allow_downcast, self._subject(position))
        return np.require(array, requirements=["C", "A"])

    def _position(self, key: Any) -> int:
        found = [n for n, spec in enumerate(self._parameters) if key in (n, spec.name, spec.variable)]
        if len(found) != 1:
            raise user_error(TypeError, f"this function has {'several inputs' if found else 'no input'} named {key!r}")
        return found[0]

    def _bind(self, args: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
        count = len(self._parameters)
        if len(args) > count:
            raise user_error(TypeError, f"this function takes {count} arguments, but was given {len(args)}")
        given = dict(enumerate(args))
        for key, value in keywords.items():
            if (position := self._position(key)) in given:
                raise user_error(TypeError, f"{self._subject(position)} was given twice")
            given[position] = value
        given = self._defaults | given
        if len(given) < count:
            raise user_error(TypeError, f"{self._subject(min(set(range(count)) - given.keys()))} is missing")
        return [given[position] for position in range(count)]

    @filter_traceback
    def _call_slowly(self, /, *args: Any, **keywords: Any) -> Any:
        if self._direct:
            return self._run(*self._bind(args, keywords))
        with self._keeping_state:
            results = self._run(*self._bind(args, keywords))
            for position in reversed(self._stateful):
                self._defaults[position] = results.pop()
        return self._in_form(results)

    def _in_form(self, results: list[Any]) -> Any:
        if self._returns.keys is not None:
            return dict(zip(self._returns.keys, results))
        return results[0] if self._returns.single else results

    __call__ = _call_slowly

    @filter_traceback
    def __getitem__(self, key: Any) -> Any:
        """The default or kept value of an input, given its position, name or variable."""
        return self._defaults.get(self._position(key))

    @filter_traceback
    def __setitem__(self, key: Any, value: Any) -> None:
        self._defaults[self._position(key)] = self._convert(self._position(key), value).copy()

    def get_shared(self) -> list[SharedVariable]:
        """The shared variables that it reads or updates."""
        return list(self.computation.shared)

    @cached_property
    def maker(self) -> SimpleNamespace:
        """Its `fgraph` is the optimized graph. Shared variables follow the inputs, and their updates the outputs."""
        computation = self.computation
        graph = FunctionGraph(computation.leaves, as_written(computation.as_run.roots))
        return SimpleNamespace(fgraph=graph, inputs=list(self._parameters), mode=computation.mode)

    def _as_given(self, outputs: Sequence[Variable]) -> tuple[list[Any], list[Any], dict[int, Any]]:
        """Its inputs, its results and the next values of its inputs, from some form of the computation's outputs."""
        _, rebuild_inputs = flatten([spec.variable for spec in self._parameters])
        values = self._returns.rebuild(outputs)
        count = len(values) - len(self._stateful)
        return rebuild_inputs(self.computation.inputs), values[:count], dict(zip(self._stateful, values[count:]))

    def _arguments(self, keeps_updates: bool = True) -> dict[str, Any]:
        """What `function` needs to make this one again, as it now stands."""
        computation, returns = self.computation, self._returns
        inputs, results, kept = self._as_given(computation.outputs)
        outputs = [Out(y, on_device=n in returns.on_device) for n, y in enumerate(results)]
        return {
            "inputs": [
                replace(spec, variable=x, value=self._defaults.get(n), update=kept.get(n) if keeps_updates else None)
                for n, (spec, x) in enumerate(zip(self._parameters, inputs))
            ],
            "outputs": self._in_form(outputs),
            "updates": dict(computation.updates) if keeps_updates else {},
            "mode": computation.mode.pinned_to(computation.optimizer),
            "device": self._target.device,
            "name": self.name,
        }

    @filter_traceback
    def copy(
        self,
        share_memory: bool = False,
        swap: Mapping[SharedVariable, SharedVariable] | None = None,
        delete_updates: bool = False,
        name: str | None = None,
        profile: Any = None,
    ) -> Function:
        """A function on the same shared variables, but for those in `swap`, with its own values for `In`.

        `share_memory` changes nothing: a function keeps no intermediate results.
        """
        arguments = self._arguments(not delete_updates)
        swap = dict(tensor_pairs(swap, "swap"))
        for old, new in swap.items():
            if old not in self.computation.shared:
                raise user_error(ValueError, f"{old} is not a shared variable of this function")
            if not isinstance(new, SharedVariable) or new.type != old.type:
                raise user_error(TypeError, f"{old} can be swapped only for a shared variable of its type, {old.type}")
        updates = [(swap.get(x, x), value) for x, value in arguments["updates"].items()]
        return _remade(arguments | {"updates": updates, "givens": swap, "name": name or self.name, "profile": profile})

    def __copy__(self) -> Function:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return hooks.reduced(self)

    def _leaves(self, args: Sequence[Any]) -> dict[Variable, Any]:
        """The value of each input and shared variable, wherever it is."""
        values = [self._convert(n, value) for n, value in enumerate(args)] + [
            x.cell.value for x in self.computation.shared
        ]
        return dict(zip(self.computation.leaves, values))

    def _generate(
        self,
        variant: Variant,
        args: Sequence[Any],
        target: Target,
        instrument: Instrument | None = None,
        stopwatch: Stopwatch | None = None,
        cache: KernelCache | None = None,
    ) -> Generated:
        with IMPORTING:
            from symdl.codegen.building.builder import AlwaysFails
            from symdl.lowering.generate import generate

        try:
            return generate(self.computation, variant, target, instrument, stopwatch, cache)
        except AlwaysFails as doomed:
            check = self.computation.check_with(doomed.status)
            if len(args) < len(self._parameters):
                raise user_error(
                    check.error, "no arguments can pass this operation's checks", check.node.origin
                ) from None
            raise failure(check, self._leaves(args)) from None

    def _innermost(self, args: Sequence[Any]) -> tuple[Function, Sequence[Any]]:
        """The function that does the work, and its arguments."""
        return self, args

    def _variant_for(self, args: Sequence[Any], keywords: dict[str, Any]) -> tuple[Function, Variant, Sequence[Any]]:
        """The function that does the work, the variant that `source` shows, and the example arguments, if any."""
        engine, values = self._innermost(self._bind(args, keywords) if args or keywords else ())
        variants = [replace(variant, is_draft=False) for variant in self._variants]
        if not values:
            return engine, [generic(engine.computation.leaves), *variants][-1], ()
        shapes = tuple(value.shape for value in engine._leaves(values).values())
        return engine, next((v for v in variants if v.extents(shapes) is not None), Variant(shapes)), values

    @filter_traceback
    def source(self, *args: Any, **keywords: Any) -> str:
        """The generated C or CUDA: for example arguments, or else of the newest routine, or else for any extents."""
        engine, variant, values = self._variant_for(args, keywords)
        return self._variants.get(variant) or engine._generate(variant, values, engine._target).routine.source

    @filter_traceback
    def export(
        self, folder: Any, *args: Any, name: str | None = None, simd: str = "portable", threads: int = 1
    ) -> None:
        """Writes a header, a C file and the weights. They take any shapes, and are fastest on those of `source`."""
        from symdl.compile.export import export

        export(self, folder, args, name, simd, threads)


def _remade(arguments: dict[str, Any]) -> Function:
    from symdl.compile.function import function  # which makes subclasses of Function

    return function(**arguments, no_default_updates=True, on_unused_input="ignore")


def loaded_function(arguments: dict[str, Any]) -> Function:
    """A function that was saved on a GPU which is not here runs wherever new functions do."""
    if not is_present(arguments["device"]):
        arguments = arguments | {"device": None}
    return _remade(arguments)

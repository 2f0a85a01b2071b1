"""Functions whose arguments or results are made of several tensors, as sparse matrices are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from symdl.analysis.stand_ins import as_pairs
from symdl.compile.assembly import report_unused_input
from symdl.compile.base import Function, Returns
from symdl.compile.wrapping import Wrapper
from symdl.errors import filter_traceback
from symdl.graph import toposort
from symdl.graph.compound import Compound
from symdl.lowering.computation import Computation, In


def _parts(x: Any) -> Sequence[Any]:
    return x.parts if isinstance(x, Compound) else [x]


def _flattened(groups: Sequence[Sequence[Any]]) -> list[Any]:
    """The first of each group keeps its group's position, for messages and options. The others follow."""
    return [group[0] for group in groups] + [part for group in groups for part in group[1:]]


def grouped(flat: Sequence[Any], values: Sequence[Any]) -> list[list[Any]]:
    """Something about each of the tensors of `values`, in a list for each value."""
    others = iter(flat[len(values) :])
    return [[first, *(next(others) for _ in _parts(x)[1:])] for first, x in zip(flat, values)]


def tensors_of(values: Sequence[Any]) -> list[Any]:
    return _flattened([_parts(x) for x in values])


def _like(values: Sequence[Any], tensors: Sequence[Any]) -> list[Any]:
    """The inverse of `tensors_of`, for stand-ins of the tensors of `values`."""
    groups = grouped(tensors, values)
    return [x.with_parts(own) if isinstance(x, Compound) else own[0] for x, own in zip(values, groups)]


def tensor_pairs(given: Any, what: str) -> Iterator[tuple[Any, Any]]:
    """Updates or givens, with a pair for each part."""
    for old, new in as_pairs(given, what):
        yield from zip(old.parts, old.parts_of(new, f"value in {what}")) if isinstance(old, Compound) else [(old, new)]


def report_unused(computation: Computation, inputs: Sequence[Any], action: str) -> None:
    """An input is used if any of its parts is."""
    used = set(toposort(computation.roots))
    for position, parts in enumerate(grouped(computation.inputs, inputs)):
        if used.isdisjoint(parts) and action != "ignore":
            report_unused_input(position, str(inputs[position]), action)


@dataclass(frozen=True)
class CompoundReturns(Returns):
    """With the symbolic `results`, kept ones included."""

    results: Sequence[Any] = ()


class CompoundFunction(Wrapper):
    """Takes its arguments apart for a function of tensors, and puts the results together."""

    _returns: CompoundReturns

    def _inner_parameters(self) -> list[In]:
        specs = [
            [In(part, spec.name) for part in spec.variable.parts] if isinstance(spec.variable, Compound) else [spec]
            for spec in super()._inner_parameters()
        ]
        return _flattened(specs)

    @filter_traceback
    def _convert(self, position: int, value: Any) -> Any:
        spec = self._parameters[position]
        return spec.variable.type.filter(value, spec.strict, spec.allow_downcast, self._subject(position))

    def _inner_arguments(self, args: Sequence[Any]) -> list[Any]:
        groups = [
            spec.variable.type.take_apart(value, spec.strict, spec.allow_downcast, self._subject(position))
            if isinstance(spec.variable, Compound)
            else [value]
            for position, (spec, value) in enumerate(zip(self._parameters, args))
        ]
        return _flattened(groups)

    def _results(self, args: Sequence[Any]) -> list[Any]:
        symbolic = self._returns.results
        groups = grouped(self._inner(*self._inner_arguments(args)), symbolic)
        return [x.type.put_together(own) if isinstance(x, Compound) else own[0] for x, own in zip(symbolic, groups)]

    def _arguments(self, keeps_updates: bool = True) -> dict[str, Any]:
        inputs = _like([spec.variable for spec in self._parameters], self.computation.inputs)
        whole = object.__new__(Function)  # this function, as if graphs could hold compounds
        vars(whole).update(vars(self))
        outputs = _like(self._returns.results, self.computation.outputs)
        whole.computation = replace(self.computation, inputs=inputs, outputs=outputs)
        return whole._arguments(keeps_updates)

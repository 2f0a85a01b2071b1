"""Functions whose arguments or results are made of several tensors, as sparse matrices are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symdl.compile.wrapping import Wrapper
from symdl.errors import filter_traceback
from symdl.graph.compound import Compound, tensors_in
from symdl.lowering.computation import In


class CompoundFunction(Wrapper):
    """Takes its arguments apart for a function of tensors, and puts the results together."""

    def _inner_parameters(self) -> list[In]:
        specs: list[Any] = super()._inner_parameters()
        for position, spec in enumerate(specs):
            if isinstance(x := spec.variable, Compound):
                specs[position] = Compound(x.type, [In(part, spec.name) for part in x.parts])
        return tensors_in(specs)

    @filter_traceback
    def _convert(self, position: int, value: Any) -> Any:
        spec = self._parameters[position]
        return spec.variable.type.filter(value, spec.strict, spec.allow_downcast, self._subject(position))

    def _inner_arguments(self, args: Sequence[Any]) -> list[Any]:
        values = list(args)
        for position, (spec, value) in enumerate(zip(self._parameters, args)):
            if isinstance(x := spec.variable, Compound):
                arrays = x.type.take_apart(value, spec.strict, spec.allow_downcast, self._subject(position))
                values[position] = Compound(x.type, arrays)
        return tensors_in(values)

    def _results(self, args: Sequence[Any]) -> list[Any]:
        return self._returns.rebuild(self._inner(*self._inner_arguments(args)))

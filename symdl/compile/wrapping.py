"""Functions that do their work through another function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from symdl.codegen.target import Target
from symdl.compile.base import Function, Returns
from symdl.lowering.computation import Computation, In

Engine = Callable[[Computation, Sequence[In], Returns, Target, str | None], Function]


class Wrapper(Function):
    """It matches arguments and shapes results. The function inside takes and gives plain lists of tensors."""

    def __init__(self, engine: Engine, *arguments: Any) -> None:
        self._engine = engine
        super().__init__(*arguments)

    def _inner_parameters(self) -> list[In]:
        return [replace(spec, value=None, update=None) for spec in self._parameters]

    def _inner_arguments(self, args: Sequence[Any]) -> Sequence[Any]:
        return args

    def _prepare(self) -> None:
        returns = Returns(on_device=self._returns.on_device)
        self._inner = self._engine(self.computation, self._inner_parameters(), returns, self._target, self.name)
        self._variants, self.profile = self._inner._variants, self._inner.profile

    def _innermost(self, args: Sequence[Any]) -> tuple[Function, Sequence[Any]]:
        return self._inner._innermost(self._inner_arguments(args))

    def _results(self, args: Sequence[Any]) -> list[Any]:
        raise NotImplementedError

    def _run(self, *args: Any) -> Any:
        results = self._results(args)
        return results[0] if self._single else results

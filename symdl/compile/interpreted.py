"""A function that runs on the NumPy interpreter."""

from __future__ import annotations

from itertools import repeat
from typing import Any

import numpy as np

from symdl.compile.base import Function
from symdl.graph import Variable
from symdl.graph.shared_variables import before_writing, holding, set_together
from symdl.interpreter.evaluation import Interpreter


class InterpretedFunction(Function):
    def _prepare(self) -> None:
        graph = self.computation.as_run
        self._interpreter = Interpreter(graph.plain_roots, graph.checks, graph.conditions)

    def _compute(self, leaves: dict[Variable, Any]) -> list[np.ndarray]:
        return self._interpreter(leaves)

    def _run(self, *args: Any) -> Any:
        computation = self.computation
        with holding(x.cell for x in computation.shared):
            for x in computation.shared:
                x.cell.on_host()
            results = [np.array(value, order="C") for value in self._compute(self._leaves(args))]
            cells = [target.cell for target in computation.updates]
            before_writing(cells)
            set_together(cells, array=results[len(computation.outputs) :], lent=repeat(None))
        return results[0] if self._single else results[: len(computation.outputs)]

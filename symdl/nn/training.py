"""The functions behind a compiled model: the training step, the measures of a batch, and the parts of `fit`."""

from __future__ import annotations

import inspect
import itertools
import math
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from symdl import distributed
from symdl import tensor as T
from symdl.compile.function import function
from symdl.configuration import config
from symdl.control.scans import OrderedUpdates
from symdl.errors import user_error
from symdl.graph import Variable
from symdl.graph.shared_variables import read_together, write_together
from symdl.nn.holdings import Holdings
from symdl.nn.layer import Context
from symdl.nn.optimizers import used_only_by
from symdl.nn.progress import Progress
from symdl.nn.random_keys import keys_behind
from symdl.nn.tracing import calling, new_trace
from symdl.sharing import shared

if TYPE_CHECKING:
    from symdl.nn.sequential import Sequential

_MOST_BYTES_TO_COPY = 1 << 28
_JUMP = 0x9E3779B97F4A7C15F39CC0605CEDC835  # that of PCG64.jumped, which itself takes as long as dozens of small steps

Measures = Mapping[str, Callable[..., Variable]]  # the loss, and then the metrics


def declared(data: np.ndarray, name: str) -> Variable:
    return T.TensorType(data.dtype, [False] * data.ndim).placeholder(name)


def traced(model: Sequential, x: Variable, context: Context) -> tuple[Variable, Variable | None]:
    """The predictions and their mask."""
    with calling(new_trace(model)):
        return model.apply(x, context), model.mask_after(x, None)


def undeclared_keys(model: Sequential, outputs: Sequence[Variable]) -> list[Any]:
    own = set(Holdings(model).declared().values())
    return [key for key in keys_behind(outputs) if key not in own]


class OptimizerUpdates:
    """In terms of placeholders for the `gradients`, so that the optimizer's state outlives any one function.

    Frozen weights are among them, so that freezing changes neither the others' state nor its keys in a checkpoint.
    """

    def __init__(self, gradients: dict[Any, Variable], make: Callable[[], Any]) -> None:
        self.gradients = gradients
        self.missed = shared(np.zeros(len(gradients), "int64"), "missed")  # by each weight, as it was frozen
        for n, gradient in enumerate(gradients.values()):
            gradient.tag.missed = T.cast(self.missed[n], "float64")
        self.updates = OrderedUpdates(make())

    def lagging(self, parameters: Sequence[Any]) -> frozenset[Any]:
        """Those that have missed steps."""
        return frozenset(itertools.compress(self.gradients, self.missed.get_value())) & set(parameters)

    def applied(self, gradients: Mapping[Any, Variable]) -> tuple[OrderedUpdates, dict[Variable, Variable]]:
        """The updates and givens of a step. Weights that have no gradient are frozen, and so is their state."""
        frozen, lagging = self.gradients.keys() - gradients.keys(), self.lagging(list(gradients))
        idle = used_only_by(frozen, gradients, self.updates)
        updates = OrderedUpdates({x: new for x, new in self.updates.items() if x not in idle})
        if frozen:
            updates[self.missed] = self.missed + np.array([p in frozen for p in self.gradients], "int64")
        givens: dict[Variable, Variable] = {}
        zero = T.constant(0, dtype="float64")
        for p, placeholder in self.gradients.items():
            givens[placeholder] = T.zeros_like(p) if p in frozen else T.cast(gradients[p], p.dtype)
            if p not in lagging:  # so that these share their corrections
                givens[placeholder.tag.missed] = zero
        return updates, givens


def measured(model: Sequential, x: Variable, y: Variable, context: Context) -> list[Variable]:
    """For each measure in turn, its sum within each example and how many terms that has. Padding does not count.

    A number of terms that is the same for all examples is a scalar.
    """
    (predictions, mask), found = traced(model, x, context), []
    for name, measure in model.measures.items():
        options = {"mask": mask} if "mask" in inspect.signature(measure).parameters else {}
        values = T.as_tensor_variable(measure(predictions, y, **options))
        if not values.ndim:
            raise user_error(TypeError, f"the {name} must give a value for each example, not their mean")
        values = values if values.dtype in T.float_dtypes else T.cast(values, config.floatX)
        within = range(1, values.ndim)
        if mask is None or values.ndim < mask.ndim:
            count = T.cast(math.prod(values.shape[axis] for axis in within), values.dtype)
            found += [values.sum(within), count]
        else:
            counts = T.shape_padright(mask, values.ndim - mask.ndim)
            found += [T.switch(counts, terms, 0).sum(within) for terms in (values, T.ones_like(values))]
    return found


class Trainer:
    """The training step for one kind of data. A call names its rows, and the data and the totals stay on the device.

    In a job of several processes each takes its part of the rows, and the gradients travel in one buffer.
    """

    def __init__(self, model: Sequential, data: list[np.ndarray], is_parallel: bool) -> None:
        self._data = [shared(x[:0], name) for x, name in zip(data, ("x", "y"))]
        self._zeros = np.zeros(2 * len(model.measures))
        self._totals = shared(self._zeros, "totals")
        rows = own = T.TensorType("int64", [False]).placeholder("rows")
        share = None
        if is_parallel:
            rank, size, count = distributed.rank(), distributed.size(), rows.shape[0]
            share = count * rank // size, count
            own = rows[share[0] : count * (rank + 1) // size]
        context = Context(training=True, share=share, draws=itertools.count())
        x, y = (whole[own] for whole in self._data)
        sums = [
            each.sum() if each.ndim else each * T.cast(x.shape[0], each.dtype)
            for each in measured(model, x, y, context)
        ]
        self.parameters = parameters = model.parameters
        self.keys = undeclared_keys(model, sums)
        if is_parallel:
            gradients = T.grad(sums[0], parameters, disconnected_inputs="ignore")
            everyones = distributed.all_reduce([*sums, *gradients])
            sums, gradients = everyones[: len(sums)], [g / T.maximum(everyones[1], 1) for g in everyones[len(sums) :]]
        else:
            gradients = T.grad(sums[0] / T.maximum(sums[1], 1), parameters, disconnected_inputs="ignore")
        updates, givens = model.optimizer_updates().applied(dict(zip(parameters, gradients)))
        updates = updates + {self._totals: self._totals + T.stack([T.cast(more, "float64") for more in sums])}
        self.step = function([rows], updates=updates, givens=givens, name=f"{model.name}.fit")

    def changed_among(self, variables: Sequence[Any]) -> list[Any]:
        """Those that a step may leave not finite."""
        return [x for x in variables if x in self.step.computation.updates and x.dtype in T.float_dtypes]

    @contextmanager
    def holding(self, data: list[np.ndarray], steps: int) -> Iterator[None]:
        # Borrowed arrays cost each step half a microsecond, in which about 1,000 bytes can be copied.
        borrow = sum(array.nbytes for array in data) > min(1000 * steps, _MOST_BYTES_TO_COPY)
        try:
            for variable, array in zip(self._data, data):
                variable.set_value(array, borrow=borrow)
            yield
        finally:
            for variable, array in zip(self._data, data):
                variable.set_value(array[:0])

    def run_epoch(self, order: np.ndarray, size: int, progress: Progress) -> list[float]:
        """Returns the mean of each measure. A step may take a microsecond, so none runs a line of Python."""
        self._totals.set_value(self._zeros)
        count, rest = divmod(len(order), size)
        batches = order[: count * size].reshape(count, size)
        while len(batches):
            burst, batches = batches[: progress.steps_to_go], batches[progress.steps_to_go :]
            deque(map(self.step, burst), maxlen=0)
            progress.advance(len(burst), self.means)
        if rest:
            self.step(order[-rest:])
            progress.advance(1, self.means)
        return self.means()

    def means(self) -> list[float]:
        return means_of(self._totals.get_value().tolist())


def shuffles(count: int, seed: int, epoch: int) -> Iterator[np.ndarray]:
    """The order of the rows in each epoch from this one on. It depends only on the seed and the epoch's number."""
    bits = np.random.PCG64(seed)
    generator, start = np.random.Generator(bits), bits.state
    for number in itertools.count(epoch):
        bits.state = start
        bits.advance(number * _JUMP)
        yield generator.permutation(count)


def means_of(totals: Any) -> list[float]:
    return [float(total) / float(count) if count else np.nan for total, count in zip(totals[::2], totals[1::2])]


def in_batches(function: Callable[..., list[np.ndarray]], data: list[np.ndarray], size: int) -> list[np.ndarray]:
    """Joins a function's results for each example. The last batch overlaps the one before, so one routine does all."""
    count, parts = len(data[0]), []
    for start in range(0, max(count, 1), size):
        first = max(min(start, count - size), 0)
        parts.append([rows[start - first :] for rows in function(*(x[first : first + size] for x in data))])
    return [np.concatenate(rows) for rows in zip(*parts)]


def _once(outputs: Any = None, updates: Any = None) -> Any:
    """Runs what is too seldom needed to be worth compiling."""
    return function([], outputs, "FAST_COMPILE", updates, no_default_updates=True)()


def wait_for_all() -> None:
    _once(distributed.all_reduce(np.int64(0)))


def start_alike(state: Sequence[Any], data: Sequence[np.ndarray], *options: Any) -> None:
    """Gives all processes the first one's state, and refuses data or options that are plainly not the same."""
    sample = (array[:: 1 + len(array) // 100].tobytes() for array in data)
    mark = zlib.crc32(b"".join([repr([*options, *(array.shape for array in data)]).encode(), *sample]))
    if _once(distributed.all_reduce(np.array([mark, -mark]), "max")).sum():
        problem = "the processes have different data, batch_size or shuffle"
        raise user_error(ValueError, f"{problem}; give all of them the same, or distributed=False")
    _once(updates=list(zip(state, distributed.broadcast(state))))


class EarlyStopping:
    def __init__(self, model: Sequential, patience: float) -> None:
        self.model, self.patience, self.waited, self.lowest = model, patience, 0, math.inf
        self.best: dict[Any, np.ndarray] = {}

    def is_due(self, loss: float, is_parallel: bool) -> bool:
        if self.patience == math.inf:
            return False
        if is_parallel:  # unlike machines may round a validation loss apart, and all must stop together
            loss = float(_once(distributed.broadcast(np.float64(loss))))
        self.waited += 1
        if loss < self.lowest:
            self.lowest, self.waited = loss, 0
            state = list(self.model.state().values())
            self.best = dict(zip(state, read_together(state)))
        return self.waited >= self.patience

    def restore_best(self) -> None:
        if self.best:
            write_together(self.best)

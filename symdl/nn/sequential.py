"""The model: layers in a row, which it trains, evaluates and saves."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Callable, Collection, Iterable
from contextlib import closing, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from symdl import tensor as T
from symdl.codegen.files import sole_writer
from symdl.compile.function import function
from symdl.configuration import config
from symdl.distributed import job
from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.locks import new_lock
from symdl.nn import checkpoints, initializers, losses, optimizers, targets
from symdl.nn.choices import chosen, fraction, positive
from symdl.nn.containers import Chain
from symdl.nn.data import as_examples, converted
from symdl.nn.history import History
from symdl.nn.holdings import Holdings
from symdl.nn.layer import Context, Layer
from symdl.nn.progress import Progress
from symdl.nn.training import (
    EarlyStopping,
    Measures,
    OptimizerUpdates,
    Trainer,
    declared,
    in_batches,
    means_of,
    measured,
    shuffles,
    start_alike,
    traced,
    undeclared_keys,
    wait_for_all,
)
from symdl.sharing import shared

_MAKING_UPDATES = new_lock()  # a thread that saves must find the very state that `fit` uses
_MISSED = "training.missed"


def _divergence(loss: float, watched: list[Any]) -> str | None:
    """No loss has yet seen an epoch's last step, or the running statistics, so what is to be kept is looked at."""
    if not math.isfinite(loss):
        return f"the loss is {loss}"
    spoiled = (x.name or "a shared variable" for x in watched if not np.isfinite(x.get_value()).all())
    return next((f"{name} is not finite" for name in spoiled), None)


class _Compiled:
    """A model's functions, and the layers as they were when those were traced."""

    def __init__(self) -> None:
        self.functions: dict[Any, Any] = {}
        self.holdings: Holdings | None = None
        self.outline: list[Any] = []
        self.dtype: str | None = None  # of the weights

    def note(self, model: Sequential) -> Holdings:
        self.holdings = holdings = Holdings(model)
        self.outline, self.dtype = holdings.outline(), next((x.dtype for x in holdings.weights()), None)
        return holdings

    def __reduce__(self) -> tuple[Any, ...]:
        return _Compiled, ()


class Sequential(Chain):
    """A model, which is also a layer. Without an `input_shape`, it takes that of the first data that it is given."""

    bookkeeping = Chain.bookkeeping | {"measures", "_seed", "_epochs", "_optimizer", "_options", "_updates"}

    @filter_traceback
    def __init__(
        self, layers: Iterable[Layer] = (), input_shape: Any = None, name: str | None = None, trainable: bool = True
    ) -> None:
        self.measures: Measures = {}
        self._seed = shared(initializers.generator.integers(2**62), "seed")  # of the shuffling
        self._epochs = shared(np.int64(0), "epochs")
        self._compiled = _Compiled()
        self._updates: OptimizerUpdates | None = None
        super().__init__(layers, input_shape, name, trainable)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_stored_epochs" in state:  # 0.1.0 pickled it
            self._epochs, self._compiled = vars(self).pop("_stored_epochs"), _Compiled()
            self.epochs = vars(self).pop("epochs")
            if made := state["_updates"]:
                self._updates = OptimizerUpdates(dict(zip(Holdings(self).weights(), made[0])), lambda: made[1])

    @property
    def epochs(self) -> int:
        """Of training since `compile`, counting those of a run that it has loaded."""
        return int(self._epochs.get_value())

    @epochs.setter
    def epochs(self, count: int) -> None:
        self._epochs.set_value(np.array(count, "int64"), borrow=True)

    @property
    def is_run(self) -> bool:  # type: ignore[override]
        return bool(self.measures)

    def holdings(self) -> Holdings:
        """Its layers as they are now. If any have changed, at any depth, it is built again and drops its functions."""
        compiled = self._compiled
        if compiled.holdings is not None and compiled.holdings.root is self and compiled.holdings.is_current():
            return compiled.holdings
        if compiled.holdings is None or Holdings(self).outline() != compiled.outline:
            if self.input_shape is not None:
                self.build(self.input_shape)
            compiled = self._compiled = _Compiled()
        return compiled.note(self)

    @filter_traceback
    def compile(self, optimizer: Any = "adam", loss: Any = None, metrics: Iterable[Any] = (), **options: Any) -> None:
        """Each is a name or a function. The `options` are the optimizer's, such as `learning_rate`. It starts anew."""
        if loss is None:
            raise user_error(TypeError, "compile needs a loss, such as 'cross_entropy' or 'quadratic'")
        measures = {"loss": chosen(loss, losses.BY_NAME, "loss")}
        for metric in [metrics] if isinstance(metrics, str) or callable(metrics) else metrics or ():
            name = metric if isinstance(metric, str) else getattr(metric, "__name__", "metric")
            key = f"{name}_{len(measures)}" if name in measures else name
            measures[key] = chosen(metric, losses.METRICS, "metric")
            if measures[key] is losses.accuracy and measures["loss"] is losses.binary_cross_entropy:
                measures[key] = losses.binary_accuracy  # the outputs are no classes to choose among
        self._optimizer = chosen(optimizer, optimizers.BY_NAME, "optimizer")
        self.measures, self._options = measures, options
        self.epochs = 0
        self._compiled, self._updates = _Compiled(), None
        if self.input_shape is not None and self.holdings().weights():
            self.optimizer_updates()  # so that a wrong option fails here

    def optimizer_updates(self) -> OptimizerUpdates:
        """They start anew if it has gained or lost weights."""
        with _MAKING_UPDATES:
            weights = self.holdings().weights()
            if self._updates is None or self._updates.gradients.keys() != set(weights):
                gradients = {p: p.type.placeholder(f"gradient of {p.name}") for p in weights}
                make = partial(self._optimizer, list(gradients.values()), weights, **self._options)
                self._updates = OptimizerUpdates(gradients, make)
            return self._updates

    def _arrays(self, x: Any, *y: Any) -> list[np.ndarray]:
        """Floats become floatX, or the dtype of the weights."""
        data = list(map(as_examples, (x, *y), "xy"))
        if len(data[-1]) != len(data[0]):
            raise user_error(ValueError, f"x has {len(data[0])} examples, but y has {len(data[-1])}")
        given = data[0].shape[1:]
        wanted = self.build(given).input_shape if self.input_shape is None else self.input_shape
        if wanted is None or len(wanted) != len(given) or any(n not in (None, own) for n, own in zip(wanted, given)):
            raise user_error(ValueError, f"{self.name} takes examples of shape {wanted}, but those in x have {given}")
        layers = self.holdings().layers
        dtype = self._compiled.dtype or config.floatX
        x = converted(data[0], dtype, layers)
        if not y:
            return [x]
        if not self.measures:
            raise user_error(RuntimeError, "call compile first, to choose a loss")
        if not len(x):
            raise user_error(ValueError, "x has no examples")
        return [x, self._targets(x, converted(data[1], dtype))]

    def _targets(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        measures, mask = list(self.measures.values()), cache(lambda: self._mask_of_data(x))
        try:
            return targets.checked(y, measures, self.output_shape, mask)
        except ValueError:  # which may be the fault of a `create` that does not give the shape of its output
            return targets.checked(y, measures, self.predict(x[:1]).shape[1:], mask)

    def _mask_of_data(self, x: np.ndarray) -> np.ndarray | None:
        def if_any(x: Variable) -> list[Variable]:
            mask = traced(self, x, Context())[1]
            return [] if mask is None else [T.cast(mask, "bool")]

        return next(iter(self._outputs("mask", [x], 256, if_any)), None)

    def _for(self, purpose: Any, data: list[np.ndarray], make: Callable[[], Any]) -> Any:
        frozen = frozenset(self.holdings().frozen)
        key = purpose, config.device, frozen, *((array.dtype, array.ndim) for array in data)
        if key not in (compiled := self._compiled).functions:
            compiled.functions[key] = make()
            compiled.note(self)  # a `forward` may have set attributes
            self._compiled = compiled
        return compiled.functions[key]

    def _outputs(self, purpose: str, data: list[np.ndarray], size: int, of: Callable[..., Any]) -> list[np.ndarray]:
        def make() -> Any:
            outputs = of(*(inputs := list(map(declared, data, "xy"))))
            compiled = function(inputs, outputs, name=f"{self.name}.{purpose}", on_unused_input="ignore")
            return compiled, undeclared_keys(self, outputs)

        compiled, keys = self._for(purpose, data, make)
        self._random_keys.use(purpose, keys)
        return in_batches(compiled, data, positive(size, "batch_size"))

    @filter_traceback
    def predict(self, x: Any, batch_size: int = 256) -> np.ndarray:
        return self._outputs("predict", self._arrays(x), batch_size, lambda x: [traced(self, x, Context())[0]])[0]

    @filter_traceback
    def evaluate(self, x: Any, y: Any, batch_size: int = 256) -> dict[str, float]:
        """The mean of the loss and of each metric, by name."""
        data = self._arrays(x, y)

        def for_each_example(x: Variable, y: Variable) -> list[Variable]:
            return [T.alloc(each, x.shape[0]) for each in measured(self, x, y, Context())]

        sums = self._outputs("evaluate", data, batch_size, for_each_example)
        return dict(zip(self.measures, means_of([terms.sum(dtype=float) for terms in sums])))

    def _split(self, data: list[np.ndarray], given: Any, held: float) -> tuple[list[np.ndarray], Any]:
        """The data to train on, and the validation data or None."""
        if given is not None and (held or not isinstance(given, tuple | list) or len(given) != 2):
            raise user_error(ValueError, "give either validation_data, as a pair (x, y), or validation_split")
        if not held:
            return data, given and self._arrays(*given)
        if not 0 < (count := len(data[0]) - round(len(data[0]) * held)) < len(data[0]):
            raise user_error(ValueError, f"a split of {held} leaves no example of {len(data[0])} on one side")
        return [array[:count] for array in data], [array[count:] for array in data]

    @filter_traceback
    def fit(
        self,
        x: Any,
        y: Any,
        batch_size: int = 32,
        epochs: int = 1,
        validation_data: Any = None,
        validation_split: float = 0.0,
        shuffle: bool = True,
        patience: int | None = None,
        checkpoint: Any = None,
        verbose: bool = True,
        distributed: bool = True,
    ) -> History:
        """Trains for `epochs` more. `validation_split` holds out that fraction of the rows, from the end.

        With `patience`, it stops once that many epochs have not bettered the loss, on the validation data if there is
        any, and goes back to the best weights. It saves to `checkpoint` after each epoch. Under `mpiexec`, unless it is
        not `distributed`, all processes must be given the same data, and they split each batch.
        """
        data, batch_size, history = self._arrays(x, y), positive(batch_size, "batch_size"), History()
        data, held_out = self._split(data, validation_data, fraction(validation_split, "validation_split"))
        epochs = positive(epochs, "epochs", 0)
        stopping = EarlyStopping(self, math.inf if patience is None else positive(patience, "patience"))
        is_parallel = distributed and job.size() > 1
        is_first = not is_parallel or job.rank() == 0
        saves = checkpoint is not None and is_first
        if saves and (Path(checkpoint).is_dir() or not Path(checkpoint).parent.is_dir()):
            raise user_error(
                ValueError, f"the checkpoint must be a file in a folder that exists, not {str(checkpoint)!r}"
            )
        lagging = self._updates.lagging(self.holdings().parameters()) if self._updates else frozenset()
        trainer = self._for(("fit", is_parallel, lagging), data, lambda: Trainer(self, data, is_parallel))
        self._random_keys.use("fit", trainer.keys)
        if not trainer.parameters:
            warnings.warn(f"no layer of {self.name} is trainable, so its weights stay as they are", stacklevel=3)
        if is_parallel:
            start_alike(self._declared_state(), [*data, *(held_out or ())], batch_size, bool(shuffle))
        watched = [] if checkpoint is None and patience is None else self._watched(trainer)
        count, past, problem = len(data[0]), self.epochs, None
        numbers = range(past + 1, past + epochs + 1)
        orders = shuffles(count, int(self._seed.get_value()), past) if shuffle else itertools.repeat(np.arange(count))
        batches = math.ceil(count / batch_size)
        with (
            sole_writer(Path(checkpoint)) if saves else nullcontext(),
            closing(Progress(self.measures, numbers, batches, verbose and is_first)) as progress,
            trainer.holding(data, epochs * batches),
        ):
            for number, order in zip(numbers, orders):
                means = dict(zip(self.measures, trainer.run_epoch(order, batch_size, progress)))
                self.epochs = number
                if held_out is not None:
                    means |= {f"val_{name}": mean for name, mean in self.evaluate(*held_out).items()}
                progress.shown = means
                for name, mean in means.items():
                    history.setdefault(name, []).append(mean)
                if problem := _divergence(means["loss"], watched):
                    advice = "lower the learning rate, or see where with the mode NanGuardMode"
                    warnings.warn(f"training has stopped, as {problem}; {advice}", stacklevel=3)
                    break
                if saves:
                    self.save(checkpoint)
                if stopping.is_due(means.get("val_loss", means["loss"]), is_parallel):
                    break
        if patience is not None and not math.isfinite(last := history.get("val_loss", [0])[-1]) and not problem:
            outcome = "goes back to its best weights" if stopping.best else "has no best weights to go back to"
            warnings.warn(f"the validation loss is {last}, and the model {outcome}; are the data finite?", stacklevel=3)
        stopping.restore_best()
        if is_parallel and checkpoint is not None:
            wait_for_all()  # or another process might read the file before the first has written it
        return history

    def _training_state(self, left_out: Collection[Any] = ()) -> dict[str, Any]:
        if not self.measures:
            return {}
        known = {*self.holdings().declared().values(), *left_out}
        state = [self._seed, self._epochs, *(x for x in self.optimizer_updates().updates if x not in known)]
        return {f"training.{n}.{(x.name or str(n)).rpartition('.')[2]}": x for n, x in enumerate(state)}

    def _declared_state(self) -> list[Any]:
        return [*self.holdings().declared().values(), *self._training_state().values(), self.optimizer_updates().missed]

    def _watched(self, trainer: Trainer) -> list[Any]:
        """What training must leave finite. A plain shared variable that starts otherwise is meant to."""
        plain = [x for x in trainer.changed_among(list(self.state().values())) if np.isfinite(x.get_value()).all()]
        return list(dict.fromkeys([*trainer.changed_among(self._declared_state()), *plain]))

    def _contents(self) -> checkpoints.Contents:
        self.require_weights()
        self.holdings()
        return checkpoints.contents_of(self)

    @filter_traceback
    def save(self, path: Any) -> None:
        """Writes the weights, and once the model is compiled all that a run needs to go on exactly as it would have."""
        contents = self._contents()
        contents.numbered |= self._training_state()
        if self.measures:
            missed = self.optimizer_updates().missed
            if missed.get_value().any() or self.holdings().frozen:
                contents.numbered[_MISSED] = missed
        checkpoints.write(path, contents)

    @filter_traceback
    def load(self, path: Any, weights_only: bool = False) -> None:
        """Reads what `save` has written. A model that is not compiled reads only the weights."""
        file, contents = checkpoints.read(path), self._contents()
        saved = [key for key in file.arrays if key.startswith("training.")]
        if weights_only or not self.measures:
            for key in saved:
                del file.arrays[key]
        elif saved:
            optimizer = self.optimizer_updates()
            missing = contents.missing_from(file, optimizer.updates)
            contents.numbered |= self._training_state(missing) | {_MISSED: optimizer.missed}
            steps = next((file.arrays[key].max() for key in saved if key.endswith(".step")), 0)
            missed = [steps if p in missing else 0 for p in optimizer.gradients]
            file.arrays.setdefault(_MISSED, np.array(missed, "int64"))
        checkpoints.restore(file, contents)

    @filter_traceback
    def summary(self) -> None:
        """Prints each layer with the shape of its output for one example, and its number of parameters."""
        self.require_weights()
        self.holdings()
        rows, shape = [("layer", "output", "parameters")], self.input_shape or ()
        for layer in (*self.layers, self):
            shape = shape if layer is self else layer.build(shape).output_shape  # it may have other uses
            count = sum(p.get_value().size for p in Holdings(layer).weights())
            rows.append(("in all" if layer is self else repr(layer.name)[1:-1], str(shape), f"{count:,}"))
        names, shapes, counts = (max(map(len, column)) for column in zip(*rows))
        print(*(f"{name:{names}}  {shape:{shapes}}  {count:>{counts}}" for name, shape, count in rows), sep="\n")

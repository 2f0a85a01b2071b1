"""The model: layers in a row, which it trains, evaluates and saves."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

import symdl
from symdl import OrderedUpdates, Variable
from symdl import tensor as T
from symdl.errors import brief, refusal
from symdl.nn import checkpoints, initializers, losses, optimizers
from symdl.nn.choices import chosen, fraction, positive
from symdl.nn.containers import Chain
from symdl.nn.history import History
from symdl.nn.layer import Context, Layer
from symdl.nn.progress import Progress
from symdl.nn.targets import as_targets
from symdl.nn.training import (
    EarlyStopping,
    Measures,
    Trainer,
    declared,
    in_batches,
    means_of,
    measured,
    shuffles,
    start_alike,
    wait_for_all,
)


class Sequential(Chain):
    """A model, which is also a layer. Without an `input_shape`, it takes that of the first data that it is given."""

    @brief
    def __init__(self, layers: Iterable[Layer] = (), input_shape: Any = None, name: str | None = None) -> None:
        self.measures: Measures = {}
        self._seed = symdl.shared(initializers.generator.integers(2**62), "seed")  # of the shuffling
        self.epochs = 0  # of training since `compile`, counting those of a run that it has loaded
        self._stored_epochs = symdl.shared(np.int64(0), "epochs")
        self._forget()
        super().__init__(layers, input_shape, name)

    def _forget(self) -> None:
        self._functions: dict[Any, Any] = {}
        self._updates: tuple[list[Variable], OrderedUpdates] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_functions": {}}

    @brief
    def add(self, layer: Layer) -> None:
        super().add(layer)
        self._forget()

    @brief
    def compile(self, optimizer: Any = "adam", loss: Any = None, metrics: Iterable[Any] = (), **options: Any) -> None:
        """Each is a name or a function. The `options` are the optimizer's, such as `learning_rate`. It starts anew."""
        if loss is None:
            raise refusal(TypeError, "compile needs a loss, such as 'cross_entropy' or 'quadratic'")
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
        self._forget()
        if self.input_shape is not None and self.parameters:
            self.optimizer_updates()  # so that a wrong option fails here

    def optimizer_updates(self) -> tuple[list[Variable], OrderedUpdates]:
        """Placeholders for the gradients, and the updates in terms of them. So the state outlives any one function."""
        if self._updates is None:
            gradients = [p.type(f"gradient of {p.name}") for p in self.parameters]
            self._updates = gradients, OrderedUpdates(self._optimizer(gradients, self.parameters, **self._options))
        return self._updates

    def _arrays(self, x: Any, *y: Any) -> list[np.ndarray]:
        """Floats become floatX, or the dtype of the weights. Integers stay as they are, and as small."""
        dtype = next((p.dtype for p in self.parameters), symdl.config.floatX)
        try:
            data = [np.asarray(given) for given in (x, *y)]
        except ValueError as error:
            raise refusal(ValueError, f"the examples must have one shape, so pad them: {error}") from None
        for array, role in zip(data, "xy"):
            if array.dtype.kind not in "biuf" or not array.ndim:
                raise refusal(TypeError, f"{role} must be an array of numbers with a row for each example")
            if len(array) != len(data[0]):
                raise refusal(ValueError, f"x has {len(data[0])} examples, but y has {len(array)}")
        given = data[0].shape[1:]
        wanted = self.build(given).input_shape if self.input_shape is None else self.input_shape
        if wanted is None or len(wanted) != len(given) or any(n not in (None, own) for n, own in zip(wanted, given)):
            raise refusal(ValueError, f"{self.name} takes examples of shape {wanted}, but those in x have {given}")
        if y and not self.measures:
            raise refusal(RuntimeError, "call compile first, to choose a loss")
        if y and not len(data[0]):
            raise refusal(ValueError, "x has no examples")
        data[1:] = [as_targets(array, self.measures["loss"], self.output_shape) for array in data[1:]]
        return [np.ascontiguousarray(a, dtype if a.dtype.kind == "f" else a.dtype.name) for a in data]

    def _for(self, purpose: Any, data: list[np.ndarray], make: Callable[[], Any]) -> Any:
        key = purpose, symdl.config.device, *((array.dtype, array.ndim) for array in data)
        if key not in self._functions:
            self._functions[key] = make()
        return self._functions[key]

    def _outputs(self, purpose: str, data: list[np.ndarray], size: int, of: Callable[..., Any]) -> list[np.ndarray]:
        def make() -> Any:
            inputs = list(map(declared, data, "xy"))
            return symdl.function(inputs, of(*inputs), name=f"{self.name}.{purpose}", on_unused_input="ignore")

        return in_batches(self._for(purpose, data, make), data, positive(size, "batch_size"))

    @brief
    def predict(self, x: Any, batch_size: int = 256) -> np.ndarray:
        return self._outputs("predict", self._arrays(x), batch_size, lambda x: [self(x)])[0]

    @brief
    def evaluate(self, x: Any, y: Any, batch_size: int = 256) -> dict[str, float]:
        """The mean of the loss and of each metric, by name."""
        data = self._arrays(x, y)

        def for_each_example(x: Variable, y: Variable) -> list[Variable]:
            return [T.alloc(each, x.shape[0]) for each in measured(self, x, y, Context())]

        sums = self._outputs("evaluate", data, batch_size, for_each_example)
        return dict(zip(self.measures, means_of([terms.sum(dtype=float) for terms in sums])))

    def _split(self, data: list[np.ndarray], given: Any, share: float) -> tuple[list[np.ndarray], Any]:
        """The data to train on, and the validation data or None."""
        if given is not None and (share or not isinstance(given, tuple | list) or len(given) != 2):
            raise refusal(ValueError, "give either validation_data, as a pair (x, y), or validation_split")
        if not share:
            return data, given and self._arrays(*given)
        if not 0 < (count := len(data[0]) - round(len(data[0]) * share)) < len(data[0]):
            raise refusal(ValueError, f"a split of {share} leaves no example of {len(data[0])} on one side")
        return [array[:count] for array in data], [array[count:] for array in data]

    @brief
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
        """Trains for `epochs` more. `validation_split` holds out that share of the rows, from the end.

        With `patience`, it stops once that many epochs have not bettered the loss, on the validation data if there is
        any, and goes back to the best weights. It saves to `checkpoint` after each epoch. Under `mpiexec`, unless it is
        not `distributed`, all processes must be given the same data, and they share out each batch.
        """
        data, batch_size, history = self._arrays(x, y), positive(batch_size, "batch_size"), History()
        data, held_out = self._split(data, validation_data, fraction(validation_split, "validation_split"))
        epochs = positive(epochs, "epochs", 0)
        stopping = EarlyStopping(self, math.inf if patience is None else positive(patience, "patience"))
        is_shared_out = distributed and symdl.distributed.size() > 1
        is_first = not is_shared_out or symdl.distributed.rank() == 0
        if checkpoint is not None and is_first and (Path(checkpoint).is_dir() or not Path(checkpoint).parent.is_dir()):
            raise refusal(ValueError, f"the checkpoint must be a file in a folder that exists, not {str(checkpoint)!r}")
        trainer = self._for(("fit", is_shared_out), data, lambda: Trainer(self, data, is_shared_out))
        if is_shared_out:
            start_alike(list(self._whole_state().values()), [*data, *(held_out or ())], batch_size, bool(shuffle))
            self.epochs = int(self._stored_epochs.get_value())
        count, past = len(data[0]), self.epochs
        numbers = range(past + 1, past + epochs + 1)
        orders = shuffles(count, int(self._seed.get_value()), past) if shuffle else itertools.repeat(np.arange(count))
        batches = math.ceil(count / batch_size)
        progress = Progress(self.measures, numbers, batches, verbose and is_first)
        with closing(progress), trainer.holding(data, epochs * batches):
            for number, order in zip(numbers, orders):
                means = dict(zip(self.measures, trainer.run_epoch(order, batch_size, progress)))
                self.epochs = number
                if held_out is not None:
                    means |= {f"val_{name}": mean for name, mean in self.evaluate(*held_out).items()}
                progress.shown = means
                for name, mean in means.items():
                    history.setdefault(name, []).append(mean)
                if problem := self._divergence(means["loss"], checkpoint is not None or patience is not None):
                    advice = "lower the learning rate, or see where with the mode NanGuardMode"
                    warnings.warn(f"training has stopped, as {problem}; {advice}", stacklevel=3)
                    break
                if checkpoint is not None and is_first:
                    self.save(checkpoint)
                if stopping.is_due(means.get("val_loss", means["loss"]), is_shared_out):
                    break
        stopping.restore_best()
        if is_shared_out and checkpoint is not None:
            wait_for_all()  # or another process might read the file before the first has written it
        return history

    def _divergence(self, loss: float, are_weights_kept: bool) -> str | None:
        """No loss has yet seen an epoch's last step, so weights that are to replace good ones are looked at."""
        if not math.isfinite(loss):
            return f"the loss is {loss}"
        watched = self.parameters if are_weights_kept else ()
        return next((f"{p.name} is not finite" for p in watched if not np.isfinite(p.get_value()).all()), None)

    def _whole_state(self) -> dict[str, Any]:
        self.require_weights()
        self._stored_epochs.set_value(self.epochs)
        state, training = self.state(), {}
        if self.measures:
            own = set(state.values())
            training = checkpoints.named(
                [self._seed, self._stored_epochs, *(x for x in self.optimizer_updates()[1] if x not in own)]
            )
        return state | {f"training.{key.partition('.')[0]}.{key.rpartition('.')[2]}": x for key, x in training.items()}

    @brief
    def save(self, path: Any) -> None:
        """Writes the weights, and once the model is compiled all that a run needs to go on exactly as it would have."""
        checkpoints.save(path, self._whole_state())

    @brief
    def load(self, path: Any, weights_only: bool = False) -> None:
        """Reads what `save` has written. A model that is not compiled reads only the weights."""
        arrays, state = checkpoints.read(path), self._whole_state()
        if weights_only or not self.measures or not any(key.startswith("training.") for key in arrays):
            arrays, state = ({k: v for k, v in own.items() if not k.startswith("training.")} for own in (arrays, state))
        checkpoints.restore(path, arrays, state)
        self.epochs = int(self._stored_epochs.get_value())

    @brief
    def summary(self) -> None:
        """Prints each layer with the shape of its output for one example, and its number of parameters."""
        self.require_weights()
        rows, shape = [("layer", "output", "parameters")], self.input_shape or ()
        for layer in (*self.layers, self):
            shape = shape if layer is self else layer.build(shape).output_shape  # it may have other uses
            count = sum(p.get_value().size for p in layer.parameters)
            rows.append(("in all" if layer is self else repr(layer.name)[1:-1], str(shape), f"{count:,}"))
        names, shapes, counts = (max(map(len, column)) for column in zip(*rows))
        print(*(f"{name:{names}}  {shape:{shapes}}  {count:>{counts}}" for name, shape, count in rows), sep="\n")

"""Random variables that give the numbers of `numpy.random.RandomState`, by calling it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from symdl import tensor as T
from symdl.control.state import read_state, write_state
from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.graph.shared_variables import SharedVariable
from symdl.graph.types import TensorType, dtype_name
from symdl.random_streams.base import Streams, as_probabilities, draw_shape, leading_shape, may_wrap, result_dtype
from symdl.tensor.external import LibraryRoutine, Variables
from symdl.tensor.layout import as_index, extents, pattern_of, positions

# The Mersenne Twister's state, in the order of `RandomState.get_state`. A graph sees it as uint32 words.
_STATE = np.dtype([("key", "uint32", 624), ("position", "uint32"), ("has_gauss", "uint32"), ("gauss", "float64")])
_STATE_TYPE = TensorType("uint32", [False])
_SLACK = 1e-5  # by which rounding may take a row of probabilities past 1
Size = tuple[int, ...]
_scratch = threading.local()  # making a generator costs far more than setting its state


def _packed(generator: np.random.RandomState) -> np.ndarray:
    return np.array([tuple(generator.get_state())[1:]], _STATE).view("uint32")


def _unpacked(words: np.ndarray, generator: np.random.RandomState) -> np.random.RandomState:
    state: Any = ("MT19937", *words.view(_STATE).item())
    generator.set_state(state)
    return generator


class RandomStateSharedVariable(SharedVariable):
    """A `numpy.random.RandomState`, held as a tensor so that a failed call leaves it as it was."""

    def __init__(self, value: np.random.RandomState, name: str | None = None) -> None:
        super().__init__(_STATE_TYPE, name, strict=False, allow_downcast=None)
        self.cell.store(_packed(value))

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> np.random.RandomState:
        """Always a copy: to change the state, pass it back to `set_value`."""
        return _unpacked(super().get_value(), np.random.RandomState(0))

    @filter_traceback
    def set_value(self, new_value: Any, borrow: bool = False) -> None:
        if not isinstance(new_value, np.random.RandomState):
            raise user_error(TypeError, f"the value for {self} must be a RandomState, not {type(new_value).__name__}")
        super().set_value(_packed(new_value))


def _distribution(
    name: str, sampler: Callable[..., Any], last_extent: Callable[..., Variable] | None = None
) -> LibraryRoutine:
    """From a state, a size of `rank` extents and some parameters, to the next state and a sample.

    The sample is `sampler(generator, size, dtype, *parameters)`. Its shape is the size, and perhaps a `last_extent`.
    """

    def draw(words: np.ndarray, *arrays: np.ndarray, rank: int, dtype: str, broadcastable: Any) -> tuple[Any, Any]:
        if not hasattr(_scratch, "generator"):
            _scratch.generator = np.random.RandomState(0)
        generator = _unpacked(words, _scratch.generator)
        sample = sampler(generator, tuple(map(int, arrays[:rank])), dtype, *arrays[rank:])
        return _packed(generator), np.asarray(sample)

    def shapes(state: Variable, *operands: Variable, rank: int, **_: Any) -> list[Variables]:
        size, parameters = operands[:rank], operands[rank:]
        return [extents(state), [*size, last_extent(*parameters)] if last_extent else size]

    return LibraryRoutine(
        name, draw, lambda *_, rank, dtype, broadcastable: [_STATE_TYPE, TensorType(dtype, broadcastable)], shapes
    )


def _by_method(name: str) -> LibraryRoutine:
    """For a method of `RandomState` that takes its parameters and then a size."""
    return _distribution(name, lambda generator, size, dtype, *parameters: getattr(generator, name)(*parameters, size))


def _uniform(generator: np.random.RandomState, size: Size, dtype: str, low: Any, high: Any) -> Any:
    sample = generator.uniform(low, high, size)
    if dtype != "float32":
        return sample
    sample, low, high = (np.asarray(x, "float32") for x in (sample, low, high))
    return np.where(sample == high, np.nextafter(high, low), sample)  # rounding must not leave the range


def _choices(generator: np.random.RandomState, size: Size, dtype: str, a: Any, replace: Any, p: np.ndarray) -> Any:
    return generator.choice(a, size, bool(replace), p if p.size else None)


def _permutations(generator: np.random.RandomState, size: Size, dtype: str, n: np.ndarray) -> np.ndarray:
    rows = np.empty((*size, int(n)), "int64")
    for place in np.ndindex(size):
        rows[place] = generator.permutation(int(n))
    return rows


def _multinomials(
    generator: np.random.RandomState, size: Size, dtype: str, n: np.ndarray, pvals: np.ndarray
) -> np.ndarray:
    pvals = pvals.astype("float64")
    total = pvals.sum(-1, keepdims=True)
    if np.any(total > 1 + _SLACK):
        raise ValueError(f"a row of pvals adds up to {total.max()}, which is more than 1")
    if not np.all(total > 0):
        raise ValueError(f"a row of pvals adds up to {total.min()}, so there is nothing to draw")
    # NumPy gives the last outcome whatever the others leave, which one with no chance must not get.
    is_impossible = pvals[..., -1:] == 0
    pvals = pvals / np.where((total > 1 + 1e-12) | is_impossible, total, 1)
    if not n.ndim and pvals.ndim == 1:
        counts = generator.multinomial(n, pvals, size)
    else:
        counts = np.empty((*size, pvals.shape[-1]), "int64")
        n, rows = np.broadcast_to(n, size), np.broadcast_to(pvals, counts.shape)
        for place in np.ndindex(size):
            counts[place] = generator.multinomial(n[place], rows[place])
    if is_impossible.any():  # the likeliest outcome takes what rounding has left
        left = np.where(pvals == 0, counts, 0)
        is_likeliest = np.arange(pvals.shape[-1]) == pvals.argmax(-1, keepdims=True)
        counts += is_likeliest * left.sum(-1, keepdims=True) - left
    return counts


UNIFORM, CHOICE = _distribution("uniform", _uniform), _distribution("choice", _choices)
NORMAL, BINOMIAL, RANDINT, POISSON = map(_by_method, ("normal", "binomial", "randint", "poisson"))
PERMUTATION = _distribution("permutation", _permutations, lambda n: n)
MULTINOMIAL = _distribution("multinomial", _multinomials, lambda n, pvals: extents(pvals)[-1])


class RandomStreams(Streams):
    """Each random variable has a `RandomState` of its own, seeded from the stream's in order of creation.

    A `size` of None, or -1 for one axis, is taken from the distribution's parameters.
    """

    def __init__(self, seed: Any = None) -> None:
        super().__init__(seed)

    def _restart(self, seed: Any) -> None:
        self.gen_seedgen = np.random.RandomState(seed)

    def _deal(self) -> np.random.RandomState:
        return np.random.RandomState(int(self.gen_seedgen.randint(2**30)))

    def __getitem__(self, state: RandomStateSharedVariable) -> np.random.RandomState:
        return state.get_value()

    def __setitem__(self, state: RandomStateSharedVariable, value: np.random.RandomState) -> None:
        state.set_value(value)

    def _draw(
        self, distribution: LibraryRoutine, size: Variables, parameters: Variables, dtype: Any, added: Variables = ()
    ) -> Variable:
        """A new random variable, with the `added` extents after `size`."""
        state, drawn = RandomStateSharedVariable(self._deal()), "int64" if may_wrap(dtype) else dtype_name(dtype)
        old, pattern = read_state(state), pattern_of([*size, *added])
        following, sample = distribution(old, *size, *parameters, rank=len(size), dtype=drawn, broadcastable=pattern)
        return self._adopt(sample, dtype, state, write_state(old, following))

    def _elementwise(self, distribution: LibraryRoutine, size: Any, ndim: Any, dtype: Any, *given: Any) -> Variable:
        parameters = [_exact(x) for x in given]
        return self._draw(distribution, draw_shape(size, ndim, *parameters), parameters, dtype)

    @filter_traceback
    def uniform(
        self, size: Any = None, low: Any = 0.0, high: Any = 1.0, ndim: int | None = None, dtype: Any = None
    ) -> Variable:
        return self._elementwise(UNIFORM, size, ndim, result_dtype(dtype, low, high), low, high)

    @filter_traceback
    def normal(
        self, size: Any = None, avg: Any = 0.0, std: Any = 1.0, ndim: int | None = None, dtype: Any = None
    ) -> Variable:
        return self._elementwise(NORMAL, size, ndim, result_dtype(dtype, avg, std), avg, std)

    @filter_traceback
    def binomial(
        self,
        size: Any = None,
        n: Any = 1,
        p: Any = 0.5,
        ndim: int | None = None,
        dtype: Any = "int64",
        prob: Any = None,
    ) -> Variable:
        """`prob` is the older name of `p`."""
        return self._elementwise(BINOMIAL, size, ndim, dtype, n, p if prob is None else prob)

    @filter_traceback
    def random_integers(
        self, size: Any = None, low: Any = 0, high: Any = 1, ndim: int | None = None, dtype: Any = "int64"
    ) -> Variable:
        """From `low` to `high`, both included."""
        return self._elementwise(RANDINT, size, ndim, dtype, low, T.cast(high, "int64") + 1)

    @filter_traceback
    def poisson(self, size: Any = None, lam: Any = 1.0, ndim: int | None = None, dtype: Any = "int64") -> Variable:
        return self._elementwise(POISSON, size, ndim, dtype, lam)

    @filter_traceback
    def choice(
        self,
        size: Any = None,
        a: Any = 2,
        replace: Any = True,
        p: Any = None,
        ndim: int | None = None,
        dtype: Any = "int64",
    ) -> Variable:
        """Elements of the vector `a`, or of `arange(a)`, with the probabilities `p` or else equal ones."""

        p = [] if p is None or (np.isscalar(p) and not p) else p
        parameters = [T.as_tensor_variable(x) for x in (a, replace, p)]
        if parameters[0].ndim > 1 or parameters[2].ndim != 1:
            raise user_error(ValueError, "choice takes a scalar or a vector for a, and a vector for p")
        return self._draw(CHOICE, draw_shape(size, ndim), parameters, dtype)

    @filter_traceback
    def permutation(self, size: Any = None, n: Any = 1, ndim: int | None = None, dtype: Any = "int64") -> Variable:
        """Permutations of `arange(n)`, along a new last axis."""
        just_one = (size is None or (isinstance(size, tuple) and not size)) and ndim in (None, 1)
        length = [as_index(n, "n")]
        return self._draw(PERMUTATION, [] if just_one else draw_shape(size, ndim), length, dtype, length)

    @filter_traceback
    def multinomial(
        self, size: Any = None, n: Any = 1, pvals: Any = (0.5, 0.5), ndim: int | None = None, dtype: Any = "int64"
    ) -> Variable:
        """For each row of `pvals`, how often each outcome came up in `n` trials."""
        n, pvals = T.as_tensor_variable(n), as_probabilities(pvals, "pvals")
        shape = leading_shape(size, ndim, pvals, n)
        return self._draw(MULTINOMIAL, shape, [n, pvals], dtype, extents(pvals)[-1:])

    @filter_traceback
    def shuffle_row_elements(self, input: Any) -> Variable:
        """`input` with the elements along its last axis in an order drawn for each row."""
        x = T.as_tensor_variable(input)
        if not x.ndim:
            raise user_error(TypeError, f"{x} is a scalar, and has no elements to shuffle")
        *rows, length = extents(x)
        return x[(*(positions(x, axis) for axis in range(len(rows))), self.permutation(rows, length))]


def _exact(parameter: Any) -> Variable:
    """A Python float reaches NumPy with all its digits, whatever floatX is."""
    return T.as_tensor_variable(np.float64(parameter) if isinstance(parameter, float) else parameter)

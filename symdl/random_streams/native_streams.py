"""Distributions built from the counter-based generator, which compile into the code that uses them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from symdl import tensor as T
from symdl.control.state import read_state, write_state
from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.graph.shared_variables import shared_tensor
from symdl.random_streams import categorical
from symdl.random_streams.base import Streams, as_probabilities, draw_shape, leading_shape, result_dtype
from symdl.random_streams.threefry import fractions
from symdl.tensor.constants import constant_value
from symdl.tensor.layout import as_index, extents, positions

_CUT = 2  # a truncated normal ends this many standard deviations out
_KEPT_MASS = math.erf(_CUT / math.sqrt(2))
_KEPT_STD = math.sqrt(1 - 2 * _CUT * math.exp(-(_CUT**2) / 2) / math.sqrt(2 * math.pi) / _KEPT_MASS)


def _gaussian(radius: Variable, angle: Variable) -> Variable:
    """The Box-Muller transform."""
    return T.sqrt(-2 * T.log(radius)) * T.cos(2 * math.pi * angle)


def _truncated_gaussian(u: Variable) -> Variable:
    """The inverse of the distribution function."""
    return T.clip(T.erfinv((2 * u - 1) * _KEPT_MASS) * math.sqrt(2), -_CUT, _CUT)


class MRG_RandomStreams(Streams):
    """Random variables that are computed in native code. The state of each is one 64-bit key.

    `nstreams`, `target` and `use_cuda` tuned Theano's generator, and change nothing here.
    """

    @filter_traceback
    def __init__(self, seed: Any = 12345, use_cuda: bool | None = None) -> None:
        super().__init__(seed)

    def _restart(self, seed: Any) -> None:
        words = np.asarray(seed)
        if words.dtype.kind not in "iu" or words.shape not in ((), (6,)):
            raise user_error(TypeError, f"the seed must be one integer or six, not {seed!r}")
        if not words.any() or words.min() < 0:
            raise user_error(ValueError, f"the seed must be positive, not {seed!r}")
        self.rstate = np.resize(words, 6).astype("uint64")

    set_rstate = _restart

    def _deal(self) -> np.ndarray:
        key, self.rstate = np.split(np.random.SeedSequence(self.rstate.tolist()).generate_state(7, "uint64"), [1])
        return key

    def _draw(
        self,
        transform: Callable[..., Variable],
        shape: Sequence[Variable],
        dtype: Any,
        precision: str,
        count: int = 1,
    ) -> Variable:
        """A new random variable: `transform` of `count` uniform tensors."""
        if 0 in map(constant_value, shape):
            raise user_error(ValueError, f"the size of a draw must be positive, unlike {tuple(shape)}")
        key = shared_tensor(self._deal(), broadcastable=[True])
        old = read_state(key)
        sample = transform(*fractions(old, shape, precision if precision in T.float_dtypes else "float64", count))
        return self._adopt(sample, dtype, key, write_state(old, old + 1, sample))

    def _scaled(
        self, transform: Callable[..., Variable], size: Any, ndim: int | None, dtype: Any, count: int, *given: Any
    ) -> Variable:
        """`transform` takes the `given` parameters, in the result's dtype, and then the uniform tensors."""
        dtype = result_dtype(dtype, *given)
        if dtype not in T.float_dtypes:
            raise user_error(
                TypeError, f"a continuous distribution gives float32 or float64, not {dtype}; cast its draws"
            )
        parameters = [T.cast(T.constant(x, dtype=dtype) if np.isscalar(x) else x, dtype) for x in given]
        shape = draw_shape(size, ndim, *parameters)
        return self._draw(lambda *u: transform(*parameters, *u), shape, dtype, dtype, count)

    @filter_traceback
    def uniform(
        self,
        size: Any,
        low: Any = 0.0,
        high: Any = 1.0,
        ndim: int | None = None,
        dtype: Any = None,
        nstreams: int | None = None,
        target: str | None = None,
    ) -> Variable:
        """Evenly spread between `low` and `high`. With the default bounds, neither is ever drawn."""
        return self._scaled(lambda a, b, u: u * (b - a) + a, size, ndim, dtype, 1, low, high)

    @filter_traceback
    def normal(
        self,
        size: Any,
        avg: Any = 0.0,
        std: Any = 1.0,
        ndim: int | None = None,
        dtype: Any = None,
        nstreams: int | None = None,
        truncate: bool = False,
        target: str | None = None,
    ) -> Variable:
        """With `truncate`, only what lies within two `std` of `avg`."""
        standard: Callable[..., Variable] = _truncated_gaussian if truncate else _gaussian
        return self._scaled(lambda a, s, *u: standard(*u) * s + a, size, ndim, dtype, 1 if truncate else 2, avg, std)

    @filter_traceback
    def truncated_normal(
        self,
        size: Any,
        avg: Any = 0.0,
        std: Any = 1.0,
        ndim: int | None = None,
        dtype: Any = None,
        nstreams: int | None = None,
        target: str | None = None,
    ) -> Variable:
        """A truncated normal, widened so that the draws have the standard deviation `std`."""
        return self.normal(size, avg, T.true_div(std, _KEPT_STD), ndim, result_dtype(dtype, avg, std), truncate=True)

    @filter_traceback
    def binomial(
        self,
        size: Any = None,
        n: Any = 1,
        p: Any = 0.5,
        ndim: int | None = None,
        dtype: Any = "int64",
        nstreams: int | None = None,
        target: str | None = None,
    ) -> Variable:
        """The successes in `n` trials. Each trial is drawn, so the cost grows with `n`."""
        n, p = T.as_tensor_variable(n), T.as_tensor_variable(p)
        shape, precision = draw_shape(size, ndim, n, p), result_dtype(None, p)
        if constant_value(n) == 1:
            return self._draw(lambda u: u < p, shape, dtype, precision)

        def successes(u: Variable) -> Variable:
            return T.sum((u < p) & (positions(u, 0) < n), 0)

        return self._draw(successes, [as_index(T.max(n), "n"), *shape], dtype, precision)

    @filter_traceback
    def multinomial(
        self,
        size: Any = None,
        n: Any = 1,
        pvals: Any = None,
        ndim: int | None = None,
        dtype: Any = "int64",
        nstreams: int | None = None,
        target: str | None = None,
    ) -> Variable:
        """For each row of `pvals`, how often each outcome came up in `n` trials."""
        pvals = as_probabilities(pvals, "pvals")
        shape = [*leading_shape(size, ndim, pvals), as_index(n, "n")]
        return self._draw(partial(categorical.counts, pvals), shape, dtype, "float64")

    @filter_traceback
    def choice(
        self,
        size: Any = 1,
        a: None = None,
        replace: bool = True,
        p: Any = None,
        ndim: None = None,
        dtype: Any = "int64",
        nstreams: int | None = None,
        target: str | None = None,
    ) -> Variable:
        """For each row of the weights `p`, `size` places in it, in the order drawn."""
        if a is not None or ndim is not None:
            raise user_error(TypeError, "this choice takes neither a nor ndim: it draws places in the rows of p")
        p, size = as_probabilities(p, "p"), as_index(size, "size")
        if replace:
            return self._draw(partial(categorical.with_replacement, p), [*extents(p)[:-1], size], dtype, "float64")
        return self._draw(partial(categorical.without_replacement, p, size), extents(p), dtype, "float64")

    @filter_traceback
    def multinomial_wo_replacement(
        self,
        size: None = None,
        n: Any = 1,
        pvals: Any = None,
        ndim: None = None,
        dtype: Any = "int64",
        nstreams: int | None = None,
        target: str | None = None,
    ) -> Variable:
        """The older name of `choice` without replacement."""
        if size is not None:
            raise user_error(
                TypeError, "multinomial_wo_replacement takes no size: n is the number of draws for each row"
            )
        return self.choice(n, None, False, pvals, ndim, dtype)

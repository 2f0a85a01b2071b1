"""The loss of connectionist temporal classification.

It lies at Theano's path, but is built on loops, and so nothing in `symdl.tensor` imports it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from symdl.control.scans import foldl
from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.tensor.conversion import as_tensor_variable
from symdl.tensor.correlation import cropped, padded
from symdl.tensor.creation import zeros, zeros_like
from symdl.tensor.elementwise import eq, maximum, neq, switch
from symdl.tensor.indexing import set_subtensor
from symdl.tensor.layout import extent, positions, stack, unbroadcast
from symdl.tensor.nnet.activations import logsoftmax
from symdl.tensor.reductions import all, cumsum, logsumexp, sum
from symdl.tensor.scalar_op import cast, checked

_NEVER = -1e30  # the logarithm of an impossible event, finite so that its gradient is
_within = checked("within_activations", ValueError, "an input length is negative, or exceeds the number of time steps")


def _shifted(x: Variable, places: int, fill: float) -> Variable:
    return cropped(padded(x, [(places, 0)], fill), [0], [extent(x, 1)])


@filter_traceback
def ctc(activations: Any, labels: Any, input_lengths: Any) -> Variable:
    """Minus the log-probability of each row of `labels`, over all its alignments in time.

    `activations` are (time, batch, symbol) logits, and symbol 0 is the blank. Negative labels are padding.
    """
    logits, labels, lengths = map(as_tensor_variable, (activations, labels, input_lengths))
    if (ranks := (logits.ndim, labels.ndim, lengths.ndim)) != (3, 2, 1):
        raise user_error(ValueError, f"activations, labels and input_lengths need 3, 2 and 1 axes, not {ranks}")
    lengths = _within(lengths, all((lengths >= 0) & (lengths <= extent(logits, 0))))
    real, rows = cast(labels >= 0, "int64"), positions(labels, 0)
    blanks = unbroadcast(zeros((extent(logits, 1), 2 * extent(labels, 1) + 1), "int64"), 0)
    states = set_subtensor(blanks[rows, real * (2 * cumsum(real, 1) - 1)], maximum(labels, 0))  # a blank between labels
    may_skip, state = neq(states, _shifted(states, 2, 0)), positions(states, 1)
    emissions = logsoftmax(logits)[:, positions(states, 0), states]

    def step(emission: Variable, running: Variable, paths: Variable) -> Variable:
        ways = [paths, _shifted(paths, 1, _NEVER), switch(may_skip, _shifted(paths, 2, _NEVER), _NEVER)]
        return switch(running, logsumexp(stack(ways), 0) + emission, paths)

    start = switch(eq(state, 0), zeros_like(states, emissions.dtype), _NEVER)
    paths, _ = foldl(step, [emissions, positions(emissions, 0) < lengths[:, None]], start)
    last = 2 * sum(real, 1, keepdims=True)
    total = logsumexp(switch(eq(state, last) | eq(state, last - 1), paths, _NEVER), 1)
    return switch(total < _NEVER / 2, np.inf, -total)

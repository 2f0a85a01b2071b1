"""`scan`, and the simpler loops that are written with it."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from symdl import storage
from symdl import tensor as T
from symdl.checks import label
from symdl.configuration import config
from symdl.control.loops import Carry, loop, row_of
from symdl.control.nesting import check_scans_in
from symdl.errors import MissingInputError, brief, refusal
from symdl.graph import Variable, now, replace, toposort
from symdl.primitives import Gather, Selection
from symdl.shared_variables import SharedVariable
from symdl.tensor.conversion import common_dtype
from symdl.tensor.layout import as_index, extent, index_constant
from symdl.tensor.scalar_op import as_dtype, checked

_long_enough = checked("long_enough", ValueError, "n_steps is negative, or a sequence is too short for it and its taps")


class OrderedUpdates(dict):
    """Shared variables and their new values. Two of them can be added."""

    def __init__(self, *given: Any) -> None:
        super().__init__()
        for target, value in dict(*given).items():
            self[target] = value

    def __setitem__(self, target: Any, value: Any) -> None:
        if not isinstance(target, SharedVariable):
            raise refusal(TypeError, f"only shared variables can be updated, and {target!r} is not one")
        super().__setitem__(target, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.restore, (storage.VERSION, "updates"), None, None, iter(self.items())

    def __add__(self, other: Any) -> OrderedUpdates:
        more = dict(other)
        if clashing := [x for x in more if x in self and self[x] is not more[x]]:
            raise refusal(KeyError, f"{label(clashing[0])} has two different updates")
        return OrderedUpdates(self | more)

    def __radd__(self, other: Any) -> OrderedUpdates:
        return OrderedUpdates(other) + self


@dataclass
class until:
    """Returned last by a step, to end the loop after the step in which `condition` is true."""

    condition: Any


def _listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _with_taps(given: Any, key: str, default: int) -> tuple[Variable | None, list[int]]:
    spec = given if isinstance(given, Mapping) else {key: given}
    if unknown := spec.keys() - {key, "taps"}:
        raise refusal(ValueError, f"scan expected the keys {key!r} and 'taps' here, not {unknown.pop()!r}")
    if spec.get(key) is None:
        if key == "input" or spec.get("taps"):
            raise refusal(ValueError, f"taps need an {key!r} to refer to")
        return None, []
    taps = [default] if spec.get("taps") is None else _listed(spec["taps"])
    if not taps or not all(isinstance(tap, numbers.Integral) for tap in taps):
        raise refusal(ValueError, f"taps must be one or more whole numbers, not {taps}")
    return T.as_tensor_variable(spec[key]), [int(tap) for tap in taps]


def _sequence_rows(sequences: Any, n_steps: Any, backwards: bool) -> tuple[Variable, dict[Variable, Variable]]:
    """The number of steps, and a placeholder with its sequence for each tap."""
    tapped = [(x, taps) for x, taps in (_with_taps(given, "input", 0) for given in _listed(sequences)) if x is not None]
    if any(not x.ndim for x, _ in tapped):
        raise refusal(TypeError, "a sequence needs an axis to loop over")
    lengths = [extent(x, 0) - (max(*taps, 0) - min(*taps, 0)) for x, taps in tapped]
    if n_steps is None and not lengths:
        raise refusal(ValueError, "scan needs sequences or n_steps")
    count = functools.reduce(T.minimum, lengths) if n_steps is None else as_index(n_steps, "n_steps")
    fits = functools.reduce(T.and_, (count <= length for length in lengths), count >= 0)
    count = _long_enough(count, T.cast(fits, "int64"))
    rows = {}
    for (x, taps), length in zip(tapped, lengths):
        for tap in taps:
            start = index_constant(tap - min(*taps, 0))
            first, step = (start + length - 1, -1) if backwards else (start, 1)
            rows[row_of(x)] = Gather(Selection.along(0, x.ndim))(x, first, index_constant(step), count)
    return count, rows


def _is_updates(part: Any) -> bool:
    is_pair = (
        isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], SharedVariable)
        for item in _listed(part)
    )
    return isinstance(part, Mapping) or (isinstance(part, list | tuple) and bool(part) and all(is_pair))


def _taken_apart(returned: Any) -> tuple[list[Variable], dict[Variable, Any], Variable | None]:
    """The outputs, the updates and the condition among what a step returns."""
    outputs, stop = [], None
    updates: dict[Variable, Any] = {}
    for part in [returned] if _is_updates(returned) else _listed(returned):
        if isinstance(part, until):
            if stop is not None:
                raise refusal(ValueError, "a step can return only one until; join the conditions with |")
            stop = T.cast(part.condition, "bool")
            if stop.ndim:
                raise refusal(TypeError, "the condition of until must be a scalar")
        elif _is_updates(part):
            updates |= dict(part)
        else:
            outputs += [T.as_tensor_variable(y) for y in _listed(part)]
    return outputs, updates, stop


def _states(outputs_info: Any, dtypes: Mapping[int, str]) -> list[tuple[list[tuple[Variable, Variable]], list[int]]]:
    """For each output, placeholders for its earlier values with what they start as, oldest first; and its taps."""
    states: list[tuple[list[tuple[Variable, Variable]], list[int]]] = []
    for position, given in enumerate(_listed(outputs_info)):
        initial, taps = _with_taps(given, "initial", -1)
        if initial is None:
            states.append(([], taps))
            continue
        if max(taps) >= 0:
            raise refusal(ValueError, f"the taps of an output must be negative, unlike {taps}")
        initial = T.cast(initial, dtypes.get(position, initial.dtype))
        starts = [initial] if taps == [-1] else [initial[n] for n in range(-min(taps))]
        states.append(([(x.type(initial.name), x) for x in starts], taps))
    return states


def _widened_dtypes(outputs_info: Any, outputs: Sequence[Variable]) -> dict[int, str]:
    """The dtypes that initial states must take to match what the step returns."""
    dtypes = {}
    for position, (given, y) in enumerate(zip(_listed(outputs_info), outputs)):
        initial, _ = _with_taps(given, "initial", -1)
        if initial is not None and initial.dtype != y.dtype and common_dtype([initial, y.type()]) == y.dtype:
            dtypes[position] = y.dtype
    return dtypes


def _as_state(y: Variable, old: Variable) -> Variable:
    if y.ndim != old.ndim or common_dtype([y, old]) != old.dtype:
        raise refusal(ValueError, f"a step returns {y.type} for a state that starts as {old.type}")
    return T.patternbroadcast(as_dtype(y, old.dtype), old.broadcastable)


def _with_default_updates(
    roots: Sequence[Variable], updates: dict[Variable, Any], outside: set[Variable], strict: bool
) -> None:
    """Adds those of the shared variables that the step uses, such as the states of random streams."""
    seen, pending = set(outside), [*roots, *(T.as_tensor_variable(new) for new in updates.values())]
    passed = set(toposort(outside)) if strict else set()
    while pending:
        found, pending = toposort(pending, seen), []
        seen.update(found)
        for x in found:
            default = getattr(x, "default_update", None)
            if isinstance(x, SharedVariable) and default is not None and x not in updates:
                updates[x] = default
                pending.append(T.as_tensor_variable(default))
            elif strict and isinstance(x, SharedVariable) and x not in passed and x not in updates:
                raise refusal(MissingInputError, f"with strict=True, {label(x)} must be among the non_sequences")


def _traced(step: Callable[..., Any], *groups: Sequence[Variable]) -> Any:
    try:
        return step(*(x for group in groups for x in group))
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:  # so the call itself was fine
            raise
        counts = "{} rows of sequences, {} earlier outputs and {} non-sequences".format(*map(len, groups))
        raise refusal(TypeError, f"the step is given {counts}, but {error}") from None


def _lend_test_values(pairs: Sequence[tuple[Variable, Variable]]) -> None:
    from symdl.trial_values import lend_test_value  # which needs the interpreter, and so these loops

    for placeholder, source in pairs:
        lend_test_value(placeholder, source)


@brief
def scan(
    fn: Callable[..., Any],
    sequences: Any = None,
    outputs_info: Any = None,
    non_sequences: Any = None,
    n_steps: Any = None,
    truncate_gradient: int = -1,
    go_backwards: bool = False,
    mode: Any = None,
    name: str | None = None,
    profile: Any = False,
    allow_gc: bool | None = None,
    strict: bool = False,
    return_list: bool = False,
) -> tuple[Any, OrderedUpdates]:
    """Calls `fn` once a step, with rows of the sequences, earlier outputs and the non-sequences, in that order.

    `fn` returns its outputs, and perhaps updates and an `until`. The result is the outputs of all the
    steps, stacked, and the updates to pass to `function`.
    """
    count, rows = _sequence_rows(sequences, n_steps, go_backwards)
    if not isinstance(truncate_gradient, numbers.Integral):
        raise refusal(TypeError, f"truncate_gradient must be a whole number, not {truncate_gradient!r}")
    since = now()
    fixed = [x if isinstance(x, Variable) else T.as_tensor_variable(x) for x in _listed(non_sequences)]
    dtypes: dict[int, str] = {}
    while True:  # traced again if an initial state turns out to be narrower than what the step returns
        states = _states(outputs_info, dtypes)
        earlier = [pairs[tap][0] for pairs, taps in states for tap in taps]
        if config.compute_test_value != "off":
            _lend_test_values([*rows.items(), *(pair for pairs, _ in states for pair in pairs)])
        outputs, updates, stop = _taken_apart(_traced(fn, list(rows), earlier, fixed))
        if states and len(states) != len(outputs):
            raise refusal(
                ValueError,
                f"the step returns {len(outputs)} outputs, but outputs_info has {len(states)} entries",
            )
        if (wider := dtypes | _widened_dtypes(outputs_info, outputs)) == dtypes:
            break
        dtypes = wider

    carries = []
    for position, (pairs, _) in enumerate(states):
        if pairs:
            outputs[position] = _as_state(outputs[position], pairs[-1][0])
            following = [*(old for old, _ in pairs[1:]), outputs[position]]
            carries += [Carry(old, start, new) for (old, start), new in zip(pairs, following)]
    condition = [] if stop is None else [stop]
    frozen = {x for x in fixed if x.op is not None}  # these keep the values that they have before the loop
    _with_default_updates(
        [*outputs, *condition],
        updates,
        frozen | {x for x in fixed if strict and not hasattr(x, "default_update")},
        strict,
    )
    if any(not isinstance(x, SharedVariable) for x in updates):
        raise refusal(TypeError, "a step can update only shared variables")
    current = {x: x.type(x.name) for x in updates}
    carries += [Carry(old, x, _as_state(T.as_tensor_variable(updates[x]), old)) for x, old in current.items()]
    traced = replace([*(carry.new for carry in carries), *outputs, *condition], {x: x for x in frozen} | current)
    check_scans_in(traced)
    carries = [carry._replace(new=new) for carry, new in zip(carries, traced)]
    done = loop(
        count,
        rows,
        carries,
        traced[len(carries) :][: len(outputs)],
        traced[-1] if condition else None,
        int(truncate_gradient),
        since=since,
    )
    stacked = list(done.outputs)
    for y in stacked:
        y.mentions = tuple(fixed)  # a step may ignore some, and they still count as used
    result = stacked if return_list or len(stacked) > 1 else stacked[0] if stacked else None
    return result, OrderedUpdates(zip(current, done.finals[len(carries) - len(current) :]))


@brief
def map(
    fn: Callable[..., Any],
    sequences: Any,
    non_sequences: Any = None,
    truncate_gradient: int = -1,
    go_backwards: bool = False,
    **options: Any,
) -> tuple[Any, OrderedUpdates]:
    """`scan` with no state."""
    return scan(fn, sequences, None, non_sequences, None, truncate_gradient, go_backwards, **options)


@brief
def reduce(
    fn: Callable[..., Any],
    sequences: Any,
    outputs_info: Any,
    non_sequences: Any = None,
    go_backwards: bool = False,
    **options: Any,
) -> tuple[Any, OrderedUpdates]:
    """The last step of a `scan`."""
    outputs, updates = scan(fn, sequences, outputs_info, non_sequences, go_backwards=go_backwards, **options)
    return [y[-1] for y in outputs] if isinstance(outputs, list) else None if outputs is None else outputs[-1], updates


foldl = functools.partial(reduce, go_backwards=False)
foldr = functools.partial(reduce, go_backwards=True)


@brief
def scan_checkpoints(
    fn: Callable[..., Any],
    sequences: Any = (),
    outputs_info: Any = None,
    non_sequences: Any = (),
    name: str | None = None,
    n_steps: Any = None,
    save_every_N: int = 10,
    padding: bool = True,
) -> tuple[Any, OrderedUpdates]:
    """`scan` that gives, and keeps for its gradient, only every `save_every_N`-th step and the last."""
    if any(isinstance(given, Mapping) for given in [*_listed(sequences), *_listed(outputs_info)]):
        raise refusal(RuntimeError, "scan_checkpoints does not take taps")
    if not isinstance(save_every_N, Variable) and save_every_N < 1:
        raise refusal(ValueError, f"save_every_N must be positive, not {save_every_N}")
    count, rows = _sequence_rows(sequences, n_steps, backwards=False)
    initial = _listed(outputs_info)

    def step(*arguments: Variable) -> Any:
        if _taken_apart(returned := fn(*arguments))[2] is not None:
            raise refusal(ValueError, "scan_checkpoints cannot stop at an until")
        return returned

    def several_steps(first: Variable, *states: Variable) -> Any:
        remaining = iter(states)
        info = [None if given is None else next(remaining) for given in initial]
        length = T.minimum(count - first, save_every_N)
        return reduce(step, [x[first : first + length] for x in rows.values()], info, non_sequences, n_steps=length)

    return scan(several_steps, T.arange(0, count, save_every_N), initial)

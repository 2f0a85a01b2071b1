"""`scan`, and the simpler loops that are written with it."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from symdl import hooks
from symdl import tensor as T
from symdl.analysis.checks import label
from symdl.configuration import config
from symdl.control.loops import Carry, row_of
from symdl.control.nesting import check_scans_in
from symdl.control.state import has_own_default_update, written_state
from symdl.control.steps import stateful_loop
from symdl.errors import MissingInputError, filter_traceback, user_error
from symdl.graph import Variable, scope, toposort
from symdl.graph.primitives import Gather, Selection
from symdl.graph.shared_variables import SharedVariable
from symdl.tensor.conversion import common_dtype
from symdl.tensor.layout import as_index, extent, index_constant
from symdl.tensor.scalar_op import as_dtype, checked

_WITHOUT_EFFECT = ("mode", "name", "profile", "allow_gc")  # among the options of `scan`
_long_enough = checked("long_enough", ValueError, "n_steps is negative, or a sequence is too short for it and its taps")


class OrderedUpdates(dict):
    """Shared variables and their new values. Two of them can be added."""

    def __init__(self, *given: Any) -> None:
        super().__init__()
        for target, value in dict(*given).items():
            self[target] = value

    def __setitem__(self, target: Any, value: Any) -> None:
        if not isinstance(target, SharedVariable):
            raise user_error(TypeError, f"only shared variables can be updated, and {target!r} is not one")
        super().__setitem__(target, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return hooks.reduced(self)

    def __add__(self, other: Any) -> OrderedUpdates:
        more = dict(other)
        if clashing := [x for x in more if x in self and self[x] is not more[x]]:
            raise user_error(KeyError, f"{label(clashing[0])} has two different updates")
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
        raise user_error(ValueError, f"scan expected the keys {key!r} and 'taps' here, not {unknown.pop()!r}")
    if spec.get(key) is None:
        if key == "input" or spec.get("taps"):
            raise user_error(ValueError, f"taps need an {key!r} to refer to")
        return None, []
    taps = [default] if spec.get("taps") is None else _listed(spec["taps"])
    if not taps or not all(isinstance(tap, numbers.Integral) for tap in taps):
        raise user_error(ValueError, f"taps must be one or more whole numbers, not {taps}")
    return T.as_tensor_variable(spec[key]), [int(tap) for tap in taps]


def _sequence_rows(sequences: Any, n_steps: Any, backwards: bool) -> tuple[Variable, dict[Variable, Variable]]:
    """The number of steps, and a placeholder with its sequence for each tap."""
    tapped = [(x, taps) for x, taps in (_with_taps(given, "input", 0) for given in _listed(sequences)) if x is not None]
    if any(not x.ndim for x, _ in tapped):
        raise user_error(TypeError, "a sequence needs an axis to loop over")
    lengths = [extent(x, 0) - (max(*taps, 0) - min(*taps, 0)) for x, taps in tapped]
    if n_steps is None and not lengths:
        raise user_error(ValueError, "scan needs sequences or n_steps")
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
                raise user_error(ValueError, "a step can return only one until; join the conditions with |")
            stop = T.cast(part.condition, "bool")
            if stop.ndim:
                raise user_error(TypeError, "the condition of until must be a scalar")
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
            raise user_error(ValueError, f"the taps of an output must be negative, unlike {taps}")
        initial = T.cast(initial, dtypes.get(position, initial.dtype))
        starts = [initial] if taps == [-1] else [initial[n] for n in range(-min(taps))]
        states.append(([(x.type.placeholder(initial.name), x) for x in starts], taps))
    return states


def _widened_dtypes(outputs_info: Any, outputs: Sequence[Variable]) -> dict[int, str]:
    """The dtypes that initial states must take to match what the step returns."""
    dtypes = {}
    for position, (given, y) in enumerate(zip(_listed(outputs_info), outputs)):
        initial, _ = _with_taps(given, "initial", -1)
        if initial is not None and y.dtype == common_dtype([initial, y.type.placeholder()]) != initial.dtype:
            dtypes[position] = y.dtype
    return dtypes


def _as_state(y: Variable, old: Variable) -> Variable:
    if y.ndim != old.ndim or common_dtype([y, old]) != old.dtype:
        raise user_error(ValueError, f"a step returns {y.type} for a state that starts as {old.type}")
    y = T.patternbroadcast(as_dtype(y, old.dtype), old.broadcastable)
    return y if y.op else T.copy(y)  # only taps are handed on bare, and a truncated gradient follows those


def _add_default_updates(
    results: Sequence[Variable], updates: dict[SharedVariable, Variable], inside: set[Variable], fixed: set[Variable]
) -> None:
    """Those that users have given to the shared variables that a step reads. They are computed `inside` it."""
    while True:
        order = toposort(roots := [*results, *updates.values()], fixed)
        read = {*roots, *(x for node in order if node in inside for x in node.inputs)}
        if not (found := [x for x in order if x in read and has_own_default_update(x) and x not in updates]):
            return
        for x in found:
            updates[x] = _as_state(T.as_tensor_variable(vars(x)["default_update"]), x)
            inside.update(toposort([updates[x]], fixed))


def _check_strict(results: Sequence[Variable], updated: Collection[Variable], passed: Sequence[Variable]) -> None:
    order = toposort(results, set(toposort(passed)))
    allowed = {*updated, *(written_state(x) for x in order)}
    for x in order:
        if isinstance(x, SharedVariable) and x not in allowed and not has_own_default_update(x):
            raise user_error(MissingInputError, f"with strict=True, {label(x)} must be among the non_sequences")


def _traced(step: Callable[..., Any], *groups: Sequence[Variable]) -> Any:
    try:
        return step(*(x for group in groups for x in group))
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:  # so the call itself was fine
            raise
        counts = "{} rows of sequences, {} earlier outputs and {} non-sequences".format(*map(len, groups))
        raise user_error(TypeError, f"the step is given {counts}, but {error}") from None


def _lend_test_values(pairs: Sequence[tuple[Variable, Variable]]) -> None:
    """To each placeholder, from its value in the first step, or from the sequence that it is a row of."""
    for placeholder, source in pairs:
        with suppress(AttributeError, IndexError):  # the source has none, or has no rows
            value = hooks.get_test_value(source)
            placeholder.tag.test_value = value if placeholder.ndim == source.ndim else value[0, ...]


class _Scanned(NamedTuple):
    stacks: list[Variable]
    states: dict[int, Variable]  # the last value of each output that has an initial one
    updates: OrderedUpdates


def _scan(
    fn: Callable[..., Any],
    count: Variable,
    rows: Mapping[Variable, Variable],
    outputs_info: Any,
    non_sequences: Any,
    truncate: int,
    strict: bool,
    draws_anew: bool,
    built: set[Variable],
) -> _Scanned:
    passed = [x if isinstance(x, Variable) else T.as_tensor_variable(x) for x in _listed(non_sequences)]
    dtypes: dict[int, str] = {}
    while True:  # traced again if an initial state turns out to be narrower than what the step returns
        states = _states(outputs_info, dtypes)
        earlier = [pairs[tap][0] for pairs, taps in states for tap in taps]
        if config.compute_test_value != "off":
            _lend_test_values([*rows.items(), *(pair for pairs, _ in states for pair in pairs)])
        outputs, returned, stop = _taken_apart(_traced(fn, list(rows), earlier, passed))
        if states and len(states) != len(outputs):
            raise user_error(
                ValueError,
                f"the step returns {len(outputs)} outputs, but outputs_info has {len(states)} entries",
            )
        if (wider := dtypes | _widened_dtypes(outputs_info, outputs)) == dtypes:
            break
        dtypes = wider

    carries, newest = [], {}
    for position, (pairs, _) in enumerate(states):
        if pairs:
            outputs[position] = _as_state(outputs[position], pairs[-1][0])
            following = [*(old for old, _ in pairs[1:]), outputs[position]]
            carries += [Carry(old, start, new) for (old, start), new in zip(pairs, following)]
            newest[position] = len(carries) - 1
    updates = {}
    for x, new in returned.items():
        if not isinstance(x, SharedVariable):
            raise user_error(TypeError, "a step can update only shared variables")
        updates[x] = _as_state(T.as_tensor_variable(new), x)
    results = outputs if stop is None else [*outputs, stop]
    fixed = {x for x in passed if x.op is not None}  # these keep the values that they have before the loop
    inside = set(toposort([*results, *updates.values()], fixed) if draws_anew else built)
    _add_default_updates(results, updates, inside, fixed)
    if strict:
        _check_strict([*results, *updates.values()], updates, passed)
    check_scans_in([*results, *updates.values()])
    done, finals = stateful_loop(
        count, rows, carries, outputs, stop, truncate, built=built, updates=updates, inside=inside, fixed=fixed
    )
    for y in (*done.outputs, *done.finals):
        y.mentions = tuple(passed)  # a step may ignore some, and they still count as used
    return _Scanned(list(done.outputs), {n: done.finals[carry] for n, carry in newest.items()}, OrderedUpdates(finals))


def _scanned(
    fn: Callable[..., Any],
    sequences: Any,
    outputs_info: Any,
    non_sequences: Any,
    n_steps: Any = None,
    truncate_gradient: int = -1,
    go_backwards: bool = False,
    strict: bool = False,
    draws_anew: bool = False,
) -> _Scanned:
    count, rows = _sequence_rows(sequences, n_steps, go_backwards)
    if not isinstance(truncate_gradient, numbers.Integral):
        raise user_error(TypeError, f"truncate_gradient must be a whole number, not {truncate_gradient!r}")
    with scope() as built:
        return _scan(fn, count, rows, outputs_info, non_sequences, int(truncate_gradient), strict, draws_anew, built)


def _unwrapped(outputs: list[Variable], return_list: bool) -> Any:
    return outputs if return_list or len(outputs) > 1 else outputs[0] if outputs else None


@filter_traceback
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
    *,
    draws_anew: bool = False,
) -> tuple[Any, OrderedUpdates]:
    """Calls `fn` once a step, with rows of the sequences, earlier outputs and the non-sequences, in that order.

    `fn` returns its outputs, and perhaps updates and an `until`. The result is the outputs of all the
    steps, stacked, and the updates to pass to `function`. With `draws_anew`, as in Theano, a random
    value from before the loop is drawn again at each step, unless it is among the non-sequences.
    """
    done = _scanned(
        fn, sequences, outputs_info, non_sequences, n_steps, truncate_gradient, go_backwards, strict, draws_anew
    )
    return _unwrapped(done.stacks, return_list), done.updates


@filter_traceback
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


@filter_traceback
def reduce(
    fn: Callable[..., Any],
    sequences: Any,
    outputs_info: Any,
    non_sequences: Any = None,
    go_backwards: bool = False,
    return_list: bool = False,
    **options: Any,
) -> tuple[Any, OrderedUpdates]:
    """The last step of a `scan`, or the initial states if there are no steps."""
    options = {name: value for name, value in options.items() if name not in _WITHOUT_EFFECT}
    done = _scanned(fn, sequences, outputs_info, non_sequences, go_backwards=go_backwards, **options)
    return _unwrapped([done.states.get(n) or y[-1] for n, y in enumerate(done.stacks)], return_list), done.updates


foldl = functools.partial(reduce, go_backwards=False)
foldr = functools.partial(reduce, go_backwards=True)


@filter_traceback
def scan_checkpoints(
    fn: Callable[..., Any],
    sequences: Any = (),
    outputs_info: Any = None,
    non_sequences: Any = (),
    name: str | None = None,
    n_steps: Any = None,
    save_every_N: int = 10,
    padding: bool = True,
    *,
    draws_anew: bool = False,
) -> tuple[Any, OrderedUpdates]:
    """`scan` that gives, and keeps for its gradient, only every `save_every_N`-th step and the last."""
    if any(isinstance(given, Mapping) for given in [*_listed(sequences), *_listed(outputs_info)]):
        raise user_error(RuntimeError, "scan_checkpoints does not take taps")
    if not isinstance(save_every_N, Variable) and save_every_N < 1:
        raise user_error(ValueError, f"save_every_N must be positive, not {save_every_N}")
    count, rows = _sequence_rows(sequences, n_steps, backwards=False)
    initial = _listed(outputs_info)

    def step(*arguments: Variable) -> Any:
        if _taken_apart(returned := fn(*arguments))[2] is not None:
            raise user_error(ValueError, "scan_checkpoints cannot stop at an until")
        return returned

    def several_steps(first: Variable, *states: Variable) -> Any:
        remaining = iter(states)
        info = [None if given is None else next(remaining) for given in initial]
        length = T.minimum(count - first, save_every_N)
        parts = [x[first : first + length] for x in rows.values()]
        return reduce(step, parts, info, non_sequences, n_steps=length, draws_anew=draws_anew)

    return scan(several_steps, T.arange(0, count, save_every_N), initial)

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
from symdl.analysis.stand_ins import as_symbolic
from symdl.configuration import config
from symdl.control.compounds import compound_loop
from symdl.control.loops import Carry, row_of
from symdl.control.nesting import check_scans_in
from symdl.control.state import has_own_default_update, written_state
from symdl.errors import MissingInputError, filter_traceback, user_error
from symdl.graph import Variable, scope, toposort
from symdl.graph.compound import Compound, flatten, is_shared, parts_in, tensors_in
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
        if not is_shared(target):
            raise user_error(TypeError, f"only shared variables can be updated, and {target!r} is not one")
        super().__setitem__(target, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return hooks.reduced(self)

    def __add__(self, other: Any) -> OrderedUpdates:
        more = dict(other)
        if clashing := [x for x in more if x in self and self[x] is not more[x]]:
            raise user_error(KeyError, f"{label(parts_in(clashing[0])[0])} has two different updates")
        return OrderedUpdates(self | more)

    def __radd__(self, other: Any) -> OrderedUpdates:
        return OrderedUpdates(other) + self


@dataclass
class until:
    """Returned last by a step, to end the loop after the step in which `condition` is true."""

    condition: Any


def _as_list(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _with_taps(given: Any, key: str, default: int) -> tuple[Any, list[int]]:
    spec = given if isinstance(given, Mapping) else {key: given}
    if unknown := spec.keys() - {key, "taps"}:
        raise user_error(ValueError, f"scan expected the keys {key!r} and 'taps' here, not {unknown.pop()!r}")
    if spec.get(key) is None:
        if key == "input" or spec.get("taps"):
            raise user_error(ValueError, f"taps need an {key!r} to refer to")
        return None, []
    taps = [default] if spec.get("taps") is None else _as_list(spec["taps"])
    if not taps or not all(isinstance(tap, numbers.Integral) for tap in taps):
        raise user_error(ValueError, f"taps must be one or more whole numbers, not {taps}")
    return as_symbolic(spec[key]), [int(tap) for tap in taps]


def _sequence_rows(sequences: Any, n_steps: Any, backwards: bool) -> tuple[Variable, dict[Variable, Variable]]:
    """The number of steps, and a placeholder with its sequence for each tap."""
    tapped = [
        (x, taps) for x, taps in (_with_taps(given, "input", 0) for given in _as_list(sequences)) if x is not None
    ]
    if any(isinstance(x, Compound) for x, _ in tapped):
        raise user_error(TypeError, "a sequence cannot be sparse; loop over the numbers of its rows, and index it")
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
    is_pair = (isinstance(item, list | tuple) and len(item) == 2 and is_shared(item[0]) for item in _as_list(part))
    return isinstance(part, Mapping) or (isinstance(part, list | tuple) and bool(part) and all(is_pair))


def _taken_apart(returned: Any) -> tuple[list[Any], dict[Any, Any], Variable | None]:
    """The outputs, the updates and the condition among what a step returns."""
    outputs: list[Any] = []
    updates: dict[Any, Any] = {}
    stop = None
    for part in [returned] if _is_updates(returned) else _as_list(returned):
        if isinstance(part, until):
            if stop is not None:
                raise user_error(ValueError, "a step can return only one until; join the conditions with |")
            stop = T.cast(part.condition, "bool")
            if stop.ndim:
                raise user_error(TypeError, "the condition of until must be a scalar")
        elif _is_updates(part):
            updates |= dict(part)
        else:
            outputs += [as_symbolic(y) for y in _as_list(part)]
    return outputs, updates, stop


class _State(NamedTuple):
    """Of an output: placeholders for its earlier values with what they start as, oldest first, and its taps."""

    earlier: list[tuple[Any, Any]]
    taps: list[int]


def _state(initial: Any, taps: list[int]) -> _State:
    if initial is None:
        return _State([], taps)
    if max(taps) >= 0:
        raise user_error(ValueError, f"the taps of an output must be negative, unlike {taps}")
    if taps != [-1] and isinstance(initial, Compound):
        raise user_error(ValueError, "a sparse state has only the tap -1; pass earlier values on as further states")
    starts = [initial] if taps == [-1] else [initial[n] for n in range(-min(taps))]
    return _State([(_placeholder(x, initial.name), x) for x in starts], taps)


def _placeholder(like: Any, name: str | None) -> Any:
    tensors, rebuild = flatten(like)
    return rebuild([x.type.placeholder(name) for x in tensors])


def _widened(initial: Any, y: Any) -> Any:
    """An initial state in the type that it must take to match what the step returns."""
    if isinstance(initial, Compound):
        return initial.widened_for(y)
    if initial is None or initial.dtype == y.dtype or isinstance(y, Compound):
        return initial
    return T.cast(initial, y.dtype) if common_dtype([initial, y.type.placeholder()]) == y.dtype else initial


def _as_state(new: Any, old: Any) -> Any:
    if isinstance(old, Compound):
        return old.with_parts([_as_state(*pair) for pair in zip(old.parts_of(new, "next value"), old.parts)])
    y = T.as_tensor_variable(new)
    if y.ndim != old.ndim or common_dtype([y, old]) != old.dtype:
        raise user_error(ValueError, f"a step returns {y.type} for a state that starts as {old.type}")
    y = T.patternbroadcast(as_dtype(y, old.dtype), old.broadcastable)
    return y if y.op else T.copy(y)  # only taps are handed on bare, and a truncated gradient follows those


def _add_default_updates(
    results: list[Any], updates: dict[Any, Any], inside: set[Variable], fixed: set[Variable]
) -> None:
    """Those that users have given to the shared variables that a step reads. They are computed `inside` it."""
    while True:
        order = toposort(roots := tensors_in([*results, *updates.values()]), fixed)
        read = {*roots, *(x for node in order if node in inside for x in node.inputs)}
        read.difference_update(tensors_in(list(updates)))
        if not (found := [x for x in order if x in read and has_own_default_update(x)]):
            return
        for x in found:
            updates[x] = _as_state(vars(x)["default_update"], x)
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


def _lend_test_values(pairs: Sequence[tuple[Any, Any]]) -> None:
    """To each placeholder, from its value in the first step, or from the sequence that it is a row of."""
    for placeholder, source in zip(tensors_in([x for x, _ in pairs]), tensors_in([x for _, x in pairs])):
        with suppress(AttributeError, IndexError):  # the source has none, or has no rows
            value = hooks.get_test_value(source)
            placeholder.tag.test_value = value if placeholder.ndim == source.ndim else value[0, ...]


class _Scanned(NamedTuple):
    stacks: list[Any]
    states: dict[int, Any]  # the last value of each output that has an initial one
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
    passed = [as_symbolic(x) for x in _as_list(non_sequences)]
    specs = [_with_taps(given, "initial", -1) for given in _as_list(outputs_info)]
    initials = [_widened(initial, initial) for initial, _ in specs]
    while True:  # traced again if an initial state turns out to be narrower than what the step returns
        states = [_state(initial, taps) for initial, (_, taps) in zip(initials, specs)]
        if config.compute_test_value != "off":
            _lend_test_values([*rows.items(), *(pair for state in states for pair in state.earlier)])
        tapped = [earlier[tap][0] for earlier, taps in states for tap in taps]
        outputs, returned, stop = _taken_apart(_traced(fn, list(rows), tapped, passed))
        if states and len(states) != len(outputs):
            raise user_error(
                ValueError,
                f"the step returns {len(outputs)} outputs, but outputs_info has {len(states)} entries",
            )
        wider = [_widened(initial, y) for initial, y in zip(initials, outputs)]
        if all(new is old for new, old in zip(wider, initials)):
            break
        initials = wider

    carries, newest = [], {}
    for position, (earlier, _) in enumerate(states):
        if earlier:
            olds = [old for old, _ in earlier]
            outputs[position] = _as_state(outputs[position], olds[-1])
            carries += [Carry(old, start, new) for (old, start), new in zip(earlier, [*olds[1:], outputs[position]])]
            newest[position] = len(carries) - 1
    if not all(is_shared(x) for x in returned):
        raise user_error(TypeError, "a step can update only shared variables")
    updates = {x: _as_state(new, x) for x, new in returned.items()}
    results = outputs if stop is None else [*outputs, stop]
    passed = tensors_in(passed)
    fixed = {x for x in passed if x.op is not None}  # these keep the values that they have before the loop
    inside = set(toposort(tensors_in([*results, *updates.values()]), fixed) if draws_anew else built)
    _add_default_updates(results, updates, inside, fixed)
    roots = tensors_in([*results, *updates.values()])
    if strict:
        _check_strict(roots, tensors_in(list(updates)), passed)
    check_scans_in(roots)
    # A step may ignore some of what it is passed, and that still counts as used.
    done = compound_loop(count, rows, carries, outputs, stop, truncate, updates, built, inside, fixed, tuple(passed))
    return _Scanned(done.stacks, {n: done.finals[carry] for n, carry in newest.items()}, OrderedUpdates(done.updates))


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
    if any(isinstance(given, Mapping) for given in [*_as_list(sequences), *_as_list(outputs_info)]):
        raise user_error(RuntimeError, "scan_checkpoints does not take taps")
    if not isinstance(save_every_N, Variable) and save_every_N < 1:
        raise user_error(ValueError, f"save_every_N must be positive, not {save_every_N}")
    count, rows = _sequence_rows(sequences, n_steps, backwards=False)
    initial = _as_list(outputs_info)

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

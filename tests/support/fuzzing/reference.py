"""Evaluates the record of a graph on demand, with Python's own loops and branches, and PyTorch's gradients.

A value carries the writes to state that computing it makes. A call, or a step of a loop, applies those of its results.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from tests.support.fuzzing.terms import get_array, mapped
from tests.support.fuzzing.torch_forms import FORMS, tensor

_STATEFUL = {"draw", "dropout", "batch_normalization"}
_RULES = {}


class Undecided(Exception):
    """The reference has no answer."""


@dataclass(frozen=True, eq=False)
class Write:
    """`move` gives the new state from the old. There is none if the docs leave open whether the state moves."""

    turn: int
    state: object
    move: Callable | None
    maker: "Scope"
    counts_once: bool = False  # however many copies there are


class Value(NamedTuple):
    data: object
    writes: frozenset = frozenset()


def _perhaps(writes):
    return frozenset(replace(write, move=None) for write in writes)


def _unknown(_):
    return None


def _moves(writes):
    """The states that `writes` move, each with its move, in the order of the program."""
    copies = {}
    for write in sorted(writes, key=lambda write: write.turn):
        copies.setdefault((write.turn, write.state), []).append(write)
    for (_, state), group in copies.items():
        certain = [write for write in group if write.move]
        is_known = certain and (len({write.maker for write in group}) == 1 or certain[0].counts_once)
        yield state, certain[0].move if is_known else _unknown


def _array(data):
    return data.detach().numpy() if isinstance(data, torch.Tensor) else data


def _moved(old, moves):
    for move in moves:
        old = None if old is None else move(old)
    return old


def _as_dtype(data, dtype):
    """Floats are rounded as symdl must round them, so that a comparison of exact values comes out the same."""
    data = tensor(data)
    if not data.isfinite().all():
        raise Undecided("a value is not finite")
    if dtype.startswith("float"):
        return data.float().double() if dtype == "float32" else data
    numbers = data.detach().numpy()
    if np.abs(numbers).max(initial=0) > 2**53 or (dtype == "uint64" and (numbers < 0).any()):
        raise Undecided("an integer has too many digits")
    return np.asarray(numbers != 0 if dtype == "bool" else numbers.astype("int64").astype(dtype))


class Scope:
    """Computes the terms that depend on what it has `bound`, or were made after `first`. Its parent has the rest.

    One with `states` of its own is a call, or a step of a loop.
    """

    def __init__(self, parent, bound, states=None, first=np.inf):
        self.parent, self.bound, self.values, self.first = parent, set(bound), dict(bound), first
        self.step = parent.step if states is None else self
        self.states = parent.states if states is None else states

    def __getitem__(self, term):
        if term not in self.values:
            maker = self.maker(term)
            self.values[term] = self._computed(term) if maker is self else maker[term]
        return self.values[term]

    def maker(self, term):
        is_own = (term.name and term.number > self.first) or not self.bound.isdisjoint(term.sources)
        return self if is_own or self.parent is None else self.parent.maker(term)

    def _computed(self, term):
        if term.name is None:
            return Value(_as_dtype(self.read(term.variable), term.dtype))
        data, writes = _RULES.get(term.name, _plain)(self, term, *term.arguments, **term.options)
        return Value(data if isinstance(data, list) else _as_dtype(data, term.dtype), frozenset(writes))

    def gather(self, structure):
        writes = set()
        return Value(mapped(lambda term: writes.update(self[term].writes) or self[term].data, structure), writes)

    def read(self, state):
        value = self.states[state] if state in self.states else get_array(state)
        if value is None:
            raise Undecided("a state is left open")
        return value


def _rule(function):
    _RULES[function.__name__.lstrip("_")] = function
    return function


def _plain(scope, term, /, *arguments, **options):
    (arguments, options), writes = scope.gather((arguments, options))
    try:
        return FORMS[term.name](*arguments, **options), writes
    except (IndexError, ValueError, RuntimeError) as error:
        raise Undecided(f"{term.name} refuses its operands") from error


def _arithmetic(scope, term, *operands):
    """PyTorch stretches any axis of length 1, such as that of a loop which has stopped at once."""
    data, writes = _plain(scope, term, *operands)
    for x in term.operands:
        lengths = zip(np.shape(scope[x].data)[::-1], x.variable.broadcastable[::-1], np.shape(data)[::-1])
        if any(own != common and not may_stretch for own, may_stretch, common in lengths):
            raise Undecided(f"{term.name} refuses its operands")
    return data, writes


_RULES |= dict.fromkeys(["add", "sub", "mul"], _arithmetic)


def _has_computed_length(term):
    is_masked = term.name == "getitem" and term.operands[-1].dtype == "bool"
    return is_masked or term.name == "ifelse" or (term.name == "scan" and term.arguments[2]["until"] is not None)


def _from_shape(scope, term, x, *rest):
    data, writes = _plain(scope, term, x, *rest)
    return data, _perhaps(writes) if any(map(_has_computed_length, x.sources)) else ()


_RULES["extent"] = _RULES["zeros_like"] = _from_shape


@_rule
def _ifelse(scope, _, condition, a, b):
    data, writes = scope[a if scope[condition].data else b]
    return data, writes | scope[condition].writes


@_rule
def _clone(scope, _, y, old, new):
    return Scope(scope, {old: scope[new]})[y]


@_rule
def _grad(scope, _, cost, wrt):
    points = [scope[x].data.clone().requires_grad_() for x in wrt]
    total = Scope(scope, {x: Value(point) for x, point in zip(wrt, points)})[cost].data
    total = total + sum(0 * point.sum() for point in points)  # PyTorch refuses what is disconnected
    return list(torch.autograd.grad(total, points, create_graph=True)), scope[cost].writes


@_rule
def _part(scope, _, whole, n):
    parts, writes = scope[whole]
    return parts[n], _perhaps(writes) if whole.name == "grad" and not parts[n].any() else writes


def _drawn(scope, term, noise, shape):
    shape = tuple(map(int, shape))
    is_counter = get_array(noise.key).size == 1  # how far a RandomState moves depends on the draw, so copies differ
    write = Write(term.number, noise.key, lambda key: noise(key, shape)[1], scope, counts_once=is_counter)
    return tensor(noise(scope.read(noise.key), shape)[0]), write


@_rule
def _draw(scope, term, noise, extents):
    shape, writes = scope.gather(extents)
    sample, write = _drawn(scope, term, noise, shape)
    return sample, {*writes, write}


@_rule
def _dropout(scope, term, noise, x):
    data, writes = scope[x]
    mask, write = _drawn(scope, term, noise, data.shape)
    return data * mask, {*writes, write}


@_rule
def _batch_normalization(scope, term, layer, *operands):
    (x, scale, shift), writes = scope.gather(operands)
    count = len(x)
    mean = x.sum(0) / max(count, 1)
    squares = (x - mean).square().sum(0)

    def towards(state, seen, is_seen):
        share = (1 - layer.momentum) * is_seen
        return Write(term.number, state, lambda old: torch.lerp(tensor(old), seen, share), scope)

    writes |= {towards(layer.mean, mean, count > 0), towards(layer.variance, squares / max(count - 1, 1), count > 1)}
    return (x - mean) / (squares / max(count, 1) + layer.epsilon).sqrt() * scale + shift, writes


@_rule
def _running_normalization(scope, _, layer, *operands):
    (x, scale, shift), writes = scope.gather(operands)
    if layer.mean in scope.states.get("moved by earlier examples", ()):
        raise Undecided("a state is left open")
    mean, variance = tensor(scope.read(layer.mean)), tensor(scope.read(layer.variance))
    return (x - mean) / (variance + layer.epsilon).sqrt() * scale + shift, writes


class _Steps:
    """The steps of a loop, each of which sees the state that those before it have left."""

    def __init__(self, scope, first=np.inf):
        self.scope, self.first, self.states = scope, first, dict(scope.states)
        self.moves, self.from_outside = {}, set()

    def run(self, bound, results):
        step = Scope(self.scope, bound, dict(self.states), self.first)
        data, writes = step.gather(results)
        self.from_outside |= {write for write in writes if write.maker.step is not step}
        for state, move in _moves(write for write in writes if write.maker.step is step):
            self.states[state] = _moved(self.states.get(state, get_array(state)), [move])
            self.moves.setdefault(state, []).append(move)
        return data

    def cut(self):
        """No gradient goes back through the state that the steps so far have left."""
        for state, moves in self.moves.items():
            self.states[state] = _moved(self.states[state], [_array])
            moves.append(_array)

    def writes(self, term):
        """One for each state that the steps have moved, and those of the values from before the loop."""
        moves = {state: functools.partial(_moved, moves=moves) for state, moves in self.moves.items()}
        own = {Write(term.number, state, move, self.scope) for state, move in moves.items()}
        # What no step has needed may still have been computed beforehand.
        return own | self.from_outside | _perhaps(self._unneeded(term))

    def _unneeded(self, term):
        varying = {term.arguments[1]} if term.name == "vectorize" else set()
        for x in term.sources:
            maker = self.scope.maker(x)
            if x in maker.bound:
                yield from maker[x].writes
            elif x.name in _STATEFUL and x.number < self.first and varying.isdisjoint(x.sources):
                source = x.arguments[0]
                states = [source.mean, source.variance] if x.name == "batch_normalization" else [source.key]
                yield from (Write(x.number, state, None, maker) for state in states)


def _stacked(rows, model):
    """`model` gives the shape of a row, if there is none."""
    return torch.stack([tensor(row) for row in rows]) if rows else torch.zeros(0, *model().shape)


def _blank_row(stack):
    return (torch if isinstance(stack, torch.Tensor) else np).zeros(stack.shape[1:], dtype=stack.dtype)


@_rule
def _vectorize(scope, term, y, old, stack):
    (examples, writes), steps, rows = scope[stack], _Steps(scope), []
    for example in examples:
        steps.states["moved by earlier examples"] = {*scope.states.get("moved by earlier examples", ()), *steps.moves}
        rows.append(steps.run({old: Value(example, writes)}, y))
    data = _stacked(rows, lambda: _Steps(scope).run({old: Value(_blank_row(examples))}, y))
    return data, steps.writes(term) | _perhaps(writes)


def _tapped(sequence):
    """A sequence for each tap."""
    if not isinstance(sequence, dict):
        return [sequence]
    rows, taps = sequence["input"], sequence["taps"]
    if (count := len(rows) - max(taps) + min(taps)) < 0:
        raise Undecided("a sequence is too short for its taps")
    return [rows[tap - min(taps) :][:count] for tap in taps]


@_rule
def _scan(scope, term, sequences, outputs_info, body, first, is_fold, **options):
    (sequences, outputs_info, options, initial), writes = scope.gather(
        (sequences, outputs_info, options, list(body["updates"]))
    )
    sequences = [rows for sequence in sequences for rows in _tapped(sequence)]
    count = int(options["n_steps"]) if "n_steps" in options else min(map(len, sequences))
    taps = [[] if x is None else x["taps"] if isinstance(x, dict) else [-1] for x in outputs_info]
    starts = [[] if x is None else list(x["initial"]) if isinstance(x, dict) else [x] for x in outputs_info]
    results = body["outputs"], list(body["updates"].values()), body["until"]

    def run(steps, rows, histories, updated):
        earlier = [history[tap] for history, own in zip(histories, taps) for tap in own]
        bound = zip([*body["parameters"], *body["updates"]], [*rows, *earlier, *updated], strict=True)
        return steps.run({x: Value(data) for x, data in bound}, results)

    def loop(first_with_gradient):
        steps, histories, updated = _Steps(scope, first), [list(start) for start in starts], initial
        for t in range(count):
            rows = [rows[-1 - t if options.get("go_backwards") else t] for rows in sequences]
            outputs, updated, stops = run(steps, rows, histories, updated)
            if t < first_with_gradient:
                outputs, updated = ([x.detach() for x in values] for values in (outputs, updated))
                steps.cut()
            for history, output in zip(histories, outputs):
                history.append(output)
            if stops:
                break
        return steps, histories, updated

    steps, histories, updated = loop(0)
    if options.get("truncate_gradient", -1) >= 0:
        steps, histories, updated = loop(len(histories[0]) - len(starts[0]) - options["truncate_gradient"])

    def model(n):
        return (
            starts[n][0] if starts[n] else run(_Steps(scope, first), map(_blank_row, sequences), starts, initial)[0][n]
        )

    outputs = [
        history[-1] if is_fold else _stacked(history[len(starts[n]) :], functools.partial(model, n))
        for n, history in enumerate(histories)
    ]
    return [*outputs, *updated], writes | steps.writes(term)


def expected(graph, leaves):
    """The outputs of one call, and the shared variables that it changes. One that is left open has the value None."""
    outer = Scope(None, {}, leaves)
    scope = Scope(outer, {old: outer[new] for old, new in graph.givens.items()})
    (outputs, updated), writes = scope.gather((graph.outputs, list(graph.updates.values())))
    changed = {x.variable: _array(data) for x, data in zip(graph.updates, updated)}
    frozen = graph.no_default_updates
    for state, move in _moves(writes):
        if frozen is not True and state not in (frozen or ()):
            changed[state] = _moved(changed[state] if state in changed else outer.read(state), [move, _array])
    return [_array(data) for data in outputs], changed

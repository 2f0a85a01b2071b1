"""Builds a graph through the public functions, and records each call that it makes.

`T.tanh(x)` here is a `Term`: symdl's variable, with the name "tanh" and its arguments. The reference evaluates that
record, so it never sees what symdl made of it, and a generator writes each operation once.
"""

import functools
import itertools
import operator
from dataclasses import dataclass, field
from types import ModuleType

import numpy as np

import symdl
import symdl.ifelse
import symdl.sparse
from symdl import nn
from symdl.graph import Constant
from symdl.graph.shared_variables import SharedVariable
from symdl.sandbox.rng_mrg import MRG_RandomStreams
from symdl.tensor.shared_randomstreams import RandomStreams

_next_number = itertools.count().__next__
get_array, set_array = SharedVariable.get_value, SharedVariable.set_value  # also that behind a RandomState


def mapped(function, structure):
    """With `function` of each term in its place."""
    if isinstance(structure, Term):
        return function(structure)
    if type(structure) in (list, tuple):
        return type(structure)(mapped(function, x) for x in structure)
    if type(structure) is dict:
        return {mapped(function, key): mapped(function, x) for key, x in structure.items()}
    return structure


def variables(structure):
    return mapped(lambda term: term.variable, structure)


class Term:
    """One without a name is an input, a shared variable or a placeholder. Its `sources` include itself."""

    __array_ufunc__ = None

    def __init__(self, variable, name=None, /, *arguments, **options):
        self.variable, self.name, self.arguments, self.options = variable, name, arguments, options
        self.number, self.operands = _next_number(), []
        mapped(self.operands.append, (arguments, options))
        self.sources = {self}.union(*(x.sources for x in self.operands))

    dtype = property(lambda self: self.variable.dtype)
    ndim = property(lambda self: self.variable.ndim)
    T = property(lambda self: call("transpose", lambda x: x.T, self))

    @property
    def shape(self):
        return tuple(call("extent", lambda x, axis: x.shape[axis], self, axis) for axis in range(self.ndim))


def _parts(whole):
    return [Term(x, "part", whole, n) for n, x in enumerate(whole.variable)]


def call(name, function, /, *arguments, **options):
    made = function(*variables(arguments), **variables(options))
    if isinstance(made, Constant):
        return Term(made, "constant", made.data)
    term = Term(made, name, *arguments, **options)
    if isinstance(made, list | tuple):
        return _parts(term)
    return next((x for x in term.operands if x.variable is made), term)


def _add_methods():
    binary = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and_", "or_", "xor"]
    for name in [*binary, "lt", "le", "gt", "ge", "neg", "abs", "invert", "getitem"]:
        function, stem = functools.partial(call, name, getattr(operator, name)), name.rstrip("_")
        setattr(Term, f"__{stem}__", lambda *operands, f=function: f(*operands))
        if name in binary:
            setattr(Term, f"__r{stem}__", lambda a, b, f=function: f(b, a))
    for name in ("dimshuffle", "reshape", "flatten", "sum"):
        function = functools.partial(call, name, lambda x, *rest, n=name, **options: getattr(x, n)(*rest, **options))
        setattr(Term, name, lambda *operands, f=function, **options: f(*operands, **options))


_add_methods()


class Recording:
    """A module of symdl, for terms."""

    def __init__(self, module, prefix=""):
        self._module, self._prefix = module, prefix

    def __getattr__(self, name):
        found = getattr(self._module, name)
        return (
            Recording(found) if isinstance(found, ModuleType) else functools.partial(call, self._prefix + name, found)
        )


T, sparse = Recording(symdl.tensor), Recording(symdl.sparse, "sparse.")


def shared(value, **options):
    return Term(symdl.shared(value, **options))


def _write_into(name, part, y):
    return Term(getattr(symdl.tensor, name)(*variables([part, y])), name, *part.arguments, y)


set_subtensor, inc_subtensor = (functools.partial(_write_into, name) for name in ("set_subtensor", "inc_subtensor"))


def ifelse(condition, a, b):
    return call("ifelse", symdl.ifelse.ifelse, condition, a, b)


def where_positive(name, x):
    """A function that is NaN elsewhere, behind a switch."""
    return call(
        "where_positive", lambda name, x: symdl.tensor.switch(x > 0, getattr(symdl.tensor, name)(x), 0), name, x
    )


def grad(cost, wrt):
    return call("grad", functools.partial(symdl.grad, disconnected_inputs="ignore"), cost, wrt)


def clone(y, old, new):
    term = Term(symdl.clone(y.variable, variables({old: new})), "clone", y, old, new)
    term.sources = {term} | (y.sources - {old}) | (new.sources if old in y.sources else set())
    return term


def vectorize(y, old, stack):
    term = Term(symdl.vectorize(y.variable, variables({old: stack})), "vectorize", y, old, stack)
    term.sources = {term} | (y.sources - {old}) | stack.sources
    return term


@dataclass
class Step:
    """What the function of a `scan` returns."""

    outputs: list
    until: Term | None = None
    updates: dict = field(default_factory=dict)


def scan(function, sequences=(), outputs_info=(), is_fold=False, **options):
    """The outputs, or for a fold their last values, and the updates that the step has asked for."""
    first, body = _next_number(), {}

    def on_variables(*placeholders):
        parameters = [Term(x) for x in placeholders]
        step = function(*parameters)
        body.update(parameters=parameters, **vars(step))
        stop = [] if step.until is None else [symdl.until(step.until.variable)]
        return variables(step.outputs), variables(step.updates), *stop

    given = variables([list(sequences), list(outputs_info)])
    made, updates = (symdl.reduce if is_fold else symdl.scan)(on_variables, *given, **variables(options))
    results = [*(made if isinstance(made, list) else [made]), *(updates[x.variable] for x in body["updates"])]
    whole = Term(results, "scan", list(sequences), list(outputs_info), body, first=first, is_fold=is_fold, **options)
    parts, count = _parts(whole), len(body["outputs"])
    return parts[:count], dict(zip(body["updates"], parts[count:]))


class Noise:
    """Says what one draw gives from a key. `twin` makes the same draw alone, from extents, and gives its own key."""

    def __init__(self, key, twin, ndim):
        self.key, self._known = key, {}
        self._extents = [symdl.tensor.lscalar() for _ in range(ndim)]
        self._draw, self._own_key = twin(self._extents)

    @functools.cached_property
    def _function(self):
        return symdl.function(self._extents, self._draw, symdl.Mode("py", None))

    def __call__(self, key, shape):
        """The noise, and the next key."""
        if (case := (key.tobytes(), shape)) not in self._known:
            set_array(self._own_key, key)
            self._known[case] = self._function(*shape), get_array(self._own_key)
        return self._known[case]


def draw(seed, distribution, shape, dtype, is_native=True):
    def make(extents):
        sample = getattr((MRG_RandomStreams if is_native else RandomStreams)(seed), distribution)(
            tuple(extents), dtype=dtype
        )
        return sample, sample.rng

    made, key = make(variables(shape))
    return Term(made, "draw", Noise(key, make, len(shape)), shape)


class Dropout:
    def __init__(self, seed):
        self._layer, self._twin = nn.Dropout(0.5), nn.Dropout(0.5)
        self._layer.key.set_value(np.full_like(self._layer.key.get_value(), seed))

    def __call__(self, x):
        def scaled_mask(extents):
            return self._twin(symdl.tensor.ones(extents, x.dtype), training=True), self._twin.key

        noise = Noise(self._layer.key, scaled_mask, x.ndim)
        return Term(self._layer(x.variable, training=True), "dropout", noise, x)


class BatchNormalization:
    """Of matrices with two columns."""

    def __init__(self):
        self.layer = nn.BatchNormalization(momentum=0.75, epsilon=0.125, input_shape=[2])
        self.weights = [Term(self.layer.scale), Term(self.layer.shift)]

    def __call__(self, x, training):
        name = "batch_normalization" if training else "running_normalization"
        return Term(self.layer(x.variable, training=training), name, self.layer, x, *self.weights)

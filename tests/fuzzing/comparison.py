"""Calls a random function at changing sizes, which takes it through its variants, beside the interpreter."""

from collections import Counter

import numpy as np

import symdl
from fuzzing.basic_graphs import SIZES, RandomGraph
from fuzzing.values import laid_out, numbers
from symdl.compile.interpreter import Interpreter
from symdl.graph import toposort
from symdl.inspecting.rounding import Doubt
from symdl.primitives import Concat, View

TALLY = Counter()  # what became of the calls
_SIGNED_ZEROS = {
    "add",
    "sub",
    "mul",
    "neg",
    "abs",
    "switch",
    "floor",
    "ceil",
    "cast",
    "lt",
    "gt",
    "ge",
    "isnan",
    "size",
}


class _Keeping(Interpreter):
    keeps_values = True

    def finish(self, values, leaves, trips):
        self.values = values


def _is_ill_conditioned(reference, position, leaves, found, differs):
    """Whether the interpreter's own result moves as far when its rounding is disturbed."""
    interpreter = _Keeping([reference.computation.roots[position]])
    interpreter(leaves)
    steps = [x for x in interpreter.order if x.op is not None]
    with np.errstate(all="ignore"):
        return bool(steps) and Doubt({}).allows(found, ..., steps, interpreter.values)[differs].all()


def _keeps_signs_of_zeros(root):
    return all(x.op is None or isinstance(x.op, View | Concat) or x.op.name in _SIGNED_ZEROS for x in toposort([root]))


def _outcome(function, state, arguments, borrowed):
    """The outputs, or None for a refusal, and the shared variables' values. An argument may be one's storage."""
    for x, value in state.items():
        x.set_value(value)
    arguments = [borrowed[n].get_value(borrow=True) if n in borrowed else x for n, x in enumerate(arguments)]
    try:
        results = function(*arguments)
    except (IndexError, ValueError, ZeroDivisionError) as error:
        if not getattr(error, "blames_input", False):
            raise
        return None, {x: x.get_value() for x in state}
    for n, result in enumerate(results):
        assert not any(np.may_share_memory(result, other) for other in (*arguments, *results[:n])), "an alias"
    return results, {x: x.get_value() for x in state}


def _compare(reference, leaves, got, wanted):
    computation = reference.computation
    tolerance = 2e-4 if any(x.dtype == "float32" for x in computation.nodes) else 1e-10
    for position, (root, a, b) in enumerate(zip(computation.roots, got, wanted, strict=True)):
        assert (a.dtype, a.shape) == (b.dtype, b.shape), f"result {position} has another type or shape"
        if a.dtype.kind == "f":
            scale = np.abs(b[np.isfinite(b)]).max(initial=0.01)
            differs = ~np.isclose(a, b, rtol=0, atol=tolerance * scale, equal_nan=True)
            assert not (_keeps_signs_of_zeros(root) and (np.signbit(a) != np.signbit(b))[b == 0].any()), "a zero's sign"
        else:
            differs = np.asarray(a != b)
        if differs.any():
            message = f"result {position} has {a[differs][:3]} for {b[differs][:3]}, in {differs.sum()} of {a.shape}"
            assert a.dtype.kind == "f" and _is_ill_conditioned(reference, position, leaves, a, differs), message
            TALLY["results within the interpreter's own rounding"] += 1


def check_random_graph(rng, calls=3, mode="FAST_RUN", profile=False, kind=RandomGraph, is_extreme=False):
    """With extreme numbers the rules for stability are left out, as it is their purpose to differ there."""
    graph = kind(rng)
    options = {"updates": graph.updates, "on_unused_input": "ignore"}
    inputs, mode = [node.variable for node in graph.inputs], symdl.compile.get_mode(mode)
    compiled = symdl.function(
        inputs, graph.outputs, mode.excluding(*["stability"] * is_extreme), profile=profile, **options
    )
    reference = symdl.function(inputs, graph.outputs, symdl.Mode("py", None), **options)
    lengths, generator = dict(graph.lengths), np.random.default_rng(rng.randrange(2**32))

    def draw(node):
        shape = [lengths[axis] for axis in node.axes]
        return numbers(generator, shape, node.variable.dtype, is_extreme and generator.random() < 0.6)

    for _ in range(calls):
        state = {x: x.get_value() for x in reference.get_shared()} | {
            node.variable: draw(node) for node in graph.shared
        }
        arguments = [laid_out(generator, draw(node)) for node in graph.inputs]
        alike = ((n, y) for n, x in enumerate(graph.inputs) for y in graph.shared if y.axes == x.axes)
        borrowed = {n: y.variable for n, y in alike if y.variable.type == inputs[n].type and generator.random() < 0.5}
        untouched = [np.array(state[borrowed[n]] if n in borrowed else x) for n, x in enumerate(arguments)]
        (got, after), (again, _), (wanted, wanted_after) = (
            _outcome(f, state, arguments, borrowed) for f in (compiled, compiled, reference)
        )
        assert (got is None) == (wanted is None), "only one back end refused the call"
        assert [x.tobytes() for x in got or ()] == [x.tobytes() for x in again or ()], "a second call gave other bits"
        for n, (x, before) in enumerate(zip(arguments, untouched)):
            assert n in borrowed or x.tobytes() == before.tobytes(), "an argument has changed"
        updated = [] if got is None else list(reference.computation.updates)
        assert all(after[x].tobytes() == state[x].tobytes() for x in state if x not in updated), "a state has changed"
        if got is not None:
            leaves = dict(zip(inputs, (x.astype(x.dtype.name) for x in untouched))) | state
            _compare(reference, leaves, [*got, *map(after.get, updated)], [*wanted, *map(wanted_after.get, updated)])
        TALLY["calls that both refused" if got is None else "calls that agreed"] += 1
        name = rng.choice(graph.base)
        lengths[name] = rng.choice([n for n in SIZES if n <= graph.lengths[name] + 3])

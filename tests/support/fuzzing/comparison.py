"""Calls a random function at changing sizes, which takes it through its variants, and checks the results.

The optimized function must agree with the interpreter, and the interpreter with the reference in PyTorch.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

import symdl
from symdl.graph import toposort
from symdl.graph.primitives import Concat, View
from symdl.inspecting.modes.rounding import Doubt
from symdl.interpreter.evaluation import Interpreter
from tests.support.fuzzing.basic_graphs import RandomGraph
from tests.support.fuzzing.terms import get_array, set_array
from tests.support.fuzzing.values import laid_out, numbers, with_duplicates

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


def _is_ill_conditioned(interpreted, position, leaves, found, differs):
    """Whether the interpreter's own result moves as far when its rounding is disturbed."""
    interpreter = _Keeping([interpreted.computation.roots[position]])
    interpreter(leaves)
    steps = [x for x in interpreter.order if x.op is not None]
    with np.errstate(all="ignore"):
        return bool(steps) and Doubt({}).allows(found, ..., steps, interpreter.values)[differs].all()


def _keeps_signs_of_zeros(root):
    return all(x.op is None or isinstance(x.op, View | Concat) or x.op.name in _SIGNED_ZEROS for x in toposort([root]))


class Outcome(NamedTuple):
    outputs: list
    state: dict
    refusal: Exception | None = None


def _outcome(function, state, arguments, borrowed, matrices):
    """An argument may be a shared variable's storage."""
    for x, value in state.items():
        set_array(x, value)
    arguments = [borrowed[n].get_value(borrow=True) if n in borrowed else x for n, x in enumerate(arguments)]
    try:
        results = function(*arguments, *matrices)
    except (IndexError, ValueError, ZeroDivisionError) as error:
        if not getattr(error, "blames_input", False):
            raise
        return Outcome([], {x: get_array(x) for x in state}, error)
    for n, result in enumerate(results):
        assert not any(np.may_share_memory(result, other) for other in (*arguments, *results[:n])), "an alias"
    return Outcome(results, {x: get_array(x) for x in state})


def _differences(interpreted, got, wanted):
    """Which elements differ by more than rounding would, at the lowest precision that the graph has."""
    if got.dtype.kind != "f":
        return np.asarray(got != wanted)
    tolerance = 2e-4 if any(x.dtype == "float32" for x in interpreted.computation.nodes) else 1e-10
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0.01)
    return ~np.isclose(got, wanted, rtol=0, atol=tolerance * scale, equal_nan=True)


def _require_close(interpreted, position, leaves, got, wanted, source):
    assert got.shape == wanted.shape, f"result {position} has shape {got.shape}, not {source}'s {wanted.shape}"
    differs = _differences(interpreted, got, wanted)
    if differs.any():
        found = wanted if source == "PyTorch" else got  # whichever is not the interpreter's
        is_excused = got.dtype.kind == "f" and _is_ill_conditioned(interpreted, position, leaves, found, differs)
        where = f"in {differs.sum()} of {got.shape}"
        assert is_excused, f"result {position} has {got[differs][:3]} for {source}'s {wanted[differs][:3]}, {where}"
    TALLY[f"results {'too ill-conditioned to compare' if differs.any() else 'that agreed'} with {source}"] += 1


def _compare_with_interpreter(interpreted, leaves, got, wanted):
    assert (got.refusal is None) == (wanted.refusal is None), f"only one refused: {got.refusal or wanted.refusal}"
    updated = [] if got.refusal else list(interpreted.computation.updates)
    kept = [x for x in got.state if x not in updated]
    assert all(got.state[x].tobytes() == leaves[x].tobytes() for x in kept), "a state has changed"
    results = ([*outcome.outputs, *map(outcome.state.get, updated)] for outcome in (got, wanted))
    for position, (a, b) in enumerate(zip(*results, strict=True)):
        assert a.dtype == b.dtype, f"result {position} has another type"
        _require_close(interpreted, position, leaves, a, b, "the interpreter")
        if a.dtype.kind == "f" and _keeps_signs_of_zeros(interpreted.computation.roots[position]):
            assert not (np.signbit(a) != np.signbit(b))[b == 0].any(), "a zero's sign"
    TALLY["calls that were refused" if got.refusal else "calls that agreed with the interpreter"] += 1


def _compare_with_pytorch(graph, interpreted, leaves, got):
    """`got` is the interpreter's outcome."""
    from tests.support.fuzzing.reference import Undecided, expected

    try:
        outputs, changed = expected(graph, leaves)
    except Undecided as reason:
        TALLY[f"calls without PyTorch's answer, as {reason}"] += 1
        return
    assert got.refusal is None, f"a call that PyTorch computes was refused: {got.refusal}"
    for position, (a, b) in enumerate(zip(got.outputs, outputs, strict=True)):
        _require_close(interpreted, position, leaves, a, b, "PyTorch")
    updated = list(interpreted.computation.updates)
    assert all(x in updated or value is None for x, value in changed.items()), "a state that should move has no update"
    for position, x in enumerate(updated, len(outputs)):
        if (value := changed.get(x, leaves[x])) is None:
            TALLY["states that the docs leave open"] += 1
        else:
            _require_close(interpreted, position, leaves, got.state[x], value, "PyTorch")
    TALLY["calls that agreed with PyTorch"] += 1


def _check_call(graph, compiled, interpreted, generator, draw, with_pytorch):
    inputs = [node.variable for node in graph.inputs]
    state = {x: get_array(x) for x in interpreted.get_shared()} | {node.variable: draw(node) for node in graph.shared}
    arguments = [laid_out(generator, draw(node)) for node in graph.inputs]
    dense = {node.variable: draw(node) * (draw(node) > 0) for node in graph.sparse_inputs}
    matrices = [with_duplicates(generator, array, x.format) for x, array in dense.items()]
    alike = ((n, y) for n, x in enumerate(graph.inputs) for y in graph.shared if y.axes == x.axes)
    borrowed = {n: y.variable for n, y in alike if y.variable.type == inputs[n].type and generator.random() < 0.5}
    untouched = [np.array(state[borrowed[n]] if n in borrowed else x) for n, x in enumerate(arguments)]
    got, again, wanted = (_outcome(f, state, arguments, borrowed, matrices) for f in (compiled, compiled, interpreted))
    assert [x.tobytes() for x in got.outputs] == [x.tobytes() for x in again.outputs], "a second call gave other bits"
    for n, (x, before) in enumerate(zip(arguments, untouched)):
        assert n in borrowed or x.tobytes() == before.tobytes(), "an argument has changed"
    leaves = dict(zip(inputs, (x.astype(x.dtype.name) for x in untouched))) | state | dense
    for x, matrix in zip(dense, matrices):
        leaves |= zip(x.parts, x.type.take_apart(matrix, False, None, "an argument"))
    _compare_with_interpreter(interpreted, leaves, got, wanted)
    if with_pytorch:
        _compare_with_pytorch(graph, interpreted, leaves, wanted)


def check_random_graph(
    rng, calls=3, mode="FAST_RUN", kind=RandomGraph, is_extreme=False, with_pytorch=False, resizes=True
):
    """With extreme numbers the rules for stability are left out, as it is their purpose to differ there."""
    graph = kind(rng)
    compiled = graph.function(symdl.compile.get_mode(mode).excluding(*["stability"] * is_extreme))
    interpreted = graph.function(symdl.Mode("py", None))
    lengths, generator = dict(graph.lengths), np.random.default_rng(rng.randrange(2**32))

    def draw(node):
        shape = [lengths[axis] for axis in node.axes]
        return numbers(generator, shape, node.variable.dtype, is_extreme and generator.random() < 0.6)

    for _ in range(calls):
        _check_call(graph, compiled, interpreted, generator, draw, with_pytorch and not is_extreme)
        if resizes:
            name = rng.choice(graph.base)
            lengths[name] = rng.choice([n for n in graph.sizes if n <= graph.lengths[name] + 3])

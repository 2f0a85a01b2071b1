"""What every library routine has from its row: merging, shapes, and a place in the cache."""

import itertools
import pickle
import sys
from collections import Counter

import numpy as np
import pytest

import symdl
import symdl.tensor as T
from symdl.graph import toposort
from symdl.graph.primitives import External, items
from symdl.interpreter import evaluation
from symdl.rewrite.engine import RULES, Rule
from symdl.rewrite.optimizer import Optimizer
from symdl.tensor import callbacks, nlinalg, slinalg
from symdl.tensor.external import ROUTINES
from tests.support.library_calls import CALLS, POINT, cost_of, definite, draws
from tests.support.slow import slow_except

m, v = T.dmatrix("m"), T.dvector("v")


@pytest.fixture
def calls(monkeypatch):
    """How often each routine has run."""
    counts, run = Counter(), callbacks._run
    monkeypatch.setattr(callbacks, "_run", lambda op, arrays: counts.update([op.name]) or run(op, arrays))
    return counts


def test_the_table_of_calls_has_every_routine():
    results = [y for build in CALLS.values() for y in build(m)]
    graph = toposort([*results, *draws(), T.hessian(nlinalg.det(m), m)])
    assert {x.op.name for x in graph if isinstance(x.op, External)} == set(ROUTINES)


@pytest.mark.parametrize("name", slow_except(CALLS, "general", "cholesky", "eigh", "sort", "rfft"))
def test_equal_calls_are_made_once_and_shapes_need_none(name, calls):
    results = CALLS[name](m)
    loaded_m, loaded = pickle.loads(pickle.dumps((m, results)))
    once = [*results, T.grad(cost_of(results), m)]
    twice = [*once, *CALLS[name](m), *symdl.clone(loaded, {loaded_m: m})]
    counts = []
    for outputs in (once, twice):
        f = symdl.function([m], outputs)
        optimized = f.computation.optimized
        values = evaluation.Interpreter(optimized.plain_roots, optimized.checks, optimized.conditions)({m: POINT})
        counts.append(calls.copy())
        calls.clear()
    assert counts[0] == counts[1] != {}
    shapes = symdl.function([m], [y.shape for y in results], "FAST_COMPILE", on_unused_input="ignore")(POINT)
    assert list(map(tuple, shapes)) == [value.shape for value in values[: len(shapes)]]
    assert set(calls) <= {"unique", "lstsq", "sparse_pattern", "assert"}


@pytest.mark.simulated
def test_a_value_and_its_gradient_share_their_calls(calls):
    a = definite(m)
    cost = T.sin(slinalg.solve(a, v) + slinalg.solve_symmetric(a, v)).sum() + nlinalg.svd(m, False)[0][0, 0] ** 2
    cost += nlinalg.svd(m, compute_uv=False)[0]
    f = symdl.function([m, v], [cost, T.grad(cost, m)])
    value, _ = f(POINT, POINT[0])
    assert calls == {"solve": 2, "svd": 1, "singular_values": 1}
    x, (u, s, _) = np.linalg.solve(a.eval({m: POINT}), POINT[0]), np.linalg.svd(POINT)
    np.testing.assert_allclose(value, np.sin(2 * x).sum() + u[0, 0] ** 2 + s[0])


def test_calls_with_other_options_stay_apart():
    outputs = [T.sort(m, 0), T.sort(m, 1), slinalg.solve_lower_triangular(m, m), slinalg.solve_upper_triangular(m, m)]
    a = POINT[:3]
    expected = [np.sort(a, 0), np.sort(a, 1), np.linalg.solve(np.tril(a), a), np.linalg.solve(np.triu(a), a)]
    np.testing.assert_allclose(symdl.function([m], outputs)(a), expected, atol=1e-12)
    np.testing.assert_array_equal([symdl.function([m], y)(a) for y in outputs[:2]], expected[:2])  # in the cache too


def test_a_row_has_the_shapes_that_the_library_gives_or_refuses_the_operands():
    """Compiled code relies on that, for empty and misshapen operands too."""
    results = [*nlinalg.svd(m), *nlinalg.svd(m, False), nlinalg.svd(m, compute_uv=False), nlinalg.pinv(m)]
    results += [y for mode in ("reduced", "complete", "raw") for y in nlinalg.qr(m, mode)]
    results += [*nlinalg.eigh(m), *nlinalg.eig(m), nlinalg.matrix_inverse(m), slinalg.expm(m), slinalg.cholesky(m)]
    results += [slinalg.solve(m, v), slinalg.solve_lower_triangular(m, v), nlinalg.lstsq(m, v)[0], T.argtopk(m, 2)]
    results += [T.fft.rfft(m), T.fft.irfft(T.stack([m, m], -1)), T.iv(v, m), T.searchsorted(v, m)]
    for call in {x for x in toposort(results) if isinstance(x.op, External)}:
        f = symdl.function(
            [m, v], [z for y in items(call) for z in (y, y.shape)], "FAST_COMPILE", on_unused_input="ignore"
        )
        passed = 0
        for rows, columns, length in itertools.product([0, 1, 2], repeat=3):
            try:
                found = f(np.eye(rows, columns), np.ones(length))
            except ValueError:
                continue
            passed += 1
            assert [y.shape for y in found[::2]] == list(map(tuple, found[1::2])), (call, rows, columns, length)
        assert passed


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (nlinalg.matrix_inverse(m), r"matrix_inverse needs a square matrix\n  'm' has shape \(4, 3\)"),
        (slinalg.solve(m[:3], m), "solve needs as many rows"),
        (T.topk(m, 4), "topk needs a kth"),
        (T.fft.rfft(m[:, :0]), "rfft needs a signal"),
        (T.shared_randomstreams.RandomStreams(1).normal([m.shape[1] - 5]), "negative extent"),
    ],
)
def test_operands_are_checked_even_if_only_a_shape_is_used(y, message, mode):
    with pytest.raises(ValueError, match=message):
        symdl.function([m], y.shape)(POINT)


@pytest.mark.simulated
def test_a_cached_routine_finds_its_calls_and_their_lines_without_rewriting(monkeypatch):
    def to_sort(node, shapes):
        return T.sort(node.inputs[0], 0)

    monkeypatch.setattr("symdl.rewrite.optimizer.RULES", [*RULES, Rule("to_sort", "algebra", "", (T.tan,), to_sort)])
    symdl.function([m], [nlinalg.matrix_inverse(m), nlinalg.matrix_inverse(m - 1), T.tan(m)])(POINT[:3])
    first, line = nlinalg.matrix_inverse(m), sys._getframe().f_lineno
    second = nlinalg.matrix_inverse(m - 1)
    f = symdl.function([m], [first, second, T.tan(m)])
    monkeypatch.setattr(Optimizer, "__call__", None)
    a = POINT[1:]
    np.testing.assert_allclose(f(a), [np.linalg.inv(a), np.linalg.inv(a - 1), np.sort(a, 0)])
    for singular, wanted in [(np.zeros((3, 3)), line), (np.diag([1.0, 2, 0]) + 1, line + 1)]:
        with pytest.raises(np.linalg.LinAlgError) as error:
            f(singular)
        assert f"line {wanted}:" in error.value.__notes__[0]


def test_debug_mode_tells_equal_routines_apart():
    a = definite(m)
    f = symdl.function([m], [slinalg.cholesky(a + 1e-5 * n) * 2 for n in (3, 1, 2)], mode="DebugMode")
    np.testing.assert_allclose(f(POINT)[1], 2 * np.linalg.cholesky(a.eval({m: POINT}) + 1e-5))

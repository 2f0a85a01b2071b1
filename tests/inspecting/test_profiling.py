import gc
import io
import subprocess
import sys
import weakref

import numpy as np
import pytest

import symdl
import symdl.tensor as T
from symdl.graph import toposort
from symdl.inspecting.kernels import kernels_of
from tests.support.models import embedding, recurrent

pytestmark = pytest.mark.simulated


def stats():
    return symdl.ProfileStats(atexit_print=False)


def test_a_product_has_its_operations_bytes_line_and_memory():
    a, b = T.fmatrices("a", "b")
    product = a @ b
    f = symdl.function([a, b], product, profile=stats())
    for rows in (30, 30, 7):
        np.testing.assert_array_equal(f(np.ones((rows, 20), "float32"), np.ones((20, 40), "float32")), 20)
    first, second = ([k.timing for k in routine.kernels if "dot" in k.summary] for routine in f.profile.routines)
    assert [(t.runs, t.flops, t.traffic) for t in (*first, *second)] == [
        (2, 2 * 2 * 30 * 20 * 40, 2 * 4 * (30 * 20 + 20 * 40 + 30 * 40)),
        (1, 2 * 7 * 20 * 40, 4 * (7 * 20 + 20 * 40 + 7 * 40)),
    ]
    assert list(f.profile.seconds_by_line) == [product.origin]
    assert 0 < sum(f.profile.seconds_by_line.values()) < f.profile.fct_call_time
    assert 30 * 40 * 4 <= f.profile.peak_bytes < 20_000
    assert "product = a @ b" in str(f.profile)
    f.profile.reset()
    f(np.ones((30, 20), "float32"), np.ones((20, 40), "float32"))
    assert (f.profile.fct_callcount, kernels_of(f, np.ones((30, 20), "f"), np.ones((20, 40), "f"))[-1].timing.runs) == (
        1,
        1,
    )


def test_kernels_inside_loops_are_timed_and_left_as_they_are():
    (profiled, arguments), (plain, _) = recurrent(profile=stats()), recurrent()
    assert [profiled(*arguments) for _ in range(3)] == [plain(*arguments) for _ in range(3)]
    kernels = profiled.profile.routines[0].kernels
    assert all(kernel.source in plain.source() for kernel in kernels)
    assert "nanoseconds" in profiled.source()
    assert "nanoseconds" not in plain.source()
    assert plain.profile is None
    if symdl.config.device == "cpu":  # on a GPU so small a loop is one kernel
        assert {kernel.timing.runs for kernel in kernels if kernel.depth} == {3 * 6}
    products = 2 * 6 * 4 * 16 * (2 * 5 + 3 * 16)
    assert 3 * products < sum(kernel.timing.flops for kernel in kernels) < 3 * products * 1.3
    by_role = {bool(origin.gradient_of) for origin in profiled.profile.seconds_by_line}
    assert by_role == {False, True}


def test_every_operation_is_in_some_kernel():
    f, arguments = embedding(device="cpu")
    computed = {x.op.name for kernel in kernels_of(f, *arguments) for x in kernel.nodes}
    assert computed >= {x.op.name for x in toposort(f.computation.optimized.plain_roots) if x.op and x.ndim == 2}


def test_each_compilation_has_its_cause_and_stages():
    x, i, w = T.dvector("x"), T.lscalar("i"), symdl.shared(np.ones(3), "w")
    f = symdl.function([x, i], x[i : i + 2].sum() + w.sum(), profile=stats())
    f([1, 2, 3], 0), f([1, 2, 3], 2), f([1, 2], 0), w.set_value(np.ones(4)), f([1, 2], 0)
    assert [routine.reason.partition(", and")[0] for routine in f.profile.routines] == [
        "the first call",
        "a slice reached beyond its axis",
        "argument 0 ('x') has shape (2,)",
        "'w' has shape (4,)",
    ]
    assert {"rewrite", "lower", "fuse and tile", "render", "compile", "load"} <= f.profile.routines[0].seconds.keys()


def test_callbacks_sparse_arguments_kept_inputs_and_other_modes():
    m, total = symdl.sparse.csr_matrix("m"), T.dscalar("total")
    inputs = [m, symdl.In(total, value=0.0, update=total + 1)]
    f = symdl.function(inputs, {"y": T.sort(symdl.sparse.dense_from_sparse(m))[0] + total}, profile=stats())
    value = pytest.importorskip("scipy.sparse").csr_matrix([[2.0, 1.0]])
    assert [f(value)["y"].tolist() for _ in range(2)] == [[1, 2], [2, 3]]
    assert [k.timing.runs for k in kernels_of(f) if k.name == "Python"] == [2]
    g = symdl.function([total], -total, mode="FAST_COMPILE", profile=stats())
    g(1), g.profile.summary(file := io.StringIO())
    assert "1 calls" in file.getvalue()


def test_the_flag_prints_a_profile_at_exit():
    script = (
        "import symdl; symdl.config.profile = True; x = symdl.tensor.vector(); symdl.function([x], -x, name='f')([1])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stderr.startswith("Profile of function f(")
    assert "kernel0" in done.stderr


def test_a_lookup_is_named_and_a_profile_outlives_its_function_without_its_weights():
    rows, table, profile = T.lvector(), symdl.shared(np.ones((5, 40))), stats()
    symdl.function([rows], T.tanh(table[rows]), profile=profile)([1, 2])
    table = weakref.ref(table)
    gc.collect(), gc.collect()
    assert table() is None
    assert "gather, tanh" in str(profile)

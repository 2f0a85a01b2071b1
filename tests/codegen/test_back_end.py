"""What the generated code promises beyond its results: fusion, memory, variants, and odd product shapes."""

import random
import re
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symdl
import symdl.tensor as T
from symdl.codegen.cpu.target import supported_instruction_sets
from symdl.codegen.cpu.toolchain import Compiler
from tests.support.back_end_checks import check_products
from tests.support.fuzzing.comparison import check_random_graph
from tests.support.needs import needs
from tests.support.slow import slow_except

rng = np.random.default_rng(0)


def launches(source):
    return len(re.findall(r"kernel\d+", source[source.index("int run(") :]))


def arena_bytes(source):
    return sum(map(int, re.findall(r"host->arena\(host, \d+, (\d+)\)", source)))


@pytest.fixture
def compilations(monkeypatch, configure, tmp_path):
    """The routines compiled during a test, which starts with an empty cache."""
    symdl.function([])  # builds the runtime
    configure(base_compiledir=tmp_path)
    sources, build = [], Compiler.build
    monkeypatch.setattr(
        Compiler, "build", lambda self, source, *rest: sources.append(source) or build(self, source, *rest)
    )
    return sources


def test_elementwise_work_and_reductions_share_one_pass():
    m = T.fmatrix()
    centred = T.tanh(m) - T.tanh(m).mean(axis=1, keepdims=True)
    source = symdl.function([m], T.nnet.softmax(centred).max(axis=1)).source(np.zeros((500, 300), "float32"))
    assert launches(source) == 1
    assert arena_bytes(source) < 500 * 300
    assert "vector_size" in source


def test_a_layer_and_its_update_are_one_kernel_each_with_no_temporary():
    x, g = T.fmatrices(2)
    w, b = symdl.shared(np.zeros((40, 64), "float32")), symdl.shared(np.zeros(64, "float32"))
    layer = symdl.function([x], T.tanh(T.dot(x, w) + b)).source(np.zeros((12, 40), "float32"))
    update = symdl.function([x, g], updates={w: 0.9 * w - T.dot(x.T, g)})
    for source in (layer, update.source(np.zeros((12, 40), "float32"), np.zeros((12, 64), "float32"))):
        assert (launches(source), arena_bytes(source)) == (1, 0)


def test_temporaries_share_room():
    m = y = T.dmatrix()
    for _ in range(12):
        y = T.exp(y.T - y.sum())
    assert arena_bytes(symdl.function([m], y).source(np.zeros((300, 300)))) < 4 * 300 * 300 * 8


def test_a_sparse_update_does_not_copy_its_table():
    table, rows = symdl.shared(np.ones((100_000, 8))), T.lvector()
    f = symdl.function([rows], table[rows].sum(), updates={table: T.inc_subtensor(table[rows], -0.5 * table[rows])})
    storage = table.get_value(borrow=True)
    assert f([3, 3, 7]) == 24
    assert storage[[2, 3, 7], 0].tolist() == [1, 0, 0.5]
    assert arena_bytes(f.source()) < 1000


def test_a_steady_state_call_runs_no_python_and_allocates_only_its_result():
    x, w = T.dvector(), symdl.shared(np.zeros(100_000))
    f, value, frames = symdl.function([x], T.dot(x, w), updates={w: w[::-1] + x}), np.ones(100_000), []
    f(value)
    tracemalloc.start()
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
    f(value)
    sys.setprofile(None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert frames == []
    assert peak < 10_000


def test_changing_extents_cost_at_most_three_compilations(compilations):
    a, b = T.dmatrices(2)
    f = symdl.function([a, b], T.nnet.sigmoid(T.dot(a, b)).sum(axis=0))
    with pytest.raises(ValueError):
        f(np.ones((2, 2)), np.ones((3, 3)))
    for m, k, n, count in [
        (9, 8, 7, 1),
        (9, 8, 7, 1),
        (30, 8, 7, 2),
        (1, 8, 7, 2),
        (0, 8, 7, 2),
        (9, 70, 7, 3),
        (50, 3, 90, 3),
        (2, 0, 1, 3),
    ]:
        left, right = rng.normal(size=(m, k)), rng.normal(size=(k, n))
        assert_allclose(f(left, right), (1 / (1 + np.exp(-left @ right))).sum(axis=0))
        assert len(compilations) == count


def test_weights_stay_specialised_until_they_change_shape(compilations):
    x, w = T.dtensor3(), symdl.shared(np.ones((23, 29)))
    f = symdl.function([x], T.dot(x, w))
    for steps, batch, width, count in [
        (2, 3, 29, 1),
        (4, 3, 29, 2),
        (5, 6, 29, 3),
        (1, 9, 29, 3),
        (5, 6, 7, 4),
        (2, 2, 8, 4),
    ]:
        w.set_value(np.ones((23, width)))
        assert_array_equal(f(np.ones((steps, batch, 23))), np.full((steps, batch, width), 23))
        assert len(compilations) == count
    assert "29}" in compilations[2]


def test_a_minibatch_index_is_not_specialised_on(compilations):
    data, i = symdl.shared(np.arange(46.0)), T.lscalar()
    f = symdl.function([i], data[i * 10 : (i + 1) * 10] * 2)
    for index in [0, 1, 3, 4, 9, -2, 2]:
        assert_array_equal(f(index), 2 * np.arange(46.0)[index * 10 : (index + 1) * 10])
    assert len(compilations) == 2
    assert "(i64[]){10}" in compilations[0]


def test_extents_that_depend_on_data(compilations):
    x = T.dvector()
    count = (x > 0).sum()
    f = symdl.function([x], [T.arange(count) * x.max(), T.ones((count, 2)).cumsum(axis=0)[: x.argmax()]])
    for value in rng.normal(size=(6, 9)):
        ramp, rows = f(value)
        assert_array_equal(ramp, np.arange((value > 0).sum()) * value.max())
        assert_array_equal(rows, np.ones((len(ramp), 2)).cumsum(axis=0)[: value.argmax()])
    assert len(compilations) == 1


def test_source_needs_no_call():
    x = T.dvector()
    f = symdl.function([x], x * 2)
    assert "extents[0]" in f.source()
    assert "{123}" in f.source(np.zeros(123))
    f(np.zeros(77))
    assert "{77}" in f.source()


@pytest.mark.parametrize("simd", slow_except(supported_instruction_sets(), supported_instruction_sets()[0]))
@pytest.mark.parametrize(("m", "k", "n"), [(4, 1, 4), (67, 45, 131), (301, 5, 17), (7, 9001, 70), (130, 2100, 129)])
def test_products_in_every_orientation(m, k, n, simd, configure):
    configure(simd=simd, threads=3)
    check_products(m, k, n)


def test_a_threaded_sum_gives_the_same_bits_every_time(configure):
    configure(threads=4)
    x, value = T.dvector(), rng.normal(size=1_000_003)
    f = symdl.function([x], T.sin(x).sum())
    assert len({float(f(value)) for _ in range(50)}) == 1
    assert "host->parallel(" in f.source()


@pytest.mark.slow
@needs("clang")
@pytest.mark.parametrize("simd", supported_instruction_sets())
def test_clang_compiles_the_same_code(simd, configure):
    configure(cc="clang", simd=simd)
    for seed in range(15):
        check_random_graph(random.Random(seed))


def test_long_float32_products_keep_their_digits():
    m, value = T.fmatrix(), np.full((2_000_000, 4), 0.3, "float32")
    f = symdl.function([m], [T.dot(m.T, m), T.dot(m[:, 0], m), T.dot(m[:, 0], m[:, 1])])
    f(value[:10]), f(value[:20])
    for result in f(value):
        assert_allclose(result, 180_000, rtol=1e-4)


@pytest.mark.parametrize("columns", [8, 24, 40, 48, 72])
def test_an_epilogue_with_more_lanes_than_its_tile(columns):
    a, b, total = T.dmatrix(), T.dmatrix(), symdl.shared(np.zeros((24, columns), "float32"))
    left, right = rng.integers(-4, 5, (24, 9)), rng.integers(-4, 5, (9, columns))
    symdl.function([a, b], updates={total: total + T.dot(a, b).astype("float32")})(left, right)
    assert_array_equal(total.get_value(), left @ right)


def test_a_gradient_step_on_an_embedding_touches_only_its_rows():
    table, rate, rows = symdl.shared(np.ones((100_000, 8))), symdl.shared(0.25), T.lvector()
    f = symdl.function([rows], updates={table: table - rate * T.grad(T.sqr(table[rows]).sum(), table)})
    f([3, 3, 7])
    assert table.get_value()[[2, 3, 7], 0].tolist() == [1, 0, 0.5]
    assert "800000" not in f.source()

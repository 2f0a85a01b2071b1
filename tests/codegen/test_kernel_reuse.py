"""Each distinct kernel is made once, and what is reused gives what a fresh one would."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symdl
import symdl.tensor as T
from symdl import nn
from symdl.codegen.cpu import kernels, linking
from symdl.codegen.cpu.toolchain import Compiler
from symdl.codegen.cuda import routine as cuda_routine
from symdl.codegen.cuda import schedule as cuda_schedule
from symdl.compile.native import native_function_class
from symdl.inspecting.kernels import kernels_of
from symdl.lowering.variants import generic

pytestmark = pytest.mark.cpu_only
ROWS = np.random.default_rng(0).normal(size=(8, 6))


@pytest.fixture
def counts(monkeypatch, configure, tmp_path):
    """Of the work done, with a cache that starts empty and keeps the kernels of even a small routine."""
    native_function_class(symdl.config.cc)
    configure(base_compiledir=tmp_path)
    monkeypatch.setattr(linking, "_SHORTEST_PART", 2000)
    found = Counter()

    def count(owner, name):
        def counted(*arguments, real=getattr(owner, name), **options):  # noqa: B008
            found[name] += 1
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, counted)

    for owner, name in [(kernels, "tile"), (kernels, "printed"), (Compiler, "_start")]:
        count(owner, name)
    for owner, name in [(cuda_schedule, "tile_product"), (cuda_routine, "CudaPrinter")]:
        count(owner, name)
    return found


def training_step(layers, updates=lambda loss, weights: nn.sgd(loss, weights, 0.1), scale=1, **options):
    weights = [symdl.shared(np.random.default_rng(n).normal(size=(6, 6)) / 3) for n in range(layers)]
    h = x = T.dmatrix()
    for w in weights:
        h = T.tanh(h @ w)
    loss = (h * h).mean() * scale
    return symdl.function([x], loss, updates=updates(loss, weights), **options)


def losses(step, rows=ROWS):
    return [step(rows).item() for _ in range(3)]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_more_layers_tile_and_print_no_more(counts, device):
    work = []
    for layers in (4, 9):
        counts.clear()
        kernels_of(training_step(layers), np.ones((3000, 6)), device=device)
        work.append(dict(counts))
    assert work[0] == work[1]
    assert len(work[0]) == 2


def test_nests_that_only_look_alike_are_told_apart():
    a, b = T.dmatrix(), T.dmatrix()
    forms = [
        lambda M, a, b: a - b,
        lambda M, a, b: a - a,
        lambda M, a, b: a - b.T,
        lambda M, a, b: a - b[::-1],
        lambda M, a, b: M.arctan2(a * 0.0, -abs(b)),
        lambda M, a, b: M.arctan2(a * -0.0, -abs(b)),
        lambda M, a, b: a.sum(0),
        lambda M, a, b: a.sum(1),
        lambda M, a, b: a.max(1),
        lambda M, a, b: a.cumsum(1),
        lambda M, a, b: a @ b,
        lambda M, a, b: a @ a,
        lambda M, a, b: a.T @ b,
        lambda M, a, b: a[:, :3] @ b[:3],
    ]
    inputs = [(a.type(), b.type()) for _ in forms]  # which keeps the nests apart
    outputs = [form(T, *pair) for form, pair in zip(forms, inputs)]
    f = symdl.function([x for pair in inputs for x in pair], outputs, on_unused_input="ignore")
    values = np.random.default_rng(1).normal(size=(len(forms), 2, 5, 5))
    for found, form, pair in zip(f(*values.reshape(-1, 5, 5)), forms, values):
        assert_allclose(found, form(np, *pair), atol=1e-14)


def test_a_later_routine_takes_kernels_from_the_cache_and_gives_the_same_bits(counts, configure, tmp_path):
    training_step(4)(ROWS)
    first = counts["tile"]
    counts.clear()
    reused = losses(training_step(5))
    assert counts == {"_start": 1}
    counts.clear()
    training_step(4, scale=3)(ROWS)
    assert 0 < counts["tile"] < first / 2
    configure(base_compiledir=tmp_path / "empty")
    assert losses(training_step(5)) == reused
    assert_allclose(reused, losses(training_step(5, mode="FAST_COMPILE")))


@pytest.mark.parametrize("pattern", ["*.bin", "*.notes"])
def test_damaged_kernels_are_made_again(counts, tmp_path, pattern):
    training_step(4)(ROWS)
    for file in tmp_path.rglob(pattern):
        file.write_bytes(file.read_bytes()[:-1])
    counts.clear()
    assert_allclose(losses(training_step(5)), losses(training_step(5, mode="FAST_COMPILE")))
    assert counts["tile"] > 0


def test_a_small_routine_takes_one_run_of_the_compiler_and_one_entry(counts):
    x = T.dvector()
    assert symdl.function([x], (x * 3).sum())([1, 2]) == 9
    assert (counts["_start"], symdl.configuration.configured_cache().usage()[0]) == (1, 1)


def plain_adam(loss, weights, rate):
    updates = {}
    for w, g in zip(weights, T.grad(loss, weights)):
        mean, squares = (symdl.shared(np.zeros((6, 6))) for _ in range(2))
        updates[mean], updates[squares] = 0.9 * mean + 0.1 * g, 0.999 * squares + 0.001 * g * g
        updates[w] = w - rate * (updates[mean] / 0.7) / (T.sqrt(updates[squares]) + 1e-8)
    return updates


def adamw(loss, weights, rate):
    return nn.adam(loss, weights, rate, decoupled_decay=0.3)


@pytest.mark.parametrize("optimizer", [nn.sgd, nn.nesterov, nn.rmsprop, nn.adam, adamw, plain_adam])
def test_a_new_learning_rate_compiles_nothing(counts, optimizer):
    def step(rate, **options):
        return training_step(1, lambda loss, weights: optimizer(loss, weights, rate), **options)

    step(0.001)(ROWS)
    counts.clear()
    for rate in (0.1, 0.03):
        assert_allclose(losses(step(rate)), losses(step(rate, mode="FAST_COMPILE")), rtol=1e-10)
    assert not counts


@pytest.mark.parametrize(
    "update",
    [
        lambda w, c: w - c * T.exp(w * c),
        lambda w, c: w - (c * 3) * w * w,
        lambda w, c: c * w + c * T.cast(c, "float32") * w * w,
        lambda w, c: w + (c - c * T.nnet.sigmoid(w)),
        lambda w, c: w - w * w / c,
        lambda w, c: w - symdl.scan(lambda h: h * c, outputs_info=w, n_steps=2)[0][-1] * c,
    ],
)
@pytest.mark.parametrize("spell", [float, T.constant])
def test_a_constant_that_is_more_than_a_coefficient_is_never_stale(update, spell):
    for number in (0.3, 0.7):
        found = []
        for mode in ("FAST_RUN", "FAST_COMPILE"):
            w = symdl.shared(np.array([0.1, 0.9]))
            symdl.function([], updates={w: update(w, spell(number))}, mode=mode)()
            found.append(w.get_value())
        assert_allclose(*found, rtol=1e-12)


@pytest.fixture
def drafts(monkeypatch, counts):
    monkeypatch.setattr("symdl.codegen.cpu.routine._SHORTEST_DRAFTED", 0)
    monkeypatch.setattr("symdl.codegen.cpu.routine._MOST_DRAFTED_WORK", 1e9)


def convolution_and_gradients():
    rng, x = np.random.default_rng(2), T.ftensor4()
    weights = [symdl.shared(rng.normal(size=shape).astype("float32")) for shape in [(7, 3, 3, 3), (7 * 100, 19)]]
    scores = T.tanh(T.nnet.conv2d(x, weights[0]) / 9).flatten(2) @ weights[1]
    loss = T.nnet.logsoftmax(scores).mean()
    return symdl.function([x], [loss, *T.grad(loss, weights)]), rng.normal(size=(48, 3, 12, 12)).astype("float32")


def test_a_draft_serves_an_uneven_batch_until_it_keeps_coming_and_gives_the_same_bits(drafts, counts, monkeypatch):
    f, images = convolution_and_gradients()
    f(images)
    levels, start = [], Compiler._start

    def noting(self, folder, arguments):
        levels.append([word for word in arguments if word.startswith("-O")][-1])
        return start(self, folder, arguments)

    monkeypatch.setattr(Compiler, "_start", noting)
    drafted = f(images[:37])
    f(images[:21])
    assert "-Og" in levels
    assert "-O2" not in levels
    for _ in range(10_000):
        if "-O2" not in levels:
            f(images[:37])
    assert "-O2" in levels
    counts.clear()
    again, _ = convolution_and_gradients()
    again(images)
    for results in (f(images[:37]), again(images[:37])):
        for found, expected in zip(results, drafted):
            assert_array_equal(found, expected)
    assert not counts
    assert not any(variant.is_draft for variant in again._variants)
    for found, expected in zip(drafted, convolution_and_gradients()[0](images[:37])):
        assert_allclose(found, expected, rtol=1e-3, atol=1e-5)


def test_shapes_that_a_draft_does_not_take_get_their_routine(drafts):
    x = T.dmatrix()
    f = symdl.function([x], (x @ x.T).sum(0))
    for shape in [(4, 5), (3, 5), (3, 2), (7, 5), (1, 1)] * 3:
        value = np.random.default_rng(3).normal(size=shape)
        assert_allclose(f(value), (value @ value.T).sum(0))
    assert [variant.is_draft for variant in f._variants] == [False, True, False, False]


def test_kernels_with_one_name_have_one_text():
    """The linker takes any of them. Twins order their extents as the function's arguments do."""
    images, filters = T.dtensor4(), T.dtensor4()
    gradients = T.grad(T.nnet.conv2d(images, filters, border_mode="half").sum() ** 2, [images, filters])
    texts = {}
    for order in ([images, filters], [filters, images]):
        f = symdl.function(order, gradients)
        rendered = f._generate(generic(order), {}, f._target).rendered
        for code in rendered.codes[:-1]:
            assert all(texts.setdefault(name, text) == text for name, text in code.functions.items())


@pytest.mark.slow
def test_a_draft_needs_no_support_library_of_zigs(drafts, configure):
    configure(cc="zig")
    x = T.dmatrix()
    f = symdl.function([x], (x @ x.T).sum(0))
    for rows in (ROWS, ROWS[:5]):
        assert_allclose(f(rows), (rows @ rows.T).sum(0))
    assert list(f._variants)[-1].is_draft

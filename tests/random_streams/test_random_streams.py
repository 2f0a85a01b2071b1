import numpy as np
import pytest
from scipy import stats

import symdl
import symdl.tensor as T
from symdl.errors import NullTypeGradError
from symdl.random_streams import categorical
from symdl.random_streams.threefry import threefry
from symdl.sandbox.rng_mrg import MRG_RandomStreams
from symdl.tensor.shared_randomstreams import RandomStreams

pytestmark = pytest.mark.simulated
N = 40_000
RARE = 1e-4  # the seeds are fixed, so this decides only how wrong a distribution may be
BOTH_KINDS = pytest.mark.parametrize("kind", [MRG_RandomStreams, RandomStreams])

# Counter, key and result, from the known-answer file of the Random123 library.
KNOWN_ANSWERS = [
    [0, 0, 0, 0, 0x6B200159, 0x99BA4EFE],
    [0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0x1CB996FC, 0xBB002BE7],
    [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xC4923A9C, 0x483DF7A0],
]


def test_threefry_gives_the_published_answers():
    columns = np.array(KNOWN_ANSWERS, "uint32").T
    np.testing.assert_array_equal(threefry(*columns[:4]), columns[4:])


@pytest.mark.parametrize("threads", [1, 3])
def test_a_draw_is_threefry_of_each_place_with_the_next_key(mode, configure, threads):
    configure(threads=threads)
    stream, rows = MRG_RandomStreams(1), T.lscalar()
    single, double = (stream.uniform((rows, 1001), dtype=dtype) for dtype in ("float32", "float64"))
    for draw in (single, double):
        draw.rng.set_value(np.array([2**32 - 1], "uint64"))
    f = symdl.function([rows], [single, double])
    places = np.arange(101 * 1001, dtype="uint32").reshape(101, 1001)
    for key in np.array([[[2**32 - 1], [0]], [[0], [1]]], "uint32"):
        high, low = (word.astype("uint64") for word in threefry(places, 0 * places, *key))
        found = f(101)
        np.testing.assert_array_equal(found[0], ((high >> 9) + 0.5) / 2**23)
        np.testing.assert_array_equal(found[1], ((high << 20 | low >> 12) + 0.5) / 2**52)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_continuous_distributions(dtype):
    stream, cut = MRG_RandomStreams(7), stats.truncnorm(-2, 2)
    cases = [
        (stream.uniform((N,), -2, 5, dtype=dtype), stats.uniform(-2, 7)),
        (stream.normal((N,), 3, 0.1, dtype=dtype), stats.norm(3, 0.1)),
        (stream.normal((N,), 1, 2, dtype=dtype, truncate=True), stats.truncnorm(-2, 2, 1, 2)),
        (stream.truncated_normal((N,), 1, 2, dtype=dtype), stats.truncnorm(-2, 2, 1, 2 / cut.std())),
    ]
    f = symdl.function([], [draw for draw, _ in cases])
    samples = f()
    for sample, (_, law) in zip(samples, cases):
        assert sample.dtype == dtype
        assert stats.kstest(sample, law.cdf).pvalue > RARE
    rows = [*samples, *f(), np.roll(samples[0], 1)]
    assert np.abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 4.5 / np.sqrt(N)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 3e-6), ("float64", 1e-13)])
def test_a_truncated_normal_is_the_quantile_of_a_uniform_draw(dtype, tolerance):
    u, x = MRG_RandomStreams(5).uniform((N,), dtype=dtype), MRG_RandomStreams(5).normal(N, dtype=dtype, truncate=True)
    u, x = symdl.function([], [u, x])()
    np.testing.assert_allclose(x, stats.truncnorm(-2, 2).ppf(u.astype("float64")), rtol=0, atol=tolerance)


def fits(sample, probabilities):
    counts, possible = np.bincount(sample.ravel(), minlength=len(probabilities)), np.asarray(probabilities) > 0
    expected = np.asarray(probabilities)[possible] * sample.size
    return not counts[~possible].any() and stats.chisquare(counts[possible], expected).pvalue > RARE


def test_discrete_distributions():
    stream, pvals, p = MRG_RandomStreams(11), T.dmatrix(), np.array([0.5, 0, 0.2, 0.3])
    draws = [
        stream.binomial((N,), p=0.2),
        stream.binomial((N, 2), n=[3, 5], p=0.4),
        stream.multinomial(pvals=pvals),
        stream.multinomial(n=4, pvals=pvals),
        stream.choice(2, p=5 * pvals),
        stream.multinomial_wo_replacement(n=3, pvals=pvals),
    ]
    assert stream.choice(1, replace=False, p=pvals).broadcastable == (False, True)
    coins, heads, one_hot, counts, chosen, order = symdl.function([pvals], draws)(np.tile(p, (N, 1)))
    assert fits(coins, [0.8, 0.2])
    assert fits(heads[:, 0], stats.binom(3, 0.4).pmf(range(4))) and fits(heads[:, 1], stats.binom(5, 0.4).pmf(range(6)))
    assert (one_hot.sum(1) == 1).all() and fits(one_hot.argmax(1), p)
    assert (counts.sum(1) == 4).all() and fits(counts[:, 3], stats.binom(4, 0.3).pmf(range(5)))
    assert fits(chosen[:, 0] * 4 + chosen[:, 1], np.outer(p, p).ravel())
    assert (np.sort(order) == [0, 2, 3]).all()
    assert fits(order[:, 0] * 4 + order[:, 1], (np.outer(p / (1 - p), p) * (1 - np.eye(4))).ravel())


def test_the_extreme_uniform_numbers_draw_no_weight_of_zero(mode):
    weights, u = T.fmatrix(), T.dmatrix()
    rows = np.array([[0, 0.333333, 0, 0.333333, 0.333333, 0], [0, 0, 0.6, 0.4000001, 0, 0], [0, 1e-45, 0, 0, 0, 0]])
    one_by_one = [categorical.with_replacement(weights, u[:, n, None]) for n in range(2)]
    f = symdl.function([weights, u], [categorical.with_replacement(weights, u), T.concatenate(one_by_one, 1)])
    for places in f(rows.astype("float32"), [[2.0**-53, 1 - 2.0**-53]] * 3):
        assert places.tolist() == [[1, 4], [2, 3], [1, 1]]


@BOTH_KINDS
def test_counts_add_up_on_the_possible_outcomes(kind):
    pvals, n = T.fmatrix(), T.lscalar()
    rows = np.array([[0.333333] * 3 + [0], [0, 0.2, 0.3, 0], [0, 1, 0, 0]], "float32")
    trials = 20_000 if kind is MRG_RandomStreams else 2**62
    counts = kind(3).multinomial(n=n, pvals=pvals).eval({pvals: rows, n: trials})
    assert (counts.sum(1) == trials).all() and not counts[rows == 0].any()
    np.testing.assert_allclose(counts / trials, rows / rows.sum(1, keepdims=True), atol=0.02)


def test_many_draws_from_many_outcomes():
    """A table of draws against outcomes would have 10**11 cells."""
    size, stream, p, n = 300_000, MRG_RandomStreams(2), T.dvector(), T.lscalar()
    weights = np.arange(size) % 3 / size
    draws = [stream.choice(n, p=p), stream.multinomial(n=n, pvals=p), stream.choice(n // 2, replace=False, p=p)]
    chosen, counts, order = symdl.function([p, n], draws)(weights, size)
    assert fits(chosen % 3, [0, 1 / 3, 2 / 3]) and fits(chosen * 10 // size, [0.1] * 10)
    assert counts.sum() == size and fits(np.repeat(np.arange(size) % 3, counts), [0, 1 / 3, 2 / 3])
    assert len(set(order)) == size // 2 and weights[order].all() and fits(order[:2000] % 3, [0, 1 / 3, 2 / 3])


def test_counts_take_a_size_and_any_number_of_outcomes(mode):
    stream, pvals = MRG_RandomStreams(4), T.dvector()
    f = symdl.function([pvals], [stream.multinomial((2, 3), n, pvals) for n in (1, 7)])
    for length in (1, 2, 4, 5):
        last = np.broadcast_to(np.eye(length)[-1], (2, 3, length))
        np.testing.assert_array_equal(f(last[0, 0]), [last, 7 * last])


def test_a_float32_uniform_draw_of_numpys_stays_below_its_bound():
    draws = RandomStreams(0).uniform((100,), 2.0**22, 2.0**22 + 1, dtype="float32").eval()
    assert set(draws) == {2**22, 2**22 + 0.5}


def generators(seed):
    dealer = np.random.RandomState(seed)
    while True:
        yield np.random.RandomState(int(dealer.randint(2**30)))


def test_numpy_streams_give_numpys_numbers_call_after_call(mode):
    stream, x = RandomStreams(234), np.arange(12.0).reshape(3, 4)
    pvals = np.array([[0.2, 0.8], [0.7, 0.3]])
    cases = [
        (stream.uniform((2, 3), -1, 0.1), lambda g: g.uniform(-1, 0.1, (2, 3))),
        (stream.uniform((3,), dtype="float32"), lambda g: g.uniform(size=3).astype("float32")),
        (stream.normal((3,), 1, 2), lambda g: g.normal(1, 2, 3)),  # an odd count leaves a number in the state
        (stream.normal(avg=x), lambda g: g.normal(x)),
        (stream.normal((2, -1), std=x[1]), lambda g: g.normal(0, x[1], (2, 4))),
        (stream.binomial((5,), 9, 0.3), lambda g: g.binomial(9, 0.3, 5)),
        (stream.random_integers((9,), -3, 3), lambda g: g.randint(-3, 4, 9)),
        (stream.random_integers(high=[5, 500]), lambda g: np.array([g.randint(6), g.randint(501)])),
        (stream.poisson((4,), 3.5), lambda g: g.poisson(3.5, 4)),
        (stream.choice((3,), 5, False), lambda g: g.choice(5, 3, False)),
        (stream.choice((3,), 5, 1, 0), lambda g: g.choice(5, 3)),
        (stream.choice((6,), [7, 9], p=pvals[0]), lambda g: g.choice([7, 9], 6, p=pvals[0])),
        (stream.permutation(n=6), lambda g: g.permutation(6)),
        (stream.multinomial((3,), 5, pvals[0]), lambda g: g.multinomial(5, pvals[0], 3)),
        (stream.multinomial(n=9, pvals=pvals), lambda g: np.array([g.multinomial(9, row) for row in pvals])),
        (stream.shuffle_row_elements(x), lambda g: np.array([row[g.permutation(4)] for row in x])),
    ]
    f, references = symdl.function([], [draw for draw, _ in cases]), list(zip(cases, generators(234)))
    for _ in range(2):
        for found, ((_, expected), generator) in zip(f(), references):
            np.testing.assert_array_equal(found, expected(generator), strict=True)


def test_the_state_of_a_numpy_stream_is_a_random_state():
    stream, index = RandomStreams(3), T.lscalar()
    draw = stream.normal((3,))
    f, reference = symdl.function([index], draw[index]), np.random.RandomState(99)
    reference.normal()
    draw.rng.set_value(reference)
    with pytest.raises(IndexError):
        f(3)
    assert f(2) == reference.normal(size=3)[2]
    assert stream[draw.rng].normal() == draw.rng.get_value().normal() == reference.normal()
    assert symdl.shared(np.random.RandomState(4)).get_value().rand() == np.random.RandomState(4).rand()


@BOTH_KINDS
def test_one_draw_a_call_until_seeded_again(kind):
    stream = kind(42)
    a, b = stream.uniform((4,)), stream.uniform((4,))
    f = symdl.function([], [a, b, a - a])
    still = symdl.function([], a, no_default_updates=True)
    explicit = symdl.function([], a, updates=[a.update], no_default_updates=True)
    first, second = np.array(f()), np.array(f())
    assert len(np.unique([first[:2], second[:2]])) == 16 and not first[2].any()
    stream.seed()
    np.testing.assert_array_equal([still(), still(), explicit(), explicit()], [first[0]] * 3 + [second[0]])
    stream.seed(43)
    assert (still() != first[0]).all()
    np.testing.assert_array_equal(still(), kind(43).uniform((4,)).eval())
    assert stream.updates() == [a.update, b.update]


@BOTH_KINDS
def test_a_loop_draws_anew_each_step_and_its_gradient_sees_the_same_draws(kind):
    stream, x = kind(8), T.dvector()
    rows, updates = symdl.scan(lambda: x * stream.uniform(x.shape), n_steps=3)
    f = symdl.function([x], [rows, symdl.grad(rows.sum(), x)], updates=updates)
    alone = kind(8).uniform((2,))
    for _ in range(2):
        found, gradient = f(np.ones(2))
        np.testing.assert_array_equal(found, [alone.eval() for _ in range(3)])
        np.testing.assert_allclose(gradient, found.sum(0))


@BOTH_KINDS
def test_types_of_draws(kind, configure):
    configure(floatX="float32")
    stream, row = kind(1), T.row()
    assert stream.uniform((2, 1), 0, 0.1).type == T.TensorType("float32", [False, True])
    assert stream.normal(row.shape, std=T.dscalar()).type == T.TensorType("float64", [True, False])
    assert stream.binomial(T.lvector(), ndim=3).type == T.TensorType("int64", [False] * 3)
    assert stream.multinomial(pvals=T.col()).type == T.TensorType("int64", [False, True])
    assert stream.uniform(()).ndim == 0
    assert symdl.function([row], stream.normal(row.shape).shape)([[1, 2, 3]]).tolist() == [1, 3]


@BOTH_KINDS
def test_no_gradient_for_the_parameters(kind):
    stream, v = kind(1), T.dvector()
    for draw in (stream.normal((2,), avg=v), stream.uniform((2,), high=v), stream.binomial((2,), p=v, dtype="float64")):
        with pytest.raises(NullTypeGradError):
            symdl.grad(draw.sum(), v)
    noise = stream.normal(v.shape)
    found, gradient = symdl.function([v], [noise, symdl.grad((v + noise * v).sum(), v)])([1.0, 2.0])
    np.testing.assert_allclose(gradient, 1 + found)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: MRG_RandomStreams(0), ValueError, "positive"),
        (lambda: MRG_RandomStreams(1.5), TypeError, "integer"),
        (lambda: MRG_RandomStreams().uniform((0, 3)), ValueError, "positive"),
        (lambda: MRG_RandomStreams().uniform((-1, 3)), ValueError, "axis 0"),
        (lambda: MRG_RandomStreams().uniform(T.lvector()), ValueError, "ndim"),
        (lambda: MRG_RandomStreams().uniform((3,), dtype="int32"), TypeError, "continuous"),
        (lambda: MRG_RandomStreams().normal((3,), T.matrix()), ValueError, "axes"),
        (lambda: MRG_RandomStreams().multinomial(), TypeError, "pvals"),
        (lambda: MRG_RandomStreams().choice(3, replace=False, p=[[0.5, 0.5]]).eval(), ValueError, "more elements"),
        (lambda: MRG_RandomStreams().choice(2, replace=False, p=[[1, 0]]).eval(), ValueError, "more elements"),
        (lambda: MRG_RandomStreams().choice(40, replace=False, p=[1] * 39 + [0]).eval(), ValueError, "more elements"),
        (lambda: MRG_RandomStreams().choice(2, p=[[1, 0], [0, 0]]).eval(), ValueError, "above zero"),
        (lambda: MRG_RandomStreams().multinomial(pvals=[2, -1]).eval(), ValueError, "negative"),
        (lambda: MRG_RandomStreams().multinomial(pvals=[np.nan, 1]).eval(), ValueError, "finite"),
        (lambda: RandomStreams().multinomial(pvals=[0, 0]).eval(), ValueError, "nothing to draw"),
        (lambda: RandomStreams().multinomial(pvals=[0.9, 0.9]).eval(), ValueError, "more than 1"),
        (lambda: RandomStreams().uniform().rng.set_value(3), TypeError, "RandomState"),
    ],
)
def test_bad_input(make, error, words):
    with pytest.raises(error, match=words):
        make()


@BOTH_KINDS
@pytest.mark.parametrize(
    "draw",
    [
        lambda stream, n: stream.binomial((), n=n, p=1.0, dtype="int8"),
        lambda stream, n: stream.multinomial(n=n, pvals=[0.0, 1.0], dtype="int8")[1],
        lambda stream, n: stream.choice(
            **({"size": (), "a": n + 1} if isinstance(stream, RandomStreams) else {}),
            p=T.eq(T.arange(n + 1), n) * 1.0,
            dtype="int8",
        ),
    ],
    ids=["binomial", "multinomial", "choice"],
)
def test_a_draw_that_outgrows_its_dtype_is_an_error(kind, draw):
    n = T.lscalar()
    f = symdl.function([n], draw(kind(1), n))
    assert (f(127).item(), f(127).dtype) == (127, "int8")
    with pytest.raises(ValueError, match="does not fit in its dtype"):
        f(128)


def test_draws_in_nested_loops_never_repeat(mode):
    stream = RandomStreams(1)
    row = lambda: symdl.scan(lambda: stream.normal([2], dtype="float64") - stream.normal([2]), n_steps=2)  # noqa: E731
    draws, updates = symdl.scan(row, n_steps=3)
    f = symdl.function([], draws, updates=updates)
    assert len(np.unique([f(), f()])) == 24

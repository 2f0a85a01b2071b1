"""`checkpoint` changes no gradient, and keeps only what lies between blocks."""

import collections
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symdl
import symdl.tensor as T
from symdl import nn
from symdl.codegen.ir.program import Allocate
from symdl.gradient import hessian, verify_grad
from symdl.ifelse import ifelse
from symdl.sandbox.rng_mrg import MRG_RandomStreams

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(4, 3)), RNG.normal(size=(3, 3))


@symdl.checkpoint
def block(h, w):
    inner = T.tanh(h @ w)
    looped = symdl.scan(lambda row: T.sin(row @ w), inner)[0]
    return h + ifelse(h.sum() > 0, looped, inner * inner), inner.sum()


def cost_of(h, w):
    first, total = block(h, w)
    second, _ = block(first * total, w=w)
    return T.sqr(second).mean()


def test_first_and_second_derivatives_agree_with_finite_differences(mode):
    verify_grad(cost_of, [X, W], rng=np.random.RandomState(0))
    verify_grad(lambda h, w: T.grad(cost_of(h, w), w), [-X, W], rng=np.random.RandomState(0), eps=1e-7)


def test_it_survives_vectorize_and_pickle():
    x, xs = T.dvector(), T.dmatrix()
    cubes = symdl.checkpoint(lambda v: v**3)(x).sum()
    stacked = [T.grad(symdl.vectorize(cubes, {x: xs}).sum(), xs), symdl.vectorize(hessian(cubes, x), {x: xs})]
    first, second = pickle.loads(pickle.dumps(symdl.function([xs], stacked, "FAST_COMPILE")))(X)
    assert_allclose(first, 3 * X**2)
    assert_allclose(second, 6 * X[:, :, None] * np.eye(3))


def test_stability_rules_see_across_its_edges():
    x = T.dvector()
    after, before = T.log(symdl.checkpoint(T.nnet.sigmoid)(x)), symdl.checkpoint(T.log)(T.nnet.sigmoid(x))
    assert symdl.function([x], T.grad((after + before).sum(), x), "FAST_COMPILE")([-1000]) == 2


def test_noise_statistics_and_effects_happen_once(mode, capsys):
    norm, dropout, x = nn.BatchNormalization(momentum=0.5, input_shape=[3]), nn.Dropout(0.5), T.dmatrix()
    printed = symdl.printing.Print("seen", ["size"])
    y = symdl.checkpoint(lambda h: [dropout(printed(h) ** 2, training=True), norm(h, training=True) ** 2])(x)
    kept, gradient, _ = symdl.function([x], [y[0], T.grad(y[0].sum(), x), T.grad(y[1].sum(), x)])(X)
    assert_allclose(gradient, 2 * kept / X, rtol=1e-5)
    assert_allclose(norm.mean.get_value(), X.mean(0) / 2, rtol=1e-5)
    assert capsys.readouterr().out.count("seen") == 1


def test_memory_holds_one_block_and_the_inputs_of_the_others():
    def arena(wrap):
        h = x = T.dmatrix()
        weights = [(symdl.shared(np.zeros((8, 256))), symdl.shared(np.zeros((256, 8)))) for _ in range(12)]
        for up, down in weights:
            h = wrap(lambda v, up=up, down=down: v + T.tanh(v @ up) @ down)(h)
        step = symdl.function([x], updates=nn.sgd(T.sqr(h).sum(), [w for pair in weights for w in pair]), device="cpu")
        engine, variant, values = step._variant_for([np.zeros((4096, 8))], {})
        steps = engine._generate(variant, values, engine._target).program.all_steps()
        return sum(step.arena_bytes.param for step in steps if isinstance(step, Allocate)) / (4096 * 256 * 8)

    assert arena(symdl.checkpoint) < arena(lambda block: block) / 6


def test_it_takes_a_function():
    with pytest.raises(TypeError, match="a function or a layer, not a Variable"):
        symdl.checkpoint(T.dvector())


def test_a_given_inside_reaches_the_gradient(mode):
    x, noise = T.dvector(), []

    def noisy(v):
        noise.append(MRG_RandomStreams(1).uniform(v.shape))
        return T.sin(v * noise[0])

    gradient = T.grad(symdl.checkpoint(noisy)(x).sum(), x)
    assert_allclose(
        symdl.function([x], gradient, givens={noise[0]: T.ones_like(noise[0]) * 2})(W[0]), 2 * np.cos(2 * W[0])
    )


def test_one_result_is_needed_without_the_others(mode):
    x, c, pair = T.dvector(), T.bscalar(), collections.namedtuple("pair", "far near")
    y = symdl.checkpoint(lambda v, w: pair(v[9], ifelse(c, w, v[0]) * 2))(x, x[8])
    assert symdl.function([x, c], y.near)([3], 0) == 6


def test_a_padding_mask_follows_through():
    class Reversing(nn.Layer):
        takes_floats = False

        def __init__(self, wrap):
            super().__init__()
            nn.initializers.seed(0)
            self.wrap, self.embed, self.read = (
                wrap,
                nn.Embedding(5, 3, mask_zero=True, input_shape=(4,)),
                nn.GRU(2, input_shape=(4, 3)),
            )

        def forward(self, x, context):
            return self.read(self.wrap(lambda h: T.exp(h[:, ::-1]))(self.embed(x)))

    x = T.lmatrix()
    plain, wrapped = (Reversing(wrap)(x).eval({x: [[1, 2, 0, 0]]}) for wrap in (lambda f: f, symdl.checkpoint))
    assert_allclose(wrapped, plain, rtol=1e-6)

"""Recurrent networks, whose products move out of their loops, against the interpreter."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symdl
import symdl.tensor as T
from symdl.codegen.ir import expr as E
from symdl.codegen.ir.program import Dataflow, LoopStep, Segment
from symdl.codegen.ir.stages import Buffer, Stage
from symdl.lowering import generate
from tests.support.slow import slow_except

rng = np.random.default_rng(0)
H = 6
W, U, V, table = (symdl.shared(rng.normal(size=shape) / 3) for shape in [(5, 4 * H), (H, 4 * H), (H, 9), (11, 5)])
b = symdl.shared(rng.normal(size=4 * H))


def part(gates, n):
    return gates[..., n * H : (n + 1) * H]


def zeros(x):
    return T.zeros((*(x.shape[n] for n in range(1, x.ndim - 1)), H))


def elman(x, **options):
    return symdl.scan(lambda row, h: T.tanh(part(row @ W + h @ U + b, 0)), x, zeros(x), **options)[0]


def lstm(x):
    def step(row, h, c):
        gates = row @ W + h @ U + b
        c = T.nnet.sigmoid(part(gates, 0)) * c + T.nnet.sigmoid(part(gates, 1)) * T.tanh(part(gates, 2))
        return T.nnet.sigmoid(part(gates, 3)) * T.tanh(c), c

    return symdl.scan(step, x, [zeros(x)] * 2)[0][0]


def gru_with_embeddings_and_softmax(x):
    def step(words, mask, h):
        gates = table[words] @ W + b
        reset, keep = (T.nnet.sigmoid(part(gates, n) + h @ part(U, n)) for n in range(2))
        new = keep * h + (1 - keep) * T.tanh(part(gates, 2) + (reset * h) @ part(U, 2))
        h = T.switch(mask[:, None], new, h)
        return h, T.nnet.softmax(h @ V)

    return symdl.scan(step, [T.cast(abs(x[:, :, 0]) * 7, "int64") % 11, x[:, :, 1] > -1], [zeros(x), None])[0][1]


def weights_used_twice(x):
    return symdl.scan(lambda row, h: T.tanh(part(T.tanh(part(row @ W + h @ U, 1)) @ U, 0)), x, zeros(x))[0][-1]


def two_taps(x):
    earlier = {"initial": T.stack([zeros(x), zeros(x) + 1]), "taps": [-2, -1]}
    return symdl.scan(lambda row, g, h: T.tanh(part(row @ W + g @ U, 0) + part(h @ U, 1)), x, earlier)[0]


def final_state_in_a_second_loop(x):
    last = elman(x)[-1]
    return symdl.scan(lambda row, h: h + T.tanh(part(row @ W + last @ U + b, 0)), x, zeros(x))[0]


def growing_slices(x):
    return symdl.scan(lambda t, h: T.tanh(part(x[: t + 1].sum(0) @ W + h @ U, 0)), T.arange(x.shape[0]), zeros(x))[0]


def growing_products(x):
    def step(t, row, h):
        return T.tanh(h + part(T.tanh(T.sin(T.arange(t + 2)[:, None] * row[0]) @ W).sum(0), 0))

    return symdl.scan(step, [T.arange(x.shape[0]), x], zeros(x))[0]


NETWORKS = {
    "elman": elman,
    "one example": lambda x: elman(x[:, 0]),
    "backwards": lambda x: elman(x, go_backwards=True),
    "truncated": lambda x: elman(x, truncate_gradient=3),
    "lstm": lstm,
    "gru": gru_with_embeddings_and_softmax,
    "weights used twice": weights_used_twice,
    "two taps": two_taps,
    "final state in a second loop": final_state_in_a_second_loop,
    "growing slices": growing_slices,
    "growing products": growing_products,
    "nested": lambda x: symdl.map(elman, T.stack([x, x * 2]))[0],
    "second derivative": lambda x: T.grad(T.sqr(elman(x)).sum(), U),
}


def step_of(name, **options):
    x = T.dtensor3()
    cost = T.sin(NETWORKS[name](x)).sum()
    gradients = T.grad(cost, [x, W, U, V, table, b], disconnected_inputs="ignore")
    return symdl.function([x], [cost, *gradients], **options)


@pytest.mark.parametrize("name", slow_except(NETWORKS, "elman", "backwards"))
def test_values_and_gradients(name):
    compiled, interpreted = step_of(name), step_of(name, mode="FAST_COMPILE")
    lengths = [7, 9, 1] if "twice" in name or "final" in name else [7, 9, 1, 0]
    for shape in [*((length, 4, 5) for length in lengths), (5, 3, 5)]:
        x = rng.normal(size=shape)
        for got, wanted in zip(compiled(x), interpreted(x)):
            assert_allclose(got, wanted, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize(("name", "products"), [("elman", 1), ("one example", 1), ("lstm", 1), ("gru", 3)])
def test_only_products_with_the_state_stay_in_the_loops(name, products, monkeypatch):
    flows, move = [], generate.move_out_of_loops
    monkeypatch.setattr(generate, "move_out_of_loops", lambda flow: flows.append(move(flow)) or flows[-1])
    step_of(name).source(np.zeros((7, 4, 5)))
    loops = [step for segment in flows[0].segments for step in segment.head if isinstance(step, LoopStep)]
    counts = [sum(stage.combine == "dot" for stage in loop.body.segments[0].stages) for loop in loops]
    assert counts == [products, products]


def test_a_gradient_reads_the_products_with_a_sequence_that_was_looked_up(monkeypatch):
    flows, move = [], generate.move_out_of_loops
    monkeypatch.setattr(generate, "move_out_of_loops", lambda flow: flows.append(move(flow)) or flows[-1])
    data, rows = T.dtensor3(), T.lvector()
    for sequence in data, data[rows]:
        cost = T.sin(NETWORKS["lstm"](sequence)).sum()
        f = symdl.function([data, rows], T.grad(cost, [W, U]), on_unused_input="ignore")
        f.source(np.zeros((7, 4, 5)), range(7))
    plain, looked_up = (sum(stage.combine == "dot" for s in flow.segments for stage in s.stages) for flow in flows)
    assert looked_up == plain


def test_wide_values_get_no_rows_where_data_gives_the_count(monkeypatch):
    flows, move = [], generate.move_out_of_loops
    monkeypatch.setattr(generate, "move_out_of_loops", lambda flow: flows.append(move(flow)) or flows[-1])
    x, w, n = T.dmatrix(), T.dmatrix(), T.lscalar()
    totals = symdl.scan(lambda t, a: a + T.tanh(T.tanh(T.outer(x[t], x[t])) @ w).sum(), T.arange(n), w.sum())[0]
    symdl.function([x, w, n], totals[-1]).source(np.zeros((3000, 64)), np.zeros((64, 64)), 3000)
    assert not any(stage.combine == "dot" for segment in flows[0].segments for stage in segment.stages)


def test_a_state_that_only_bounds_a_slice_stays_in_the_loop():
    v, u = T.dvector(), T.dvector()

    def step(h, k):
        return T.tanh(h + u[:k].sum() / 9), T.cast(abs(h @ v) * 5, "int64") % 7

    states, bounds = symdl.scan(step, outputs_info=[v, np.int64(2)], n_steps=9)[0]
    compiled, interpreted = (symdl.function([v, u], [states, bounds + 1], mode=m) for m in ("FAST_RUN", "FAST_COMPILE"))
    values = rng.normal(size=5), rng.normal(size=8)
    for got, wanted in zip(compiled(*values), interpreted(*values)):
        assert_allclose(got, wanted)


def test_no_unread_stage_reaches_fusion():
    x = Buffer("float64", (E.const(3),), "operand")
    source, unread, result = (Buffer(x.dtype, x.shape) for _ in range(3))
    stages = [
        Stage.filling(out, lambda at, given=given: given[at.args])
        for out, given in [(source, x), (unread, source), (result, x)]
    ]
    flow = generate.move_out_of_loops(Dataflow([], [Segment(stages=stages)], {result: x.shape}, {}))
    assert [stage.out for stage in flow.segments[0].stages] == [result]

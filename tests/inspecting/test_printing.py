import io
import re
import subprocess
import sys

import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter
from numpy.testing import assert_allclose

import symdl
import symdl.tensor as T
from symdl import pp, sparse
from symdl.gof import FunctionGraph
from symdl.ifelse import ifelse
from symdl.inspecting.notation.listing import formula, listing, listing_of, walk
from symdl.printing import Print, debugprint
from symdl.rewrite import decompose
from symdl.tensor.guards import Assert
from symdl.tensor.signal.pool import pool_2d
from tests.support.listings import check_random_listing, run_listing

m, v, a, i = T.dmatrix("m"), T.dvector("v"), T.dscalar("a"), T.lscalar("i")
RNG = np.random.default_rng(0)


def lines(obj, **options):
    return debugprint(obj, file="str", **options).splitlines()


def shared(name, *shape):
    return symdl.shared(RNG.normal(size=shape) / 2, name=name)


def training_step(inputs, loss, parameters, **options):
    updates = [(p, p - 0.1 * g) for p, g in zip(parameters, T.grad(loss, parameters))]
    return symdl.function(inputs, loss, updates=updates, **options)


def check_training_step(inputs, loss, parameters, arguments):
    f = training_step(inputs, loss, parameters)
    shown = run_listing(f, dict(zip(inputs, arguments)) | {p: p.get_value() for p in parameters})
    wanted = training_step(inputs, loss, parameters, mode="FAST_COMPILE")(*arguments)
    for got, value in zip(shown, [wanted, *(p.get_value() for p in parameters)], strict=True):
        assert_allclose(got, value)
    return lines(f)


def test_a_graph_before_and_after(capsys):
    cost = T.log(1 + v) * 1
    debugprint(cost)
    debugprint(symdl.function([v], cost))
    assert capsys.readouterr().out.splitlines() == [
        *["v: float64[?] = input", "t1: float64[?] = log(1.0 + v)", "return t1 * 1.0"],
        *["v: float64[?] = input", "t1: float64[?] = log1p(v)", "return t1"],
    ]
    assert debugprint(v, file=io.StringIO()).getvalue() == "v: float64[?] = input\nreturn v\n"


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("classifies", [False, True])
def test_the_training_step_of_an_rnn_is_short_and_true(batch, classifies):
    x = T.TensorType("float64", [False] * (2 + len(batch)))("x")
    W, U, b = parameters = [shared("W", 3, 5), shared("U", 5, 5), shared("b", 5)]
    h, _ = symdl.scan(
        lambda x_t, h: T.tanh(T.dot(x_t, W) + T.dot(h, U) + b), x, T.zeros([x.shape[1]] * len(batch) + [5])
    )
    if classifies:
        parameters += [V := shared("V", 5, 4), c := shared("c", 4)]
        y, target = T.lvector("y"), RNG.integers(4, size=batch or 7)
        loss = T.nnet.categorical_crossentropy(T.nnet.softmax(T.dot(h[-1] if batch else h, V) + c), y).mean()
    else:
        y, target = x.type("y"), RNG.normal(size=(7, *batch, 5))
        loss = ((h - y) ** 2).mean()
    text = check_training_step([x, y], loss, parameters, [RNG.normal(size=(7, *batch, 3)), target])
    assert len(text) <= 60 and max(map(len, text)) <= 120
    assert "for x_t in x:" in text and any(line.startswith("    ") and line.endswith("x_t @ W") for line in text)


def test_the_training_step_of_a_convnet_is_true():
    x, (W, V) = T.dtensor4("x"), (shared("W", 2, 1, 3, 3), shared("V", 8, 3))
    h = pool_2d(T.nnet.relu(T.nnet.conv2d(x, W)), (2, 2), ignore_border=True)
    loss = -T.log(T.nnet.softmax(T.dot(h.flatten(2), V))[:, 0]).mean()
    assert max(map(len, check_training_step([x], loss, [W, V], [RNG.normal(size=(2, 1, 7, 7))]))) <= 120


@pytest.mark.slow
def test_listings_of_random_graphs_compute_what_the_graphs_do():
    for seed in range(120):
        check_random_listing(seed)


@pytest.mark.parametrize(
    "code",
    [
        *["m[1:]", "m[:-1, ::2]", "m[::-1]", "m[5:1:-2]", "m[:, -1]", "m[i * 3:(i + 1) * 3]", "v[None, :]", "m.T"],
        *["m.shape", "m.shape[0]", "m.size", "m.T @ v", "m + v", "a - (a - a)", "(-a) ** 2.0", "-a ** 2.0"],
        *["(a ** a) ** a", "a ** (a ** a)", "(a < 1.0) & (a > 0.0)", "sum(m, axis=0)", "mean(m, axis=1)"],
        *["zeros_like(m)", "set_subtensor(m[0], 1)", "softmax(m, axis=1)", "sort(v, axis=0, kind='quicksort')"],
    ],
)
def test_an_expression_is_shown_as_it_was_typed(code):
    names = vars(T) | {"m": m, "v": v, "a": a, "i": i, "softmax": lambda x, axis: T.nnet.softmax(x)}
    assert formula(eval(code, names)) == code


@pytest.mark.parametrize("step", [-2, -1, 3])
def test_slices_whose_bounds_are_computed_are_true(step):
    parts = [v[::i], v[i::i], v[i:], v[:i], v[i : i + 2], v[-9:9][::-1], T.roll(v, i), T.grad(v[1::i].sum(), v)]
    values = {v: np.arange(5.0), i: step}
    wanted = symdl.function([v, i], parts, mode="FAST_COMPILE")(*values.values())
    for obj in parts, symdl.function([v, i], parts):
        assert [list(x) for x in run_listing(obj, values)] == [list(x) for x in wanted]


def test_a_loop_shows_its_state_its_end_and_only_the_results_that_are_used():
    (numbers, _), _ = symdl.scan(
        lambda p, q, unused: (p + q, T.exp(unused), symdl.until(q > a)),
        outputs_info=[{"initial": v, "taps": [-2, -1]}, a],
        n_steps=i,
    )
    numbers.name = "numbers"
    assert lines(numbers, print_type=False)[3:] == [
        *["s1 = v[0]", "s2 = v[1]", "for _ in range(i):", "    t1 = s1 + s2", "    numbers += [t1]"],
        *["    s1 <- s2", "    s2 <- t1", "    until s2 > a", "return numbers"],
    ]
    assert list(run_listing(numbers, {v: [1.0, 1.0], a: 4.0, i: 9})[0]) == [2, 3, 5, 8]


def test_a_compiled_ifelse_is_an_if_and_an_else():
    assert lines(symdl.function([a, v], ifelse(a > 0, T.exp(v), -v)))[2:] == [
        *["if a > 0.0:", "    t1: float64[?] = exp(v)", "else:", "    t1: float64[?] = -v", "return t1"]
    ]


def test_so_is_one_that_writes_in_place():
    assert lines(symdl.function([a, v], ifelse(a > 0, T.set_subtensor(v[1], 2), v)))[2:] == [
        *[
            "if a > 0.0:",
            "    t1: float64[?] = set_subtensor(v[1], 2.0)",
            "else:",
            "    t1: float64[?] = v",
            "return t1",
        ]
    ]


def test_known_shapes_follow_the_newest_routine_and_the_shared_variables():
    W = shared("W", 3, 4)
    f = symdl.function([m], T.tanh(T.dot(m, W)[1:]))
    seen = [lines(f)[-2]]
    for rows in 5, 6:
        f(np.ones((rows, 3)))
        seen.append(lines(f)[-2])
    W.set_value(np.ones((2, 7)))
    assert [line.split(" =")[0] for line in seen] == ["t2: float64[?, 4]", "t2: float64[4, 4]", "t2: float64[?, 4]"]
    assert lines(f)[:2] == ["m: float64[?, ?] = input", "W: float64[2, 7] = shared"]


def test_arithmetic_on_known_extents_is_shown_as_a_number():
    f = symdl.function([m], m[1:].reshape((-1, 2)))
    f(np.ones((3, 4)))
    assert lines(f)[-1] == "return m[1:].reshape(4, 2)"


def test_prints_and_assertions_are_shown():
    assert formula(Print("here")(a)) == "Print(a, message='here', attrs=('__str__',))"
    assert formula(Assert("positive")(m, a > 0)) == "Assert(m, a > 0.0, message='positive')"


def test_depth_counts_lines_from_the_results():
    y = T.sin(T.cos(T.exp(v)))
    assert lines(y, depth=1) == ["t2: float64[?] = ...", "t3: float64[?] = sin(t2)", "return t3"]
    assert lines(y, depth=9) == lines(y)
    rows, _ = symdl.scan(T.exp, v)
    assert lines(T.tanh(rows), depth=1)[0] == "t2: float64[?] = ..."  # made inside the loop, and shown without it


def test_what_can_be_printed():
    y = T.exp(v)
    assert lines(y.owner) == lines([y]) == lines(FunctionGraph([v], [y])) == lines(y)
    A = sparse.csr_matrix("A")
    assert lines(A * A) == lines((A * A).parts) and len(set(lines(A)[-1].split(", "))) == 4
    sums, _ = symdl.scan(lambda x, total: total + x, v, a)
    assert lines(sums.inputs[0]) == lines(sums.owner) and lines(sums.owner)[-1] == "return t3, s1, s1_history, t2"
    assert pp([y, a + 1, a * T.constant(2.0, "two", dtype="float64")]) == "exp(v), (a + 1.0), (a * two)"
    assert pp(symdl.function([v], T.log(1 + y))) == "return softplus(v)"
    for show in debugprint, pp:
        with pytest.raises(TypeError, match=f"{show.__name__} takes a variable"):
            show(3)


def test_statements_tell_what_they_define_and_read():
    sums, _ = symdl.scan(lambda row, total: total + T.nnet.softmax(row)[0], m, v)
    roots = decompose([T.exp(sums.T + 1)])
    statements = list(walk(listing([m, v], roots, shapes={m: (2, 3), v: (3,)})))
    *_, last, returned = statements
    assert (last.operation, last.type, last.defines, returned.reads) == ("exp", "float64[3, 2]", roots, [last])
    assert {"add", "dimshuffle"} <= {x.op.name for x in last.folded if x.op}
    assert [x.kind for x in last.reads] == ["stack"]
    assert all(set(x.reads) <= set(statements[:n]) for n, x in enumerate(statements))


def test_deep_graphs_with_much_sharing_stay_small():
    y, number = v, T.constant(3, dtype="int64")
    for _ in range(3000):
        y, number = T.tanh(y) + y, number * number
    assert len(lines(y)) <= 6002 and len(pp(y)) < 100_000 and len(pp(number)) < 100_000
    assert len(formula(y)) <= 80 and len(y._repr_latex_()) < 1000
    assert len(T.concatenate([v] * 1000)._repr_latex_()) < 1000


def in_a_notebook(x):
    formats, _ = DisplayFormatter().format(x)
    return formats["text/latex"].removeprefix(r"$\displaystyle ").removesuffix("$")


def test_a_notebook_shows_a_formula():
    assert in_a_notebook(T.sqrt(a) / T.dscalar("theta_1") ** 2) == r"\frac{\sqrt{a}}{{\theta _{1}}^{2}}"
    assert in_a_notebook(T.dot(m.T, v) * v) == r"\left({m}^{\top} \, v\right) \odot v"
    assert in_a_notebook(m.sum(0)) == r"\sum_{\text{axis } 0} m"
    assert r"\text{for } v_{t} \text{ in } v" in in_a_notebook(symdl.scan(lambda x, total: total + x, v, a)[0])
    assert in_a_notebook(T.dscalar("x1") + T.dscalar("x_1")).count("x_{1}") == 1


def test_formulas_need_no_sympy():
    code = "import sys, symdl; symdl.tensor.vector().sum()._repr_latex_(); sys.exit('sympy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


class Unspeakable:
    def __str__(self):
        raise RuntimeError


HOSTILE = [
    *["a'b\"c", "*/ x", "</script>", "$x$", "a\\", "{a}}", "a\nreturn b\r", "\x1b[31m", "变量", "שלום\u202e", "a + b"],
    *[
        "1.0",
        "inf",
        "#1%&^~_",
        r"\end{array}\href{x}",
        "e\u0338",
        "\ud800",
        "",
        "x" * 9999,
        12,
        ("a", 1),
        Unspeakable(),
    ],
]


@pytest.mark.parametrize("name", HOSTILE, ids=range(len(HOSTILE)))
def test_a_name_stays_text(name):
    x, y = T.dscalar(name), T.dscalar(name)
    result = T.exp(Print(name)(x) - y)
    statements = listing_of(result, "a test")
    text = debugprint(result, file="str") + pp(result)
    assert len(text.split("\n")) == 6 and text.replace("\n", "").isprintable() and len(text) < 600
    first, second = (statement.name for statement in statements[:2])
    assert first != second
    assert first == name == "变量" or first.isidentifier() or eval(first) == str(name)[:40] or len(name) > 40

    latex = result._repr_latex_()[1:-1]
    known = {"displaystyle", "text", "left", "right", "backslash", "wedge", "sim", "ldots", "begin", "end"}
    assert set(re.findall(r"\\([A-Za-z]+)", latex)) <= known and latex.isprintable() and "</" not in latex
    assert latex.count(r"\begin") == latex.count(r"\end")
    bare = re.sub(r"\\.", "", latex)
    depths = np.cumsum([(c == "{") - (c == "}") for c in bare])
    assert not set(bare) & set("$#%&^~") and depths.min() == 0 == depths[-1]


def test_made_up_names_avoid_those_of_the_user():
    inputs = [T.dscalar(name) for name in ("t1", "x", "x", "x_2", None)]
    assert lines(T.exp(T.add(*inputs)), print_type=False)[-2] == "t3 = exp(t1 + x + x_3 + x_2 + t2)"


def test_an_input_with_an_update_is_not_returned():
    A = sparse.csr_matrix("A")
    f = symdl.function([A, v, symdl.In(a, value=0.0, update=a + v[0])], [A, a])
    assert lines(f)[-2:] == ["a <- a + v[0]", "return A_data, A_indices, A_indptr, A_frame, a"]


def test_theanos_options_and_no_others():
    hidden = T.exp(T.cos(v))
    hidden.name = "hidden"
    assert lines(T.sin(hidden), stop_on_name=True, print_type=False) == [
        "hidden = ...",
        "t2 = sin(hidden)",
        "return t2",
    ]
    assert lines(hidden, stop_on_name=True) == debugprint(hidden, -1, True, "str", "id").splitlines() == lines(hidden)
    with pytest.raises(TypeError, match="dept"):
        debugprint(hidden, dept=1)
    with pytest.raises(TypeError, match="must be an open file"):
        debugprint(hidden, file="graph.txt")


def test_shapes_pass_through_print_and_grad_clip():
    w = symdl.shared(np.ones((2, 3)), "w")
    assert lines(Print()(w) + 1)[1:] == [
        "t1: float64[2, 3] = Print(w, message='', attrs=('__str__',))",
        "return t1 + 1.0",
    ]
    assert "t2: float64[2, 3] = exp(t1)" in lines(T.exp(symdl.gradient.grad_clip(w, -1, 1)))


def test_known_extents_are_numbers():
    sums, _ = symdl.scan(lambda old, new: old + new, {"input": v, "taps": [-1, 0]})
    f = symdl.function([v], [sums, T.zeros((2, v.shape[0]))])
    f(np.ones(4))
    assert "zip(v[:3], v[1:4])" in (text := debugprint(f, file="str")) and "zeros((2, 4))" in text


def test_an_inner_product_has_a_dot():
    assert r"v \cdot v" in T.dot(v, v)._repr_latex_()


def test_an_elementwise_factor_of_a_product_has_brackets():
    assert lines(T.dot(v * v, m))[-2] == "t1: float64[?] = (v * v) @ m"

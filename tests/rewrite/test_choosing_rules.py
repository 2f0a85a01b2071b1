import pickle
import random

import numpy as np
import pytest

import symdl
import symdl.tensor as T
from symdl.compile import FAST_RUN, Mode
from symdl.inspecting.kernels import kernels_of
from symdl.rewrite import add_node_rule, add_rule, remove_rule, rules
from tests.support.fuzzing.comparison import check_random_graph
from tests.support.models import recurrent

pytestmark = pytest.mark.usefixtures("own_rules")
x, y = T.dvectors("x", "y")
naive = T.log(1 + T.exp(x * 1))


def operations(output, mode=None, inputs=(x,)):
    return [node.op.name for node in symdl.function(inputs, output, mode=mode).maker.fgraph.toposort()]


@pytest.mark.parametrize(
    ("mode", "wanted"),
    [
        (FAST_RUN, ["softplus"]),
        (FAST_RUN.excluding("log1p_of_exp", "log1p_of_exponentials"), ["exp", "log1p"]),
        (FAST_RUN.excluding("stability"), ["exp", "add", "log"]),
        (FAST_RUN.excluding("stabilize", "local_of_theano", "inplace"), ["exp", "add", "log"]),
        (FAST_RUN.excluding("algebra"), ["mul", "softplus"]),
        (FAST_RUN.excluding("stability").including("log_of_one_plus"), ["exp", "log1p"]),
        (FAST_RUN.including("log_of_one_plus").excluding("stability"), ["exp", "add", "log"]),
        (Mode(optimizer=None), ["mul", "exp", "add", "log"]),
        ("FAST_COMPILE", ["mul", "softplus"]),
        (Mode("py", None), ["mul", "exp", "add", "log"]),
    ],
)
def test_a_mode_chooses_rules(mode, wanted):
    assert operations(naive, mode) == wanted


def test_exclusions_reach_the_code_the_cache_copies_and_pickles():
    assert symdl.function([x], naive)([1000]) == 1000
    f = symdl.function([x], naive, mode=FAST_RUN.excluding("stability"))
    assert f([1000]) == f.copy()([1000]) == pickle.loads(pickle.dumps(f))([1000]) == np.inf


def test_the_flags_choose_rules_for_gradients_too(configure):
    configure(optimizer_excluding="stability:times_one")
    assert operations(naive) == ["mul", "exp", "add", "log"]
    assert operations(naive, FAST_RUN.including("times_one")) == ["exp", "add", "log"]
    assert np.isnan(T.grad(naive.sum(), x).eval({x: [1000]}))
    made = symdl.function([x], naive)
    configure(optimizer_excluding="", optimizer="None")
    assert operations(naive) == ["mul", "exp", "add", "log"]
    configure(optimizer="fast_run")
    assert made.copy()([1000]) == pickle.loads(pickle.dumps(made))([1000]) == np.inf
    configure(mode=FAST_RUN.excluding("algebra"))
    assert operations(naive) == ["mul", "softplus"]


def test_passes_can_be_excluded():
    def kernels(*excluded):
        f, arguments = recurrent(mode=FAST_RUN.excluding(*excluded), device="cpu")
        return kernels_of(f, *arguments)

    assert all("," not in kernel.summary for kernel in kernels("fusion") if "tanh" in kernel.summary)
    in_loops = [sum(k.depth for k in kernels(*names) if "dot" in k.summary) for names in ((), ["loop_motion"])]
    assert in_loops[0] == 2 < in_loops[1]


@pytest.mark.parametrize("seed", range(4))
def test_code_is_right_with_nothing_optimized(seed):
    check_random_graph(random.Random(seed), calls=1, mode=Mode(optimizer=None).excluding("fusion", "loop_motion"))


def test_wrong_names():
    with pytest.warns(UserWarning, match="'stabilty'; did you mean 'stability'") as caught:
        FAST_RUN.excluding("stabilty")
    assert caught[0].filename == __file__
    with pytest.raises(ValueError, match="'composites' cannot be excluded"):
        FAST_RUN.excluding("composites")
    with pytest.raises(ValueError, match="did you mean 'DebugMode'"):
        symdl.function([x], x, mode="Debug")


def test_an_identity_applies_to_functions_that_are_made_while_it_is_there():
    product = T.exp(x) * T.exp(y)
    before = symdl.function([x, y], product)

    @add_rule
    def product_of_exps(a, b):
        """One exponential cannot overflow where the result does not."""
        return T.exp(a) * T.exp(b), T.exp(a + b)

    assert (rules()[-1].group, rules()[-1].reason[:15]) == ("user", "One exponential")
    assert operations(product, FAST_RUN.excluding("user"), [x, y]) == ["exp", "exp", "mul"]
    during = symdl.function([x, y], product)
    remove_rule("product_of_exps")
    assert during([800], [-800]) == during.copy()([800], [-800]) == 1
    assert np.isnan([before([800], [-800]), symdl.function([x, y], product)([800], [-800])]).all()


def test_a_pattern_matches_float32_and_operands_that_other_rules_have_changed():
    @add_rule(active=False)
    def odd(a):
        return T.sin(T.log(1 + a * 0.1)), a

    v = T.fvector()
    assert operations(T.sin(T.log(1 + v * 0.1)), FAST_RUN.including("odd"), [v]) == []
    assert operations(T.sin(T.log(1 + v * 0.1)), FAST_RUN, [v]) == ["mul", "log1p", "sin"]


def test_a_changed_rule_never_meets_old_code():
    for factor in (2.0, 3.0, np.arange(5000.0), np.arange(5000.0) + 1):

        @add_node_rule
        def scale(node, factor=factor):
            return node.owner.op.name == "tanh" and node.owner.inputs[0] * factor

        np.testing.assert_array_equal(symdl.function([x], T.tanh(x))(np.ones(5000)), factor)


def test_a_rule_may_give_a_number_or_call_python():
    negate = symdl.as_op(T.dvector, T.dvector, lambda node, shapes: shapes)(np.negative)

    @add_node_rule
    def swap(node):
        return {"sin": negate(x), "cos": 7}.get(node.owner.op.name) if node.ndim == 1 else None

    assert np.array(symdl.function([x], [T.sin(x), T.cos(x)])([1, 2])).tolist() == [[-1, -2], [7, 7]]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda node, a: node + 0.5, RuntimeError, "keep firing on their own results: faulty"),
        (lambda node, a: T.tanh(a + 1), RuntimeError, "keep firing on their own results: faulty"),
        (lambda node, a: a.sum(), TypeError, r"'faulty' replaces float64\[\?\] by float64\[\]"),
        (lambda node, a: a[1:], ValueError, r"'faulty' has changed a shape, which was \(1,\)"),
        (lambda node, a: a + a[5], IndexError, "index 5 is out of range"),
        (lambda node, a: y, ValueError, "'faulty' brings in a variable"),
        (lambda node, a: 1 / 0, ZeroDivisionError, "in the rule 'faulty', applied to tanh"),
    ],
)
@pytest.mark.parametrize("in_loop", [False, True])
def test_a_faulty_rule_is_named(change, error, message, in_loop):
    @add_node_rule
    def faulty(node):
        return change(node, node.owner.inputs[0]) if node.owner.op.name == "tanh" else None

    with pytest.raises(error, match=message):
        symdl.function(
            [x], symdl.scan(lambda h: h + T.tanh(h).sum(), outputs_info=x, n_steps=2)[0] if in_loop else T.tanh(x)
        )([1])


def test_rules_that_are_refused():
    def total(a):
        return a.dimshuffle("x").sum(), a

    def one_sided(a):
        return -a

    def times_one(a):
        return a * 1, a

    for sides, message in ((total, "elementwise"), (one_sided, "two expressions"), (times_one, "name of its own")):
        with pytest.raises((TypeError, ValueError), match=message):
            add_rule(sides)
    with pytest.raises(ValueError, match="no rule named 'times_one' has been added"):
        remove_rule("times_one")

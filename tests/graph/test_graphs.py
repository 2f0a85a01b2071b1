"""Cloning, walking, copying and pickling."""

import copy
import pickle
from collections import deque

import numpy as np
import pytest

import symdl
import symdl.tensor as T
from symdl.gof import graph
from symdl.sandbox.rng_mrg import MRG_RandomStreams

x, y, z = T.dvector("x"), T.dvector("y"), T.dvector("z")


def test_clone_replaces_all_at_once_and_inside_loops():
    hidden = x * 2
    looped, _ = symdl.scan(lambda state: state * y, None, hidden, n_steps=2)
    outputs = [*symdl.clone([x - y, looped[-1]], {x: y, y: x + 1}), symdl.clone(hidden + y, [(hidden, np.ones(1))])]
    assert np.ravel(symdl.function([x, y], outputs)([2], [5])).tolist() == [2, 90, 6]
    assert symdl.clone(hidden) is not hidden


def test_clone_takes_another_type_only_if_not_strict():
    single, matrix = T.fvector(), T.dmatrix()
    with pytest.raises(TypeError, match="replacement"):
        symdl.clone(single * single, {single: matrix})
    assert symdl.clone(single * single, {single: matrix}, strict=False).eval({matrix: [[0.1]]}) == 0.1 * 0.1


def test_a_cloned_shared_variable_has_the_same_storage_and_its_own_update(mode):
    mean = symdl.shared(np.array([1.0, 2.0]), "mean")
    running = symdl.clone(mean, share_inputs=False)
    running.default_update = running[::-1] + x
    f = symdl.function([x], mean + 0 * running)
    assert [f([10, 10]).tolist(), f([0, 0]).tolist(), mean.get_value().tolist()] == [[1, 2], [12, 11], [11, 12]]
    assert not hasattr(mean, "default_update")
    with pytest.raises(ValueError, match="both updated"):
        symdl.function([x], running, updates={mean: x})
    with pytest.raises(TypeError, match="no_default_updates"):
        symdl.function([], running, no_default_updates=running)


def test_walking():
    total = x + y
    result = total * z
    assert graph.inputs([result]) == [x, y, z]
    assert graph.ancestors([result], [total]) == [result, total, z]
    assert graph.io_toposort([x, y, z], [result]) == [total.owner, result.owner]
    assert graph.ops([total, z], [result]) == {result.owner}
    assert set(graph.variables([total], [result])) == {result, total, z}
    assert graph.orphans([total], [result]) == [z]
    assert graph.stack_search(deque([result]), lambda v: v.inputs) == [result, total, z, x, y]
    assert (total.index, x.index, total.clone().owner) == (0, None, None)
    assert symdl.pp(-T.exp(result)) == "(-exp(((x + y) * z)))"


def test_comparing_graphs():
    assert graph.is_same_graph((x * 2).mean(), (x * 2).mean())
    assert not graph.is_same_graph(x * 2, x * 3)
    assert not graph.is_same_graph(x * 2, y * 2)
    assert graph.is_same_graph(x * 2, y * 2, {x: y})
    assert graph.equal_computations([x - y], [y - z], [x, y], [y, z])
    assert not graph.equal_computations([x - y], [y - z], [x, y], [z, y])


def test_a_function_shows_its_graph():
    state = symdl.shared(np.ones(2))
    f = symdl.function([x], T.log(1 + x), updates={state: state + x})
    assert f.get_shared() == [state]
    assert f.maker.fgraph.inputs == [x, state]
    assert [node.op.name for node in f.maker.fgraph.toposort()] == ["log1p", "add"]


def test_copies_of_a_function(mode):
    total, other, step, calls = symdl.shared(1.0), symdl.shared(100.0), T.dscalar("step"), T.lscalar("calls")
    inputs = [symdl.In(step, value=2), symdl.In(calls, value=0, update=calls + 1)]
    f = symdl.function(inputs, {"total": total, "calls": calls}, updates={total: total + step})
    assert f() == {"total": 1, "calls": 0}
    same, swapped, frozen = f.copy(), f.copy(swap={total: other}), f.copy(delete_updates=True)
    assert [same(), f(step=10)] == [{"total": 3, "calls": 1}, {"total": 5, "calls": 1}]
    assert swapped() == {"total": 100, "calls": 1}
    assert frozen() == frozen() == {"total": 15, "calls": 1}
    assert (total.get_value(), other.get_value()) == (15, 102)
    with pytest.raises(ValueError, match="not a shared variable of this function"):
        f.copy(swap={other: total})
    with pytest.raises(TypeError, match="of its type"):
        f.copy(swap={total: symdl.shared(1)})


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing, 0))])
def test_a_duplicate_has_its_own_state(duplicate):
    weights = symdl.shared(np.array([[1, 2]], "float32"), "weights", broadcastable=(True, False))
    looped = symdl.scan(lambda state: state * weights[0], None, x, n_steps=2)[0][-1]
    f = symdl.function([x], looped, updates={weights: weights + 1})
    f([1, 1])
    twin, g = duplicate((weights, f))
    assert (twin.name, twin.type, g([1, 2]).tolist()) == ("weights", weights.type, [4, 18])
    assert (twin.get_value().tolist(), weights.get_value().tolist()) == ([[3, 4]], [[2, 3]])
    with pytest.raises(ValueError, match="shape"):
        g([1, 2, 3])


def test_a_deep_function_can_be_pickled():
    result = x
    for _ in range(1000):
        result = result + y
    assert pickle.loads(pickle.dumps(symdl.function([x, y], result, mode="FAST_COMPILE")))([0], [2]) == 2000


def test_operations_that_a_factory_makes_can_be_pickled():
    noise = MRG_RandomStreams(1).uniform((2,))
    f = symdl.function([x], [noise, symdl.grad(T.tri_gamma(x).sum(), x)], mode="FAST_COMPILE")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(f, 0))([1, 2]), f([1, 2]))

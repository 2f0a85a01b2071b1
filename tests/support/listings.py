"""Runs the text of `debugprint` as a NumPy program, to see whether it says what the graph computes.

python -m tests.support.listings FIRST_SEED COUNT
"""

import ast
import itertools
import random
import re
import sys
from functools import partial

import numpy as np
import scipy.special

import symdl
from symdl.codegen.ir.dtypes import DTYPES
from symdl.graph import Constant
from symdl.graph.numpy_forms import _recurrence
from symdl.inspecting.notation.listing import listing_of, walk
from symdl.lowering.variants import Variant
from symdl.tensor.scalar_op import BY_NAME
from tests.support.fuzzing.basic_graphs import RandomGraph
from tests.support.fuzzing.terms import variables
from tests.support.fuzzing.values import numbers


def _written(adds, whole, key, value):
    changed = np.array(whole)
    np.add.at(changed, key, value) if adds else changed.__setitem__(key, value)
    return changed


def _windows(x, axis, count, size, step=1, dilation=1):
    places = np.arange(count)[:, None] * step + np.arange(size) * dilation
    return np.moveaxis(np.take(x, places, axis), axis + 1, -1)


def _correlate(images, filters, strides=(1, 1, 1), dilations=(1, 1, 1)):
    for axis, size, step, dilation in zip(itertools.count(3), filters.shape[3:], strides, dilations):
        count = (images.shape[axis] - (size - 1) * dilation - 1) // step + 1
        images = _windows(images, axis, count, size, step, dilation)
    within = "uvw"[: filters.ndim - 3]
    return np.einsum(f"ngc...{within},goc{within}->ngo...", images, filters)


def _dimshuffle(x, *order):
    moved = x.transpose([n for n in order if n != "x"] + [n for n in range(x.ndim) if n not in order])
    return moved.reshape([1 if n == "x" else x.shape[n] for n in order])


def _reduced(function, x, acc_dtype=None, **options):
    return function(x, **options).astype(x.dtype)


WORDS = {name: op.numpy for name, op in BY_NAME.items()} | {
    **{name: getattr(np, name) for name in ["arange", "broadcast_to", "concatenate", "einsum", "outer", "inf", "nan"]},
    **{name: getattr(np, name) for name in ["zeros", "ones", "zeros_like", "ones_like", "cumsum", "cumprod", "sort"]},
    **{name: partial(_reduced, getattr(np, name)) for name in ["sum", "prod", "max", "min", "mean"]},
    **{name: getattr(scipy.special, name) for name in ["softmax", "log_softmax"]},
    "logsumexp": lambda x, axis, keepdims: scipy.special.logsumexp(x, axis, keepdims=True) if np.ndim(x) else x,
    "shares": lambda x, axis: np.where(np.all(x == -np.inf, axis, keepdims=True), 0, scipy.special.softmax(x, axis)),
    **{name: getattr(np, name) for name in DTYPES},
    "sum_to": lambda x, shape: x.sum(tuple(k for k, n in enumerate(shape) if n != x.shape[k]), keepdims=True),
    "inc_subtensor": partial(_written, True),
    "set_subtensor": partial(_written, False),
    "reversed": lambda numbers: list(numbers)[::-1],
    "correlate": _correlate,
    "linear_recurrence": _recurrence,
    "windows": _windows,
    "dimshuffle": _dimshuffle,
    "array": np.array,
    "key": np.s_,
}


class _AsPython(ast.NodeTransformer):
    def visit_List(self, node):
        return ast.Call(ast.Name("array", ast.Load()), [self.generic_visit(node)], [])

    def visit_Subscript(self, node):
        if getattr(node.value, "id", None) != "key":  # Python's numbers cannot be indexed
            node.value = ast.Call(ast.Name("array", ast.Load()), [node.value], [])
        return self.generic_visit(node)

    def visit_Call(self, node):
        name = getattr(node.func, "id", None) or node.func.attr
        if name == "concatenate":
            node.args[0] = ast.Tuple(node.args[0].elts, ast.Load())
        elif name == "dimshuffle":
            node = ast.Call(ast.Name(name, ast.Load()), [node.func.value, *node.args], [])
        elif name.endswith("_subtensor"):
            part = node.args[0]
            node.args[:1] = [part.value, ast.Subscript(ast.Name("key", ast.Load()), part.slice, ast.Load())]
        return self.generic_visit(node)


def _value(expression, names, annotation=None):
    tree = ast.fix_missing_locations(_AsPython().visit(ast.parse(expression, mode="eval")))
    value = eval(compile(tree, "listing", "eval"), WORDS, names)
    return value if annotation is None else _typed(value, annotation)


def _typed(value, annotation):
    dtype, shape = annotation[:-1].split("[")
    value = np.asarray(value).astype(dtype)
    extents = shape.split(", ") if shape else []
    assert all(shown in ("?", str(n)) for shown, n in zip(extents, value.shape, strict=True)), annotation
    return value


def _run(lines, names, stacks):
    """Gives what `<-` has assigned, which takes effect only afterwards, and whether an `until` holds."""
    assigned, stops, was_taken = {}, False, False
    for n, line in enumerate(lines):
        body = [inner[4:] for inner in itertools.takewhile(lambda inner: inner[0] == " ", lines[n + 1 :])]
        if found := re.fullmatch(r"for (.*?) in (.*):", line):
            _loop(found[1].split(", "), _value(found[2], names), body, names)
        elif found := re.fullmatch(r"if (.*):|else:", line):
            was_taken = _value(found[1], names) if found[1] else not was_taken
            _run(body if was_taken else [], names, stacks)
        elif found := re.fullmatch(r"(\w+): (\S.*?\]) (\+?=) (.*)", line):
            name, annotation, sign, expression = found.groups()
            if sign == "+=":
                stacks[name].append(_value(expression, names))
            else:
                is_given = re.match(r"input$|shared$|constant\(", expression)
                names[name] = _value(name if is_given else expression, names, annotation)
        elif found := re.fullmatch(r"(\w+) <- (.*)", line):
            assigned[found[1]] = np.asarray(_value(found[2], names)).astype(names[found[1]].dtype)
        elif found := re.fullmatch(r"(until|return) (.*)", line):
            names[found[1]] = values = _value(f"({found[2]},)", names)
            stops = found[1] == "until" and values[0]
        else:
            assert line[0] == " ", line
    return assigned, stops


def _loop(targets, sequence, body, names):
    types = dict(found.groups() for line in body if (found := re.match(r"(\w+): (.*?\]) \+=", line)))
    stacks = {name: [] for name in types}
    for rows in sequence:
        names.update(zip(targets, rows if len(targets) > 1 else [rows]))
        assigned, stops = _run(body, names, stacks)
        names.update(assigned)
        if stops:
            break
    for name, rows in stacks.items():
        names[name] = _typed(sum(rows) if types[name] == "int64[]" else np.concatenate(rows), types[name])


def run_listing(obj, values):
    """The outputs and then the updates, given the values of the inputs and shared variables."""
    names = {}
    for statement in walk(listing_of(obj, "run_listing")):
        if statement.kind in ("input", "shared", "constant"):
            x = statement.defines[0]
            names[statement.name] = x.data if isinstance(x, Constant) else np.asarray(values[x])
    with np.errstate(all="ignore"):
        assigned, _ = _run(symdl.printing.debugprint(obj, file="str").splitlines(), names, {})
    return [*names.get("return", ()), *assigned.values()]


def check_random_listing(seed):
    """Of a random graph as it was written, and as it was optimized."""
    graph = RandomGraph(random.Random(seed))
    inputs, shared = ([node.variable for node in nodes] for nodes in (graph.inputs, graph.shared))
    roots = variables([*graph.outputs, *graph.updates.values()])
    generator = np.random.default_rng(seed)
    arguments, state = (
        [numbers(generator, [graph.lengths[axis] for axis in x.axes], x.variable.dtype, False) for x in nodes]
        for nodes in (graph.inputs, graph.shared)
    )
    if not all(value.size for value in (*arguments, *state)) or not all(graph.lengths.values()):
        return  # NumPy has no maximum of nothing, and no stack of no rows
    for x, value in zip(shared, state):
        x.set_value(value)
    wanted = symdl.function(inputs, roots, mode=symdl.Mode("py", None), on_unused_input="ignore")(*arguments)
    optimized = graph.function()
    values = dict(zip(inputs + shared, arguments + state))
    specialised = optimized.copy()  # as if it had been called, which would take a compiler's time
    specialised._variants[Variant(tuple(np.shape(values[x]) for x in specialised.computation.leaves))] = ""
    for obj in roots, optimized, specialised:
        for a, b in zip(run_listing(obj, values), wanted, strict=True):
            assert np.shape(a) == b.shape
            np.testing.assert_allclose(
                np.asarray(a, float), b, atol=1e-3 * np.abs(b[np.isfinite(b)] + 0.0).max(initial=1)
            )


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        try:
            check_random_listing(seed)
        except Exception as error:
            print(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:200]}", flush=True)
            if count == 1:
                raise

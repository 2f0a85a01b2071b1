"""Random graphs of the common operations.

An axis is labelled by a token, and equal tokens mean equal lengths, so one graph can be called with
many sizes. Discontinuous operations see only values that both back ends compute exactly.
"""

import math
from dataclasses import dataclass

import numpy as np

import symdl
from tests.support.fuzzing import terms
from tests.support.fuzzing.terms import Step, T, Term, variables

# On both sides of the vector widths, the register tiles and the point where threads start.
SIZES = [0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 13, 15, 16, 17, 31, 32, 33, 63, 64, 65, 70, 97, 130, 257, 600, 1100, 5000]
MOST_ELEMENTS = 400_000
ONE = "1"  # the token of a broadcastable axis


@dataclass(frozen=True, eq=False)
class Node:
    term: Term
    axes: tuple
    exact: bool = True

    @property
    def variable(self):
        return self.term.variable

    @property
    def is_float(self):
        return self.term.dtype.startswith("float")


class RandomGraph:
    dtypes = ("float32",) * 5 + ("float64",) * 5 + ("int32", "int64", "int8", "uint8", "int16", "uint32", "bool")
    sizes, most_steps = SIZES, 14

    def __init__(self, rng):
        self.rng = rng
        self.lengths = {ONE: 1}
        self.base = ["a", "b", "c"]
        self.lengths |= {name: rng.choice(self.sizes) for name in self.base}
        self.inputs, self.shared, self.nodes, self.weights = [], [], [], []
        self.sparse_inputs = []
        self.depth = 0  # in loops and branches
        self.updates, self.givens, self.no_default_updates = {}, {}, False
        steps = self.steps()
        self.plain_steps = [step for step in steps if step not in (self.step_scan, self.step_ifelse)] + [
            self.step_ifelse
        ]
        steps += [self.step_scan]
        self.leaf()
        for _ in range(rng.randint(1, self.most_steps)):
            made = rng.choice(steps)(self.pick())
            if made is not None and self.size(made.axes) <= MOST_ELEMENTS:
                self.nodes.append(made)
        self.outputs = [node.term for node in [self.nodes[-1]] + [self.pick() for _ in range(rng.randint(0, 2))]]
        self.add_gradients_and_updates()

    def steps(self):
        """Each takes a node, and returns a new one if it can. The likelier ones are here several times."""
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        return steps + [self.step_binary] * 4 + [self.step_unary, self.step_reduce, self.step_dot, self.step_dot]

    def function(self, mode=None, **options):
        options |= variables({"updates": self.updates, "givens": self.givens})
        options |= {"no_default_updates": self.no_default_updates, "on_unused_input": "ignore"}
        inputs = [node.variable for node in self.inputs + self.sparse_inputs]
        return symdl.function(inputs, variables(self.outputs), mode, **options)

    def size(self, axes):
        return math.prod(max(self.lengths[axis], 1) for axis in axes)

    def pick(self):
        return self.rng.choice(self.nodes[-3:] if self.rng.random() < 0.7 else self.nodes)

    def token(self, *parts, length):
        self.lengths[parts] = length
        return parts

    def leaf(self, axes=None, dtype=None, is_shared=False):
        if axes is None:
            axes = tuple(
                self.rng.choice([*self.base, *self.base, ONE]) for _ in range(self.rng.choice([0, 1, 2, 2, 2, 3]))
            )
            while self.size(axes) > MOST_ELEMENTS:
                axes = axes[1:]
        kind = symdl.tensor.TensorType(dtype or self.rng.choice(self.dtypes), [axis == ONE for axis in axes])
        if self.rng.random() < 0.3 or is_shared:
            term = terms.shared(np.zeros((1,) * len(axes), kind.dtype), broadcastable=kind.broadcastable)
            self.shared.append(Node(term, axes))
        else:
            term = Term(kind(f"x{len(self.inputs)}"))
            self.inputs.append(Node(term, axes))
        self.nodes.append(Node(term, axes))
        return self.nodes[-1]

    def partner(self, x):
        """Something that broadcasts against x."""
        fitting = [
            y for y in self.nodes
            if len(y.axes) <= len(x.axes) and all(b in (a, ONE) for a, b in zip(x.axes[::-1], y.axes[::-1]))
        ]  # fmt: skip
        if self.rng.random() < 0.6:
            return self.rng.choice(fitting)
        return self.leaf(tuple(axis if axis in self.base and self.rng.random() < 0.8 else ONE for axis in x.axes))

    def floating(self, x):
        return x if x.is_float else Node(T.cast(x.term % 7, self.rng.choice(["float32", "float64"])), x.axes)

    def some_axes(self, x):
        return [n for n in range(len(x.axes)) if self.rng.random() < 0.6]

    def step_unary(self, x):
        x = self.floating(x)
        function = self.rng.choice([T.tanh, T.nnet.sigmoid, T.nnet.softplus, T.sin, T.erf, T.arctan, T.nnet.softsign])
        composed = self.rng.choice([function, lambda v: T.exp(function(v) / (1 + abs(v))), lambda v: T.log(2 + v * v)])
        return Node(composed(x.term), x.axes, exact=False)

    def step_binary(self, x):
        y = self.partner(x)
        a, b = (x.term, y.term)[:: self.rng.choice([1, -1])]
        if a.dtype == b.dtype == "bool":
            return Node(self.rng.choice([T.and_, T.or_, T.xor, T.add, T.mul])(a, b), x.axes)
        name = self.rng.choice(["add", "sub", "mul", "divide", "scale"])
        if name == "divide":
            return Node(self.floating(x).term / (1 + self.floating(y).term ** 2), x.axes, exact=False)
        made = a * 2 - 1 if name == "scale" else getattr(T, name)(a, b)
        axes = (x if a is x.term else y).axes if name == "scale" else x.axes
        return Node(made, axes, x.exact and y.exact)

    def step_discontinuous(self, x):
        y = self.partner(x)
        if not (x.exact and y.exact) or x.term.dtype == "bool":
            return None
        a, b = x.term, y.term
        choices = [
            lambda: self.rng.choice([T.lt, T.ge, T.eq, T.neq, T.maximum, T.minimum])(a, b),
            lambda: T.switch(a > b, a, 3 - b),
            lambda: T.clip(a, -1, 2),
            lambda: self.rng.choice([T.int_div, T.mod])(a, T.switch(T.eq(b, 0), 3, b)),
            lambda: self.rng.choice([abs, T.sgn, T.neg, T.round])(a),
            lambda: self.rng.choice([T.floor, T.ceil, T.nnet.relu])(self.floating(x).term),
            lambda: T.cast(T.switch(a >= 0, T.minimum(a, 100), 0), self.rng.choice(self.dtypes)),
        ]
        return Node(self.rng.choice(choices)(), x.axes)

    def step_reduce(self, x):
        axes, keepdims = self.some_axes(x), self.rng.random() < 0.5
        names = ["sum", "sum"] + ["max", "min", "argmax", "argmin", "any", "all"] * x.exact + ["logsumexp"] * x.is_float
        name = self.rng.choice(names)
        made = getattr(T, name)(x.term, axis=axes, keepdims=keepdims)
        if name == "sum" and x.is_float:
            made = made / 2 ** (self.size([x.axes[n] for n in axes]).bit_length() - 1)
        left = tuple(ONE if n in axes else axis for n, axis in enumerate(x.axes) if keepdims or n not in axes)
        return Node(made, left, x.exact and name != "logsumexp" and not (name == "sum" and x.is_float))

    def step_softmax(self, x):
        if x.axes:
            function = self.rng.choice([T.nnet.softmax, T.nnet.logsoftmax])
            return Node(function(self.floating(x).term, axis=self.rng.randrange(len(x.axes))), x.axes, exact=False)

    def step_running_total(self, x):
        if x.axes:
            axis = self.rng.randrange(len(x.axes))
            if not x.is_float:
                return Node(T.cumsum(x.term, axis), x.axes)
            length = max(self.lengths[x.axes[axis]], 1)
            made = self.rng.choice([T.cumsum(x.term, axis) / length, T.cumprod(1 + T.tanh(x.term) / 2 / length, axis)])
            return Node(made, x.axes, exact=False)

    def step_dot(self, x):
        if not x.axes or x.term.dtype == "bool":
            return None
        k = x.axes[-1]
        known = [y for y in self.nodes if k in y.axes and len(y.axes) <= 2 and y.is_float == x.is_float]
        if k in self.base and (not known or self.rng.random() < 0.6):
            axes = self.rng.choice([(k,), (k, self.rng.choice(self.base)), (self.rng.choice(self.base), k)])
            known = [self.leaf(axes, x.term.dtype)] if self.size(axes) <= MOST_ELEMENTS else []
        if not known:
            return None
        y = self.rng.choice(known)
        other, axes = (y.term, y.axes) if y.axes[0] == k else (y.term.T, y.axes[::-1])
        if self.size(x.axes + axes[1:]) > 100 * MOST_ELEMENTS:
            return None
        made = T.dot(x.term, other)
        return Node(
            made / max(self.lengths[k], 1) if x.is_float else made, x.axes[:-1] + axes[1:], made.dtype[0] != "f"
        )

    def step_layer(self, x):
        product = self.step_dot(self.floating(x))
        if product is not None and self.size(product.axes) <= MOST_ELEMENTS:
            self.nodes.append(product)
            return self.step_binary(product)

    def step_batched_product(self, x):
        if len(x.axes) == 3 and x.is_float and self.size(x.axes + x.axes[1:2]) <= 100 * MOST_ELEMENTS:
            made = x.term @ x.term.dimshuffle(0, 2, 1) / max(self.lengths[x.axes[2]], 1)
            return Node(made, (x.axes[0], x.axes[1], x.axes[1]), exact=False)

    def step_shuffle(self, x):
        order = self.rng.sample(range(len(x.axes)), len(x.axes))
        if len(order) < 3 and self.rng.random() < 0.4:
            order.insert(self.rng.randint(0, len(order)), "x")
        return Node(x.term.dimshuffle(order), tuple(ONE if n == "x" else x.axes[n] for n in order), x.exact)

    def step_reshape(self, x):
        if len(x.axes) >= 2 and ONE not in x.axes:
            if self.rng.random() < 0.5:
                return Node(x.term.reshape(x.term.shape[::-1]), x.axes[::-1], x.exact)
            merged = self.token("times", *x.axes[-2:], length=self.size(x.axes[-2:]))
            return Node(x.term.flatten(len(x.axes) - 1), (*x.axes[:-2], merged), x.exact)

    def step_fill(self, x):
        y = self.partner(x)
        return Node(T.alloc(y.term, *x.term.shape), x.axes, y.exact)

    def step_positions(self, x):
        if x.axes and x.axes[-1] != ONE:
            return Node(T.cast(T.arange(x.term.shape[-1]) % 5, x.term.dtype) + x.term, x.axes, x.exact)

    def step_concatenate(self, x):
        if x.axes:
            n, y = self.rng.randrange(len(x.axes)), self.rng.choice([y for y in self.nodes if y.axes == x.axes])
            doubled = self.token("twice", x.axes[n], length=2 * self.lengths[x.axes[n]])
            return Node(
                T.concatenate([x.term, y.term], n),
                (*x.axes[:n], doubled, *x.axes[n + 1 :]),
                x.exact and y.exact,
            )

    def indexed(self, x):
        key, axes, has_array = [], [], False
        for n, axis in enumerate(x.axes):
            choice = self.rng.random()
            if choice < 0.35:
                bounds = [self.rng.choice([None, None, 1, 2, -1, -3, 9, 40]) for _ in range(2)] + [
                    self.rng.choice([None, None, 2, -1, -3])
                ]
                key.append(slice(*bounds))
                whole = bounds == [None] * 3
                axes.append(
                    axis
                    if whole
                    else self.token("slice", axis, *bounds, length=len(range(self.lengths[axis])[key[-1]]))
                )
            elif choice < 0.6 and not has_array:
                has_array = True
                index = self.leaf(
                    self.rng.choice([(), (self.rng.choice(self.base),)]), self.rng.choice(["int32", "int64"])
                )
                length = T.maximum(x.term.shape[n], 1)
                key.append(index.term % (2 * length) - length)
                axes += index.axes
            else:
                key.append(slice(None))
                axes.append(axis)
        return Node(x.term[tuple(key)], tuple(axes), x.exact)

    def step_index(self, x):
        return self.indexed(x)

    def step_scatter(self, x):
        part = self.indexed(x)
        if self.size(part.axes) > MOST_ELEMENTS:
            return None
        self.nodes.append(part)
        y = self.partner(part)
        if y.is_float and not x.is_float:
            return None
        adds = self.rng.random() < 0.5
        made = (terms.inc_subtensor if adds else terms.set_subtensor)(part.term, y.term)
        return Node(made, x.axes, x.exact and y.exact and not (adds and x.is_float))

    def step_labels(self, x):
        if len(x.axes) == 2 and x.axes[0] in self.base and x.is_float:
            labels = self.leaf(x.axes[:1], "int32").term % T.maximum(x.term.shape[1], 1)
            return Node(
                T.nnet.categorical_crossentropy(T.nnet.softmax(4 * T.tanh(x.term)), labels), x.axes[:1], exact=False
            )

    def inner_steps(self, *nodes):
        """A few more steps that end in the shape of the first node, and are forgotten afterwards."""
        outside, self.nodes, self.depth = self.nodes, [*self.nodes, *nodes], self.depth + 1
        for _ in range(self.rng.randint(0, 3)):
            made = self.rng.choice(self.plain_steps)(self.pick())
            self.nodes += [made] if made is not None and self.size(made.axes) <= 5000 else []
        result = self.rng.choice([y for y in self.nodes[len(outside) :] if y.axes == nodes[0].axes][-2:])
        self.depth -= 1
        self.nodes = outside + [y for y in self.inputs + self.shared if y not in outside]
        return T.cast(T.tanh(self.floating(result).term), nodes[0].term.dtype)

    def step_scan(self, x):
        if not x.axes or x.axes[0] == ONE or self.lengths[x.axes[0]] > 40 or not x.is_float:
            return None
        stops, shape = self.rng.random() < 0.2, x.axes[1:]

        def step(row, number, state):
            new = self.inner_steps(Node(row + state / 2, shape, exact=False), Node(row, shape, x.exact))
            return Step([new, row * state], number >= 2 if stops else None)

        sequences = [x.term, T.arange(x.term.shape[0])]
        options = {
            "go_backwards": self.rng.random() < 0.3 and not stops,
            "truncate_gradient": self.rng.choice([-1, -1, 2]),
        }
        outputs, _ = terms.scan(step, sequences, [T.tanh(x.term).sum(axis=0) / 40, None], **options)
        steps = self.token("until", x.axes[0], length=min(self.lengths[x.axes[0]], 3)) if stops else x.axes[0]
        stacked = self.rng.choice(outputs)
        return (
            Node(stacked[-1], shape, exact=False)
            if self.rng.random() < 0.3
            else Node(stacked, (steps, *shape), exact=False)
        )

    def step_ifelse(self, x):
        if x.is_float and self.size(x.axes) <= 5000:
            test = self.leaf((), "int32").term > 0
            return Node(terms.ifelse(test, self.inner_steps(x), self.inner_steps(x)), x.axes, exact=False)

    def step_convolution(self, x):
        if len(x.axes) != 3 or not x.is_float or ONE in x.axes[1:] or self.size(x.axes) > 30_000:
            return None
        count, size, stride = self.rng.choice([1, 5, 17]), self.rng.randint(1, 3), self.rng.randint(1, 2)
        filters = np.linspace(-1, 1, count * size * 2).astype(x.term.dtype).reshape(count, 1, size, 2)
        made = T.nnet.conv2d(x.term[:, None], T.unbroadcast(filters, 0), border_mode="full", subsample=(stride, 1))
        pooled = T.signal.pool.pool_2d(
            made, (2, 2), ignore_border=True, mode="sum", stride=self.rng.choice([(2, 2), (1, 2)])
        )
        return Node(pooled.sum(axis=(1, 2, 3)) / self.size(x.axes[1:]), x.axes[:1], exact=False)

    def add_gradients_and_updates(self):
        floats = [node for node in self.inputs + self.shared if node.is_float]
        gradients = {}
        if floats and self.nodes[-1].is_float and self.rng.random() < 0.6:
            cost = T.sum(T.tanh(self.nodes[-1].term)) / self.size(self.nodes[-1].axes)
            gradients = dict(zip(floats, terms.grad(cost, [node.term for node in floats])))
            self.outputs += self.rng.sample(list(gradients.values()), min(len(floats), 2))
        for target in self.shared:
            alike = [y for y in self.nodes if y.axes == target.axes and y.term.dtype == target.term.dtype]
            if target in gradients and self.rng.random() < 0.6:
                self.updates[target.term] = target.term - 0.5 * gradients[target]
            elif self.rng.random() < 0.8:
                self.updates[target.term] = self.rng.choice(alike).term

"""Random graphs over the whole language. The common operations are in `basic_graphs`."""

import numpy as np

from symdl.codegen.ir.dtypes import DTYPES
from tests.support.fuzzing import terms
from tests.support.fuzzing.basic_graphs import ONE, Node, RandomGraph
from tests.support.fuzzing.terms import Step, T

_SMOOTH = [
    *(T.cos, T.expm1, T.sinh, T.cosh, T.exp2, T.arcsinh, T.erfc, T.tan, T.arcsin, T.arccos, T.arctanh, T.log1p, T.sqr),
    *(lambda v, f=f: f(1.5 + v) for f in (T.log2, T.log10, T.sqrt, T.inv, T.gammaln, T.psi, T.gamma)),
    *(lambda v, p=p: (1.5 + v) ** p for p in (-2, -0.5, 0.5, 1.7, 3, 7)),
    *(T.nnet.elu, lambda v: T.arctan2(v, 0.7), lambda v: 2.5**v, lambda v: T.log(T.nnet.sigmoid(v))),
]


class WideGraph(RandomGraph):
    dtypes = ("float32",) * 6 + ("float64",) * 6 + tuple(DTYPES)

    def long_axes(self, x):
        return [n for n, axis in enumerate(x.axes) if axis != ONE]

    def with_axis(self, x, n, *token, length):
        return (*x.axes[:n], self.token(*token, x.axes[n], length=length), *x.axes[n + 1 :])

    def step_smooth(self, x):
        return Node(self.rng.choice(_SMOOTH)(0.9 * T.tanh(self.floating(x).term)), x.axes, exact=False)

    def step_bits(self, x):
        y = self.partner(x)
        dtypes = x.term.dtype, y.term.dtype
        if np.result_type(*dtypes).kind in "iu" and "bool" not in dtypes:
            a, b = x.term, y.term
            return Node(self.rng.choice([a & b, a | ~b, a ^ b, a**2, a**3, a // 3, a % 5, a * 77 + 100]), x.axes)

    def step_finiteness(self, x):
        if x.exact and x.is_float:
            v = x.term
            return Node(
                self.rng.choice([T.isnan(v), T.isinf(v), T.switch(T.isnan(v), -0.0, v), v * 0, v + 0.0]), x.axes
            )

    def step_statistic(self, x):
        axes, v = self.some_axes(x), T.tanh(self.floating(x).term)
        count = self.size([x.axes[n] for n in axes])
        made = self.rng.choice([T.mean, T.var, lambda v, axes: T.prod(1 + v / 2 / count, axes)])(v, axes)
        return Node(made, tuple(axis for n, axis in enumerate(x.axes) if n not in axes), exact=False)

    def step_rearrange(self, x):
        if not (long := self.long_axes(x)):
            return None
        n, v, times = self.rng.choice(long), x.term, self.rng.choice([2, 3])
        longer = self.with_axis(x, n, "repeated", times, length=times * self.lengths[x.axes[n]])
        choices = [
            lambda: (T.roll(v, self.rng.choice([-2, 1, 40]), n), x.axes),
            lambda: (T.repeat(v, times, n), longer),
            lambda: (T.tile(v, [times if k == n else 1 for k in range(v.ndim)]), longer),
            lambda: (T.stack([v, v[(slice(None),) * n + (slice(None, None, -1),)]], 0)[1], x.axes),
            lambda: (self.rng.choice([T.tril, T.triu])(v, 1), x.axes) if v.ndim == len(long) == 2 else (v, x.axes),
        ]
        made, axes = self.rng.choice(choices)()
        return Node(T.patternbroadcast(made, [axis == ONE for axis in axes]), axes, x.exact)

    def step_mask(self, x):
        """Its result has a length that depends on data."""
        if x.exact and x.axes and x.axes[0] != ONE and x.term.dtype != "bool":
            chosen = x.term[T.any(x.term > 1, range(1, len(x.axes)))]
            return Node(chosen, self.with_axis(x, 0, "masked", len(self.nodes), length=self.lengths[x.axes[0]]))

    def step_sort(self, x):
        if x.exact and (long := self.long_axes(x)):
            return Node(T.sort(x.term, self.rng.choice(long), kind="mergesort"), x.axes)  # which settles ties

    def step_noise(self, x):
        if x.is_float and x.axes and ONE not in x.axes:
            noise = terms.draw(self.rng.randint(1, 99), "uniform", x.term.shape, x.term.dtype)
            return Node(x.term * (noise < 0.75), x.axes, x.exact)

    def step_einsum(self, x):
        if x.is_float and len(x.axes) >= 2 and ONE not in x.axes:
            y = self.rng.choice([y for y in self.nodes if y.axes == x.axes and y.is_float])
            letters, kept = "abcdefgh"[: len(x.axes)], self.some_axes(x)
            self.rng.shuffle(kept)
            made = T.einsum(f"{letters},{letters}->{''.join(letters[n] for n in kept)}", x.term, y.term)
            summed = [axis for n, axis in enumerate(x.axes) if n not in kept]
            return Node(made / self.size(summed), tuple(x.axes[n] for n in kept), exact=False)

    def step_image_layer(self, x):
        """Makes images of a matrix's rows, so that only the batch's size varies."""
        if len(x.axes) != 2 or ONE in x.axes or not x.is_float or self.lengths[x.axes[0]] > 70:
            return None
        choose, groups = self.rng.choice, self.rng.choice([1, 1, 2])
        shape = groups * choose([1, 3, 8, 8]), choose([5, 6, 9, 17]), choose([5, 8, 19])
        places = np.arange(np.prod(shape)) * 7 % T.maximum(x.term.shape[1], 1)
        images = T.unbroadcast(x.term[:, places].reshape((x.term.shape[0], *shape)), 1)
        size = groups * choose([1, 4, 16, 16]), shape[0] // groups, choose([1, 2, 3, 3]), choose([1, 3, 4])
        filters = terms.shared(np.sin(np.arange(np.prod(size))).astype(x.term.dtype).reshape(size) / 4)
        self.weights.append(filters)
        options = {"border_mode": choose(["valid", "half", "full", (2, 1)]), "filter_flip": choose([True, False])}
        options |= {"subsample": choose([(1, 1), (2, 2), (1, 3)]), "filter_dilation": choose([(1, 1), (1, 1), (2, 1)])}
        pooling = {"stride": choose([None, (1, 2)]), "pad": choose([(0, 0), (1, 1)]), "ignore_border": True}
        if x.exact and self.rng.random() < 0.5:
            images = T.signal.pool.pool_2d(images, (2, 2), **pooling | {"stride": (1, 1)})
        made = T.tanh(T.nnet.conv2d(images, filters, num_groups=groups, **options))
        if self.rng.random() < 0.5:
            made = T.signal.pool.pool_2d(
                made, (2, 2), mode=choose(["sum", "average_exc_pad"]), **pooling | {"pad": (1, 1)}
            )
        rows = made.flatten(2)
        return Node(
            rows, (x.axes[0], self.token("features", len(self.nodes), len(self.weights), length=300)), exact=False
        )

    def step_recurrence(self, x):
        """A network with weights, and with a gate, taps or a second loop inside."""
        if len(x.axes) not in (2, 3) or ONE in x.axes or not x.is_float or self.lengths[x.axes[0]] > 40:
            return None
        if x.axes[-1] not in self.base or self.size(x.axes + x.axes[-1:]) > 2_000_000:
            return None
        W, U = (self.leaf(x.axes[-1:] * 2, x.term.dtype).term / self.size(x.axes[-1:]) for _ in range(2))
        kind, start = self.rng.choice(["plain", "gated", "taps", "nested"]), T.tanh(x.term).sum(axis=0) / 40

        def step(row, *earlier):
            new = T.tanh(T.dot(row, W) + T.dot(earlier[-1], U))
            if kind == "nested":
                (inner,), _ = terms.scan(lambda h: Step([T.tanh(T.dot(h, W) + row)]), outputs_info=[new], n_steps=2)
                return Step([inner[-1]])
            return Step([new if kind == "plain" else new + T.nnet.sigmoid(T.dot(new, U.T)) * (earlier[0] - new)])

        initial = {"initial": T.stack([start, -start]), "taps": [-2, -1]} if kind == "taps" else start
        (states,), _ = terms.scan(step, [x.term], [initial])
        return Node(states, x.axes, exact=False)

    def step_crosswise(self, x):
        """A sum with leaves that lie in other orders."""
        if len(x.axes) > 1 and x.is_float and all(axis in self.base for axis in x.axes):
            total = x.term
            for _ in range(self.rng.randint(1, 3)):
                order = self.rng.sample(range(total.ndim), total.ndim)
                other = self.leaf(tuple(x.axes[n] for n in order), total.dtype, is_shared=self.rng.random() < 0.6)
                total = total + other.term.dimshuffle(*map(int, np.argsort(order)))
            return Node(total, x.axes, x.exact)

    def step_derivative(self, x):
        """One that later steps, and the last gradient, go through."""
        floats = [node for node in self.inputs if node.is_float]
        if x.is_float and floats and not self.depth:
            source, cost = self.rng.choice(floats), T.sum(T.tanh(x.term)) / self.size(x.axes)
            return Node(terms.grad(cost, [source.term])[0], source.axes, exact=False)

    def add_optimizer(self, weights, gradients):
        """Updates with states of their own, which share kernels and layouts with the gradients."""
        kind, pairs = self.rng.choice(["momentum", "nesterov", "adam", "average"]), []
        for w, g in zip(weights, gradients):
            v, s = (self.state_like(w) for _ in range(2))
            plain, speed, spread = w - 0.1 * g, 0.9 * v - 0.1 * g, 0.9 * s * s + g * g
            pairs += {
                "momentum": [(v, speed), (w, w + speed)],
                "nesterov": [(v, step := 0.9 * v + plain - w), (w, 0.9 * step + plain)],
                "adam": [(v, speed), (s, spread), (w, w + speed / T.sqrt(spread + 1))],
                "average": [(w, plain), (v, (v + plain) / 2), (s, w)],
            }[kind]
        self.rng.shuffle(pairs)
        self.updates |= dict(pairs)

    def state_like(self, w):
        if w in self.weights:
            return terms.shared(np.cos(w.variable.get_value()), broadcastable=w.variable.broadcastable)
        return self.leaf(next(x.axes for x in self.shared if x.term is w), w.dtype, is_shared=True).term

    def add_gradients_and_updates(self):
        super().add_gradients_and_updates()
        last = self.nodes[-1]
        trained = [*self.weights, *(x.term for x in self.shared if x.is_float and self.rng.random() < 0.6)]
        if trained and last.is_float:
            cost = T.sum(T.tanh(last.term)) / self.size(last.axes)
            gradients = terms.grad(cost, trained)
            self.outputs += gradients[: self.rng.choice([0, 0, 1])]
            self.add_optimizer(trained, gradients)
        if self.shared and self.rng.random() < 0.4:  # updates that read each other, or themselves out of order
            first = self.rng.choice(self.shared)
            second = self.leaf(first.axes, first.term.dtype, is_shared=True)
            a, b = first.term, second.term
            turned = a.T if first.axes == first.axes[::-1] else a[::-1]
            self.updates |= {a: self.rng.choice([b, turned, T.maximum(turned, b)]), b: self.rng.choice([a, turned])}
            self.outputs.append(self.rng.choice([a, b]))

"""Small graphs in which loops, branches, copies, gradients and state lie in one another."""

import numpy as np

import symdl
from tests.support.fuzzing import terms
from tests.support.fuzzing.basic_graphs import ONE, Node
from tests.support.fuzzing.graphs import WideGraph
from tests.support.fuzzing.terms import Step, T, Term, sparse

DEEPEST = 2


class NestedGraph(WideGraph):
    dtypes = ("float64",) * 14 + ("float32",) * 3 + ("int64", "int8", "bool")
    sizes, most_steps = [0, 1, 1, *[2, 3, 3, 4, 4, 5, 6] * 3], 3

    def __init__(self, rng):
        self.dropouts, self.normalization = [], None
        super().__init__(rng)

    def steps(self):
        own = [self.step_loop] * 22 + [self.step_branch, self.step_vectorize, self.step_clone] * 6
        own += [self.step_dropout, self.step_normalization, self.step_sparse, self.step_linear_algebra] * 7
        return super().steps() + own + [self.step_draw, self.step_switch, self.step_shape] * 3

    def leaf(self, axes=None, dtype=None, is_shared=False):
        if axes is None:
            axes = tuple(self.rng.choices([*self.base * 8, ONE], k=self.rng.choice([1, 2, 2, 2, 2, 3])))
            dtype = self.rng.choice(["float64"] * 5 + ["float32"])
        return super().leaf(axes, dtype, is_shared)

    def pick(self):
        return self.nodes[-1] if self.chance(0.6) else super().pick()

    def chance(self, probability):
        return self.rng.random() < probability

    def is_plain(self, x, least=1):
        return len(x.axes) >= least and ONE not in x.axes

    def inner_steps(self, *nodes):
        """Every step counts towards the result, which has the type of the first node."""
        outside, self.nodes, self.depth = self.nodes, [*self.nodes, *nodes[::-1]], self.depth + 1
        total = nodes[0].term
        for _ in range(self.rng.randint(1, 2)):
            choices = [self.step_dropout, self.step_normalization, self.step_binary] if self.chance(0.3) else None
            made = self.rng.choice(choices or self.plain_steps)(self.pick())
            if made is not None and self.size(made.axes) <= 5000:
                self.nodes.append(made)
                term = T.tanh(self.floating(made).term)
                total = total / 2 + (term if made.axes == nodes[0].axes else T.sum(term) / self.size(made.axes))
        self.depth -= 1
        self.nodes = [y for y in self.inputs + self.shared if y not in outside] + outside
        return T.cast(T.tanh(total), nodes[0].term.dtype)

    def step_image_layer(self, x):
        """Its filters suit the large graphs."""

    def step_dropout(self, x):
        if self.is_plain(x):
            if not self.dropouts or self.chance(0.6):
                self.dropouts.append(terms.Dropout(self.rng.getrandbits(60)))
            return Node(self.rng.choice(self.dropouts)(self.floating(x).term), x.axes, x.exact)

    def step_normalization(self, x):
        """One layer serves the whole graph, so that its uses meet."""
        if not self.is_plain(x):
            return None
        if self.normalization is None:
            self.normalization = terms.BatchNormalization()
            self.weights += self.normalization.weights
        v = self.floating(x).term
        columns = self.normalization(T.stack([v.flatten(), T.sin(v).flatten()], 1), training=self.chance(0.75))
        return Node(T.cast((columns[:, 0] - columns[:, 1] / 2).reshape(v.shape), v.dtype), x.axes, exact=False)

    def step_draw(self, x):
        v = self.floating(x).term
        shape = v.shape if self.is_plain(x) and self.chance(0.7) else ()
        distribution = self.rng.choice(["uniform", "normal"])
        noise = terms.draw(self.rng.randint(1, 99), distribution, shape, v.dtype, is_native=self.chance(0.7))
        return Node(v + noise if self.chance(0.5) else v * noise, x.axes, exact=False)

    def step_shape(self, x):
        """Needs nothing but the shape of a value with state behind it."""
        if self.is_plain(x):
            unused = self.rng.choice([self.step_dropout, self.step_normalization, self.step_draw])(x).term
            zeros = T.zeros_like(unused) if self.chance(0.5) else T.zeros(unused.shape, dtype=unused.dtype)
            return Node(zeros + self.floating(self.partner(x)).term, x.axes, exact=False)

    def condition(self):
        """A scalar that comes from an argument, from a random draw or from an exact value, such as a step's number."""
        exact = [y for y in self.nodes[-4:] if y.exact]
        if self.chance(0.25):
            return terms.draw(self.rng.randint(1, 99), "uniform", (), "float64") < 0.5
        if exact and self.chance(0.6):
            return T.sum(self.rng.choice(exact).term > 0) % 2 > 0
        return self.leaf((), "int32").term > 0

    def step_branch(self, x):
        if self.depth < DEEPEST:
            x, condition = self.floating(x), self.condition()
            sides = [self.inner_steps(x), x.term if self.chance(0.4) else self.inner_steps(x)]
            return Node(terms.ifelse(condition, *self.rng.sample(sides, 2)), x.axes, exact=False)

    step_ifelse = step_branch

    def step_switch(self, x):
        if x.exact and self.depth < DEEPEST:
            x = self.floating(x)
            other = terms.where_positive(self.rng.choice(["log", "sqrt"]), -x.term)
            return Node(T.switch(x.term > 0, self.inner_steps(x), other), x.axes, exact=False)

    def function_of(self, axes, model):
        """A placeholder, and a value or a gradient that is made from it."""
        x = Node(Term(symdl.tensor.TensorType(model.term.dtype, [axis == ONE for axis in axes])()), axes, model.exact)
        y = self.inner_steps(x)
        return x.term, terms.grad(T.sum(T.tanh(y)), [x.term])[0] if self.chance(0.25) else y

    def step_clone(self, x):
        if self.depth >= DEEPEST:
            return None
        x = self.floating(x)
        leaves = [y for y in self.inputs + self.shared if y.term in x.term.sources and y.is_float]
        if leaves and self.chance(0.5):  # all that x is made from, beside the original
            old = self.rng.choice(leaves).term
            copy = terms.clone(x.term, old, 1 - old)
            return Node(copy - x.term / 2 if self.chance(0.6) else copy, x.axes, exact=False)
        old, y = self.function_of(x.axes, x)
        return Node(terms.clone(y, old, x.term), x.axes, exact=False)

    def step_vectorize(self, x):
        if self.depth < DEEPEST and x.axes and x.axes[0] != ONE:
            x = self.floating(x)
            old, y = self.function_of(x.axes[1:], x)
            return Node(terms.vectorize(y, old, x.term), x.axes, exact=False)

    def step_loop(self, x):
        if self.depth >= DEEPEST or not x.axes or x.axes[0] == ONE or self.lengths[x.axes[0]] > 12:
            return None
        x, shape = self.floating(x), x.axes[1:]
        v, choose = x.term, self.rng.choice
        reading = choose(["rows", "rows", "taps", "index", "index"])
        keeping = choose(["state", "state", "taps", "table", "fold"])
        taps = choose([[-2, -1], [-3], [-3, -1], [-2]]) if keeping == "taps" else [-1]
        start = T.tanh(v).sum(axis=0) / 4
        outputs_info = {
            "taps": [{"initial": T.stack([start / (1 + n) for n in range(-taps[0])]), "taps": taps}, None],
            "table": [start, v / 2],
            "fold": [start],
        }.get(keeping, [start, None])
        numbers = T.arange(v.shape[0])
        sequences = {"rows": [numbers, v], "taps": [numbers, {"input": v, "taps": [-1, 0]}], "index": [numbers]}[
            reading
        ]
        options = {"go_backwards": reading != "taps" and self.chance(0.25)}
        if keeping != "fold":
            options["truncate_gradient"] = choose([-1, -1, -1, 1, 2, 2])
        if is_short := keeping != "fold" and reading != "taps" and self.chance(0.25):
            options["n_steps"] = T.minimum(self.leaf((), "int32").term % 3, v.shape[0])
        stops = keeping != "fold" and self.chance(0.25)
        total = terms.shared(np.array(0.5, v.dtype)) if not self.depth and self.chance(0.2) else None
        made_before = None if total is None else T.sin(total)

        def step(t, *rest):
            given = {"index": 0, "rows": 1, "taps": 2}[reading]
            rows, earlier = rest[:given], rest[given:]
            rows = rows or [v[t], self.other_row(v, t)]
            state = earlier[0] - earlier[-1][t - 1] / 2 if keeping == "table" else earlier[0] - earlier[-1] / 2
            mixed = rows[0] * rows[-1] / 2 + state if total is None else rows[-1] + state * made_before
            new = self.inner_steps(Node(mixed, shape, exact=False), Node(rows[0], shape, x.exact), Node(t, ()))
            second = self.written(earlier[-1], t, new) if keeping == "table" else new * state
            return Step(
                [new] if keeping == "fold" else [new, second],
                (T.sum(rows[0] > 0) % 3 > 1 if x.exact else t >= 2) if stops else None,
                {} if total is None else {total: T.cast(total / 2 + T.sum(new), v.dtype)},
            )

        outputs, updates = terms.scan(step, sequences, outputs_info, is_fold=keeping == "fold", **options)
        self.updates |= updates
        if keeping == "fold":
            return Node(outputs[0], shape, exact=False)
        is_whole = not (is_short or stops or reading == "taps")
        steps = x.axes[0] if is_whole else self.token("steps", outputs[0].number, length=self.lengths[x.axes[0]])
        axes = (steps, *x.axes) if keeping == "table" else (steps, *shape)
        first, second = Node(outputs[0], (steps, *shape), exact=False), Node(outputs[1], axes, exact=False)
        if keeping != "table" and self.chance(0.2):
            return Node(first.term + second.term[::-1], first.axes, exact=False)
        return self.some_rows(choose([first, second]))

    def other_row(self, rows, t):
        return self.rng.choice([
            lambda: rows[t - 1],
            lambda: rows[t * t % rows.shape[0]],
            lambda: T.sum(rows[T.stack([t, t // 2])], axis=0),
            lambda: terms.ifelse(t > 0, rows[t - 1], -rows[t]),
            lambda: terms.ifelse(t + 1 < rows.shape[0], rows[t + 1], rows[0]),
        ])()  # fmt: skip

    def written(self, table, t, row):
        write = self.rng.choice([terms.set_subtensor, terms.set_subtensor, terms.inc_subtensor])
        new = write(table[self.rng.choice([t, t, t // 2])], row)
        return self.rng.choice([
            lambda: new,
            lambda: new,
            lambda: terms.inc_subtensor(new[t - 1], table[t] * new[0] / 2),
            lambda: terms.ifelse(t % 2 < 1, new, table),
        ])()  # fmt: skip

    def some_rows(self, x):
        """All of them, or only the last, for which a loop need keep no more."""
        key = self.rng.choice([None, None, None, -1, -1, -1, -2, slice(-2, None), slice(-3, -1)])
        if key is None:
            return x
        rows = [self.token("last", x.term.number, length=2)] if isinstance(key, slice) else []
        return Node(x.term[key], (*rows, *x.axes[1:]), exact=False)

    def sparse_like(self, x):
        """A sparse matrix of the shape of x, with entries out of order, twice over, and stored zeros."""
        if set(x.axes) <= set(self.base) and self.chance(0.25):
            argument = Term(symdl.sparse.matrix(self.rng.choice(["csr", "csc"]), dtype=x.term.dtype))
            self.sparse_inputs.append(Node(argument, x.axes))
            return sparse.mul(argument, x.term) if self.chance(0.5) else argument
        format = self.rng.choice(["CSR", "CSC", "dense"])
        if format == "dense":
            return self.rng.choice([sparse.csr_from_dense, sparse.csc_from_dense])(x.term)
        lines = x.term if format == "CSR" else x.term.T
        count, length = lines.shape
        places = T.arange(count * length) ** 2 // self.rng.randint(1, 3) + self.leaf((), "int32").term
        parts = lines.flatten(), places % T.maximum(length, 1), T.arange(count + 1) * length
        return getattr(sparse, format)(*parts, x.term.shape)

    def step_sparse(self, x):
        if len(x.axes) != 2 or ONE in x.axes:
            return None
        x = self.floating(x)
        a, v, choose = self.sparse_like(x), T.cos(x.term), self.rng.choice
        rows, columns = x.term.shape
        for _ in range(self.rng.randint(0, 2)):
            b = choose([a, self.sparse_like(Node(v, x.axes, exact=False))])
            a = choose([
                lambda a, _: choose([sparse.tanh, sparse.sin, sparse.sqr])(a),
                lambda a, b: choose([sparse.add, sparse.sub, sparse.mul])(a, b),
                lambda a, _: sparse.mul(a, v),
                lambda a, _: sparse.row_scale(a, v.sum(axis=1)),
                lambda a, _: sparse.as_format(a, choose(["csr", "csc"])),
                lambda a, _: choose([sparse.remove0, sparse.clean])(a),
                lambda a, _: sparse.true_dot(a, T.dot(v.T, x.term) / 8),
                lambda a, b: sparse.structured_dot(a, sparse.structured_dot(sparse.transpose(b), b)),
                lambda a, _: sparse.sampling_dot(v, T.dot(v.T, v) / 8, a),
                lambda a, b: sparse.vstack([a, b])[T.arange(rows) * 3 // 2],
                lambda a, b: sparse.hstack([a, b])[:, T.arange(columns) * 3 // 2],
            ])(a, b)  # fmt: skip
        made = choose([
            lambda: sparse.dense_from_sparse(a),
            lambda: sparse.add(a, v),
            lambda: choose([sparse.dot, sparse.structured_dot])(a, T.dot(v.T, v) / 8),
            lambda: sparse.dot(T.dot(v, v.T) / 8, a),
            lambda: v * sparse.sp_sum(a, choose([None, 0])),
        ])()  # fmt: skip
        return Node(T.tanh(made / 4), x.axes, exact=False)

    def step_linear_algebra(self, x):
        """On matrices that are well conditioned, with distinct eigenvalues, but for a determinant's."""
        if len(x.axes) != 2 or ONE in x.axes or max(self.lengths[axis] for axis in x.axes) > 7:
            return None
        v = T.tanh(self.floating(x).term)
        rows, columns = v.shape
        steps = T.cast(T.arange(rows) + 1, v.dtype).dimshuffle(0, "x")
        diagonal, tall = (T.eye(rows, n, dtype=v.dtype) * steps for n in (rows, columns))
        square, tall = diagonal + T.dot(v, T.cos(v).T) / 128, tall + v / 16
        positive = diagonal + T.dot(v, v.T) / 64

        def spectral():
            w, vectors = T.nlinalg.eigh(positive)
            return T.dot(T.dot(vectors * T.log(w), vectors.T), v)

        def singular():
            u, s, vt = T.nlinalg.svd(tall, full_matrices=False)
            return T.dot(u * T.sqrt(s), vt)

        def orthogonal():
            q, r = T.nlinalg.qr(tall)
            return T.dot(q, r * r * r) / 64  # the same whatever their signs

        made = self.rng.choice([
            spectral, singular, orthogonal,
            lambda: T.slinalg.solve(square, v),
            lambda: T.slinalg.solve_lower_triangular(square, v),
            lambda: T.dot(T.nlinalg.matrix_inverse(square), v),
            lambda: T.dot(T.slinalg.cholesky(positive), v),
            lambda: T.dot(T.slinalg.expm(-square), v),
            lambda: T.nlinalg.pinv(tall).T,
            lambda: v * T.log(T.nlinalg.det(square)),
            lambda: v + T.nlinalg.det(T.dot(v, T.cos(v).T) / 2),  # singular, if v is tall
        ])()  # fmt: skip
        return Node(made, x.axes, exact=False)

    def add_gradients_and_updates(self):
        """Mostly just derivatives. Then the function may be told to replace a variable, or to leave state alone."""
        last = self.floating(self.nodes[-1])
        floats = [x.term for x in self.inputs + self.shared if x.is_float] + self.weights
        wrt = [x for x in floats if x in last.term.sources]
        if self.chance(0.1):
            super().add_gradients_and_updates()
        elif wrt and self.chance(0.85):
            wrt = self.rng.sample(wrt, min(len(wrt), 3))
            gradients = terms.grad(T.sum(T.sin(last.term)), wrt)
            if len(last.term.sources) < 60 and self.chance(0.25):
                gradients = terms.grad(T.sum(T.sin(gradients[0])), wrt)
            self.outputs = gradients + self.outputs[: self.rng.choice([0, 1, 3])]
        if self.chance(0.25):
            self.add_given()
        if self.chance(0.15):
            updated = self.function(symdl.Mode("py", None)).computation.updates
            states = [x for x in updated if x not in terms.variables(self.updates)]
            self.no_default_updates = self.chance(0.4) or self.rng.sample(states, (len(states) + 1) // 2)

    def add_given(self):
        used = set().union(*(y.sources for y in [*self.outputs, *self.updates.values()]))
        candidates = [x for x in self.inputs + self.shared if x.term not in self.updates]
        if not any(y.name in ("grad", "clone", "vectorize") for y in used):  # which have their own copies
            candidates += [x for x in self.nodes if x.term.name == "dropout"] * 4
        candidates = [x for x in candidates if x.term in used and x.is_float and set(x.axes) <= {*self.base, ONE}]
        if candidates:
            old = self.rng.choice(candidates)
            new = self.leaf(old.axes, old.term.dtype)
            self.givens[old.term] = ((self.chance(0.5) and self.step_dropout(new)) or new).term
            self.inputs = [x for x in self.inputs if x is not old]

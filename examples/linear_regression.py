"""Fits y = w * x to noisy points in two ways: by gradient descent, one sample at a time, and by the normal equation."""

from importlib.util import find_spec

import numpy as np

import symdl as theano
import symdl.tensor as T


def by_descent(xs, ys, epochs):
    """The slope at the start, and after each pass over the points."""
    X, Y = T.scalar(), T.scalar()
    w = theano.shared(np.asarray(0.0, dtype=theano.config.floatX))
    cost = T.mean(T.sqr(X * w - Y))
    updates = [[w, w - T.grad(cost=cost, wrt=w) * 0.01]]
    train = theano.function(inputs=[X, Y], outputs=cost, updates=updates, allow_input_downcast=True)

    slopes = [w.get_value()]
    for _ in range(epochs):
        for x, y in zip(xs, ys):
            train(x, y)
        slopes.append(w.get_value())
    return slopes


def by_normal_equation(features, ys):
    """The gradient of the squared error is zero where X'X w = X'y. X has a column for each feature."""
    X, y = T.matrix("X"), T.vector("y")
    w = T.slinalg.solve(X.T @ X, X.T @ y)
    return theano.function([X, y], w, allow_input_downcast=True)(features, ys)


def plot(xs, ys, slopes, exact):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.2), layout="constrained")
    fit, progress = figure.subplots(1, 2)
    fit.plot(xs, ys, ".", label="2x + noise")
    fit.plot(xs, slopes[-1] * xs, label=f"fit: {slopes[-1]:.2f}x")
    fit.set(xlabel="x", ylabel="y")
    progress.plot(slopes[:16], ".-", color="C1", label="descent")
    progress.axhline(exact, color="black", linestyle=":", label="normal equation")
    progress.set(xlabel="passes over the points", ylabel="w")
    fit.legend()
    progress.legend()
    figure.savefig("linear_regression.png")
    print("saved linear_regression.png")


def main(count=101, epochs=100):
    xs = np.linspace(-1, 1, count)
    ys = 2 * xs + np.random.default_rng(0).normal(scale=0.33, size=xs.shape)
    slopes = by_descent(xs, ys, epochs)
    (exact,) = by_normal_equation(xs[:, None], ys)

    print(f"w = {slopes[-1]:.3f}")
    print(f"w by the normal equation = {exact:.3f}")
    if find_spec("matplotlib"):
        plot(xs, ys, slopes, exact)
    return slopes[-1], exact


if __name__ == "__main__":
    main()

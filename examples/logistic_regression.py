"""Learns which side of a hidden plane a point lies on."""

from importlib.util import find_spec

import numpy as np

import symdl as theano
import symdl.tensor as T


def plot(distances, probabilities):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel="a test point's distance from the hidden plane", ylabel="probability of class 1")
    for label, chosen in enumerate([distances <= 0, distances > 0]):
        axes.plot(distances[chosen], probabilities[chosen], ".", markersize=3, label=f"class {label}")
    axes.axhline(0.5, color="black", linestyle=":")
    axes.legend(markerscale=3)
    figure.savefig("logistic_regression.png")
    print("saved logistic_regression.png")


def main(count=2000, features=40, steps=1000):
    floatX = theano.config.floatX
    rng = np.random.default_rng(0)
    points = rng.normal(size=(count + count // 2, features)).astype(floatX)
    normal = rng.normal(size=features)
    distances = (points @ normal + 0.5) / np.linalg.norm(normal)
    labels = (distances > 0).astype(floatX)

    x, y = T.matrix("x"), T.vector("y")
    w = theano.shared(np.zeros(features, floatX), name="w")
    b = theano.shared(np.zeros((), floatX), name="b")

    # Written naively. The optimizer makes the logarithms of the sigmoid safe, and their gradients too.
    p = 1 / (1 + T.exp(-T.dot(x, w) - b))
    cost = T.mean(-y * T.log(p) - (1 - y) * T.log(1 - p)) + 1e-4 * T.sum(w**2)
    gw, gb = T.grad(cost, [w, b])

    train = theano.function([x, y], cost, updates=[(w, w - gw), (b, b - gb)])
    predict = theano.function([x], p)

    for _ in range(steps):
        loss = train(points[:count], labels[:count])

    probabilities = predict(points[count:])
    accuracy = np.mean((probabilities > 0.5) == labels[count:])
    print(f"loss = {loss:.3f}")
    print(f"test accuracy = {accuracy:.3f}")
    if find_spec("matplotlib"):
        plot(distances[count:], probabilities)
    return accuracy, w.get_value()


if __name__ == "__main__":
    main()

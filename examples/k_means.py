"""Finds clusters by k-means: each point joins its nearest centre, and each centre moves to the mean of its points."""

from importlib.util import find_spec

import numpy as np

import symdl
import symdl.tensor as T

TRUE_CENTRES = np.array([[-4, -2], [-3, 3], [1, 0], [4, 4], [5, -3]])


def plot(points, owners, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5, 4), layout="constrained")
    axes = figure.add_subplot(aspect="equal", title="The clusters, and each centre's way there")
    axes.scatter(*points.T, c=[f"C{owner}" for owner in owners], s=6, alpha=0.5, linewidths=0)
    axes.plot(path[..., 0], path[..., 1], ".-", color="black", linewidth=1)
    axes.plot(*path[-1].T, "*", color="white", markeredgecolor="black", markersize=15)
    figure.savefig("k_means.png")
    print("saved k_means.png")


def main(count=1500, most_steps=100):
    rng, k = np.random.default_rng(0), len(TRUE_CENTRES)
    points = (rng.choice(TRUE_CENTRES, count) + rng.normal(size=(count, 2))).astype(symdl.config.floatX)

    x, centres = T.matrix("x"), symdl.shared(points[:k], "centres")
    distances = T.sqr(x[:, None, :] - centres).sum(axis=2)  # (point, centre)
    nearest = distances.argmin(axis=1)
    members = T.eq(T.arange(k)[:, None], nearest).astype(x.dtype)  # (centre, point)
    sizes = members.sum(axis=1, keepdims=True)
    moved = T.switch(sizes > 0, members @ x / sizes, centres)  # a centre without points stays
    step = symdl.function([x], [nearest, distances.min(axis=1).mean()], updates={centres: moved})

    path = [centres.get_value()]
    for _ in range(most_steps):
        owners, spread = step(points)
        path.append(centres.get_value())
        if np.allclose(path[-1], path[-2]):
            break

    print(f"steps = {len(path) - 1}")
    print(f"mean squared distance = {spread:.3f}")
    print(f"centres:\n{path[-1].round(2)}")
    if find_spec("matplotlib"):
        plot(points, owners, np.array(path))
    return path[-1], points


if __name__ == "__main__":
    main()

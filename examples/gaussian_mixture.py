"""Fits a mixture of Gaussians with full covariances by expectation-maximisation (EM)."""

from importlib.util import find_spec

import numpy as np

import symdl
import symdl.tensor as T

TRUE_WEIGHTS = np.array([0.5, 0.3, 0.2])
TRUE_MEANS = np.array([[-2, 0], [2, 2], [3, -2]])
TRUE_COVARIANCES = np.array([[[2, 1.5], [1.5, 2]], [[2, -0.6], [-0.6, 0.5]], [[0.3, 0], [0, 1]]])


def sample(count, rng):
    chosen = rng.choice(3, count, p=TRUE_WEIGHTS)
    noise = np.linalg.cholesky(TRUE_COVARIANCES)[chosen] @ rng.normal(size=(count, 2, 1))
    return (TRUE_MEANS[chosen] + noise[..., 0]).astype(symdl.config.floatX)


def log_density(x, mean, covariance):
    offsets = x - mean
    distances = (offsets @ T.nlinalg.matrix_inverse(covariance) * offsets).sum(axis=1)
    return -(distances + T.log(T.nlinalg.det(2 * np.pi * covariance))) / 2


def plot(points, shares, means, covariances, likelihoods):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.4), layout="constrained")
    mixture, progress = figure.subplots(1, 2)
    mixture.scatter(*points.T, c=np.clip(shares.T @ [[0.9, 0.4, 0], [0, 0.6, 0.3], [0.1, 0.4, 0.9]], 0, 1), s=3)
    angles = np.linspace(0, 2 * np.pi, 100)
    for mean, covariance in zip(means, covariances):
        ellipse = mean[:, None] + 2 * np.linalg.cholesky(covariance) @ [np.cos(angles), np.sin(angles)]
        mixture.plot(*ellipse, color="black")
    mixture.set(aspect="equal", title="Each Gaussian at two standard deviations")
    progress.plot(likelihoods, ".-")
    progress.set(xlabel="step", title="The mean log-likelihood never falls")
    figure.savefig("gaussian_mixture.png")
    print("saved gaussian_mixture.png")


def main(count=2000, steps=30):
    points, floatX, k = sample(count, np.random.default_rng(0)), symdl.config.floatX, 3
    x = T.matrix("x")
    weights = symdl.shared(np.full(k, 1 / k, floatX), "weights")
    means = symdl.shared(points[:k], "means")
    covariances = symdl.shared(np.array([np.cov(points.T)] * k, floatX), "covariances")

    # Expectation: each Gaussian's share of each point, by Bayes's rule.
    joint = T.stack([T.log(weights[n]) + log_density(x, means[n], covariances[n]) for n in range(k)])
    shares = T.nnet.softmax(joint, axis=0)
    likelihood = T.log(T.exp(joint).sum(axis=0)).mean()  # the optimizer keeps this from underflowing

    # Maximisation: each Gaussian takes the mean and the covariance of its shares.
    fractions = shares / shares.sum(axis=1, keepdims=True)
    new_means = fractions @ x
    offsets = x - new_means[:, None, :]  # (Gaussian, point, coordinate)
    new_covariances = T.batched_dot((fractions[:, :, None] * offsets).swapaxes(1, 2), offsets)

    updates = {weights: shares.mean(axis=1), means: new_means, covariances: new_covariances}
    step = symdl.function([x], [likelihood, shares], updates=updates)
    likelihoods, all_shares = zip(*(step(points) for _ in range(steps)))

    print(f"mean log-likelihood = {likelihoods[-1]:.3f}")
    print(f"weights: {weights.get_value().round(2)}\nmeans:\n{means.get_value().round(2)}")
    if find_spec("matplotlib"):
        plot(points, all_shares[-1], means.get_value(), covariances.get_value(), likelihoods)
    return weights.get_value(), means.get_value(), covariances.get_value(), np.array(likelihoods)


if __name__ == "__main__":
    main()

"""A restricted Boltzmann machine learns what images look like, by contrastive divergence, and mends damaged ones."""

from importlib.util import find_spec

import digits
import numpy as np
from tqdm import trange

import symdl
import symdl.tensor as T
from symdl import nn
from symdl.sandbox.rng_mrg import MRG_RandomStreams


class RBM:
    def __init__(self, pixel_means, hidden, rng):
        odds = (pixel_means + 0.01) / (1.01 - pixel_means)
        values = rng.normal(0, 0.01, (len(odds), hidden)), np.log(odds), np.zeros(hidden)
        self.parameters = [symdl.shared(value.astype(symdl.config.floatX)) for value in values]
        self.weights, self.visible_bias, self.hidden_bias = self.parameters
        self.random = MRG_RandomStreams(1)

    def hidden_given(self, visible):
        return T.nnet.sigmoid(visible @ self.weights + self.hidden_bias)

    def visible_given(self, hidden):
        return T.nnet.sigmoid(hidden @ self.weights.T + self.visible_bias)

    def sample(self, probabilities):
        return self.random.binomial(probabilities.shape, p=probabilities, dtype=probabilities.dtype)

    def free_energy(self, visible):
        """Minus the logarithm of an image's probability, but for a constant."""
        return -visible @ self.visible_bias - T.nnet.softplus(visible @ self.weights + self.hidden_bias).sum(axis=1)


def plot(weights, rows):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.3), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=[1, 1.2])
    units = weights.T[:30] / abs(weights.T[:30]).max(axis=1, keepdims=True)
    digits.show(left.subplots(), units.reshape(-1, 28, 28), 6, "the weights of some hidden units")
    for axes, (title, images) in zip(right.subplots(len(rows)), rows.items()):
        digits.show(axes, images[:6].reshape(-1, 28, 28), 6, title)
    figure.savefig("rbm.png")
    print("saved rbm.png")


def main(folder=None, count=None, hidden=256, epochs=20, batch_size=48):
    rng = np.random.default_rng(0)
    train, test = (images.reshape(len(images), -1).round() for images, _ in digits.load(folder, count))
    rbm = RBM(train.mean(axis=0), hidden, rng)

    # Make the data likelier, and what the machine dreams after one step of Gibbs sampling less likely.
    data = T.matrix("data")
    dream = rbm.sample(rbm.visible_given(rbm.sample(rbm.hidden_given(data))))
    cost = T.mean(rbm.free_energy(data) - rbm.free_energy(symdl.gradient.disconnected_grad(dream)))
    step = symdl.function([data], updates=nn.momentum(cost, rbm.parameters, 0.02, weight_decay=1e-3))
    mend = symdl.function([data], rbm.visible_given(rbm.hidden_given(data)))

    for _ in trange(epochs, unit="epoch"):
        order = rng.permutation(len(train))
        for start in range(0, len(train), batch_size):
            step(train[order[start : start + batch_size]])

    damaged = np.where(rng.random(test.shape) < 0.1, 1 - test, test)
    mended = mend(damaged)
    wrong = {"damaged": np.mean(damaged != test), "mended": np.mean(mended.round() != test)}
    for name, share in wrong.items():
        print(f"share of wrong pixels, {name} = {share:.4f}")
    if find_spec("matplotlib"):
        plot(rbm.weights.get_value(), {"test images": test, "a tenth of the pixels flipped": damaged, "mended": mended})
    return wrong, rbm.weights.get_value()


if __name__ == "__main__":
    symdl.config.floatX = "float32"
    main(**vars(digits.command_line(__doc__).parse_args()))

"""LeNet-5 (LeCun, Bottou, Bengio and Haffner, 1998), with today's ReLU and max pooling.

With --rbf it ends as the paper's does: the 84 units are a picture of 12 by 7 pixels, and the answer is the digit whose
fixed picture is nearest.
"""

import math
from importlib.util import find_spec

import digits
import numpy as np

import symdl
import symdl.tensor as T
from symdl import nn


class RadialBasis(nn.Layer):
    """Scores each digit by how near the input is to its picture, in which ink is 1 and paper is -1."""

    def create(self, shape):
        pens = np.array([digits.pen_positions(digit, shake=lambda corners: 0) for digit in range(10)])
        pictures = np.sign(digits.inked((pens + 1) * [3, 5.5], rows=12, columns=7, width=0.5) - 0.5)
        self.centres = self.add_weight("centres", (10, 84), pictures.reshape(10, 84), trainable=False)
        return (10,)

    def forward(self, x, context):
        return -T.sqr(x[:, None, :] - self.centres).sum(axis=2) / 8


def rbf_loss(scores, labels):
    """Draws the 84 units to the right picture, and pushes them from any other that is near."""
    distance = -scores[T.arange(labels.shape[0]), labels]
    return 0.1 * distance + nn.losses.logit_cross_entropy(scores, labels)


def network(rbf=False):
    model = nn.Sequential(input_shape=(1, 28, 28))
    model.add(nn.Conv2D(6, 5, padding="same", activation="relu"))
    model.add(nn.MaxPooling2D(2))
    model.add(nn.Conv2D(16, 5, activation="relu"))
    model.add(nn.MaxPooling2D(2))
    model.add(nn.Flatten())
    model.add(nn.Dense(120, activation="relu"))
    model.add(nn.Dense(84, activation="tanh" if rbf else "relu"))
    model.add(RadialBasis() if rbf else nn.Dense(10))
    return model


def plot_layers(model, images, rbf):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.4 if rbf else 2.4), layout="constrained")
    rows = figure.subplots(3 if rbf else 2, height_ratios=[1, 1, 1.6][: 3 if rbf else 2])
    digits.show(rows[0], images, len(images), "test images")
    maps = nn.Sequential(model.layers[:1]).predict(images[:1])
    digits.show(rows[1], maps, 6, "the first of them after each filter of the first layer")
    if rbf:
        units = nn.Sequential(model.layers[:-1]).predict(images)
        digits.show(rows[2], units.reshape(-1, 12, 7), len(images), "the 84 units for each test image, as 12 by 7")
    figure.savefig("lenet.png")
    print("saved lenet.png")


def main(folder=None, count=None, epochs=6, batch_size=96, learning_rate=7e-3, rbf=False, seed=0, plot=True):
    (images, labels), (test_images, test_labels) = digits.load(folder, count)
    nn.seed(seed)
    model = network(rbf)
    schedule = nn.schedules.cosine(learning_rate, steps=epochs * math.ceil(len(images) / batch_size))
    model.compile("adam", rbf_loss if rbf else "logit_cross_entropy", learning_rate=schedule)
    model.summary()
    model.fit(images, labels, batch_size, epochs)

    accuracy = (model.predict(test_images).argmax(axis=1) == test_labels).mean()
    print(f"test accuracy = {accuracy:.4f}")
    if plot and find_spec("matplotlib"):
        plot_layers(model, test_images[:10], rbf)
    return accuracy, model


if __name__ == "__main__":
    symdl.config.floatX = "float32"
    parser = digits.command_line(__doc__)
    parser.add_argument("--rbf", action="store_true", help="end in radial basis functions")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--no-plot", dest="plot", action="store_false")
    main(**vars(parser.parse_args()))

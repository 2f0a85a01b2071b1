"""Classifies images with four dense layers, trained by Adam with a learning rate that falls to zero."""

import math
from importlib.util import find_spec

import digits

import symdl
from symdl import nn


def network():
    hidden = [nn.Dense(units, activation="relu") for units in (256, 128, 64)]
    return nn.Sequential([nn.Flatten(), *hidden, nn.Dense(10, activation="softmax")], input_shape=(1, 28, 28))


def plot_guesses(images, labels, guesses):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.4), layout="constrained")
    figure.suptitle("Test images and the network's answers; mistakes are red, with the truth in brackets", size=11)
    for axes, image, label, guess in zip(figure.subplots(3, 10).flat, images, labels, guesses):
        digits.show(axes, image, 1, f"{guess}" if guess == label else f"{guess} ({label})")
        axes.title.set_color("black" if guess == label else "red")
    figure.savefig("digit_classifier.png")
    print("saved digit_classifier.png")


def main(folder=None, count=None, epochs=8, batch_size=96, learning_rate=2e-3, seed=0, plot=True):
    (images, labels), (test_images, test_labels) = digits.load(folder, count)
    nn.seed(seed)
    model = network()
    schedule = nn.schedules.cosine(learning_rate, steps=epochs * math.ceil(len(images) / batch_size))
    model.compile("adam", "cross_entropy", learning_rate=schedule)
    model.summary()
    model.fit(images, labels, batch_size, epochs)

    guesses = model.predict(test_images).argmax(axis=1)
    accuracy = (guesses == test_labels).mean()
    print(f"test accuracy = {accuracy:.4f}")
    if plot and find_spec("matplotlib"):
        plot_guesses(test_images, test_labels, guesses)
    return accuracy, model


if __name__ == "__main__":
    symdl.config.floatX = "float32"
    parser = digits.command_line(__doc__)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--no-plot", dest="plot", action="store_false")
    main(**vars(parser.parse_args()))

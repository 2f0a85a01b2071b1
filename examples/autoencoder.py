"""An autoencoder squeezes each image into a few numbers and rebuilds it from them.

The best that a linear map can do is principal component analysis (PCA), which is shown beside it.
"""

import math
from importlib.util import find_spec

import digits
import numpy as np

import symdl
from symdl import nn


def rebuilt_by_pca(train, test, size):
    mean = train.mean(axis=0)
    directions = np.linalg.eigh((train - mean).T @ (train - mean)).eigenvectors[:, -size:]
    return (test - mean) @ directions @ directions.T + mean


def plot(rows):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.4), layout="constrained")
    for axes, (title, images) in zip(figure.subplots(len(rows)), rows.items()):
        digits.show(axes, images[:10].clip(0, 1).reshape(-1, 28, 28), 10, title)
    figure.savefig("autoencoder.png")
    print("saved autoencoder.png")


def main(folder=None, count=None, code_size=24, hidden=256, epochs=40, batch_size=48):
    train, test = (images.reshape(len(images), -1) for images, _ in digits.load(folder, count))
    nn.seed(0)
    encoder = nn.Sequential([nn.Dense(hidden, "relu"), nn.Dense(hidden // 2, "relu"), nn.Dense(code_size)])
    decoder = nn.Sequential([nn.Dense(hidden // 2, "relu"), nn.Dense(hidden, "relu"), nn.Dense(784, "sigmoid")])
    model = nn.Sequential([encoder, decoder], input_shape=(784,))
    schedule = nn.schedules.cosine(3e-3, steps=epochs * math.ceil(len(train) / batch_size))
    model.compile("adam", "binary_cross_entropy", learning_rate=schedule)
    model.fit(train, train, batch_size, epochs)

    rebuilt = {"autoencoder": model.predict(test), "PCA": rebuilt_by_pca(train, test, code_size)}
    errors = {name: np.mean((images - test) ** 2) for name, images in rebuilt.items()}
    for name, error in errors.items():
        print(f"{name} mean squared error = {error:.4f}")
    if find_spec("matplotlib"):
        plot({"test images": test} | {f"{name}, from {code_size} numbers": images for name, images in rebuilt.items()})
    return errors


if __name__ == "__main__":
    symdl.config.floatX = "float32"
    main(**vars(digits.command_line(__doc__).parse_args()))

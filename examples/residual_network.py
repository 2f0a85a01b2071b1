"""A deep residual network (He, Zhang, Ren and Sun, 2015), against the same layers without their shortcuts.

Each block adds its result to its input, so the gradient has a short way back to the first layers.
"""

import math
from importlib.util import find_spec

import digits

import symdl
from symdl import nn


def convolution(channels, size=3, strides=1):
    layer = nn.Conv2D(channels, size, strides, padding="same", use_bias=False, initializer="he_normal")
    return [layer, nn.BatchNormalization()]


def network(blocks, channels, shortcuts):
    """Two layers for each block, one before them and one after."""
    layers = [*convolution(channels, size=5, strides=2), nn.Activation("relu"), nn.MaxPooling2D(2)]
    for _ in range(blocks):
        block = [*convolution(channels), nn.Activation("relu"), *convolution(channels)]
        layers += [nn.Residual(block) if shortcuts else nn.Sequential(block), nn.Activation("relu")]
    return nn.Sequential([*layers, nn.GlobalAveragePooling2D(), nn.Dense(10)], input_shape=(1, 28, 28))


def plot(histories, depth):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.2), layout="constrained")
    figure.suptitle(f"{depth} layers, with and without shortcuts")
    for axes, key, title in zip(figure.subplots(1, 2), ["loss", "val_accuracy"], ["training loss", "test accuracy"]):
        for name, history in histories.items():
            axes.plot(range(1, len(history[key]) + 1), history[key], ".-", label=name)
        axes.set(xlabel="epoch", ylabel=title)
        axes.locator_params(axis="x", integer=True)
        axes.legend()
    figure.savefig("residual_network.png")
    print("saved residual_network.png")


def main(folder=None, count=None, blocks=9, channels=16, epochs=4, batch_size=48, kinds=("residual", "plain")):
    (images, labels), test = digits.load(folder, count)
    histories = {}
    for kind in kinds:
        nn.seed(0)
        model = network(blocks, channels, shortcuts=kind == "residual")
        schedule = nn.schedules.cosine(0.01, steps=epochs * math.ceil(len(images) / batch_size))
        model.compile("adam", "logit_cross_entropy", ["accuracy"], learning_rate=schedule)
        histories[kind] = model.fit(images, labels, batch_size, epochs, validation_data=test)
        print(f"{kind} test accuracy = {histories[kind]['val_accuracy'][-1]:.4f}")
    if find_spec("matplotlib"):
        plot(histories, depth=2 * blocks + 2)
    return histories


if __name__ == "__main__":
    symdl.config.floatX = "float32"
    main(**vars(digits.command_line(__doc__).parse_args()))

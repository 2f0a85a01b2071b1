"""A deep bidirectional LSTM reads strips of noisy digits, one column of pixels at a time.

The strips differ in length, and no one says where a digit begins: the CTC loss sums over all the ways in which the
digits could line up with the columns. The baseline has the same loss, but sees each column alone.
"""

from importlib.util import find_spec
from itertools import groupby

import numpy as np

import symdl
from symdl import nn

FONT = """
### .#. ### ### #.# ### ### ### ### ###
#.# ##. ..# ..# #.# #.. #.. ..# #.# #.#
#.# .#. ### .## ### ### ### .#. ### ###
#.# .#. #.. ..# ..# ..# #.# .#. #.# ..#
### ### ### ### ..# ### ### .#. ### ###
"""
GLYPHS = (np.array([list(row) for row in FONT.split()]) == "#").reshape(5, 10, 3).transpose(1, 2, 0)
GLYPHS = np.pad(GLYPHS, [(0, 0), (1, 1), (0, 0)])  # (digit, column, row), with an empty column on each side
SYMBOLS = "_0123456789"  # the first is CTC's blank, and also pads the labels


def strips(count, most_digits, rng):
    """Each column is drawn once or twice. Columns of zeros pad the strips to one length."""
    images, labels = np.zeros((count, 10 * most_digits, 5)), np.zeros((count, most_digits), int)
    for image, label in zip(images, labels):
        digits = rng.integers(10, size=rng.integers(1, most_digits + 1))
        columns = np.repeat(np.vstack(GLYPHS[digits]), rng.integers(1, 3, 5 * len(digits)), axis=0)
        image[: len(columns)] = columns + rng.normal(scale=0.2, size=columns.shape)
        label[: len(digits)] = digits + 1
    return images, labels


def trained(hidden_layers, images, labels, epochs):
    model = nn.Sequential([nn.Masking(), *hidden_layers, nn.Dense(len(SYMBOLS))])
    model.compile("adam", "ctc", learning_rate=nn.schedules.cosine(0.02, epochs * len(images) // 32), clip_norm=5)
    model.fit(images, labels, batch_size=32, epochs=epochs)
    return model


def decode(logits, image):
    """Takes each real column's likeliest symbol, merges repeats, and drops the blanks."""
    return [symbol for symbol, _ in groupby(logits[image.any(axis=1)].argmax(axis=1)) if symbol]


def share_read(model, images, labels):
    readings = map(decode, model.predict(images), images)
    return np.mean([reading == list(label[label > 0]) for reading, label in zip(readings, labels)])


def plot(image, logits):
    from matplotlib.figure import Figure
    from scipy.special import softmax

    is_real, reading = image.any(axis=1), "".join(SYMBOLS[symbol] for symbol in decode(logits, image))
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=[4, 11])
    above.imshow(image[is_real].T, cmap="gray_r", aspect="auto", vmin=0, vmax=1)
    above.set(title=f"A new strip, read as {reading}", yticks=[])
    chances = below.imshow(softmax(logits[is_real], axis=1).T, cmap="Blues", aspect="auto", vmin=0, vmax=1)
    below.set(xlabel="column", yticks=range(len(SYMBOLS)), yticklabels=["blank", *SYMBOLS[1:]])
    figure.colorbar(chances, label="probability")
    figure.savefig("bidirectional_ctc.png")
    print("saved bidirectional_ctc.png")


def main(depth=2, units=32, most_digits=6, count=4096, test_count=512, epochs=6):
    """Returns the share of new strips that each model reads without a mistake."""
    nn.seed(0)
    rng = np.random.default_rng(0)
    training, (images, labels) = strips(count, most_digits, rng), strips(test_count, most_digits, rng)
    recurrent = [nn.Bidirectional(nn.LSTM(units, return_sequences=True)) for _ in range(depth)]
    models = {
        "bidirectional": trained(recurrent, *training, epochs),
        "one column": trained([nn.Dense(2 * units, "tanh")], *training, epochs),
    }
    shares = {name: share_read(model, images, labels) for name, model in models.items()}
    for name, share in shares.items():
        print(f"{name} accuracy = {share:.3f}")
    if find_spec("matplotlib"):
        longest = np.count_nonzero(labels, axis=1).argmax()
        plot(images[longest], models["bidirectional"].predict(images)[longest])
    return shares


if __name__ == "__main__":
    symdl.config.floatX = "float32"
    main()

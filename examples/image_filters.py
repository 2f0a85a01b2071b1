"""Convolves an image with four filters, in each of the three ways to treat its border.

A filter of k by k turns an image of n by n into one with this side:
    valid  n - k + 1  the filter stays inside the image
    same   n          its centre stays inside (Theano calls this 'half')
    full   n + k - 1  it goes wherever it touches the image
"""

from importlib.util import find_spec

import digits
import numpy as np

import symdl
import symdl.tensor as T

BELL, SLOPE = np.array([1, 4, 6, 4, 1]) / 16, np.array([1, 2, 0, -2, -1]) / 6
FILTERS = {
    "blur": np.outer(BELL, BELL),
    "sharpen": np.pad([[3.0]], 2) - 2 * np.outer(BELL, BELL),
    "vertical edges": np.outer(BELL, SLOPE),
    "horizontal edges": np.outer(SLOPE, BELL),
}
BORDER_MODES = {"valid": "valid", "same": "half", "full": "full"}


def plot(image, results):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    grid = figure.subplots(len(results), 1 + len(FILTERS), sharex=True, sharey=True)
    for row, (mode, filtered) in zip(grid, results.items()):
        for axes, picture in zip(row, [image, *filtered]):
            half = len(picture) / 2
            axes.imshow(picture, cmap="gray", extent=(-half, half, -half, half), interpolation="nearest")
            axes.set(xlim=(-17, 17), ylim=(-17, 17), xticks=[], yticks=[], facecolor="lightsteelblue")
        row[0].set_ylabel(f"{mode}: {len(filtered[0])} by {len(filtered[0])}")
    for axes, title in zip(grid[0], ["input, 28 by 28", *FILTERS]):
        axes.set_title(title, fontsize="medium")
    figure.savefig("image_filters.png")
    print("saved image_filters.png")


def main(folder=None):
    (images, _), _ = digits.load(folder, count=1)
    image = 1 - images[0, 0]  # on white, so that the zeros beyond the border show

    x = T.matrix("x")
    filters = T.constant(np.array(list(FILTERS.values()), symdl.config.floatX)[:, None])  # (filter, channel, 5, 5)
    outputs = [T.nnet.conv2d(x[None, None], filters, border_mode=border)[0] for border in BORDER_MODES.values()]
    results = dict(zip(BORDER_MODES, symdl.function([x], outputs)(image)))

    for mode, filtered in results.items():
        print(f"{mode}: {image.shape} becomes {filtered.shape[1:]}")
    if find_spec("matplotlib"):
        plot(image, results)
    return image, results


if __name__ == "__main__":
    main(**vars(digits.command_line(__doc__).parse_args()))

"""Data for the image examples: a folder of files in MNIST's format, or else digits that are drawn here."""

import argparse
import gzip
import math
import zlib
from pathlib import Path

import numpy as np

SIDE = 28

# The path of the pen for each digit. Each pair is a column and a row, from 0 to 9.
STROKES = [
    "50 21 15 28 59 88 95 81 50", "32 60 59", "12 30 70 82 75 19 99", "11 50 82 74 44 75 97 69 18", "79 70 16 96",
    "80 30 24 53 85 87 59 18", "70 32 16 39 79 97 74 44 16", "10 90 64 49", "50 21 23 76 88 59 28 36 83 81 50",
    "82 60 30 12 35 64 82 86 69 39",
]  # fmt: skip


def pen_positions(digit, shake):
    """60 points along a digit, from -1 to 1. `shake(n)` says how far to move each of its n corners."""
    corners = np.array([[int(column), int(row)] for column, row in STROKES[digit].split()]) / 4.5 - 1
    distances = np.cumsum([0, *np.hypot(*np.diff(corners, axis=0).T)])
    steps = np.linspace(0, distances[-1], 60)
    blend = np.transpose([np.interp(steps, distances, corner) for corner in np.eye(len(corners))])
    return blend @ (corners + shake(len(corners)))


def inked(points, rows, columns, width):
    """A blot at each point, which is a column and a row in pixels."""

    def profile(axis, extent):
        return np.exp(-np.square(((points[..., axis, None] - np.arange(extent)) / width).astype("float32")))

    return np.tanh(profile(1, rows).swapaxes(-1, -2) @ profile(0, columns))


def draw(count, rng):
    """Digits by a shaky hand: turned, slanted, stretched and moved, with a stray mark and speckles."""
    labels, images = rng.integers(0, 10, count), np.empty((count, 1, SIDE, SIDE), "float32")
    for digit in range(10):
        n = np.sum(labels == digit)
        points = pen_positions(digit, lambda corners, n=n: rng.normal(0, 0.14, (n, corners, 2)))
        points = points @ (np.diag([5.5, 8.0]) + rng.normal(0, [[0.9, 1.2], [1.8, 0.8]], (n, 2, 2)))
        points += SIDE / 2 - 0.5 + rng.normal(0, 1.4, (n, 1, 2))
        stray = rng.uniform(2, SIDE - 2, (n, 1, 2)) + np.linspace(-1, 1, 8)[:, None] * rng.normal(0, 2.5, (n, 1, 2))
        ink = inked(np.concatenate([points, stray], axis=1), SIDE, SIDE, rng.uniform(0.6, 1.3, (n, 1, 1)))
        images[labels == digit, 0] = np.clip(ink + rng.normal(0, 0.05, ink.shape), 0, 1)
    return images, labels


def read(folder, parts, kind, rank):
    """The bytes in a file such as train-images-idx3-ubyte, train-images.idx3-ubyte or either with .gz, as an array."""
    names = [f"{part}-{kind}{mark}idx{rank}-ubyte{end}" for part in parts for mark in "-." for end in ("", ".gz")]
    path = next((folder / name for name in names if (folder / name).is_file()), None)
    if path is None:
        raise SystemExit(f"{folder} has no {names[0]}, with or without .gz")
    try:
        content = path.read_bytes()
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (OSError, EOFError, zlib.error) as error:
        raise SystemExit(f"{path} cannot be read: {error}") from None
    start = 4 + 4 * rank
    if content[:4] != bytes([0, 0, 8, rank]) or len(content) < start:
        raise SystemExit(f"{path} does not hold {kind} in MNIST's format")
    shape = np.frombuffer(content, ">u4", rank, offset=4).tolist()
    if len(content) != start + math.prod(shape):
        raise SystemExit(f"{path} should have {start + math.prod(shape):,} bytes, but has {len(content):,}")
    return np.frombuffer(content, "uint8", offset=start).reshape(shape)


def read_pair(folder, parts, count):
    images, labels = read(folder, parts, "images", 3), read(folder, parts, "labels", 1)
    if len(images) != len(labels) or not len(images):
        raise SystemExit(f"{folder} has {len(images):,} {parts[0]} images, and {len(labels):,} labels for them")
    if images.shape[1:] != (SIDE, SIDE) or labels.max() > 9:
        raise SystemExit(f"the {parts[0]} images in {folder} must be {SIDE} by {SIDE}, with labels from 0 to 9")
    return images[:count, None] / np.float32(255), labels[:count].astype("int64")


def load(folder=None, count=None):
    """(images, labels) for training, at most `count`, and for testing. Images are (n, 1, 28, 28), from 0 to 1."""
    if folder is None:
        count = count or 9600
        return draw(count, np.random.default_rng(0)), draw(min(count, 2000), np.random.default_rng(1))
    if not Path(folder).is_dir():
        raise SystemExit(f"{folder} is not a folder")
    return read_pair(Path(folder), ["train"], count), read_pair(Path(folder), ["t10k", "test"], count)


def command_line(description):
    """A parser that takes the folder. Options that are not given keep the defaults of `main`."""
    parser = argparse.ArgumentParser(description=description, argument_default=argparse.SUPPRESS)
    parser.add_argument("folder", nargs="?", help="holds four files in MNIST's format; without it, digits are drawn")
    return parser


def show(axes, images, columns, title):
    """Draws images side by side on Matplotlib's axes."""
    framed = np.pad(np.reshape(images, (-1, *np.shape(images)[-2:])), [(0, 0), (1, 1), (1, 1)], constant_values=np.nan)
    rows = [np.hstack(framed[start : start + columns]) for start in range(0, len(framed) - columns + 1, columns)]
    axes.imshow(np.vstack(rows), cmap="gray", interpolation="nearest")
    axes.set_title(title, fontsize="medium")
    axes.set_axis_off()

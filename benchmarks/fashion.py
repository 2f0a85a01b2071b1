"""Times the dense classifier and LeNet-5 on Fashion-MNIST as whole processes, against the same models in PyTorch.

symdl runs its examples as they are, each time with an empty cache. PyTorch gets their default batch size, epochs and
learning rate, the same schedule and initialisation, and the same reader of the files. Run it on an idle machine:
PyTorch's threads slow down many times over when they have to share cores.
"""

import argparse
import importlib
import inspect
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
MODELS = ["digit_classifier", "lenet"]
sys.path.insert(0, str(EXAMPLES))


def torch_network(name):
    from torch import nn

    def dense(*sizes):
        return [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU(inplace=True))][:-1]

    def convolution(inputs, outputs, padding):
        # Pooling before the ReLU gives the same numbers with less work.
        return [nn.Conv2d(inputs, outputs, 5, padding=padding), nn.MaxPool2d(2), nn.ReLU(inplace=True)]

    if name == "lenet":
        model = nn.Sequential(*convolution(1, 6, 2), *convolution(6, 16, 0), nn.Flatten(), *dense(400, 120, 84, 10))
    else:
        model = nn.Sequential(nn.Flatten(), *dense(784, 256, 128, 64, 10))
    for parameter in model.parameters():
        (nn.init.xavier_uniform_ if parameter.ndim > 1 else nn.init.zeros_)(parameter)
    return model


def train_in_torch(name, folder, seed, epochs, batch_size, learning_rate):
    import digits
    import torch

    (images, labels), (test_images, test_labels) = (map(torch.from_numpy, pair) for pair in digits.load(folder))
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)  # Adam's averages for idle units sink that low, where some CPUs are slow
    model = torch_network(name).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * math.ceil(len(images) / batch_size))
    for _ in range(epochs):
        for rows in torch.randperm(len(images)).split(batch_size):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images.index_select(0, rows)), labels[rows]).backward()
            optimizer.step()
            schedule.step()
    with torch.inference_mode():
        guesses = torch.cat([model(batch).argmax(dim=1) for batch in test_images.split(256)])
    print(f"test accuracy = {(guesses == test_labels).double().mean():.4f}")


def timed(*arguments):
    """The seconds that Python takes to run with these arguments, and the accuracy that it prints."""
    with tempfile.TemporaryDirectory() as cache:
        flags = f"{os.environ.get('SYMDL_FLAGS', '')},base_compiledir={cache}"
        start = time.perf_counter()
        run = subprocess.run(
            [sys.executable, *arguments], env=os.environ | {"SYMDL_FLAGS": flags}, capture_output=True, text=True
        )
        seconds = time.perf_counter() - start
    if run.returncode:
        sys.exit(run.stderr.strip())
    return seconds, float(re.search(r"test accuracy = (\S+)", run.stdout)[1])


def compare(name, folder, seeds):
    defaults = inspect.signature(importlib.import_module(name).main).parameters
    settings = {key: defaults[key].default for key in ("epochs", "batch_size", "learning_rate")}
    runs = {"symdl": [], "PyTorch": []}
    for seed in range(seeds):
        runs["symdl"].append(timed(EXAMPLES / f"{name}.py", folder, "--no-plot", f"--seed={seed}"))
        runs["PyTorch"].append(timed(__file__, folder, "--torch", json.dumps({"name": name, "seed": seed} | settings)))

    print(f"{name}: {', '.join(f'{key} {value}' for key, value in settings.items())}")
    medians = {}
    for library, results in runs.items():
        seconds, accuracies = zip(*results)
        medians[library] = statistics.median(seconds)
        spread, scores = f"{min(seconds):.2f} to {max(seconds):.2f}", " ".join(f"{a:.2%}" for a in accuracies)
        print(f"  {library:8}{medians[library]:6.2f} s ({spread})  test accuracy {scores}")
    print(f"  symdl takes {medians['symdl'] / medians['PyTorch']:.2f} of PyTorch's time", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--seeds", type=int, default=3, help="how many runs of each; the time is their median")
    parser.add_argument("--only", choices=MODELS)
    parser.add_argument("--torch", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    if options.torch:
        train_in_torch(folder=options.folder, **options.torch)
    else:
        for name in [options.only] if options.only else MODELS:
            compare(name, options.folder, options.seeds)

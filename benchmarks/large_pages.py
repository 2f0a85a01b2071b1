"""How long `explain` takes on training steps of 2,000 statements, and how its page responds in Chromium."""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import symdl
import symdl.tensor as T
from symdl.inspecting.kernels import kernels_of

FRAME = "new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)))"
ACTIONS = {
    "pan": "viewer.move(viewer.x, viewer.y - 300)",
    "zoom out": "viewer.zoom(0.8)",
    "click on a kernel": "pickKernel(own[20 * n])",
    "search": "byId('search').value = ['t', 'tanh', 't12', 'float32'][n % 4], search()",
}


def weights(*shape):
    return symdl.shared(np.zeros(shape, "float32"))


def training_step(x, h, parameters):
    gradients = T.grad((h**2).mean(), parameters)
    return symdl.function([x], h.sum(), updates=[(p, p - 0.1 * g) for p, g in zip(parameters, gradients)])


def deep_mlp(layers=210):
    x = h = T.fmatrix("x")
    pairs = [(weights(32, 32), weights(32)) for _ in range(layers)]
    for matrix, bias in pairs:
        h = T.tanh(T.dot(h, matrix) + bias)
    return training_step(x, h, [p for pair in pairs for p in pair]), np.zeros((16, 32), "float32")


def unrolled_rnn(steps=250):
    xs, h = T.ftensor3("xs"), weights(16, 32)
    inward, onward, bias = parameters = weights(32, 32), weights(32, 32), weights(32)
    for t in range(steps):
        h = T.tanh(T.dot(xs[t], inward) + T.dot(h, onward) + bias)
    return training_step(xs, h, list(parameters)), np.zeros((steps, 16, 32), "float32")


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure(model, browser, path):
    function, x = model()
    writing = seconds(lambda: symdl.explain(function, path, x))
    generating = seconds(lambda: [kernels_of(function, x, device=device) for device in ("cpu", "cuda")])
    page = browser.new_page(viewport={"width": 1600, "height": 950})
    opening = seconds(lambda: (page.goto(path.as_uri()), page.evaluate(FRAME)))
    boxes, kernels = page.locator("#optimized .node").count(), page.evaluate("own.length")
    print(f"{model.__name__}: {boxes} boxes, {kernels} kernels, {path.stat().st_size / 1e6:.1f} MB")
    print(f"  writing {writing:.1f} s, generating code alone {generating:.1f} s, opening {opening:.1f} s")
    for name, action in ACTIONS.items():
        timed = f"""async (n) => {{
            const [viewer, start] = [viewers.optimized, performance.now()];
            {action}; await {FRAME}; return performance.now() - start; }}"""
        times = [page.evaluate(timed, n) for n in range(30)]
        print(f"  {name}: median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms")
    page.close()


if __name__ == "__main__":
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        for model in deep_mlp, unrolled_rnn:
            measure(model, chromium, Path(folder, "report.html"))

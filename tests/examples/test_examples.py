import re
import runpy
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
from scipy.cluster.vq import kmeans2
from scipy.stats import multivariate_normal

from tests.support.example_programs import example, is_png
from tests.support.paths import ROOT

pytestmark = pytest.mark.simulated


@pytest.fixture(params=["float64", "float32"])
def run(request, configure, capsys, tmp_path, monkeypatch):
    configure(floatX=request.param)
    monkeypatch.chdir(tmp_path)

    def printed_numbers(name):
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return {key: float(value) for key, value in re.findall(r"(.+) = (\S+)", capsys.readouterr().out)}

    return printed_numbers


def test_multiply(run):
    assert run("multiply.py") == {"1 * 2": 2, "3 * 3": 9}


def test_linear_regression_finds_the_slope_and_plots_it(run):
    printed = run("linear_regression.py")
    assert printed["w"] == pytest.approx(2, abs=0.15)
    assert printed["w by the normal equation"] == pytest.approx(printed["w"], abs=0.02)
    assert is_png("linear_regression.png")


@pytest.mark.usefixtures("run")
def test_normal_equation_gives_least_squares():
    rng = np.random.default_rng(0)
    features, ys = rng.normal(size=(20, 3)), rng.normal(size=20)
    found = example("linear_regression")["by_normal_equation"](features, ys)
    np.testing.assert_allclose(found, np.linalg.lstsq(features, ys)[0], atol=1e-5)


@pytest.mark.usefixtures("run")
def test_backpropagation_gives_the_derivatives_and_draws_them():
    a, b = 3, -5
    by_hand, by_grad = example("backpropagation")["main"](at=(a, b))
    assert by_hand == by_grad == [b + 1, a + 2 * b + 1]
    assert is_png("backpropagation.png")


@pytest.mark.usefixtures("run")
def test_k_means_ends_where_scipy_does():
    centres, points = example("k_means")["main"](count=300)
    np.testing.assert_allclose(centres, kmeans2(points, points[:5], iter=100, minit="matrix")[0], atol=1e-4)
    assert is_png("k_means.png")


@pytest.mark.slow
@pytest.mark.usefixtures("run")
def test_em_recovers_the_mixture():
    names = example("gaussian_mixture")
    weights, means, covariances, likelihoods = names["main"]()
    order = np.argsort(-weights)
    np.testing.assert_allclose(weights[order], names["TRUE_WEIGHTS"], atol=0.03)
    np.testing.assert_allclose(means[order], names["TRUE_MEANS"], atol=0.15)
    np.testing.assert_allclose(covariances[order], names["TRUE_COVARIANCES"], atol=0.3)
    points = names["sample"](2000, np.random.default_rng(0))
    density = sum(w * multivariate_normal(m, c).pdf(points) for w, m, c in zip(weights, means, covariances))
    assert likelihoods[-1] == pytest.approx(np.log(density).mean(), abs=1e-4)
    assert np.diff(likelihoods).min() > -1e-5
    assert is_png("gaussian_mixture.png")


@pytest.mark.slow
@pytest.mark.cpu_only  # minutes on the simulated GPU
@pytest.mark.parametrize("name", ["logistic_regression.py", "mlp.py"])
def test_classifier_generalises(run, name):
    assert run(name)["test accuracy"] > 0.96


TINY = {
    "backpropagation": {},
    "linear_regression": {"count": 11, "epochs": 2},
    "logistic_regression": {"count": 40, "features": 4, "steps": 5},
    "k_means": {"count": 40, "most_steps": 3},
    "gaussian_mixture": {"count": 40, "steps": 3},
}


@pytest.mark.gpu_only
@pytest.mark.parametrize("name", TINY)
def test_device_agrees_with_the_cpu(name, configure, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = example(name)["main"](**TINY[name])
    configure(device="cpu")
    for own, wanted in zip(found, example(name)["main"](**TINY[name]), strict=True):
        np.testing.assert_allclose(own, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_code_in_the_docs_runs_and_prints_what_it_shows(page, capfd, tmp_path, monkeypatch):
    blocks = re.findall(r"^ *```(.*)\n((?s:.*?))^ *```\n", page.read_text(), re.MULTILINE)
    for language, code in blocks:  # no sample escapes under another label
        assert language in ("python", "text", "sh", "ini", "c", "")
        assert language == "python" or not re.search(r"^\s*(import |from \S+ import |print\(|>>>)", code, re.MULTILINE)
    samples = [
        (code, shown if after == "text" else "")
        for (language, code), (after, shown) in pairwise([*blocks, ("", "")])
        if language == "python"
    ]
    monkeypatch.chdir(tmp_path)
    (script := tmp_path / "page.py").write_text("".join(f"{code}print(end='\\f')\n" for code, _ in samples))
    if page.name in ("architecture.md", "theano.md"):  # these add an operation and patch imports, for good
        subprocess.run([sys.executable, script], check=True)
    else:
        runpy.run_path(str(script))
    assert capfd.readouterr().out.split("\f")[:-1] == [shown for _, shown in samples]

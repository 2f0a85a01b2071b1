"""Each figure in the README is the one on the page that it comes from."""

import re

from tests.support.paths import ROOT

README = " ".join((ROOT / "README.md").read_text().split())
PERFORMANCE = (ROOT / "docs/performance.md").read_text()


def rows_after(header, page):
    """The cells of each row of the first table whose header starts so."""
    table = page[page.index(header) :].partition("\n\n")[0].splitlines()
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in table[2:]]


def test_speed_on_a_cpu():
    core = rows_after("| job |", PERFORMANCE)[:14]
    ratios = sorted((row[4] for row in core), key=lambda ratio: float(ratio.removesuffix("x")))
    mean = re.search(r"core jobs' ratios: (\S+) at the listed", PERFORMANCE)[1]
    assert f"symdl is {mean} as fast" in README
    assert f"from {ratios[0]} to {ratios[-1]})" in README


def test_start_up():
    *_, cold, warm = next(row for row in rows_after("| job |", PERFORMANCE) if row[0] == "linreg")
    assert f"{cold.split()[0]} s after the process starts, or {warm.split()[0]} s with a warm cache" in README


def test_speed_on_a_gpu():
    listed, large = re.search(r"mean is (\S+) at the listed sizes, and (\S+) at the large", PERFORMANCE).groups()
    assert f"{listed} as fast as the faster of JAX and PyTorch, and {large} at sizes that fill" in README


def test_other_projects_tests():
    lasagne, keras = rows_after("| Suite |", (ROOT / "docs/theano.md").read_text())
    assert lasagne[2] == "0" and f"passes all {lasagne[1]} of its tests" in README
    assert f"passes {keras[1]} of {int(keras[1]) + int(keras[2])} " in README

"""Loads the programs in examples/, and looks at what they draw."""

import runpy
from pathlib import Path

from tests.support.paths import ROOT

EXAMPLES = ROOT / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def is_png(path):
    return Path(path).read_bytes().startswith(b"\x89PNG")

"""Marks that skip a test if its tool is missing. With --forbid-skips it fails."""

import shutil

import pytest

from tests.support.cudasim.build import what_is_missing

needs_simulator = pytest.mark.skipif(what_is_missing() is not None, reason=str(what_is_missing()))


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")

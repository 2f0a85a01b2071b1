"""Elementwise jobs in NumPy."""

import functools
from types import SimpleNamespace

import numpy as np

from engines import common_names


def build(job, device):
    ops = SimpleNamespace(**common_names(np), sigmoid=lambda x: 1 / (1 + np.exp(-x)))
    return functools.partial(job.formula, ops), job.inputs, np.asarray

"""The same program, seed and thread count give the same bits, whatever else differs between runs."""

import os
import subprocess
import sys

import pytest

from tests.support.paths import ROOT

SCRIPT = """\
import hashlib, random, numpy as np, symdl
from symdl import nn
from tests.support.fuzzing.graphs import WideGraph

rng, digest = np.random.default_rng(0), hashlib.sha256()
layers = [nn.Embedding(50, 32), nn.GRU(64), nn.Dropout(0.2), nn.Dense(512), nn.BatchNormalization()]
model = nn.Sequential([*layers, nn.Dense(9, "softmax")], [12])
model.compile("adam", "cross_entropy")
model.fit(rng.integers(50, size=(1024, 12)), rng.integers(9, size=1024), batch_size=128, epochs=2, verbose=False)
for x in model.parameters:
    digest.update(x.get_value().tobytes())
for seed in range(305, 320):
    graph = WideGraph(random.Random(f"graph {seed}"))
    digest.update(graph.function().source().encode())
print(digest.hexdigest())
"""


@pytest.mark.slow
def test_cold_and_warm_runs_with_any_hash_seed_agree(tmp_path):
    def run(hash_seed, cache):
        flags = f"threads=3,floatX=float32,base_compiledir={tmp_path / cache}"
        variables = os.environ | {"PYTHONHASHSEED": hash_seed, "SYMDL_FLAGS": flags}
        return subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=ROOT, env=variables)

    first = run("1", "one")
    assert len(first) == 65
    assert run("2", "another") == run("3", "one") == first

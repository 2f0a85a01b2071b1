"""What `fit` promises to each of several processes. Run as a program, this file is one of them."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symdl
from symdl import nn


class SlowDisk(nn.Sequential):
    def save(self, path):
        time.sleep(0.3)
        super().save(path)


def as_a_rank(path):
    symdl.config.mode = "FAST_COMPILE"
    model, x, rank = SlowDisk([nn.Dense(1)], [2]), np.arange(12.0).reshape(6, 2), symdl.distributed.rank()
    model.compile("sgd", "quadratic")
    for options in ({"batch_size": 3 + rank}, {"shuffle": rank == 0}):
        with pytest.raises(ValueError, match="different data, batch_size or shuffle"):
            model.fit(x, x[:, 0], verbose=False, **options)
    model.fit(x, x[:, 0], checkpoint=path, verbose=False)
    trained = model.predict(x)
    model.load(path)
    assert_array_equal(model.predict(x), trained)


@pytest.mark.slow
def test_unlike_options_are_refused_and_all_can_read_the_checkpoint(tmp_path):
    command = [Path(sys.executable).with_name("mpiexec"), "-n", "2", sys.executable, __file__, tmp_path / "run"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr


if __name__ == "__main__":
    as_a_rank(sys.argv[1])

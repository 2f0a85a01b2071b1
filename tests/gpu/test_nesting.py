import numpy as np
import pytest

import symdl
import symdl.tensor as T
from symdl.ifelse import ifelse


def test_the_host_runs_twenty_levels_and_refuses_more():
    def run(depth):
        y = x = T.dvector()
        for k in range(depth):
            y = ifelse(x.sum() > k, T.sort(x + k), y)
        return symdl.function([x], y)([0.25, -1, 1])

    np.testing.assert_array_equal(run(20), [-1, 0.25, 1])
    with pytest.raises(RuntimeError, match="at most 20"):
        run(21)

"""Programs for test_distributed.py to run under mpiexec: `python ranks.py NAME [FOLDER]`."""

import ctypes
import os
import signal
import subprocess
import sys

import numpy as np

import symdl
import symdl.tensor as T
from symdl import nn


def collectives(_):
    from symdl.distributed import all_reduce, broadcast, rank, size

    x, n = T.dvector("x"), size()
    everyone = np.array([[r + 1.0, -r, 2] for r in range(n)])
    several = all_reduce([x, T.outer(x, x), x.sum(), x[:0], T.cast(x, "int8"), x < 0])
    costs = [(y * (rank() + 1)).sum() for y in (all_reduce(x**2), all_reduce(x, "max"), broadcast(x, n - 1))]
    steps, _ = symdl.scan(lambda total: total + all_reduce(x, "mean"), outputs_info=x * 0, n_steps=3)
    outputs = [*several, all_reduce(x, "min"), broadcast(x, n - 1), steps[-1], *(T.grad(cost, x) for cost in costs)]
    own, weight, is_last = everyone[rank()], n * (n + 1) / 2, rank() == n - 1
    wanted = [everyone.sum(0), everyone.T @ everyone, everyone.sum(), [], everyone.sum(0), [False, True, False]]
    wanted += [everyone.min(0), everyone[-1], 3 * everyone.mean(0), 2 * own * weight]
    wanted += [weight * np.array([is_last, rank() == 0, 1 / n]), np.full(3, weight * is_last)]
    for mode in ("FAST_RUN", "FAST_COMPILE", "DebugMode"):
        for found, right in zip(symdl.function([x], outputs, mode=mode)(own), wanted, strict=True):
            np.testing.assert_allclose(found, right, rtol=1e-12)
    assert sum(isinstance(y.op, symdl.graph.primitives.Callback) for y in symdl.graph.toposort(several[:4])) == 1
    extremes = symdl.function([x], [all_reduce(x, "max"), all_reduce(x, "min")])
    np.testing.assert_array_equal(extremes([np.nan if r == rank() else 1 for r in range(n)]), np.full((2, n), np.nan))
    if symdl.config.device != "cpu":
        assert ctypes.CDLL("libcuda.so.1").sim_counter(b"contexts") == 1  # none on another rank's GPU
        on_first_gpu = symdl.function([x], all_reduce(x), device="cuda0")  # which is new to some ranks only
        np.testing.assert_array_equal(on_first_gpu(own), everyone.sum(0))
    subprocess.run([sys.executable, "-c", "import symdl; assert symdl.distributed.size() == 1"], check=True)
    print(f"rank {rank()} of {n} on {symdl.config.device}")


def training(folder):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(35, 5)), rng.integers(0, 3, 35)  # the last batch has 3 rows, for up to 4 ranks
    nn.seed(int(os.environ.get("PMI_RANK", 0)))  # the first rank's weights are the ones that count
    layers = [nn.Dense(8, use_bias=False), nn.BatchNormalization(), nn.Dropout(0.3), nn.Dense(3, "softmax")]
    model = nn.Sequential(layers, input_shape=[5])
    model.compile("adam", "cross_entropy", ["accuracy"], clip_norm=0.5, learning_rate=0.01)
    history = model.fit(x, y, 16, epochs=3, validation_data=(x[:9], y[:9]), patience=5, verbose=False)
    state = {name: variable.get_value() for name, variable in model.state().items()}
    np.savez(f"{folder}/{symdl.distributed.rank()} of {symdl.distributed.size()}", **state, **history)


def _exchange(length=2):
    x = T.dvector()
    symdl.function([x], symdl.distributed.all_reduce(x), mode="FAST_COMPILE")(np.ones(length))


def _failing(failure):
    def program(_):
        _exchange()
        if symdl.distributed.rank() == 1:
            failure()
        _exchange()
        print("went on")

    return program


raising, leaving = _failing(lambda: 1 / 0), _failing(sys.exit)
dying, differing = _failing(lambda: os.kill(os.getpid(), signal.SIGKILL)), _failing(lambda: _exchange(3))


def forking(_):
    _exchange()
    if not os.fork():
        _exchange()
    sys.exit(os.wait()[1] != 0)


def forking_at_once(_):
    if not os.fork():
        _exchange()
    sys.exit(os.wait()[1] != 0)


def independent(_):
    model = nn.Sequential([nn.Dense(1)])
    symdl.config.mode = "FAST_COMPILE"
    model.compile("sgd", "quadratic")
    model.fit(np.ones((4, 2)), np.ones(4), verbose=False, distributed=False)
    print("MPI" if "mpi4py" in sys.modules else "alone", symdl.config.threads)


def counting(_):
    print(f"{symdl.distributed.size()} ranks")


def counting_with_own_mpi(_):
    from mpi4py import MPI  # noqa: F401

    symdl.distributed.job._LAUNCH = None  # as under a launcher that sets none of the known variables
    counting(_)


def raising_at_once(_):
    assert os.environ["PMI_RANK"] == "0"
    _exchange()


def other_data(_):
    model = nn.Sequential([nn.Dense(1)])
    model.compile("sgd", "quadratic")
    model.fit(np.full((4, 2), symdl.distributed.rank()), np.ones(4), verbose=False)


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[-1])

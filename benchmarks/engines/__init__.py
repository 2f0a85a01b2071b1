"""Each engine turns a job and a device, cpu or cuda, into `(step, arguments, finish)`.

`step(*arguments)` is one call, and `finish` gives its result as a NumPy array.
"""

from importlib import import_module


class Unsupported(Exception):
    """The engine cannot run this job here."""


def common_names(module):
    names = ("exp", "log", "tanh", "sqrt", "sum", "mean", "ones_like", "concatenate")
    return {name: getattr(module, name) for name in names}


def _engine(module, **options):
    """Imported on use, so that a process pays the time and memory of one engine only."""
    return lambda job, device: import_module(f"engines.{module}").build(job, device, **options)


def _symdl(job, device):
    return _engine("old_libraries" if job.library else "on_symdl")(job, device)


ENGINES = {
    "symdl": _symdl,
    "jax": _engine("on_jax"),
    "torch": _engine("on_torch", compiled=False),
    "torch.compile": _engine("on_torch", compiled=True),
    "pytensor-c": _engine("on_pytensor", mode="CVM"),
    "pytensor-numba": _engine("on_pytensor", mode="NUMBA"),
    "numpy": _engine("on_numpy"),
}

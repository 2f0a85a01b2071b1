"""Shared variables in safetensors files."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

import symdl
from codegen.cache import write_whole
from symdl.errors import brief, refusal

_FORMAT = {"symdl_format": "1"}


def named(variables: Mapping[Any, Any] | Iterable[Any]) -> dict[str, Any]:
    """Variables by their keys in a file: those of a dict of names, or else their positions and own names."""
    if isinstance(variables, Mapping) and all(isinstance(key, str) for key in variables):
        found = dict(variables)
    else:
        found = {f"{n}.{getattr(x, 'name', None) or ''}".rstrip("."): x for n, x in enumerate(dict.fromkeys(variables))}
    for key, x in found.items():
        if type(x) is not symdl.compile.SharedVariable:
            raise refusal(
                TypeError, f"only shared tensors can be saved and loaded, and {key!r} is a {type(x).__name__}"
            )
    return found


@brief
def save(path: Any, variables: Mapping[Any, Any] | Iterable[Any]) -> None:
    """Writes shared variables, such as the keys of some updates. An older file stays whole until the new one is."""
    arrays = {key: x.get_value() for key, x in named(variables).items()}
    write_whole(Path(path), safetensors.numpy.save(arrays, _FORMAT))


def read(path: Any) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load(Path(path).read_bytes())
    except (safetensors.SafetensorError, KeyError) as error:
        problem = f"{str(path)!r} is truncated, or is no safetensors file of NumPy's dtypes ({error})"
        raise refusal(ValueError, problem) from None


def restore(path: Any, arrays: Mapping[str, np.ndarray], variables: Mapping[str, Any]) -> None:
    """Sets all the variables, or none."""
    problems = [f"it lacks {key!r}" for key in variables if key not in arrays]
    problems += [f"it has {key!r}, which is not wanted" for key in sorted(arrays) if key not in variables]
    for key in (key for key in variables if key in arrays):
        found, own = arrays[key], variables[key].get_value()
        if (found.dtype, found.shape) != (own.dtype, own.shape):
            problems.append(f"its {key!r} is {found.dtype} {found.shape}, not {own.dtype} {own.shape}")
    if problems:
        more = f", among {len(problems)} differences" * (len(problems) > 1)
        raise refusal(ValueError, f"{str(path)!r} does not fit: {problems[0]}{more}")
    for key, x in variables.items():
        x.set_value(arrays[key])


@brief
def load(path: Any, variables: Mapping[Any, Any] | Iterable[Any]) -> None:
    """The file must hold just these variables, with their shapes and dtypes. Otherwise none of them changes."""
    restore(path, read(path), named(variables))

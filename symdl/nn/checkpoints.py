"""Shared variables in safetensors files."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

import symdl
from symdl.errors import brief, refusal
from symdl.nn.layer import Layer
from symdl.storage import write_whole

_FORMAT, _VERSION = "symdl_format", "1"


def _listed(given: Any) -> list[Any]:
    if isinstance(given, Layer | Mapping):
        return list(named(given).values())
    return list(given) if isinstance(given, list | tuple) else [given]


def named(variables: Any) -> dict[str, Any]:
    """Variables by their keys in a file: a layer's paths, those of a dict of names, or else positions and own names."""
    if isinstance(variables, Layer):
        found = variables.state()
    elif isinstance(variables, Mapping) and all(isinstance(key, str) for key in variables):
        found = dict(variables)
    else:
        groups = [variables] if isinstance(variables, symdl.Variable) else variables
        each = dict.fromkeys(x for group in groups for x in _listed(group))
        found = {f"{n}.{getattr(x, 'name', None) or ''}".rstrip("."): x for n, x in enumerate(each)}
    if not found:
        raise refusal(ValueError, "there are no variables to save or load; is the layer built?")
    if "__metadata__" in found:
        raise refusal(ValueError, "safetensors keeps the name '__metadata__' for itself")
    for key, x in found.items():
        if type(x) is not symdl.compile.SharedVariable:
            raise refusal(
                TypeError, f"only shared tensors can be saved and loaded, and {key!r} is a {type(x).__name__}"
            )
    return found


@brief
def save(path: Any, variables: Any) -> None:
    """Writes a layer, a dict of names, or a list of layers, updates and variables. The write is atomic."""
    arrays = {key: x.get_value() for key, x in named(variables).items()}
    write_whole(Path(path), safetensors.numpy.save(arrays, {_FORMAT: _VERSION}))


def read(path: Any) -> dict[str, np.ndarray]:
    data = Path(path).read_bytes()
    try:
        arrays = safetensors.numpy.load(data)
    except (safetensors.SafetensorError, KeyError) as error:
        problem = f"{str(path)!r} is truncated, or is no safetensors file of NumPy's dtypes ({error})"
        raise refusal(ValueError, problem) from None
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    if (version := (header.get("__metadata__") or {}).get(_FORMAT, _VERSION)) != _VERSION:
        raise refusal(ValueError, f"{str(path)!r} has format {version!r}, and this symdl reads only {_VERSION!r}")
    return arrays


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
def load(path: Any, variables: Any) -> None:
    """The file must hold just these variables, with their shapes and dtypes. Otherwise none of them changes."""
    restore(path, read(path), named(variables))

"""Shared variables in safetensors files."""

from __future__ import annotations

import json
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from symdl.codegen.files import write_whole
from symdl.errors import filter_traceback, user_error
from symdl.graph import Variable
from symdl.graph.shared_variables import SharedVariable, read_together, write_together
from symdl.nn.holdings import Holdings, State
from symdl.nn.layer import Layer
from symdl.nn.optimizers import used_only_by
from symdl.nn.random_keys import FOLDER, RandomKeys

_FORMAT, _VERSION = "symdl_format", "1"
_LOOSE = "symdl_loose"
_NOT_FINITE = np.isnan, np.isposinf, np.isneginf


@dataclass
class File:
    name: str
    arrays: dict[str, np.ndarray]
    loose: Collection[str]  # the keys that a reader need not have


@dataclass
class Contents:
    """Variables by their keys in a file. All that are `numbered` must be there.

    Those that are `collected` belong to layers in dicts and the like. A file has all of them, or if 0.1.0 wrote it,
    none. Any that are `loose` may be missing on either side, or have another shape.
    """

    numbered: dict[str, Any] = field(default_factory=dict)
    collected: dict[str, Any] = field(default_factory=dict)
    loose: dict[str, Any] = field(default_factory=dict)
    random_keys: dict[str, RandomKeys] = field(default_factory=dict)  # by what their keys start with

    def all(self) -> dict[str, Any]:
        return self.numbered | self.collected | self.loose

    def missing_from(self, file: File, updates: Mapping[Any, Any] | None = None) -> set[Any]:
        """The collected variables if it has none of them, with the state that the optimizer keeps for those."""
        if not file.arrays.keys().isdisjoint(self.collected):
            return set()
        return used_only_by(self.collected.values(), self.numbered.values(), updates or {})

    def add_unnumbered(self, layer: Layer, prefix: str = "") -> None:
        holdings, known = Holdings(layer), set(self.all().values())
        declared = holdings.declared()
        for path, x in holdings.state().items():
            if x not in known:
                (self.collected if path in declared else self.loose)[prefix + path] = x
        self.random_keys |= {
            prefix + place.prefix + FOLDER: place.layer._random_keys for place in holdings.places.values()
        }


def _numbered(given: Any, left_out: Collection[Any] = ()) -> dict[str, Any]:
    """A layer's paths, those of a dict of names, or else positions and own names."""
    if isinstance(given, Layer):
        return Holdings(given).declared(only_numbered=True)
    if isinstance(given, Mapping) and all(isinstance(key, str) for key in given):
        return dict(given)
    each: list[Any] = []
    for group in given:
        if isinstance(group, Layer) and not group.state():
            group.require_weights()
        if isinstance(group, Layer | Mapping):
            each += _numbered(group).values()
        else:
            each += group if isinstance(group, list | tuple) else [group]
    each = [x for x in dict.fromkeys(each) if x not in left_out]
    return {f"{n}.{getattr(x, 'name', None) or ''}".rstrip("."): x for n, x in enumerate(each)}


def _gathered(given: Any) -> Any:
    """A layer, a dict or a list."""
    if isinstance(given, State) and given == given.layer.state():
        return given.layer
    if isinstance(given, Layer | Mapping):
        return given
    return [given] if isinstance(given, Variable) else list(given)


def contents_of(given: Any, left_out: Collection[Any] = ()) -> Contents:
    contents = Contents(_numbered(given, left_out))
    if isinstance(given, Layer):
        contents.add_unnumbered(given)
    elif isinstance(given, list):
        for n, group in enumerate(given):
            if isinstance(group, Layer):
                contents.add_unnumbered(group, f"held.{n}.")
    return contents


def _checked(contents: Contents) -> dict[str, SharedVariable]:
    if not (variables := contents.all()):
        raise user_error(ValueError, "there are no variables to save or load; is the layer built?")
    if "__metadata__" in variables:
        raise user_error(ValueError, "safetensors keeps the name '__metadata__' for itself")
    for key, x in variables.items():
        if not isinstance(x, SharedVariable):
            raise user_error(
                TypeError, f"only shared tensors can be saved and loaded, and {key!r} is a {type(x).__name__}"
            )
    return variables


def _refuse_to_spoil(path: Path, arrays: Mapping[str, np.ndarray], loose: Collection[str]) -> None:
    """An infinity that is meant, as in a mask, is in the old file too."""
    if not (suspects := [key for key, array in arrays.items() if not np.isfinite(array).all()]) or not path.is_file():
        return
    try:
        old = read(path).arrays
    except ValueError:
        return
    for key in (key for key in suspects if key in old or key not in loose):
        if any(test(arrays[key]).any() and not test(old.get(key, 0)).any() for test in _NOT_FINITE):
            raise user_error(
                ValueError, f"{key!r} is not finite, so {str(path)!r} is left as it is; save to another path"
            )


def write(path: Any, contents: Contents) -> None:
    variables = _checked(contents)
    arrays = dict(zip(variables, read_together(variables.values())))
    _refuse_to_spoil(Path(path), arrays, contents.loose)
    metadata = {_FORMAT: _VERSION}
    if contents.loose:
        metadata[_LOOSE] = json.dumps(list(contents.loose))
    write_whole(Path(path), safetensors.numpy.save(arrays, metadata))


@filter_traceback
def save(path: Any, variables: Any) -> None:
    """Writes a layer, a dict of names, or a list of layers, updates and variables, as they are at one moment.

    The write is atomic, and values that are not finite never replace a file in which they were.
    """
    write(path, contents_of(_gathered(variables)))


def read(path: Any) -> File:
    data = Path(path).read_bytes()
    try:
        arrays = safetensors.numpy.load(data)
    except (safetensors.SafetensorError, KeyError) as error:
        problem = f"{str(path)!r} is truncated, or is no safetensors file of NumPy's dtypes ({error})"
        raise user_error(ValueError, problem) from None
    metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).get("__metadata__") or {}
    if (version := metadata.get(_FORMAT, _VERSION)) != _VERSION:
        raise user_error(ValueError, f"{str(path)!r} has format {version!r}, and this symdl reads only {_VERSION!r}")
    return File(str(path), arrays, set(json.loads(metadata.get(_LOOSE, "[]"))))


def _differences(file: File, wanted: Mapping[str, Any], contents: Contents) -> list[str]:
    arrays = file.arrays
    problems = [f"it lacks {key!r}" for key in wanted if key not in arrays]
    problems += [f"it has {key!r}, which is not wanted" for key in sorted(arrays.keys() - wanted - set(file.loose))]
    for key in (key for key in wanted if key in arrays):
        found, own = arrays[key], wanted[key].cell.value
        fits = found.shape == own.shape or (key in contents.loose and FOLDER not in key and found.ndim == own.ndim)
        if found.dtype != own.dtype or not fits:
            problems.append(f"its {key!r} is {found.dtype} {found.shape}, not {own.dtype} {own.shape}")
    return problems


def restore(file: File, contents: Contents) -> None:
    """Sets all the variables, or none."""
    _checked(contents)
    arrays, lacks_collected = file.arrays, bool(contents.missing_from(file))
    wanted = contents.numbered | ({} if lacks_collected else contents.collected)
    wanted |= {key: x for key, x in contents.loose.items() if key in arrays}
    if problems := _differences(file, wanted, contents):
        more = f", among {len(problems)} differences" if len(problems) > 1 else ""
        raise user_error(ValueError, f"{file.name!r} does not fit: {problems[0]}{more}")
    if lacks_collected:
        kept = f"such as {next(iter(contents.collected))!r}, which keep their values"
        warnings.warn(f"{file.name!r} has nothing for the layers in collections, {kept}", stacklevel=4)
    if spare := sorted(key for key in arrays.keys() - wanted if not (contents.random_keys and FOLDER in key)):
        advice = "make it before loading, as in `create`"
        warnings.warn(f"{file.name!r} has {spare[0]!r}, which no layer holds here; to load it, {advice}", stacklevel=4)
    values: dict[SharedVariable, np.ndarray] = {}
    for prefix, keys in contents.random_keys.items():
        values |= keys.to_restore({key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)})
    write_together(values | {x: arrays[key] for key, x in wanted.items()})


def _without_collected(file: File, given: list[Any]) -> Contents | None:
    """As 0.1.0 numbered a list, whose updates knew nothing of layers in collections. None unless the file is such."""
    updates = {x: new for group in given if isinstance(group, Mapping) for x, new in group.items()}
    layers = contents_of([group for group in given if isinstance(group, Layer)])
    contents = contents_of(given, layers.missing_from(file, updates))
    return contents if contents.numbered.keys() == file.arrays.keys() else None


@filter_traceback
def load(path: Any, variables: Any) -> None:
    """The file must hold just these variables, with their shapes and dtypes. Otherwise none of them changes."""
    file, given = read(path), _gathered(variables)
    contents = contents_of(given)
    if isinstance(given, list) and not contents.numbered.keys() <= file.arrays.keys():
        contents = _without_collected(file, given) or contents
    restore(file, contents)

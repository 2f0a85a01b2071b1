"""The `theano` package, as views of symdl's modules."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Iterator
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from symdl.compat.paths import ALTERNATIVES, ALWAYS_MODULES, HOMES


def _homes(path: str) -> Iterator[ModuleType]:
    """Imports them one at a time, so that a name costs only the modules up to the one that has it."""
    for home in HOMES[path]:
        try:
            yield importlib.import_module(home)
        except ModuleNotFoundError as error:
            if not f"{home}.".startswith(f"{error.name}."):
                raise


def _public_names(path: str) -> list[str]:
    return sorted(
        {
            name
            for home in _homes(path)
            for name in getattr(home, "__all__", vars(home))
            if not name.startswith("_") and not isinstance(getattr(home, name), ModuleType)
        }
    )


def _lack(path: str) -> str:
    parent, _, name = path.rpartition(".")
    advice = [advice for key, advice in ALTERNATIVES.items() if key == name or path.startswith(key)]
    message = f"symdl, which stands in for Theano here, has no {path}"
    if advice:
        return f"{message}; use {advice[0]}"
    similar = difflib.get_close_matches(name, _public_names(parent), n=1, cutoff=0.75)
    return f"{message}; the nearest name is {similar[0]!r}" if similar else message


class TheanoModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return _public_names(self.__name__)
        if name == "__version__":
            return "1.0.5"  # programs compare it to choose among Theano's interfaces
        path = f"{self.__name__}.{name}"
        if name.startswith("__"):
            raise AttributeError(path)
        for home in _homes(self.__name__):
            value = getattr(home, name, home)
            if not isinstance(value, ModuleType) and path not in ALWAYS_MODULES:
                return vars(self).setdefault(name, value)
        if path in HOMES:
            return vars(self).setdefault(name, importlib.import_module(path))
        raise AttributeError(_lack(path), name=None, obj=None)

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the module theano.tensor.sort must not hide the function theano.tensor.sort.
        if not isinstance(value, TheanoModule):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return self.__all__


class TheanoImporter(MetaPathFinder, Loader):
    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname in HOMES:
            # As a package, it brings `from module import missing` here too, for a message of our own.
            return ModuleSpec(fullname, self, origin="symdl", is_package=True)
        if fullname.startswith("theano."):
            raise ModuleNotFoundError(_lack(fullname))
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return TheanoModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """There is nothing to run: names are looked up when they are used."""

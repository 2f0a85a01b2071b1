"""The form in which variables and functions are pickled.

A pickle calls only `restore`, with the format's version, a kind of thing from `kinds.py`, and plain fields. It holds
no machine code and no name from inside symdl. A graph is a flat list, operands first, however deep it is.
"""

from __future__ import annotations

import pickle
from typing import Any

from symdl.codegen.files import write_whole

__all__ = ["restore", "write_whole"]
VERSION = 2


def restore(version: int, kind: str, *fields: Any) -> Any:
    """This function's name and place must never change."""
    from symdl.storage import reading

    if version > VERSION:
        raise pickle.UnpicklingError(f"a newer symdl wrote this, in format {version}; this one reads up to {VERSION}")
    return reading.restored(kind, fields)

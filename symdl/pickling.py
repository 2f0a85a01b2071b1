"""What pickles in format 1 refer to. They also name classes and functions by their paths, which must still resolve."""

from typing import Any

from symdl.storage.reading import cell as _cell
from symdl.storage.reading import scalar_op as _scalar_op

__all__ = ["_cell", "_said", "_scalar_op"]


def _said(message: str, evaluate: Any) -> str:
    return message

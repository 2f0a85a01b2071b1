"""Pauses Python's garbage collector during a pass."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_PAUSED: list[bool] = []


def _resume_collections() -> None:
    if _PAUSED:
        gc.enable()
        _PAUSED.clear()


if hasattr(os, "register_at_fork"):  # the thread that has paused them is not in the child
    os.register_at_fork(after_in_child=_resume_collections)


@contextmanager
def without_collections() -> Iterator[None]:
    """A pass makes many objects and few cycles. Looking for garbage meanwhile would be a third of its time."""
    if not gc.isenabled():
        yield
        return
    _PAUSED.append(True)
    gc.disable()
    try:
        yield
    finally:
        _resume_collections()

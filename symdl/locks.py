"""Locks that the child of a fork finds open, although the threads that held them are gone."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any

_LOCKS: weakref.WeakSet[Any] = weakref.WeakSet()
# A fork waits for this, since its child would wait for ever on a module that another thread was importing.
IMPORTING = threading.RLock()


def new_lock() -> threading.RLock:
    _LOCKS.add(lock := threading.RLock())
    return lock


def _reopen() -> None:
    for lock in list(_LOCKS):
        if not lock._is_owned():
            lock._at_fork_reinit()  # as the standard library does for its own


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reopen)
    os.register_at_fork(before=IMPORTING.acquire, after_in_parent=IMPORTING.release, after_in_child=IMPORTING.release)

"""Locks that the child of a fork finds open, although the threads that held them are gone."""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from itertools import repeat, takewhile
from operator import methodcaller
from typing import Any

_LOCKS: weakref.WeakSet[Any] = weakref.WeakSet()
# A fork waits for this, since its child would wait for ever on a module that another thread was importing.
IMPORTING = threading.RLock()


def new_lock() -> threading.RLock:
    _LOCKS.add(lock := threading.RLock())
    return lock


def acquire_all(locks: Sequence[threading.RLock]) -> None:
    """Takes all or, if it raises, none. While one is long in coming it lets go of the others.

    Their order alone would not do: the thread that it waits for may want one of them next, in a callback.
    """
    held: list[threading.RLock] = []
    patience = 0.01
    try:
        while True:  # each lock is taken and noted in C, where Ctrl-C cannot come between the two
            held += filter(methodcaller("acquire"), locks[:1])
            held += takewhile(methodcaller("acquire", True, patience), locks[1:])
            if len(held) == len(locks):
                return
            locks, patience = [*locks[len(held) :], *held], 2 * patience  # in the end it outlasts a busy thread's turn
            release_all(held)
    except BaseException:
        release_all(held)
        raise


def release_all(held: list[threading.RLock]) -> None:
    """Empties the list as it goes."""
    deque(map(methodcaller("release"), map(held.pop, repeat(-1, len(held)))), maxlen=0)


def _reopen() -> None:
    for lock in list(_LOCKS):
        if not lock._is_owned():
            lock._at_fork_reinit()  # as the standard library does for its own


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reopen)
    os.register_at_fork(before=IMPORTING.acquire, after_in_parent=IMPORTING.release, after_in_child=IMPORTING.release)

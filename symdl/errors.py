"""Exceptions, and the line of the user's code that each one points to."""

from __future__ import annotations

import functools
import linecache
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType, TracebackType
from typing import NamedTuple, ParamSpec, TypeVar

_PACKAGE = os.path.dirname(__file__) + os.sep
_NOT_USERS = _PACKAGE, functools.__file__  # a cached property has a frame there

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Error = TypeVar("Error", bound=BaseException)


class MissingInputError(Exception):
    """A function needs a variable that is not among its inputs."""


class UnusedInputError(Exception):
    """A function was given an input that it does not need."""


class DisconnectedInputError(ValueError):
    """A cost does not depend on the variable that its gradient was asked for."""


class NullTypeGradError(TypeError):
    """A gradient has to pass through an operation that has none."""


class GradientError(Exception):
    """A symbolic gradient disagrees with finite differences."""


class DebugModeError(Exception):
    """DebugMode has found a fault in the compiler, or in a rule that was added to it."""


class BadOptimization(DebugModeError):
    """A rule has changed a value."""


class BadThunkOutput(DebugModeError):
    """A kernel disagrees with the interpreter."""


class Origin(NamedTuple):
    file: str
    line: int
    gradient_of: str = ""  # the operation, if this is the origin of a part of its gradient

    def __str__(self) -> str:
        code = linecache.getline(self.file, self.line).strip()
        role = f", in the gradient of {self.gradient_of}" if self.gradient_of else ""
        return f'File "{self.file}", line {self.line}{role}' + (f": {code[:160]}" if code else "")


_inherited: ContextVar[Origin | None] = ContextVar("origin", default=None)
_is_in_pass = ContextVar("is_in_pass", default=False)


def user_line() -> Origin:
    """The nearest caller outside symdl, or the origin of the node that a pass is working on."""
    if (origin := _inherited.get()) is not None:
        return origin
    frame: FrameType = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_NOT_USERS):
        frame = frame.f_back
    return Origin(frame.f_code.co_filename, frame.f_lineno)


def is_in_pass() -> bool:
    """Whether the nodes that are being made are derived from others, rather than written by the user."""
    return _is_in_pass.get()


@contextmanager
def attributed_to(origin: Origin) -> Iterator[None]:
    """The nodes and errors that are made inside point to `origin`."""
    token = _inherited.set(origin)
    try:
        yield
    finally:
        _inherited.reset(token)


class in_pass:
    """The nodes that are made inside derive from one at `origin`. They keep their dtypes, and need no test values.

    Passes enter one for each node, and a generator would take three times as long.
    """

    def __init__(self, origin: Origin) -> None:
        self._origin = origin

    def __enter__(self) -> None:
        self._place, self._flag = _inherited.set(self._origin), _is_in_pass.set(True)

    def __exit__(self, *_: object) -> None:
        _inherited.reset(self._place)
        _is_in_pass.reset(self._flag)


def user_error(kind: type[Error], message: str, built: Origin | None = None) -> Error:
    """An exception about bad input. It names the line that `built` the culprit, or else the current one."""
    error = kind(f"{message}\n  {'built at' if built else 'at'} {built or user_line()}")
    error.__dict__["blames_input"] = True
    return error


def _without_own_frames(traceback: TracebackType | None) -> TracebackType | None:
    """Leaves out the frames of symdl's that lie on the way to the user's code, such as a step of a scan."""
    entries = []
    while traceback is not None:
        entries.append(traceback)
        traceback = traceback.tb_next
    is_failure_inside = True  # then its frames are wanted, for a report of the fault
    for entry in reversed(entries):
        is_own = entry.tb_frame.f_code.co_filename.startswith(_PACKAGE)
        is_failure_inside &= is_own
        if is_failure_inside or not is_own:
            traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def filter_traceback(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Keeps symdl's own frames out of the traceback of a `user_error`."""

    @functools.wraps(function)
    def checked(*args: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        try:
            return function(*args, **keywords)
        except Exception as error:
            if getattr(error, "blames_input", False):
                error.__traceback__, error.__suppress_context__ = None, True
            else:
                error.__traceback__ = _without_own_frames(error.__traceback__)
            raise

    return checked


def nearest(word: str, choices: Iterable[str]) -> str:
    import difflib

    by_lowercase = {choice.lower(): choice for choice in choices}
    return by_lowercase[difflib.get_close_matches(word.lower(), by_lowercase, n=1, cutoff=0)[0]]

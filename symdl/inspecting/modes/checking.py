"""The modes that check each call. Their engines are imported on first use."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from symdl.compile.wrapping import Engine
from symdl.configuration import config, parse_truth
from symdl.errors import filter_traceback
from symdl.lowering.modes import Mode

__all__ = ["DebugMode", "NanGuardMode"]


class DebugMode(Mode):
    """Checks each rewrite and each kernel against the interpreter, on every call.

    Theano's other options choose among checks of its own operations, and have no meaning here.
    """

    def __init__(self, optimizer: str | None = "fast_run", *others: Any, **options: Any) -> None:
        super().__init__(None, optimizer)
        self.name = "DebugMode"

    def engine(self, usual: Callable[[], Engine]) -> Engine:
        from symdl.inspecting.modes.debugging import VerifiedFunction

        return partial(VerifiedFunction, usual())


class NanGuardMode(Mode):
    """Interprets the optimized graph, and names the first operation that makes a NaN, an infinity or a huge number."""

    @filter_traceback
    def __init__(
        self,
        nan_is_error: bool | None = None,
        inf_is_error: bool | None = None,
        big_is_error: bool | None = None,
        optimizer: str | None = "default",
        linker: Any = None,
    ) -> None:
        super().__init__(None, optimizer)
        section = vars(config.NanGuardMode)
        flags = {name.lower(): value for name, value in section.items() if isinstance(value, str | int)}
        given = {"nan": nan_is_error, "inf": inf_is_error, "big": big_is_error}
        self.name, self.warns = "NanGuardMode", str(flags.get("action")).lower() == "warn"
        self.nan_is_error, self.inf_is_error, self.big_is_error = (
            parse_truth(flags.get(f"{kind}_is_error", True)) if wanted is None else bool(wanted)
            for kind, wanted in given.items()
        )

    def engine(self, usual: Callable[[], Engine]) -> Engine:
        from symdl.inspecting.modes.nan_guard import GuardedFunction

        return GuardedFunction

"""From a graph to something to call."""

from typing import Any

from symdl.compile.function import Function, function
from symdl.errors import BadOptimization, BadThunkOutput, DebugModeError, UnusedInputError
from symdl.graph.shared_variables import SharedVariable
from symdl.lowering.computation import In, Out, Param
from symdl.lowering.modes import FAST_COMPILE, FAST_RUN, DebugMode, Mode, NanGuardMode, get_default_mode, get_mode

__all__ = [
    "FAST_COMPILE", "FAST_RUN", "BadOptimization", "BadThunkOutput", "DebugMode", "DebugModeError", "Function", "In",
    "Mode", "NanGuardMode", "Out", "Param", "SharedVariable", "UnusedInputError", "function", "get_default_mode",
    "get_mode",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name != "ProfileStats":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from symdl.inspecting.modes.profiling import ProfileStats  # which loads the code generator

    return ProfileStats

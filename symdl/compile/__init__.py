"""From a graph to something to call."""

from typing import TYPE_CHECKING

from symdl.compile.function import Function, function
from symdl.errors import BadOptimization, BadThunkOutput, DebugModeError, UnusedInputError
from symdl.graph.shared_variables import SharedVariable
from symdl.lowering.computation import In, Out, Param
from symdl.lowering.modes import FAST_COMPILE, FAST_RUN, Mode, get_default_mode, get_mode

if TYPE_CHECKING:  # symdl.wiring puts them here
    from symdl.inspecting.modes.checking import DebugMode, NanGuardMode
    from symdl.inspecting.modes.profiling import ProfileStats as ProfileStats

__all__ = [
    "FAST_COMPILE", "FAST_RUN", "BadOptimization", "BadThunkOutput", "DebugMode", "DebugModeError", "Function", "In",
    "Mode", "NanGuardMode", "Out", "Param", "SharedVariable", "UnusedInputError", "function", "get_default_mode",
    "get_mode",
]  # fmt: skip

"""Modes: how a function runs, and which rules it is optimized with."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from symdl.configuration import config, parse_mode
from symdl.errors import filter_traceback, user_error
from symdl.graph.storable import Storable
from symdl.rewrite.optimizer import Choice, Optimizer, check_choice, choices_of

if TYPE_CHECKING:
    from symdl.compile.wrapping import Engine

__all__ = ["FAST_COMPILE", "FAST_RUN", "Mode", "get_default_mode", "get_mode", "predefined_modes"]

_LINKERS = dict.fromkeys(("py", "vm", "vm_nogc"), "FAST_COMPILE") | dict.fromkeys(
    ("c", "c|py", "c|py_nogc", "c&py", "cvm", "cvm_nogc"), "FAST_RUN"
)
_OPTIMIZERS = (
    "default", "None", "unsafe", "merge", "stabilize", "fast_compile", "fast_run", "fast_run_stable",
    "o1", "o2", "o3", "o4",
)  # fmt: skip


class Mode(Storable):
    """Theano's Python linkers interpret, and its others compile. The optimizers None and 'merge' apply no rule."""

    _pinned: Optimizer | None = None

    @filter_traceback
    def __init__(self, linker: str | None = None, optimizer: str | None = "default") -> None:
        if linker is not None and linker not in _LINKERS:
            raise user_error(ValueError, f"the linker must be one of {', '.join(_LINKERS)}, not {linker!r}")
        if str(optimizer) not in _OPTIMIZERS:
            raise user_error(ValueError, f"the optimizer must be one of {', '.join(_OPTIMIZERS)}, not {optimizer!r}")
        self.linker, self.optimizer = linker, optimizer
        self.name = _LINKERS[linker or ("py" if str(config.mode) == "FAST_COMPILE" else "c")]
        self.choices: tuple[Choice, ...] = tuple(choices_of(optimizer))

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_pinned"}

    def pinned_to(self, optimizer: Optimizer) -> Self:
        """The same, whatever the flags and the users' rules become. A pickle of it keeps only symdl's own rules."""
        twin = copy.copy(self)
        twin.choices, twin._pinned = tuple((name, False) for name in optimizer.left_out), optimizer
        return twin

    def chosen_optimizer(self) -> Optimizer:
        return self._pinned or Optimizer.chosen(self.choices)

    def engine(self, usual: Callable[[], Engine]) -> Engine:
        """What makes its functions. Asking for the `usual` one may start the C compiler."""
        return usual()

    def __repr__(self) -> str:
        calls = (f".including({name!r})" if wanted else f".excluding({name!r})" for name, wanted in self.choices)
        return self.name + "".join(calls)

    def __str__(self) -> str:
        return self.name

    def _with(self, names: tuple[str, ...], is_wanted: bool) -> Self:
        for name in names:
            check_choice(name, is_wanted)
        twin = copy.copy(self)
        twin.choices += tuple((name, is_wanted) for name in names)
        return twin

    @filter_traceback
    def excluding(self, *names: str) -> Self:
        """This mode without some rules, groups of rules or passes."""
        return self._with(names, is_wanted=False)

    @filter_traceback
    def including(self, *names: str) -> Self:
        return self._with(names, is_wanted=True)

    def requiring(self, *tags: str) -> Self:
        """The same mode: symdl's rules have no tags."""
        return self


FAST_COMPILE, FAST_RUN = Mode("py", "fast_compile"), Mode("cvm", "fast_run")
predefined_modes = {"FAST_COMPILE": FAST_COMPILE, "FAST_RUN": FAST_RUN}
MODE_CLASSES: dict[str, type[Mode]] = {}  # by name, those that read the flags as they are made


@filter_traceback
def get_mode(orig_string: Any) -> Mode:
    """The mode with this name. None stands for `config.mode`."""
    try:
        mode = parse_mode(config.mode if orig_string is None else orig_string)
    except ValueError as error:
        raise user_error(ValueError, f"the mode cannot be {orig_string!r}: {error}") from None
    if isinstance(mode, Mode):
        return mode
    return MODE_CLASSES[mode]() if mode in MODE_CLASSES else predefined_modes.get(mode, FAST_RUN)


def get_default_mode() -> Mode:
    return get_mode(None)

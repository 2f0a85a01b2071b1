"""Which rules and passes a function is optimized with."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from symdl.analysis.checks import Check
from symdl.configuration import config
from symdl.errors import nearest, user_error, user_line
from symdl.graph import Variable
from symdl.graph.garbage import without_collections
from symdl.rewrite.engine import RULES, Firing, Rewriter, Rule, rules_in
from symdl.rewrite.last_rows import last_state_of_a_loop

Choice = tuple[str, bool]  # the name of a rule, a group or a pass, and whether it is wanted

REQUIRED_GROUPS = ("shapes", "composites")
PASSES = ("fusion", "loop_motion")
_ORDER = {"shapes": 1, "constants": 2, "stability": 3, "algebra": 4}  # after users' groups
_THEANO_NAMES = {"stabilize": "stability", "canonicalize": "algebra", "specialize": "algebra"}
_THEANO_ONLY = re.compile(
    r"(local_|scan|gpu|conv_|cudnn|inplace|blas|shape|fast_|merge|useless|uncanon|unsafe|remove_|o\d).*", re.IGNORECASE
)


def check_choice(name: str, is_wanted: bool) -> None:
    groups = {rule.name: rule.group for rule in RULES} | {rule.group: rule.group for rule in RULES}
    if not isinstance(name, str):
        raise user_error(TypeError, f"rules and groups go by their names, not by {name!r}")
    if groups.get(name) in REQUIRED_GROUPS and not is_wanted:
        raise user_error(ValueError, f"{name!r} cannot be excluded: no code can be generated without it")
    known = [*groups, *PASSES, *_THEANO_NAMES]
    if name not in known and not _THEANO_ONLY.fullmatch(name):
        message = f"there is no rule, group or pass named {name!r}; did you mean {nearest(name, known)!r}?"
        warnings.warn_explicit(message, UserWarning, *user_line()[:2], registry=_WARNED)


_WARNED: dict = {}


def choices_of(optimizer: Any) -> list[Choice]:
    """Two of Theano's optimizers apply no rule. The others differ only in how long they took."""
    groups = dict.fromkeys(rule.group for rule in RULES if rule.group not in REQUIRED_GROUPS)
    return [(group, False) for group in groups if str(optimizer).lower() in ("none", "merge")]


def _configured_choices() -> list[Choice]:
    flags = ((config.optimizer_excluding, False), (config.optimizer_including, True))
    choices = [(name, wanted) for text, wanted in flags for name in re.findall(r"[^:,\s]+", text)]
    for choice in choices:
        check_choice(*choice)
    return [*choices_of(config.optimizer), *choices]


class Optimized(NamedTuple):
    """`roots` keep their composites. `plain_roots`, and the `conditions` of the `checks`, are what a back end runs."""

    roots: Sequence[Variable]
    plain_roots: Sequence[Variable]
    checks: Sequence[Check]
    conditions: Sequence[Variable]
    firings: Sequence[Firing]


@dataclass(frozen=True)
class Optimizer:
    rules: tuple[Rule, ...]
    passes: tuple[str, ...]

    @staticmethod
    def chosen(choices: Iterable[Choice] = ()) -> Optimizer:
        """The defaults, changed by the flags and then by `choices`. The last word on a rule or its group counts."""
        said = {
            _THEANO_NAMES.get(name, name): (n, is_wanted)
            for n, (name, is_wanted) in enumerate([*_configured_choices(), *choices])
        }

        def is_chosen(default: bool, *names: str) -> bool:
            return max((said[name] for name in names if name in said), default=(0, default))[1]

        rules = [r for r in RULES if r.group != "composites" and is_chosen(r.is_default, r.name, r.group)]
        rules.sort(key=lambda rule: _ORDER.get(rule.group, 0))
        return Optimizer(tuple(rules), tuple(name for name in PASSES if is_chosen(True, name)))

    @property
    def left_out(self) -> list[str]:
        """The names of those of symdl's own rules and passes that it does not use."""
        used = {*(rule.name for rule in self.rules), *self.passes}
        known = [*(rule.name for rule in RULES if rule.is_builtin and rule.group != "composites"), *PASSES]
        return [name for name in known if name not in used]

    @property
    def stabilizing(self) -> list[Rule]:
        """Those that a result may depend on. Through `y[-1]` as it is written, it may run out of memory."""
        return [rule for rule in self.rules if rule.group == "stability" or rule.change is last_state_of_a_loop]

    @property
    def has_custom_rules(self) -> bool:
        return not all(rule.is_builtin for rule in self.rules)

    @without_collections()
    def __call__(
        self, checks: Sequence[Check], roots: Sequence[Variable], given: Mapping[Variable, Variable] = {}
    ) -> Optimized:
        """`given` are replacements for some constants."""
        simplifier, speller = Rewriter(self.rules), Rewriter(rules_in(*REQUIRED_GROUPS))
        simplifier.done.update(given)
        checks, conditions, simple = simplifier.scope(checks, [check.condition for check in checks], roots)
        checks, conditions, plain = speller.scope(checks, conditions, simple)
        return Optimized(simple, plain, checks, conditions, simplifier.log + speller.log)

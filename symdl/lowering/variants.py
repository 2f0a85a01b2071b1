"""Which extents a compiled routine takes for granted. Changing arguments need at most three routines."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from symdl.codegen.ir.expr import UNKNOWN_EXTENT
from symdl.graph import Variable
from symdl.graph.shared_variables import SharedVariable

Shapes = Sequence[tuple[int, ...]]
Strides = tuple[tuple[int, tuple[int, ...]], ...]  # positions of arguments, with their strides in elements


@dataclass(frozen=True)
class Variant:
    """`shapes` has one entry for each input and shared variable. An extent of ~n is the run-time symbol n.

    `hints` are typical values of the symbols. With `guesses`, the routine supposes that slices
    are in range, and declines the call where they are not. Arguments without `strides` are row-major.
    """

    shapes: tuple[tuple[int, ...], ...]
    hints: tuple[int, ...] = ()
    guesses: bool = True
    strides: Strides = ()
    is_draft: bool = False  # whether it stands in, with the same results, for a routine that is slow to compile
    reads_coefficients: bool = True  # or else they are numbers in its source

    def extents(self, shapes: Shapes) -> list[int] | None:
        """The values of the symbols, or None if the routine does not take these shapes."""
        symbols: dict[int, int] = {}
        pairs = (pair for own, given in zip(self.shapes, shapes) for pair in zip(own, given))
        fits = all(n == (own if own >= 0 else symbols.setdefault(own, n)) for own, n in pairs)
        return list(symbols.values()) if fits else None


def why_not(variant: Variant, subjects: Sequence[str], shapes: Shapes) -> str:
    """Why a routine has declined a call. `subjects` name the inputs and shared variables."""
    for end, (subject, own, given) in enumerate(zip(subjects, variant.shapes, shapes), 1):
        if variant.extents(shapes[:end]) is None:
            taken = ", ".join(str(n) if n >= 0 else f"n{~n}" for n in own) + ("," if len(own) == 1 else "")
            return f"{subject} has shape {given}, and the last routine takes ({taken})"
    if variant.strides:
        return f"{subjects[variant.strides[0][0]]} has other strides than in the first call, or a slice was clipped"
    return "a slice reached beyond its axis, and the last routine supposes that none does"


def _hint(*extents: int) -> int:
    """A power of two, so that similar calls share a cache entry, and large enough to be worth vectors."""
    return 1 << (max(*extents, 2) - 1).bit_length()


def generic(
    leaves: Sequence[Variable], *seen: Shapes, fixed: Mapping[Variable, tuple[int, ...]] | None = None
) -> Variant:
    hints: list[int] = []
    shapes = []
    for k, leaf in enumerate(leaves):
        if fixed and leaf in fixed:
            shapes.append(fixed[leaf])
            continue
        shape = []
        for axis, n in enumerate(leaf.type.shape):
            shape.append(~len(hints) if n is None else n)
            if n is None:
                hints.append(_hint(*[earlier[k][axis] for earlier in seen] or [UNKNOWN_EXTENT]))
        shapes.append(tuple(shape))
    return Variant(tuple(shapes), tuple(hints), guesses=False)


def next_variant(earlier: Sequence[Variant], leaves: Sequence[Variable], shapes: Shapes) -> Variant:
    """First all extents are constants; then those that changed are symbols; then all are.

    The third spares shared variables that have kept their shapes, so a fourth comes if one of those changes.
    """
    if not earlier:
        return Variant(tuple(shapes))
    first = earlier[0]
    if len(earlier) > 1:
        histories = zip(leaves, shapes, *(variant.shapes for variant in earlier))
        steady: dict[Variable, tuple[int, ...]] = {
            x: now for x, now, *before in histories if isinstance(x, SharedVariable) and set(before) == {now}
        }
        return generic(leaves, first.shapes, shapes, fixed=steady if len(earlier) == 2 else {})
    changes: dict[tuple[int, int], int] = {}  # extents that changed alike are taken to be one
    loosened = tuple(
        tuple(old if old == new else ~changes.setdefault((old, new), len(changes)) for old, new in zip(*pair))
        for pair in zip(first.shapes, shapes)
    )
    return Variant(loosened, tuple(_hint(*change) for change in changes), guesses=bool(changes))

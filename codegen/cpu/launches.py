"""Prints the calls of kernels: one by one, or from a table if they are so many that the C compiler would labour."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

OPERAND = "operands"


class Launch(NamedTuple):
    """Each of the `words` is a C expression and a number to add, or OPERAND and a position.

    Without `chunks` it runs on the caller's thread.
    """

    kernel: str
    words: Sequence[tuple[str, int]]
    chunks: str | None


def _word(base: str, n: int) -> str:
    if base == OPERAND:
        return f"(i64)operands[{n}]"
    return f"{base} + {n}" if n else base


def _written_out(launch: Launch) -> str:
    args = f"(i64[]){{{', '.join(_word(*word) for word in launch.words) or 0}}}"
    if launch.chunks is None:
        return f"{{ {launch.kernel}({args}, 0); }}"
    return f"{{ host->parallel({launch.kernel}, {args}, {launch.chunks}); }}"


def launching(launches: Sequence[Launch], most_written_out: int) -> list[str]:
    if len(launches) <= most_written_out:
        return list(map(_written_out, launches))
    bases: dict[str, int] = {}
    rows = []
    for _, words, chunks in launches:
        pairs = (f"{-1 if base == OPERAND else bases.setdefault(base, len(bases))}, {n}" for base, n in words)
        rows.append(", ".join([str(bases.setdefault(chunks or "1", len(bases))), str(len(words)), *pairs]) + ",")
    return [
        "{",
        f"  static Kernel *const kernels[] = {{{', '.join(launch.kernel for launch in launches)}}};",
        "  static const i64 table[] = { /* which base is the chunks, how many words, and each one's base and offset */",
        *(f"    {row}" for row in rows),
        "  };",
        f"  i64 bases[] = {{{', '.join(bases)}}}, args[{1 + max(len(launch.words) for launch in launches)}];",
        "  const i64 *row = table;",
        f"  for (int n = 0; n < {len(launches)}; n++, row += 2 + 2 * row[1]) {{",
        "    for (int word = 0; word < row[1]; word++) {",
        "      i64 base = row[2 + 2 * word], number = row[3 + 2 * word];",
        "      args[word] = base < 0 ? (i64)operands[number] : bases[base] + number;",
        "    }",
        "    if (bases[row[0]] == 1) kernels[n](args, 0); else host->parallel(kernels[n], args, bases[row[0]]);",
        "  }",
        "}",
    ]

"""Prints the calls of kernels: one by one, or from a table if they are so many that the C compiler would labour."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

_MOST_WRITTEN_OUT = 300


class Launch(NamedTuple):
    """Each of the `words` is a C expression and a number to add. Without `chunks` it runs on the caller's thread."""

    kernel: str
    words: Sequence[tuple[str, int]]
    chunks: str | None


def _written_out(launch: Launch) -> str:
    args = f"(i64[]){{{', '.join(f'{base} + {n}' if n else base for base, n in launch.words) or 0}}}"
    if launch.chunks is None:
        return f"{{ {launch.kernel}({args}, 0); }}"
    return f"{{ host->parallel({launch.kernel}, {args}, {launch.chunks}); }}"


def launching(launches: Sequence[Launch]) -> list[str]:
    if len(launches) <= _MOST_WRITTEN_OUT:
        return list(map(_written_out, launches))
    bases: dict[str, int] = {}
    rows = []
    for _, words, chunks in launches:
        pairs = (f"{bases.setdefault(base, len(bases))}, {n}" for base, n in words)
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
        "    for (int word = 0; word < row[1]; word++) args[word] = bases[row[2 + 2 * word]] + row[3 + 2 * word];",
        "    if (bases[row[0]] == 1) kernels[n](args, 0); else host->parallel(kernels[n], args, bases[row[0]]);",
        "  }",
        "}",
    ]

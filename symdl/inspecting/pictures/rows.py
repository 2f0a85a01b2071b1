"""Which boxes of a diagram go side by side. Graphviz orders and places them, and routes the edges."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from symdl.inspecting.notation.listing import Statement


def natural_ranks(boxes: Sequence[Statement]) -> dict[Statement, int]:
    """About as Graphviz would have them: each box just above its first reader, or else just below its operands."""
    rank: dict[Statement, int] = {}
    for x in boxes:
        rank[x] = 1 + max((rank.get(source, 0) for source in x.reads), default=0)
    first_read: dict[Statement, int] = {}
    for x in reversed(boxes):
        rank[x] = first_read.get(x, rank[x] + 1) - 1
        first_read |= {source: min(first_read.get(source, rank[x]), rank[x]) for source in x.reads}
    return rank


def _ordered(frames: Mapping[Statement, Sequence[Hashable]]) -> list[Statement]:
    """Headers and operands first, and as far as that allows each frame in one piece, just after its leaves."""
    import networkx

    rank = natural_ranks(list(frames))
    ends: dict[Hashable, tuple[int, float]] = {}
    for n, (x, around) in enumerate(frames.items()):
        ends |= {part: max(ends.get(part, (0, 0)), (rank[x], n)) for part in (*around, x)}
    outermost = {x: (*around, x)[0] for x, around in frames.items()}
    for x, part in outermost.items():
        for other in {outermost[source] for source in x.reads} - {part}:
            ends[part] = max(ends[part], (ends[other][0] + 1, ends[part][1]))
    keys = {x: [ends[part] for part in (*around, x)] for x, around in frames.items()}
    graph = networkx.DiGraph((source, x) for x in frames for source in x.reads)
    graph.add_nodes_from(frames)
    graph.add_edges_from(
        (part, x) for x, around in frames.items() for part in around if part in frames and part is not x
    )
    for x in reversed(list(frames)):
        if not frames[x] and (x.kind == "state" or not x.reads) and graph[x]:
            first, place = min(keys[reader] for reader in graph[x])[0]
            keys[x] = [(first, place - 0.25)]
    return list(networkx.lexicographical_topological_sort(graph, keys.__getitem__))


def narrow_rows(
    frames: Mapping[Statement, Sequence[Hashable]], widths: Mapping[Statement, int], room: int
) -> list[list[Statement]]:
    """Rows for a tall pane, each with its widest box last. `frames` gives those around a box, the outermost first."""
    rows: list[list[Statement]] = []
    for x in _ordered(frames):
        row = rows[-1] if rows else []
        fits = sum(widths[y] for y in (*row, x)) <= room
        is_in_same_frame = row and not row[0].body and frames[row[0]] == frames[x]
        if fits and is_in_same_frame and not any(source in row for source in x.reads):
            row.append(x)
        else:
            rows.append([x])
    return [sorted(row, key=widths.__getitem__) for row in rows]

"""Statements as a Graphviz graph: a box for each, and a group for each loop, branch and kernel."""

from __future__ import annotations

import html
import itertools
import textwrap
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from symdl.errors import user_error
from symdl.graph import primitives as P
from symdl.inspecting.notation.listing import INPUTS, Statement, walk
from symdl.inspecting.notation.terms import printable, shortened
from symdl.inspecting.pictures.rows import narrow_rows, natural_ranks

if TYPE_CHECKING:
    import pygraphviz

MOST_STATEMENTS = 5000
LEAVES = (*INPUTS, "constant")

# The fill and the border of each family of statements, by Theano's name for it.
COLOURS = {
    "Input": ("#dff5e5", "#6dba85"),
    "Shared": ("#d9f3f5", "#5cb4bd"),
    "Constant": ("#eef0f3", "#b4bcc8"),
    "Output": ("#fde4ec", "#de8aa6"),
    "Elemwise": ("#ffffff", "#aab4c4"),
    "Dot": ("#d8e6ff", "#6f9bea"),
    "Sum": ("#fff0cc", "#dcae45"),
    "Subtensor": ("#f1f4e4", "#a9b574"),
    "Alloc": ("#f1f4e4", "#a9b574"),
    "Shape": ("#eef0f3", "#b4bcc8"),
    "Scan": ("#eadfff", "#a483e6"),
    "IfElse": ("#eadfff", "#a483e6"),
}
_FAMILY_OF_KIND = {
    "input": "Input", "shared": "Shared", "constant": "Constant", "update": "Output", "return": "Output",
    "if": "IfElse", "else": "IfElse", "result": "IfElse",
}  # fmt: skip
_FAMILY_OF_OP: dict[Any, str] = {
    P.Contract | P.Correlate: "Dot",
    P.Reduce | P.Accumulate | P.SumTo | P.Composite: "Sum",
    P.Broadcast | P.Iota: "Alloc",
    P.View | P.Scatter | P.Concat: "Subtensor",
}
_COLUMNS = 26  # of a box
_COLUMNS_OF_A_ROW = 54
_LONG_EDGE = 8  # in ranks
_MOST_CROSSED_RANKS = 300  # by all long edges together


def _escaped(text: str) -> str:
    """For an HTML-like label, in which Graphviz still expands escapes such as \\N."""
    return html.escape(printable(text)).replace("\\", "\\\\")


def _rows(text: str, columns: int) -> list[str]:
    return [_escaped(row) for row in textwrap.wrap(text, columns, break_long_words=False, break_on_hyphens=False)]


def family(statement: Statement) -> str:
    if statement.kind != "operation":
        return _FAMILY_OF_KIND.get(statement.kind, "Scan")
    if statement.type == "int64[]":
        return "Shape"
    ops = (x.op for x in statement.defines)
    return next((name for op in ops for kinds, name in _FAMILY_OF_OP.items() if isinstance(op, kinds)), "Elemwise")


def heading(statement: Statement) -> str:
    return statement.name if statement.kind in INPUTS else statement.line(with_type=False)


@dataclass(frozen=True)
class Style:
    longest: int = 70  # characters of a heading
    is_numbered: bool = False
    is_filled: bool = True
    types_the_named: bool = True
    colours: Mapping[str, str] = field(default_factory=dict)  # by operation or family


@dataclass(frozen=True, eq=False)
class Group:
    """A frame for some statements. If they lie in several loops, there is one in each."""

    label: str


class Diagram:
    """Each box has the id `prefix` + its statement's number, and each edge those of its ends with a hyphen between."""

    def __init__(self, statements: Sequence[Statement], prefix: str = "n") -> None:
        self.ids = {statement: f"{prefix}{n}" for n, statement in enumerate(walk(statements))}
        self.frames: dict[Group | Statement, list[str]] = defaultdict(list)  # their ids, once it is drawn
        self.edges = [(source, statement) for statement in self.ids for source in statement.reads]
        self.groups: Mapping[Statement, Group] = {}
        self.rows: list[list[Statement]] = []  # or else Graphviz chooses them
        joined = {end for edge in self.edges for end in edge}
        self.boxes = [x for x in self.ids if x in joined or not x.body]  # a header may be only the label of its frame

    def refuse_if_large(self, caller: str, advice: str) -> None:
        if len(self.ids) > MOST_STATEMENTS:
            message = f"{caller} lays out at most {MOST_STATEMENTS:,} statements, and this graph has {len(self.ids):,}"
            raise user_error(ValueError, f"{message}; {advice}")

    def without_long_edges(self) -> Diagram:
        """Layout costs time for each rank that an edge crosses, and many long edges cannot be followed anyway.

        The text of a box still names its operands.
        """
        rank = {x: n for n, row in enumerate(self.rows) for x in row} or natural_ranks(self.boxes)
        spans = {(source, reader): rank[reader] - rank[source] for source, reader in self.edges}
        if sum(span for span in spans.values() if span > _LONG_EDGE) > _MOST_CROSSED_RANKS:
            self.edges = [edge for edge in self.edges if spans[edge] <= _LONG_EDGE]
        return self

    def as_column(self, groups: Mapping[Statement, Group]) -> Diagram:
        """Makes it narrow. Only the first edge from an input, a weight or an extent is drawn, and any short ones."""
        self.groups = groups
        frames: dict[Statement, list[Hashable]] = {}
        for x in self.boxes:
            frames[x] = [*x.headers, x] if x.body else [*x.headers]
            if x in groups:
                frames[x].append((x.headers, groups[x]))
        widths = {x: max(min(len(heading(x)), _COLUMNS), len(x.type) * 4 // 5) + 4 for x in self.boxes}
        self.rows = narrow_rows(frames, widths, _COLUMNS_OF_A_ROW)
        rank = {x: n for n, row in enumerate(self.rows) for x in row}
        reach = {x: len(self.rows) for x in self.boxes}
        for source, reader in self.edges:
            if (source.kind in LEAVES and family(reader) != "Shape") or family(source) == "Shape":
                reach[source] = min(reach[source], max(rank[reader], rank[source] + 2))
        self.edges = [
            (source, reader)
            for source, reader in self.edges
            if rank[reader] <= (rank[source] + _LONG_EDGE if family(reader) == "Shape" else reach[source])
        ]
        return self.without_long_edges()

    def _box(self, statement: Statement, number: int, style: Style) -> dict[str, str]:
        text = shortened(heading(statement), style.longest)
        rows = _rows(f"#{number} {text}" if style.is_numbered else text, _COLUMNS)
        if statement.type and (style.types_the_named or not statement.is_named):
            small = '<font point-size="10" color="#5b677c">{}</font>'
            rows += map(small.format, _rows(statement.type, 2 * _COLUMNS))
        cells = "".join(f"<tr><td>{row}</td></tr>" for row in rows)
        label = f'<<table border="0" cellspacing="0" cellpadding="1">{cells}</table>>'
        fill, border = COLOURS[family(statement)]
        if chosen := style.colours.get(statement.operation) or style.colours.get(family(statement)):
            fill = border = chosen
        colours = {"fillcolor": fill if style.is_filled else "white", "color": border}
        return {"id": self.ids[statement], "label": label, **colours}

    def _frame(self, parent: Any, owner: Group | Statement, identity: str, label: str) -> Any:
        self.frames[owner].append(identity)
        if isinstance(owner, Group):
            looks = {"class": "kernel", "fillcolor": "#e9eef7", "color": "#bcc8dc"}
        else:
            looks = {"class": "loop", "fillcolor": "#f7f3ff", "color": COLOURS["Scan"][1]}
        text = "".join(f'{row}<br align="left"/>' for line in label.splitlines() for row in _rows(line, 2 * _COLUMNS))
        frame = parent.add_subgraph(name=f"cluster_{identity}")
        frame.graph_attr.update(looks, style="rounded,filled", id=identity, label=f"<{text}>" if text else "")
        return frame

    def graph(self, style: Style | None = None) -> pygraphviz.AGraph:
        """Users' text is only ever in labels."""
        try:
            import pygraphviz
        except ImportError as error:
            advice = 'Install Graphviz with its headers, and run pip install ".[draw]" in symdl\'s checkout.'
            raise user_error(ImportError, f"drawing needs pygraphviz: {error}.\n  {advice}") from None

        font = {"fontname": "monospace", "fontcolor": "#1c2433"}
        graph = pygraphviz.AGraph(name="symdl", directed=True, strict=False)
        graph.graph_attr.update(font, fontsize=11, labeljust="l", newrank="true", nodesep=0.2, ranksep=0.3, pad=0.15)
        graph.graph_attr.update(nslimit=4, nslimit1=4, mclimit=0.5)  # near enough to the best, in a bounded time
        graph.node_attr.update(font, fontsize=12.5, shape="box", style="rounded,filled", margin="0.1,0.04", height=0.3)
        graph.edge_attr.update(color="#97a3b6", arrowsize=0.6)
        frames: dict[Any, Any] = {(): graph}  # by their headers
        boxes = set(self.boxes)
        for number, (statement, identity) in enumerate(self.ids.items()):
            scope = statement.headers
            frame = frames[scope]
            if statement.body:
                own, label = (f"{identity}f", "") if statement in boxes else (identity, heading(statement))
                frame = frames[*scope, statement] = self._frame(frame, statement, own, label)
            elif group := self.groups.get(statement):
                if (scope, group) not in frames:
                    frames[scope, group] = self._frame(frame, group, f"{identity}k", group.label)
                frame = frames[scope, group]
            if statement in boxes:
                graph.add_node(identity, **self._box(statement, number, style or Style()))
                frame.add_node(identity)
        for edge in self.edges:
            ends = [self.ids[end] for end in edge]
            graph.add_edge(*ends, id="-".join(ends))
        drawn = set(self.edges)
        for above, below in itertools.pairwise(self.rows):
            for edge in itertools.product(above, below):
                is_spine = edge == (above[-1], below[-1])  # kept straight, or the column would drift sideways
                if is_spine or edge not in drawn:
                    graph.add_edge(*(self.ids[end] for end in edge), style="invis", weight=12 if is_spine else 1)
        for header in (x for x in self.boxes if x.body and not self.rows):  # or it may be drawn below its body
            for x in header.body:
                if x in boxes and all(source.headers != x.headers for source in x.reads):
                    graph.add_edge(self.ids[header], self.ids[x], style="invis")
        states = {x.name: x for x in self.boxes if x.kind == "state"}
        for x in self.boxes:
            if x.kind == "next" and x.name in states:
                graph.add_edge(self.ids[states[x.name]], self.ids[x], dir="back", style="dashed")
        return graph


def rendered(graph: pygraphviz.AGraph, format: str) -> bytes:
    graph.layout("dot")  # `draw` would do it, but with a warning about any large graph
    return graph.draw(format=format)


def svg_element(graph: pygraphviz.AGraph) -> str:
    """Without the prologue of a file, to be put in a page."""
    document = rendered(graph, "svg").decode()
    return document[document.index("<svg") :]

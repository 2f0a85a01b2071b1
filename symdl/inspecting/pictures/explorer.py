"""`explain`: one page that shows what the compiler made of a function. The page's own files are in `page/`."""

from __future__ import annotations

import base64
import functools
import html
import json
import linecache
import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from importlib import resources
from string import Template
from typing import Any

from symdl.compile.base import Function
from symdl.compile.interpreted import InterpretedFunction
from symdl.errors import Origin, filter_traceback, user_error
from symdl.graph import Variable
from symdl.inspecting.kernels import BufferReport, KernelReport, is_work, kernels_of
from symdl.inspecting.modes.profiling import duration, size
from symdl.inspecting.notation.differences import difference
from symdl.inspecting.notation.listing import Statement, listing
from symdl.inspecting.notation.terms import plain_name, printable
from symdl.inspecting.pictures.diagram import LEAVES, Diagram, Group, heading, svg_element
from symdl.inspecting.pictures.drawing import check_path, write
from symdl.inspecting.roots import split_roots
from symdl.rewrite.engine import Firing, Rule

_DEVICES = {"C": "cpu", "CUDA": "cuda"}  # the page shows the kernels in each language
_WHY_OUTSIDE_LOOP = {"C": "moved out of the loop", "CUDA": "one launch for all iterations"}
_MOST_NODES = 30_000  # with more it is not worth the time to count its statements
_MINOR_GROUPS = ("shapes", "constants")
_LATER_GROUPS = {"algebra": 1, "composites": 2}  # than stability and the user's own
_ADVICE = "debugprint has no limit, and a loop that is written with scan is drawn only once"


def _highlighter(language: str) -> Callable[[str], str]:
    """From code to markup in which all of it is escaped. It works by lines, as kernels have most in common."""
    from pygments import highlight
    from pygments.formatters import HtmlFormatter
    from pygments.lexers import get_lexer_by_name

    lexer, formatter = get_lexer_by_name(language), HtmlFormatter(nowrap=True)
    highlighted = functools.cache(lambda line: highlight(line, lexer, formatter).rstrip("\n"))
    return lambda code: "\n".join(map(highlighted, code.split("\n")))


def _packed(markup: str) -> str:
    """Highlighted code would be nine tenths of a large page. The browser unpacks a kernel when it is shown."""
    return base64.b64encode(zlib.compress(markup.encode())).decode()


class _Lines:
    """The user's lines that the page refers to, in the order of their files. Folders are not shown."""

    def __init__(self, origins: Iterable[Origin]) -> None:
        self.numbers = {place: n for n, place in enumerate(sorted({(x.file, x.line) for x in origins}))}

    def __getitem__(self, origin: Origin) -> int:
        return self.numbers[origin.file, origin.line]

    def of(self, origins: Iterable[Origin]) -> list[int]:
        return list(dict.fromkeys(self[origin] for origin in origins))

    def data(self) -> list[dict[str, Any]]:
        files = {file: n for n, (file, _) in enumerate(self.numbers)}
        highlighted = _highlighter("python")
        return [
            {
                "file": printable(os.path.basename(file)),
                "source": files[file],
                "number": number,
                "markup": highlighted(printable(linecache.getline(file, number).rstrip().expandtabs(4))),
            }
            for file, number in self.numbers
        ]


def _origins(statement: Statement) -> list[Origin]:
    """A leaf that is written inside an expression was made elsewhere."""
    return [x.origin for x in (*statement.defines, *(x for x in statement.folded if x.op))]


def _is_gradient(statement: Statement) -> bool:
    """Whether it, or the loop or branch just around it, comes from `grad`."""
    return any(origin.gradient_of for x in (statement, *statement.headers[-1:]) for origin in _origins(x)[:1])


def _kernels_by_statement(diagram: Diagram, kernels: Sequence[KernelReport]) -> dict[Statement, list[KernelReport]]:
    """First the kernel that computes the statement's value, and then any that compute it again, or parts of it."""
    computing: dict[Variable, list[KernelReport]] = defaultdict(list)
    for kernel in kernels:
        for node in kernel.nodes:
            computing[node].append(kernel)
    found = {}
    for x in diagram.boxes:
        if x.kind not in (*LEAVES, "row") and not x.body:
            nodes = [*x.defines[::-1], *x.folded]
            nodes = list(filter(is_work, nodes)) or nodes  # a view of a result is in each kernel that reads it
            found[x] = list(dict.fromkeys(kernel for node in nodes for kernel in computing.get(node, ())))
    return found


def _figures(kernel: KernelReport) -> list[tuple[str, str]]:
    if not kernel.timing or not kernel.timing.seconds:
        return []
    runs, seconds, flops, traffic = kernel.timing
    figures = [(duration(seconds / runs), f"each of {runs:,} {'runs' if runs > 1 else 'run'}")]
    for amount, unit in [(flops, "GFLOP/s"), (traffic, "GB/s")]:
        if amount:
            figures.append((f"{amount / seconds / 1e9:.3g}", unit))
    return figures


def _label(kernel: KernelReport, drawn_depth: int, language: str) -> str:
    title = " · ".join([kernel.name, *(value for value, _ in _figures(kernel)[:1])])
    return f"{title}\n{_WHY_OUTSIDE_LOOP[language]}" if kernel.depth < drawn_depth else title


def _rules(firings: Sequence[Firing], lines: _Lines) -> list[dict[str, Any]]:
    by_rule: dict[Rule, list[dict[str, Any]]] = defaultdict(list)
    for x in firings:
        by_rule[x.rule].append(difference(x.before, x.after)._asdict() | {"line": lines[x.before.origin]})
    return [
        {
            "name": printable(rule.name),
            "group": printable(rule.group),
            "reason": printable(" ".join(rule.reason.split())),
            "minor": rule.group in _MINOR_GROUPS,
            "firings": found,
        }
        for rule, found in sorted(by_rule.items(), key=lambda item: _LATER_GROUPS.get(item[0].group, 0))
    ]


class _Report:
    def __init__(self, function: Function, arguments: Sequence[Any]) -> None:
        engine, variant, _ = function._variant_for(arguments, {})
        computation = engine.computation
        if len(computation.nodes) > _MOST_NODES:
            message = f"explain takes at most {_MOST_NODES:,} variables, and this graph has {len(computation.nodes):,}"
            raise user_error(ValueError, f"{message}; {_ADVICE}")
        shapes = {x: [n if n >= 0 else None for n in shape] for x, shape in zip(computation.leaves, variant.shapes)}

        def diagram(name: str, roots: Sequence[Variable]) -> Diagram:
            made = Diagram(listing(computation.leaves, *split_roots(function, roots), shapes), name)
            made.refuse_if_large("explain", _ADVICE)
            return made

        self.written = diagram("written", computation.runnable)
        self.optimized = diagram("optimized", computation.optimized.plain_roots)
        self.firings = computation.optimized.firings
        self.language = engine._target.language
        self.own = kernels_of(function, *arguments)
        self.languages = dict.fromkeys(self.own, self.language)
        for language, device in _DEVICES.items():
            if language != self.language:
                self.languages |= dict.fromkeys(kernels_of(function, *arguments, device=device), language)
        self.numbers = {kernel: n for n, kernel in enumerate(self.languages)}
        self.kernels = _kernels_by_statement(self.optimized, self.own)
        self.names: dict[Variable | None, str] = {
            node: x.name for x in self.optimized.boxes for node in x.defines or x.folded[:1]
        }
        self.is_interpreted = isinstance(engine, InterpretedFunction)
        depths = {kernels[0]: x.depth for x, kernels in self.kernels.items() if kernels and x.depth}
        self.groups = {k: Group(_label(k, depths.get(k, 0), self.language)) for k in self.own}
        origins = [origin for x in (*self.written.ids, *self.optimized.ids) for origin in _origins(x)]
        origins += [origin for kernel in self.own for origin in kernel.lines]
        self.lines = _Lines([*origins, *(x.before.origin for x in self.firings)])

    def pictures(self) -> dict[str, str]:
        groups = {x: self.groups[kernels[0]] for x, kernels in self.kernels.items() if kernels}
        return {
            "written": svg_element(self.written.as_column({}).graph()),
            "optimized": svg_element(self.optimized.as_column(groups).graph()),
        }

    def _boxes(self) -> dict[str, Any]:
        return {
            identity: {
                "text": heading(x),
                "type": x.type,
                "computed": x.kind not in LEAVES,
                "lines": self.lines.of(_origins(x)),
                "gradient": _is_gradient(x),
                "operands": [diagram.ids[source] for source in x.reads],
                "kernels": [self.numbers[kernel] for kernel in self.kernels.get(x, ())],
            }
            for diagram in (self.written, self.optimized)
            for x, identity in diagram.ids.items()
        }

    def _twins(self) -> dict[KernelReport, list[int]]:
        """The other target's kernels that share work with each. A view counts only if there is nothing else."""
        others: dict[Variable, list[int]] = defaultdict(list)
        for kernel, n in self.numbers.items():
            if self.languages[kernel] != self.language:
                for node in kernel.nodes:
                    others[node].append(n)
        work = {kernel: list(filter(is_work, kernel.nodes)) or kernel.nodes for kernel in self.own}
        return {kernel: sorted({n for x in nodes for n in others.get(x, ())}) for kernel, nodes in work.items()}

    def _buffer(self, buffer: BufferReport) -> list[str]:
        name = self.names.get(buffer.holder) or f"({printable(plain_name(buffer.name or 'unnamed'))})"
        amount = "" if buffer.nbytes is None else size(buffer.nbytes)
        return ["writes" if buffer.is_written else "reads", name, buffer.role, buffer.type, amount]

    def _own_facts(self, kernel: KernelReport, twins: list[int]) -> dict[str, Any]:
        runs, seconds = kernel.timing[:2] if kernel.timing else (0, 0)
        return {
            "lines": self.lines.of(kernel.lines),
            "gradients": self.lines.of(x for x in kernel.lines if x.gradient_of),
            "groups": self.optimized.frames[self.groups[kernel]],
            "twins": twins,
            "buffers": [self._buffer(x) for x in sorted(kernel.buffers, key=lambda x: x.is_written)],
            "seconds": seconds,
            "runs": runs,
            "shares": [(self.lines[origin], share) for origin, share in kernel.shares.items()],
            "figures": _figures(kernel),
        }

    def data(self) -> dict[str, Any]:
        """After `pictures`, which settles the frames."""
        highlighters = {language: _highlighter(language) for language in _DEVICES}
        sources: dict[tuple[str, str], int] = {}  # layers that are alike have the same code
        twins = self._twins()
        kernels = [
            {
                "name": kernel.name,
                "summary": printable(kernel.summary),
                "language": language,
                "python": not kernel.source,
                "source": sources.setdefault((language, kernel.source), len(sources)),
                **(self._own_facts(kernel, twins[kernel]) if kernel in twins else {}),
            }
            for kernel, language in self.languages.items()
        ]
        headers = [(diagram, x) for diagram in (self.written, self.optimized) for x in diagram.ids if x.body]
        return {
            "language": self.language,
            "interpreted": self.is_interpreted,
            "boxes": self._boxes(),
            "loops": {diagram.frames[x][0]: diagram.ids[x] for diagram, x in headers},
            "kernels": kernels,
            "sources": [_packed(highlighters[language](source)) for language, source in sources],
            "rules": _rules(self.firings, self.lines),
            "lines": self.lines.data(),
        }


def _asset(name: str) -> str:
    return (resources.files("symdl.inspecting.pictures.page") / name).read_text(encoding="utf-8")


@filter_traceback
def explain(function: Function, path: str | os.PathLike[str], *example_arguments: Any) -> None:
    """Writes a page with the graph as written and as optimized, the rewrites, and the kernels.

    It shows the routine for the example arguments, or else the newest, or else one for any extents. Nothing is run.
    """
    if not isinstance(function, Function):
        raise user_error(TypeError, f"explain takes what symdl.function returns, not a {type(function).__name__}")
    check_path(path)
    report = _Report(function, example_arguments)
    inputs = ", ".join(plain_name(x.name or "_") for x in function.computation.inputs)
    page = Template(_asset("page.html")).substitute(
        report.pictures(),
        title=html.escape(printable(f"{plain_name(function.name or 'function')}({inputs})")),
        data=json.dumps(report.data(), separators=(",", ":")).replace("<", "\\u003c"),  # so no text ends the script
        style=_asset("page.css"),
        script=_asset("viewer.js") + _asset("page.js"),
    )
    write(path, page.encode())

"""Shows graphs as pictures."""

from __future__ import annotations

import numbers
import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from symdl.compile.base import Function
from symdl.configuration import config
from symdl.errors import filter_traceback, user_error
from symdl.inspecting.notation.listing import Notation, listing_of
from symdl.inspecting.notation.terms import Weight
from symdl.inspecting.pictures.diagram import Diagram, Style, rendered, svg_element

_FORMATS = ("png", "svg", "dot", "pdf")
_MOST_IN_A_NOTEBOOK = 300  # statements
_MOST_NODES_IN_A_NOTEBOOK = 5000  # with more it is not worth the time to count its statements
_MOST_INCHES = 90  # of a bitmap's side, which keeps it within what Cairo and viewers take


class _Unfolded(Notation):
    heaviest = heaviest_repeated = Weight.NOTHING


@filter_traceback
def pydotprint(
    fct: Any,
    outfile: str | os.PathLike[str] | None = None,
    compact: bool = True,
    format: str | None = None,
    with_ids: bool = False,
    high_contrast: bool = True,
    cond_highlight: Any = None,
    colorCodes: Mapping[str, str] | None = None,
    max_label_size: int = 70,
    scan_graphs: bool = False,
    var_with_name_simple: bool = False,
    print_output_file: bool = True,
    return_image: bool = False,
) -> bytes | None:
    """Draws variables as they were written, or a function as it was optimized.

    `format` is by default that of the file's suffix, or else PNG. `cond_highlight` and `scan_graphs` have nothing to
    add: branches and loops are always drawn in place, each in a frame.
    """
    outfile = f"symdl.pydotprint.{config.device}" if outfile is None else outfile
    check_path(outfile)
    suffix = Path(outfile).suffix[1:].lower()
    format = format or (suffix if suffix in _FORMATS else "png")
    if format not in _FORMATS:
        raise user_error(ValueError, f"pydotprint writes {', '.join(_FORMATS)}, but not {format!r}")
    if not isinstance(max_label_size, numbers.Integral):
        raise user_error(TypeError, f"max_label_size must be a whole number, not {max_label_size!r}")
    if not isinstance(colorCodes, Mapping | None):
        problem = f"colorCodes must be a dict from names to colours, not a {type(colorCodes).__name__}"
        raise user_error(TypeError, problem)
    diagram = Diagram(listing_of(fct, "pydotprint", None if compact else _Unfolded()))
    style = Style(max_label_size, with_ids, high_contrast, not var_with_name_simple, colorCodes or {})
    if format == "dot":
        image = diagram.graph(style).string().encode()
    else:
        diagram.refuse_if_large("pydotprint", "format='dot' and debugprint have no limit")
        graph = diagram.without_long_edges().graph(style)
        if format == "png":
            graph.graph_attr["size"] = _MOST_INCHES
        image = rendered(graph, format)
    if return_image:
        return image
    path = os.fspath(outfile) if suffix == format else f"{os.fspath(outfile)}.{format}"
    write(path, image)
    if print_output_file:
        print("The output file is available at", path)
    return None


def check_path(path: Any) -> None:
    if not isinstance(path, str | os.PathLike):
        raise user_error(TypeError, f"the file to write must be given as a path, not as a {type(path).__name__}")
    if os.path.basename(path) in ("", ".", "..") or "\0" in os.fspath(path):
        raise user_error(ValueError, f"{os.fspath(path)!r} does not name a file")


def write(path: str | os.PathLike[str], content: bytes) -> None:
    try:
        Path(path).write_bytes(content)
    except OSError as error:
        raise user_error(type(error), f"cannot write {os.fspath(path)!r}: {error.strerror}") from None


def notebook_svg(function: Function) -> str | None:
    """None if it is too large to be taken in at a glance, or to be laid out at once, or if nothing can draw it."""
    if len(function.computation.nodes) > _MOST_NODES_IN_A_NOTEBOOK or not find_spec("pygraphviz"):
        return None
    diagram = Diagram(listing_of(function, "a notebook"))
    return svg_element(diagram.without_long_edges().graph()) if len(diagram.ids) <= _MOST_IN_A_NOTEBOOK else None

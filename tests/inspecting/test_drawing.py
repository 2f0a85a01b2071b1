import io
import subprocess
import sys
from xml.etree import ElementTree

import networkx
import numpy as np
import pygraphviz
import pytest
from IPython.core.formatters import DisplayFormatter
from matplotlib.image import imread

import symdl
import symdl.tensor as T
from symdl.ifelse import ifelse
from symdl.inspecting.pictures import diagram
from symdl.printing import debugprint, pydotprint
from tests.support.drawings import HOSTILE, chain, shown

SVG = "{http://www.w3.org/2000/svg}"


def svg_of(obj, **options):
    return ElementTree.fromstring(pydotprint(obj, format="svg", return_image=True, **options))


def dot_of(obj, **options):
    return pygraphviz.AGraph(string=pydotprint(obj, format="dot", return_image=True, **options).decode())


def rows(svg, kind="node"):
    groups = [g for g in svg.iter(SVG + "g") if kind in g.get("class", "").split()]
    return [[text.text for text in g.iter(SVG + "text")] for g in groups]


def layer():
    x, weights = T.fmatrix("x"), symdl.shared(np.ones((3, 4), "float32"), "W")
    hidden = T.tanh(T.dot(x, weights))
    hidden.name = "hidden"
    return x, T.exp(hidden + 1) * T.sin(hidden)


def test_boxes_and_edges_are_those_of_the_graph():
    svg = svg_of(layer()[1])
    texts = {g.get("id"): g.find(SVG + "text").text for g in svg.iter(SVG + "g") if g.get("class") == "node"}
    edges = [g.get("id").split("-") for g in svg.iter(SVG + "g") if g.get("class") == "edge"]
    assert ["W", "float32[3, 4]"] in rows(svg)
    assert sorted((texts[a], texts[b]) for a, b in edges) == [
        ("W", "t1 = x @ W"),
        ("hidden = tanh(t1)", "t2 = exp(hidden + 1.0)"),
        ("hidden = tanh(t1)", "t3 = sin(hidden)"),
        ("t1 = x @ W", "hidden = tanh(t1)"),
        ("t2 = exp(hidden + 1.0)", "return t2 * t3"),
        ("t3 = sin(hidden)", "return t2 * t3"),
        ("x", "t1 = x @ W"),
    ]


def test_a_function_is_drawn_as_optimized():
    x = T.dvector("x")
    y = T.log(1 + T.exp(x))
    assert "softplus" not in str(rows(svg_of(y)))
    assert "softplus(x)" in str(rows(svg_of(symdl.function([x], y))))


def test_loops_and_branches_are_nested_frames():
    xs = T.dmatrix("xs")

    def outer(row):
        return symdl.scan(lambda x, s: ifelse(x > 0, T.sin(s), T.cos(s)), row, T.constant(np.float64(1)))[0][-1]

    graph = dot_of(symdl.function([xs], symdl.map(outer, xs)[0]))  # it must outlive its subgraphs
    (loop,) = graph.subgraphs()
    (inner,) = loop.subgraphs()
    inside = ["".join(node.attr["label"] for node in branch) for branch in inner.subgraphs()]
    assert "for xs_t in xs" in loop.graph_attr["label"]
    assert sorted(("sin" in text, "cos" in text) for text in inside) == [(False, True), (True, False)]


@pytest.mark.parametrize(
    ("outfile", "format", "written", "start"),
    [
        ("a.svg", None, "a.svg", b"<?xml"),
        ("a.dot", None, "a.dot", b"digraph"),
        ("a.pdf", None, "a.pdf", b"%PDF"),
        ("a", None, "a.png", b"\x89PNG"),
        ("a.b", "svg", "a.b.svg", b"<?xml"),
        (None, None, "symdl.pydotprint.cpu.png", b"\x89PNG"),
    ],
)
def test_files(outfile, format, written, start, tmp_path, monkeypatch, capsys, configure):
    configure(device="cpu")
    monkeypatch.chdir(tmp_path)
    assert pydotprint(layer()[1], outfile, format=format) is None
    assert [path.name for path in tmp_path.iterdir()] == [written]
    assert (tmp_path / written).read_bytes().startswith(start)
    assert capsys.readouterr().out == f"The output file is available at {written}\n"


def test_a_png_has_the_colours_asked_for():
    def share_of_red(**options):
        pixels = imread(io.BytesIO(pydotprint(layer()[1], return_image=True, **options)))
        return (pixels[..., :3] == (1, 0, 0)).all(axis=-1).mean()

    borders = share_of_red(colorCodes={"Elemwise": "red"}, high_contrast=False)
    assert share_of_red() == 0
    assert share_of_red(colorCodes={"Elemwise": "red"}) > share_of_red(colorCodes={"tanh": "red"}) > borders


def test_options_of_labels(tmp_path, capsys):
    y = layer()[1]
    assert len(rows(svg_of(y, compact=False))) > len(rows(svg_of(y)))
    assert ["hidden = tanh(t1)"] in rows(svg_of(y, var_with_name_simple=True))
    assert ["t1 = x @ W", "float32[?, 4]"] in rows(svg_of(y, var_with_name_simple=True))
    assert ["hidden...", "float32[?, 4]"] in rows(svg_of(y, max_label_size=9))
    assert sorted(box[0].split()[0] for box in rows(svg_of(y, with_ids=True))) == [f"#{n}" for n in range(7)]
    pydotprint(y, tmp_path / "a.dot", print_output_file=False)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("name", HOSTILE, ids=ascii)
def test_names_stay_text(name):
    y = T.tanh(T.dvector(name))
    for svg in svg_of(y), ElementTree.fromstring(dot_of(y).draw(format="svg", prog="dot")):
        assert [shown(name), "float64[?]"] in rows(svg)
        assert len(rows(svg)) == 3
    loop = symdl.map(T.tanh, T.dvector(name))[0]
    assert any(shown(name) in " ".join(frame) for frame in rows(svg_of(loop), "cluster"))


def test_only_a_picture_leaves_out_long_edges():
    x, y = chain(60)
    gradient = T.grad(y.sum(), x)
    whole = networkx.nx_agraph.from_agraph(dot_of(gradient))
    svg = svg_of(gradient)
    assert len(rows(svg)) == len(whole) == len(debugprint(gradient, file="str").splitlines())
    assert len(whole) - 1 <= len(rows(svg, "edge")) < whole.number_of_edges() - 50


def test_refusals(tmp_path, monkeypatch):
    y = chain(12)[1]
    with pytest.raises(ValueError, match="but not 'bmp'"):
        pydotprint(y, format="bmp")
    with pytest.raises(TypeError, match="as a path"):
        pydotprint(y, 3)
    with pytest.raises(TypeError, match="pydotprint takes a variable"):
        pydotprint("y", tmp_path / "a.svg")
    with pytest.raises(FileNotFoundError, match=r"cannot write(.|\n)*test_drawing.py"):
        pydotprint(y, tmp_path / "missing" / "a.svg")
    monkeypatch.setattr(diagram, "MOST_STATEMENTS", 10)
    with pytest.raises(ValueError, match="at most 10 statements, and this graph has 14"):
        svg_of(y)
    assert len(dot_of(y)) == 14


def test_a_notebook_shows_a_function_unless_it_is_large():
    def forms(x, y):
        return DisplayFormatter().format(symdl.function([x], y))[0]

    assert ["x", "float32[?, ?]"] in rows(ElementTree.fromstring(forms(*layer())["image/svg+xml"]))
    assert list(forms(*chain(400))) == ["text/plain"]


def test_graphviz_is_imported_only_to_draw():
    code = "import sys, symdl.printing; sys.exit('pygraphviz' in sys.modules or 'pygments' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_branch_is_drawn_below_its_header():
    x = T.dvector("x")
    svg = svg_of(symdl.function([x], ifelse(x[0] > 0, T.exp(x), T.sin(x))))
    heights = {text.text: float(text.get("y")) for text in svg.iter(SVG + "text")}
    assert next(y for text, y in heights.items() if text.startswith("if ")) < heights["t1 = exp(x)"]
    assert heights["else:"] < heights["t1 = sin(x)"]


@pytest.mark.parametrize(
    "options",
    [{"outfile": ""}, {"outfile": "a/"}, {"outfile": "\0"}, {"max_label_size": None}, {"colorCodes": ["red"]}],
)
def test_bad_options_name_the_line(options):
    with pytest.raises((TypeError, ValueError), match=r"test_drawing\.py"):
        pydotprint(layer()[1], return_image=True, **options)

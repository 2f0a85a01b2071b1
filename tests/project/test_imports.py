"""The layers themselves are held by import-linter, whose contracts are in pyproject.toml."""

import re
import subprocess
import sys

import grimp
import networkx as nx

from tests.support.paths import ROOT


def imports():
    """With those inside functions, and with modules that are named in strings, as the kinds of a pickle are."""
    found = grimp.build_graph("symdl", exclude_type_checking_imports=True, cache_dir=None)
    graph = nx.DiGraph({module: found.find_modules_directly_imported_by(module) for module in found.modules})
    for module in found.modules:
        path = ROOT.joinpath(*module.split("."))
        text = (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text()
        named = re.findall(r'"(symdl\.[\w.]+)[":]', text) + [f"symdl.{x}" for x in re.findall(r'"([\w.]+):\w+"', text)]
        graph.add_edges_from((module, name) for name in named if name in found.modules)
    return graph


def test_no_knot_of_imports_is_large():
    graph = imports()
    assert graph.has_edge("symdl.codegen.passes.fusion", "symdl.codegen.ir.stages")  # behind a symbolic link
    assert graph.has_edge("symdl.storage.kinds", "symdl.graph.primitives")
    graph.remove_node("symdl.graph.operators")  # the one declared exception
    largest = max(nx.strongly_connected_components(graph), key=len)
    assert len(largest) <= 25, sorted(largest)


def test_no_top_folder_has_many_loose_files():
    for folder in ("symdl", "codegen", "tests"):
        assert len(list((ROOT / folder).glob("*.py"))) <= 15, folder


def test_the_import_leaves_out_what_a_start_from_the_cache_does_not_need():
    code = "import sys, symdl; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    heavy = {"scipy", "sympy", "networkx", "numpy.random", "numpy.polynomial", "symdl.codegen.ir.program"}
    assert "symdl.wiring" in loaded.split()
    assert not heavy.intersection(loaded.split())

"""The manual names nothing that is not there, and leaves out no page and no top-level name."""

import re

import pytest

import symdl
from tests.support.paths import ROOT

MANUAL = sorted(ROOT.glob("docs/*.md"))
each_page = pytest.mark.parametrize("page", [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL], ids=lambda p: p.name)
FOLDERS = ("symdl", "codegen", "cuda_kernels", "tests", "tools", "benchmarks", "examples")


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def links(page):
    return [link for link in re.findall(r"\]\((.+?)\)", re.sub(r"`.*?`", "", prose(page))) if "://" not in link]


def anchors(page):
    """As GitHub makes them."""
    return {
        re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall("(?m)^#+ (.+)", prose(page))
    }


@each_page
def test_links_resolve(page):
    def resolves(link):
        name, _, anchor = link.partition("#")
        target = page.parent / (name or page.name)
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not resolves(link)] == []


@each_page
def test_source_files_exist(page):
    """A page may give only the end of a path. A bare name is the reader's own file, except in the architecture."""
    found = [path.relative_to(ROOT) for folder in FOLDERS for path in (ROOT / folder).rglob("*")]
    paths = "".join(f"/{path}\n" for path in (*FOLDERS, *found))
    named = re.findall(rf"(?<![\w/])(?:{'|'.join(FOLDERS)})/[\w/.]*\w", page.read_text())
    if page.name == "architecture.md":
        named += re.findall(r"`([\w/]+\.(?:py|c|h)\b|[\w/]+(?=/`))", prose(page))
    assert [name for name in named if f"/{name}\n" not in paths] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in MANUAL} <= set(links(ROOT / "README.md"))


def test_the_reference_indexes_every_top_level_name():
    index = prose(ROOT / "docs/reference.md").split("\n## ")[1]
    assert set(symdl.__all__) <= set(re.findall(r"`(\w+)`", index))

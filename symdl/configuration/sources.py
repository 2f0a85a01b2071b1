"""Reads flags, as text, from `.theanorc` and the environment."""

from __future__ import annotations

import configparser
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

_NEW_ITEM = re.compile(r"\s*(\[|[\w.]+\s*[=:])")


class Flag(NamedTuple):
    name: str
    value: str
    source: str
    is_in_file: bool


def _filled_in(value: str, environment: Mapping[str, str]) -> str:
    """With Theano's placeholders replaced. Any other percent sign is plain text."""
    known = {"USER": os.path.basename(os.path.expanduser("~")), **environment, "PID": str(os.getpid())}
    return re.sub(r"%\((USER|LSCRATCH|TMPDIR|TEMP|TMP|PID)\)s", lambda found: known.get(found[1], ""), value)


def _read_file(path: Path) -> Iterator[tuple[str, str]]:
    parser = configparser.ConfigParser(
        interpolation=None,
        strict=False,
        comment_prefixes=("#", ";", "//"),
        inline_comment_prefixes=("#", ";"),
        default_section="",
    )
    text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")  # a comment may be in any encoding
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8")
    # INI would take an indented setting or section for the continuation of a value.
    lines = [line.strip() if _NEW_ITEM.match(line) else line for line in text.split("\n")]
    try:
        parser.read_file(["[DEFAULT]", *lines], source=str(path))
    except configparser.ParsingError as error:
        number, text = error.errors[0]
        raise ValueError(f"{path}, line {number - 1}: expected 'name = value' or '[section]', not {text}") from None
    for section in parser.sections():  # [DEFAULT] is the first, so the others win
        prefix = "" if section.strip().lower() in ("global", "default") else section.strip() + "."
        yield from ((prefix + name, value.strip().strip("'\"")) for name, value in parser.items(section))


def _read_flags(source: str, text: str) -> Iterator[tuple[str, str]]:
    words = shlex.shlex(text, posix=True)
    words.whitespace, words.whitespace_split, words.commenters, words.escape = ",", True, "", ""
    try:
        items = [item for item in words if item.strip()]
    except ValueError as error:
        raise ValueError(f"{source}: {str(error).lower()} in {text!r}") from None
    for item in items:
        name, equals, value = item.partition("=")
        if not equals:
            raise ValueError(f"{source}: expected name=value, not {item.strip()!r}")
        yield name.strip(), value.strip()


def given_flags(environment: Mapping[str, str]) -> Iterator[Flag]:
    """Later ones win."""
    for file in environment.get("THEANORC", os.pathsep.join(["~/.theanorc", "~/.theanorc.txt"])).split(os.pathsep):
        path = Path(os.path.expanduser(file))
        if os.path.isfile(path) and os.access(path, os.R_OK):
            yield from (Flag(name, _filled_in(value, environment), str(path), True) for name, value in _read_file(path))
    for source in ("THEANO_FLAGS", "SYMDL_FLAGS"):
        yield from (Flag(*setting, source, False) for setting in _read_flags(source, environment.get(source, "")))

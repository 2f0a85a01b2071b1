"""The `symdl` command."""

import argparse
import os
import sys
import textwrap

from symdl import __version__
from symdl.compat.running import run_program
from symdl.configuration import configured_cache
from symdl.inspecting.doctor import describe_cache, findings


def _run(options: argparse.Namespace, parser: argparse.ArgumentParser) -> None:
    if not options.words:
        parser.error("name a script, or a module after -m")
    if not options.is_module and not os.path.exists(options.words[0]):
        parser.error(f"there is no file {options.words[0]!r}")
    if __name__ == "__main__" and not sys.flags.safe_path:
        del sys.path[0]  # the current folder, which `python -m` adds and `python script.py` does not
    run_program(options.words, options.is_module)


def _doctor() -> None:
    has_fault = False
    for title, finding in findings(__version__):
        text = f"PROBLEM: {finding.text}" if finding.is_fault else finding.text
        lines = f"{text}\n{finding.advice}".rstrip()
        print(f"{title:10}{textwrap.indent(lines, ' ' * 10).lstrip()}", flush=True)
        has_fault |= finding.is_fault
    sys.exit(int(has_fault))


def _cache(action: str) -> None:
    if (finding := describe_cache()).is_fault:
        sys.exit(f"{finding.text}\n{finding.advice}")
    if action == "clear":
        configured_cache().clear()
        print(f"Cleared {finding.text}")
    else:
        print(finding.text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="symdl")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        usage="symdl run [-m] PROGRAM [ARGS ...]",
        help="run a Theano program",
        description="Runs a Python program in which `import theano` means symdl.",
    )
    run.add_argument("-m", dest="is_module", action="store_true", help="PROGRAM is a module, not a file")
    run.add_argument("words", nargs=argparse.REMAINDER, metavar="PROGRAM [ARGS ...]")
    commands.add_parser("doctor", help="report the compiler, vectors, threads, BLAS, GPU and cache")
    cache = commands.add_parser("cache", help="show or clear the cache of compiled code")
    cache.add_argument("action", nargs="?", default="show", choices=["show", "clear"])
    options = parser.parse_args()
    if options.command == "run":
        _run(options, run)
    elif options.command == "doctor":
        _doctor()
    else:
        _cache(options.action)


if __name__ == "__main__":
    main()

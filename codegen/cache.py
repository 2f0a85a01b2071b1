"""The disk cache of compiled code, keyed by content.

Files are written under a temporary name and renamed, so processes share a folder without locks.
"""

from __future__ import annotations

import atexit
import hashlib
import os
import pickle
import shutil
import stat
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

_DIGEST_LENGTH = 32


def digest(*parts: bytes | str) -> str:
    state = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogateescape") if isinstance(part, str) else part
        state.update(b"%d:" % len(data))
        state.update(data)
    return state.hexdigest()[:_DIGEST_LENGTH]


@cache
def source_digest(folder: Path) -> str:
    """Identifies a package by its source, so that a changed compiler never meets old entries."""
    files = sorted(os.path.join(root, name) for root, _, names in os.walk(folder) for name in names)
    return digest(*(Path(file).read_bytes() for file in files if file.endswith((".py", ".c", ".h", ".cuh"))))


@dataclass(frozen=True)
class Entry:
    binary: Path
    notes: Any


@cache
def _scratch_folder() -> Path:
    folder, creator = tempfile.mkdtemp(prefix="symdl-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == creator else None)
    return Path(folder)


def write_whole(path: Path, data: bytes, is_precious: bool = True) -> None:
    """Readers find the old contents or the new. A precious file is on the disk first, and has the usual permissions."""
    path = Path(os.path.realpath(path))
    temporary = path.with_name(f"{os.urandom(8).hex()}.part")
    try:
        with open(
            os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if is_precious else 0o600), "wb"
        ) as file:
            file.write(data)
            if is_precious:
                file.flush()
                os.fsync(file.fileno())
        if is_precious and path.exists():
            shutil.copymode(path, temporary)
        os.replace(temporary, path)
    except BaseException as error:
        temporary.unlink(missing_ok=True)
        if isinstance(error, OSError):
            error.filename, error.filename2 = str(path), None
        raise


def _write(path: Path, data: bytes) -> None:
    write_whole(path, data, is_precious=False)


class Cache:
    """Entries hold code that gets run, so they count only in a folder that no other user can write."""

    def __init__(self, base: str | Path) -> None:
        self.folder = Path(base).expanduser().absolute() / f"symdl-{os.getuid()}"

    def _check_private(self) -> None:
        status = self.folder.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o022 or not stat.S_ISDIR(status.st_mode):
            raise PermissionError(f"others can write to {self.folder}")

    def prepare(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._check_private()

    def _files(self) -> list[Path]:
        return [path for path in self.folder.iterdir() if path.suffix in (".bin", ".notes", ".part")]

    def usage(self) -> tuple[int, int]:
        """The number of entries, and their bytes."""
        files, nbytes = self._files(), 0
        for path in files:
            with suppress(FileNotFoundError):  # another process has renamed it
                nbytes += path.stat().st_size
        return sum(path.suffix == ".notes" for path in files), nbytes

    def clear(self) -> None:
        """Routines that are loaded keep running."""
        for path in self._files():
            path.unlink(missing_ok=True)

    def get(self, key: str) -> Entry | None:
        try:
            self._check_private()
            data = (self.folder / f"{key}.notes").read_bytes()
            if data[:_DIGEST_LENGTH] != digest(data[_DIGEST_LENGTH:]).encode():
                return None
            name, notes = pickle.loads(data[_DIGEST_LENGTH:])
            binary = self.folder / name
            return Entry(binary, notes) if digest(binary.read_bytes()) == binary.stem else None
        except OSError:
            return None

    def put(self, key: str, binary: bytes, notes: Any = None) -> Entry:
        """Stores an entry. Where the folder cannot take it, it lasts as long as this process."""
        name = digest(binary) + ".bin"
        data = pickle.dumps((name, notes))
        try:
            self.prepare()
            _write(self.folder / name, binary)
            _write(self.folder / f"{key}.notes", digest(data).encode() + data)
            return Entry(self.folder / name, notes)
        except OSError:
            _write(_scratch_folder() / name, binary)
            return Entry(_scratch_folder() / name, notes)

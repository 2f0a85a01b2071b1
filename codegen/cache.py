"""The disk cache of compiled code, keyed by content.

Files are written under a temporary name and renamed, so processes share a folder without locks.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from symdl.codegen.files import write_whole

Loaded = TypeVar("Loaded")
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
    walk = os.walk(folder, followlinks=True)  # a checkout links to its inner packages
    files = sorted(os.path.join(root, name) for root, _, names in walk for name in names)
    return digest(*(Path(file).read_bytes() for file in files if file.endswith((".py", ".c", ".h", ".cuh"))))


class Entry(NamedTuple):
    binary: bytes
    notes: Any


def _file_name(binary: bytes) -> str:
    return digest(binary) + ".bin"


def _holds(path: Path, binary: bytes) -> bool:
    return path.exists() and path.read_bytes() == binary


def _load_a_copy(binary: bytes, loader: Callable[[Path], Loaded], parent: Path | None) -> Loaded:
    with tempfile.TemporaryDirectory(prefix="symdl-", dir=parent, ignore_cleanup_errors=True) as scratch:
        (path := Path(scratch, _file_name(binary))).write_bytes(binary)
        return loader(path)


def _files(folder: Path) -> list[tuple[float, int, str]]:
    """The time of its last use, the size and the path of each."""
    found = []
    for file in os.scandir(folder):
        if file.name.endswith((".bin", ".notes", ".part")):
            with suppress(FileNotFoundError):  # another process has renamed or removed it
                found.append((file.stat().st_mtime, file.stat().st_size, file.path))
    return found


def _remove(files: Iterable[tuple[float, int, str]]) -> None:
    for *_, path in files:
        Path(path).unlink(missing_ok=True)


_room: dict[Path, int] = {}  # for each folder, what this process may add before it looks at the size again


class Cache:
    """Entries hold code that gets run, so they count only in a folder that no other user can write.

    Past `most_bytes`, those that have gone unused the longest are removed.
    """

    def __init__(self, base: str | Path, most_bytes: int) -> None:
        self._user = os.getuid() if hasattr(os, "getuid") else None
        name = "symdl" if self._user is None else f"symdl-{self._user}"
        self.folder, self.most_bytes = Path(base).expanduser().absolute() / name, most_bytes

    @contextmanager
    def _opened(self) -> Iterator[Path]:
        """A path to the very folder that was checked, whatever the owners of those above it rename meanwhile."""
        if self._user is None:  # Windows has no owners and modes to check, but keeps a user's home private
            if not self.folder.resolve().is_relative_to(Path.home().resolve()):
                raise PermissionError(
                    f"{self.folder} is outside your home folder, so others may be able to write to it"
                )
            yield self.folder
            return
        handle = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            status, pinned = os.fstat(handle), Path(f"/proc/self/fd/{handle}")
            if status.st_uid != self._user or status.st_mode & 0o022:
                raise PermissionError(f"others can write to {self.folder}")
            yield pinned if pinned.exists() else self.folder
        finally:
            os.close(handle)

    def prepare(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._opened() as folder:
            if not os.access(folder, os.W_OK):
                raise PermissionError(f"{self.folder} cannot be written")

    def usage(self) -> tuple[int, int]:
        """The number of entries, and their bytes."""
        with self._opened() as folder:
            files = _files(folder)
        return sum(path.endswith(".notes") for *_, path in files), sum(size for _, size, _ in files)

    def clear(self) -> None:
        """Routines that are loaded keep running."""
        with self._opened() as folder:
            _remove(_files(folder))

    def get(self, key: str, binaries: dict[str, bytes] | None = None) -> Entry | None:
        """Entries may share a binary. Those that have been read and checked already are in `binaries`."""
        binaries = {} if binaries is None else binaries
        try:
            with self._opened() as folder:
                data = (folder / f"{key}.notes").read_bytes()
                if data[:_DIGEST_LENGTH] != digest(data[_DIGEST_LENGTH:]).encode():
                    return None
                name, notes = pickle.loads(data[_DIGEST_LENGTH:])
                if name not in binaries and _file_name(binary := (folder / name).read_bytes()) == name:
                    binaries[name] = binary
                with suppress(OSError):  # a read-only cache still serves
                    os.utime(folder / name)
                    os.utime(folder / f"{key}.notes")
        except OSError:
            return None
        return Entry(binaries[name], notes) if name in binaries else None

    def _make_room(self, folder: Path, nbytes: int) -> None:
        """A look at every file is slow, so it leaves room for a while."""
        if _room.get(self.folder, 0) < nbytes:
            files, spare = sorted(_files(folder), reverse=True), self.most_bytes // 10
            totals = accumulate(size for _, size, _ in files)
            _remove(file for file, total in zip(files, totals) if total > self.most_bytes - spare - nbytes)
            _room[self.folder] = spare + nbytes
        _room[self.folder] -= nbytes

    def put(self, key: str, binary: bytes, notes: Any = None) -> Entry:
        self.put_all(binary, {key: notes})
        return Entry(binary, notes)

    def put_all(self, binary: bytes, notes_by_key: Mapping[str, Any]) -> None:
        """Stores entries that share a binary, if the folder can take them."""
        name = _file_name(binary)
        pickles = {key: pickle.dumps((name, notes)) for key, notes in notes_by_key.items()}
        nbytes = len(binary) + sum(_DIGEST_LENGTH + len(data) for data in pickles.values())
        with suppress(OSError):
            self.prepare()
            with self._opened() as folder:
                if nbytes <= self.most_bytes:
                    self._make_room(folder, nbytes)
                    if _holds(path := folder / name, binary):  # another process may have it mapped
                        os.utime(path)
                    else:
                        write_whole(path, binary, is_precious=False)
                    for key, data in pickles.items():
                        write_whole(folder / f"{key}.notes", digest(data).encode() + data, is_precious=False)

    def load(self, binary: bytes, loader: Callable[[Path], Loaded]) -> Loaded:
        """Gives a dynamic loader a copy that lasts until it has opened it, or failing that a file in the cache.

        On NFS, a process crashes if another machine removes or replaces a file that it has mapped.
        """
        with suppress(ImportError, OSError):  # the temporary folder may be full, or mounted noexec
            return _load_a_copy(binary, loader, None)
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._opened() as folder:
            if _holds(path := folder / _file_name(binary), binary):
                return loader(path)
            return _load_a_copy(binary, loader, folder)


class KernelCache:
    """The entries of single kernels, while one routine is made. `salt` is what else they depend on."""

    def __init__(self, cache: Cache, salt: str) -> None:
        self._cache, self._salt = cache, salt
        self._binaries: dict[str, bytes] = {}

    def get(self, key: str) -> Entry | None:
        return self._cache.get(digest(self._salt, key), self._binaries)

    def put(self, binary: bytes, notes_by_key: Mapping[str, Any]) -> None:
        self._cache.put_all(binary, {digest(self._salt, key): notes for key, notes in notes_by_key.items()})

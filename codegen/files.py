"""Writing a file so that nobody ever finds a part of it."""

from __future__ import annotations

import os
import shutil
from pathlib import Path


def write_whole(path: Path, data: bytes, is_precious: bool = True) -> None:
    """A precious file reaches the disk first, replaces what a link points to, and has the usual permissions."""
    path = Path(os.path.realpath(path)) if is_precious else path
    temporary, mode = path.with_name(f"{os.urandom(8).hex()}.part"), 0o666 if is_precious else 0o600
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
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
            error.filename = str(path)
            del error.filename2
        raise

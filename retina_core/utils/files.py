"""Atomic and durable file writes."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

__all__ = ["sync_directory", "write_atomically"]


@contextmanager
def write_atomically(path: Path, permissions: int = 0o666) -> Iterator[BinaryIO]:
    """Open a temporary file that is synced and renamed to `path` when the block exits without an exception.

    Parameters
    ----------
    path : Path
        Destination. The temporary file is its sibling ``<name>.<random>.part``, so a search by prefix also
        finds the files that a killed process left behind.
    permissions : int
        Mode bits of the new file, before the umask is applied.

    Yields
    ------
    BinaryIO
        The temporary file, open for writing.
    """
    temporary_path = path.with_name(f"{path.name}.{secrets.token_hex(4)}.part")
    try:
        with open(temporary_path, "xb", opener=partial(os.open, mode=permissions)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def sync_directory(directory: Path) -> None:
    """Flush the entries of a directory to disk, so that a rename or deletion survives a power failure.

    Parameters
    ----------
    directory : Path
        Ignored on Windows, where `os.open` cannot open a directory.
    """
    if os.name != "posix":
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

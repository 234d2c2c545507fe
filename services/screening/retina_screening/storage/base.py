"""The interface that every storage backend implements."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import BinaryIO, Protocol

CHUNK_BYTES = 1 << 20
MAX_CONCURRENT_WRITES = 8


class StorageError(OSError):
    """A storage backend failed. `strerror` names no file, so it is safe to log and to return to clients."""

    def __init__(self, message: str) -> None:
        super().__init__(None, message)


class ByteStream(Protocol):
    """A readable source of bytes."""

    def read(self, size: int, /) -> bytes:
        """Return at most `size` bytes, or none at the end of the stream."""

    def close(self) -> None:
        """Release the file or connection."""


class Storage(Protocol):
    """Immutable files, addressed by name.

    A missing file raises `FileNotFoundError`. Every other failure raises `StorageError`.
    """

    def write_file(self, name: str, source: BinaryIO) -> None:
        """Store `source` atomically and durably. An existing file is left unchanged."""

    def write_files(self, contents: Mapping[str, bytes]) -> None:
        """Store several files by name, each atomically and durably. Each name must determine its content."""

    def open_file(self, name: str) -> tuple[ByteStream, int]:
        """Return the content of a file and its size in bytes."""

    def iterate_names(self, prefix: str) -> Iterator[str]:
        """Yield the name of every file below `prefix`, which ends with a slash, in ascending order."""

    def delete_by_prefix(self, prefix: str) -> None:
        """Delete every file whose name starts with `prefix`, including partially written ones."""

    def get_free_bytes(self) -> int | None:
        """Return the free capacity, or None if the backend has no limit."""

    def check_writable(self) -> None:
        """Write and delete a probe file, and raise `StorageError` if that fails."""


@dataclass(frozen=True)
class StoredFile:
    """A reference to one file in a storage backend."""

    storage: Storage
    name: str

    def open_chunks(self) -> tuple[Iterator[bytes], int]:
        """Open the file eagerly, and return an iterator over its content and its size in bytes."""
        stream, size = self.storage.open_file(self.name)
        return _iterate_chunks(stream), size

    def read_bytes(self) -> bytes:
        """Return the complete content."""
        chunks, _ = self.open_chunks()
        return b"".join(chunks)


def _iterate_chunks(stream: ByteStream) -> Iterator[bytes]:
    with closing(stream):
        while chunk := stream.read(CHUNK_BYTES):
            yield chunk

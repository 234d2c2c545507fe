"""Storage in a local directory that only the service's user can access."""

import io
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from retina_core.utils.files import sync_directory, write_atomically
from retina_screening.storage.base import MAX_CONCURRENT_WRITES, ByteStream, StorageError

# Larger than a typical artifact, so that the probe fails on a disk with only a few free blocks.
_PROBE_BYTES = 1 << 20


class LocalStorage:
    """The `Storage` implementation for a POSIX file system."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def write_file(self, name: str, source: BinaryIO) -> None:
        """Write the file unless it exists, and sync each of its parent directories."""
        with self._prepare_directories([name]):
            self._write_if_missing(name, source)

    def write_files(self, contents: Mapping[str, bytes]) -> None:
        """Write the missing files concurrently, so that the file system can combine their syncs."""
        with self._prepare_directories(contents), ThreadPoolExecutor(MAX_CONCURRENT_WRITES) as executor:
            list(executor.map(self._write_if_missing, contents, map(io.BytesIO, contents.values())))

    @contextmanager
    def _prepare_directories(self, names: Iterable[str]) -> Iterator[None]:
        """Create the parent directories of `names`, and sync each of them after the block."""
        parents = {Path(name).parent for name in names}
        directories = sorted({self._root / path for parent in parents for path in (parent, *parent.parents)})
        with _translate_storage_errors():
            for directory in directories:
                directory.mkdir(mode=0o700, exist_ok=True)
            yield
            # An existing file needs this too: its writer may have been killed before the sync.
            for directory in directories:
                sync_directory(directory)

    def _write_if_missing(self, name: str, source: BinaryIO) -> None:
        if not (path := self._root / name).exists():
            with write_atomically(path, permissions=0o600) as file:
                shutil.copyfileobj(source, file)

    def open_file(self, name: str) -> tuple[ByteStream, int]:
        """Return the open file and its size in bytes."""
        with _translate_storage_errors():
            file = (self._root / name).open("rb")
            return file, os.fstat(file.fileno()).st_size

    def iterate_names(self, prefix: str) -> Iterator[str]:
        """Yield the names of the files in the directory `prefix` and in its subdirectories."""
        with _translate_storage_errors(), suppress(FileNotFoundError):
            for path in sorted((self._root / prefix).iterdir()):
                if path.is_dir():
                    yield from self.iterate_names(f"{prefix}{path.name}/")
                else:
                    yield prefix + path.name

    def delete_by_prefix(self, prefix: str) -> None:
        """Delete the matching files of one directory, and the directory if `prefix` ends with a slash."""
        directory_name, _, filename_prefix = prefix.rpartition("/")
        directory = self._root / directory_name
        with _translate_storage_errors(), suppress(FileNotFoundError):
            for path in directory.glob(f"{filename_prefix}*"):
                path.unlink(missing_ok=True)
            sync_directory(directory)
            if not filename_prefix:
                with suppress(OSError):  # not empty: a worker is writing, and deletes its files afterwards
                    directory.rmdir()

    def get_free_bytes(self) -> int:
        """Return the free capacity of the file system."""
        with _translate_storage_errors():
            return shutil.disk_usage(self._root).free

    def check_writable(self) -> None:
        """Write an anonymous temporary file in the root directory."""
        try:
            with tempfile.TemporaryFile(dir=self._root) as probe:
                probe.write(bytes(_PROBE_BYTES))
        except OSError as error:
            raise StorageError(f"The data directory is not writable: {error.strerror}.") from error


@contextmanager
def _translate_storage_errors() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise
    except OSError as error:
        raise StorageError(f"I/O error in the data directory: {error.strerror}.") from error

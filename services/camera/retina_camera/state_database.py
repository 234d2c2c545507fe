"""A private SQLite database in the state directory, which threads and processes can share."""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from retina_camera.config import create_private_directory
from retina_core.exceptions import ConfigurationError

BUSY_TIMEOUT_SECONDS = 60


class StateDatabase:
    """A connection in autocommit mode. `create_schema` is called once, after the file is opened."""

    def __init__(self, path: Path, create_schema: Callable[[sqlite3.Connection], object]) -> None:
        self._path = path
        self._lock = threading.Lock()
        create_private_directory(path.parent)
        try:
            path.touch(mode=0o600)  # the database contains patient ids
        except OSError as error:
            raise ConfigurationError(f"Cannot write {path}: {error.strerror}.") from error
        self._connection = sqlite3.connect(
            path, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            with self._lock_connection() as connection:
                connection.execute("PRAGMA journal_mode = WAL")
                connection.execute("PRAGMA synchronous = NORMAL")
                create_schema(connection)
        except ConfigurationError:
            self.close()
            raise

    def close(self) -> None:
        """Close the connection."""
        with self._lock:
            self._connection.close()

    @contextmanager
    def _lock_connection(self) -> Iterator[sqlite3.Connection]:
        """Yield the connection for exclusive use, translating database errors."""
        try:
            with self._lock:
                yield self._connection
        except sqlite3.DatabaseError as error:
            raise ConfigurationError(
                f"Cannot use {self._path}: {error}. If it is corrupt, delete it. "
                "The service discards the duplicates of files that are then uploaded again."
            ) from error

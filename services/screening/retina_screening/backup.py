"""Online backup and restore of the embedded service's data directory.

A backup has the layout of a data directory. The database is written last, so a directory that contains it
is complete. Neither operation depends on the schema revision.
"""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from retina_core.exceptions import ConfigurationError, ConflictError, InputError
from retina_screening.context import SQLITE_FILENAME, AppContext
from retina_screening.storage import erasure_log
from retina_screening.storage.base import StorageError
from retina_screening.storage.local import LocalStorage

MAX_SNAPSHOT_ATTEMPTS = 10
_FILE_DIRECTORIES = ("originals", "pictures", erasure_log.LOG_DIRECTORY)
_SOURCE_FILENAME = "source-directory.txt"
_PARTIAL_SUFFIX = ".part"


def create_backup(context: AppContext, backup_directory: Path) -> None:
    """Copy the database and the stored files to a new or empty directory while the service runs.

    Stored files are immutable and are written before their rows, so a copy made after a database snapshot
    has every file of that snapshot. Only an erasure breaks this, and then both steps are repeated.
    """
    _check_embedded_database(context)
    context.check_database_exists()
    if backup_directory.resolve().is_relative_to(context.data_directory.resolve()):
        raise InputError(f"The backup directory {backup_directory} must be outside RETINA_DATA_DIR.")
    snapshot_path = backup_directory / f"{SQLITE_FILENAME}{_PARTIAL_SUFFIX}"
    with _translate_copy_errors(f"The backup to {backup_directory}"):
        backup_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(backup_directory.iterdir()):
            raise InputError(f"The backup directory {backup_directory} must be new or empty.")
        (backup_directory / _SOURCE_FILENAME).write_bytes(bytes(context.data_directory))
        for _ in range(MAX_SNAPSHOT_ATTEMPTS):
            _snapshot_database(context.data_directory / SQLITE_FILENAME, snapshot_path)
            _copy_stored_files(context.data_directory, backup_directory)
            if not _has_erased_images(context, snapshot_path):
                _commit_snapshot(snapshot_path)
                return
            _delete_erased_files(context.data_directory, backup_directory)
    raise ConflictError(
        f"Images were erased during each of {MAX_SNAPSHOT_ATTEMPTS} backup attempts. "
        f"Delete {backup_directory}, and repeat the backup when the erasures have finished."
    )


def restore_backup(context: AppContext, backup_directory: Path) -> None:
    """Copy a backup into a data directory that has no database. An interrupted restore can be repeated."""
    _check_embedded_database(context)
    source_path, database_path = backup_directory / SQLITE_FILENAME, context.data_directory / SQLITE_FILENAME
    snapshot_path = database_path.with_name(f"{SQLITE_FILENAME}{_PARTIAL_SUFFIX}")
    with _translate_copy_errors(f"The restore from {backup_directory}"):
        if not source_path.is_file():
            raise InputError(f"{backup_directory} is not a complete backup: it has no {SQLITE_FILENAME}.")
        with context.lock_data_directory():
            # SQLite would replay a leftover write-ahead log into the restored database.
            if database_path.exists() or database_path.with_name(f"{SQLITE_FILENAME}-wal").exists():
                raise ConflictError(
                    f"RETINA_DATA_DIR ({context.data_directory}) already contains a database. "
                    "Move the directory away, or restore into a new one."
                )
            # `sqlite3 .backup` keeps WAL mode, which opens on read-only media only as immutable.
            has_log = source_path.with_name(f"{SQLITE_FILENAME}-wal").exists()
            _snapshot_database(source_path, snapshot_path, is_immutable=not has_log)
            _check_snapshot(snapshot_path)
            _copy_stored_files(backup_directory, context.data_directory)
            _copy_later_erasures(context, backup_directory)
            _commit_snapshot(snapshot_path)


def _copy_later_erasures(context: AppContext, backup_directory: Path) -> None:
    """Copy the erasure log of the data directory that the backup was made from, if it still exists."""
    source_path = backup_directory / _SOURCE_FILENAME
    if source_path.exists():  # a backup of release 0.1.0 has none
        source_directory = Path(os.fsdecode(source_path.read_bytes()))
        try:
            erasure_log.copy_records(LocalStorage(source_directory), context.files.storage)
        except StorageError as error:
            raise ConfigurationError(
                f"Cannot copy the erasure log of {source_directory}. {error.strerror} "
                f"To restore without it, delete {source_path}."
            ) from None


def _check_embedded_database(context: AppContext) -> None:
    if context.settings.database_url:
        raise ConfigurationError(
            "RETINA_DATABASE_URL is set, but this command supports only the embedded database. "
            "Use pg_dump and pg_restore, as docs/operations.md describes."
        )


@contextmanager
def _translate_copy_errors(operation: str) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise ConfigurationError(f"{operation} failed and is incomplete: {error}.") from None


def _snapshot_database(source_path: Path, snapshot_path: Path, *, is_immutable: bool = False) -> None:
    """Copy the database in one read transaction. An incremental copy would restart at every commit."""
    snapshot_path.unlink(missing_ok=True)
    source_uri = f"{source_path.absolute().as_uri()}?immutable={is_immutable:d}"
    with (
        closing(sqlite3.connect(source_uri, uri=True)) as source,
        closing(sqlite3.connect(snapshot_path)) as snapshot,
    ):
        source.backup(snapshot, pages=-1)
        # Unlike a database in WAL mode, this one can be opened on read-only media.
        snapshot.execute("PRAGMA journal_mode=DELETE")


def _check_snapshot(snapshot_path: Path) -> None:
    with closing(sqlite3.connect(snapshot_path)) as snapshot:
        snapshot.execute("SELECT version_num FROM alembic_version")
        [status] = snapshot.execute("PRAGMA integrity_check(1)").fetchone()
    if status != "ok":
        raise sqlite3.DatabaseError(status)


def _commit_snapshot(snapshot_path: Path) -> None:
    """Give the snapshot its final name once every copied file is on disk."""
    os.sync()
    snapshot_path.replace(snapshot_path.with_name(SQLITE_FILENAME))
    os.sync()


def _has_erased_images(context: AppContext, snapshot_path: Path) -> bool:
    """Return whether the snapshot has an image that has since been erased or redacted."""
    # An erasure deletes files before it commits, so wait for a write transaction that is in progress.
    with context.database.write_transaction() as session:
        session.connection()
    with closing(sqlite3.connect(context.data_directory / SQLITE_FILENAME)) as connection:
        connection.execute("ATTACH ? AS snapshot", [str(snapshot_path)])
        query = "SELECT id, sha256 FROM snapshot.images EXCEPT SELECT id, sha256 FROM main.images LIMIT 1"
        return connection.execute(query).fetchone() is not None


def _iterate_stored_files(root: Path) -> Iterator[Path]:
    """Yield the path of each completely written file, relative to `root`."""

    def raise_unless_deleted(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    for name in _FILE_DIRECTORIES:
        for directory, _, filenames in (root / name).walk(
            on_error=raise_unless_deleted, follow_symlinks=True
        ):
            for filename in filenames:
                if not filename.endswith(_PARTIAL_SUFFIX):
                    yield (directory / filename).relative_to(root)


def _copy_stored_files(source_root: Path, target_root: Path) -> None:
    """Copy each file that `target_root` lacks or has only in part."""
    for relative_path in _iterate_stored_files(source_root):
        source, target = source_root / relative_path, target_root / relative_path
        target.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # erased since it was listed
            if not target.exists() or target.stat().st_size != source.stat().st_size:
                shutil.copyfile(source, target)


def _delete_erased_files(data_directory: Path, backup_directory: Path) -> None:
    for relative_path in _iterate_stored_files(backup_directory):
        if not (data_directory / relative_path).exists():
            (backup_directory / relative_path).unlink()

"""The application context: the settings, database and file store that a process shares."""

import copy
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Self

from alembic.migration import MigrationContext
from filelock import FileLock, Timeout
from sqlalchemy import URL

from retina_core.exceptions import ConfigurationError
from retina_screening.config import Settings
from retina_screening.db.database import Database
from retina_screening.db.site_scope import SiteScope
from retina_screening.limits import MIB
from retina_screening.storage.base import Storage, StorageError
from retina_screening.storage.image_files import ImageFileStore
from retina_screening.storage.local import LocalStorage

SQLITE_FILENAME = "retina.sqlite"


class AppContext:
    """The resources that the settings select. The constructor opens no connection and creates no file."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.data_directory = settings.data_dir.absolute()
        self.files = ImageFileStore(self._create_storage(), settings.reserve_mib * MIB)
        embedded_url = URL.create("sqlite", database=str(self.data_directory / SQLITE_FILENAME))
        self.database = Database(settings.database_url or embedded_url, 2 * settings.lease_seconds)

    def restrict(self, scope: SiteScope) -> Self:
        """Return a context with the same resources, whose database is restricted to `scope`."""
        context = copy.copy(self)
        context.database = self.database.restrict(scope)
        return context

    def _create_storage(self) -> Storage:
        if not self.settings.storage_url:
            return LocalStorage(self.data_directory)
        from retina_screening.storage.s3 import S3Storage  # boto3 is slow to import

        return S3Storage(self.settings.storage_url)

    def prepare_storage(self) -> None:
        """Raise `ConfigurationError` unless the storage accepts writes, so that startup fails early."""
        if self.settings.storage_url:
            variables = "RETINA_STORAGE_URL and the AWS_* variables"
        else:
            variables = f"RETINA_DATA_DIR ({self.data_directory})"
            self.create_data_directory()
        try:
            self.files.storage.check_writable()
        except StorageError as error:
            raise ConfigurationError(f"{error.strerror} Check {variables}.") from None

    def create_data_directory(self) -> None:
        """Create the data directory if it is missing, accessible to the current user only."""
        try:
            self.data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigurationError(
                f"Cannot create RETINA_DATA_DIR ({self.data_directory}): {error.strerror}."
            ) from None

    def lock_data_directory(self) -> AbstractContextManager[object]:
        """Acquire the exclusive lock of the embedded service. The returned context manager releases it."""
        self.create_data_directory()
        try:
            return FileLock(self.data_directory / "serve.lock").acquire(timeout=0)
        except Timeout:
            raise ConfigurationError(f"Another `retina serve` is using {self.data_directory}.") from None

    def migrate(self) -> None:
        """Create the schema, or upgrade it to the current revision."""
        if self.settings.database_url:
            self.database.migrate()
            return
        self.create_data_directory()
        # `retina serve` and `retina keys create` can start concurrently on a new data directory.
        with FileLock(self.data_directory / "migrate.lock"):
            self.database.migrate()

    def prepare_database(self, *, create: bool) -> None:
        """Upgrade the embedded database, or check the revision of an external one.

        A missing embedded database is an error unless `create` is true. An external database is shared
        with other processes, so only `retina migrate` changes its schema.
        """
        if not create:
            self.check_database_exists()
        if not self.settings.database_url:
            self.migrate()
        elif not self.database.is_migrated():
            raise ConfigurationError("The database schema does not match this release. Run `retina migrate`.")

    def check_database_exists(self) -> None:
        """Raise `ConfigurationError` unless the database has a schema. Never create a SQLite file."""
        url = self.database.engine.url
        is_sqlite = url.get_backend_name() == "sqlite"
        if not is_sqlite or Path(url.database or "").is_file():
            with self.database.engine.connect() as connection:
                if MigrationContext.configure(connection).get_current_revision():
                    return
        variable = "RETINA_DATABASE_URL" if self.settings.database_url else "RETINA_DATA_DIR"
        raise ConfigurationError(
            f"There is no initialized database at {url.database}. Check {variable}. "
            "For a new installation, run `retina migrate`."
        )

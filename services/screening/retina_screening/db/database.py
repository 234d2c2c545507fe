"""Connections, transactions and migrations for SQLite and PostgreSQL."""

import copy
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, make_url
from sqlalchemy.orm import Session

from retina_core.exceptions import ConfigurationError
from retina_screening.db.site_scope import SCOPE_KEY, ReadSession, SiteScope, WriteSession

_CONNECT_ARGUMENTS = {
    "sqlite": {"timeout": 60},
    # The default TCP keepalive takes two hours to detect an unreachable server.
    "postgresql": {
        "connect_timeout": 10,
        "keepalives_idle": 10,
        "keepalives_interval": 5,
        "keepalives_count": 3,
    },
}


class Database:
    """A connection pool. PostgreSQL aborts a write transaction that is idle for `idle_timeout_seconds`."""

    def __init__(self, url: str | URL, idle_timeout_seconds: float = 60) -> None:
        self.engine = _create_engine(url, idle_timeout_seconds)
        self._write_engine = self.engine.execution_options(is_write=True)
        self._scope: SiteScope | None = None

    def restrict(self, scope: SiteScope | None) -> Self:
        """Return a view of the same pool whose read sessions see only `scope`, or every row if it is None."""
        database = copy.copy(self)
        database._scope = scope
        return database

    def read_session(self) -> Session:
        """Return a session for queries."""
        return ReadSession(self.engine, info={SCOPE_KEY: self._scope})

    @contextmanager
    def write_transaction(self) -> Iterator[Session]:
        """Return a session that commits when its block exits. On SQLite it holds the write lock."""
        session = WriteSession(self._write_engine, expire_on_commit=False, info={SCOPE_KEY: self._scope})
        with session, session.begin():
            yield session

    def migrate(self) -> None:
        """Apply every pending migration in one transaction."""
        with self._write_engine.begin() as connection:
            command.upgrade(create_alembic_config(connection), "head")

    def is_migrated(self) -> bool:
        """Return whether the schema is at the latest revision."""
        with self.engine.connect() as connection:
            head = ScriptDirectory.from_config(create_alembic_config(connection)).get_current_head()
            return MigrationContext.configure(connection).get_current_revision() == head


def create_alembic_config(connection: Connection) -> Config:
    """Return an Alembic configuration that runs the packaged migrations on `connection`."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "retina_migrations:.")
    return config


def is_transient_error(error: BaseException) -> bool:
    """Return whether the operation that raised `error` can succeed on a retry."""
    is_disconnection = isinstance(error, exc.DBAPIError) and error.connection_invalidated
    return is_disconnection or isinstance(error, exc.OperationalError | exc.TimeoutError)


def _create_engine(url: str | URL, idle_timeout_seconds: float) -> Engine:
    try:
        backend = make_url(url).get_backend_name()
        connect_arguments = _CONNECT_ARGUMENTS[backend]
    except exc.ArgumentError, KeyError, ValueError:
        raise ConfigurationError(
            "RETINA_DATABASE_URL must have the form postgresql://USER:PASSWORD@HOST/NAME."
        ) from None
    engine = create_engine(
        url, connect_args=connect_arguments, hide_parameters=True, pool_pre_ping=True, max_overflow=15
    )
    if backend == "sqlite":
        event.listen(engine, "connect", _configure_sqlite_connection)
        event.listen(engine, "begin", _begin_sqlite_transaction)
    else:
        event.listen(engine, "begin", partial(_begin_postgresql_transaction, idle_timeout_seconds))
    return engine


def _begin_postgresql_transaction(idle_timeout_seconds: float, connection: Connection) -> None:
    # The timeout releases the row locks of a process that is suspended inside a transaction.
    if connection.get_execution_options().get("is_write"):
        connection.exec_driver_sql(
            f"SET LOCAL idle_in_transaction_session_timeout = {1000 * idle_timeout_seconds:.0f}"
        )


def _configure_sqlite_connection(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None  # _begin_sqlite_transaction starts the transactions
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite_transaction(connection: Connection) -> None:
    # Under contention, upgrading a read lock fails without waiting, so a writer locks at BEGIN.
    is_write = connection.get_execution_options().get("is_write")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if is_write else "BEGIN")

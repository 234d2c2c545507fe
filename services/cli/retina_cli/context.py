"""Open the resources that commands work with."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import DatabaseError

from retina_core.exceptions import ConfigurationError
from retina_screening.config import read_settings
from retina_screening.context import AppContext
from retina_screening.logging_config import configure_logging


@contextmanager
def open_unprepared_context() -> Iterator[AppContext]:
    """Yield the application context without checking, creating or upgrading the database."""
    os.umask(0o077)
    configure_logging()
    context = AppContext(read_settings())
    try:
        yield context
    except DatabaseError as error:
        raise ConfigurationError(f"Cannot use the database: {error.orig}") from None
    finally:
        context.database.engine.dispose()


@contextmanager
def open_context(*, create_database: bool = False) -> Iterator[AppContext]:
    """Yield the application context with a current schema. The database must exist by default."""
    with open_unprepared_context() as context:
        context.prepare_database(create=create_database)
        yield context

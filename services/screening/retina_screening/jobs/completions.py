"""Notifications of finished jobs through PostgreSQL's LISTEN and NOTIFY. SQLite has no equivalent."""

from typing import TYPE_CHECKING, Any, cast
from uuid import UUID

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from retina_screening.db.database import Database

if TYPE_CHECKING:
    from psycopg import Connection

CHANNEL_NAME = "retina_job_finished"


def supports_notifications(database: Database) -> bool:
    """Return whether `database` can notify listeners."""
    return database.engine.dialect.name == "postgresql"


def publish_completion(session: Session, image_id: UUID) -> None:
    """Notify the listeners, when `session` commits, that a job of `image_id` has finished."""
    if session.get_bind().dialect.name == "postgresql":
        session.execute(select(func.pg_notify(CHANNEL_NAME, str(image_id))))


class CompletionListener:
    """A dedicated database connection that receives the notifications of `publish_completion`."""

    def __init__(self, database: Database) -> None:
        pooled_connection = database.engine.raw_connection()
        self._connection = cast("Connection[Any]", pooled_connection.driver_connection)
        pooled_connection.detach()
        self._connection.autocommit = True
        self._connection.execute(f"LISTEN {CHANNEL_NAME}")

    def fileno(self) -> int:
        """Return the socket's descriptor, which is readable after a notification or a disconnection."""
        return self._connection.fileno()

    def read_image_ids(self) -> list[UUID]:
        """Return the notified image ids without blocking. Raise an error if the connection is lost."""
        return [UUID(notification.payload) for notification in self._connection.notifies(timeout=0)]

    def close(self) -> None:
        """Close the connection."""
        self._connection.close()

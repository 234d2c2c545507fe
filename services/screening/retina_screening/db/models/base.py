"""The declarative base, column types and the tenant model."""

import secrets
from datetime import UTC, date, datetime
from typing import Any, ClassVar, Literal
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

from sqlalchemy import (
    JSON,
    DateTime,
    Dialect,
    ForeignKey,
    MetaData,
    Text,
    TypeDecorator,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from retina_core.metadata.dates import convert_to_local_time


def utc_now() -> datetime:
    """Return the current time in UTC."""
    return datetime.now(UTC)


class UTCDateTime(TypeDecorator[datetime]):
    """An aware timestamp, stored as naive UTC because SQLite has no time zone type."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        """Convert an aware timestamp to naive UTC."""
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        """Attach the UTC time zone to a stored timestamp."""
        return value and value.replace(tzinfo=UTC)


class Base(DeclarativeBase):
    """The declarative base, with column types that SQLite and PostgreSQL both support."""

    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: Text,
        Literal: Text,
        datetime: UTCDateTime,
        list[str]: JSON,
        dict[str, str]: JSON,
        dict[str, Any]: JSON(none_as_null=True),
    }


class Clinic(Base):
    """A tenant. Its row is also the lock that serializes writes to its records."""

    __tablename__ = "clinics"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    time_zone: Mapped[str | None]  # an IANA name; None selects the server's time zone
    # The HMAC key of the tombstones. SQLite cannot add a NOT NULL column without a default.
    erasure_key: Mapped[str] = mapped_column(nullable=True, default=lambda: secrets.token_hex(32))

    def to_local_time(self, timestamp: datetime) -> datetime:
        """Convert an aware `timestamp` to the clinic's naive local time. A naive one is already local."""
        return convert_to_local_time(timestamp, ZoneInfo(self.time_zone) if self.time_zone else None)

    def get_today(self) -> date:
        """Return the current date in the clinic's time zone."""
        return self.to_local_time(utc_now()).date()


class ClinicScopedModel(Base):
    """A row that is visible only to the API keys of its clinic."""

    __abstract__ = True

    id: Mapped[UUID] = mapped_column(primary_key=True, default=uuid4, sort_order=-1)
    clinic_id: Mapped[int] = mapped_column(ForeignKey("clinics.id"), sort_order=-1)
    created_at: Mapped[datetime] = mapped_column(default=utc_now, sort_order=-1)

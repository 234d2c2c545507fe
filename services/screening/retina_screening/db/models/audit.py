"""The audit log."""

from typing import Any
from uuid import UUID

from sqlalchemy import (
    ForeignKey,
    Index,
)
from sqlalchemy.orm import Mapped, mapped_column, relationship

from retina_screening.db.models.api_keys import ApiKey
from retina_screening.db.models.base import ClinicScopedModel


class AuditEntry(ClinicScopedModel):
    """One read, change, export or erasure."""

    __tablename__ = "audit_entries"
    __table_args__ = (Index(None, "clinic_id", "created_at", "id"),)

    key_id: Mapped[UUID | None] = mapped_column(ForeignKey("keys.id"))  # None for the command line
    action: Mapped[str]
    # Not a foreign key, because the entry outlives its subject. None for a list or an export.
    subject_id: Mapped[UUID | None] = mapped_column(index=True)
    # The row id of the subject's patient at the time of the entry, and before it if the entry is a move.
    patient_id: Mapped[UUID | None] = mapped_column(index=True)
    previous_patient_id: Mapped[UUID | None] = mapped_column(index=True)
    changes: Mapped[dict[str, Any]]

    key: Mapped[ApiKey | None] = relationship(lazy="joined")

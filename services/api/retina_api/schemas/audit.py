"""Schemas of the audit log."""

from datetime import datetime
from typing import Any, Literal, Self
from uuid import UUID

from pydantic import BaseModel, Field

from retina_api.schemas.common import DateRangeQuery, PatientIdFilter
from retina_screening.db.pagination import DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE, PageRequest
from retina_screening.enums import ReadAction, WriteAction
from retina_screening.services.audit import AuditFilter, ResolvedAuditEntry

AuditAction = Literal[ReadAction, WriteAction]


class AuditQuery(DateRangeQuery):
    """The filters and the page of the audit log."""

    subject_id: UUID | None = Field(None, description="Only entries about this image, key or other record.")
    patient_id: PatientIdFilter | None = Field(None, description="Only entries about this patient.")
    key_id: UUID | None = Field(None, description="Only actions by this key or user.")
    action: AuditAction | None = Field(None, description="Only entries with this action.")
    cursor: str | None = Field(None, description="The `next_cursor` of the previous page.")
    limit: int = Field(DEFAULT_PAGE_SIZE, ge=1, le=MAX_PAGE_SIZE, description="The maximum number of items.")

    def to_filter(self) -> AuditFilter:
        """Return the filters."""
        return AuditFilter(
            self.subject_id, self.patient_id, self.key_id, self.action, self.start_date, self.end_date
        )

    def to_page_request(self) -> PageRequest:
        """Return the cursor and the limit."""
        return PageRequest(self.cursor, self.limit)


class AuditEntryResponse(BaseModel):
    """One entry of the audit log."""

    at: datetime = Field(description="The time of the action.")
    action: str = Field(description="Such as `patient.read`. Releases may add actions.")
    subject_id: UUID | None = Field(description="Null for a list or an export.")
    patient_id: str | None = Field(
        description="The subject's patient, or null if there is none or after an erasure."
    )
    key_id: UUID | None = Field(description="Null for a change made on the command line.")
    holder: str | None = Field(description="The person or device that holds the key.")
    changes: dict[str, Any] = Field(description="The changed values or the route, depending on `action`.")

    @classmethod
    def from_entry(cls, resolved_entry: ResolvedAuditEntry) -> Self:
        """Build the response from an entry with resolved patient identifiers."""
        entry = resolved_entry.entry
        return cls(
            at=entry.created_at,
            action=entry.action,
            subject_id=entry.subject_id,
            patient_id=resolved_entry.patient_identifier,
            key_id=entry.key_id,
            holder=entry.key.owner if entry.key else None,
            changes=resolved_entry.changes,
        )

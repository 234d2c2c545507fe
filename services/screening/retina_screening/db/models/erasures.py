"""Tombstones of erased data, and stored files that may have no row."""

from datetime import datetime
from uuid import UUID

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from retina_screening.db.models.base import Base, ClinicScopedModel


class Tombstone(Base):
    """The keyed digest of an erased patient id or file, by which a repeated upload is recognized."""

    __tablename__ = "tombstones"
    __table_args__ = (Index(None, "clinic_id", "erased_at"),)

    erasure_id: Mapped[UUID] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(primary_key=True, index=True)
    clinic_id: Mapped[int] = mapped_column(ForeignKey("clinics.id"))
    erased_at: Mapped[datetime]


class OrphanCandidate(ClinicScopedModel):
    """An original, or an image's artifacts, that a crash can leave in the file store without a row."""

    __tablename__ = "orphan_candidates"

    sha256: Mapped[str | None]
    image_id: Mapped[UUID | None]

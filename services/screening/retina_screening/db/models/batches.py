"""Batch uploads."""

from uuid import UUID

from sqlalchemy import (
    ForeignKey,
)
from sqlalchemy.ext.orderinglist import ordering_list
from sqlalchemy.orm import Mapped, mapped_column, relationship

from retina_screening.db.models.base import Base, ClinicScopedModel
from retina_screening.enums import (
    BatchFileStatus,
)


class Batch(ClinicScopedModel):
    """One upload request with several files."""

    __tablename__ = "batches"

    key_id: Mapped[UUID] = mapped_column(ForeignKey("keys.id"))

    files: Mapped[list[BatchFile]] = relationship(
        order_by="BatchFile.position", collection_class=ordering_list("position"), lazy="selectin"
    )


class BatchFile(Base):
    """The ingestion status of one file of a batch."""

    __tablename__ = "batch_files"

    batch_id: Mapped[UUID] = mapped_column(ForeignKey("batches.id", ondelete="CASCADE"), primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    status: Mapped[BatchFileStatus]
    reason: Mapped[str | None]
    image_ids: Mapped[list[str]]

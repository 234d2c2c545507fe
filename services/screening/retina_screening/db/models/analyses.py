"""The job queue, analysis results and job statistics."""

from datetime import datetime
from typing import TYPE_CHECKING, Any, TypedDict
from uuid import UUID

from sqlalchemy import (
    JSON,
    ForeignKey,
    Index,
)
from sqlalchemy.orm import Mapped, mapped_column, relationship

from retina_core.options import Eye, Modality
from retina_screening.db.models.base import Base, utc_now
from retina_screening.enums import (
    UNFINISHED_STATUSES,
    JobStatus,
    StatisticCategory,
)

if TYPE_CHECKING:
    from retina_screening.db.models.images import Image


class JobParameters(TypedDict):
    """The image metadata that the pipeline receives. Changing a value invalidates earlier results."""

    eye: Eye | None
    modality: Modality | None
    microns_per_pixel: float | None


class Analysis(Base):
    """A job in the queue and, once it has run, its result. A finished row is immutable."""

    __tablename__ = "analyses"
    __table_args__ = (Index(None, "status", "priority", "id"), {"sqlite_autoincrement": True})

    id: Mapped[int] = mapped_column(primary_key=True)
    image_id: Mapped[UUID] = mapped_column(ForeignKey("images.id", ondelete="CASCADE"), index=True)
    created_at: Mapped[datetime] = mapped_column(default=utc_now)
    parameters: Mapped[JobParameters] = mapped_column(JSON(none_as_null=True))

    status: Mapped[JobStatus] = mapped_column(default="queued")
    priority: Mapped[int]  # a Priority
    attempts: Mapped[int] = mapped_column(default=0)
    worker: Mapped[str | None]
    # The earliest time at which a worker may claim the job: the end of its lease or of its retry delay.
    available_at: Mapped[datetime | None]

    finished_at: Mapped[datetime | None]
    status_message: Mapped[str | None]
    result_eye: Mapped[Eye | None]
    artifact_digests: Mapped[dict[str, str]] = mapped_column(default=dict)  # SHA-256 by artifact name
    result_summary: Mapped[dict[str, Any] | None]  # the fields of `result` that determine the outcome
    result: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)

    image: Mapped[Image] = relationship(back_populates="analyses")

    @property
    def is_finished(self) -> bool:
        """Whether the job is neither queued nor running."""
        return self.status not in UNFINISHED_STATUSES


class JobStatistic(Base):
    """The cumulative count and duration of one job outcome or pipeline stage."""

    __tablename__ = "job_statistics"

    category: Mapped[StatisticCategory] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    count: Mapped[int]
    seconds: Mapped[float]

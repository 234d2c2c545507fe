"""The event feed, the destinations that subscribe to it, and the deliveries to them."""

from datetime import datetime
from typing import Any, ClassVar, Literal
from uuid import UUID

from sqlalchemy import BigInteger, ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from retina_core.outcome import Outcome
from retina_screening.db.models.base import Clinic, ClinicScopedModel

EventType = Literal["visit.updated", "visit.merged", "visit.deleted"]
ReportStatus = Literal["preliminary", "final", "amended"]
DestinationType = Literal["webhook", "pacs"]
DeliveryStatus = Literal["pending", "delivered", "failed", "superseded"]


class Event(ClinicScopedModel):
    """A change of a visit. It never changes, and is deleted only with its patient's data."""

    __tablename__ = "events"
    __table_args__ = (UniqueConstraint("clinic_id", "sequence"), Index(None, "visit_id", "sequence"))

    sequence: Mapped[int] = mapped_column(BigInteger)  # increases in the clinic's commit order
    type: Mapped[EventType]
    visit_id: Mapped[str]  # not a foreign key, because the event outlives the visit
    site: Mapped[str | None]
    merged_into_id: Mapped[str | None]  # only for `visit.merged`

    # Only `visit.updated` has the remaining values.
    patient_id: Mapped[UUID | None] = mapped_column(ForeignKey("patients.id", ondelete="CASCADE"), index=True)
    visit_version: Mapped[int | None]
    outcome: Mapped[Outcome | None]
    urgent: Mapped[bool | None]
    awaits_second_grading: Mapped[bool] = mapped_column(default=False)
    report_status: Mapped[ReportStatus | None]
    # The digest of the visit's latest final report, and whether an earlier final report differed from it.
    report_digest: Mapped[str | None]
    is_amended: Mapped[bool] = mapped_column(default=False)


class Destination(ClinicScopedModel):
    """A system that receives a clinic's results."""

    __tablename__ = "destinations"
    __table_args__ = (Index(None, "clinic_id"),)
    __mapper_args__: ClassVar[dict[str, Any]] = {"polymorphic_on": "type", "with_polymorphic": "*"}  # type: ignore[misc]

    type: Mapped[DestinationType]

    clinic: Mapped[Clinic] = relationship(lazy="joined", innerjoin=True)

    @property
    def label(self) -> str:
        """The address, for display."""
        raise NotImplementedError


class Webhook(Destination):
    """An HTTP endpoint that receives every event."""

    __mapper_args__: ClassVar[dict[str, Any]] = {"polymorphic_identity": "webhook"}  # type: ignore[misc]

    url: Mapped[str] = mapped_column(nullable=True)
    secret: Mapped[str] = mapped_column(nullable=True)  # not hashed, because it signs each request

    @property
    def label(self) -> str:
        """The URL."""
        return self.url


class PacsDestination(Destination):
    """A DICOM storage server that receives every final report. A clinic has at most one."""

    __mapper_args__: ClassVar[dict[str, Any]] = {"polymorphic_identity": "pacs"}  # type: ignore[misc]

    host: Mapped[str] = mapped_column(nullable=True)
    port: Mapped[int] = mapped_column(nullable=True)
    called_ae_title: Mapped[str] = mapped_column(nullable=True)
    calling_ae_title: Mapped[str] = mapped_column(nullable=True)
    paper: Mapped[Literal["a4", "letter"]] = mapped_column(nullable=True)
    # The delay of a report that no grader has signed, because further images can still change it.
    automatic_delay_seconds: Mapped[int] = mapped_column(nullable=True)

    @property
    def label(self) -> str:
        """The AE title and the address."""
        return f"{self.called_ae_title} at {self.host} port {self.port}"


class Delivery(ClinicScopedModel):
    """The obligation to send one event, or the report that it announces, to one destination."""

    __tablename__ = "deliveries"
    __table_args__ = (
        Index(None, "destination_id", "status", "next_attempt_at"),
        Index(None, "clinic_id", "created_at", "id"),
    )

    destination_id: Mapped[UUID] = mapped_column(ForeignKey("destinations.id", ondelete="CASCADE"))
    event_id: Mapped[UUID] = mapped_column(ForeignKey("events.id", ondelete="CASCADE"), index=True)
    status: Mapped[DeliveryStatus] = mapped_column(default="pending")
    attempt_count: Mapped[int] = mapped_column(default=0)
    # None unless the delivery is pending. During an attempt, this is the expiry time of the lease.
    next_attempt_at: Mapped[datetime | None]
    lease_id: Mapped[UUID | None]  # identifies the attempt that may record its result
    last_attempt_at: Mapped[datetime | None]
    last_error: Mapped[str | None]  # never text from the destination, which could quote patient data

    destination: Mapped[Destination] = relationship(lazy="joined", innerjoin=True)
    event: Mapped[Event] = relationship(lazy="joined", innerjoin=True)

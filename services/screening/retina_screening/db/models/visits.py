"""Visits with their reviews, gradings and referrals; the worklist; and each clinic's screening policy."""

from datetime import date, datetime
from typing import Any, TypedDict
from uuid import UUID, uuid4

from sqlalchemy import JSON, ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column, relationship

from retina_core.evidence import Grade
from retina_core.options import Eye
from retina_core.outcome import EyeState, Outcome, ScreeningDecision
from retina_screening.db.models.base import Base, utc_now
from retina_screening.db.models.patients import Patient
from retina_screening.enums import CaptureState, ClosingReason, GradingStage, Severity


class GradingValues(TypedDict):
    """The stored form of an `EyeGrading`."""

    grade: Grade
    maculopathy: bool
    other_disease: bool


class ReferralFinding(TypedDict):
    """One reason for a referral. It follows its image, and is rendered with that image's current eye."""

    image_id: str | None
    text: str
    severity: int  # a Severity
    is_eye_specific: bool


class Visit(Base):
    """One session of a patient's images, with its retakes. `visit_sync` computes every column."""

    __tablename__ = "visits"
    __table_args__ = (
        Index("ix_visits_start_date", "clinic_id", "priority_rank", "start_date", "id"),
        Index("ix_visits_site", "clinic_id", "priority_rank", "site", "start_date", "id"),
        Index("ix_visits_needs_grading", "clinic_id", "priority_rank", "needs_grading", "start_date", "id"),
        Index("ix_visits_closed", "clinic_id", "priority_rank", "closed", "start_date", "id"),
    )

    # Text, because the ids of visits from release 0.1.0 are not UUIDs.
    id: Mapped[str] = mapped_column(primary_key=True, default=lambda: str(uuid4()))
    clinic_id: Mapped[int] = mapped_column(ForeignKey("clinics.id"))
    patient_id: Mapped[UUID] = mapped_column(ForeignKey("patients.id", ondelete="CASCADE"), index=True)
    created_at: Mapped[datetime] = mapped_column(default=utc_now)
    start_date: Mapped[date]
    end_date: Mapped[date]
    site: Mapped[str | None]
    image_ids: Mapped[list[str]] = mapped_column(default=list)
    # The images that took a referral to another patient since the last review.
    departed_image_ids: Mapped[list[str]] = mapped_column(default=list)
    # Why the visit needs a grader, for a cause that its evidence does not show. A review resets it.
    regrading_reason: Mapped[str | None]
    is_sampled: Mapped[bool] = mapped_column(default=False)  # for a second grading, if it is cleared

    version: Mapped[int] = mapped_column(default=0)  # 0 until the visit is first evaluated
    state_digest: Mapped[str] = mapped_column(default="")
    outcome: Mapped[Outcome] = mapped_column(default="pending")
    urgent: Mapped[bool] = mapped_column(default=False)
    reasons: Mapped[list[str]] = mapped_column(default=list)
    automatic_decision: Mapped[dict[str, Any]] = mapped_column(default=dict)  # a ScreeningDecision
    priority_rank: Mapped[int] = mapped_column(default=0)  # a WorklistPriority
    reviewed: Mapped[bool] = mapped_column(default=False)
    closed: Mapped[bool] = mapped_column(default=False)
    needs_grading: Mapped[bool] = mapped_column(default=False)
    next_stage: Mapped[GradingStage | None]
    grader_names: Mapped[list[str]] = mapped_column(default=list)  # of the stages before `next_stage`
    capture_state: Mapped[CaptureState] = mapped_column(default="waiting")
    retake_advice: Mapped[dict[Eye, str]] = mapped_column(JSON, default=dict)

    patient: Mapped[Patient] = relationship(lazy="joined", innerjoin=True)
    reviews: Mapped[list[Review]] = relationship(back_populates="visit", order_by="Review.id", cascade="all")
    referrals: Mapped[list[Referral]] = relationship(
        back_populates="visit", order_by="Referral.id", cascade="all"
    )

    @property
    def decision(self) -> ScreeningDecision:
        """The outcome, its reasons and its urgency."""
        return ScreeningDecision(self.outcome, self.reasons, self.urgent)

    @property
    def open_referral(self) -> Referral | None:
        """The referral that has not ended. A visit has at most one."""
        return next((referral for referral in self.referrals if referral.closing_reason is None), None)


class VisitAlias(Base):
    """The id of a visit that was merged into another."""

    __tablename__ = "visit_aliases"

    id: Mapped[str] = mapped_column(primary_key=True)
    visit_id: Mapped[str] = mapped_column(ForeignKey("visits.id", ondelete="CASCADE"), index=True)


class GradingReservation(Base):
    """A lease that keeps a visit from being assigned to other graders. It does not block their reviews."""

    __tablename__ = "grading_reservations"

    visit_id: Mapped[str] = mapped_column(ForeignKey("visits.id", ondelete="CASCADE"), primary_key=True)
    key_id: Mapped[UUID] = mapped_column(ForeignKey("keys.id"))
    expires_at: Mapped[datetime]


class Review(Base):
    """A grader's signed decision about a visit. Only `visit_id` changes, when visits merge."""

    __tablename__ = "reviews"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    visit_id: Mapped[str] = mapped_column(ForeignKey("visits.id", ondelete="CASCADE"), index=True)
    created_at: Mapped[datetime] = mapped_column(default=utc_now)
    key_id: Mapped[UUID] = mapped_column(ForeignKey("keys.id"))
    reviewer: Mapped[str | None]  # the owner of the API key
    on_behalf_of: Mapped[str | None]
    request_digest: Mapped[str | None]
    visit_version: Mapped[int] = mapped_column(default=0)  # the version that the review produced

    # The reviewed evidence. `eye_states` is None for a review from release 0.1.0.
    image_keys: Mapped[dict[str, str]]  # `get_evidence_key` by image id
    eye_states: Mapped[dict[str, EyeState] | None] = mapped_column(JSON(none_as_null=True))

    is_confirmation: Mapped[bool]  # it states no outcome, grade or urgency
    gradings: Mapped[dict[Eye, GradingValues]] = mapped_column(JSON, default=dict)
    cleared_image_ids: Mapped[list[str]]  # see `ImageAssessment.is_cleared`
    outcome: Mapped[Outcome]
    urgent: Mapped[bool]
    reasons: Mapped[list[str]]
    note: Mapped[str | None]
    recall_date: Mapped[date | None]
    closed: Mapped[bool]
    stage: Mapped[GradingStage | None]  # None unless the review is part of a double grading
    next_stage: Mapped[GradingStage | None]

    visit: Mapped[Visit] = relationship(back_populates="reviews")


class ImageGrading(Base):
    """A grading of one eye, stored once for each image that it covers, so that it follows the images."""

    __tablename__ = "image_gradings"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    image_id: Mapped[UUID] = mapped_column(ForeignKey("images.id", ondelete="CASCADE"), index=True)
    created_at: Mapped[datetime] = mapped_column(default=utc_now)
    key_id: Mapped[UUID] = mapped_column(ForeignKey("keys.id"))
    covered_image_ids: Mapped[list[str]]  # every image of the grading, including this one
    grading: Mapped[GradingValues] = mapped_column(JSON)


class Referral(Base):
    """A referral. It is open until `closing_reason` is set."""

    __tablename__ = "referrals"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    visit_id: Mapped[str] = mapped_column(ForeignKey("visits.id", ondelete="CASCADE"), index=True)
    created_at: Mapped[datetime] = mapped_column(default=utc_now)
    findings: Mapped[list[ReferralFinding]] = mapped_column(JSON)
    is_confirmed: Mapped[bool] = mapped_column(default=False)  # a grader made or confirmed it
    evidence_digest: Mapped[str | None]  # of the evidence that raised a provisional referral

    closed_at: Mapped[datetime | None]
    closed_by: Mapped[str | None]
    closing_reason: Mapped[ClosingReason | None]
    closing_note: Mapped[str | None]

    visit: Mapped[Visit] = relationship(back_populates="referrals")

    @property
    def severity(self) -> Severity:
        """The severity of the most severe finding."""
        return Severity(max(finding["severity"] for finding in self.findings))

    @property
    def is_provisional(self) -> bool:
        """Whether it is an automatic `refer_ungradable`, which a further image or a correction supersedes."""
        return self.severity == Severity.UNGRADABLE and not self.is_confirmed


class WorklistEntry(Base):
    """A patient's screening status, denormalized from the other tables so that it can be indexed."""

    __tablename__ = "worklist"
    __table_args__ = (
        Index("ix_worklist_visit_date", "clinic_id", "priority_rank", "visit_date", "patient_id"),
        Index("ix_worklist_site", "clinic_id", "priority_rank", "site", "visit_date", "patient_id"),
        Index("ix_worklist_reviewed", "clinic_id", "priority_rank", "reviewed", "visit_date", "patient_id"),
        Index("ix_worklist_recall_date", "clinic_id", "priority_rank", "recall_date", "patient_id"),
    )

    patient_id: Mapped[UUID] = mapped_column(ForeignKey("patients.id", ondelete="CASCADE"), primary_key=True)
    clinic_id: Mapped[int] = mapped_column(ForeignKey("clinics.id"))
    priority_rank: Mapped[int]  # a WorklistPriority
    visit_id: Mapped[str | None]
    visit_date: Mapped[date]  # only a sort key if the patient has no visit
    outcome: Mapped[Outcome | None]
    site: Mapped[str | None]
    reviewed: Mapped[bool]
    recall_date: Mapped[date | None]
    # The outcome and date from which the policy's interval gives `recall_date`, unless a person set it.
    recall_outcome: Mapped[Outcome | None]
    recall_start_date: Mapped[date | None]

    patient: Mapped[Patient] = relationship()
    visit: Mapped[Visit | None] = relationship(
        primaryjoin="foreign(WorklistEntry.visit_id) == Visit.id", viewonly=True
    )


class ScreeningPolicy(Base):
    """A clinic's recall intervals and quality assurance. A clinic without a row has the defaults."""

    __tablename__ = "screening_policies"

    clinic_id: Mapped[int] = mapped_column(ForeignKey("clinics.id"), primary_key=True)
    recall_months: Mapped[dict[Outcome, int]] = mapped_column(JSON)
    second_grading: Mapped[bool]
    sample_fraction: Mapped[float]

"""The fact table of the statistics and of the list of retakes."""

from datetime import date
from enum import IntFlag

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from retina_core.outcome import Outcome
from retina_screening.db.models.base import Base


class VisitFlag(IntFlag):
    """The counted properties of a visit. The values are stored, so changing one requires a migration."""

    NEEDS_GRADING = 1
    OPEN_REFERRAL = 2
    SCREENED = 4  # every image is analysed, and the outcome is not `not_screened`
    UNGRADABLE = 8
    MODEL_POSITIVE = 16  # the grading is finished, and the model's outcome was `refer` or `review`
    MODEL_NEGATIVE = 32  # the grading is finished, and the model's outcome was `no_referral`
    AWAITS_SECOND_GRADING = 64


class VisitFact(Base):
    """The values by which one visit is grouped and counted, derived whenever the visit is evaluated."""

    __tablename__ = "visit_facts"
    __table_args__ = (
        Index("ix_visit_facts_awaits_retake", "clinic_id", "awaits_retake", "visit_id"),
        Index("ix_visit_facts_start_date", "clinic_id", "start_date", "site"),
    )

    visit_id: Mapped[str] = mapped_column(ForeignKey("visits.id", ondelete="CASCADE"), primary_key=True)
    clinic_id: Mapped[int] = mapped_column(ForeignKey("clinics.id"))
    site: Mapped[str | None]
    camera: Mapped[str | None]
    outcome: Mapped[Outcome]
    flags: Mapped[int]  # a VisitFlag
    start_date: Mapped[date]
    referral_due_date: Mapped[date | None]  # None unless a referral is open
    seconds_to_grade: Mapped[int | None]  # None until the first review
    awaits_retake: Mapped[bool]  # only the latest screening of a patient who is in the programme

"""The aggregates of `visit_facts` that the statistics read. `db.visit_summaries` maintains them."""

from array import array
from collections.abc import Sequence
from datetime import date

from sqlalchemy import Dialect, ForeignKey, PrimaryKeyConstraint, Text, TypeDecorator
from sqlalchemy.orm import Mapped, mapped_column

from retina_screening.db.models.base import Base


class IntegerArray(TypeDecorator[Sequence[int]]):
    """32-bit integers in native byte order, which is little-endian on every supported platform.

    They are stored as hexadecimal text, because SQLite has no aggregate that concatenates blobs.
    """

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Sequence[int] | None, dialect: Dialect) -> str:
        """Encode the integers."""
        return array("i", value or ()).tobytes().hex()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Sequence[int]:
        """Decode the integers, without creating an object for each."""
        return array("i", bytes.fromhex(value or ""))


class VisitSummary(Base):
    """The aggregates of the visits of one period that are equal in the key columns."""

    __abstract__ = True

    clinic_id: Mapped[int] = mapped_column(ForeignKey("clinics.id"))
    month: Mapped[str]  # as YYYY-MM
    site_name: Mapped[str]  # empty if unknown
    camera: Mapped[str]  # empty if unknown
    awaits_second_grading: Mapped[bool]

    # Both are sorted. An overdue count depends on the current date, and a median on every value.
    referral_due_ordinals: Mapped[Sequence[int]] = mapped_column(IntegerArray)  # of the open referrals
    seconds_to_grade: Mapped[Sequence[int]] = mapped_column(IntegerArray)

    # The fields of `VisitCounts`.
    refer: Mapped[int]
    pending: Mapped[int]
    review: Mapped[int]
    not_screened: Mapped[int]
    refer_ungradable: Mapped[int]
    retake: Mapped[int]
    no_referral: Mapped[int]
    needs_grading: Mapped[int]
    screened: Mapped[int]
    ungradable: Mapped[int]
    true_positives: Mapped[int]
    false_negatives: Mapped[int]
    true_negatives: Mapped[int]
    false_positives: Mapped[int]


class DailyVisitSummary(VisitSummary):
    """The summary of the visits that started on one date."""

    __tablename__ = "daily_visit_summaries"
    __table_args__ = (
        PrimaryKeyConstraint(
            "clinic_id", "month", "site_name", "camera", "awaits_second_grading", "start_date"
        ),
    )

    start_date: Mapped[date]


class MonthlyVisitSummary(VisitSummary):
    """The sum of one month's daily summaries."""

    __tablename__ = "monthly_visit_summaries"
    __table_args__ = (
        PrimaryKeyConstraint("clinic_id", "month", "site_name", "camera", "awaits_second_grading"),
    )


class StaleVisitSummary(Base):
    """A site and date whose facts have changed. Triggers on `visit_facts` insert these rows."""

    __tablename__ = "stale_visit_summaries"

    clinic_id: Mapped[int] = mapped_column(ForeignKey("clinics.id"), primary_key=True)
    site_name: Mapped[str] = mapped_column(primary_key=True)
    start_date: Mapped[date] = mapped_column(primary_key=True)

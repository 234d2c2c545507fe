"""The dates by which referrals must be closed."""

from datetime import date, timedelta

from sqlalchemy import ColumnElement, case

from retina_screening.db.models import Visit

# A referral that is still open this long after the visit's last image is overdue.
URGENT_REFERRAL_DEADLINE = timedelta(days=14)
ROUTINE_REFERRAL_DEADLINE = timedelta(days=91)


def compute_due_date(visit: Visit) -> date:
    """Return the last date on which an open referral of `visit` is not overdue."""
    return visit.end_date + (URGENT_REFERRAL_DEADLINE if visit.urgent else ROUTINE_REFERRAL_DEADLINE)


def build_overdue_condition(today: date) -> ColumnElement[bool]:
    """Return `compute_due_date(visit) < today` as a condition on `Visit`."""
    return Visit.end_date < case(
        (Visit.urgent, today - URGENT_REFERRAL_DEADLINE), else_=today - ROUTINE_REFERRAL_DEADLINE
    )

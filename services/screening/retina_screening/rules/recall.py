"""Recall intervals."""

from calendar import monthrange
from datetime import date

from retina_core.outcome import Outcome

# For a referral, the interval applies once it is closed.
DEFAULT_RECALL_MONTHS: dict[Outcome, int] = {
    "no_referral": 12,
    "refer": 12,
    "refer_ungradable": 12,
    "retake": 1,
    "not_screened": 0,
}


def add_months(start_date: date, month_count: int) -> date:
    """Return the date `month_count` months later, or the last date of that month if it is shorter.

    Examples
    --------
    >>> add_months(date(2024, 1, 31), 13)
    datetime.date(2025, 2, 28)
    """
    year, month_index = divmod(12 * start_date.year + start_date.month - 1 + month_count, 12)
    return date(year, month_index + 1, min(start_date.day, monthrange(year, month_index + 1)[1]))

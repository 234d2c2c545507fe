"""Cumulative job statistics. They are stored in the database so that every API process can export them."""

from collections.abc import Mapping
from functools import cache

from sqlalchemy import Insert, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from retina_screening.db.models import JobStatistic
from retina_screening.enums import StatisticCategory


def record_durations(session: Session, durations: Mapping[StatisticCategory, Mapping[str, float]]) -> None:
    """Increment the count of each category and name in `durations`, and add its duration in seconds.

    Call this last in a transaction, because all workers contend for these rows.
    """
    # Sorting makes concurrent workers lock the rows in the same order.
    rows = [
        {"category": category, "name": name, "count": 1, "seconds": seconds}
        for category, seconds_by_name in sorted(durations.items())
        for name, seconds in sorted(seconds_by_name.items())
    ]
    session.connection().execute(_build_upsert(session.get_bind().dialect.name), rows)


@cache
def _build_upsert(dialect_name: str) -> Insert:
    insert = postgresql.insert(JobStatistic) if dialect_name == "postgresql" else sqlite.insert(JobStatistic)
    increments = {"count": JobStatistic.count + 1, "seconds": JobStatistic.seconds + insert.excluded.seconds}
    return insert.on_conflict_do_update(index_elements=["category", "name"], set_=increments)


def read_statistics(session: Session, category: StatisticCategory) -> dict[str, JobStatistic]:
    """Return the statistics of `category`, keyed by name."""
    rows = session.scalars(select(JobStatistic).filter_by(category=category))
    return {statistic.name: statistic for statistic in rows}

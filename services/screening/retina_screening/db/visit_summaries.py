"""Maintenance and retrieval of the daily and monthly summaries of `visit_facts`.

Triggers record the site and date of each changed fact, whether an ORM flush, a bulk statement or a cascade
changed it. `lock_clinic` recounts those before its transaction commits, so no reader sees a stale summary.
"""

from calendar import monthrange
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import date
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, type_coerce, union_all

from retina_screening.db.models import (
    DailyVisitSummary,
    MonthlyVisitSummary,
    StaleVisitSummary,
    VisitFact,
    VisitFlag,
)
from retina_screening.db.models.visit_summaries import IntegerArray


class VisitCounts(NamedTuple):
    """The number of visits with each outcome and property. Agreement takes the graders as the reference."""

    refer: int = 0
    pending: int = 0
    review: int = 0
    not_screened: int = 0
    refer_ungradable: int = 0
    retake: int = 0
    no_referral: int = 0
    needs_grading: int = 0
    screened: int = 0
    ungradable: int = 0
    true_positives: int = 0
    false_negatives: int = 0
    true_negatives: int = 0
    false_positives: int = 0


class VisitGroup(NamedTuple):
    """The aggregates of the visits that are equal in the first four fields. See `VisitSummary`."""

    month: str
    site_name: str
    camera: str
    awaits_second_grading: bool
    referral_due_ordinals: Sequence[int]
    seconds_to_grade: Sequence[int]
    counts: Sequence[int]  # in the order of `VisitCounts`


# Each count beside those of the outcomes, with the outcome (None for any) and the flag that it requires.
_FLAG_COUNTS = {
    "needs_grading": (None, VisitFlag.NEEDS_GRADING),
    "screened": (None, VisitFlag.SCREENED),
    "ungradable": (None, VisitFlag.UNGRADABLE),
    "true_positives": ("refer", VisitFlag.MODEL_POSITIVE),
    "false_negatives": ("refer", VisitFlag.MODEL_NEGATIVE),
    "true_negatives": ("no_referral", VisitFlag.MODEL_NEGATIVE),
    "false_positives": ("no_referral", VisitFlag.MODEL_POSITIVE),
}
_KEY_NAMES, _ARRAY_NAMES = VisitGroup._fields[:4], VisitGroup._fields[4:6]
_COLUMN_NAMES = (*_KEY_NAMES, *_ARRAY_NAMES, *VisitCounts._fields)
_DAILY, _MONTHLY = DailyVisitSummary.__table__.c, MonthlyVisitSummary.__table__.c

_FACT_SITE_NAME = func.coalesce(VisitFact.site, "")
_FACT_QUERY = select(
    VisitFact.start_date,
    _FACT_SITE_NAME,
    func.coalesce(VisitFact.camera, ""),
    VisitFact.outcome,
    VisitFact.flags,
    VisitFact.referral_due_date,
    VisitFact.seconds_to_grade,
)
_MONTHLY_QUERY = select(*(_MONTHLY[name] for name in _COLUMN_NAMES))
_DAILY_SUM_QUERY = select(
    *(_DAILY[name] for name in _KEY_NAMES),
    *(type_coerce(func.aggregate_strings(_DAILY[name], ""), IntegerArray) for name in _ARRAY_NAMES),
    *(func.sum(_DAILY[name]) for name in VisitCounts._fields),
).group_by(*(_DAILY[name] for name in _KEY_NAMES))


def fetch_groups(
    connection: Connection,
    clinic_id: int,
    start_date: date,
    end_date: date,
    site_names: Collection[str] | None = None,
) -> list[VisitGroup]:
    """Return the groups of the visits that started between two inclusive dates, at `site_names` if given."""
    start_month, end_month = format_month(start_date), format_month(end_date)
    partial_months = {start_month} if start_date.day > 1 else set()
    if end_date < _get_month_end(end_date):
        partial_months.add(end_month)
    queries = [_MONTHLY_QUERY.where(_MONTHLY.month.between(start_month, end_month))]
    if partial_months:
        queries = [
            queries[0].where(_MONTHLY.month.not_in(partial_months)),
            _DAILY_SUM_QUERY.where(
                _DAILY.month.in_(partial_months), _DAILY.start_date.between(start_date, end_date)
            ),
        ]
    queries = [query.filter_by(clinic_id=clinic_id) for query in queries]
    if site_names is not None:
        queries = [query.where(query.selected_columns.site_name.in_(site_names)) for query in queries]
    # A single statement has a single snapshot, so a visit whose date is being corrected counts once.
    rows = connection.execute(union_all(*queries)).all()
    return [_create_group(row, is_sorted=row[0] not in partial_months) for row in rows]


def refresh_summaries(connection: Connection, clinic_id: int) -> None:
    """Recount the clinic's stale summaries. The transaction must hold the clinic lock."""
    statement = delete(StaleVisitSummary).filter_by(clinic_id=clinic_id)
    dates_by_key = defaultdict(list)
    for site_name, start_date in connection.execute(
        statement.returning(StaleVisitSummary.site_name, StaleVisitSummary.start_date)
    ):
        dates_by_key[format_month(start_date), site_name].append(start_date)
    for (month, site_name), dates in dates_by_key.items():
        key = {"clinic_id": clinic_id, "month": month, "site_name": site_name}
        connection.execute(delete(DailyVisitSummary).filter_by(**key).where(_DAILY.start_date.in_(dates)))
        connection.execute(delete(MonthlyVisitSummary).filter_by(**key))
        conditions = VisitFact.start_date.in_(dates), _FACT_SITE_NAME.in_([site_name])
        if daily_rows := _count_facts(connection, clinic_id, *conditions):
            connection.execute(insert(DailyVisitSummary), daily_rows)
        if groups := _sum_daily_summaries(connection, **key):
            connection.execute(
                insert(MonthlyVisitSummary), [_build_row(clinic_id, group) for group in groups]
            )


def rebuild_summaries(connection: Connection, clinic_id: int) -> None:
    """Recount all of the clinic's summaries. The transaction must hold the clinic lock."""
    for model in (DailyVisitSummary, MonthlyVisitSummary, StaleVisitSummary):
        connection.execute(delete(model).filter_by(clinic_id=clinic_id))
    keys = select(VisitFact.clinic_id, _FACT_SITE_NAME, VisitFact.start_date).distinct()
    keys = keys.where(VisitFact.clinic_id == clinic_id)
    connection.execute(insert(StaleVisitSummary).from_select(["clinic_id", "site_name", "start_date"], keys))
    refresh_summaries(connection, clinic_id)


def list_months(connection: Connection, clinic_id: int) -> list[str]:
    """Return the months in which the clinic has a fact or a summary, in ascending order."""
    months = set(
        map(
            format_month,
            connection.scalars(select(VisitFact.start_date).filter_by(clinic_id=clinic_id).distinct()),
        )
    )
    for columns in (_DAILY, _MONTHLY):
        months.update(connection.scalars(select(columns.month).filter_by(clinic_id=clinic_id).distinct()))
    return sorted(months)


def is_month_consistent(connection: Connection, clinic_id: int, month: str) -> bool:
    """Return whether the summaries of `month` equal a recount. The transaction must hold the clinic lock."""
    start_date, key = date.fromisoformat(f"{month}-01"), {"clinic_id": clinic_id, "month": month}
    is_in_month = VisitFact.start_date.between(start_date, _get_month_end(start_date))
    monthly_rows = [_build_row(clinic_id, group) for group in _sum_daily_summaries(connection, **key)]
    return all(
        _freeze_rows(connection.execute(select(*columns).filter_by(**key)).mappings()) == _freeze_rows(rows)
        for columns, rows in [
            (_DAILY, _count_facts(connection, clinic_id, is_in_month)),
            (_MONTHLY, monthly_rows),
        ]
    )


def format_month(value: date) -> str:
    """Return the month of `value` as YYYY-MM."""
    return f"{value.year:04}-{value.month:02}"


def _get_month_end(value: date) -> date:
    return value.replace(day=monthrange(value.year, value.month)[1])


def _count_facts(
    connection: Connection, clinic_id: int, *conditions: ColumnElement[bool]
) -> list[dict[str, Any]]:
    """Return the rows of `DailyVisitSummary` for the facts that satisfy `conditions`."""
    facts_by_key = defaultdict(list)
    query = _FACT_QUERY.where(VisitFact.clinic_id == clinic_id, *conditions)
    for start_date, site_name, camera, outcome, flags, due_date, seconds in connection.execute(query).all():
        awaits_second_grading = bool(flags & VisitFlag.AWAITS_SECOND_GRADING.value)
        facts_by_key[start_date, site_name, camera, awaits_second_grading].append(
            (outcome, flags, due_date, seconds)
        )
    rows = []
    for (start_date, site_name, camera, awaits_second_grading), facts in facts_by_key.items():
        outcomes, flag_values, due_dates, durations = zip(*facts, strict=True)
        group = VisitGroup(
            format_month(start_date),
            site_name,
            camera,
            awaits_second_grading,
            referral_due_ordinals=sorted(due_date.toordinal() for due_date in due_dates if due_date),
            seconds_to_grade=sorted(seconds for seconds in durations if seconds is not None),
            counts=_count_visits(outcomes, flag_values),
        )
        rows.append(_build_row(clinic_id, group) | {"start_date": start_date})
    return rows


def _count_visits(outcomes: Sequence[str], flag_values: Sequence[int]) -> VisitCounts:
    counts = Counter(outcomes)
    for (outcome, flags), visit_count in Counter(zip(outcomes, flag_values, strict=True)).items():
        for name, (required_outcome, flag) in _FLAG_COUNTS.items():
            if required_outcome in (None, outcome) and flags & flag.value:
                counts[name] += visit_count
    return VisitCounts(**counts)


def _sum_daily_summaries(connection: Connection, **key: object) -> list[VisitGroup]:
    rows = connection.execute(_DAILY_SUM_QUERY.filter_by(**key))
    return [_create_group(row, is_sorted=False) for row in rows]


def _create_group(row: Sequence[Any], *, is_sorted: bool) -> VisitGroup:
    """Convert a row with `_COLUMN_NAMES`. Arrays that were concatenated need sorting."""
    month, site_name, camera, awaits_second_grading, due_ordinals, seconds, *counts = row
    if not is_sorted:
        due_ordinals, seconds = sorted(due_ordinals), sorted(seconds)
    return VisitGroup(month, site_name, camera, awaits_second_grading, due_ordinals, seconds, counts)


def _build_row(clinic_id: int, group: VisitGroup) -> dict[str, Any]:
    return dict(zip(_COLUMN_NAMES, (*group[:-1], *group.counts), strict=True), clinic_id=clinic_id)


def _freeze_rows(rows: Iterable[Any]) -> set[frozenset[tuple[str, object]]]:
    return {
        frozenset((name, tuple(value) if name in _ARRAY_NAMES else value) for name, value in row.items())
        for row in rows
    }

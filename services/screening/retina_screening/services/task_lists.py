"""The lists of the coordinator's pages. docs/screens.md defines each one."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal

from sqlalchemy import ColumnElement, false, func, or_, select, true
from sqlalchemy.orm import Session, joinedload

from retina_core.outcome import REFERRAL_OUTCOMES, Outcome
from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, Patient, Visit, VisitFact, WorklistEntry
from retina_screening.db.pagination import (
    VISIT_CURSOR,
    WORKLIST_CURSOR,
    PageRequest,
    PriorityCap,
    ResultPage,
    build_priority_segments,
    fetch_by_segment,
)
from retina_screening.enums import WorklistPriority
from retina_screening.rules.referral_deadlines import build_overdue_condition, compute_due_date
from retina_screening.rules.second_grading import build_blinded_condition
from retina_screening.services.patient_search import search_patients
from retina_screening.services.policies import load_policy
from retina_screening.services.worklist import list_outcome_priorities

ListName = Literal["patients", "grading", "referrals", "retakes", "due", "due_soon", "visits"]

# The size of these lists follows the outstanding work, not the archive, so counting them is cheap.
COUNTED_LISTS: tuple[ListName, ...] = ("grading", "referrals", "retakes", "due", "due_soon")
DUE_SOON_PERIOD = timedelta(days=30)

_PATIENT_LISTS: tuple[ListName, ...] = ("patients", "due", "due_soon")


@dataclass(frozen=True)
class ListFilter:
    """Conditions that a row must all satisfy. Dates are inclusive, and None means no restriction."""

    search_text: str | None = None
    outcomes: Collection[Outcome] = ()
    site: str | None = None
    start_date: date | None = None
    end_date: date | None = None


@dataclass(frozen=True)
class ListRow:
    """A patient with one visit. `due_date` is that of the referral in "referrals", else of the recall."""

    patient: Patient
    visit: Visit | None
    due_date: date | None


@dataclass(frozen=True)
class ListView:
    """One page of a list, and the number of rows that the same filter selects in each counted list."""

    page: ResultPage[ListRow]
    row_counts: dict[ListName, int]


def get_list_view(
    database: Database, api_key: ApiKey, name: ListName, row_filter: ListFilter, page_request: PageRequest
) -> ListView:
    """Return one page of the list `name`, with the row counts."""
    with database.read_session() as session:
        reader = _ListReader(session, api_key, row_filter)
        row_counts = {counted_name: reader.count_rows(counted_name) for counted_name in COUNTED_LISTS}
        return ListView(reader.fetch_page(name, page_request), row_counts)


def list_rows(
    database: Database, api_key: ApiKey, name: ListName, row_filter: ListFilter, page_request: PageRequest
) -> ResultPage[ListRow]:
    """Return one page of the list `name`."""
    with database.read_session() as session:
        return _ListReader(session, api_key, row_filter).fetch_page(name, page_request)


class _ListReader:
    """Queries the lists with one filter. A visit whose first grading is hidden is listed as `review`."""

    def __init__(self, session: Session, api_key: ApiKey, row_filter: ListFilter) -> None:
        self._session, self._filter = session, row_filter
        self._clinic_id, self._today = api_key.clinic_id, api_key.clinic.get_today()
        self._is_blinded = build_blinded_condition(api_key, load_policy(session, self._clinic_id))
        self._match_patient = search_patients(session, self._clinic_id, row_filter.search_text)

    def count_rows(self, name: ListName) -> int:
        model = WorklistEntry if name in _PATIENT_LISTS else Visit
        query = select(func.count(model.clinic_id)).where(*self._iterate_conditions(name))
        query = query.where(or_(false(), *self._build_segments(name).values()))
        return self._session.scalars(query).one()

    def fetch_page(self, name: ListName, request: PageRequest) -> ResultPage[ListRow]:
        conditions, segments = self._iterate_conditions(name), self._build_segments(name)
        if name in _PATIENT_LISTS:
            sort_date = WorklistEntry.visit_date if name == "patients" else WorklistEntry.recall_date
            entry_query = select(WorklistEntry).options(
                joinedload(WorklistEntry.patient),
                # For a nested inner join, SQLite would first materialize every visit with its patient.
                joinedload(WorklistEntry.visit).joinedload(Visit.patient, innerjoin=False),
            )
            entries = fetch_by_segment(
                self._session,
                entry_query.where(*conditions),
                segments,
                (sort_date, WorklistEntry.patient_id),
                WORKLIST_CURSOR,
                request,
            )
            rows = [ListRow(entry.patient, entry.visit, entry.recall_date) for entry in entries.items]
            return ResultPage(rows, entries.next_cursor)
        if name == "referrals":
            is_overdue = build_overdue_condition(self._today)
            conditions_in_order = [
                timing & segment for timing in (is_overdue, ~is_overdue) for segment in segments.values()
            ]
            segments = dict(enumerate(conditions_in_order))
        visit_query, sort_columns = select(Visit).where(*conditions), (Visit.start_date, Visit.id)
        visits = fetch_by_segment(self._session, visit_query, segments, sort_columns, VISIT_CURSOR, request)
        rows = [
            ListRow(visit.patient, visit, compute_due_date(visit) if name == "referrals" else None)
            for visit in visits.items
        ]
        return ResultPage(rows, visits.next_cursor)

    def _build_segments(self, name: ListName) -> dict[int, ColumnElement[bool]]:
        """Return the condition of each priority that the list and the outcome filter admit."""
        is_blinded = self._is_blinded
        if name in _PATIENT_LISTS:
            column, priorities = WorklistEntry.priority_rank, list(WorklistPriority)
            is_blinded = None if is_blinded is None else WorklistEntry.visit.has(is_blinded)
        else:
            column, priorities = Visit.priority_rank, list_outcome_priorities(self._filter.outcomes)
        if name in ("referrals", "retakes"):
            list_priorities = list_outcome_priorities(
                REFERRAL_OUTCOMES if name == "referrals" else ["retake"]
            )
            priorities = [priority for priority in priorities if priority in list_priorities]
        cap = None if is_blinded is None else PriorityCap(is_blinded, WorklistPriority.REVIEW)
        return build_priority_segments(column, priorities, cap)

    def _iterate_conditions(self, name: ListName) -> Iterator[ColumnElement[bool]]:
        is_patient_list = name in _PATIENT_LISTS
        model = WorklistEntry if is_patient_list else Visit
        visit_date = WorklistEntry.visit_date if is_patient_list else Visit.start_date
        row_filter = self._filter
        yield self._match_patient(model.clinic_id, model.patient_id)
        yield self._build_membership_condition(name)
        if row_filter.site is not None:
            yield model.site == row_filter.site
        if row_filter.start_date:
            yield visit_date >= row_filter.start_date
        if row_filter.end_date:
            yield visit_date <= row_filter.end_date
        if is_patient_list and (row_filter.start_date or row_filter.end_date):
            yield WorklistEntry.visit_id.is_not(None)
        if is_patient_list and row_filter.outcomes:
            yield self._build_entry_outcome_condition()

    def _build_entry_outcome_condition(self) -> ColumnElement[bool]:
        has_outcome = WorklistEntry.outcome.in_(self._filter.outcomes)
        if self._is_blinded is None:
            return has_outcome
        is_blinded = WorklistEntry.visit.has(self._is_blinded)
        return has_outcome | is_blinded if "review" in self._filter.outcomes else has_outcome & ~is_blinded

    def _build_membership_condition(self, name: ListName) -> ColumnElement[bool]:
        # `IS true` and `IS false` cannot use an index.
        match name:
            case "grading":
                return Visit.needs_grading == true()
            case "referrals":
                return Visit.closed == false()
            case "retakes":
                facts = select(VisitFact.visit_id).filter_by(clinic_id=self._clinic_id, awaits_retake=True)
                # With IN, SQLite starts from every retake, even if a search selects few visits.
                has_fact = facts.where(VisitFact.visit_id == Visit.id).exists()
                awaits_retake = has_fact if self._filter.search_text else Visit.id.in_(facts)
                return awaits_retake & (Visit.closed == false())
            case "due":
                return WorklistEntry.recall_date <= self._today
            case "due_soon":
                return WorklistEntry.recall_date.between(
                    self._today + timedelta(days=1), self._today + DUE_SOON_PERIOD
                )
            case "patients" | "visits":
                return true()

"""Queries of visits."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import date

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session, joinedload, selectinload

from retina_core.exceptions import NotFoundError
from retina_core.outcome import Outcome
from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, Image, Patient, Visit, VisitAlias, WorklistEntry
from retina_screening.db.pagination import (
    VISIT_CURSOR,
    PageRequest,
    PriorityCap,
    ResultPage,
    fetch_by_priority,
)
from retina_screening.db.queries import find_patient, require_patient
from retina_screening.enums import WorklistPriority
from retina_screening.rules.second_grading import build_blinded_condition
from retina_screening.services.patient_evidence import load_visits
from retina_screening.services.policies import load_policy
from retina_screening.services.results import list_unique_images
from retina_screening.services.worklist import list_outcome_priorities


class VisitNotFoundError(NotFoundError):
    """A visit id is unknown or another clinic's."""

    def __init__(self) -> None:
        super().__init__("There is no such visit.")


@dataclass(frozen=True)
class VisitDetail:
    """A visit with its reviews and referrals loaded, and its images with their complete results."""

    visit: Visit
    images: list[Image]


@dataclass(frozen=True)
class VisitFilter:
    """Conditions that a visit must all satisfy. Dates are inclusive, and None means no restriction."""

    outcomes: Collection[Outcome] = ()
    start_date: date | None = None
    end_date: date | None = None
    patient_id: str | None = None
    site: str | None = None
    needs_grading: bool | None = None
    closed: bool | None = None


def list_visits(
    database: Database,
    clinic_id: int,
    visit_filter: VisitFilter,
    page_request: PageRequest,
    viewer: ApiKey | None = None,
) -> ResultPage[Visit]:
    """Return one page of visits, the most urgent first, and the oldest first within each outcome.

    A visit whose first grading is hidden from `viewer` is ordered and filtered as `review`.
    """
    query = select(Visit).where(*_iterate_conditions(visit_filter))
    with database.read_session() as session:
        if visit_filter.patient_id is None:
            query = query.filter_by(clinic_id=clinic_id)
        elif patient := find_patient(session, clinic_id, visit_filter.patient_id):
            query = query.filter_by(patient_id=patient.id)
        else:
            return ResultPage([], None)
        is_blinded = build_blinded_condition(viewer, load_policy(session, clinic_id))
        if visit_filter.closed is not None:
            is_closed = Visit.closed if is_blinded is None else Visit.closed & ~is_blinded
            query = query.where(is_closed == visit_filter.closed)
        return fetch_by_priority(
            session,
            query,
            list_outcome_priorities(visit_filter.outcomes),
            (Visit.priority_rank, Visit.start_date, Visit.id),
            VISIT_CURSOR,
            page_request,
            None if is_blinded is None else PriorityCap(is_blinded, WorklistPriority.REVIEW),
        )


def get_patient_visits(
    database: Database, api_key: ApiKey, identifier: str
) -> tuple[WorklistEntry, list[VisitDetail]]:
    """Return a patient's worklist entry and their visits, newest first."""
    with database.read_session() as session:
        patient = require_patient(session, api_key.clinic_id, identifier)
        entry = session.get_one(WorklistEntry, patient.id, options=[joinedload(WorklistEntry.patient)])
        return entry, _load_details(session, patient, load_visits(session, patient)[::-1])


def get_visit(database: Database, api_key: ApiKey, visit_id: str) -> VisitDetail:
    """Return a visit of the key's clinic, or raise `VisitNotFoundError`."""
    with database.read_session() as session:
        visit = require_visit(session, api_key.clinic_id, visit_id)
        [detail] = _load_details(session, visit.patient, [visit])
        return detail


def require_visit(session: Session, clinic_id: int, visit_id: str) -> Visit:
    """Return the clinic's visit `visit_id`. The id of a visit that was merged resolves to the merged one."""
    if not visit_id.isprintable():  # PostgreSQL rejects NUL
        raise VisitNotFoundError
    alias = session.get(VisitAlias, visit_id)
    options = [selectinload(Visit.reviews), selectinload(Visit.referrals)]
    visit = session.get(Visit, alias.visit_id if alias else visit_id, options=options)
    if visit is None or visit.clinic_id != clinic_id:
        raise VisitNotFoundError
    return visit


def find_image_visit(database: Database, image: Image) -> Visit | None:
    """Return the visit of `image`, or None if it is held."""
    if image.patient_id is None:
        return None
    # The dates also locate a duplicate, which `image_ids` omits.
    query = select(Visit).filter_by(patient_id=image.patient_id)
    query = query.where(Visit.start_date <= image.capture_date, Visit.end_date >= image.capture_date)
    with database.read_session() as session:
        return max(session.scalars(query), key=lambda visit: str(image.id) in visit.image_ids, default=None)


def _load_details(session: Session, patient: Patient, visits: list[Visit]) -> list[VisitDetail]:
    images = list_unique_images(session, [patient.id], with_results=True)
    return [
        VisitDetail(visit, [image for image in images if str(image.id) in visit.image_ids])
        for visit in visits
    ]


def _iterate_conditions(visit_filter: VisitFilter) -> Iterator[ColumnElement[bool]]:
    if visit_filter.start_date:
        yield Visit.start_date >= visit_filter.start_date
    if visit_filter.end_date:
        yield Visit.start_date <= visit_filter.end_date
    if visit_filter.site is not None:
        yield Visit.site == visit_filter.site
    if visit_filter.needs_grading is not None:
        yield Visit.needs_grading == visit_filter.needs_grading

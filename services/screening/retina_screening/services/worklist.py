"""The worklist: one entry per patient, updated in the transaction that changes the patient's data."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import get_args

from sqlalchemy import ColumnElement, false, select
from sqlalchemy.orm import Session, joinedload

from retina_core.outcome import REFERRAL_OUTCOMES, Outcome
from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, Clinic, Patient, Visit, WorklistEntry
from retina_screening.db.pagination import (
    WORKLIST_CURSOR,
    PageRequest,
    PriorityCap,
    ResultPage,
    fetch_by_priority,
)
from retina_screening.db.queries import find_patient
from retina_screening.enums import UNDECIDED_OUTCOMES, WorklistPriority
from retina_screening.rules.recall import add_months
from retina_screening.rules.second_grading import build_blinded_condition
from retina_screening.services.patient_evidence import PatientEvidence
from retina_screening.services.patient_search import search_patients
from retina_screening.services.policies import load_policy
from retina_screening.services.visit_facts import update_facts

CLOSABLE_OUTCOMES = (*REFERRAL_OUTCOMES, "retake")


@dataclass(frozen=True)
class WorklistFilter:
    """Conditions that an entry must all satisfy. Dates are inclusive."""

    outcomes: Collection[Outcome] = ()
    start_date: date | None = None
    end_date: date | None = None
    patient_id: str | None = None
    search_text: str | None = None
    site: str | None = None
    unreviewed: bool = False
    due: bool = False
    closed: bool = False


def list_entries(
    database: Database,
    clinic_id: int,
    entry_filter: WorklistFilter,
    page_request: PageRequest,
    viewer: ApiKey | None = None,
) -> ResultPage[WorklistEntry]:
    """Return one page of entries, ordered by priority and then by visit date, or by recall date if `due`.

    A visit whose first grading is hidden from `viewer` is ordered and filtered as `review`.
    """
    sort_date = WorklistEntry.recall_date if entry_filter.due else WorklistEntry.visit_date
    query = (
        select(WorklistEntry)
        .where(*_iterate_conditions(entry_filter))
        .options(joinedload(WorklistEntry.patient), joinedload(WorklistEntry.visit).lazyload(Visit.patient))
    )
    with database.read_session() as session:
        if entry_filter.due:
            query = query.where(WorklistEntry.recall_date <= session.get_one(Clinic, clinic_id).get_today())
        if entry_filter.patient_id is not None:
            if (patient := find_patient(session, clinic_id, entry_filter.patient_id)) is None:
                return ResultPage([], None)
            query = query.filter_by(patient_id=patient.id)
        match_patient = search_patients(session, clinic_id, entry_filter.search_text)
        query = query.where(match_patient(WorklistEntry.clinic_id, WorklistEntry.patient_id))
        is_blinded = build_blinded_condition(viewer, load_policy(session, clinic_id))
        return fetch_by_priority(
            session,
            query,
            _list_priorities(entry_filter),
            (WorklistEntry.priority_rank, sort_date, WorklistEntry.patient_id),
            WORKLIST_CURSOR,
            page_request,
            None
            if is_blinded is None
            else PriorityCap(WorklistEntry.visit.has(is_blinded), WorklistPriority.REVIEW),
        )


def list_outcome_priorities(outcomes: Collection[Outcome]) -> list[WorklistPriority]:
    """Return the priorities of visits with one of `outcomes`, or with any outcome if it is empty."""
    priorities = {WorklistPriority[outcome.upper()] for outcome in outcomes or get_args(Outcome)}
    if WorklistPriority.REFER in priorities:
        priorities.add(WorklistPriority.URGENT)
    return sorted(priorities)


def create_empty_entry(patient: Patient, today: date) -> WorklistEntry:
    """Return the entry of a new patient, who is due immediately."""
    return WorklistEntry(patient=patient, **get_empty_entry_values(patient.clinic_id, today))


def get_empty_entry_values(clinic_id: int, today: date) -> dict[str, object]:
    """Return the columns of a new patient's entry, except `patient_id`."""
    return {
        "clinic_id": clinic_id,
        "priority_rank": int(WorklistPriority.NO_VISIT),
        "visit_date": today,
        "reviewed": False,
        "recall_date": today,
    }


def update_entry(session: Session, evidence: PatientEvidence) -> None:
    """Recompute the patient's entry and the facts of their visits, which must be evaluated."""
    entry = session.get_one(WorklistEntry, evidence.patient.id)
    screening_visit = _find_latest_screening(evidence)
    update_facts(session, evidence, screening_visit)
    _update_recall(session, entry, evidence, screening_visit)
    if screening_visit is None:
        entry.priority_rank, entry.reviewed = WorklistPriority.NO_VISIT, False
        entry.visit_id, entry.outcome, entry.site = None, None, None
        return
    visit = _select_priority_visit(evidence.visits, screening_visit)
    entry.priority_rank, entry.outcome = _get_priority(visit), visit.outcome
    entry.visit_id, entry.visit_date, entry.site = visit.id, visit.start_date, visit.site
    entry.reviewed = visit.reviewed and not any(visit.needs_grading for visit in evidence.visits)


def _list_priorities(entry_filter: WorklistFilter) -> list[WorklistPriority]:
    if entry_filter.closed:
        return [WorklistPriority.CLOSED]
    if entry_filter.outcomes:
        return list_outcome_priorities(entry_filter.outcomes)
    if entry_filter.start_date or entry_filter.end_date or entry_filter.unreviewed:
        return [priority for priority in WorklistPriority if priority != WorklistPriority.NO_VISIT]
    return list(WorklistPriority)


def _iterate_conditions(entry_filter: WorklistFilter) -> Iterator[ColumnElement[bool]]:
    if entry_filter.closed and entry_filter.outcomes:
        yield WorklistEntry.outcome.in_(entry_filter.outcomes)
    if entry_filter.start_date:
        yield WorklistEntry.visit_date >= entry_filter.start_date
    if entry_filter.end_date:
        yield WorklistEntry.visit_date <= entry_filter.end_date
    if entry_filter.site is not None:
        yield WorklistEntry.site == entry_filter.site
    if entry_filter.unreviewed:
        yield WorklistEntry.reviewed == false()  # `IS false` cannot use the index


def _get_priority(visit: Visit) -> WorklistPriority:
    is_closed = visit.closed and visit.outcome in CLOSABLE_OUTCOMES and not visit.needs_grading
    return WorklistPriority.CLOSED if is_closed else WorklistPriority(visit.priority_rank)


def _find_latest_screening(evidence: PatientEvidence) -> Visit | None:
    """Return the newest visit, preferring those that screened for disease, and then those with images."""
    return max(
        evidence.visits,
        key=lambda visit: (visit.outcome != "not_screened", bool(visit.image_ids), visit.start_date),
        default=None,
    )


def _select_priority_visit(visits: Sequence[Visit], screening_visit: Visit) -> Visit:
    """Return the most severe visit that needs action, otherwise the newest with images."""
    actionable_visits = [visit for visit in visits if visit.open_referral or visit.needs_grading]
    if screening_visit.outcome == "retake" and not screening_visit.closed:
        actionable_visits.append(screening_visit)
    if actionable_visits:
        return min(
            actionable_visits,
            key=lambda visit: (_get_priority(visit), not visit.needs_grading, visit.start_date),
        )
    return next((visit for visit in reversed(visits) if visit.image_ids), screening_visit)


def _update_recall(
    session: Session, entry: WorklistEntry, evidence: PatientEvidence, screening_visit: Visit | None
) -> None:
    """Set the date that a person last chose, unless a later visit satisfied it; else the policy's."""
    patient = evidence.patient
    entry.recall_date, entry.recall_outcome, entry.recall_start_date = None, None, None
    if patient.screening_status != "active":
        return
    choices: list[tuple[datetime, date | None]] = [
        (review.created_at, review.recall_date)
        for visit in evidence.visits
        if visit.next_stage != "second"  # the date would disclose the first grading
        for review in visit.reviews
        # A date that was chosen from another patient's images does not apply.
        if review.recall_date and (not review.image_keys or review.image_keys.keys() & evidence.images.keys())
    ]
    if patient.recall_set_at:
        choices.append((patient.recall_set_at, patient.recall_date))
    choice = max(choices, key=lambda choice: choice[0], default=None)
    if choice and not _has_attended_since(evidence, choice[0]):
        entry.recall_date = choice[1]
    elif screening_visit is None:
        entry.recall_date = (
            session.get_one(Clinic, patient.clinic_id).to_local_time(patient.created_at).date()
        )
    elif _is_concluded(screening_visit):
        entry.recall_outcome, entry.recall_start_date = screening_visit.outcome, screening_visit.end_date
        entry.recall_date = add_months(
            screening_visit.end_date, evidence.policy.recall_months[screening_visit.outcome]
        )


def _is_concluded(visit: Visit) -> bool:
    """Return whether `visit` waits for no analysis, decision, second grading or closure of a referral."""
    return (
        visit.outcome not in UNDECIDED_OUTCOMES and visit.next_stage != "second" and not visit.open_referral
    )


def _has_attended_since(evidence: PatientEvidence, timestamp: datetime) -> bool:
    """Return whether the patient's newest colour session arrived entirely after `timestamp`."""
    images = [
        image
        for image_id, image in evidence.images.items()
        if evidence.automatic_assessments[image_id].may_be_colour
    ]
    return bool(images) and all(
        image.created_at > timestamp for image in images if image.capture_date == images[-1].capture_date
    )

"""The history of a patient or a visit, assembled from its images, reviews, referrals and audit entries."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from retina_core.outcome import EYES
from retina_screening.db.database import Database
from retina_screening.db.models import (
    ApiKey,
    AuditEntry,
    Image,
    ImageGrading,
    ImageUploader,
    Patient,
    Review,
    Visit,
)
from retina_screening.db.queries import require_patient
from retina_screening.enums import Severity
from retina_screening.rules.second_grading import get_signer_name, is_blinded
from retina_screening.services.patient_evidence import load_visits
from retina_screening.services.visits import require_visit

EventType = Literal["arrival", "correction", "move", "grading", "review", "referral", "closure", "record"]

_PATIENT_ACTIONS = ("patient.changed", "patient.recall_changed", "patient.image_moved")
_FIELD_LABELS = {"captured_at": "date", "microns_per_pixel": "scale"}
_REFERRAL_LABELS = {
    Severity.UNGRADABLE: "Referral as ungradable",
    Severity.ROUTINE: "Referral",
    Severity.URGENT: "Urgent referral",
}


@dataclass(frozen=True)
class HistoryEvent:
    """One event in the history of a patient."""

    at: Annotated[datetime, Field(description="When it happened.")]
    type: Annotated[EventType, Field(description="`record` is a change to the patient's record.")]
    by: Annotated[str | None, Field(description="The holder of the API key, or null for the software.")]
    description: Annotated[str, Field(description="What happened, as text for clinicians.")]
    visit_id: Annotated[str | None, Field(description="The visit that it concerns, if any.")] = None
    image_id: Annotated[UUID | None, Field(description="The image that it concerns, if any.")] = None


def get_patient_history(
    database: Database, api_key: ApiKey, identifier: str
) -> tuple[Patient, list[HistoryEvent]]:
    """Return a patient and their events, oldest first."""
    with database.read_session() as session:
        patient = require_patient(session, api_key.clinic_id, identifier)
        return patient, _list_events(session, api_key, patient, load_visits(session, patient))


def get_visit_history(
    database: Database, api_key: ApiKey, visit_id: str
) -> tuple[Patient, list[HistoryEvent]]:
    """Return the patient and the events of one visit, oldest first."""
    with database.read_session() as session:
        visit = require_visit(session, api_key.clinic_id, visit_id)
        events = _list_events(session, api_key, visit.patient, [visit])
        return visit.patient, [event for event in events if event.visit_id == visit.id]


def format_grading(values: Mapping[str, Any]) -> str:
    """Format a stored grading, such as `grade 2, maculopathy`."""
    grade = "ungradable" if values["grade"] == "ungradable" else f"grade {values['grade']}"
    return ", ".join([grade, *(_to_words(name) for name in ("maculopathy", "other_disease") if values[name])])


def _list_events(
    session: Session, api_key: ApiKey, patient: Patient, visits: Sequence[Visit]
) -> list[HistoryEvent]:
    visit_ids = {UUID(image_id): visit.id for visit in visits for image_id in visit.image_ids}
    uploader_names = _list_uploader_names(session, visit_ids)
    events = [
        HistoryEvent(
            image.created_at,
            "arrival",
            uploader_names.get(image.id, image.site),
            "An image arrived.",
            visit_ids[image.id],
            image.id,
        )
        for image in session.scalars(select(Image).where(Image.id.in_(visit_ids)))
    ]
    entries = select(AuditEntry).where(
        AuditEntry.subject_id.in_([patient.id, *visit_ids]),
        AuditEntry.action.in_([*_PATIENT_ACTIONS, "image.corrected", "image.sent_again"]),
    )
    events += [_describe_audit_entry(entry, visit_ids) for entry in session.scalars(entries) if entry.changes]
    for visit in visits:
        if not is_blinded(visit, api_key):
            events += _iterate_decision_events(session, visit)
    return sorted(events, key=lambda event: event.at)


def _list_uploader_names(session: Session, image_ids: Iterable[UUID]) -> dict[UUID, str | None]:
    """Return the holder of the key that uploaded each image, or of the key with the oldest upload time."""
    query = (
        select(ImageUploader.image_id, ApiKey.owner).join(ApiKey).where(ImageUploader.image_id.in_(image_ids))
    )
    rows = session.execute(query.order_by(ImageUploader.uploaded_at.desc().nulls_last()))
    return {row.image_id: row.owner for row in rows}


def _describe_audit_entry(entry: AuditEntry, visit_ids: Mapping[UUID, str]) -> HistoryEvent:
    author = get_signer_name(entry.key) if entry.key else None
    changes = entry.changes
    if entry.action == "patient.image_moved":
        description = "An image was moved to another patient."
        return HistoryEvent(
            entry.created_at, "move", author, description, changes["visit_id"], UUID(changes["image_id"])
        )
    sentences = [
        f"{_FIELD_LABELS.get(name, _to_words(name)).capitalize()}: "
        f"{_format_value(change['from'])} to {_format_value(change['to'])}."
        for name, change in changes.items()
        if name not in ("patient_id", "held") and isinstance(change, dict)
    ]
    if entry.subject_id is None or entry.subject_id not in visit_ids:
        return HistoryEvent(entry.created_at, "record", author, " ".join(sentences))
    event_type: EventType = "move" if "patient_id" in changes else "correction"
    if event_type == "move":
        summary = (
            "An image was moved between patients."
            if changes["patient_id"]["from"]
            else "A held image was filed."
        )
    else:
        summary = "An image was corrected."
    description = " ".join([summary, *sentences])
    return HistoryEvent(
        entry.created_at, event_type, author, description, visit_ids[entry.subject_id], entry.subject_id
    )


def _iterate_decision_events(session: Session, visit: Visit) -> Iterator[HistoryEvent]:
    for review in visit.reviews:
        author = review.reviewer or get_signer_name(session.get_one(ApiKey, review.key_id))
        yield HistoryEvent(review.created_at, "review", author, _describe_review(review), visit.id)
    # The gradings of images that were reviewed in another visit.
    unreviewed_ids = set(visit.image_ids).difference(*(review.image_keys for review in visit.reviews))
    for row in session.scalars(
        select(ImageGrading).where(ImageGrading.image_id.in_(map(UUID, unreviewed_ids)))
    ):
        author = get_signer_name(session.get_one(ApiKey, row.key_id))
        description = f"An image was graded: {format_grading(row.grading)}."
        yield HistoryEvent(row.created_at, "grading", author, description, visit.id, row.image_id)
    for referral in visit.referrals:
        label = _REFERRAL_LABELS[referral.severity]
        yield HistoryEvent(referral.created_at, "referral", None, "A referral was opened.", visit.id)
        if referral.closed_at and referral.closing_reason:
            description = (
                f"{label} closed: {_to_words(referral.closing_reason)}. {referral.closing_note or ''}"
            )
            yield HistoryEvent(
                referral.closed_at, "closure", referral.closed_by, description.strip(), visit.id
            )


def _describe_review(review: Review) -> str:
    sentences = [f"Reviewed: {_to_words(review.outcome)}{', urgent' if review.urgent else ''}."]
    sentences += [
        f"{eye.capitalize()} eye: {format_grading(review.gradings[eye])}."
        for eye in EYES
        if eye in review.gradings
    ]
    return " ".join([*sentences, *([f"Note: {review.note}"] if review.note else [])])


def _format_value(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(value) or "none"
    return "none" if value is None else str(value).removesuffix("T00:00:00")


def _to_words(name: str) -> str:
    return name.replace("_", " ")

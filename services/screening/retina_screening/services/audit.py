"""The audit log of reads, changes, exports and erasures."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic_core import to_jsonable_python
from sqlalchemy import ColumnElement, inspect, or_, select
from sqlalchemy.orm import Session
from sqlalchemy.orm.attributes import set_attribute

from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, AuditEntry, Clinic, ClinicScopedModel, Image, Patient
from retina_screening.db.pagination import PageRequest, ResultPage, fetch_newest_first
from retina_screening.db.queries import find_patient, list_merged_patients
from retina_screening.enums import ReadAction, WriteAction

# Dates are clamped to this range, because the conversion to UTC overflows at the limits of `date`.
_MIN_DATE, _MAX_DATE = date(2000, 1, 1), date(3000, 1, 1)


@dataclass(frozen=True)
class AuditFilter:
    """Conditions that an entry must all satisfy. Dates are inclusive, in the clinic's time zone."""

    subject_id: UUID | None = None
    patient_identifier: str | None = None
    key_id: UUID | None = None
    action: str | None = None
    start_date: date | None = None
    end_date: date | None = None


@dataclass(frozen=True)
class ResolvedAuditEntry:
    """An audit entry whose patient row ids are resolved to identifiers, or to None after an erasure."""

    entry: AuditEntry
    patient_identifier: str | None
    changes: dict[str, Any]


def record_change(
    session: Session,
    api_key: ApiKey | None,
    action: WriteAction,
    subject: ClinicScopedModel,
    changes: Mapping[str, object] | None = None,
    *,
    source_patient: Patient | None = None,
) -> None:
    """Add an audit entry to `session`, so that the entry and the change commit together.

    `source_patient` is another patient whose values are in `changes`. Erasing that patient clears them.
    """
    if subject.id is None:  # a new row receives its id when it is flushed
        session.flush()
    previous_patient_id = source_patient.id if source_patient else None
    if isinstance(patient_change := (changes or {}).get("patient_id"), dict):
        previous_patient_id = patient_change["from"]
    session.add(
        AuditEntry(
            clinic_id=subject.clinic_id,
            key_id=api_key.id if api_key else None,
            action=action,
            subject_id=subject.id,
            patient_id=subject.id if isinstance(subject, Patient) else getattr(subject, "patient_id", None),
            previous_patient_id=previous_patient_id,
            changes=to_jsonable_python(changes or {}),
        )
    )


def record_read(
    database: Database, api_key: ApiKey, action: ReadAction, subject_id: UUID | None, route_template: str
) -> None:
    """Commit an audit entry for a read. It stores `route_template`, since a path may contain a patient id."""
    with database.write_transaction() as session:
        patient_id = subject_id if action.startswith(("patient.", "list.")) else None
        if action == "image.read":
            patient_id = session.scalar(select(Image.patient_id).filter_by(id=subject_id))
        session.add(
            AuditEntry(
                clinic_id=api_key.clinic_id,
                key_id=api_key.id,
                action=action,
                subject_id=subject_id,
                patient_id=patient_id,
                changes={"route": route_template},
            )
        )


def find_patient_row_id(database: Database, clinic_id: int, identifier: str) -> UUID | None:
    """Return the `subject_id` of a read of the patient `identifier`, or None if there is no such patient."""
    with database.read_session() as session:
        patient = find_patient(session, clinic_id, identifier)
        return patient.id if patient else None


def compute_changes(before: Mapping[str, object], after: Mapping[str, object]) -> dict[str, object]:
    """Return `{"from": old, "to": new}` for each key of `after` whose value differs from `before`."""
    return {
        name: {"from": before[name], "to": value} for name, value in after.items() if value != before[name]
    }


def apply_changes(row: ClinicScopedModel, values: Mapping[str, object]) -> dict[str, object]:
    """Assign `values` to the columns of `row`, and return the result of `compute_changes`.

    A key that is not a column raises `KeyError`, before any value is assigned.
    """
    attributes = inspect(row).attrs
    changes = compute_changes({name: attributes[name].value for name in values}, values)
    for name, value in values.items():
        set_attribute(row, name, value)
    return changes


def list_entries(
    database: Database, api_key: ApiKey, audit_filter: AuditFilter, page_request: PageRequest
) -> ResultPage[ResolvedAuditEntry]:
    """Return one page of the clinic's audit entries, newest first."""
    filters = list(_iterate_conditions(api_key.clinic, audit_filter))
    with database.read_session() as session:
        if (identifier := audit_filter.patient_identifier) is not None:
            if (patient := find_patient(session, api_key.clinic_id, identifier)) is None:
                return ResultPage([], None)
            row_ids = [record.id for record in list_merged_patients(session, patient)]
            filters.append(
                or_(AuditEntry.patient_id.in_(row_ids), AuditEntry.previous_patient_id.in_(row_ids))
            )
        page = fetch_newest_first(session, api_key.clinic_id, AuditEntry, page_request, *filters)
        return ResultPage([_resolve_entry(session, entry) for entry in page.items], page.next_cursor)


def _resolve_entry(session: Session, entry: AuditEntry) -> ResolvedAuditEntry:
    changes = dict(entry.changes)
    if patient_change := changes.get("patient_id"):
        changes["patient_id"] = {
            side: _find_patient_identifier(session, patient_change[side]) for side in ("from", "to")
        }
    return ResolvedAuditEntry(entry, _find_patient_identifier(session, entry.patient_id), changes)


def _find_patient_identifier(session: Session, row_id: UUID | str | None) -> str | None:
    patient = session.get(Patient, UUID(str(row_id))) if row_id else None
    return patient.identifier if patient else None


def _iterate_conditions(clinic: Clinic, audit_filter: AuditFilter) -> Iterator[ColumnElement[bool]]:
    if audit_filter.subject_id:
        yield AuditEntry.subject_id == audit_filter.subject_id
    if audit_filter.key_id:
        yield AuditEntry.key_id == audit_filter.key_id
    if audit_filter.action:
        yield AuditEntry.action == audit_filter.action
    if audit_filter.start_date:
        yield AuditEntry.created_at >= _to_timestamp(clinic, audit_filter.start_date, time.min)
    if audit_filter.end_date:
        yield AuditEntry.created_at <= _to_timestamp(clinic, audit_filter.end_date, time.max)


def _to_timestamp(clinic: Clinic, local_date: date, local_time: time) -> datetime:
    time_zone = ZoneInfo(clinic.time_zone) if clinic.time_zone else None
    bounded_date = min(max(local_date, _MIN_DATE), _MAX_DATE)
    return datetime.combine(bounded_date, local_time, time_zone).astimezone(UTC)

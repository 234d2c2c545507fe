"""Lookups that are restricted to one clinic."""

from collections.abc import Collection
from uuid import UUID

from sqlalchemy import select
from sqlalchemy.orm import Session

from retina_core.exceptions import NotFoundError
from retina_core.metadata.fields import normalize_patient_id
from retina_screening.db.models import ClinicScopedModel, Patient
from retina_screening.db.site_scope import is_visible


def get_clinic_record[Record: ClinicScopedModel](
    session: Session, clinic_id: int, model: type[Record], record_id: UUID
) -> Record:
    """Return a record by its id. Raise the same `NotFoundError` if it is missing or not visible."""
    record = session.get(model, record_id)
    if record is None or record.clinic_id != clinic_id or not is_visible(session, record):
        raise create_not_found_error(model)
    return record


def find_patient_record(session: Session, clinic_id: int, identifier: str) -> Patient | None:
    """Return the clinic's record with this `identifier`, even if it is merged into another, or None."""
    query = select(Patient).filter_by(clinic_id=clinic_id)
    # The verbatim form has precedence, because release 0.1.0 stored ids without normalizing them.
    forms = dict.fromkeys((identifier, normalize_patient_id(identifier)))
    return next(filter(None, (session.scalar(query.filter_by(identifier=form)) for form in forms)), None)


def find_patient(session: Session, clinic_id: int, identifier: str) -> Patient | None:
    """Return the patient that `identifier` denotes, following merges, or None."""
    record = find_patient_record(session, clinic_id, identifier)
    return record and resolve_merges(session, record)


def find_patients(session: Session, clinic_id: int, identifiers: Collection[str]) -> dict[str, Patient]:
    """Return the patient that each of the normalized `identifiers` denotes, omitting unknown ones."""
    query = select(Patient).filter_by(clinic_id=clinic_id).where(Patient.identifier.in_(identifiers))
    return {record.identifier: resolve_merges(session, record) for record in session.scalars(query).all()}


def resolve_merges(session: Session, record: Patient) -> Patient:
    """Return the patient that `record` is directly or indirectly merged into, or else `record`."""
    while record.merged_into_id:
        record = session.get_one(Patient, record.merged_into_id)
    return record


def list_merged_patients(session: Session, patient: Patient) -> list[Patient]:
    """Return `patient`, followed by every record that is directly or indirectly merged into it."""
    aliases = session.scalars(select(Patient).filter_by(merged_into_id=patient.id)).all()
    return [patient, *(record for alias in aliases for record in list_merged_patients(session, alias))]


def is_ambiguous_identifier(session: Session, clinic_id: int, identifier: str | None) -> bool:
    """Return whether `identifier` is the normal form of the ids of several patients."""
    if identifier is None:
        return False
    records = session.scalars(select(Patient).filter_by(clinic_id=clinic_id, ambiguous_identifier=identifier))
    # A record that was merged into an unrelated id counts too: an upload could still mean either person.
    return len({resolve_merges(session, record) for record in records.all()}) > 1


def require_patient(session: Session, clinic_id: int, identifier: str) -> Patient:
    """Return the clinic's patient with this `identifier`, or raise `NotFoundError`."""
    if (patient := find_patient(session, clinic_id, identifier)) and is_visible(session, patient):
        return patient
    raise create_not_found_error(Patient)


def create_not_found_error(model: type[ClinicScopedModel]) -> NotFoundError:
    """Return the error for a record of `model` that is missing or not visible to the caller."""
    return NotFoundError(f"There is no such {model.__name__.lower()}.")

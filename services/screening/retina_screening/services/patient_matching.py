"""Assignment of images to patients. An image with missing or conflicting identity data is held."""

from collections.abc import Iterator
from typing import Any

from pydantic_core import to_jsonable_python
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from retina_core.metadata.person_names import is_same_name
from retina_screening.db.models import ApiKey, AuditEntry, Image, Patient
from retina_screening.db.queries import find_patient, find_patient_record, is_ambiguous_identifier
from retina_screening.db.transactions import ClinicSession, require_clinic_lock
from retina_screening.enums import HoldReason
from retina_screening.services import audit
from retina_screening.services.copies import list_assigned_copies
from retina_screening.services.patients import PatientRecord, upsert_patients

# Keys with the upload role can read these messages, so none may quote a patient's record.
HOLD_MESSAGES: dict[HoldReason, str] = {
    "no_patient_id": "No patient id was given, and the file contains none.",
    "id_conflict": "The patient ids in the file and in what came with it do not agree.",
    "ambiguous_id": "Two patients have this id, in different Unicode forms.",
    "name_conflict": "The name in the file, or sent with it, is not this patient's.",
    "issuer_conflict": "The file's patient id was issued by another organisation than this patient's.",
    "birth_date_conflict": "The file's birth date is not this patient's.",
    "sex_conflict": "The file's sex is not this patient's.",
    "belongs_to_another": "The same photograph already belongs to another patient.",
    "no_date": "No capture date was given, and the file contains none.",
}

_BINARY_SEXES = {"female", "male"}


def match_patient(
    session: ClinicSession, api_key: ApiKey, image: Image, *, ignore_copies: bool = False
) -> None:
    """Assign `image` to its patient, creating the patient if necessary, or set its `held_causes`."""
    require_clinic_lock(session, image.clinic_id)
    identifier = image.intended_patient_id
    record, patient = _find_intended_patient(session, image)
    image.held_causes = _list_reasons(session, image, record, patient, ignore_copies=ignore_copies)
    if image.held_causes or identifier is None:
        image.patient = image.merged_from_id = None
        return
    if patient is None or patient is not image.patient or record is not patient:
        image.merged_from_id = record.id if record and record is not patient else None
    # A header with another id, even a merged one, may describe someone else, so it is not copied.
    is_described = image.file_patient_id == (patient.identifier if patient else identifier)
    update = _get_missing_demographics(image, patient) if is_described else PatientRecord()
    is_named = image.candidate_patient_ids[:1] in ([], [identifier])
    if image.given_patient_name and is_named and not update.name and not (patient and patient.name):
        update.name = image.given_patient_name
    [image.patient] = upsert_patients(session, api_key, {identifier: update}, mark_registered=False)


def list_hold_reasons(session: Session, image: Image, *, ignore_copies: bool) -> list[HoldReason]:
    """Return the `held_causes` that `match_patient` would set, without changing anything."""
    return _list_reasons(session, image, *_find_intended_patient(session, image), ignore_copies=ignore_copies)


def revert_header_demographics(
    session: ClinicSession, api_key: ApiKey, image: Image, previous_patient: Patient
) -> None:
    """Clear the fields that a moved image filled in `previous_patient`, if they describe its new patient.

    After a mistyped id, they would hold the previous patient's own images, and outlast an erasure.
    """
    patient = image.patient
    if patient is None or not _is_described_by_header(patient, image):
        return
    remaining_images = (
        select(Image)
        .filter_by(patient_id=previous_patient.id, birth_date=image.birth_date)
        .where(func.coalesce(Image.patient_name, Image.given_patient_name) == image.stated_patient_name)
    )
    if session.scalar(select(remaining_images.exists())):
        return
    header_values = _get_demographics(image.stated_patient_name, image)
    header_changes = to_jsonable_python(audit.compute_changes(dict.fromkeys(header_values), header_values))
    stored_values = _get_demographics(previous_patient.name, previous_patient)
    query = select(AuditEntry).filter_by(subject_id=previous_patient.id)
    for entry in session.scalars(query).all():
        if entry.changes.keys() & {"name", "birth_date"} and entry.changes.items() <= header_changes.items():
            entry.previous_patient_id = patient.id
            unedited_names = [name for name in entry.changes if stored_values[name] == header_values[name]]
            if changes := audit.apply_changes(previous_patient, dict.fromkeys(unedited_names)):
                audit.record_change(
                    session, api_key, "patient.changed", previous_patient, changes, source_patient=patient
                )


def format_hold_reason(image: Image) -> str | None:
    """Return the messages of the image's `held_causes`, or None if it is not held."""
    details = {"unclear": image.metadata_error, "no_date": image.capture_time_issue}
    messages = (details.get(reason) or HOLD_MESSAGES.get(reason) for reason in image.held_causes)
    return " ".join(filter(None, messages)) or None


def iterate_demographic_conflicts(
    name: str | None, source: Image | Patient, patient: Patient
) -> Iterator[HoldReason]:
    """Yield the conflicts of `name`, and of the birth date and sex of `source`, with `patient`."""
    if name and patient.name and not is_same_name(name, patient.name):
        yield "name_conflict"
    if _are_different(source.birth_date, patient.birth_date):
        yield "birth_date_conflict"
    # Cameras write "other" when the operator leaves the field empty, so it contradicts nothing.
    if {source.sex, patient.sex} == _BINARY_SEXES:
        yield "sex_conflict"


def _find_intended_patient(session: Session, image: Image) -> tuple[Patient | None, Patient | None]:
    """Return the record with the image's `intended_patient_id`, and the patient that it is merged into."""
    identifier = image.intended_patient_id
    record = find_patient_record(session, image.clinic_id, identifier) if identifier else None
    return record, record and find_patient(session, image.clinic_id, record.identifier)


def _list_reasons(
    session: Session, image: Image, record: Patient | None, patient: Patient | None, *, ignore_copies: bool
) -> list[HoldReason]:
    reasons = [] if image.assigned_patient_id else list(_find_conflicts(session, image, record, patient))
    if image.intended_patient_id and not ignore_copies and list_assigned_copies(session, image, patient):
        reasons.append("belongs_to_another")
    if image.captured_at is None:
        reasons.append("no_date")
    return list(dict.fromkeys(reasons))


def _is_described_by_header(patient: Patient, image: Image) -> bool:
    name = image.stated_patient_name
    is_comparable = (name and patient.name) or (image.birth_date and patient.birth_date)
    return bool(is_comparable) and not any(iterate_demographic_conflicts(name, image, patient))


def _get_missing_demographics(image: Image, patient: Patient | None) -> PatientRecord:
    """Return the header's values for the fields that are empty in the patient's record."""
    stored_values = _get_demographics(patient.name, patient) if patient else {}
    header_values = _get_demographics(image.patient_name, image)
    # The header reader has validated the values, and a request's length limits must not refuse an image.
    return PatientRecord.model_construct(
        **{name: value for name, value in header_values.items() if not stored_values.get(name)}
    )


def _get_demographics(name: str | None, source: Image | Patient) -> dict[str, Any]:
    return {
        "name": name,
        "issuer": source.issuer,
        "universal_issuer": source.universal_issuer,
        "birth_date": source.birth_date,
        "sex": source.sex,
    }


def _find_conflicts(
    session: Session, image: Image, record: Patient | None, patient: Patient | None
) -> Iterator[HoldReason]:
    """Yield the image's conflicts. `record` has its id, and is `patient` or an alias of `patient`."""
    if image.metadata_error:
        yield "unclear"
    if not image.candidate_patient_ids:
        yield "no_patient_id"
    if any(
        patient is None or find_patient(session, image.clinic_id, identifier) is not patient
        for identifier in image.candidate_patient_ids[1:]
    ):
        yield "id_conflict"
    if image.given_patient_name and any(
        name and not is_same_name(image.given_patient_name, name)
        for name in (image.patient_name, patient and patient.name)
    ):
        yield "name_conflict"
    if record is None or patient is None:
        return
    if is_ambiguous_identifier(session, image.clinic_id, record.ambiguous_identifier):
        yield "ambiguous_id"
    if record.identifier != image.file_patient_id and image.file_patient_id:
        # An issuer belongs to the header's id, which can be another alias of the patient.
        record = find_patient_record(session, image.clinic_id, image.file_patient_id) or record
    if _are_different(image.issuer, record.issuer) or _are_different(
        image.universal_issuer, record.universal_issuer
    ):
        yield "issuer_conflict"
    yield from iterate_demographic_conflicts(image.patient_name, image, patient)


def _are_different(first_value: object, second_value: object) -> bool:
    return bool(first_value and second_value and first_value != second_value)

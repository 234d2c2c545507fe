"""Checks before a held image is assigned to a patient. An assignment overrides every hold reason."""

from dataclasses import dataclass
from uuid import UUID

from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, Image, Patient
from retina_screening.db.queries import find_patient, get_clinic_record
from retina_screening.services.images import require_held
from retina_screening.services.patient_matching import iterate_demographic_conflicts

_CONFLICT_LABELS = {"name_conflict": "name", "birth_date_conflict": "birth date", "sex_conflict": "sex"}


@dataclass(frozen=True)
class AssignmentCheck:
    """The patient that an id denotes, if any, and the signs that the id is mistyped."""

    patient: Patient | None
    warnings: list[str]


def check_assignment(database: Database, api_key: ApiKey, image_id: UUID, identifier: str) -> AssignmentCheck:
    """Compare a held image with the patient `identifier`. Raise `ConflictError` if it is no longer held."""
    with database.read_session() as session:
        image = get_clinic_record(session, api_key.clinic_id, Image, image_id)
        require_held(session, image)
        patient = find_patient(session, api_key.clinic_id, identifier)
        named_patients = [
            find_patient(session, api_key.clinic_id, name) for name in image.candidate_patient_ids
        ]
    warnings = []
    if patient is None:
        warnings.append(f"No patient has the id {identifier}. Filing creates a new patient.")
    else:
        warnings += [
            f"The image's {_CONFLICT_LABELS[conflict]} is not this patient's."
            for conflict in iterate_demographic_conflicts(image.stated_patient_name, image, patient)
        ]
    is_named = identifier in image.candidate_patient_ids or (
        patient is not None and patient in named_patients
    )
    if image.candidate_patient_ids and not is_named:
        warnings.append(f"The image was sent as {' or '.join(image.candidate_patient_ids)}.")
    return AssignmentCheck(patient, warnings)

"""Validation, retrieval and update of patient records."""

from collections.abc import Mapping
from datetime import date, timedelta
from functools import lru_cache
from typing import Annotated, Literal
from uuid import uuid4

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from retina_core.exceptions import InputError
from retina_core.metadata.fields import parse_patient_id, parse_sex
from retina_core.options import Eye
from retina_core.outcome import EyeState
from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, Patient, utc_now
from retina_screening.db.queries import find_patient_record, find_patients, require_patient
from retina_screening.db.transactions import ClinicSession, clinic_transaction, require_clinic_lock
from retina_screening.enums import WriteAction
from retina_screening.rules.conditions import normalize_condition
from retina_screening.services import audit, visit_sync, worklist
from retina_screening.validation import IsoDate, LongText, ShortText, create_text_validator

MIN_BIRTH_DATE = date(1890, 1, 1)
MAX_CONDITIONS = 100
_MAX_UTC_OFFSET = timedelta(hours=14)


def _validate_birth_date(birth_date: date) -> date:
    if not MIN_BIRTH_DATE <= birth_date <= (utc_now() + _MAX_UTC_OFFSET).date():
        raise InputError(f"must lie between {MIN_BIRTH_DATE.year} and today, not on {birth_date}")
    return birth_date


# A patient list repeats a few condition names in every row.
_normalize_cached_condition = lru_cache(maxsize=1024)(normalize_condition)


def _deduplicate_conditions(conditions: list[str]) -> list[str]:
    return list({_normalize_cached_condition(condition): condition for condition in conditions}.values())


ConditionList = Annotated[
    list[ShortText], Field(max_length=MAX_CONDITIONS), AfterValidator(_deduplicate_conditions)
]


class PatientRecord(BaseModel):
    """Patient fields from a request or a list. An omitted field keeps its value, and None clears it."""

    model_config = ConfigDict(extra="forbid")

    name: LongText | None = Field(default=None, description="Compared with the name in each file header.")
    birth_date: Annotated[IsoDate, AfterValidator(_validate_birth_date)] | None = Field(
        default=None, description="Compared with the birth date in each file header."
    )
    sex: Annotated[Literal["female", "male", "other"], create_text_validator(parse_sex)] | None = Field(
        default=None, description="Compared with the sex in each file header."
    )
    issuer: ShortText | None = Field(
        default=None, description="The assigning authority of the id: DICOM's Issuer of Patient ID."
    )
    universal_issuer: LongText | None = Field(
        default=None, description="DICOM's Universal Entity ID of the issuer."
    )
    conditions: ConditionList | None = Field(
        default=None,
        description="Condition names, such as `type 2 diabetes`. Empty means none, and null unknown.",
    )
    left_eye: EyeState | None = Field(default=None, description="Why the left eye needs no image, if so.")
    right_eye: EyeState | None = Field(default=None, description="Why the right eye needs no image, if so.")
    left_eye_since: IsoDate | None = Field(default=None, description="When `left_eye` began. Default: today.")
    right_eye_since: IsoDate | None = Field(
        default=None, description="When `right_eye` began. Default: today."
    )


def _resolve_eye_date(
    patient: Patient, eye: Eye, state: EyeState | None, given_date: date | None, today: date
) -> date | None:
    """Return the date from which `state` applies: `given_date`, that of an unchanged state, or `today`."""
    if given_date and (state is None or given_date > today):
        raise InputError(f"{eye}_eye_since {given_date} requires {eye}_eye, and must not be after today.")
    previous_state, previous_date = patient.eye_records.get(eye, (None, None))
    return state and (given_date or (previous_date if state == previous_state else today))


def _add_eye_dates(patient: Patient, record: PatientRecord, today: date) -> PatientRecord:
    """Return a copy of `record` that has the date of each eye state that it changes."""
    result, given_fields = record.model_copy(), record.model_fields_set
    if given_fields & {"left_eye", "left_eye_since"}:
        state = record.left_eye if "left_eye" in given_fields else patient.left_eye
        result.left_eye_since = _resolve_eye_date(patient, "left", state, record.left_eye_since, today)
    if given_fields & {"right_eye", "right_eye_since"}:
        state = record.right_eye if "right_eye" in given_fields else patient.right_eye
        result.right_eye_since = _resolve_eye_date(patient, "right", state, record.right_eye_since, today)
    return result


def get_patient(database: Database, api_key: ApiKey, identifier: str) -> Patient:
    """Return a patient of the key's clinic, or raise `NotFoundError`."""
    with database.read_session() as session:
        return require_patient(session, api_key.clinic_id, identifier)


def save_patient(database: Database, api_key: ApiKey, identifier: str, update: PatientRecord) -> Patient:
    """Create or update one patient."""
    with clinic_transaction(database, api_key.clinic_id) as session:
        record = find_patient_record(session, api_key.clinic_id, identifier)
        identifier = record.identifier if record else parse_patient_id(identifier)
        [patient] = upsert_patients(session, api_key, {identifier: update})
    return patient


def upsert_patients(
    session: ClinicSession,
    api_key: ApiKey,
    updates: Mapping[str, PatientRecord],
    *,
    mark_registered: bool = True,
) -> list[Patient]:
    """Apply `updates`, keyed by identifier, creating patients as necessary. Return them in that order.

    If `mark_registered` is false, a new patient is deleted once all their images are reassigned.
    """
    require_clinic_lock(session, api_key.clinic_id)
    today = api_key.clinic.get_today()
    patients = find_patients(session, api_key.clinic_id, updates.keys())
    for identifier, update in updates.items():
        if is_new := identifier not in patients:
            patients[identifier] = Patient(id=uuid4(), clinic_id=api_key.clinic_id, identifier=identifier)
            session.add(worklist.create_empty_entry(patients[identifier], today))
        patient = patients[identifier]
        patient.is_registered = mark_registered or bool(patient.is_registered)
        previous_eye_records = patient.eye_records
        values = _add_eye_dates(patient, update, today).model_dump(exclude_unset=True)
        changes = audit.apply_changes(patient, values)
        if changes or is_new:
            action: WriteAction = "patient.created" if is_new else "patient.changed"
            audit.record_change(session, api_key, action, patient, changes)
        if patient.eye_records != previous_eye_records:
            visit_sync.refresh_for_eye_records(session, patient, today)
    return [patients[identifier] for identifier in updates]

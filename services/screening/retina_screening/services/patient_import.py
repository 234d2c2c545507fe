"""Import of patient records from a CSV or xlsx file."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import batched
from uuid import uuid7

from pydantic import ValidationError

from retina_core.exceptions import InputError
from retina_core.metadata.patient_list import PatientListEntry, read_patient_list
from retina_screening.db.bulk_insert import insert_rows
from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, AuditEntry, Patient, WorklistEntry, utc_now
from retina_screening.db.queries import find_patients, is_ambiguous_identifier
from retina_screening.db.search_text import build_search_text
from retina_screening.db.transactions import ClinicSession, clinic_transaction
from retina_screening.enums import WriteAction
from retina_screening.rules.conditions import normalize_condition
from retina_screening.services import audit, tombstones, worklist
from retina_screening.services.patients import PatientRecord, upsert_patients
from retina_screening.validation import format_field_error

IMPORT_BATCH_SIZE = 1000  # each batch blocks the clinic's uploads

# The fields that only set a column. An eye state also has a date, and can raise a referral.
_BULK_FIELDS = ("name", "birth_date", "sex", "issuer", "conditions")


@dataclass
class PatientImportResult:
    """The number of imported patients, and the parts of the list that were not imported."""

    patient_count: int
    ignored_columns: list[str]
    skipped_lines: list[str]


def import_patients(
    database: Database, api_key: ApiKey, content: bytes, id_column: str | None = None
) -> PatientImportResult:
    """Validate every row of a patient list, then create or update the patients."""
    patient_list = read_patient_list(content, id_column)
    rows = [(entry, _validate_entry(entry)) for entry in patient_list.entries]
    result = PatientImportResult(0, list(patient_list.ignored_columns), [])
    for row_batch in batched(rows, IMPORT_BATCH_SIZE, strict=False):
        with clinic_transaction(database, api_key.clinic_id) as session:
            _import_rows(session, api_key, row_batch, result)
    return result


def _import_rows(
    session: ClinicSession,
    api_key: ApiKey,
    rows: tuple[tuple[PatientListEntry, PatientRecord], ...],
    result: PatientImportResult,
) -> None:
    identifiers = [entry.patient_id for entry, _ in rows]
    erased_identifiers = tombstones.find_erased_identifiers(session, api_key.clinic, identifiers)
    patients = find_patients(session, api_key.clinic_id, identifiers)
    updates, new_records, updated_patients = {}, {}, set[Patient | None]()
    for entry, update in rows:
        patient = patients.get(entry.patient_id)
        if entry.patient_id in erased_identifiers:
            result.skipped_lines.append(f"{entry.source_location}: the patient was erased on request.")
        elif patient and is_ambiguous_identifier(session, api_key.clinic_id, patient.ambiguous_identifier):
            result.skipped_lines.append(f"{entry.source_location}: two patients have this id.")
        else:
            result.patient_count += 1
            if entry.condition_flags:
                update.conditions = _apply_condition_flags(entry, update, patient)
            if patient is None and update.model_fields_set.issubset(_BULK_FIELDS):
                new_records[entry.patient_id] = update
            elif patient is None or patient in updated_patients or _is_changed(patient, update):
                updated_patients.add(patient)  # two rows can denote one patient, after a merge
                updates[entry.patient_id] = update
    if new_records:
        _insert_patients(session, api_key, new_records)
    if updates:
        upsert_patients(session, api_key, updates)


def _is_changed(patient: Patient, update: PatientRecord) -> bool:
    return not patient.is_registered or any(
        getattr(patient, name) != getattr(update, name) for name in update.model_fields_set
    )


def _insert_patients(session: ClinicSession, api_key: ApiKey, records: Mapping[str, PatientRecord]) -> None:
    """Write the rows that `upsert_patients` writes for new patients, without the cost of ORM objects."""
    patient_rows, entry_rows, audit_rows = [], [], []
    for identifier, record in records.items():
        row_id = uuid7().hex  # ascending ids append to each index, where random ones would rewrite its pages
        values = {name: getattr(record, name) for name in _BULK_FIELDS}
        search_text = build_search_text(identifier, record.name)
        patient_rows.append({"id": row_id, "identifier": identifier, "search_text": search_text, **values})
        entry_rows.append({"patient_id": row_id})
        changes = audit.compute_changes(dict.fromkeys(values), values)
        # A patient is created once, so its row id is also unique among the audit entries.
        audit_rows.append({"id": row_id, "subject_id": row_id, "patient_id": row_id, "changes": changes})
    shared_values = {"clinic_id": api_key.clinic_id, "created_at": utc_now()}
    entry_values = worklist.get_empty_entry_values(api_key.clinic_id, api_key.clinic.get_today())
    action: WriteAction = "patient.created"
    connection = session.connection()
    insert_rows(connection, Patient, patient_rows, shared_values)
    insert_rows(connection, WorklistEntry, entry_rows, entry_values)
    insert_rows(connection, AuditEntry, audit_rows, shared_values | {"key_id": api_key.id, "action": action})


def _validate_entry(entry: PatientListEntry) -> PatientRecord:
    values = {
        "name": entry.name,
        "birth_date": entry.birth_date and entry.birth_date.isoformat(),
        "sex": entry.sex,
        "issuer": entry.issuer,
        "left_eye": entry.left_eye,
        "right_eye": entry.right_eye,
        "conditions": entry.conditions,
    }
    try:
        if entry.condition_flags:
            PatientRecord.model_validate({"conditions": list(entry.condition_flags)})
        return PatientRecord.model_validate(
            {name: value for name, value in values.items() if value is not None}
        )
    except ValidationError as error:
        first_error = error.errors()[0]
        message = format_field_error(first_error["loc"][0], first_error)
        raise InputError(f"{entry.source_location}: {message} Nothing was recorded.") from None


def _apply_condition_flags(
    entry: PatientListEntry, update: PatientRecord, patient: Patient | None
) -> list[str]:
    """Add and remove the flagged conditions. Those without a flag are retained."""
    base_conditions = patient.conditions if patient and update.conditions is None else update.conditions
    conditions = {normalize_condition(name): name for name in base_conditions or []}
    for name, is_present in entry.condition_flags.items():
        if is_present:
            conditions.setdefault(normalize_condition(name), name)
        else:
            conditions.pop(normalize_condition(name), None)
    return list(conditions.values())

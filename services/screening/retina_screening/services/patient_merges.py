"""Reversible merging of two records of one person.

The merged record remains as an alias, so that its id keeps working for uploads and lookups.
"""

from datetime import date, datetime

from pydantic import BaseModel, ConfigDict
from sqlalchemy import delete, select

from retina_core.exceptions import ConflictError, NotFoundError
from retina_core.outcome import EyeState
from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, Image, Patient, WorklistEntry
from retina_screening.db.queries import (
    create_not_found_error,
    find_patient,
    find_patient_record,
    list_merged_patients,
)
from retina_screening.db.site_scope import is_visible
from retina_screening.db.transactions import ClinicSession, clinic_transaction
from retina_screening.enums import ScreeningStatus, WriteAction
from retina_screening.rules.conditions import normalize_condition
from retina_screening.services import audit, visit_sync, visit_transfer, worklist
from retina_screening.services.patient_matching import iterate_demographic_conflicts


class MergedFields(BaseModel):
    """The columns of `Patient` that a merge combines. Each default means that nothing is recorded."""

    model_config = ConfigDict(from_attributes=True)

    name: str | None = None
    birth_date: date | None = None
    sex: str | None = None
    conditions: list[str] | None = None
    left_eye: EyeState | None = None
    left_eye_since: date | None = None
    right_eye: EyeState | None = None
    right_eye_since: date | None = None
    screening_status: ScreeningStatus = "active"
    recall_date: date | None = None
    recall_set_at: datetime | None = None


class MergeUndoData(BaseModel):
    """The target's fields before and after a merge, and the visits that it received."""

    before: MergedFields
    after: MergedFields
    visit_ids: list[str]


# The fields of a group are copied and reverted together.
_FIELD_GROUPS = (
    {"name"},
    {"birth_date"},
    {"sex"},
    {"conditions"},
    {"left_eye", "left_eye_since"},
    {"right_eye", "right_eye_since"},
    {"screening_status"},
    {"recall_date", "recall_set_at"},
)


def merge_patient(database: Database, api_key: ApiKey, identifier: str, target_identifier: str) -> Patient:
    """Move the images and visits of patient `identifier` to the target, and fill the target's empty fields.

    Raise `ConflictError` if the records contradict each other. Repeating a merge has no effect.
    """
    with clinic_transaction(database, api_key.clinic_id) as session:
        source = _require_record(session, api_key, identifier)
        target = find_patient(session, api_key.clinic_id, target_identifier)
        if target is None or not is_visible(session, target):
            raise NotFoundError("There is no patient with the id in `into`.")
        if source in list_merged_patients(session, target)[1:]:
            return target
        _check_mergeable(source, target)
        before = MergedFields.model_validate(target)
        after = _combine_fields(before, MergedFields.model_validate(source))
        _write_fields(session, api_key, source, target, after)
        visit_ids = visit_transfer.transfer_visits(session, source, target)
        source.merge_undo_data = MergeUndoData(before=before, after=after, visit_ids=visit_ids).model_dump(
            mode="json"
        )
        source.merged_into_id = target.id
        source.is_registered = target.is_registered = True
        session.execute(delete(WorklistEntry).filter_by(patient_id=source.id))
        for image in session.scalars(select(Image).filter_by(patient_id=source.id)).all():
            image.patient, image.merged_from_id = target, image.merged_from_id or source.id
        session.flush()
        visit_sync.refresh_patients(session, [target], api_key)
        _record_transfer(session, api_key, "patient.merged", source, source, target)
    return target


def unmerge_patient(database: Database, api_key: ApiKey, identifier: str) -> Patient:
    """Undo the merge of patient `identifier`. Images uploaded under that id since then return with it."""
    with clinic_transaction(database, api_key.clinic_id) as session:
        source = _require_record(session, api_key, identifier)
        if source.merged_into_id is None:
            raise ConflictError("This patient is not merged into another.")
        target = session.get_one(Patient, source.merged_into_id)
        if target.merged_into_id:
            raise ConflictError(f"Undo the later merge of patient {target.identifier!r} first.")
        undo_data = MergeUndoData.model_validate(source.merge_undo_data)
        current_fields = MergedFields.model_validate(target)
        restored_fields = _replace_fields(current_fields, undo_data.after, undo_data.before)
        _write_fields(session, api_key, source, target, restored_fields)
        source.merged_into_id = source.merge_undo_data = None
        session.add(worklist.create_empty_entry(source, api_key.clinic.get_today()))
        image_ids = _return_images(session, target, source)
        visit_transfer.return_visits(session, target, source, image_ids, undo_data.visit_ids)
        session.flush()
        visit_sync.refresh_patients(session, [target, source], api_key)
        _record_transfer(session, api_key, "patient.unmerged", source, target, source)
    return source


def _require_record(session: ClinicSession, api_key: ApiKey, identifier: str) -> Patient:
    if record := find_patient_record(session, api_key.clinic_id, identifier):
        return record
    raise create_not_found_error(Patient)


def _check_mergeable(source: Patient, target: Patient) -> None:
    if source is target:
        raise ConflictError("Both ids denote the same patient.")
    if source.merged_into_id:
        raise ConflictError("This patient is already merged into another. Undo that merge first.")
    if conflicts := list(iterate_demographic_conflicts(source.name, source, target)):
        field_names = " and ".join(conflict.removesuffix("_conflict") for conflict in conflicts)
        raise ConflictError(
            f"The records differ in {field_names}. If they are one person, correct one first."
        )


def _combine_fields(target_fields: MergedFields, source_fields: MergedFields) -> MergedFields:
    fields = _replace_fields(target_fields, MergedFields(), source_fields)
    if fields.conditions is not None and source_fields.conditions:
        known_names = set(map(normalize_condition, fields.conditions))
        new_names = [
            name for name in source_fields.conditions if normalize_condition(name) not in known_names
        ]
        fields.conditions = fields.conditions + new_names
    return fields


def _replace_fields(fields: MergedFields, expected: MergedFields, replacement: MergedFields) -> MergedFields:
    """Return a copy of `fields` in which each group that equals `expected` is taken from `replacement`."""
    values = fields.model_dump()
    for group in _FIELD_GROUPS:
        if fields.model_dump(include=group) == expected.model_dump(include=group):
            values |= replacement.model_dump(include=group)
    return MergedFields(**values)


def _write_fields(
    session: ClinicSession, api_key: ApiKey, source: Patient, target: Patient, fields: MergedFields
) -> None:
    if changes := audit.apply_changes(target, dict(fields)):
        audit.record_change(session, api_key, "patient.changed", target, changes, source_patient=source)


def _return_images(session: ClinicSession, target: Patient, source: Patient) -> set[str]:
    """Move back the images that came from `source` or from one of its aliases, and return their ids."""
    row_ids = [record.id for record in list_merged_patients(session, source)]
    query = select(Image).filter_by(patient_id=target.id).where(Image.merged_from_id.in_(row_ids))
    images = session.scalars(query).all()
    for image in images:
        image.patient = source
        if image.assigned_patient_id == target.identifier:
            image.assigned_patient_id = source.identifier
        if image.merged_from_id == source.id:
            image.merged_from_id = None
    return {str(image.id) for image in images}


def _record_transfer(
    session: ClinicSession,
    api_key: ApiKey,
    action: WriteAction,
    subject: Patient,
    previous_patient: Patient,
    patient: Patient,
) -> None:
    changes = audit.compute_changes({"patient_id": previous_patient.id}, {"patient_id": patient.id})
    audit.record_change(session, api_key, action, subject, changes)

"""Erasure of a patient or an image, and its repetition after a restore. Only keyed digests remain."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from uuid import UUID

from sqlalchemy import Text, cast, delete, or_, select, update

from retina_core.io.redaction import contains_token
from retina_core.metadata.fields import normalize_patient_id
from retina_core.metadata.filenames import normalize_unicode
from retina_screening.context import AppContext
from retina_screening.db.models import (
    ApiKey,
    AuditEntry,
    Clinic,
    Image,
    OrphanCandidate,
    Patient,
    Tombstone,
    Visit,
)
from retina_screening.db.queries import (
    create_not_found_error,
    find_patient,
    find_patient_record,
    get_clinic_record,
    list_merged_patients,
)
from retina_screening.db.transactions import ClinicSession, clinic_transaction
from retina_screening.enums import WriteAction
from retina_screening.services import audit, events, orphans, redaction, tombstones, visit_sync
from retina_screening.services.images import require_held
from retina_screening.services.patient_evidence import list_named_identifiers
from retina_screening.storage import erasure_log
from retina_screening.storage.erasure_log import ErasureRecord

# A shorter id, such as 17, is also a common directory name or suffix.
MIN_DISTINCTIVE_ID_LENGTH = 5


@dataclass
class ErasureScope:
    """The patient ids to remove, the rows to delete, and the retained images that mention one of the ids."""

    identifiers: set[str] = field(default_factory=set)
    patients: list[Patient] = field(default_factory=list)
    images: list[Image] = field(default_factory=list)
    redacted_images: list[Image] = field(default_factory=list)


def erase_patient(context: AppContext, api_key: ApiKey, identifier: str) -> None:
    """Erase a patient under all of their merged ids, with the held images that name nobody else."""
    clinic = api_key.clinic
    with clinic_transaction(context.database, clinic.id) as session:
        record = find_patient_record(session, clinic.id, identifier)
        identifier = record.identifier if record else normalize_patient_id(identifier)
        scope = _collect_patient_scope(session, clinic, [identifier])
        has_data = bool(scope.patients or scope.images or scope.redacted_images) or (
            redaction.has_unstored_file(session, clinic.id, identifier)
        )
        if has_data:
            digests = {tombstones.compute_patient_digest(clinic, name) for name in scope.identifiers}
            for image in scope.images:
                digests.update(tombstones.iterate_content_digests(clinic, image))
            _execute_erasure(context, session, api_key, clinic, scope, _build_record(clinic, scope, digests))
    orphans.delete_remnants(context, clinic.id)
    if not has_data:
        raise create_not_found_error(Patient)


def erase_image(context: AppContext, api_key: ApiKey, image_id: UUID, *, if_held: bool = False) -> None:
    """Erase one image. It may have been misfiled, so its file stays acceptable under another patient id.

    With `if_held`, raise `ConflictError` if the image has been assigned to a patient.
    """
    clinic = api_key.clinic
    with clinic_transaction(context.database, clinic.id) as session:
        image = get_clinic_record(session, clinic.id, Image, image_id)
        if if_held:
            require_held(session, image)
        scope = ErasureScope(images=[image])
        record = _build_record(clinic, scope, set(tombstones.iterate_upload_digests(clinic, image)))
        _execute_erasure(context, session, api_key, clinic, scope, record)
    orphans.delete_remnants(context, clinic.id)


def apply_logged_erasures(context: AppContext) -> int:
    """Repeat each erasure that is in the erasure log but not in the database. Return their count."""
    with context.database.read_session() as session:
        applied_ids = frozenset(session.scalars(select(Tombstone.erasure_id).distinct()))
        clinics = {
            tombstones.compute_clinic_digest(clinic): clinic for clinic in session.scalars(select(Clinic))
        }
    records = erasure_log.iterate_records(context.files.storage, applied_ids)
    return sum(
        _apply_record(context, clinics[record.clinic_digest], record)
        for record in sorted(records, key=lambda record: record.erased_at)
        if record.clinic_digest in clinics  # otherwise the database predates the clinic
    )


def _apply_record(context: AppContext, clinic: Clinic, record: ErasureRecord) -> bool:
    with clinic_transaction(context.database, clinic.id) as session:
        if session.scalar(select(Tombstone.digest).filter_by(erasure_id=record.id).limit(1)):
            return False  # the erasure was still in progress when the log was read
        scope = _collect_patient_scope(session, clinic, _resolve_identifiers(session, clinic, record))
        # These images can have belonged to another patient at the time of the backup.
        logged_images = filter(None, (session.get(Image, image_id) for image_id in record.image_ids))
        scope.images = list({*scope.images, *logged_images})
        scope.redacted_images = [image for image in scope.redacted_images if image not in scope.images]
        _execute_erasure(context, session, None, clinic, scope, record)
    orphans.delete_remnants(context, clinic.id)
    return True


def _resolve_identifiers(session: ClinicSession, clinic: Clinic, record: ErasureRecord) -> set[str]:
    """Return the patient ids of `record`, from its patient rows and from the candidates of held images."""
    digests = set(record.digests)
    held_candidates = session.scalars(
        select(Image.candidate_patient_ids).filter_by(clinic_id=clinic.id, patient_id=None)
    )
    return {
        *session.scalars(select(Patient.identifier).where(Patient.id.in_(record.patient_row_ids))),
        *(
            identifier
            for candidates in held_candidates
            for identifier in candidates
            if tombstones.compute_patient_digest(clinic, identifier) in digests
        ),
    }


def _collect_patient_scope(
    session: ClinicSession, clinic: Clinic, identifiers: Collection[str]
) -> ErasureScope:
    scope = ErasureScope(identifiers=set(identifiers))
    for patient in set(filter(None, (find_patient(session, clinic.id, name) for name in identifiers))):
        scope.patients += list_merged_patients(session, patient)
        scope.images += session.scalars(select(Image).filter_by(patient_id=patient.id))
    scope.identifiers.update(patient.identifier for patient in scope.patients)
    held_images = session.scalars(select(Image).filter_by(clinic_id=clinic.id, patient_id=None)).all()
    scope.images += [image for image in held_images if _references_only_identifiers(image, scope.identifiers)]
    mentioning_images = set(_iterate_images_with_candidate(session, clinic, scope.identifiers))
    mentioning_images.update(
        image
        for image in held_images
        if not list_named_identifiers(image)
        and any(_contains_identifier(image.file_name, identifier) for identifier in scope.identifiers)
    )
    scope.redacted_images = list(mentioning_images.difference(scope.images))
    return scope


def _references_only_identifiers(held_image: Image, identifiers: set[str]) -> bool:
    """Return whether `held_image` names one of `identifiers`, and no other patient."""
    if named_identifiers := list_named_identifiers(held_image):
        return identifiers.issuperset(named_identifiers)
    return any(_is_identified_by_path(held_image, identifier) for identifier in identifiers)


def _is_identified_by_path(held_image: Image, identifier: str) -> bool:
    """Return whether the path of an image without a patient id shows that it belongs to `identifier`."""
    path = normalize_unicode(held_image.file_name).replace("\\", "/")
    if identifier in path.split("/")[:-1]:
        # Release 0.1.0 stored no candidate if the file list or the filename pattern raised an error.
        return held_image.metadata_error is not None or len(identifier) >= MIN_DISTINCTIVE_ID_LENGTH
    # A number can also be a camera's counter or a date, as in another person's IMG_00123.jpg.
    may_be_counter = identifier.isdecimal() and not re.search(rf"(^|/){identifier}[_ -]+[^\W\d_]", path)
    return _contains_identifier(path, identifier) and not may_be_counter


def _contains_identifier(path: str, identifier: str) -> bool:
    return len(identifier) >= MIN_DISTINCTIVE_ID_LENGTH and contains_token(
        normalize_unicode(path), identifier
    )


def _iterate_images_with_candidate(
    session: ClinicSession, clinic: Clinic, identifiers: set[str]
) -> Iterator[Image]:
    for identifier in identifiers:
        # LIKE preselects by the JSON text. It ignores letter case on SQLite.
        may_match = cast(Image.candidate_patient_ids, Text).contains(json.dumps(identifier), autoescape=True)
        images = session.scalars(select(Image).filter_by(clinic_id=clinic.id).where(may_match))
        yield from (image for image in images if identifier in image.candidate_patient_ids)


def _build_record(clinic: Clinic, scope: ErasureScope, digests: set[str]) -> ErasureRecord:
    return ErasureRecord(
        clinic_digest=tombstones.compute_clinic_digest(clinic),
        patient_row_ids=[patient.id for patient in scope.patients],
        image_ids=[image.id for image in scope.images],
        digests=sorted(digests),
    )


def _execute_erasure(
    context: AppContext,
    session: ClinicSession,
    api_key: ApiKey | None,
    clinic: Clinic,
    scope: ErasureScope,
    record: ErasureRecord,
) -> None:
    """Delete and redact the rows, log `record`, and delete the files. A failure rolls the rows back."""
    session.add_all(
        Tombstone(erasure_id=record.id, digest=digest, clinic_id=clinic.id, erased_at=record.erased_at)
        for digest in record.digests
    )
    affected_patients = {
        patient for image in scope.images for patient in visit_sync.list_affected_patients(session, image)
    } - set(scope.patients)
    visit_ids = _announce_erased_visits(session, scope)
    for image in scope.redacted_images:
        redaction.redact_image(context, session, image, scope.identifiers)
    deleted_ids = {str(image.id) for image in scope.images}
    redaction.redact_batch_files(session, scope.images + scope.redacted_images, deleted_ids)
    if scope.identifiers:
        redaction.redact_unstored_files(session, clinic.id)
    for image in scope.images:
        if any(analysis.status == "running" for analysis in image.analyses):  # its worker may add artifacts
            session.add(OrphanCandidate(clinic_id=clinic.id, image_id=image.id))
        _delete_row(session, api_key, "image.erased", image)
    for patient in scope.patients:
        _delete_row(session, api_key, "patient.erased", patient)
    visit_sync.refresh_patients(session, affected_patients, api_key)
    events.erase_visit_history(session, visit_ids)
    erasure_log.write_record(context.files.storage, record)
    context.files.erase_files(session, scope.images)


def _announce_erased_visits(session: ClinicSession, scope: ErasureScope) -> set[str]:
    """Add an event for each erased visit. Return the ids of these, and of the visits that lose an image."""
    visit_ids = set()
    image_ids = {str(image.id) for image in scope.images}
    for patient in {*scope.patients, *(image.patient for image in scope.images if image.patient)}:
        for visit in session.scalars(select(Visit).filter_by(patient_id=patient.id)).all():
            if patient in scope.patients:
                events.record_visit_removal(session, visit)
            if patient in scope.patients or image_ids.intersection(visit.image_ids):
                visit_ids.add(visit.id)
    return visit_ids


def _delete_row(
    session: ClinicSession, api_key: ApiKey | None, action: WriteAction, row: Image | Patient
) -> None:
    clear_changes = update(AuditEntry).values(changes={})
    session.execute(clear_changes.filter_by(subject_id=row.id))
    if isinstance(row, Patient):
        # The history of an image that was moved to another patient is that patient's.
        is_related = or_(AuditEntry.patient_id == row.id, AuditEntry.previous_patient_id == row.id)
        session.execute(clear_changes.where(is_related, ~AuditEntry.action.like("image.%")))
    audit.record_change(session, api_key, action, row)
    # ON DELETE CASCADE removes the dependent rows, such as analyses and visits.
    session.execute(delete(type(row)).filter_by(id=row.id))

"""Retrieval and correction of images, and access to their files."""

from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from sqlalchemy import select
from sqlalchemy.orm import Session

from retina_core.exceptions import ConflictError, NotFoundError
from retina_core.metadata.fields import ImageMetadata
from retina_core.result import Result
from retina_screening.context import AppContext
from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, AuditEntry, Image, ImageUploader
from retina_screening.db.pagination import PageRequest, ResultPage, fetch_newest_first
from retina_screening.db.queries import create_not_found_error, find_patient, get_clinic_record
from retina_screening.db.site_scope import is_visible
from retina_screening.db.transactions import ClinicSession, clinic_transaction
from retina_screening.enums import READER_ROLES, Priority, WriteAction
from retina_screening.exceptions import NotHeldError
from retina_screening.jobs import queue
from retina_screening.rules.second_grading import get_signer_name
from retina_screening.services import audit, visit_sync
from retina_screening.services.copies import select_copies_to_move
from retina_screening.services.patient_matching import match_patient, revert_header_demographics
from retina_screening.services.results import load_result
from retina_screening.storage.base import StoredFile


def list_images(
    database: Database, api_key: ApiKey, page_request: PageRequest, held: bool | None = None
) -> ResultPage[Image]:
    """Return one page of the clinic's images, newest first. `held` selects held or assigned images."""
    filters = [] if held is None else [Image.patient_id.is_(None) if held else Image.patient_id.is_not(None)]
    with database.read_session() as session:
        return fetch_newest_first(session, api_key.clinic_id, Image, page_request, *filters)


def get_image(database: Database, api_key: ApiKey, image_id: UUID) -> tuple[Image, Result | None]:
    """Return an image and the result of its latest analysis.

    A key with the upload role can read only the images that it uploaded, and never receives the result.
    """
    with database.read_session() as session:
        image = get_clinic_record(session, api_key.clinic_id, Image, image_id)
        if api_key.role in READER_ROLES:
            return image, load_result(image.latest_analysis)
        if session.get(ImageUploader, (image.id, api_key.id)) is None:
            raise create_not_found_error(Image)
        return image, None


def has_image(database: Database, image_id: UUID) -> bool:
    """Return whether the image exists in any clinic."""
    with database.read_session() as session:
        return session.get(Image, image_id) is not None


def get_original(context: AppContext, api_key: ApiKey, image_id: UUID) -> tuple[StoredFile, str]:
    """Return the uploaded file, and a download name that cannot contain a patient's name."""
    with context.database.read_session() as session:
        image = get_clinic_record(session, api_key.clinic_id, Image, image_id)
    return context.files.get_original(image), f"{image.id}.{image.file_format or 'bin'}"


def get_artifact(context: AppContext, api_key: ApiKey, image_id: UUID, name: str) -> StoredFile:
    """Return the artifact `name` of an image, or raise `NotFoundError`."""
    with context.database.read_session() as session:
        image = get_clinic_record(session, api_key.clinic_id, Image, image_id)
    if file := context.files.find_artifact(image, name):
        return file
    if not image.latest_analysis.is_finished:
        raise NotFoundError("The image is still being analysed.")
    available_names = ", ".join(sorted(image.latest_analysis.artifact_digests)) or "none"
    raise NotFoundError(f"The image has no such artifact. Available: {available_names}.")


def correct_image(
    database: Database,
    api_key: ApiKey,
    image_id: UUID,
    metadata: ImageMetadata,
    move_copies: bool | None = None,
    *,
    if_held: bool = False,
) -> tuple[Image, Result | None]:
    """Apply the fields of `metadata` that are set. Return the image and its latest analysis's result."""
    with clinic_transaction(database, api_key.clinic_id) as session:
        image = get_clinic_record(session, api_key.clinic_id, Image, image_id)
        if if_held:
            require_held(session, image)
        identifier = metadata.patient_id or (None if image.patient else image.assigned_patient_id)
        copies = select_copies_to_move(session, image, identifier, move_copies) if identifier else []
        with track_changes(session, api_key, image, "image.corrected", Priority.SMALL_BATCH):
            image.eye = metadata.eye or image.eye
            image.modality = metadata.modality or image.modality
            image.microns_per_pixel = metadata.microns_per_pixel or image.microns_per_pixel
            if metadata.captured_at:
                image.captured_at = api_key.clinic.to_local_time(metadata.captured_at)
                image.captured_at_source = "given"
            if identifier:
                _assign_image(session, api_key, image, identifier)
            elif image.patient is None:
                match_patient(session, api_key, image)
            image.order_id = metadata.order_id or image.order_id
            image.study_uid = metadata.study_uid or image.study_uid
        for copy in copies:
            with track_changes(session, api_key, copy, "image.corrected", Priority.SMALL_BATCH):
                _assign_image(session, api_key, copy, identifier)
        return image, load_result(image.latest_analysis)


def require_held(session: Session, image: Image) -> None:
    """Raise `NotHeldError`, which names the patient and the user who assigned it, unless `image` is held."""
    if image.patient is None:
        return
    query = select(AuditEntry).filter_by(subject_id=image.id).order_by(AuditEntry.created_at.desc())
    entries = session.scalars(query.where(AuditEntry.action.in_(("image.corrected", "image.sent_again"))))
    key = next((entry.key for entry in entries if "patient_id" in entry.changes), None)
    author = f" by {get_signer_name(key)}" if key else ""
    identifier = image.patient.identifier
    raise NotHeldError(
        f"This image is already filed under patient {identifier}{author}. Nothing was changed."
    )


def _assign_image(session: ClinicSession, api_key: ApiKey, image: Image, identifier: str | None) -> None:
    target = find_patient(session, image.clinic_id, identifier) if identifier else None
    if target and not is_visible(session, target):
        raise ConflictError("This id belongs to a patient of another site. Ask a grader of all sites.")
    previous_identifier = image.patient.identifier if image.patient else image.intended_patient_id
    image.assigned_patient_id = identifier
    match_patient(session, api_key, image, ignore_copies=True)
    if image.is_assigned_elsewhere(previous_identifier):  # the order may be the previous patient's
        image.order_id = image.study_uid = None


@contextmanager
def track_changes(
    session: ClinicSession, api_key: ApiKey, image: Image, action: WriteAction, priority: Priority
) -> Iterator[None]:
    """Audit the block's changes to `image`, refresh its visits, and reanalyse if its parameters changed."""
    previous_values, previous_patient = _get_audited_values(image), image.patient
    previous_patients = visit_sync.list_affected_patients(session, image)
    previous_order = (image.order_id, image.study_uid)
    yield
    session.flush()
    changes = audit.compute_changes(previous_values, _get_audited_values(image))
    if previous_order != (order := (image.order_id, image.study_uid)):
        # The entry outlives an erasure, so it records only whether there is an order.
        changes["order"] = {
            "from": "previous value" if any(previous_order) else None,
            "to": "new value" if any(order) else None,
        }
    if changes:
        audit.record_change(session, api_key, action, image, changes)
    if image.latest_analysis.parameters != image.job_parameters:
        queue.enqueue_job(session, image, priority)
    patients = [*previous_patients, *visit_sync.list_affected_patients(session, image)]
    visit_sync.refresh_patients(session, patients, api_key)
    if previous_patient and previous_patient is not image.patient:
        revert_header_demographics(session, api_key, image, previous_patient)
        visit_sync.delete_unused_patient(session, previous_patient)


def _get_audited_values(image: Image) -> dict[str, object]:
    return {
        "patient_id": image.patient_id,  # the row id, because the identifier must not outlive an erasure
        "held": image.held_causes,
        **image.job_parameters,
        "captured_at": image.captured_at,
    }

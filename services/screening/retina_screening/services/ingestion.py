"""Ingestion of one file: store its bytes, then commit its images and their jobs in one transaction."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, time
from typing import BinaryIO
from uuid import UUID

from sqlalchemy import delete, select

from retina_core.exceptions import ConflictError, InputError, RejectedImageError
from retina_core.io.header import Header, compute_pixel_digest, read_header
from retina_core.io.limits import check_frame_count
from retina_core.metadata.fields import ImageMetadata
from retina_core.metadata.filenames import get_skip_reason
from retina_screening.context import AppContext
from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, Clinic, Image, ImageUploader, OrphanCandidate, utc_now
from retina_screening.db.site_scope import is_visible
from retina_screening.db.transactions import ClinicSession, clinic_transaction
from retina_screening.enums import Priority
from retina_screening.exceptions import ErasedError
from retina_screening.jobs import queue
from retina_screening.services import audit, orphans, resubmission, sites, tombstones, visit_sync
from retina_screening.services.images import track_changes
from retina_screening.services.patient_matching import format_hold_reason, match_patient
from retina_screening.storage.image_files import compute_file_digest

MAX_TEXT_LENGTH = 1024

_DOCUMENT_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"%PDF")  # zip or Office, legacy Office, PDF
_DOCUMENT_PROBE_BYTES = 1024


@dataclass(frozen=True)
class IngestRequest:
    """A file to ingest, and the metadata that was sent with it."""

    file_name: str
    content: BinaryIO
    header: Header | None  # None if the file is unreadable
    metadata: ImageMetadata  # overrides the header
    priority: Priority
    additional_patient_ids: Sequence[str] = ()  # from a file list or a filename pattern
    metadata_error: str | None = None
    default_to_upload_date: bool = False
    is_correction: bool = False  # whether `metadata` replaces that of an earlier upload of the file
    site_id: UUID | None = None


@dataclass
class IngestResult:
    """The images of an ingested file, one per frame. `is_duplicate` means that none was added or changed."""

    images: list[Image] = field(default_factory=list)
    is_duplicate: bool = True
    changes: dict[str, object] = field(default_factory=dict)  # to the metadata of an earlier upload

    @property
    def hold_reason(self) -> str | None:
        """The reason of the first held image, or None if no image is held."""
        return _get_first_value(map(format_hold_reason, self.images))


def ingest_upload(
    context: AppContext,
    api_key: ApiKey,
    file_name: str,
    content: BinaryIO,
    metadata: ImageMetadata,
    *,
    is_correction: bool = False,
    site_name: str | None = None,
) -> IngestResult:
    """Ingest a single upload at interactive priority. `metadata` or the header must name a patient."""
    try:
        header = read_header(content)
    except RejectedImageError:
        if not metadata.patient_id or _is_document(file_name, content):
            raise
        header = None  # a corrupt image is stored, so that the patient's report asks for a retake
    if not metadata.patient_id and not (header and header.patient_id):
        raise InputError("`patient_id` is required, because the file's header contains none.")
    request = IngestRequest(
        file_name,
        content,
        header,
        metadata,
        Priority.INTERACTIVE,
        default_to_upload_date=True,
        is_correction=is_correction,
        site_id=sites.resolve_upload_site(context.database, api_key, site_name),
    )
    return ingest_file(context, api_key, request)


def ingest_file(context: AppContext, api_key: ApiKey, request: IngestRequest) -> IngestResult:
    """Store a file and create an image and a job for each new frame. The operation is idempotent."""
    clinic = api_key.clinic
    frame_count = request.header.frame_count if request.header else 1
    check_frame_count(frame_count)
    request = _convert_to_local_time(request, clinic)
    sha256 = compute_file_digest(request.content)
    pixel_digest = compute_pixel_digest(request.content) if request.header else None
    new_images = [_build_image(api_key, request, sha256, pixel_digest, frame) for frame in range(frame_count)]

    orphan_candidate = OrphanCandidate(clinic_id=clinic.id, sha256=sha256)
    with context.database.write_transaction() as write_session:
        tombstones.check_not_erased(write_session, clinic, new_images[0])
        write_session.add(orphan_candidate)
    # Until the lock is acquired, an erasure or the orphan cleanup can delete the file or its temporary copy.
    with suppress(FileNotFoundError):
        context.files.put_original(clinic.id, sha256, request.content)
    try:
        with clinic_transaction(context.database, clinic.id) as session:
            tombstones.check_not_erased(session, clinic, new_images[0])
            context.files.ensure_original_stored(clinic.id, sha256, request.content)
            session.execute(delete(OrphanCandidate).filter_by(id=orphan_candidate.id))
            return _commit_images(session, api_key, new_images, request)
    except (ErasedError, ConflictError) as error:
        orphans.discard_candidate(context, orphan_candidate)
        if isinstance(error, ErasedError):
            orphans.delete_remnants(context, clinic.id)
        raise


def build_preview_image(api_key: ApiKey, request: IngestRequest) -> Image:
    """Build the transient image that `ingest_file` would add for the first frame, without its digests."""
    image = _build_image(api_key, _convert_to_local_time(request, api_key.clinic), "", None, frame=0)
    _apply_default_date(image, request, api_key.clinic)
    return image


def look_up_images(database: Database, api_key: ApiKey, image_ids: Sequence[UUID]) -> dict[UUID, bool]:
    """Return whether each image is held, by id. Ids that are unknown in the key's clinic are omitted."""
    query = select(Image.id, Image.clinic_id, Image.patient_id).where(Image.id.in_(image_ids))
    with database.read_session() as session:
        # A clinic condition in the query could make SQLite scan the clinic's index instead of the ids.
        rows = session.execute(query)
        return {row.id: row.patient_id is None for row in rows if row.clinic_id == api_key.clinic_id}


def sanitize_text(text: str) -> str:
    """Truncate `text` and replace its non-printable characters. PostgreSQL cannot store NUL."""
    return "".join(character if character.isprintable() else "\ufffd" for character in text[:MAX_TEXT_LENGTH])


def _convert_to_local_time(request: IngestRequest, clinic: Clinic) -> IngestRequest:
    captured_at = request.metadata.captured_at
    local_time = clinic.to_local_time(captured_at) if captured_at else None
    return replace(request, metadata=replace(request.metadata, captured_at=local_time))


def _is_document(file_name: str, content: BinaryIO) -> bool:
    """Return whether an unreadable file is a document, an archive or a table, not a corrupt image."""
    content.seek(0)
    head = content.read(_DOCUMENT_PROBE_BYTES)
    is_multiline_text = b"\n" in head and "".join(head.decode(errors="replace").split()).isprintable()
    return bool(get_skip_reason(file_name)) or head.startswith(_DOCUMENT_SIGNATURES) or is_multiline_text


def _get_first_value[Value](values: Iterable[Value | None]) -> Value | None:
    return next(filter(None, values), None)


def _build_image(
    api_key: ApiKey, request: IngestRequest, sha256: str, pixel_digest: str | None, frame: int
) -> Image:
    """Build a transient image from the request's metadata and, with lower precedence, the header."""
    metadata = request.metadata
    image = Image(
        clinic_id=api_key.clinic_id,
        created_at=utc_now(),
        sha256=sha256,
        pixel_digest=pixel_digest,
        frame=frame,
        file_name=sanitize_text(request.file_name),
        metadata_error=request.metadata_error and sanitize_text(request.metadata_error),
        captured_at=metadata.captured_at,
        captured_at_source="given" if metadata.captured_at else None,
        eye=metadata.eye,
        order_id=metadata.order_id,
        study_uid=metadata.study_uid,
        given_patient_name=metadata.patient_name,
        # The pipeline reads these two from the header itself, so that it reports the file as their source.
        modality=metadata.modality,
        microns_per_pixel=metadata.microns_per_pixel,
    )
    if request.header:
        _apply_header(image, request.header, api_key.clinic)
    patient_ids = [metadata.patient_id, *request.additional_patient_ids, image.file_patient_id]
    image.candidate_patient_ids = list(dict.fromkeys(filter(None, patient_ids)))
    return image


def _apply_header(image: Image, header: Header, clinic: Clinic) -> None:
    image.file_format, image.file_patient_id = header.format, header.patient_id
    image.patient_name, image.birth_date, image.sex = header.patient_name, header.birth_date, header.sex
    image.issuer, image.universal_issuer = header.issuer, header.universal_issuer
    image.device, image.instance_uid = header.device, header.instance_uid
    image.file_order_id, image.file_study_uid = header.order_id, header.study_uid
    image.capture_time_issue = header.capture_time_issue
    image.eye = image.eye or header.eye
    if header.captured_at and not image.captured_at:
        image.captured_at = clinic.to_local_time(header.captured_at)
        image.captured_at_source = header.captured_at_source


def _commit_images(
    session: ClinicSession, api_key: ApiKey, new_images: Sequence[Image], request: IngestRequest
) -> IngestResult:
    result = IngestResult()
    for new_image in new_images:
        image = _find_existing_image(session, new_image)
        if image is None:
            image, result.is_duplicate = new_image, False
            _add_image(session, api_key, image, request)
        else:
            was_held = image.patient is None
            result.changes |= _update_image(session, api_key, image, new_image, request)
            result.is_duplicate &= not result.changes and was_held == (image.patient is None)
        session.merge(
            ImageUploader(
                image_id=image.id,
                key_id=api_key.id,
                uploaded_at=utc_now(),
                is_bulk=request.priority == Priority.BULK,
            )
        )
        result.images.append(image)
    return result


def _find_existing_image(session: ClinicSession, image: Image) -> Image | None:
    """Return the stored image that `image` duplicates. The same bytes with another patient id do not."""
    query = select(Image).filter_by(clinic_id=image.clinic_id, sha256=image.sha256, frame=image.frame)
    copies = session.scalars(query.order_by(Image.patient_id.is_(None), Image.created_at)).all()
    matching_copies = [copy for copy in copies if copy.is_upload_for(image.candidate_patient_ids)]
    unidentified_copies = [
        copy for copy in copies if not copy.candidate_patient_ids and not copy.assigned_patient_id
    ]
    return _get_first_value(matching_copies + unidentified_copies)


def _add_image(session: ClinicSession, api_key: ApiKey, image: Image, request: IngestRequest) -> None:
    image.site = sites.get_site_name(session, request.site_id)
    _apply_default_date(image, request, api_key.clinic)
    match_patient(session, api_key, image)
    queue.enqueue_job(session, image, request.priority)
    session.flush()
    visit_sync.refresh_for_new_image(session, image)


def _update_image(
    session: ClinicSession, api_key: ApiKey, image: Image, new_image: Image, request: IngestRequest
) -> dict[str, object]:
    """Apply the metadata of a repeated upload, `new_image`, to `image`. Return the changed values."""
    is_held = image.patient is None
    if new_image.metadata_error and new_image.metadata_error == image.metadata_error and not is_held:
        return {}  # a retry of the upload that a grader has since resolved
    if new_image.metadata_error and not is_held:
        raise ConflictError(f"This file is already stored, and was not changed. {new_image.metadata_error}")
    changes = resubmission.select_changes(
        session, image, request.metadata, may_overwrite=is_held or request.is_correction
    )
    if not changes and not is_held:
        return {}
    if changes and not is_visible(session, image):
        raise ConflictError("This file is already stored at another site, and was not changed.")
    with track_changes(session, api_key, image, "image.sent_again", request.priority):
        audit.apply_changes(image, changes)
        if "captured_at" in changes:
            image.captured_at_source = "given"
        if is_held:
            if new_image.candidate_patient_ids and not image.assigned_patient_id:
                image.candidate_patient_ids = new_image.candidate_patient_ids
                image.metadata_error = new_image.metadata_error
                image.given_patient_name = new_image.given_patient_name
            _apply_default_date(image, request, api_key.clinic)
            match_patient(session, api_key, image)
    return changes


def _apply_default_date(image: Image, request: IngestRequest, clinic: Clinic) -> None:
    if image.captured_at is None and request.default_to_upload_date and not image.capture_time_issue:
        upload_date = clinic.to_local_time(image.created_at).date()
        image.captured_at, image.captured_at_source = datetime.combine(upload_date, time()), "upload"

"""Ingestion of batches. Each file has a separate transaction, so a batch never blocks other uploads."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import batched
from typing import BinaryIO
from uuid import UUID, uuid4

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from retina_core.exceptions import ConflictError, InputError
from retina_core.io.duplicates import find_duplicate_jpegs, format_duplicate_reason
from retina_core.io.header import read_header
from retina_core.metadata.fields import ImageMetadata
from retina_core.metadata.file_list import FileList
from retina_core.metadata.filenames import get_skip_reason
from retina_core.metadata.patterns import FilenamePattern
from retina_core.metadata.resolver import MetadataResolver
from retina_screening.context import AppContext
from retina_screening.db.database import Database
from retina_screening.db.models import Analysis, ApiKey, Batch, BatchFile, utc_now
from retina_screening.db.queries import create_not_found_error, get_clinic_record
from retina_screening.db.transactions import clinic_transaction
from retina_screening.enums import READER_ROLES, BatchFileStatus, JobStatus, Priority
from retina_screening.exceptions import ErasedError
from retina_screening.limits import MAX_QUERY_PARAMETERS
from retina_screening.services import redaction, resubmission, sites
from retina_screening.services.archives import UploadedFile, list_uploaded_files
from retina_screening.services.ingestion import IngestRequest, IngestResult, ingest_file, sanitize_text

MAX_SMALL_BATCH_FILES = 8  # the images of one patient


@dataclass(frozen=True)
class BatchOptions:
    """The options of a batch. `metadata` applies to every file."""

    metadata: ImageMetadata = field(default_factory=ImageMetadata)
    file_list: FileList | None = None
    pattern: FilenamePattern | None = None
    bulk: bool = False
    is_correction: bool = False
    site_name: str | None = None
    default_to_upload_date: bool = False
    # The files that other requests send with the same list. A line that matches several files is ambiguous.
    sibling_names: Sequence[str] = ()


@dataclass(frozen=True)
class BatchProgress:
    """A batch, and the number of its images that currently have each status."""

    batch: Batch
    status_counts: Counter[JobStatus]
    unmatched_lines: list[str] = field(default_factory=list)  # of the file list; they are not stored


def ingest_batch(
    context: AppContext,
    api_key: ApiKey,
    parts: Iterable[tuple[str, BinaryIO]],
    options: BatchOptions,
    notify_workers: Callable[[], None] = lambda: None,
) -> BatchProgress:
    """Ingest every file in `parts`, which are `(name, content)` pairs of images or zip archives.

    A large batch calls `notify_workers` once after its first files, so that the analyses start meanwhile.
    """
    started_at = utc_now()
    files = list_uploaded_files(parts)
    resolver = create_resolver(files, options)
    site_id = sites.resolve_upload_site(context.database, api_key, options.site_name)
    priority = Priority.BULK if options.bulk or len(files) > MAX_SMALL_BATCH_FILES else Priority.SMALL_BATCH
    erased_files: set[UploadedFile] = set()

    def ingest_batch_file(file: UploadedFile) -> BatchFile:
        if skip_reason := get_skip_reason(file.name):
            return _build_row(file, "skipped", skip_reason)
        try:
            request = replace(build_request(file, options, resolver, priority), site_id=site_id)
            result = ingest_file(context, api_key, request)
        except ErasedError as error:
            erased_files.add(file)
            return _build_row(file, "skipped", str(error))
        except (InputError, ConflictError) as error:
            return _build_row(file, "refused", str(error))
        return _build_stored_row(file, result)

    dicom_by_jpeg = _pair_duplicate_jpegs(files)
    rows: dict[UploadedFile, BatchFile] = {}
    for index, file in enumerate(file for file in files if file not in dicom_by_jpeg):
        if index == MAX_SMALL_BATCH_FILES:
            notify_workers()
        rows[file] = ingest_batch_file(file)
    # Duplicate JPEGs come last, because one is skipped only if its DICOM file was stored or erased.
    for jpeg, dicom in dicom_by_jpeg.items():
        if rows[dicom].image_ids or dicom in erased_files:
            rows[jpeg] = _build_row(jpeg, "skipped", format_duplicate_reason(dicom.name))
        else:
            rows[jpeg] = ingest_batch_file(jpeg)

    batch = Batch(
        id=uuid4(), clinic_id=api_key.clinic_id, key_id=api_key.id, files=[rows[file] for file in files]
    )
    identifiers = {options.metadata.patient_id or ""}.union(
        *(resolver.list_patient_ids(file.name) for file in files)
    )
    with clinic_transaction(context.database, api_key.clinic_id) as write_session:
        is_affected = bool(erased_files) or redaction.is_affected_by_erasure(
            write_session, api_key.clinic, batch, identifiers, started_at
        )
        write_session.add(redaction.build_redacted_batch(write_session, batch) if is_affected else batch)
    with context.database.read_session() as session:
        return BatchProgress(batch, _count_statuses(session, batch), list_unmatched_lines(resolver))


def get_batch_progress(database: Database, api_key: ApiKey, batch_id: UUID) -> BatchProgress:
    """Return the progress of a batch. A key with the upload role can read only the batches that it sent."""
    with database.read_session() as session:
        batch = get_clinic_record(session, api_key.clinic_id, Batch, batch_id)
        if api_key.role not in READER_ROLES and batch.key_id != api_key.id:
            raise create_not_found_error(Batch)
        return BatchProgress(batch, _count_statuses(session, batch))


def create_resolver(files: Iterable[UploadedFile], options: BatchOptions) -> MetadataResolver:
    """Create the resolver of `files` and of `options.sibling_names`."""
    names = {*(file.name for file in files), *options.sibling_names}
    return MetadataResolver(names, options.file_list, options.pattern)


def list_unmatched_lines(resolver: MetadataResolver) -> list[str]:
    """Return the location and file name of each line of the list that matches no file."""
    return [
        sanitize_text(f"{entry.source_location}: {entry.name}") for entry in resolver.get_unused_entries()
    ]


def build_request(
    file: UploadedFile, options: BatchOptions, resolver: MetadataResolver, priority: Priority
) -> IngestRequest:
    """Read the header of `file`, and resolve its metadata. Raise `InputError` if it is not an image."""
    try:
        metadata, metadata_error = (
            _merge_metadata(options.metadata, resolver.resolve_metadata(file.name)),
            None,
        )
    except InputError as error:
        metadata, metadata_error = options.metadata, str(error)
    content = file.open()
    return IngestRequest(
        file.name,
        content,
        read_header(content),
        metadata,
        priority,
        additional_patient_ids=resolver.list_patient_ids(file.name),
        metadata_error=metadata_error,
        default_to_upload_date=options.default_to_upload_date,
        is_correction=options.is_correction,
    )


def _merge_metadata(form_metadata: ImageMetadata, file_metadata: ImageMetadata) -> ImageMetadata:
    """Combine the form's metadata with the list's and the pattern's. A conflict raises `InputError`."""
    form_values = {name: value for name, value in asdict(form_metadata).items() if value}
    for name in resubmission.FIELD_NAMES:
        form_value, file_value = form_values.get(name), getattr(file_metadata, name)
        form_text, file_text = resubmission.format_value(form_value), resubmission.format_value(file_value)
        if form_value and file_value and form_text != file_text:
            raise InputError(
                f"The form gives {resubmission.get_field_label(name)} {form_text}, "
                f"but the list or the file's name says {file_text}."
            )
    return replace(file_metadata, **form_values)


def _build_stored_row(file: UploadedFile, result: IngestResult) -> BatchFile:
    image_ids = [str(image.id) for image in result.images]
    if result.hold_reason:
        return _build_row(file, "held", result.hold_reason, image_ids)
    if result.is_duplicate:
        return _build_row(file, "duplicate", "This file was received before. Nothing was changed.", image_ids)
    reason = resubmission.format_changes(result.changes) if result.changes else None
    return _build_row(file, "accepted", reason, image_ids)


def _count_statuses(session: Session, batch: Batch) -> Counter[JobStatus]:
    image_ids = {UUID(image_id) for file in batch.files for image_id in file.image_ids}
    status_counts: Counter[JobStatus] = Counter()
    for id_chunk in batched(image_ids, MAX_QUERY_PARAMETERS, strict=False):
        latest_ids = (
            select(func.max(Analysis.id)).where(Analysis.image_id.in_(id_chunk)).group_by(Analysis.image_id)
        )
        status_counts.update(session.scalars(select(Analysis.status).where(Analysis.id.in_(latest_ids))))
    return status_counts


def _pair_duplicate_jpegs(files: Sequence[UploadedFile]) -> dict[UploadedFile, UploadedFile]:
    """Map each JPEG that duplicates a DICOM file to that file. Files with a non-unique name are ignored."""
    name_counts = Counter(file.name for file in files)
    files_by_name = {file.name: file for file in files if name_counts[file.name] == 1}
    pairs = find_duplicate_jpegs(files_by_name, lambda name: files_by_name[name].open().read())
    return {files_by_name[jpeg]: files_by_name[dicom] for jpeg, dicom in pairs.items()}


def _build_row(
    file: UploadedFile, status: BatchFileStatus, reason: str | None, image_ids: Sequence[str] = ()
) -> BatchFile:
    return BatchFile(
        name=sanitize_text(file.name),
        status=status,
        reason=reason and sanitize_text(reason),
        image_ids=list(image_ids),
    )

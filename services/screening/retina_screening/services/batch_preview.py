"""Prediction of the patient, eye and date that each file of a batch would get. Nothing is stored."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import BinaryIO

from retina_core.exceptions import InputError
from retina_core.io.duplicates import find_duplicate_candidates
from retina_core.metadata.filenames import get_skip_reason
from retina_screening.context import AppContext
from retina_screening.db.models import ApiKey, Image
from retina_screening.enums import BatchFileStatus, Priority
from retina_screening.services import batches, ingestion, sites
from retina_screening.services.archives import UploadedFile, list_uploaded_files
from retina_screening.services.patient_matching import format_hold_reason, list_hold_reasons


@dataclass(frozen=True)
class FilePreview:
    """The expected status of one file. `image` is transient, and None if the file would not be stored."""

    name: str
    status: BatchFileStatus
    reason: str | None
    image: Image | None = None


@dataclass(frozen=True)
class BatchPreview:
    """The expected status of each file, and the lines of the file list that match no file."""

    files: list[FilePreview]
    unmatched_lines: list[str]


def preview_batch(
    context: AppContext, api_key: ApiKey, parts: Iterable[tuple[str, BinaryIO]], options: batches.BatchOptions
) -> BatchPreview:
    """Apply the rules of `ingest_batch` to the headers in `parts`, whose files may be truncated.

    The checks that need a file's entire content, for duplicates and erased images, are omitted.
    """
    sites.resolve_upload_site(context.database, api_key, options.site_name)
    files = list_uploaded_files(parts)
    resolver = batches.create_resolver(files, options)
    dicom_names = find_duplicate_candidates(file.name for file in files)

    def preview_file(file: UploadedFile) -> FilePreview:
        name = ingestion.sanitize_text(file.name)
        if skip_reason := get_skip_reason(file.name):
            return FilePreview(name, "skipped", skip_reason)
        try:
            request = batches.build_request(file, options, resolver, Priority.BULK)
        except InputError as error:
            return FilePreview(name, "refused", str(error))
        image = ingestion.build_preview_image(api_key, request)
        with context.database.read_session() as session:
            image.held_causes = list_hold_reasons(session, image, ignore_copies=True)
        if hold_reason := format_hold_reason(image):
            return FilePreview(name, "held", hold_reason, image)
        note = "Skipped if it is the same photograph as its DICOM file." if file.name in dicom_names else None
        return FilePreview(name, "accepted", note, image)

    return BatchPreview(list(map(preview_file, files)), batches.list_unmatched_lines(resolver))

"""Upload of a single file. The camera's files are read, and never modified."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace

from retina_camera.api_client import ApiClient
from retina_camera.archive_members import SourcePath
from retina_camera.config import CameraSettings
from retina_camera.line_claims import LineClaims
from retina_camera.models import (
    FileSignature,
    UploadItem,
    UploadResult,
    UploadStatus,
    create_upload_item,
    deserialize_metadata,
    serialize_metadata,
)
from retina_camera.upload_log import UploadLog, UploadRecord
from retina_core.exceptions import InputError
from retina_core.io.duplicates import is_duplicate_image
from retina_core.io.truncation import has_zero_filled_tail, is_complete_file
from retina_core.metadata.fields import ImageMetadata
from retina_core.metadata.resolver import MetadataResolver

TRUNCATED_FILE_TIMEOUT_SECONDS = 600
ZERO_TAIL_TIMEOUT_SECONDS = 20
INCOMPLETE_RESULT = UploadResult(
    UploadStatus.INCOMPLETE, "The file is incomplete: it is still being written, or is truncated."
)


@dataclass(frozen=True)
class Uploader:
    """Validates a file, posts it to the service and logs the result."""

    client: ApiClient
    upload_log: UploadLog
    line_claims: LineClaims

    def create_item(
        self, path: SourcePath, name: str, resolver: MetadataResolver
    ) -> UploadItem | UploadResult:
        """Extend `create_upload_item` with the history of the file and of its line in the list."""
        item = create_upload_item(path, name, resolver)
        if isinstance(item, UploadResult):
            return item
        record = self.upload_log.get_record(path)
        is_overwritten = record is not None and record.signature != item.signature
        if record and is_overwritten and record.metadata.get("patient_id", "") == item.metadata.patient_id:
            self.line_claims.add_claim(item, record.signature)  # version 0.1.0 recorded no claims
        if self.line_claims.is_claimed_by_other_file(item):
            item = _remove_list_metadata(item, resolver)
        return _merge_logged_metadata(item, record) if record and not is_overwritten else item

    def claim_line(self, item: UploadItem) -> None:
        """Claim the line of a complete file that cannot be uploaded yet, and may be overwritten first."""
        with suppress(OSError):
            content = item.path.read_bytes()
            if is_complete_file(content) and FileSignature.from_path(item.path) == item.signature:
                self.line_claims.add_claim(item, item.signature, content)

    def upload_file(
        self,
        item: UploadItem,
        *,
        high_priority: bool,
        unchanged_seconds: float,
        stored_dicom_path: SourcePath | None = None,
    ) -> UploadResult:
        """Upload `item`, unless it is incomplete or has the same image as `stored_dicom_path`.

        `unchanged_seconds` is the time since the file last changed. `stored_dicom_path` is a DICOM file
        that the service has stored or erased. Raises `ServiceUnavailableError` during an outage.
        """
        try:
            item.validate_header()  # rejects OCT scans here, before they use a slow connection
            content = item.path.read_bytes()
            is_modified = FileSignature.from_path(item.path) != item.signature
        except InputError as error:
            return UploadResult(UploadStatus.REFUSED, str(error))
        except OSError as error:
            return UploadResult.from_read_error(error)
        is_truncated = not is_complete_file(content)
        if is_modified or unchanged_seconds < _get_write_timeout(content, is_truncated):
            return INCOMPLETE_RESULT
        self.line_claims.add_claim(item, item.signature, content)
        if stored_dicom_path and _is_duplicate_of_dicom(content, stored_dicom_path):
            result = UploadResult.for_duplicate_jpeg(stored_dicom_path.name)
        else:
            result = self.client.post_file(item, content, bulk=not high_priority)
        if result.status == UploadStatus.ACCEPTED and is_truncated:
            result = replace(result, reason="The file is truncated, so its analysis may reject it.")
        if result.status == UploadStatus.HELD and item.warning:
            result = replace(result, reason=f"{item.warning} {result.reason}")
        if not result.is_undelivered:
            self.upload_log.record_result(item, result, advice_pending=high_priority and result.is_stored)
        return result


@contextmanager
def open_uploader(settings: CameraSettings) -> Iterator[Uploader]:
    """Open an uploader, with its databases in the state directory."""
    with (
        closing(ApiClient(settings)) as client,
        closing(UploadLog(settings.upload_log_path)) as upload_log,
        closing(LineClaims(settings.line_claims_path)) as line_claims,
    ):
        yield Uploader(client, upload_log, line_claims)


def _remove_list_metadata(item: UploadItem, resolver: MetadataResolver) -> UploadItem:
    """Return `item` with the metadata of the filename pattern alone."""
    assert item.list_entry
    metadata = ImageMetadata()
    with suppress(InputError):
        metadata = resolver.match_pattern(item.name)
    warning = (
        f"{item.list_entry.source_location} was already used by an earlier file, so it was not applied. "
        "Change its patient id, or have a grader assign this image."
    )
    return UploadItem(item.path, item.name, item.signature, metadata, warning=warning)


def _merge_logged_metadata(item: UploadItem, record: UploadRecord) -> UploadItem:
    """Add the values that were sent before, since today's list need not include yesterday's files."""
    logged_patient_id = record.metadata.get("patient_id")
    if logged_patient_id and item.metadata.patient_id not in (None, logged_patient_id):
        return item
    metadata = deserialize_metadata(record.metadata | serialize_metadata(item.metadata))
    has_new_values = any(
        field != "patient_id" and record.metadata.get(field) != text
        for field, text in serialize_metadata(item.metadata).items()
    )
    return replace(item, metadata=metadata, is_correction=has_new_values)


def _get_write_timeout(content: bytes, is_truncated: bool) -> float:
    """Return the seconds for which a file must be unchanged before it is uploaded."""
    if is_truncated:
        return TRUNCATED_FILE_TIMEOUT_SECONDS
    if has_zero_filled_tail(content):
        return ZERO_TAIL_TIMEOUT_SECONDS
    return 0


def _is_duplicate_of_dicom(jpeg_content: bytes, dicom_path: SourcePath) -> bool:
    try:
        return is_duplicate_image(jpeg_content, dicom_path.read_bytes())
    except OSError:
        return False

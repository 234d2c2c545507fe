"""Verification of the upload log against the service, which loses images when a backup is restored."""

import heapq
import math
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from pathlib import Path

from retina_camera.api_client import MAX_LOOKUP_IDS
from retina_camera.archive_members import SourcePath
from retina_camera.console import print_info
from retina_camera.models import UploadResult, UploadStatus
from retina_camera.scanner import WatchedFile
from retina_camera.upload_log import UploadRecord
from retina_camera.uploader import Uploader

FULL_CHECK_INTERVAL_SECONDS = 3600
# A restore loses the latest uploads first, so checking them detects it.
RECENT_CHECK_INTERVAL_SECONDS = 15
RECENT_FILE_COUNT = 100
LOST_RESULT = UploadResult(UploadStatus.FAILED, "The service no longer has this file, so it is sent again.")
# The service refuses an erased file, but version 0.1.0 kept no record of its erasures.
LOST_OR_ERASED_RESULT = UploadResult(
    UploadStatus.REFUSED,
    "The service no longer has this file, which version 0.1.0 uploaded. If it was erased, delete it here "
    "too. If it was lost, send it with `retina upload --again`.",
)


def verify_uploads(uploader: Uploader, paths: Iterable[SourcePath]) -> dict[SourcePath, UploadResult]:
    """Return and log the current result of each uploaded file. A retryable result must be uploaded again.

    Raises `ServiceUnavailableError` if the service does not respond.
    """
    records = {path: uploader.upload_log.get_record(path) for path in paths}
    is_held_by_id = uploader.client.look_up_images(
        image_id for record in records.values() if record for image_id in record.result.image_ids
    )
    results = {}
    for path, record in records.items():
        results[path] = result = _get_current_result(record, is_held_by_id) if record else LOST_RESULT
        if record and result != LOST_OR_ERASED_RESULT and (result != record.result or not record.stored_at):
            uploader.upload_log.update_result(path, result)
    return results


def _get_current_result(record: UploadRecord, is_held_by_id: dict[str, bool]) -> UploadResult:
    result = record.result
    if any(image_id not in is_held_by_id for image_id in result.image_ids):
        return LOST_RESULT if record.stored_at else LOST_OR_ERASED_RESULT
    is_held = any(is_held_by_id[image_id] for image_id in result.image_ids)
    if result.status == UploadStatus.HELD:
        return result if is_held else replace(result, status=UploadStatus.DUPLICATE, reason=None)
    return LOST_RESULT if is_held else result  # the backup precedes the image's assignment


class PeriodicVerifier:
    """Verifies the delivered files of a watched directory, and marks the lost ones for upload.

    `on_verified` is called with the path of each file whose delivery the service has confirmed.
    """

    def __init__(self, uploader: Uploader, on_verified: Callable[[Path], None]) -> None:
        self._uploader = uploader
        self._on_verified = on_verified
        self._invalidated_at = -math.inf
        self._next_recent_check_at = 0.0

    def invalidate_all(self) -> None:
        """Make every file due for verification."""
        self._invalidated_at = time.monotonic()

    def verify_due_files(self, files: Collection[WatchedFile]) -> None:
        """Verify a limited number of files. Raises `ServiceUnavailableError` during an outage."""
        due_files = self._select_due_files(files)
        results = verify_uploads(self._uploader, (file.path for file in due_files))
        for file in due_files:
            result = results[file.path]
            if result.is_undelivered:
                print_info(f"missing: {file.name}: {result.reason}")
                if file.verified_at > self._invalidated_at:
                    self.invalidate_all()
            else:
                self._on_verified(file.path)
            file.verified_at = time.monotonic()
            file.result, file.is_done = (None, False) if result.is_retryable else (result, True)

    def _select_due_files(self, files: Collection[WatchedFile]) -> set[WatchedFile]:
        now = time.monotonic()
        delivered_files = [file for file in files if file.is_done and file.is_delivered]
        expired_before = max(self._invalidated_at, now - FULL_CHECK_INTERVAL_SECONDS)
        due_files = [file for file in delivered_files if file.verified_at <= expired_before][:MAX_LOOKUP_IDS]
        if now >= self._next_recent_check_at:
            self._next_recent_check_at = now + RECENT_CHECK_INTERVAL_SECONDS
            due_files += heapq.nlargest(
                RECENT_FILE_COUNT,
                delivered_files,
                key=lambda file: (file.uploaded_at, file.signature.modified_ns),
            )
        return set(due_files)

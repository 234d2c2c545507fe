"""Selection of the watched files to upload next."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from retina_camera.console import print_info
from retina_camera.file_list_reloader import FileListReloader
from retina_camera.models import UploadItem, UploadResult, UploadStatus
from retina_camera.scanner import WatchedFile
from retina_camera.uploader import Uploader
from retina_core.io.duplicates import JPEG_EXTENSIONS, find_duplicate_candidates
from retina_core.metadata.filenames import get_extension
from retina_core.metadata.resolver import MetadataResolver

MAX_CONCURRENT_UPLOADS = 2  # for each priority
DEBOUNCE_SECONDS = 1.5
RETRY_DELAY_SECONDS = {UploadStatus.INCOMPLETE: 2, UploadStatus.FAILED: 15}
CONNECTION_ERROR_DELAY_SECONDS = 2
DICOM_FILE_TIMEOUT_SECONDS = 8  # some cameras write the JPEG file before the DICOM file


class UploadJob(NamedTuple):
    """A scheduled upload. `stored_dicom_path` is a delivered DICOM file that `item` may duplicate."""

    file: WatchedFile
    item: UploadItem
    high_priority: bool
    stored_dicom_path: Path | None


class UploadScheduler:
    """Keeps one queue for each priority, so that a backlog does not delay new images. Not thread-safe.

    `on_advice_pending(item, image_ids, high_priority)` is called for each stored file whose advice has yet
    to be shown. If `atomic_writes` is true, a file is assumed to be complete as soon as it appears.
    """

    def __init__(
        self,
        uploader: Uploader,
        reloader: FileListReloader,
        on_advice_pending: Callable[[UploadItem, tuple[str, ...], bool], None],
        *,
        atomic_writes: bool = False,
    ) -> None:
        self._uploader = uploader
        self._reloader = reloader
        self._on_advice_pending = on_advice_pending
        self._atomic_writes = atomic_writes
        self._files: dict[str, WatchedFile] = {}
        self._queues_by_priority: dict[bool, deque[UploadJob]] = {True: deque(), False: deque()}
        self._running_jobs: dict[str, UploadJob] = {}
        self._pending_items: dict[WatchedFile, UploadItem] = {}
        self._claimed_items: set[UploadItem] = set()

    def rebuild_queues(self, files: dict[str, WatchedFile]) -> None:
        """Queue the files of a scan that are ready for upload, most recently modified first."""
        self._files = files
        self._pending_items = {
            file: item
            for file, item in self._pending_items.items()
            if files.get(file.name) is file or file.name in self._running_jobs
        }
        if self._reloader.reload_if_changed():
            self._pending_items.clear()
            for file in files.values():
                file.is_done = False
        for queue in self._queues_by_priority.values():
            queue.clear()
        ready_files = [file for file in files.values() if self._is_ready(file)]
        if not ready_files:
            return
        resolver, dicom_names = self._reloader.get_resolver(list(files)), find_duplicate_candidates(files)
        for file in sorted(ready_files, key=lambda file: -file.signature.modified_ns):
            item = self._get_pending_item(file, resolver)
            dicom_file = files[dicom_names[file.name]] if file.name in dicom_names else None
            if item and not _should_wait_for_dicom(file, dicom_file, has_file_pairs=bool(dicom_names)):
                stored_dicom_path = dicom_file.path if dicom_file and dicom_file.is_delivered else None
                job = UploadJob(file, item, file.is_high_priority, stored_dicom_path)
                self._queues_by_priority[job.high_priority].append(job)

    def claim_jobs(self) -> Iterator[UploadJob]:
        """Yield queued jobs until each priority has `MAX_CONCURRENT_UPLOADS` running."""
        for high_priority, queue in self._queues_by_priority.items():
            running_count = sum(job.high_priority == high_priority for job in self._running_jobs.values())
            for _ in range(min(len(queue), MAX_CONCURRENT_UPLOADS - running_count)):
                job = queue.popleft()
                self._running_jobs[job.file.name] = job
                yield job

    def claim_list_lines(self) -> None:
        """Claim the list line of each queued file. During an outage, no upload does so."""
        items = {item for item in self._pending_items.values() if item.list_entry}
        for item in items - self._claimed_items:
            self._uploader.claim_line(item)
        self._claimed_items = items

    def complete_job(self, job: UploadJob, result: UploadResult) -> None:
        """Record and print the result of a claimed job."""
        del self._running_jobs[job.file.name]
        was_stored = job.file.is_stored
        _set_result(job.file, result)
        job.file.uploaded_at = job.file.verified_at = time.monotonic()
        if self._pending_items.pop(job.file, None) is None:
            job.file.is_done = False  # the file list was reloaded meanwhile, so resolve the metadata again
        if result.is_stored and not was_stored:
            self._on_advice_pending(job.item, result.image_ids, job.high_priority)

    def postpone_job(self, job: UploadJob) -> None:
        """Release a claimed job after a connection error, with a delay in case its file caused the error."""
        del self._running_jobs[job.file.name]
        job.file.next_attempt_at = time.monotonic() + CONNECTION_ERROR_DELAY_SECONDS

    def get_unchanged_seconds(self, file: WatchedFile) -> float:
        """Return the seconds since `file` changed, or infinity if writes are atomic."""
        return math.inf if self._atomic_writes else file.unchanged_seconds

    def get_undelivered_results(self) -> dict[str, UploadResult]:
        """Return, by name, the result of each file that failed or is still queued."""
        queued_result = UploadResult(UploadStatus.FAILED, "It will be sent at the next start.")
        return {
            name: file.result or queued_result
            for name, file in self._files.items()
            if (file.result.is_undelivered if file.result else file in self._pending_items)
        }

    def _is_ready(self, file: WatchedFile) -> bool:
        return (
            not file.is_done
            and file.name not in self._running_jobs
            and time.monotonic() >= file.next_attempt_at
            and self.get_unchanged_seconds(file) >= DEBOUNCE_SECONDS
        )

    def _get_pending_item(self, file: WatchedFile, resolver: MetadataResolver) -> UploadItem | None:
        """Return the item to upload, or None if `file` is excluded, logged or modified since the scan."""
        if file in self._pending_items:
            return self._pending_items[file]
        item = self._uploader.create_item(file.path, file.name, resolver)
        if isinstance(item, UploadResult):
            _set_result(file, item)
        elif logged_result := self._uploader.upload_log.get_result(item):
            if file.result is None and self._uploader.upload_log.is_advice_pending(item):
                self._on_advice_pending(item, logged_result.image_ids, file.is_high_priority)
            file.result, file.is_done = logged_result, True
        elif item.signature == file.signature:
            self._pending_items[file] = item
            return item
        return None


def _set_result(file: WatchedFile, result: UploadResult) -> None:
    """Store `result`, print it if it has changed, and schedule a retry if it is retryable."""
    if result != file.result:
        print_info(result.format_line(file.name))
    file.result, file.is_done = result, not result.is_retryable
    file.next_attempt_at = time.monotonic() + RETRY_DELAY_SECONDS.get(result.status, 0)


def _should_wait_for_dicom(
    file: WatchedFile, dicom_file: WatchedFile | None, *, has_file_pairs: bool
) -> bool:
    """Return whether `file` may duplicate a DICOM file that is not yet written or uploaded."""
    if dicom_file:
        return dicom_file.result is None or dicom_file.result.status == UploadStatus.INCOMPLETE
    return (
        has_file_pairs
        and file.unchanged_seconds < DICOM_FILE_TIMEOUT_SECONDS
        and get_extension(file.name) in JPEG_EXTENSIONS
    )

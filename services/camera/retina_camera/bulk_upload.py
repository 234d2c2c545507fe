"""Parallel, resumable upload of a fixed set of files."""

import math
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace

from tenacity import Retrying
from tqdm import tqdm

from retina_camera.archive_members import FileSelection, SourcePath
from retina_camera.console import print_info, print_warning
from retina_camera.models import (
    MAX_FILES_PER_VISIT,
    UploadItem,
    UploadResult,
    UploadStatus,
)
from retina_camera.retry import ServiceUnavailableError, create_retry_policy
from retina_camera.uploader import Uploader
from retina_camera.verification import verify_uploads
from retina_core.io.duplicates import find_duplicate_candidates
from retina_core.metadata.resolver import MetadataResolver

# A bulk upload does not wait for writers, so an older file is uploaded even if it is truncated.
RECENT_WRITE_SECONDS = 2
SUMMARY_LABELS = {UploadStatus.DUPLICATE: "already there", UploadStatus.HELD: "held for a person to assign"}


class BulkUpload:
    """One run of `retina upload`, which stops after an outage of `retry_timeout_seconds`."""

    def __init__(
        self, uploader: Uploader, *, thread_count: int, retry_timeout_seconds: float, ignore_log: bool
    ) -> None:
        self._uploader = uploader
        self._thread_count = thread_count
        self._retry_timeout_seconds = retry_timeout_seconds
        self._ignore_log = ignore_log
        self._stop_event = threading.Event()
        self._failure_reason = "The upload was interrupted."
        self._results: dict[str, UploadResult] = {}

    def upload_files(self, selection: FileSelection, resolver: MetadataResolver) -> dict[str, UploadResult]:
        """Upload the files of `selection`, and return the result for each name."""
        paths = selection.paths
        items, logged_items = [], []
        for name, path in paths.items():
            item = self._uploader.create_item(path, name, resolver)
            if isinstance(item, UploadResult):
                self._results[name] = item
            elif not self._ignore_log and self._uploader.upload_log.get_result(item):
                logged_items.append(item)
            else:
                items.append(item)
        items += self._verify_items(logged_items)
        total_bytes = sum(item.signature.size_bytes for item in items)
        with tqdm(
            total=total_bytes, unit="B", unit_scale=True, disable=None if items else True
        ) as progress_bar:
            for item in self._upload_items(items, paths):
                progress_bar.update(item.signature.size_bytes)
        archive_results = {
            name: UploadResult(UploadStatus.REFUSED, error)
            for name, error in selection.archive_errors.items()
        }
        return archive_results | {name: self._results[name] for name in paths}

    def _verify_items(self, items: list[UploadItem]) -> list[UploadItem]:
        """Record the result of each logged item that the service still has, and return the others."""
        try:
            results = self._create_retry_policy()(
                verify_uploads, self._uploader, [item.path for item in items]
            )
        except ServiceUnavailableError:
            self._stop_event.set()
            return items
        for item in items:
            result = results[item.path]
            is_accepted = result.status == UploadStatus.ACCEPTED
            self._results[item.name] = (
                replace(result, status=UploadStatus.DUPLICATE) if is_accepted else result
            )
        return [item for item in items if results[item.path].is_retryable]

    def _create_retry_policy(self) -> Retrying:
        return create_retry_policy(self._stop_event, self._retry_timeout_seconds, self._report_outage)

    def _upload_items(self, items: list[UploadItem], paths: dict[str, SourcePath]) -> Iterator[UploadItem]:
        """Upload `items` in parallel, and yield each when its result is known."""
        high_priority = len(items) <= MAX_FILES_PER_VISIT
        dicom_names = find_duplicate_candidates(paths)

        def get_stored_dicom_path(item: UploadItem) -> SourcePath | None:
            dicom_name = dicom_names.get(item.name)
            return paths[dicom_name] if dicom_name and not self._results[dicom_name].is_undelivered else None

        with ThreadPoolExecutor(self._thread_count) as executor:
            try:
                # Two passes, because a duplicate JPEG is skipped only after its DICOM file is delivered.
                for has_dicom_file in (False, True):
                    items_by_future = {
                        executor.submit(
                            self._upload_item, item, high_priority, get_stored_dicom_path(item)
                        ): item
                        for item in items
                        if (item.name in dicom_names) == has_dicom_file
                    }
                    for future in as_completed(items_by_future):
                        item = items_by_future[future]
                        self._results[item.name] = future.result()
                        yield item
            finally:
                self._stop_event.set()

    def _upload_item(
        self, item: UploadItem, high_priority: bool, stored_dicom_path: SourcePath | None
    ) -> UploadResult:
        age_seconds = abs(time.time() - item.signature.modified_ns / 1e9)
        try:
            for attempt in self._create_retry_policy():
                if self._stop_event.is_set():
                    break
                with attempt:
                    if attempt.retry_state.attempt_number > 1:
                        self._uploader.client.check_connection()
                    return self._uploader.upload_file(
                        item,
                        high_priority=high_priority,
                        unchanged_seconds=age_seconds if age_seconds < RECENT_WRITE_SECONDS else math.inf,
                        stored_dicom_path=stored_dicom_path,
                    )
        except ServiceUnavailableError:
            self._stop_event.set()
        return UploadResult(UploadStatus.FAILED, self._failure_reason)

    def _report_outage(self, error: ServiceUnavailableError) -> None:
        if str(error) != self._failure_reason:
            self._failure_reason = str(error)
            print_warning(f"{error} Retrying for {self._retry_timeout_seconds:g} s.")


def print_summary(results: dict[str, UploadResult]) -> None:
    """Print each result that has a reason, duplicates excepted, then the file count for each status."""
    for name, result in results.items():
        if result.reason and result.status != UploadStatus.DUPLICATE:
            print_info(result.format_line(name))
    counts = Counter(
        "not delivered" if result.is_undelivered else SUMMARY_LABELS.get(result.status, result.status)
        for result in results.values()
    )
    totals = ", ".join(f"{count} {label}" for label, count in sorted(counts.items()))
    print_info(f"{len(results)} file{'s' * (len(results) != 1)}: {totals}.")
    if any(result.is_retryable for result in results.values()):
        print_info("Run the same command again to send the rest.")

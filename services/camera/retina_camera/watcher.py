"""Continuous upload of the files in a directory, across outages and restarts."""

import threading
import time
from collections.abc import Callable
from concurrent import futures
from pathlib import Path

from retina_camera.console import print_info, print_warning
from retina_camera.file_list_reloader import FileListReloader
from retina_camera.models import UploadResult
from retina_camera.result_poller import ResultPoller
from retina_camera.retry import ServiceUnavailableError, compute_backoff_seconds
from retina_camera.scanner import DirectoryScanner, WatchedFile
from retina_camera.scheduler import MAX_CONCURRENT_UPLOADS, UploadJob, UploadScheduler
from retina_camera.uploader import Uploader
from retina_camera.verification import PeriodicVerifier

MIN_SCAN_INTERVAL_SECONDS = 0.5


class DirectoryWatcher:
    """The event loop that scans a directory and runs the scheduled uploads.

    If `atomic_writes` is true, a file is assumed to be complete as soon as it appears.
    `on_delivered` is called with the path of a stored or skipped file after its upload and each verification.
    """

    def __init__(
        self,
        directory: Path,
        uploader: Uploader,
        reloader: FileListReloader,
        *,
        atomic_writes: bool = False,
        on_delivered: Callable[[Path], None] = lambda _path: None,
    ) -> None:
        self._uploader = uploader
        self._reloader = reloader
        self._on_delivered = on_delivered
        self._verifier = PeriodicVerifier(uploader, on_delivered)
        self._files: dict[str, WatchedFile] = {}
        self._stop_event = threading.Event()
        self._scanner = DirectoryScanner(directory)
        poller = ResultPoller(uploader, self._stop_event)
        self._scheduler = UploadScheduler(uploader, reloader, poller.add_images, atomic_writes=atomic_writes)
        self._jobs_by_future: dict[futures.Future[UploadResult], UploadJob] = {}
        self._failure_count = 0
        self._next_connection_check_at: float | None = 0  # None while the service is available

    def run_forever(self) -> None:
        """Run until interrupted. Raises `ConfigurationError` if the API key or the upload log is unusable."""
        with futures.ThreadPoolExecutor(2 * MAX_CONCURRENT_UPLOADS) as executor:
            try:
                while True:
                    self._run_scan_cycle(executor)
            finally:
                self._stop_event.set()
                for name, result in self._scheduler.get_undelivered_results().items():
                    print_info(result.format_line(name))
                self._reloader.print_unmatched_lines(list(self._files))

    def _run_scan_cycle(self, executor: futures.Executor) -> None:
        started_at = time.monotonic()
        self._files = self._scanner.scan_directory()
        # Scanning takes at most a third of the time, which leaves the CPU to the camera's software.
        interval_seconds = max(MIN_SCAN_INTERVAL_SECONDS, 2 * (time.monotonic() - started_at))
        self._scheduler.rebuild_queues(self._files)
        self._reloader.report_new_list(list(self._files))
        if self._ensure_connection():
            self._verify_uploads()
        else:
            self._scheduler.claim_list_lines()
        next_scan_at = time.monotonic() + interval_seconds
        while (remaining_seconds := next_scan_at - time.monotonic()) > 0:
            if self._ensure_connection():
                self._submit_jobs(executor)
            self._collect_results(remaining_seconds)

    def _verify_uploads(self) -> None:
        try:
            self._verifier.verify_due_files(self._files.values())
        except ServiceUnavailableError as error:
            self._schedule_connection_check(error)

    def _submit_jobs(self, executor: futures.Executor) -> None:
        for job in self._scheduler.claim_jobs():
            future = executor.submit(
                self._uploader.upload_file,
                job.item,
                high_priority=job.high_priority,
                unchanged_seconds=self._scheduler.get_unchanged_seconds(job.file),
                stored_dicom_path=job.stored_dicom_path,
            )
            self._jobs_by_future[future] = job

    def _collect_results(self, timeout_seconds: float) -> None:
        if not self._jobs_by_future:
            time.sleep(timeout_seconds)
        for future in futures.wait(self._jobs_by_future, timeout_seconds, futures.FIRST_COMPLETED).done:
            job = self._jobs_by_future.pop(future)
            try:
                result = future.result()
            except ServiceUnavailableError as error:
                self._scheduler.postpone_job(job)
                self._schedule_connection_check(error)
                continue
            self._scheduler.complete_job(job, result)
            if not result.is_undelivered:
                self._on_delivered(job.file.path)

    def _ensure_connection(self) -> bool:
        """Check the connection if a check is due, and return whether the service is available."""
        if self._next_connection_check_at is not None and time.monotonic() >= self._next_connection_check_at:
            try:
                self._uploader.client.check_connection()
            except ServiceUnavailableError as error:
                self._schedule_connection_check(error)
            else:
                print_info(
                    "Reconnected to the service." if self._failure_count else "Connected to the service."
                )
                self._failure_count, self._next_connection_check_at = 0, None
        return self._next_connection_check_at is None

    def _schedule_connection_check(self, error: ServiceUnavailableError) -> None:
        """Back off without blocking, so that scanning continues during the outage."""
        if not self._failure_count:
            print_warning(f"{error} The files are safe, and will be sent when it is available.")
        self._failure_count += 1
        self._verifier.invalidate_all()  # the outage may be a restore
        self._next_connection_check_at = time.monotonic() + compute_backoff_seconds(
            error, self._failure_count
        )

"""Detection of new and modified files in a watched directory."""

import math
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from retina_camera.console import print_warning
from retina_camera.models import MAX_FILES_PER_VISIT, FileSignature, UploadResult
from retina_core.io.discovery import walk_directory
from retina_core.metadata.filenames import get_skip_reason

HIGH_PRIORITY_WINDOW_SECONDS = 15 * 60  # the time for which a patient may still be at the camera
BURST_WINDOW_SECONDS = 5


@dataclass(eq=False)
class WatchedFile:
    """The upload state of one version of a file.

    Timestamps are from `time.monotonic`, because the clock of a network share may be wrong.
    """

    path: Path
    name: str
    signature: FileSignature
    detected_at: float
    high_priority_until: float = 0
    next_attempt_at: float = 0
    uploaded_at: float = -math.inf
    verified_at: float = -math.inf
    result: UploadResult | None = None
    is_done: bool = False

    @property
    def is_high_priority(self) -> bool:
        """Whether a patient may be waiting for the result."""
        return time.monotonic() < self.high_priority_until

    @property
    def is_stored(self) -> bool:
        """Whether the service has stored this version."""
        return self.result is not None and self.result.is_stored

    @property
    def is_delivered(self) -> bool:
        """Whether this version is stored or deliberately skipped."""
        return self.result is not None and not self.result.is_undelivered

    @property
    def unchanged_seconds(self) -> float:
        """Seconds since this version was detected."""
        return time.monotonic() - self.detected_at


class DirectoryScanner:
    """Polls a directory tree, because network shares drop file system events."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._files: dict[str, WatchedFile] = {}
        self._arrival_times: deque[float] = deque(maxlen=MAX_FILES_PER_VISIT + 1)
        self._reported_errors: set[str] = set()

    def scan_directory(self) -> dict[str, WatchedFile]:
        """Return the files by relative name. An unchanged file keeps its `WatchedFile` instance."""
        errors: list[OSError] = []
        files, recent_files = {}, []
        for path, name in walk_directory(self._directory, errors.append):
            if get_skip_reason(name):
                continue
            try:
                signature = FileSignature.from_path(path)
            except OSError as error:
                errors.append(error)
                continue
            previous_version = self._files.get(name)
            if previous_version and previous_version.signature == signature:
                files[name] = previous_version
                continue
            files[name] = WatchedFile(path, name, signature, detected_at=time.monotonic())
            if previous_version and not previous_version.is_done:  # the file is still being written
                files[name].high_priority_until = previous_version.high_priority_until
            elif time.time() - signature.modified_ns / 1e9 < HIGH_PRIORITY_WINDOW_SECONDS:
                recent_files.append(files[name])
        self._files = files
        self._assign_priority(recent_files)
        self._report_new_errors(errors)
        return files

    def _assign_priority(self, recent_files: list[WatchedFile]) -> None:
        """Give `recent_files` high priority, unless they are part of a burst such as a directory copy."""
        now = time.monotonic()
        self._arrival_times.extend([now] * len(recent_files))
        is_burst = (
            len(self._arrival_times) > MAX_FILES_PER_VISIT
            and now - self._arrival_times[0] <= BURST_WINDOW_SECONDS
        )
        if not is_burst:
            for file in recent_files:
                file.high_priority_until = now + HIGH_PRIORITY_WINDOW_SECONDS

    def _report_new_errors(self, errors: list[OSError]) -> None:
        messages = {f"{error.filename} cannot be read: {error.strerror}." for error in errors}
        for message in sorted(messages - self._reported_errors):
            print_warning(f"{message} Still watching.")
        self._reported_errors = messages

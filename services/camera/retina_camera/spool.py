"""The directory in which received DICOM files are kept until some time after the service has stored them."""

import hashlib
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from retina_camera.config import create_private_directory
from retina_camera.models import UploadStatus
from retina_camera.upload_log import UploadLog
from retina_core.exceptions import ConfigurationError
from retina_core.utils.files import sync_directory, write_atomically

SPOOL_FILE_PATTERN = re.compile(r"[0-9a-f]{32}\.dcm")
TEMPORARY_FILE_PATTERN = re.compile(
    r"[0-9a-f]{32}\.dcm\.\w+\.part|\.receiving-.*"
)  # the second: version 0.1.0


class Spool:
    """A directory of files named by their content hash, so that adding a file is idempotent."""

    def __init__(self, directory: Path) -> None:
        create_private_directory(directory)
        self.directory = directory

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Lock the spool, since a second receiver could upload its files to another clinic."""
        lock = FileLock(self.directory / ".lock", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise ConfigurationError(
                f"Another receiver is using {self.directory}. Pass a different directory to --spool."
            ) from None
        try:
            for path in self.directory.iterdir():
                if TEMPORARY_FILE_PATTERN.fullmatch(path.name):
                    path.unlink()  # never acknowledged, so the camera still has the file
            yield
        finally:
            lock.release()

    def add_file(self, content: bytes) -> None:
        """Write `content` atomically, and return after it is flushed to disk."""
        path = self.directory / f"{hashlib.sha256(content).hexdigest()[:32]}.dcm"
        with write_atomically(path, permissions=0o600) as file:
            file.write(content)
        sync_directory(self.directory)

    def remove_expired_file(self, path: Path, upload_log: UploadLog, retention_seconds: float) -> None:
        """Delete a delivered file after `retention_seconds`, or at once if the service has erased it.

        A file that `add_file` did not create is never deleted.
        """
        record = upload_log.get_record(path)
        if not (record and path.parent == self.directory and SPOOL_FILE_PATTERN.fullmatch(path.name)):
            return
        is_expired = record.stored_at is not None and time.time() - record.stored_at >= retention_seconds
        if is_expired or record.result.status == UploadStatus.SKIPPED:
            with suppress(OSError):  # the deletion is repeated after the next verification
                path.unlink()
                upload_log.remove_record(path)

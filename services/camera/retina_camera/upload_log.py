"""A SQLite log of uploaded files, so that a restarted client does not upload them again.

The log is only a cache: the service deduplicates files by content, so deleting it duplicates no image.
"""

import json
import os
import time
from dataclasses import dataclass
from pathlib import Path

from retina_camera.archive_members import SourcePath
from retina_camera.models import FileSignature, UploadItem, UploadResult, UploadStatus, serialize_metadata
from retina_camera.state_database import StateDatabase
from retina_camera.upload_log_schema import upgrade_schema


@dataclass(frozen=True)
class UploadRecord:
    """The latest upload of a path. `stored_at` is a Unix time, or None for an unverified 0.1.0 record."""

    signature: FileSignature
    metadata: dict[str, str]
    result: UploadResult
    stored_at: float | None

    def includes_metadata(self, item: UploadItem) -> bool:
        """Return whether every value of `item.metadata` was sent. An absent value is not a change."""
        return serialize_metadata(item.metadata).items() <= self.metadata.items()


class UploadLog(StateDatabase):
    """The latest upload of each path."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, upgrade_schema)

    def get_record(self, path: SourcePath) -> UploadRecord | None:
        """Return the record of `path`, which may describe an earlier version of the file."""
        with self._lock_connection() as connection:
            row = connection.execute(
                "SELECT size_bytes, modified_ns, metadata, status, reason, image_ids, stored_at "
                "FROM uploads WHERE path = ?",
                [os.fsencode(path)],
            ).fetchone()
        if row is None:
            return None
        size_bytes, modified_ns, metadata_json, status, reason, image_ids_json, stored_at = row
        result = UploadResult(UploadStatus(status), reason, tuple(json.loads(image_ids_json)))
        return UploadRecord(
            FileSignature(size_bytes, int(modified_ns)), json.loads(metadata_json), result, stored_at
        )

    def get_result(self, item: UploadItem) -> UploadResult | None:
        """Return the logged result, or None if the file is new, modified, lost or has new metadata."""
        record = self.get_record(item.path)
        if record and record.signature == item.signature and record.includes_metadata(item):
            return None if record.result.is_retryable else record.result
        return None

    def record_result(self, item: UploadItem, result: UploadResult, *, advice_pending: bool) -> None:
        """Log `result`, and whether the photographer has yet to be shown the advice for the file."""
        with self._lock_connection() as connection:
            connection.execute(
                "REPLACE INTO uploads VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (
                    os.fsencode(item.path),
                    item.signature.size_bytes,
                    str(item.signature.modified_ns),
                    json.dumps(serialize_metadata(item.metadata)),
                    result.status.value,
                    result.reason,
                    json.dumps(result.image_ids),
                    advice_pending,
                    time.time(),
                ),
            )

    def update_result(self, path: SourcePath, result: UploadResult) -> None:
        """Replace the logged result of `path` after a verification, keeping its signature and metadata."""
        with self._lock_connection() as connection:
            connection.execute(
                "UPDATE uploads SET status = ?, reason = ?, image_ids = ?, "
                "stored_at = coalesce(stored_at, ?) WHERE path = ?",
                (
                    result.status.value,
                    result.reason,
                    json.dumps(result.image_ids),
                    time.time(),
                    os.fsencode(path),
                ),
            )

    def remove_record(self, path: SourcePath) -> None:
        """Delete the record of a file that no longer exists."""
        with self._lock_connection() as connection:
            connection.execute("DELETE FROM uploads WHERE path = ?", [os.fsencode(path)])

    def is_advice_pending(self, item: UploadItem) -> bool:
        """Return whether the advice for `item` has yet to be shown."""
        with self._lock_connection() as connection:
            query = "SELECT 1 FROM uploads WHERE path = ? AND advice_pending"
            return connection.execute(query, [os.fsencode(item.path)]).fetchone() is not None

    def clear_advice_pending(self, item: UploadItem) -> None:
        """Record that the advice for `item` has been shown."""
        with self._lock_connection() as connection:
            connection.execute(
                "UPDATE uploads SET advice_pending = 0 WHERE path = ?", [os.fsencode(item.path)]
            )

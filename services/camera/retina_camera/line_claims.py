"""The record of which file has used each line of a file list.

A camera may overwrite IMG_0001.jpg with the next patient's image while the list still names the previous
patient. A line therefore applies to one version of one file, until its patient id is changed.
"""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from retina_camera.models import FileSignature, UploadItem, serialize_metadata
from retina_camera.state_database import StateDatabase
from retina_core.exceptions import InputError
from retina_core.metadata.filenames import get_extension

CREATE_TABLE = """
CREATE TABLE IF NOT EXISTS line_claims (
    scope BLOB NOT NULL,       -- a value of _list_scopes
    line_value TEXT NOT NULL,  -- the result of _get_line_value
    signature TEXT NOT NULL,   -- FileSignature as a JSON array
    sha256 TEXT,               -- of the content, if it was read
    PRIMARY KEY (scope, line_value, signature)
)"""


class LineClaims(StateDatabase):
    """The claims of all clients of a workstation. Unlike an upload log, they survive a change of API key."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, lambda connection: connection.execute(CREATE_TABLE))

    def add_claim(self, item: UploadItem, signature: FileSignature, content: bytes | None = None) -> None:
        """Record that the version `signature` of the file has used `item.list_entry`, if there is one."""
        if item.list_entry:
            digest = None if content is None else hashlib.sha256(content).hexdigest()
            rows = [
                (scope, _get_line_value(item), json.dumps(signature), digest) for scope in _list_scopes(item)
            ]
            with self._lock_connection() as connection:
                connection.executemany("INSERT OR IGNORE INTO line_claims VALUES (?, ?, ?, ?)", rows)

    def is_claimed_by_other_file(self, item: UploadItem) -> bool:
        """Return whether `item.list_entry` has been used, and only by files with other content."""
        if not item.list_entry:
            return False
        with self._lock_connection() as connection:
            digest_by_signature = dict(
                connection.execute(
                    "SELECT signature, sha256 FROM line_claims WHERE scope IN (?, ?) AND line_value = ?",
                    (*_list_scopes(item), _get_line_value(item)),
                )
            )
        if not digest_by_signature or json.dumps(item.signature) in digest_by_signature:
            return False
        with suppress(OSError, InputError):  # copying a file changes its signature, but not its content
            return hashlib.sha256(item.path.read_bytes()).hexdigest() not in digest_by_signature.values()
        return True


def _list_scopes(item: UploadItem) -> tuple[bytes, bytes]:
    """Return the keys of the file's path and of the line's path, which may match in another subdirectory.

    The second key includes the extension, because one line may serve a DICOM file and its JPEG copy.
    """
    assert item.list_entry
    root_directory = os.fspath(item.path)[: -len(item.name)]
    line_key = json.dumps([root_directory, item.list_entry.name.casefold(), get_extension(item.name)])
    return os.fsencode(item.path), line_key.encode()


def _get_line_value(item: UploadItem) -> str:
    """Return the patient id, so that correcting an eye or a date does not release the line."""
    assert item.list_entry
    metadata = item.list_entry.metadata
    return metadata.patient_id or json.dumps(serialize_metadata(metadata))

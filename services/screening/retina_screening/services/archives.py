"""Expansion of multipart parts and zip archives into files. Paths in an archive are only used as names."""

import io
import os
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import BinaryIO, NoReturn

from retina_core.exceptions import InputError
from retina_core.io.archives import CORRUPT_ZIP_ERRORS, is_zip, list_members, open_archive, read_member
from retina_core.io.limits import MAX_FILE_BYTES, check_file_size
from retina_core.metadata.filenames import get_skip_reason
from retina_screening import limits
from retina_screening.exceptions import TooManyFilesError


@dataclass(frozen=True, eq=False)
class UploadedFile:
    """A multipart part or an archive member. Its content is read on demand."""

    name: str
    byte_count: int
    _open_content: Callable[[], BinaryIO]

    def open(self) -> BinaryIO:
        """Return the content at offset 0, or raise `InputError` if it is too large or unreadable."""
        check_file_size(self.byte_count)
        content = self._open_content()
        content.seek(0)
        return content


def list_uploaded_files(parts: Iterable[tuple[str, BinaryIO]]) -> list[UploadedFile]:
    """List the files in `parts`. The batch limits are checked before any file is decompressed."""
    all_files = (file for name, content in parts for file in _expand_part(name.replace("\\", "/"), content))
    files = list(islice(all_files, limits.MAX_BATCH_FILES + 1))
    if len(files) > limits.MAX_BATCH_FILES:
        raise TooManyFilesError
    # A file above MAX_FILE_BYTES is never decompressed, so it does not count towards the total.
    total_bytes = sum(file.byte_count for file in files if file.byte_count <= MAX_FILE_BYTES)
    limits.check_size("The unpacked batch", total_bytes, limits.MAX_UNPACKED_BYTES)
    return files


def _expand_part(name: str, content: BinaryIO) -> list[UploadedFile]:
    byte_count = content.seek(0, os.SEEK_END)
    if not is_zip(content) or get_skip_reason(name):  # office documents are zip archives too
        return [UploadedFile(name, byte_count, lambda: content)]
    # A central directory that claims to be larger than its archive is corrupt, which ZipFile reports.
    if limits.MAX_ZIP_DIRECTORY_BYTES < _read_central_directory_size(content) < byte_count:
        raise TooManyFilesError
    try:
        archive = open_archive(content)
        members = list_members(archive)
    except InputError as error:
        return [_create_unreadable_file(name, str(error))]
    return [
        UploadedFile(member_name, member.file_size, partial(_open_member, archive, member))
        for member_name, member in members
    ]


def _create_unreadable_file(name: str, reason: str) -> UploadedFile:
    def raise_error() -> NoReturn:
        raise InputError(reason)

    return UploadedFile(name, 0, raise_error)


def _read_central_directory_size(content: BinaryIO) -> int:
    """Return the declared size in bytes, or 0 if it is unreadable.

    ZipFile loads the entire directory, which takes ten times its size, and has no public API for the size.
    """
    with suppress(*CORRUPT_ZIP_ERRORS):
        if end_record := zipfile._EndRecData(content):  # type: ignore[attr-defined]
            return int(end_record[zipfile._ECD_SIZE])  # type: ignore[attr-defined]
    return 0


def _open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> BinaryIO:
    return io.BytesIO(read_member(archive, member))

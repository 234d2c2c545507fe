"""Reading of zip archives. A member's path is only used as its name, and nothing is extracted to disk."""

import struct
import zipfile
import zlib
from pathlib import Path
from typing import BinaryIO

from retina_core.exceptions import InputError
from retina_core.io.limits import check_file_size

__all__ = ["CORRUPT_ZIP_ERRORS", "is_zip", "list_members", "open_archive", "read_member"]

CORRUPT_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    ValueError,
    OverflowError,
    OSError,
)
_ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")  # the second starts an empty archive
_ENCRYPTED_FLAG = 0x1
_UTF8_NAME_FLAG = 0x800
_UNICODE_PATH_FIELD_ID = 0x7075
_EXTRA_FIELD_HEADER = struct.Struct("<HH")


def is_zip(file: BinaryIO) -> bool:
    """Return whether the seekable `file` starts with a zip signature, as an Office document does too."""
    file.seek(0)
    return file.read(4) in _ZIP_SIGNATURES


def open_archive(file: BinaryIO | Path) -> zipfile.ZipFile:
    """Read the central directory of `file`, or raise `InputError` if it is corrupt."""
    try:
        return zipfile.ZipFile(file)
    except CORRUPT_ZIP_ERRORS:
        raise InputError("The zip is corrupt or truncated. Send it again.") from None


def list_members(archive: zipfile.ZipFile) -> list[tuple[str, zipfile.ZipInfo]]:
    """List the files of an archive.

    Parameters
    ----------
    archive : ZipFile

    Returns
    -------
    list of (str, ZipInfo)
        The name and the record of each file. A zip does not record the code page of a name that is not
        UTF-8, so its non-ASCII characters become U+FFFD, which no patient id may contain.

    Raises
    ------
    InputError
        If the archive has no files.
    """
    members = [(_decode_name(member).replace("\\", "/"), member) for member in archive.infolist()]
    if files := [(name, member) for name, member in members if not name.endswith("/")]:
        return files
    raise InputError("The zip holds no files.")


def read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """Decompress `member`, or raise `InputError` if it is too large, encrypted or corrupt."""
    check_file_size(member.file_size)
    if member.flag_bits & _ENCRYPTED_FLAG:
        raise InputError("The zip is encrypted. Create it again without a password.")
    # These are the only methods for which zipfile bounds the decompressed size of a read.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError("The zip uses an unsupported compression method. Create it again with Deflate.")
    try:
        with archive.open(member) as file:
            return file.read(member.file_size)
    except CORRUPT_ZIP_ERRORS:
        raise InputError("The file is corrupt inside the zip. Send it again.") from None


def _decode_name(member: zipfile.ZipInfo) -> str:
    if member.flag_bits & _UTF8_NAME_FLAG:
        return member.filename
    # zipfile has decoded the name as CP437, but macOS and Linux tools write UTF-8 without the flag.
    encoded_name = member.orig_filename.encode("cp437")
    if _has_unicode_path(member.extra, encoded_name):
        return member.filename
    return encoded_name.decode(errors="replace")


def _has_unicode_path(extra: bytes, encoded_name: bytes) -> bool:
    """Return whether `extra` has an Info-ZIP Unicode Path field that zipfile has applied to the name."""
    while len(extra) >= _EXTRA_FIELD_HEADER.size:
        field_id, length = _EXTRA_FIELD_HEADER.unpack_from(extra)
        extra = extra[_EXTRA_FIELD_HEADER.size :]
        if field_id == _UNICODE_PATH_FIELD_ID:
            return extra.startswith(struct.pack("<BL", 1, zlib.crc32(encoded_name)))
        extra = extra[length:]
    return False

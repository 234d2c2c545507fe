import io
import struct
import zipfile
import zlib

import pytest

from retina_core.io.archives import list_members, open_archive, read_member

NAME = "Ø123/a.jpg"


def encode_unflagged_zip(encoded_name, extra=b""):
    """Return an archive whose member has the name `encoded_name`, without the UTF-8 flag."""
    member, buffer = zipfile.ZipInfo("x" * len(encoded_name)), io.BytesIO()
    member.extra = extra
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(member, b"content")
    return io.BytesIO(buffer.getvalue().replace(member.filename.encode(), encoded_name))


def build_unicode_path_field(encoded_name):
    data = struct.pack("<BL", 1, zlib.crc32(encoded_name)) + NAME.encode()
    return struct.pack("<HH", 0x7075, len(data)) + data


@pytest.mark.parametrize(
    ("encoded_name", "extra", "expected_name"),
    [
        (NAME.encode(), b"", NAME),
        (NAME.encode("cp850"), b"", "\ufffd123/a.jpg"),
        (NAME.encode("cp850"), build_unicode_path_field(NAME.encode("cp850")), NAME),
        (NAME.encode("cp850"), build_unicode_path_field(b"renamed"), "\ufffd123/a.jpg"),
        (b"123\\a.jpg", b"", "123/a.jpg"),
    ],
)
def test_list_members_never_guesses_code_page(encoded_name, extra, expected_name):
    archive = open_archive(encode_unflagged_zip(encoded_name, extra))
    ((name, member),) = list_members(archive)
    assert (name, read_member(archive, member)) == (expected_name, b"content")

"""Parser for the marker segments of a JPEG or JPEG-LS stream."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from retina_core.io.formats.base import CorruptImageError

START_OF_IMAGE, END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"
START_OF_SCAN = 0xDA
_MARKER_PATTERN = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")


class JpegSegment(NamedTuple):
    """The marker code of a segment, and its byte range including the marker."""

    marker: int
    start: int
    end: int


def iterate_segments(stream: bytes) -> Iterator[JpegSegment]:
    """Yield each segment up to and including the first scan header, skipping bytes between segments."""
    marker, end = 0, len(START_OF_IMAGE)
    while marker != START_OF_SCAN:
        match = _MARKER_PATTERN.search(stream, end)
        if not match:
            raise CorruptImageError.from_format("jpeg")
        start = match.start()
        marker, end = stream[start + 1], start + 2 + int.from_bytes(stream[start + 2 : start + 4])
        yield JpegSegment(marker, start, end)


def get_scan_data(stream: bytes) -> bytes:
    """Return the bytes between the first scan header and the end marker, or b"" without an end marker."""
    *_, scan_header = iterate_segments(stream)  # This skips any thumbnail, which has an end marker too.
    return stream[scan_header.end : max(scan_header.end, stream.find(END_OF_IMAGE, scan_header.end))]

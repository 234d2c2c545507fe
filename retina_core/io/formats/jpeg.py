"""JPEG decoder that tolerates harmless format violations and rejects truncated streams.

libjpeg fills missing data with grey, and reports only its first warning. A harmless violation could
therefore mask a truncation, so the stream is repaired and then decoded in strict mode again.
"""

import re
import struct
from typing import NamedTuple

import imagecodecs
import numpy as np
import simplejpeg

from retina_core.io.formats.base import CorruptImageError, check_image_size
from retina_core.io.formats.jpeg_segments import END_OF_IMAGE, START_OF_IMAGE, START_OF_SCAN, iterate_segments
from retina_core.utils.typing import Array

_SOF_BASELINE, _SOF_EXTENDED, _SOF_PROGRESSIVE, _SOF_LOSSLESS, _SOF_JPEG_LS = 0xC0, 0xC1, 0xC2, 0xC3, 0xF7
_SOF_MARKERS = {*range(0xC0, 0xD0), _SOF_JPEG_LS} - {0xC4, 0xC8, 0xCC}
_APP_JFIF, _APP_ADOBE = 0xE0, 0xEE
_PADDING_WARNING_PATTERN = re.compile(r"(\d+) extraneous bytes before marker 0xd9")
_MAX_PADDING_BYTES = 64  # More unconsumed data indicates that the decoder lost synchronization.


class JpegFrameHeader(NamedTuple):
    """The fields of a start-of-frame (SOF) segment. `marker` identifies the coding process."""

    marker: int
    precision: int
    height: int
    width: int
    component_count: int
    is_subsampled: bool

    @property
    def is_lossless(self) -> bool:
        """Whether the coding process is lossless JPEG."""
        return self.marker == _SOF_LOSSLESS


def read_frame_header(stream: bytes) -> JpegFrameHeader:
    """Read the frame header of a JPEG or JPEG-LS stream, and check the image size."""
    segment = next(segment for segment in iterate_segments(stream) if segment.marker in _SOF_MARKERS)
    precision, height, width, component_count = struct.unpack_from(">BHHB", stream, segment.start + 4)
    check_image_size(width, height)
    sampling_factors = set(stream[segment.start + 11 : segment.end : 3])
    return JpegFrameHeader(
        segment.marker, precision, height, width, component_count, len(sampling_factors) > 1
    )


def decode_stream(stream: bytes) -> Array:
    """Decode to greyscale or RGB samples. A lossless stream is decoded without colour conversion."""
    frame_header = read_frame_header(stream)
    if frame_header.is_lossless or frame_header.precision != 8:
        return _decode_lossless_or_12_bit(stream, frame_header)
    is_greyscale = frame_header.component_count == 1
    colour_space = "GRAY" if is_greyscale else "RGB"
    try:
        samples = simplejpeg.decode_jpeg(stream, colour_space)
    except ValueError:
        samples = _decode_padded_stream(_repair_stream(stream, frame_header), colour_space)
    return np.asarray(samples[..., 0] if is_greyscale else samples)


def decode_raw_components(stream: bytes) -> Array:
    """Decode a three-component stream without colour conversion."""
    return np.asarray(imagecodecs.jpeg8_decode(stream, colorspace="RGB", outcolorspace="RGB"))


def _repair_stream(stream: bytes, frame_header: JpegFrameHeader) -> bytes:
    """Remove extraneous bytes and invalid metadata, and correct the scan parameters and the end marker."""
    chunks = [START_OF_IMAGE]
    for marker, start, end in iterate_segments(stream):
        chunk = stream[start:end]
        if marker == _APP_JFIF and chunk[4:9] == b"JFIF\0":
            chunk = chunk[:9] + b"\1" + chunk[10:]  # The only major version is 1.
        elif marker == START_OF_SCAN and frame_header.marker in (_SOF_BASELINE, _SOF_EXTENDED):
            chunk = chunk[:-3] + b"\0\x3f\0"  # A sequential scan always has coefficients 0 to 63.
        elif marker == _APP_ADOBE and frame_header.component_count == 3 and chunk[15:16] > b"\1":
            continue  # The colour transform is undefined for three components.
        elif _APP_JFIF < marker < _APP_ADOBE:
            continue
        chunks.append(chunk)
    scan_data, end_marker, _ = stream[end:].partition(END_OF_IMAGE)
    if not end_marker and frame_header.marker == _SOF_PROGRESSIVE:
        raise CorruptImageError.from_format("jpeg")  # The number of missing scans is unknown.
    # Zero bytes are valid entropy-coded data, so a zero-filled tail would decode without an error.
    scan_data = scan_data[: len(scan_data.rstrip(b"\0")) + 2]
    return b"".join([*chunks, scan_data, END_OF_IMAGE])


def _decode_padded_stream(stream: bytes, colour_space: str) -> Array:
    """Decode in strict mode, but accept up to `_MAX_PADDING_BYTES` before the end marker."""
    try:
        return np.asarray(simplejpeg.decode_jpeg(stream, colour_space))
    except ValueError as error:
        match = _PADDING_WARNING_PATTERN.search(str(error))
        if not match or int(match[1]) > _MAX_PADDING_BYTES:
            raise
    return np.asarray(simplejpeg.decode_jpeg(stream, colour_space, strict=False))


def _decode_lossless_or_12_bit(stream: bytes, frame_header: JpegFrameHeader) -> Array:
    """Decode with imagecodecs, which has no strict mode: a stream is truncated if appended data is used."""
    has_raw_components = frame_header.is_lossless and frame_header.component_count == 3
    decode = decode_raw_components if has_raw_components else imagecodecs.jpeg8_decode
    body = stream[: stream.rindex(END_OF_IMAGE)]
    samples = decode(body + END_OF_IMAGE)
    if not np.array_equal(samples, decode(body + bytes(range(255)) + END_OF_IMAGE)):
        raise CorruptImageError.from_format("jpeg")
    return samples

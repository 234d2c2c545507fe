"""Heidelberg raw exports (`.vol`): a 2,048-byte header, the 8-bit SLO image, then the OCT B-scans."""

import io
import struct
from datetime import date, datetime, timedelta
from typing import BinaryIO, NamedTuple

from retina_core.io.formats.base import (
    CorruptImageError,
    Header,
    check_image_size,
    convert_spacing_to_scale,
    select_capture_time,
)
from retina_core.metadata.dates import is_plausible_capture_date
from retina_core.metadata.fields import parse_eye, parse_or_none, parse_patient_id

SLO_OFFSET = 2048
_HEADER_STRUCT = struct.Struct("<12x 3I 24x 2I 2d 12x 4s Q 4x I 36x 21s 3x d")


class VolHeader(NamedTuple):
    """The raw header fields that are used. `width` and `height` are those of the SLO image."""

    scan_width: int
    scan_count: int
    scan_height: int
    width: int
    height: int
    spacing_x_mm: float
    spacing_y_mm: float
    eye: bytes
    exam_ticks: int  # Units of 100 ns since 1 January 1601.
    scan_header_bytes: int
    patient_id: bytes
    birth_days: float  # Days since 30 December 1899.


def read_vol_header(file: BinaryIO) -> VolHeader:
    """Read the raw header. Raise `CorruptImageError` if `file` is shorter than the header declares."""
    header = VolHeader(*_HEADER_STRUCT.unpack(file.read(_HEADER_STRUCT.size)))
    check_image_size(header.width, header.height)
    scan_bytes = header.scan_header_bytes + 4 * header.scan_width * header.scan_height
    if file.seek(0, io.SEEK_END) < SLO_OFFSET + header.width * header.height + header.scan_count * scan_bytes:
        raise CorruptImageError.from_format("vol")
    return header


def read_header(file: BinaryIO) -> Header:
    """Read the metadata of a `.vol` file."""
    vol_header = read_vol_header(file)
    spacing_mm = (vol_header.spacing_x_mm, vol_header.spacing_y_mm)
    microns_per_pixel = convert_spacing_to_scale(spacing_mm, vol_header.width, vol_header.height)
    captured_at, capture_time_issue = select_capture_time([_decode_exam_time(vol_header.exam_ticks)])
    return Header(
        "vol",
        patient_id=parse_or_none(parse_patient_id, _decode_text(vol_header.patient_id)),
        birth_date=_decode_birth_date(vol_header.birth_days),
        eye=parse_or_none(parse_eye, _decode_text(vol_header.eye)),
        captured_at=captured_at,
        captured_at_source="vol" if captured_at else None,
        capture_time_issue=capture_time_issue,
        device="Heidelberg Spectralis",
        modality="slo",
        microns_per_pixel=microns_per_pixel,
        scale_source="vol" if microns_per_pixel else None,
    )


def _decode_text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode("latin-1")


def _decode_exam_time(exam_ticks: int) -> datetime | None:
    try:
        timestamp = datetime.fromisoformat("1601-01-01") + timedelta(seconds=exam_ticks // 10**7)
    except OverflowError:
        return None
    return timestamp if is_plausible_capture_date(timestamp) else None


def _decode_birth_date(birth_days: float) -> date | None:
    return date(1899, 12, 30) + timedelta(days=int(birth_days)) if 2 <= birth_days < 100_000 else None

"""Definitions shared by all formats: the header record, size limits, format detection and errors."""

import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal, NamedTuple

from PIL.Image import DecompressionBombError

from retina_core.exceptions import RejectedImageError
from retina_core.metadata.dates import is_reset_clock_time, parse_utc_offset
from retina_core.metadata.fields import Sex, compute_age, parse_or_none
from retina_core.options import MICRONS_PER_PIXEL_RANGE, Eye, Modality

FileFormat = Literal["jpeg", "png", "tiff", "webp", "bmp", "gif", "jpeg2000", "ppm", "heif", "dicom", "vol"]

MAX_PIXELS = 55_000_000  # Sensors sold as 50 megapixels have up to 52 million pixels.
SIGNATURE_BYTES = 132
_TOO_LARGE_MESSAGE = "The picture is larger than the limit of 50 megapixels. Export it at a smaller size."
_FIELD_WIDTH_RANGE_MM = (2, 40)
_MAX_HEADER_TEXT_LENGTH = 256

# (format, offset, alternative signatures), in order of precedence.
_SIGNATURES: tuple[tuple[FileFormat, int, tuple[bytes, ...]], ...] = (
    ("dicom", 128, (b"DICM",)),  # First, because the preamble of a DICOM file may be a TIFF header.
    ("jpeg", 0, (b"\xff\xd8\xff",)),
    ("png", 0, (b"\x89PNG",)),
    ("tiff", 0, (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")),
    ("webp", 8, (b"WEBP",)),
    ("bmp", 0, (b"BM",)),
    ("gif", 0, (b"GIF8",)),
    ("jpeg2000", 0, (b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51")),
    ("ppm", 0, (b"P2", b"P3", b"P5", b"P6")),
    ("heif", 4, (b"ftypheic", b"ftypheix", b"ftypheim", b"ftypheis", b"ftypmif1")),
    ("vol", 0, (b"HSF-OCT-",)),
    # A DICOM dataset without a preamble begins with one of these tags.
    ("dicom", 0, (b"\x02\0\0\0", b"\x08\0\0\0", b"\x08\0\x05\0", b"\x08\0\x08\0", b"\x08\0\x16\0")),
)
_UNSUPPORTED_SIGNATURES = (
    ("a PDF document", 0, b"%PDF"),
    ("a zip archive or an Office document", 0, b"PK\x03\x04"),
    ("an AVIF picture or a video", 4, b"ftyp"),
    ("a Heidelberg E2E archive", 0, b"CMDb"),
    ("a Topcon FDA or FDS scan", 0, b"FOCT"),
)


@dataclass(frozen=True)
class Header:
    """Metadata embedded in an image file. An absent or invalid field is None.

    `captured_at` is timezone-aware only if the file has a UTC offset. `capture_time_issue` explains why a
    time in the file was not used as `captured_at`.
    """

    format: FileFormat
    frame_count: int = 1
    patient_id: str | None = None
    patient_name: str | None = None
    issuer: str | None = None
    universal_issuer: str | None = None
    birth_date: date | None = None
    sex: Sex | None = None
    eye: Eye | None = None
    captured_at: datetime | None = None
    captured_at_source: Literal["dicom", "exif", "vol"] | None = None
    capture_time_issue: str | None = None
    device: str | None = None
    instance_uid: str | None = None
    order_id: str | None = None
    study_uid: str | None = None
    modality: Modality | None = None
    microns_per_pixel: float | None = None
    scale_source: Literal["dicom", "vol"] | None = None

    @property
    def age(self) -> float | None:
        """The patient's age in years on the capture date."""
        return compute_age(self.birth_date, self.captured_at.date() if self.captured_at else None)


class CaptureTime(NamedTuple):
    """The values of `Header.captured_at` and `Header.capture_time_issue`."""

    timestamp: datetime | None = None
    issue: str | None = None


class CorruptImageError(RejectedImageError):
    """An image file is truncated or cannot be decoded."""

    @classmethod
    def from_format(cls, file_format: FileFormat) -> CorruptImageError:
        """Create the error with the standard message for `file_format`."""
        return cls(
            f"The {file_format.upper()} file is truncated or damaged, so it is not a readable image. "
            "Copy or export it from the camera again."
        )


def detect_format(content: bytes) -> FileFormat:
    """Detect the file format from the first `SIGNATURE_BYTES` bytes, or raise `RejectedImageError`."""
    for file_format, offset, signatures in _SIGNATURES:
        if content.startswith(signatures, offset):
            return file_format
    if not content:
        raise RejectedImageError("The file is empty. Copy it from the camera again.")
    descriptions = (
        description
        for description, offset, signature in _UNSUPPORTED_SIGNATURES
        if content.startswith(signature, offset)
    )
    raise RejectedImageError(
        f"The file is {next(descriptions, 'not a readable image')}. "
        "Export the photograph as JPEG, PNG, TIFF or DICOM."
    )


@contextmanager
def translate_decoder_errors(file_format: FileFormat) -> Iterator[None]:
    """Convert decoder exceptions to `RejectedImageError`, and silence decoder logs, which quote tags."""
    # warnings.catch_warnings is not thread-safe, and adding an identical filter is idempotent.
    warnings.filterwarnings("ignore", module=r"(PIL|pydicom)\b")
    logging.getLogger("pydicom").disabled = True
    try:
        yield
    except RejectedImageError, MemoryError, ImportError:  # The last two do not indicate a corrupt file.
        raise
    except DecompressionBombError as error:
        raise RejectedImageError(_TOO_LARGE_MESSAGE) from error
    except Exception as error:  # Decoders raise nearly every built-in exception type for a corrupt file.
        raise CorruptImageError.from_format(file_format) from error


def check_image_size(width: int, height: int) -> None:
    """Raise `RejectedImageError` unless the image has 1 to `MAX_PIXELS` pixels."""
    if width < 1 or height < 1:
        raise RejectedImageError("The file holds no picture. Export the photograph again.")
    if width * height > MAX_PIXELS:
        raise RejectedImageError(_TOO_LARGE_MESSAGE)


def check_frame_index(frame_index: int, frame_count: int) -> None:
    """Raise `RejectedImageError` unless 0 <= `frame_index` < `frame_count`."""
    if not 0 <= frame_index < frame_count:
        raise RejectedImageError(
            f"The file has no frame {frame_index}: it has {frame_count}, counted from 0."
        )


def convert_spacing_to_scale(spacing_mm: tuple[float, float], width: int, height: int) -> float | None:
    """Return micrometres per pixel, or None if `spacing_mm` is anisotropic or implausible for a retina."""
    microns_per_pixel = 1000 * sum(spacing_mm) / 2
    min_scale, max_scale = MICRONS_PER_PIXEL_RANGE
    min_field_mm, max_field_mm = _FIELD_WIDTH_RANGE_MM
    is_plausible = (
        abs(spacing_mm[0] - spacing_mm[1]) <= 0.02 * spacing_mm[0]
        and min_field_mm <= min(width, height) * microns_per_pixel / 1000 <= max_field_mm
        and min_scale <= microns_per_pixel <= max_scale
    )
    return round(microns_per_pixel, 6) if is_plausible else None


def select_capture_time(candidates: Iterable[datetime | None]) -> CaptureTime:
    """Select the first of `candidates` that does not come from a reset camera clock."""
    issue = None
    for timestamp in filter(None, candidates):
        if not is_reset_clock_time(timestamp):
            return CaptureTime(timestamp)
        issue = issue or (
            f"The file is dated {timestamp:%Y-%m-%d %H:%M}, so the camera's clock was probably reset. "
            "Give the capture date, and set the clock."
        )
    return CaptureTime(issue=issue)


def apply_utc_offset(timestamp: datetime | None, offset_text: str) -> datetime | None:
    """Attach the UTC offset in `offset_text`, if it is valid, to a naive `timestamp`."""
    if timestamp is None or timestamp.tzinfo:
        return timestamp
    return timestamp.replace(tzinfo=parse_or_none(parse_utc_offset, offset_text))


def format_device_name(manufacturer: str, model: str) -> str | None:
    """Join `manufacturer` and `model`, unless `model` already begins with `manufacturer`."""
    has_prefix = model.lower().startswith(manufacturer.lower())
    return sanitize_header_text(model if has_prefix else f"{manufacturer} {model}")


def sanitize_header_text(text: str) -> str | None:
    """Truncate `text`, and remove padding and control characters. Return None if nothing remains."""
    return "".join(filter(str.isprintable, text[:_MAX_HEADER_TEXT_LENGTH])).strip() or None


def has_zero_filled_tail(content: bytes) -> bool:
    """Return whether the last tenth of a file is zero bytes, as in a preallocated copy in progress.

    In an uncompressed file, a black border gives the same result.

    Parameters
    ----------
    content : bytes

    Returns
    -------
    bool
    """
    tail_length = len(content) // 10
    return tail_length > 100 and content.endswith(bytes(tail_length))

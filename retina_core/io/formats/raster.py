"""Header parsing and truncation checks for general-purpose raster formats, with Pillow."""

import io
import struct
from typing import Any, BinaryIO

from PIL import ExifTags, Image, ImageFile, TiffImagePlugin, UnidentifiedImageError

from retina_core.exceptions import RejectedImageError
from retina_core.io.formats import jpeg_segments
from retina_core.io.formats.base import (
    CorruptImageError,
    FileFormat,
    Header,
    apply_utc_offset,
    check_image_size,
    format_device_name,
    has_zero_filled_tail,
    select_capture_time,
)
from retina_core.metadata.dates import parse_date
from retina_core.metadata.fields import parse_or_none

_MAX_TIFF_PAGES = 1000
_TIFF_FLOAT_SAMPLE_FORMAT = 3
_PNG_END_CHUNK = b"\0\0\0\0IEND\xae\x42\x60\x82"
_TAG = ExifTags.Base


class _TiffImageFile(TiffImagePlugin.TiffImageFile):
    """TIFF reader that also opens floating-point pages, most of which have no Pillow mode.

    Only the size and the tags of such a page are available. imagecodecs decodes its samples.
    """

    def _setup(self) -> None:
        if has_float_samples(self):
            self._size = (self.tag_v2[_TAG.ImageWidth], self.tag_v2[_TAG.ImageLength])
            self._mode, self.tile = "F", []
        else:
            super()._setup()


def has_float_samples(image: TiffImagePlugin.TiffImageFile) -> bool:
    """Return whether the current TIFF page has floating-point samples."""
    return _TIFF_FLOAT_SAMPLE_FORMAT in image.tag_v2.get(_TAG.SampleFormat, ())


def open_image(file: BinaryIO, file_format: FileFormat) -> ImageFile.ImageFile:
    """Open an image without decoding it, and check its size."""
    if file_format == "heif":
        # Deferred: the import loads libheif.
        import pi_heif  # type: ignore[import-untyped]

        pi_heif.register_heif_opener()
    try:
        image = (
            _TiffImageFile(file) if file_format == "tiff" else Image.open(file, formats=[file_format.upper()])
        )
    except (UnidentifiedImageError, SyntaxError) as error:
        raise CorruptImageError(
            f"The {file_format.upper()} file is truncated, corrupt or an unsupported variant, so it is not a "
            "readable image. Export it again as an ordinary JPEG, PNG or TIFF."
        ) from error
    check_image_size(*image.size)
    return image


def list_page_indices(image: Image.Image) -> list[int]:
    """List the TIFF pages that are not thumbnails, and seek to the first. Other formats have one page."""
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return [0]
    side_lengths: list[int] = []
    while True:
        try:
            image.seek(len(side_lengths))
        except EOFError:
            break
        is_reduced_resolution = image.tag_v2.get(_TAG.NewSubfileType, 0) & 1
        side_lengths.append(0 if is_reduced_resolution else max(image.size))
        if len(side_lengths) > _MAX_TIFF_PAGES:
            raise RejectedImageError(
                f"The TIFF file has over {_MAX_TIFF_PAGES:,} pages. Export the photographs."
            )
    page_indices = [index for index, length in enumerate(side_lengths) if length >= max(side_lengths) / 3]
    image.seek(page_indices[0])
    return page_indices


def read_exif_tags(image: Image.Image) -> dict[int, Any]:
    """Return the tags of IFD0 and of the Exif IFD. Corrupt EXIF data is common, and gives an empty dict."""
    try:
        exif = Image.Image.getexif(image)  # The PNG override decodes the pixels to find a trailing chunk.
        return {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    except Exception:
        return {}


def read_header(file: BinaryIO, file_format: FileFormat) -> Header:
    """Read the page count and the EXIF metadata of a raster file."""
    image = open_image(file, file_format)
    frame_count = len(list_page_indices(image))
    tags = read_exif_tags(image)
    # The DateTime tag is excluded, because it is the time of the last modification.
    captured_at, capture_time_issue = select_capture_time(
        apply_utc_offset(parse_or_none(parse_date, _get_text(tags, time_tag)), _get_text(tags, offset_tag))
        for time_tag, offset_tag in (
            (_TAG.DateTimeOriginal, _TAG.OffsetTimeOriginal),
            (_TAG.DateTimeDigitized, _TAG.OffsetTimeDigitized),
        )
    )
    return Header(
        file_format,
        frame_count=frame_count,
        captured_at=captured_at,
        captured_at_source="exif" if captured_at else None,
        capture_time_issue=capture_time_issue,
        device=format_device_name(_get_text(tags, _TAG.Make), _get_text(tags, _TAG.Model)),
    )


def is_complete_file(content: bytes, file_format: FileFormat) -> bool:
    """Return whether `content` has the end marker or the length that `file_format` requires."""
    match file_format:
        case "jpeg":
            return bool(jpeg_segments.get_scan_data(content))
        case "jpeg2000":
            return content.rfind(jpeg_segments.END_OF_IMAGE) > len(content) / 2
        case "png":
            return _PNG_END_CHUNK in content
        case "gif":
            return content.endswith(b"\0;")
        case "webp":
            riff_length = 8 + int.from_bytes(content[4:8], "little")
            return len(content) >= riff_length and not has_zero_filled_tail(content)
        case "heif":
            return _has_complete_media_box(content) and not has_zero_filled_tail(content)
        case "bmp":
            return len(content) >= int.from_bytes(content[2:6], "little")
        case "ppm":
            return len(content) >= _compute_ppm_length(content)
        case "tiff":
            return len(content) >= _compute_tiff_length(content)
    raise ValueError(f"file_format must be a raster format, not {file_format!r}.")


def _has_complete_media_box(content: bytes) -> bool:
    """Return whether the top-level boxes of a HEIF file include complete `meta` and `mdat` boxes."""
    offset, missing_box_types = 0, {b"meta", b"mdat"}
    while missing_box_types and offset + 8 <= len(content):
        box_length, box_type = struct.unpack_from(">I4s", content, offset)
        if box_length == 1:  # A 64-bit length follows the type.
            (box_length,) = struct.unpack_from(">Q", content, offset + 8)
        offset += box_length or len(content) - offset  # A length of 0 extends to the end of the file.
        missing_box_types.discard(box_type)
    return not missing_box_types and offset <= len(content)


def _compute_ppm_length(content: bytes) -> int:
    image = open_image(io.BytesIO(content), "ppm")
    _, _, offset, decoder_arguments = image.tile[0]
    is_16_bit = image.mode == "I" or (isinstance(decoder_arguments, tuple) and decoder_arguments[-1] > 255)
    return offset + image.width * image.height * len(image.getbands()) * (2 if is_16_bit else 1)


def _compute_tiff_length(content: bytes) -> int:
    image = open_image(io.BytesIO(content), "tiff")
    assert isinstance(image, TiffImagePlugin.TiffImageFile)
    image.seek(list_page_indices(image)[-1])
    tags = image.tag_v2
    offsets = tags.get(_TAG.StripOffsets) or tags[_TAG.TileOffsets]
    byte_counts = tags.get(_TAG.StripByteCounts) or tags[_TAG.TileByteCounts]
    return int(max(map(sum, zip(offsets, byte_counts, strict=True))))


def _get_text(tags: dict[int, Any], tag: int) -> str:
    value = tags.get(tag)
    return value.strip(" \0") if isinstance(value, str) else ""

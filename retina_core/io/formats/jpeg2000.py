"""Decoder for JPEG 2000 files and raw codestreams."""

import io

import imagecodecs

from retina_core.io.formats import raster
from retina_core.io.formats.base import CorruptImageError
from retina_core.utils.typing import Array


def decode_stream(stream: bytes) -> Array:
    """Decode a complete JPEG 2000 stream to greyscale or RGB samples."""
    raster.open_image(io.BytesIO(stream), "jpeg2000")  # Checks the size, which DICOM tags may understate.
    if not raster.is_complete_file(stream, "jpeg2000"):  # A zero-filled tail decodes to a blurred image.
        raise CorruptImageError.from_format("jpeg2000")
    return imagecodecs.jpeg2k_decode(stream)

"""Decoder from the content of an image file to 8-bit RGB pixels."""

import io

import numpy as np
from numpy.typing import NDArray

from retina_core.io.formats import heidelberg, raster_pixels
from retina_core.io.formats.base import check_frame_index, detect_format, translate_decoder_errors
from retina_core.io.formats.conversion import apply_exif_orientation, convert_to_rgb
from retina_core.utils.typing import Array

__all__ = ["read_pixels"]


def read_pixels(content: bytes, frame_index: int = 0, *, as_stored: bool = False) -> NDArray[np.uint8]:
    """Decode one frame of an image file.

    Parameters
    ----------
    content : bytes
    frame_index : int, default 0
        Less than `Header.frame_count`.
    as_stored : bool, default False
        By default, a DICOM frame with non-square pixels is resampled to square pixels, and a red-free
        frame stored as RGB is reduced to one channel. If True, both steps are omitted.

    Returns
    -------
    (H, W, 3) uint8 array
        RGB in display orientation, C-contiguous and writeable. A greyscale image has three equal
        channels, and transparent pixels are black.

    Raises
    ------
    RejectedImageError
        If the file is unsupported, corrupt or too large, or has no frame `frame_index`.
    """
    file_format = detect_format(content)
    with translate_decoder_errors(file_format):
        if file_format == "dicom":
            from retina_core.io.formats import dicom_pixels  # Deferred: importing pydicom is slow.

            samples = dicom_pixels.decode_frame(content, frame_index, as_stored=as_stored)
            return apply_exif_orientation(convert_to_rgb(samples))
        if file_format == "vol":
            check_frame_index(frame_index, 1)
            return apply_exif_orientation(convert_to_rgb(_decode_slo_image(content)))
        return raster_pixels.decode_frame(content, file_format, frame_index)


def _decode_slo_image(content: bytes) -> Array:
    header = heidelberg.read_vol_header(io.BytesIO(content))
    samples = np.frombuffer(content, np.uint8, header.height * header.width, heidelberg.SLO_OFFSET)
    return samples.reshape(header.height, header.width)

"""Reader for the metadata embedded in an image file. It decodes no pixels."""

import io
from contextlib import suppress
from typing import BinaryIO

from retina_core.exceptions import RejectedImageError
from retina_core.io.formats import heidelberg, raster
from retina_core.io.formats.base import SIGNATURE_BYTES, Header, detect_format, translate_decoder_errors

__all__ = ["Header", "compute_pixel_digest", "read_header"]


def read_header(source: bytes | BinaryIO) -> Header:
    """Read the metadata embedded in an image file.

    Parameters
    ----------
    source : bytes or binary file
        The file's content, or a seekable file, which is read from its start.

    Returns
    -------
    Header

    Raises
    ------
    RejectedImageError
        If the format, object type or size is unsupported. Corrupt pixel data is not detected.
    """
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    file.seek(0)
    file_format = detect_format(file.read(SIGNATURE_BYTES))
    file.seek(0)
    with translate_decoder_errors(file_format):
        if file_format == "dicom":
            from retina_core.io.formats import dicom  # Deferred: importing pydicom is slow.

            return dicom.read_header(file)
        if file_format == "vol":
            return heidelberg.read_header(file)
        return raster.read_header(file, file_format)


def compute_pixel_digest(file: BinaryIO) -> str | None:
    """Compute a digest of a DICOM file that does not change when its tags are corrected.

    Parameters
    ----------
    file : binary file
        A seekable file, which is read from its start.

    Returns
    -------
    str or None
        The hexadecimal SHA-256 digest of the encoded pixel data. None if the file is not DICOM, or has no
        readable pixel data.
    """
    file.seek(0)
    with suppress(RejectedImageError):
        if detect_format(file.read(SIGNATURE_BYTES)) == "dicom":
            from retina_core.io.formats import dicom  # Deferred: importing pydicom is slow.

            with translate_decoder_errors("dicom"):
                return dicom.compute_pixel_digest(file)
    return None

"""Detection of partially written image files, without decoding them."""

import io

from retina_core.exceptions import RejectedImageError
from retina_core.io.formats import heidelberg, raster
from retina_core.io.formats.base import detect_format, has_zero_filled_tail, translate_decoder_errors

__all__ = ["has_zero_filled_tail", "is_complete_file"]


def is_complete_file(content: bytes) -> bool:
    """Return whether a file has the end marker or the length that its format requires.

    Parameters
    ----------
    content : bytes

    Returns
    -------
    bool
        Also False if the format is unsupported or the header is corrupt.
    """
    try:
        file_format = detect_format(content)
        with translate_decoder_errors(file_format):
            if file_format == "dicom":
                from retina_core.io.formats import dicom  # Deferred: importing pydicom is slow.

                return dicom.is_complete_file(content)
            if file_format == "vol":
                heidelberg.read_vol_header(io.BytesIO(content))  # Raises for a truncated file.
                return True
            return raster.is_complete_file(content, file_format)
    except RejectedImageError:
        return False

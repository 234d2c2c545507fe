"""Removal of the patient from a file's header. The pixel data is unchanged."""

import io
import re
from collections.abc import Sequence

from retina_core.io.formats.base import detect_format, translate_decoder_errors

__all__ = ["contains_token", "redact_header"]

_DICOM_PATIENT_GROUP = 0x0010
_DICOM_ORDER_KEYWORDS = ("AccessionNumber", "RequestAttributesSequence", "StudyID", "StudyInstanceUID")
_DICOM_PREAMBLE_BYTES = 128
_DICOM_TEXT_VRS = ("LO", "LT", "PN", "SH", "ST", "UC", "UT")
_VOL_PATIENT_START, _VOL_PATIENT_END = 136, 172  # the patient's number, id and birth date


def contains_token(text: str, token: str) -> bool:
    """Return whether `token` occurs in `text` without an adjacent letter or digit, in any letter case."""
    return re.search(rf"(?<![^\W_]){re.escape(token)}(?![^\W_])", text, re.IGNORECASE) is not None


def redact_header(content: bytes, tokens: Sequence[str]) -> bytes:
    """Remove the patient's identity from a DICOM or `.vol` file.

    Parameters
    ----------
    content : bytes
    tokens : sequence of str
        The patient's id and the words of their name. Each DICOM text element that has one is removed, as are
        the patient group, the order and the private elements.

    Returns
    -------
    bytes
        The redacted file. A file of any other format is returned unchanged.

    Raises
    ------
    RejectedImageError
        If the file cannot be parsed.
    """
    file_format = detect_format(content)
    if file_format == "vol":
        padding = bytes(_VOL_PATIENT_END - _VOL_PATIENT_START)
        return content[:_VOL_PATIENT_START] + padding + content[_VOL_PATIENT_END:]
    with translate_decoder_errors(file_format):
        return _redact_dicom(content, tokens) if file_format == "dicom" else content


def _redact_dicom(content: bytes, tokens: Sequence[str]) -> bytes:
    from pydicom import DataElement, Dataset  # Deferred: importing pydicom is slow.

    from retina_core.io.formats.dicom import read_dataset

    def redact_element(dataset: Dataset, element: DataElement) -> None:
        has_token = element.VR in _DICOM_TEXT_VRS and any(
            contains_token(str(element.value), token) for token in tokens
        )
        if has_token or element.tag.group == _DICOM_PATIENT_GROUP:
            del dataset[element.tag]

    dataset, output = read_dataset(io.BytesIO(content), include_pixels=True), io.BytesIO()
    dataset.remove_private_tags()
    for keyword in _DICOM_ORDER_KEYWORDS:
        dataset.pop(keyword, None)
    dataset.walk(redact_element)
    dataset.preamble = bytes(_DICOM_PREAMBLE_BYTES)
    dataset.save_as(output)
    return output.getvalue()

"""Parsers for the identifiers by which a hospital matches a result to its request."""

import re

from retina_core.exceptions import InputError
from retina_core.metadata.fields import get_shared_id_reason, is_formatted_number, normalize_patient_id

__all__ = ["MAX_ORDER_ID_LENGTH", "parse_order_id", "parse_study_uid"]

MAX_ORDER_ID_LENGTH = 64
_MAX_UID_LENGTH = 64
# PS3.5 section 9.1 forbids leading zeros, but cameras write them, and a PACS matches the UID as text.
_UID_PATTERN = re.compile(r"[0-9]+(\.[0-9]+)+")


def parse_order_id(text: str) -> str:
    """Normalize and validate an order id or accession number.

    Parameters
    ----------
    text : str

    Returns
    -------
    str
        `text`, normalized like a patient id. Letter case and leading zeros are preserved.

    Raises
    ------
    InputError
        If the id is empty, longer than `MAX_ORDER_ID_LENGTH` or not printable, or is a placeholder or a
        spreadsheet artifact, which different orders could share.
    """
    order_id = normalize_patient_id(text)
    if not 1 <= len(order_id) <= MAX_ORDER_ID_LENGTH:
        raise InputError(f"An order id has 1 to {MAX_ORDER_ID_LENGTH} characters, not {len(order_id)}.")
    if not order_id.isprintable() or "\N{REPLACEMENT CHARACTER}" in order_id:
        raise InputError("The order id has a non-printable or undecodable character. Retype it.")
    if get_shared_id_reason(order_id) or is_formatted_number(order_id):
        raise InputError(
            f"The order id {order_id!r} is a placeholder, or was altered by a spreadsheet. "
            "Enter it again as text, or omit it."
        )
    return order_id


def parse_study_uid(text: str) -> str:
    """Validate a DICOM Study Instance UID.

    Parameters
    ----------
    text : str

    Returns
    -------
    str
        `text` without surrounding whitespace.

    Raises
    ------
    InputError
        Unless `text` is at most 64 characters of numbers separated by dots.
    """
    study_uid = text.strip()
    if len(study_uid) > _MAX_UID_LENGTH or not _UID_PATTERN.fullmatch(study_uid):
        raise InputError(
            f"{study_uid[: 2 * _MAX_UID_LENGTH]!r} is not a study UID. Give numbers separated by dots, "
            f"such as 1.2.840.1234.5, in at most {_MAX_UID_LENGTH} characters."
        )
    return study_uid

"""Parsers for the metadata fields of an image or a patient."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal

from retina_core.exceptions import InputError
from retina_core.metadata.dates import parse_date
from retina_core.metadata.filenames import normalize_unicode
from retina_core.options import Eye, Modality, validate_scale

__all__ = [
    "BOOLEAN_SYNONYMS",
    "EYE_SYNONYMS",
    "FORMAT_AS_TEXT_HINT",
    "MAX_PATIENT_ID_LENGTH",
    "ImageMetadata",
    "Sex",
    "compute_age",
    "get_shared_id_reason",
    "is_blank",
    "is_formatted_number",
    "normalize_patient_id",
    "parse_boolean",
    "parse_date",
    "parse_eye",
    "parse_modality",
    "parse_or_none",
    "parse_patient_id",
    "parse_scale",
    "parse_sex",
]

Sex = Literal["female", "male", "other"]

MAX_PATIENT_ID_LENGTH = 64
EYE_SYNONYMS: dict[str, Eye] = {
    **dict.fromkeys(("right", "r", "re", "rt", "od", "righteye"), "right"),
    **dict.fromkeys(("left", "l", "le", "lt", "os", "lefteye"), "left"),
}
BOOLEAN_SYNONYMS = {
    **dict.fromkeys(("1", "yes", "y", "true"), True),
    **dict.fromkeys(("0", "no", "n", "false"), False),
}
_MODALITY_SYNONYMS: dict[str, Modality] = {
    **dict.fromkeys(("colour", "color", "cfp"), "colour"),
    **dict.fromkeys(("grey", "gray", "redfree"), "grey"),
    "slo": "slo",
    "widefield": "widefield",
}
_SEX_SYNONYMS: dict[str, Sex] = {
    **dict.fromkeys(("female", "f", "woman"), "female"),
    **dict.fromkeys(("male", "m", "man"), "male"),
    **dict.fromkeys(("other", "o"), "other"),
}
_MISSING_VALUES = {
    *("n/a", "n.a.", "na", "nan", "null", "none", "undefined", "unknown", "not known"),
    *("anonymous", "anonymized", "anonymised"),
}
FORMAT_AS_TEXT_HINT = "Format the column as text and enter the ids again."
_PLACEHOLDER_ID_REASON = "is a placeholder. Give the patient's id."
_PLACEHOLDER_ID_REGEX = (
    r"(?i)\.\.?|[_*]+|[(<\[]?(unk|unknown|n[/\\.][ak]\.?|nil|null|none|blank|empty|missing|anon|tb[acd]"
    r"|no[ _-]?(id|number)|not[ _-]?(available|applicable|given|known|recorded))[)>\]]?"
)
_SHARED_ID_REASONS = {
    _PLACEHOLDER_ID_REGEX: _PLACEHOLDER_ID_REASON,
    r"(?i)\d([.,]\d+E\+?|E\+)\d+": f"is a number that a spreadsheet has rounded. {FORMAT_AS_TEXT_HINT}",
    r"#(N/[ADV]|N[BV]|[¡¿]?[A-Z/0]+[!?]|#+)": "is a spreadsheet error. Correct the formula or type the id.",
    r"(?i)[\"'〃″]+|ditto|same( as above)?": "refers to another line. Write the id on every line.",
}
_SHARED_ID_PATTERNS = [(re.compile(regex), reason) for regex, reason in _SHARED_ID_REASONS.items()]
_FORMATTED_NUMBER_PATTERN = re.compile(r"\d+[.,]0{1,2}|\d{1,3}(,\d{3})+")
_NO_BREAK_SPACE_PATTERN = re.compile("[\N{NO-BREAK SPACE}\N{FIGURE SPACE}\N{NARROW NO-BREAK SPACE}]")
_DAYS_PER_YEAR = 365.25


@dataclass(frozen=True)
class ImageMetadata:
    """Metadata of one image file from a source outside the file. A field that is not given is None.

    `captured_at` is timezone-aware only if its source has a UTC offset.
    """

    patient_id: str | None = None
    eye: Eye | None = None
    captured_at: datetime | None = None
    modality: Modality | None = None
    microns_per_pixel: float | None = None
    patient_name: str | None = None
    order_id: str | None = None
    study_uid: str | None = None


def normalize_patient_id(text: str) -> str:
    """Normalize a patient id without validating it, in order to look up a stored record.

    Parameters
    ----------
    text : str

    Returns
    -------
    str
        `text` in Unicode NFC, without surrounding whitespace, and with each no-break space replaced by a
        space. Letter case and leading zeros are preserved.
    """
    return _NO_BREAK_SPACE_PATTERN.sub(" ", normalize_unicode(text)).strip()


def parse_patient_id(text: str) -> str:
    """Normalize and validate a patient id from any source.

    Parameters
    ----------
    text : str

    Returns
    -------
    str
        The result of `normalize_patient_id`.

    Raises
    ------
    InputError
        If the id is empty, longer than `MAX_PATIENT_ID_LENGTH` or not printable, or is a value that
        different patients could share: a placeholder such as ``unknown``, or a spreadsheet artifact such as
        ``#N/A`` or ``1.23457E+11``.
    """
    patient_id = normalize_patient_id(text)
    if not 1 <= len(patient_id) <= MAX_PATIENT_ID_LENGTH:
        raise InputError(f"A patient id has 1 to {MAX_PATIENT_ID_LENGTH} characters, not {len(patient_id)}.")
    if not patient_id.isprintable() or "\N{REPLACEMENT CHARACTER}" in patient_id:
        raise InputError("The patient id has a non-printable or undecodable character. Retype it.")
    if reason := get_shared_id_reason(patient_id):
        raise InputError(f"The patient id {patient_id!r} {reason}")
    if is_formatted_number(patient_id):
        raise InputError(
            f"The patient id {patient_id!r} has been formatted as a number. {FORMAT_AS_TEXT_HINT}"
        )
    return patient_id


def get_shared_id_reason(patient_id: str) -> str | None:
    """Return the reason why different patients could share `patient_id`.

    Parameters
    ----------
    patient_id : str

    Returns
    -------
    str or None
        The predicate of a sentence about the id. None unless the id is a placeholder, a rounded number, a
        spreadsheet error or a ditto mark.
    """
    if is_blank(patient_id):
        return _PLACEHOLDER_ID_REASON
    for pattern, reason in _SHARED_ID_PATTERNS:
        if pattern.fullmatch(patient_id):
            return reason
    return None


def parse_eye(text: str) -> Eye:
    """Parse a laterality.

    Parameters
    ----------
    text : str
        A key of `EYE_SYNONYMS`. Letter case, whitespace, dots, underscores and hyphens are ignored.

    Returns
    -------
    {"left", "right"}

    Raises
    ------
    InputError
        If `text` is not a synonym of one eye.
    """
    if eye := EYE_SYNONYMS.get(_normalize_keyword(text)):
        return eye
    raise InputError(f"{text!r} is not an eye. Write right (or R, RE, OD) or left (or L, LE, OS).")


def parse_modality(text: str) -> Modality:
    """Parse an imaging modality.

    Parameters
    ----------
    text : str
        A modality, or a synonym such as ``CFP`` or ``red-free``, in any letter case.

    Returns
    -------
    {"colour", "slo", "grey", "widefield"}

    Raises
    ------
    InputError
        If `text` is not a known modality.
    """
    if modality := _MODALITY_SYNONYMS.get(_normalize_keyword(text)):
        return modality
    raise InputError(f"{text!r} is not a modality. Write colour, slo, grey or widefield.")


def parse_sex(text: str) -> Sex:
    """Parse a patient's sex.

    Parameters
    ----------
    text : str
        ``female``, ``F``, ``woman``, ``male``, ``M``, ``man``, ``other`` or ``O``, in any letter case.

    Returns
    -------
    {"female", "male", "other"}

    Raises
    ------
    InputError
        If `text` is none of these values.
    """
    if sex := _SEX_SYNONYMS.get(_normalize_keyword(text)):
        return sex
    raise InputError(f"{text!r} is not a sex. Write female (or F), male (or M) or other (or O).")


def parse_boolean(text: str) -> bool:
    """Parse a boolean table cell.

    Parameters
    ----------
    text : str
        A key of `BOOLEAN_SYNONYMS`. Letter case, surrounding whitespace and a trailing dot are ignored,
        and so is the ``.0`` that exporters append to the numbers of a column with empty cells.

    Returns
    -------
    bool

    Raises
    ------
    InputError
        If `text` is not a boolean.
    """
    # Punctuation is significant here: "-1" and ".1" must not parse as True.
    value = BOOLEAN_SYNONYMS.get(re.sub(r"(?<=\d)[.,]0+$|\.$", "", text.strip().lower()))
    if value is None:
        raise InputError(f"{text!r} is not 1, 0, yes or no.")
    return value


def parse_scale(text: str) -> float:
    """Parse an image scale.

    Parameters
    ----------
    text : str
        A decimal number. No valid scale reaches 1,000, so a comma is always the decimal separator.

    Returns
    -------
    float
        Micrometres per pixel.

    Raises
    ------
    InputError
        If `text` is not a number within `retina_core.options.MICRONS_PER_PIXEL_RANGE`.
    """
    try:
        microns_per_pixel = float(text.replace(",", "."))
    except ValueError:
        raise InputError(f"{text!r} is not a number. Give micrometres per pixel, such as 7.1.") from None
    return validate_scale(microns_per_pixel)


def compute_age(birth_date: date | None, reference_date: date | None) -> float | None:
    """Compute a patient's age on `reference_date`.

    Parameters
    ----------
    birth_date, reference_date : date or None

    Returns
    -------
    float or None
        Age in years of 365.25 days. None if a date is None or `birth_date` is not before `reference_date`.
    """
    if birth_date is None or reference_date is None or birth_date >= reference_date:
        return None
    return (reference_date - birth_date).days / _DAYS_PER_YEAR


def is_blank(text: str) -> bool:
    """Return whether `text` denotes a missing value.

    Parameters
    ----------
    text : str

    Returns
    -------
    bool
        True for empty text, dashes, question marks and placeholders such as ``N/A`` or ``anonymous``.
    """
    return text.strip().lower() in _MISSING_VALUES or not text.strip(" -–—?")


def is_formatted_number(text: str) -> bool:
    """Return whether `text` is an integer that a spreadsheet has formatted, as ``123.0`` or ``1,234``."""
    return _FORMATTED_NUMBER_PATTERN.fullmatch(text) is not None


def parse_or_none[Value](parse: Callable[[str], Value], text: str) -> Value | None:
    """Parse an optional value that the user cannot correct, such as a field of a file header.

    Parameters
    ----------
    parse : callable
        A parser that raises `InputError` for invalid text.
    text : str

    Returns
    -------
    object or None
        ``parse(text)``, or None if `text` is blank or invalid.
    """
    try:
        return None if is_blank(text) else parse(text)
    except InputError:
        return None


def _normalize_keyword(text: str) -> str:
    return re.sub(r"[\s._-]", "", text.lower())

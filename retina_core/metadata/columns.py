"""Recognition of the field that a table column holds, from its header."""

import re

from retina_core.exceptions import InputError
from retina_core.metadata.dates import DateOrder

__all__ = [
    "check_id_values",
    "find_column",
    "find_id_column",
    "is_file_list_header",
    "list_id_candidates",
    "normalize_header",
    "parse_date_order",
    "parse_header_row",
]

# Normalized column headers by field, in groups of decreasing precedence.
_HEADER_SYNONYMS = {
    "file": (
        "file filename files filepath path imagefile imagefilename imagepath photofile",
        "image imagename photo photoname photograph picture",
    ),
    "eye": ("eye laterality eyeside", "side"),
    "captured_at": (
        "capturedat captured capturedate dateofcapture datetaken photodate imagedate acquisitiondate",
        "date datetime examdate visitdate screeningdate studydate dateofvisit dateofexam",
    ),
    "modality": ("modality",),
    "microns_per_pixel": ("micronsperpixel umperpixel umpx",),
    "patient_name": ("patientname patientsname ptname fullname",),
    "order_id": (
        "orderid",
        "accession accessionno accessionnumber accessionid accno",
        "orderno ordernumber",
    ),
    "study_uid": ("studyuid studyinstanceuid",),
}
_FIELD_AND_RANK_BY_HEADER = {
    header: (field, rank)
    for field, groups in _HEADER_SYNONYMS.items()
    for rank, group in enumerate(groups)
    for header in group.split()
}
_DATE_FORMAT_PATTERN = re.compile(r"\b(?:(?P<leading_day>d+)\W?m+|m+\W?d+)\W?y+\b")
_NON_CAPTURE_DATE_PATTERN = re.compile("birth|dob|born|update")
# An unrecognized header that matches one of these patterns probably denotes the field.
_PROBABLE_HEADER_PATTERNS = {
    "captured_at": "^date|date$|datetime$|^datum$|^fecha$",
    "eye": "^eye(?!drop)|eye$|^auge$|^ojo$|^oeil$",
}

_ID_SUFFIX_REGEX = "(id|identifier|no|nr|num|number)"
_EXPLICIT_ID_HEADER_PATTERN = re.compile(f"(patient|pat){_ID_SUFFIX_REGEX}|pid")
_PATIENT_ID_HEADER_PATTERN = re.compile(
    f"(patient|pat|pt|subject|participant|hospital|nhs|chart|mr|medicalrecord){_ID_SUFFIX_REGEX}|pid|mrn"
)
# A column with one of these headers may also hold row numbers or names.
_GENERIC_ID_HEADERS = ("id", "patient", "subject", "participant")
_PROBABLE_ID_HEADER_PATTERN = re.compile(
    "^(?!.*(name|birth|dob|age|sex|gender|address|phone|email|postcode|note|comment|consent|initials"
    "|type|status|ethnic|diagnos)|(in|out|new)patient$).*pa[tcz]ient"
    f"|^(study|record|case|client|person|member|national){_ID_SUFFIX_REGEX}$|^(uhid|nhs|nhi|chi|urn|ssn)$|mrn"
)
_ID_WORDS = {"id", "identifier", "no", "nr", "num", "number", "ref", "reference", "code", "#"}
# An identifier of one of these is not that of a patient.
_NON_PATIENT_WORDS = {
    *("row", "line", "s", "sl", "sr", "serial", "image", "photo", "picture", "file", "frame", "field"),
    *(
        "visit",
        "exam",
        "accession",
        "order",
        "camera",
        "device",
        "site",
        "grader",
        "operator",
        "photographer",
    ),
    *("phone", "telephone", "mobile", "post", "postal", "zip", "diagnosis", "of", "yes"),
}
_HEADER_WORD_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|#")
_ID_COLUMN_HINT = "Choose the column with --id-column (id_column in the API)."


def find_column(field: str, headers: list[str]) -> int | None:
    """Find the column whose header is the highest-precedence synonym of `field`.

    Parameters
    ----------
    field : str
        "file" or a field of `ImageMetadata` other than "patient_id", for which see `find_id_column`.
    headers : list of str

    Returns
    -------
    int or None
        Index into `headers`, or None if no header denotes `field`.
    """
    return next((index for header_field, _, index in _rank_headers(headers) if header_field == field), None)


def list_id_candidates(headers: list[str], id_column: str | None = None) -> list[int]:
    """List the columns that could hold the patient id.

    Parameters
    ----------
    headers : list of str
    id_column : str, optional
        The header that the user has chosen. It is included even if it is not a known header.

    Returns
    -------
    list of int
        Indices into `headers`.
    """
    normalized_headers = [normalize_header(header) for header in headers]
    has_generic_header = any(header in _GENERIC_ID_HEADERS for header in normalized_headers)
    selected_indices = _find_named_columns(headers, id_column) if id_column else []
    return [
        index
        for index, header in enumerate(normalized_headers)
        if index in selected_indices
        or _is_id_synonym(header)
        or _PROBABLE_ID_HEADER_PATTERN.search(header)
        or (has_generic_header and _is_identifier_header(headers[index]))
    ]


def find_id_column(headers: list[str], id_column: str | None = None) -> int | None:
    """Find the column of patient ids, without guessing between candidates.

    Parameters
    ----------
    headers : list of str
    id_column : str, optional
        The header that the user has chosen. The default is ``patient_id``, else the only candidate.

    Returns
    -------
    int or None
        Index into `headers`, or None if no column could hold the id.

    Raises
    ------
    InputError
        If `id_column` does not name exactly one column, several columns could hold the id, or the only
        candidate's header is not a known synonym.
    """
    if id_column:
        indices = _find_named_columns(headers, id_column)
        if len(indices) != 1:
            raise InputError(
                f"The id column {id_column!r} must be exactly one of the columns {_format_headers(headers)}."
            )
        return indices[0]
    indices = list_id_candidates(headers)
    if _find_named_columns(headers, "patient_id"):  # Only an equally explicit header competes with this one.
        indices = [
            index
            for index in indices
            if _EXPLICIT_ID_HEADER_PATTERN.fullmatch(normalize_header(headers[index]))
        ]
    candidates = _format_headers([headers[index] for index in indices])
    if len(indices) > 1:
        raise InputError(f"The columns {candidates} could each hold the patient id. {_ID_COLUMN_HINT}")
    if indices and not _is_id_synonym(normalize_header(headers[indices[0]])):
        raise InputError(
            f"The column header {candidates} is not recognized, and could denote the patient id. "
            f"{_ID_COLUMN_HINT} If it does not, remove the column."
        )
    return indices[0] if indices else None


def check_id_values(headers: list[str], indices: dict[str, int], id_values: list[str]) -> None:
    """Reject a column ``ID`` of row numbers, if a column with an unknown header could hold the patient id.

    Parameters
    ----------
    headers : list of str
    indices : dict of str to int
        The column index of each recognized field, including "patient_id".
    id_values : list of str
        The non-empty cells of the id column.

    Raises
    ------
    InputError
    """
    id_header = headers[indices["patient_id"]]
    unused_headers = [
        header for index, header in enumerate(headers) if header and index not in indices.values()
    ]
    is_row_number = len(id_values) > 1 and id_values == list(map(str, range(1, len(id_values) + 1)))
    if normalize_header(id_header) == "id" and is_row_number and unused_headers:
        raise InputError(
            f"The column {id_header!r} holds row numbers, so the patient id could be in "
            f"{_format_headers(unused_headers)}. {_ID_COLUMN_HINT}"
        )


def is_file_list_header(headers: list[str], id_column: str | None = None) -> bool:
    """Return whether `headers` has a file column and a column for another field, except the name."""
    fields = {field for field, _, _ in _rank_headers(headers)} - {"patient_name"}
    return "file" in fields and (len(fields) > 1 or bool(list_id_candidates(headers, id_column)))


def parse_header_row(headers: list[str], id_column: str | None = None) -> dict[str, int]:
    """Map the header row of a file list to fields.

    Parameters
    ----------
    headers : list of str
    id_column : str, optional
        See `find_id_column`.

    Returns
    -------
    dict of str to int
        The column index of "file" and of each field of `ImageMetadata` that has a column.

    Raises
    ------
    InputError
        If the id column is ambiguous, two headers of equal precedence denote one field, or an unrecognized
        header probably denotes a field that has no column.
    """
    best_candidates: dict[str, tuple[int, int]] = {}
    for field, rank, index in _rank_headers(headers):
        best_rank, best_index = best_candidates.setdefault(field, (rank, index))
        if rank == best_rank and index != best_index:
            raise InputError(
                f"The columns {headers[best_index]!r} and {headers[index]!r} both denote {field}. "
                "Rename the column that should be ignored."
            )
    indices = {field: index for field, (_, index) in best_candidates.items()}
    if (id_index := find_id_column(headers, id_column)) is not None:
        indices["patient_id"] = id_index
    _check_unrecognized_headers(headers, indices)
    return indices


def normalize_header(header: str) -> str:
    """Lower-case `header`, and remove date formats, bracketed text, whitespace and punctuation."""
    text = _DATE_FORMAT_PATTERN.sub("", header.lower()).replace("µ", "u").replace("μ", "u")
    return re.sub(r"\([^()]*\)|\[[^][]*\]|[\W_]", "", re.sub(r"(?<=\w) ?#$", "no", text))


def parse_date_order(header: str) -> DateOrder | None:
    """Return the order of day and month that a header such as ``date (dd/mm/yyyy)`` declares."""
    if match := _DATE_FORMAT_PATTERN.search(header.lower()):
        return "dmy" if match["leading_day"] else "mdy"
    return None


def _rank_headers(headers: list[str]) -> list[tuple[str, int, int]]:
    """Return the sorted (field, rank, column index) of each recognized header."""
    return sorted(
        (*_FIELD_AND_RANK_BY_HEADER[header], index)
        for index, header in enumerate(map(normalize_header, headers))
        if header in _FIELD_AND_RANK_BY_HEADER
    )


def _find_named_columns(headers: list[str], name: str) -> list[int]:
    """Return the indices of the headers that equal `name`, else of those that do after normalization."""
    if exact_indices := [index for index, header in enumerate(headers) if header == name]:
        return exact_indices
    normalized_name = normalize_header(name) or None
    return [index for index, header in enumerate(headers) if normalize_header(header) == normalized_name]


def _is_id_synonym(normalized_header: str) -> bool:
    return normalized_header in _GENERIC_ID_HEADERS or bool(
        _PATIENT_ID_HEADER_PATTERN.fullmatch(normalized_header)
    )


def _is_identifier_header(header: str) -> bool:
    """Return whether `header`, such as "Folder No", denotes an identifier that could be a patient's."""
    words = {word.lower() for word in _HEADER_WORD_PATTERN.findall(header)}
    is_row_number = words <= {"no", "nr", "num", "#"}
    return bool(words & _ID_WORDS) and not words & _NON_PATIENT_WORDS and not is_row_number


def _format_headers(headers: list[str]) -> str:
    return ", ".join(repr(header) for header in headers if header)


def _check_unrecognized_headers(headers: list[str], indices: dict[str, int]) -> None:
    for field, pattern in _PROBABLE_HEADER_PATTERNS.items():
        if field in indices:
            continue
        for header in headers:
            normalized_header = normalize_header(header)
            if re.search(pattern, normalized_header) and not _NON_CAPTURE_DATE_PATTERN.search(
                normalized_header
            ):
                raise InputError(
                    f"The column header {header!r} is not recognized. Rename it to {field} if the column "
                    "holds that field, and otherwise remove the column."
                )

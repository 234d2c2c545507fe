"""Patient lists: CSV or xlsx tables that give the demographics and conditions of each patient."""

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import date
from functools import lru_cache, partial
from types import MappingProxyType
from typing import Any, NamedTuple

from retina_core.exceptions import InputError
from retina_core.metadata.columns import find_id_column, list_id_candidates, normalize_header
from retina_core.metadata.dates import parse_birth_date
from retina_core.metadata.fields import Sex, is_blank, parse_boolean, parse_sex
from retina_core.metadata.filenames import normalize_unicode
from retina_core.metadata.tables import SheetTable, parse_id_cell, read_tables

__all__ = ["PatientList", "PatientListEntry", "read_patient_list"]

_FIELD_BY_HEADER = {
    header: field_name
    for field_name, headers in {
        "name": "name patientname fullname",
        "birth_date": "birthdate dateofbirth dob birthday born patientbirthdate patientdob",
        "sex": "sex gender patientsex patientgender",
        "issuer": "issuer issuerofpatientid",
        "conditions": "conditions condition",
        "left_eye": "lefteye",
        "right_eye": "righteye",
    }.items()
    for header in headers.split()
}
# The headers that contain no other header. Every header contains one of them.
_HEADER_WORD_PATTERN = re.compile(
    "|".join(header for header in _FIELD_BY_HEADER if sum(word in header for word in _FIELD_BY_HEADER) == 1)
)
_PUNCTUATION_PATTERN = re.compile(r"[\W_]+")
_ALPHANUMERIC_PATTERN = re.compile(r"[^\W_]")
_FLAG_PREFIX = "condition_"
_FLAG_HEADER_PATTERN = re.compile(r"condition[\s_:-]+(?P<name>\w.*)", re.IGNORECASE)


class PatientListEntry(NamedTuple):
    """The values that a list gives for one patient. None means that the stored value is unchanged.

    `conditions` replaces all of the patient's conditions. `condition_flags` adds or removes single ones.
    """

    source_location: str
    patient_id: str
    name: str | None = None
    birth_date: date | None = None
    sex: Sex | None = None
    issuer: str | None = None
    left_eye: str | None = None
    right_eye: str | None = None
    conditions: tuple[str, ...] | None = None
    condition_flags: Mapping[str, bool] = MappingProxyType({})


_ENTRY_FIELDS = frozenset(PatientListEntry._fields) - {"condition_flags"}


class PatientList(NamedTuple):
    """One entry for each patient, and the headers of the columns that were not read."""

    entries: list[PatientListEntry]
    ignored_columns: list[str]


def read_patient_list(content: bytes, id_column: str | None = None) -> PatientList:
    """Parse a patient list, merging the rows that have the same patient id.

    Parameters
    ----------
    content : bytes
        A CSV file, or an xlsx workbook, of which every visible sheet with a header row is read.
    id_column : str, optional
        The header of the column of patient ids. It is required if several columns could hold them.

    Returns
    -------
    PatientList

    Raises
    ------
    InputError
        If there is no header row, or a row is invalid or contradicts another. The message names the row.
    """
    tables = list(read_tables(content, partial(_is_header, id_column=id_column)))
    if not tables:
        raise InputError(
            "The list needs a header row with the column patient_id and at least one of "
            f"{', '.join(dict.fromkeys(_FIELD_BY_HEADER.values()))} and {_FLAG_PREFIX}NAME."
        )
    records: dict[str, tuple[str, dict[str, Any]]] = {}
    ignored_columns: list[str] = []
    for table in tables:
        headers = table.header_row.cells
        with table.locate_errors(table.header_row):
            indices = _parse_header(headers, id_column)
        ignored_columns += [header for index, header in enumerate(headers) if index not in indices.values()]
        for source_location, values in _parse_table(table, indices, id_column):
            _, merged_values = records.setdefault(values["patient_id"], (source_location, values))
            if merged_values is values:
                continue
            for field_name, value in values.items():
                if merged_values.setdefault(field_name, value) != value:
                    raise InputError(
                        f"{source_location}: An earlier line has the same patient id with another "
                        f"value of {field_name}. Remove one of the lines."
                    )
    entries = [_build_entry(*record) for record in records.values()]
    return PatientList(entries, list(dict.fromkeys(filter(None, ignored_columns))))


def _get_field_name(header: str) -> str | None:
    if match := _FLAG_HEADER_PATTERN.fullmatch(header):
        return _FLAG_PREFIX + _normalize_text(match["name"])
    return _FIELD_BY_HEADER.get(normalize_header(header))


def _is_header(cells: list[str], id_column: str | None) -> bool:
    """Return whether two cells are known headers. A sheet that lacks an id column is then an error."""
    if not _HEADER_WORD_PATTERN.search(_PUNCTUATION_PATTERN.sub("", "".join(cells)).lower()):
        return False  # Every data row is tested, and normalizing each cell takes a third of the parse time.
    field_count = len(set(filter(None, map(_get_field_name, cells))))
    return field_count > 1 or (field_count == 1 and bool(list_id_candidates(cells, id_column)))


def _parse_header(headers: list[str], id_column: str | None) -> dict[str, int]:
    id_index = find_id_column(headers, id_column)
    if id_index is None:
        raise InputError("The header row has no column patient_id. Rename the column of patient ids.")
    indices = {"patient_id": id_index}
    for index, field_name in enumerate(map(_get_field_name, headers)):
        if field_name and index != id_index and indices.setdefault(field_name, index) != index:
            raise InputError(
                f"The columns {headers[indices[field_name]]!r} and {headers[index]!r} both denote "
                f"{field_name}. Remove one."
            )
    return indices


def _parse_table(
    table: SheetTable, indices: dict[str, int], id_column: str | None
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the location and the non-blank values of each patient's row."""

    def parse_repeated_header(cells: list[str]) -> dict[str, int] | None:
        return _parse_header(cells, id_column) if _is_header(cells, id_column) else None

    parsers: dict[str, Callable[[str], Any]] = {
        "patient_id": parse_id_cell,
        "name": _normalize_text,
        "sex": parse_sex,
        "issuer": _normalize_text,
        "left_eye": str.lower,
        "right_eye": str.lower,
        "conditions": _parse_conditions,
    }
    if "birth_date" in indices:
        parsers["birth_date"] = table.create_date_parser(indices["birth_date"], parse_birth_date)

    def parse_cell(field_name: str, text: str) -> Any:
        try:
            return None if _is_missing(field_name, text) else parsers.get(field_name, parse_boolean)(text)
        except InputError as error:
            raise InputError(f"{field_name}: {error}") from None

    parse_cached_cell = lru_cache(maxsize=None, typed=True)(parse_cell)  # Most columns repeat their values.
    cell_parsers = dict.fromkeys(indices, parse_cached_cell) | {"patient_id": parse_cell, "name": parse_cell}
    for row, record in table.iterate_records(indices, "patient_id", parse_repeated_header):
        if _is_footnote(row.cells):
            continue
        with table.locate_errors(row):
            if is_blank(record["patient_id"]):
                raise InputError("There is no patient id. Enter it, or remove the row.")
            values = {
                field_name: value
                for field_name, text in record.items()
                if (value := cell_parsers[field_name](field_name, text)) is not None
            }
        yield table.format_location(row), values


def _is_footnote(cells: list[str]) -> bool:
    """Return whether a row is a separator, or a footnote: a phrase in the first cell, and nothing else."""
    if any(map(_ALPHANUMERIC_PATTERN.search, cells[1:])):
        return False
    first_cell = cells[0]
    return not _ALPHANUMERIC_PATTERN.search(first_cell) or (
        " " in first_cell and bool(re.search(r"[^\W\d_]{4}", first_cell))
    )


def _is_missing(field_name: str, text: str) -> bool:
    if field_name == "conditions" and text.lower() == "none":
        return False
    return is_blank(text) or (field_name == "sex" and text.lower() == "u")


def _parse_conditions(text: str) -> tuple[str, ...]:
    if text.lower() == "none":
        return ()
    return tuple(filter(None, map(_normalize_text, re.split(r"[;|\n]", text))))


def _normalize_text(text: str) -> str:
    return " ".join(normalize_unicode(text).split())


def _build_entry(source_location: str, values: dict[str, Any]) -> PatientListEntry:
    if values.keys() <= _ENTRY_FIELDS:
        return PatientListEntry(source_location, **values)
    flag_fields = [field_name for field_name in values if field_name.startswith(_FLAG_PREFIX)]
    flags = {field_name.removeprefix(_FLAG_PREFIX): values.pop(field_name) for field_name in flag_fields}
    return PatientListEntry(source_location, **values, condition_flags=flags)

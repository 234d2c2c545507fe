"""Reading of a phenotype table from a CSV or xlsx file."""

import re
from pathlib import Path

import pandas as pd

from retina_core.exceptions import InputError
from retina_core.metadata.columns import find_column, find_id_column, list_id_candidates
from retina_core.metadata.fields import parse_eye
from retina_core.metadata.spreadsheets import SheetRow
from retina_core.metadata.tables import read_tables

__all__ = ["KEY_COLUMN_BY_FIELD", "read_phenotypes"]

# The join keys: each field of a file list, with the name of its column in a biomarker table.
KEY_COLUMN_BY_FIELD = {"patient_id": "patient_id", "file": "image", "eye": "eye"}
_HEADER_PATTERNS = {"age": r"age(\W*\(?(in )?(years?|yrs?|y)\)?)?", "sex": "sex|gender"}
# "none" and "unknown" are not missing values, because either can name a group.
_MISSING_VALUES = ("", "na", "n/a", "#n/a", "nan", "null", ".", "-", "?")


def read_phenotypes(path: Path, id_column: str | None = None) -> pd.DataFrame:
    """Read a phenotype table, and normalize the headers of its key, age and sex columns.

    Parameters
    ----------
    path : Path
        A UTF-8 CSV or xlsx file with a column of patient ids or of image names.
    id_column : str, optional
        The header of the column of patient ids. It is required if several columns could hold them.

    Returns
    -------
    DataFrame of str
        Indexed by line number. Missing values are NaN, except in `patient_id` and `image`.
    """
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error

    def is_header(cells: list[str]) -> bool:
        has_key_column = bool(list_id_candidates(cells, id_column)) or find_column("file", cells) is not None
        return has_key_column and sum(map(bool, cells)) > 1

    table = next(read_tables(content, is_header), None)
    if table is None:
        raise InputError(f"{path} needs a header row with patient_id (or image) and at least one phenotype.")
    column_names = _normalize_headers(table.header_row.cells, id_column)
    _validate_table(column_names, table.rows, path)
    return _build_data_frame(column_names, table.rows)


def _normalize_headers(headers: list[str], id_column: str | None) -> list[str]:
    column_names = [
        next(
            (name for name, pattern in _HEADER_PATTERNS.items() if re.fullmatch(pattern, header, re.I)),
            header,
        )
        for header in headers
    ]
    for field, name in KEY_COLUMN_BY_FIELD.items():
        index = find_id_column(headers, id_column) if field == "patient_id" else find_column(field, headers)
        if index is not None:
            column_names[index] = name
    return column_names


def _validate_table(column_names: list[str], rows: list[SheetRow], path: Path) -> None:
    if duplicate_name := next((name for name in column_names if name and column_names.count(name) > 1), None):
        raise InputError(f"{path} has two columns for {duplicate_name!r}. Rename one.")
    for row in rows:
        if any(row.cells[len(column_names) :]):
            raise InputError(
                f"Line {row.line_number} of {path} has {len(row.cells)} cells, but the header row has "
                f"{len(column_names)}. Quote values that contain the delimiter."
            )
        if any("\N{REPLACEMENT CHARACTER}" in cell for cell in (*row.cells, *column_names)):
            raise InputError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8" or as xlsx.')


def _build_data_frame(column_names: list[str], rows: list[SheetRow]) -> pd.DataFrame:
    column_count = len(column_names)
    cells = [(row.cells + [""] * column_count)[:column_count] for row in rows]
    table = pd.DataFrame(cells, index=[row.line_number for row in rows], columns=column_names, dtype=str)
    table = table.drop(columns="", errors="ignore")
    for name in table.columns.difference(["patient_id", "image"]):
        table[name] = table[name].mask(table[name].str.lower().isin(_MISSING_VALUES))
    if "eye" in table:
        table["eye"] = table["eye"].map(parse_eye, na_action="ignore")
    return table

"""Reader that converts a CSV or xlsx file to rows of cell text, as a spreadsheet program displays it."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from itertools import chain
from typing import Any, NamedTuple

from retina_core.exceptions import InputError, PayloadTooLargeError
from retina_core.metadata.workbook_limits import prepare_workbook

__all__ = ["DateCell", "Sheet", "SheetRow", "is_workbook", "read_sheets"]

MAX_ROWS = 200_000
MAX_COLUMNS = 256  # Further columns of a workbook are ignored.
_MAX_CSV_COLUMNS = 16_384
_MAX_WORKSHEET_POSITIONS = (
    20_000_000  # openpyxl pads the gaps between a sheet's rows and between their cells.
)
_EMPTY_ROW_POSITIONS = 16  # The cost of a padded row, which permits the 1,048,576 rows of Excel.
_CSV_DELIMITERS = ",;\t|"
_EXCEL_SIGNIFICANT_DIGITS = 15


class DateCell(str):
    """The ISO 8601 text of a workbook cell whose type is date."""


class SheetRow(NamedTuple):
    """The cell texts of one row, with its 1-based line number."""

    line_number: int
    cells: list[str]

    def get_cell(self, column_index: int) -> str:
        """Return the text of a cell, which is empty beyond the end of the row."""
        return self.cells[column_index] if column_index < len(self.cells) else ""


class Sheet(NamedTuple):
    """A lazily parsed sheet. `name` is None for a CSV file."""

    name: str | None
    rows: Iterator[SheetRow]


def is_workbook(content: bytes) -> bool:
    """Return whether `content` has the zip signature of an xlsx workbook.

    Parameters
    ----------
    content : bytes

    Returns
    -------
    bool
    """
    return content.startswith(b"PK\x03\x04")


def read_sheets(content: bytes) -> Iterator[Sheet]:
    """Yield the visible sheets of a workbook, or one sheet per candidate delimiter of a CSV file.

    Parameters
    ----------
    content : bytes
        An xlsx workbook or UTF-8 text. Invalid UTF-8 decodes to U+FFFD, which callers reject only in
        the cells that they use.

    Yields
    ------
    Sheet

    Raises
    ------
    InputError
        If the file is malformed or has more than `MAX_ROWS` rows. Iterating over the rows raises it too.
    """
    if is_workbook(content):
        yield from _read_workbook_sheets(content)
        return
    if b"\0" in content:
        raise InputError('The list is not UTF-8 text or a workbook. Save it as "CSV UTF-8" or as xlsx.')
    text = content.decode("utf-8-sig", errors="replace")
    for delimiter in _CSV_DELIMITERS:
        yield Sheet(None, _read_csv_rows(text, delimiter))


def _read_csv_rows(text: str, delimiter: str) -> Iterator[SheetRow]:
    # The additional empty line is a row without cells, unless a quoted cell is still open.
    lines = chain(io.StringIO(text, newline=""), ["\n"])
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line_number = 1
    open_row_line_number = None
    try:
        for cells in reader:
            open_row_line_number = line_number if cells else None
            if cells:
                _check_row_limit(line_number)
            if len(cells) > _MAX_CSV_COLUMNS:
                raise PayloadTooLargeError(
                    f"Line {line_number} of the list has more than {_MAX_CSV_COLUMNS:,} columns."
                )
            yield SheetRow(line_number, [cell and _clean_csv_cell(cell) for cell in cells])
            line_number = reader.line_num + 1
    except csv.Error:
        open_row_line_number = line_number
    if open_row_line_number:
        raise InputError(f"Line {open_row_line_number} of the list has an unclosed quotation mark.")


def _clean_csv_cell(cell: str) -> str:
    """Strip `cell`, and unwrap the formula ="007", with which exporters preserve leading zeros."""
    text = cell.strip()
    return text[2:-1] if len(text) > 2 and text.startswith('="') and text.endswith('"') else text


@contextmanager
def _translate_workbook_errors() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # openpyxl raises many built-in exception types for a corrupt file.
        raise InputError(
            'The list is not a readable xlsx workbook. Save it again as xlsx or as "CSV UTF-8".'
        ) from error


def _read_workbook_sheets(content: bytes) -> Iterator[Sheet]:
    import openpyxl  # Deferred: the import is slow.

    warnings.filterwarnings("ignore", module=r"openpyxl\b")  # It warns of unsupported styles and extensions.
    with _translate_workbook_errors():
        content = prepare_workbook(content)
        workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    for worksheet in workbook.worksheets:
        if worksheet.sheet_state == "visible":
            yield Sheet(worksheet.title, _read_worksheet_rows(worksheet))


def _read_worksheet_rows(worksheet: Any) -> Iterator[SheetRow]:
    """Yield the non-empty rows, repeating the text of a vertically merged cell in each of its rows."""
    worksheet.reset_dimensions()  # Some writers record dimensions that are too small, which would omit rows.
    with _translate_workbook_errors():
        merge_end_lines = _find_vertical_merges(worksheet)
        active_merges: dict[int, tuple[str, int]] = {}  # Column index -> (text, last line number).
        position_count = 0
        for line_number, cells in enumerate(worksheet.iter_rows(), start=1):
            position_count += len(cells) or _EMPTY_ROW_POSITIONS
            if position_count > _MAX_WORKSHEET_POSITIONS:
                raise PayloadTooLargeError(
                    f"The sheet {worksheet.title!r} spans more than {_MAX_WORKSHEET_POSITIONS:,} cells. "
                    'Copy the list into a new workbook, or save it as "CSV UTF-8".'
                )
            texts = ["" if cell.value is None else _format_cell(cell) for cell in cells[:MAX_COLUMNS]]
            if not any(texts):  # Formatting alone can extend to the sheet's last row.
                continue
            for column_index, (text, end_line_number) in active_merges.items():
                if line_number <= end_line_number:
                    texts += [""] * (column_index + 1 - len(texts))
                    texts[column_index] = text
            active_merges |= {
                column_index: (text, merge_end_lines[line_number, column_index])
                for column_index, text in enumerate(texts)
                if (line_number, column_index) in merge_end_lines
            }
            if any(texts):
                _check_row_limit(line_number)
                yield SheetRow(line_number, texts)


def _find_vertical_merges(worksheet: Any) -> dict[tuple[int, int], int]:
    """Map the (first line number, column index) of each vertically merged cell to its last line number."""
    from openpyxl.utils import column_index_from_string

    # openpyxl does not expose merged ranges in read-only mode.
    with worksheet._get_source() as xml_file:
        ranges = re.findall(rb'mergeCell ref="([A-Z]+)(\d+):\1(\d+)"', xml_file.read())
    return {
        (int(start_line), column_index_from_string(column_name.decode()) - 1): int(end_line)
        for column_name, start_line, end_line in ranges
    }


def _format_cell(cell: Any) -> str:
    value = cell.value
    if isinstance(value, date):
        return DateCell(value.isoformat())
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value).strip()
    if abs(value) >= 10**_EXCEL_SIGNIFICANT_DIGITS:
        return f"{value:.5E}"
    return _format_integer(int(value), cell.number_format) if value == int(value) else str(value)


def _format_integer(number: int, number_format: str) -> str:
    """Apply a zero-padding `number_format` such as 00000 or "P"000-000, and ignore any other format."""
    tokens = re.findall(r'"[^"]*"|\\.|.', number_format)
    if "0" not in tokens or any(len(token) == 1 and token not in "0- " for token in tokens):
        return str(number)
    digits = str(number).zfill(tokens.count("0"))
    leading_digit_count = len(digits) - tokens.count("0") + 1
    digit_groups = iter([digits[:leading_digit_count], *digits[leading_digit_count:]])
    return "".join(
        next(digit_groups) if token == "0" else token.strip('"').removeprefix("\\") for token in tokens
    )


def _check_row_limit(line_number: int) -> None:
    if line_number > MAX_ROWS:
        raise PayloadTooLargeError(f"The list has more than {MAX_ROWS:,} lines. Split it.")

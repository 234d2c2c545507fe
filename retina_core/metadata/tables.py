"""The table reader of file lists, patient lists and phenotype files."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import date
from itertools import islice

from retina_core.exceptions import InputError, PayloadTooLargeError
from retina_core.metadata import dates, fields
from retina_core.metadata.columns import parse_date_order
from retina_core.metadata.spreadsheets import DateCell, SheetRow, is_workbook, read_sheets

__all__ = ["MAX_HEADER_SEARCH_ROWS", "SheetTable", "parse_id_cell", "read_tables"]

MAX_HEADER_SEARCH_ROWS = 50
_TOTAL_LABEL_REGEX = r"(grand |sub-? ?)?totals?( [a-z ]+)?:?( \d+)?"
_TOTAL_LABEL_PATTERN = re.compile(_TOTAL_LABEL_REGEX, re.IGNORECASE)
# "Sum" is also a surname, so it denotes a total only in the key column.
_TOTAL_KEY_PATTERN = re.compile(f"{_TOTAL_LABEL_REGEX}|(sum|count):?", re.IGNORECASE)


@dataclass(frozen=True)
class SheetTable:
    """A header row and the non-empty rows below it. `sheet_name` is None for a CSV file."""

    sheet_name: str | None
    header_row: SheetRow
    rows: list[SheetRow]

    def format_location(self, row: SheetRow) -> str:
        """Format the location of `row` for an error message."""
        if self.sheet_name is None:
            return f"Line {row.line_number} of the list"
        return f"Row {row.line_number} of the list's sheet {self.sheet_name!r}"

    def locate_errors(self, row: SheetRow) -> AbstractContextManager[None]:
        """Prefix the message of an `InputError` with the location of `row`."""
        return _ErrorLocator(self, row)

    def iterate_records[Field](
        self,
        indices: dict[Field, int],
        key_field: Field,
        parse_header: Callable[[list[str]], dict[Field, int] | None],
        lenient_fields: Collection[Field] = (),
    ) -> Iterator[tuple[SheetRow, dict[Field, str]]]:
        """Yield each data row with its cells by field, omitting totals and repeated header rows.

        Parameters
        ----------
        indices : dict
            The column index of each field.
        key_field : object
            The field that identifies a record.
        parse_header : callable
            Returns the `indices` of a header row, and None for any other row.
        lenient_fields : collection, optional
            The fields whose cells may have undecodable characters.

        Raises
        ------
        InputError
            If a row is misaligned or not UTF-8, or is a header row with other columns.
        """
        for row in self.rows:
            record = {field: row.get_cell(index) for field, index in indices.items()}
            with self.locate_errors(row):
                if repeated_indices := parse_header(row.cells):
                    if repeated_indices != indices:
                        raise InputError("The row starts a table with other columns. Merge the tables.")
                    continue
                first_cell = next(filter(None, row.cells))
                if _TOTAL_LABEL_PATTERN.fullmatch(first_cell) or _TOTAL_KEY_PATTERN.fullmatch(
                    record[key_field]
                ):
                    continue
                self._validate_row(
                    row, [text for field, text in record.items() if field not in lenient_fields]
                )
            yield row, record

    def create_date_parser[Value: date](
        self, column_index: int, parse: Callable[[str, dates.DateOrder | None], Value]
    ) -> Callable[[str], Value]:
        """Bind `parse` to the order of day and month that a column's header or values determine."""
        header = self.header_row.cells[column_index]
        order = parse_date_order(header) or _infer_date_order(
            [row.get_cell(column_index) for row in self.rows]
        )

        def parse_date_cell(text: str) -> Value:
            if re.fullmatch(r"\d{5}([.,]\d+)?", text):  # The file does not say if the epoch is 1900 or 1904.
                raise InputError(f"{text!r} is a spreadsheet date serial number. Format the column as dates.")
            try:
                return parse(text, order)
            except dates.AmbiguousDateError as error:
                hint = f"Or name the column '{header} (dd/mm/yyyy)' or '{header} (mm/dd/yyyy)'."
                raise InputError(f"{error} {hint}") from None

        return parse_date_cell

    def _validate_row(self, row: SheetRow, used_cells: Collection[str]) -> None:
        if "\N{REPLACEMENT CHARACTER}" in "".join(used_cells):
            raise InputError('A cell is not UTF-8 text. Save the list as "CSV UTF-8" or as xlsx.')
        column_count = len(self.header_row.cells)
        if self.sheet_name is None and any(row.cells[column_count:]):
            raise InputError(
                f"The row has a value beyond its {column_count} column headers, so its cells may be "
                "misaligned. Quote each value that contains the delimiter, or add a column header."
            )


@dataclass(slots=True)
class _ErrorLocator:
    """The result of `SheetTable.locate_errors`. It is entered for each row, and a generator is slower."""

    table: SheetTable
    row: SheetRow

    def __enter__(self) -> None:
        return None

    def __exit__(self, _error_type: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, InputError):
            raise InputError(f"{self.table.format_location(self.row)}: {error}") from None


def read_tables(content: bytes, is_header: Callable[[list[str]], bool]) -> Iterator[SheetTable]:
    """Yield the table of a CSV file, or that of each visible sheet of a workbook.

    Parameters
    ----------
    content : bytes
    is_header : callable
        Predicate on the cells of a row. A sheet is omitted unless one of its first `MAX_HEADER_SEARCH_ROWS`
        rows satisfies it.

    Yields
    ------
    SheetTable

    Raises
    ------
    InputError
        If the file is malformed or exceeds a size limit.
    """
    delimiter_error = None
    for sheet in read_sheets(content):
        try:
            header_row = next(
                (row for row in islice(sheet.rows, MAX_HEADER_SEARCH_ROWS) if is_header(row.cells)), None
            )
        except InputError as error:
            if is_workbook(content) or isinstance(error, PayloadTooLargeError):
                raise
            delimiter_error = error  # The quotation marks may be balanced with another delimiter.
            continue
        if header_row:
            yield SheetTable(sheet.name, header_row, [row for row in sheet.rows if any(row.cells)])
            if not is_workbook(content):  # The remaining sheets are the same text with other delimiters.
                return
    if delimiter_error:
        raise delimiter_error


def parse_id_cell(text: str) -> str:
    """Parse a table cell with `parse_patient_id`, and reject an id that was converted to a date."""
    if isinstance(text, DateCell):
        raise InputError(
            f"The spreadsheet has turned a patient id into the date {text}. {fields.FORMAT_AS_TEXT_HINT}"
        )
    # A leading apostrophe is the spreadsheet prefix that preserves leading zeros.
    return fields.parse_patient_id(text.removeprefix("'") or text)


def _infer_date_order(texts: list[str]) -> dates.DateOrder | None:
    """Return the order of day and month if the dates in `texts` determine exactly one."""
    orders = set(filter(None, map(dates.infer_date_order, set(texts))))
    swappable_dates = [text for text in texts if isinstance(text, DateCell) and int(text[8:10]) <= 12]
    if orders and swappable_dates:
        # Excel converts the dates that are valid in its locale's order, and leaves the others as text.
        raise InputError(
            f"Some of the list's dates are text and others, such as {swappable_dates[0][:10]}, are date "
            "cells, so the spreadsheet may have swapped their day and month. Enter them all as YYYY-MM-DD."
        )
    return orders.pop() if len(orders) == 1 else None

"""File lists: CSV or xlsx tables that give the metadata of each image file."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from retina_core.exceptions import InputError
from retina_core.metadata import dates, fields
from retina_core.metadata.columns import check_id_values, is_file_list_header, parse_header_row
from retina_core.metadata.fields import ImageMetadata
from retina_core.metadata.filenames import normalize_unicode, remove_extension
from retina_core.metadata.orders import parse_order_id, parse_study_uid
from retina_core.metadata.person_names import parse_patient_name
from retina_core.metadata.spreadsheets import DateCell
from retina_core.metadata.tables import SheetTable, parse_id_cell, read_tables

__all__ = ["FileList", "FileListEntry", "FileListMatch", "load_file_list", "read_file_list"]

# Matches the file cell of a row to ignore: a patient without an image, or a separator.
_IGNORED_FILE_CELL_PATTERN = re.compile(r"[\W_]*")
_JOINED_LINE_PATTERN = re.compile(r"[\r\n].*\.(jpe?g|png|tiff?|dcm)\b", re.IGNORECASE)

type PathComponents = tuple[str, ...]


@dataclass(frozen=True)
class FileListEntry:
    """One row of a file list. `source_location` identifies the row in error messages."""

    source_location: str
    name: str
    metadata: ImageMetadata


class FileListMatch(NamedTuple):
    """An entry that matches a file, and the number of leading directories by which their paths differ."""

    entry: FileListEntry
    depth_difference: int


class FileList:
    """Index of file list entries by path, independent of letter case, separator and file extension.

    Parameters
    ----------
    entries : iterable of FileListEntry

    Raises
    ------
    InputError
        If two entries have the same path and different metadata.
    """

    def __init__(self, entries: Iterable[FileListEntry]) -> None:
        self._entry_by_path: dict[PathComponents, FileListEntry] = {}
        self._entries_by_path_suffix: dict[PathComponents, list[FileListEntry]] = defaultdict(list)
        for entry in entries:
            components = _split_path(entry.name)
            _check_entries_agree(self._entry_by_path.setdefault(components, entry), entry)
            for start_index in range(1, len(components)):
                self._entries_by_path_suffix[components[start_index:]].append(entry)

    def __iter__(self) -> Iterator[FileListEntry]:
        return iter(self._entry_by_path.values())

    def resolve_metadata(self, relative_path: str) -> ImageMetadata | None:
        """Return the metadata of one file. `MetadataResolver` also detects an entry that matches several."""
        match = self.find_entry(relative_path)
        return match.entry.metadata if match else None

    def find_entry(self, relative_path: str) -> FileListMatch | None:
        """Find the entry whose path equals `relative_path`, else ends with it, else is its longest suffix."""
        path_variants = [_split_path(relative_path), _split_path(remove_extension(relative_path))]
        for components in path_variants:
            if entry := self._entry_by_path.get(components):
                return FileListMatch(entry, 0)
        for components in path_variants:
            if entries := self._entries_by_path_suffix.get(components):
                for entry in entries:
                    _check_entries_agree(entries[0], entry)
                return FileListMatch(entries[0], len(_split_path(entries[0].name)) - len(components))
        for start_index in range(1, len(path_variants[0])):
            for components in path_variants:
                if entry := self._entry_by_path.get(components[start_index:]):
                    return FileListMatch(entry, start_index)
        return None


def load_file_list(path: Path, id_column: str | None = None) -> FileList:
    """Read the file list at `path`.

    Parameters
    ----------
    path : Path
    id_column : str, optional
        See `read_file_list`.

    Returns
    -------
    FileList

    Raises
    ------
    InputError
        If the file cannot be read, or `read_file_list` rejects it.
    """
    try:
        return read_file_list(path.read_bytes(), id_column)
    except OSError as error:
        raise InputError(f"The list {path} cannot be read: {error.strerror}.") from error


def read_file_list(content: bytes, id_column: str | None = None) -> FileList:
    """Parse a file list.

    Parameters
    ----------
    content : bytes
        A CSV file, or an xlsx workbook, of which every visible sheet with a header row is read.
    id_column : str, optional
        The header of the column of patient ids. It is required if several columns could hold them.

    Returns
    -------
    FileList

    Raises
    ------
    InputError
        If there is no header row, or a row is invalid or ambiguous. The message names the row.
    """
    tables = list(read_tables(content, partial(is_file_list_header, id_column=id_column)))
    if not tables:
        raise InputError(
            "The list has no header row. Above the first file, name one column 'file' and the others "
            "'patient_id', 'eye' and 'date'."
        )
    return FileList(entry for table in tables for entry in _parse_table(table, id_column))


def _parse_table(table: SheetTable, id_column: str | None) -> Iterator[FileListEntry]:
    def parse_repeated_header(cells: list[str]) -> dict[str, int] | None:
        return parse_header_row(cells, id_column) if is_file_list_header(cells, id_column) else None

    with table.locate_errors(table.header_row):
        indices = parse_header_row(table.header_row.cells, id_column)
        if "patient_id" in indices and not id_column:
            id_cells = (
                row.get_cell(indices["patient_id"]) for row in table.rows if row.get_cell(indices["file"])
            )
            check_id_values(table.header_row.cells, indices, list(filter(None, id_cells)))
    parsers: dict[str, Callable[[str], Any]] = {
        "patient_id": parse_id_cell,
        "eye": fields.parse_eye,
        "modality": fields.parse_modality,
        "microns_per_pixel": fields.parse_scale,
        "patient_name": parse_patient_name,
        "order_id": _parse_order_cell,
        "study_uid": parse_study_uid,
    }
    if "captured_at" in indices:
        parsers["captured_at"] = table.create_date_parser(indices["captured_at"], dates.parse_date)
    # A name only confirms the id, so a list in a legacy encoding is accepted without its undecodable names.
    for row, record in table.iterate_records(indices, "file", parse_repeated_header, {"patient_name"}):
        name = record.pop("file").strip('"')  # Windows quotes a copied path.
        with table.locate_errors(row):
            if table.sheet_name is None and any(map(_JOINED_LINE_PATTERN.search, row.cells)):
                raise InputError(
                    "An unclosed quotation mark joins the following lines to a cell. Close or remove it."
                )
            if _IGNORED_FILE_CELL_PATTERN.fullmatch(name):
                continue
            values = {
                field: parsers[field](text) for field, text in record.items() if not fields.is_blank(text)
            }
        yield FileListEntry(table.format_location(row), name, ImageMetadata(**values))


def _parse_order_cell(text: str) -> str:
    if isinstance(text, DateCell):
        raise InputError(
            f"The spreadsheet has turned an order id into the date {text}. {fields.FORMAT_AS_TEXT_HINT}"
        )
    return parse_order_id(text.removeprefix("'"))


def _split_path(path: str) -> PathComponents:
    components = re.split(r"[/\\]", normalize_unicode(path).casefold())
    return tuple(component for component in components if component not in ("", "."))


def _check_entries_agree(first_entry: FileListEntry, second_entry: FileListEntry) -> None:
    if first_entry.metadata != second_entry.metadata:
        second_location = second_entry.source_location[0].lower() + second_entry.source_location[1:]
        raise InputError(
            f"{first_entry.source_location} and {second_location} have conflicting values for one file. "
            "Remove one, or give each file with its directory."
        )

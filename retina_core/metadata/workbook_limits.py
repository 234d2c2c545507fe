"""Size limits of an xlsx workbook, enforced before openpyxl parses it.

openpyxl builds a tree of each row and of each part other than a sheet, at about 200 bytes per XML element.
An empty cell compresses to a fraction of a byte, so the file size does not bound the memory or the time.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import NoReturn
from xml.parsers import expat

from retina_core.exceptions import PayloadTooLargeError

__all__ = ["prepare_workbook"]

MAX_UNCOMPRESSED_BYTES = 100 * 1024**2
MAX_ELEMENTS = 4_000_000  # A cell has two to four elements.
MAX_RETAINED_ELEMENTS = 200_000
# An empty cell is as slow to parse as any other, so further elements must hold values.
MAX_EMPTY_ELEMENTS = 300_000
_MAX_ELEMENTS_PER_VALUE = 6
_CHUNK_BYTES = 1024**2
# The rows of a sheet and the shared strings are parsed one at a time.
_STREAMED_ELEMENTS = {("sheetData", "row"), ("sst", "si")}
_UNPARSED_PART_PREFIXES = ("xl/calcChain", "xl/pivotCache/", "xl/media/")
_UNADDRESSED_ELEMENT_PATTERN = re.compile(rb'<(?:c|row)(?! r=")[\s/>].{3}', re.DOTALL)
_CHUNK_OVERLAP_BYTES = 8  # The length of the longest match of that pattern.
_EMPTY_CELLS_PATTERN = re.compile(rb"<c [^<>]*+(?<=/)>(?:<c [^<>]*+(?<=/)>)*+")
_EMPTY_ROW_PATTERN = re.compile(rb"<row [^<>]*+(?:(?<=/)>|></row>)")


def prepare_workbook(content: bytes) -> bytes:
    """Return a workbook with the values of `content` that is within the limits.

    Parameters
    ----------
    content : bytes
        An xlsx file.

    Returns
    -------
    bytes
        `content`, or for a large workbook a copy without the cells and rows that have only a format.

    Raises
    ------
    PayloadTooLargeError
        If parsing the workbook would exceed a limit.
    """
    archive = zipfile.ZipFile(io.BytesIO(content))
    if sum(part.file_size for part in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
        _raise_limit_error(f"{MAX_UNCOMPRESSED_BYTES // 1024**2} MiB uncompressed")
    if _count_elements(archive)[0] <= MAX_RETAINED_ELEMENTS:
        return content
    content = _remove_empty_cells(archive)
    archive = zipfile.ZipFile(io.BytesIO(content))
    element_count, value_count = _count_elements(archive)
    if element_count > MAX_EMPTY_ELEMENTS + _MAX_ELEMENTS_PER_VALUE * value_count:
        _raise_limit_error(f"{MAX_EMPTY_ELEMENTS:,} XML elements without a value")
    _check_retained_elements(archive)
    return content


def _list_parsed_parts(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [part for part in archive.infolist() if not part.filename.startswith(_UNPARSED_PART_PREFIXES)]


def _count_elements(archive: zipfile.ZipFile) -> tuple[int, int]:
    """Return the approximate numbers of XML elements and of values, and enforce `MAX_ELEMENTS`."""
    element_count = value_count = 0
    for part in _list_parsed_parts(archive):  # Counting bytes is a hundred times faster than parsing them.
        for chunk in _iterate_chunks(archive, part):
            element_count += chunk.count(b"<") - chunk.count(b"</")
            value_count += sum(map(chunk.count, (b"/v>", b":v>", b"/t>", b":t>")))
            if element_count > MAX_ELEMENTS:
                _raise_limit_error(f"{MAX_ELEMENTS:,} XML elements, including those of empty cells")
    return element_count, value_count


def _remove_empty_cells(archive: zipfile.ZipFile) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as output_archive:
        for part in archive.infolist():
            is_compactable = part.filename.startswith("xl/worksheets/") and _is_fully_addressed(archive, part)
            with output_archive.open(part.filename, "w") as output_file:
                for chunk in _iterate_chunks(archive, part):
                    if is_compactable:  # An element that spans two chunks matches no pattern, and remains.
                        chunk = _EMPTY_ROW_PATTERN.sub(b"", _EMPTY_CELLS_PATTERN.sub(b"", chunk))
                    output_file.write(chunk)
    return buffer.getvalue()


def _is_fully_addressed(archive: zipfile.ZipFile, part: zipfile.ZipInfo) -> bool:
    """Return whether each row and cell has an address. Otherwise its predecessor determines its position."""
    overlap = b""
    for chunk in _iterate_chunks(archive, part):
        if _UNADDRESSED_ELEMENT_PATTERN.search(overlap + chunk):
            return False
        overlap = chunk[-_CHUNK_OVERLAP_BYTES:]
    return True


def _check_retained_elements(archive: zipfile.ZipFile) -> None:
    """Limit the number of elements that openpyxl would hold in memory at one time."""
    retained_count = 0
    open_elements: list[tuple[str, int]] = []  # The local name, and `retained_count` at the start tag.

    def handle_start_tag(name: str, _attributes: object) -> None:
        nonlocal retained_count
        open_elements.append((name.rpartition(":")[2], retained_count))
        retained_count += 1
        if retained_count > MAX_RETAINED_ELEMENTS:
            _raise_limit_error(f"{MAX_RETAINED_ELEMENTS:,} XML elements in one row or outside the rows")

    def handle_end_tag(_name: str) -> None:
        nonlocal retained_count
        local_name, initial_count = open_elements.pop()
        if open_elements and (open_elements[-1][0], local_name) in _STREAMED_ELEMENTS:
            retained_count = initial_count

    for part in _list_parsed_parts(archive):
        parser = expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = handle_start_tag, handle_end_tag
        with suppress(expat.ExpatError):  # A binary part, or a corrupt one, which openpyxl reports.
            for chunk in _iterate_chunks(archive, part):
                parser.Parse(chunk)


def _iterate_chunks(archive: zipfile.ZipFile, part: zipfile.ZipInfo) -> Iterator[bytes]:
    with archive.open(part) as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def _raise_limit_error(limit: str) -> NoReturn:
    raise PayloadTooLargeError(
        f"The workbook is too large for a list: the limit is {limit}. "
        'Copy the list into a new workbook, or save it as "CSV UTF-8".'
    )

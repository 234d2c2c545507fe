"""Streaming responses for stored files and CSV tables, and content negotiation."""

import codecs
import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from fastapi import Request
from fastapi.responses import StreamingResponse

from retina_api.negotiation import prefers_to_json
from retina_core.table import escape_csv_formula
from retina_screening.storage.base import StoredFile

type RowBatch = Iterable[Mapping[str, object]]


class StoredFileResponse(StreamingResponse):
    """A stored file. With `download_name`, browsers save it instead of displaying it."""

    media_type = "application/octet-stream"

    def __init__(self, file: StoredFile, download_name: str | None = None) -> None:
        chunks, byte_count = file.open_chunks()
        headers = _build_attachment_headers(download_name) if download_name else {}
        super().__init__(chunks, headers={"Content-Length": str(byte_count), **headers})


class JpegResponse(StoredFileResponse):
    """A stored JPEG file."""

    media_type = "image/jpeg"


class PngResponse(StoredFileResponse):
    """A stored PNG file."""

    media_type = "image/png"


class CsvResponse(StreamingResponse):
    """A CSV download that is encoded one batch of rows at a time, with spreadsheet formulas escaped.

    Excel reads a file as UTF-8 only with `byte_order_mark`, which a script would see in the first header.
    """

    media_type = "text/csv"

    def __init__(
        self,
        download_name: str,
        columns: Sequence[str],
        batches: Iterable[RowBatch],
        *,
        byte_order_mark: bool = False,
    ) -> None:
        chunks = chain([codecs.BOM_UTF8] if byte_order_mark else [], _encode_csv(columns, batches))
        super().__init__(chunks, headers=_build_attachment_headers(download_name))


def accepts_html(request: Request) -> bool:
    """Return whether the Accept header ranks HTML above JSON."""
    return prefers_to_json(request, "text/html")


def accepts_csv(request: Request) -> bool:
    """Return whether the Accept header ranks CSV above JSON."""
    return prefers_to_json(request, CsvResponse.media_type)


def _build_attachment_headers(download_name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{download_name}"'}


def _encode_csv(columns: Sequence[str], batches: Iterable[RowBatch]) -> Iterator[bytes]:
    header_row = {column: column for column in columns}
    for rows in chain([[header_row]], batches):
        buffer = io.StringIO()
        csv.DictWriter(buffer, columns).writerows(
            {column: escape_csv_formula(value) for column, value in row.items()} for row in rows
        )
        yield buffer.getvalue().encode()

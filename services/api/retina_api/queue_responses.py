"""The response of the visit list and the worklist: one page as JSON, or every page as CSV."""

from collections.abc import Callable

from fastapi import Request

from retina_api.read_audit import set_audit_action
from retina_api.responses import CsvResponse, accepts_csv
from retina_api.schemas.common import Page, build_page
from retina_api.schemas.visits import QueueQuery, VisitSummary
from retina_api.schemas.worklist import WorklistEntryResponse
from retina_screening.db.pagination import PageRequest, ResultPage, iterate_pages


def build_queue_response[Record, Item: (VisitSummary, WorklistEntryResponse)](
    request: Request,
    query: QueueQuery,
    fetch_page: Callable[[PageRequest], ResultPage[Record]],
    convert_record: Callable[[Record], Item],
    *,
    schema: type[Item],
    download_name: str,
) -> Page[Item] | CsvResponse:
    """Return the page that `query` selects, or audit and stream an export with the columns of `schema`."""
    if query.format != "csv" and not accepts_csv(request):
        return build_page(fetch_page(query.to_page_request()), convert_record)
    set_audit_action(request, "list.exported")
    row_batches = (
        [convert_record(record).to_csv_row() for record in page] for page in iterate_pages(fetch_page)
    )
    return CsvResponse(download_name, list(schema.model_fields), row_batches)

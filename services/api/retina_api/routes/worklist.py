"""The route of the worklist, as JSON or CSV."""

from functools import partial
from typing import Annotated

from fastapi import Query, Request, Response

from retina_api.auth import create_authenticated_router, require_roles
from retina_api.dependencies import ContextDep, CurrentApiKey
from retina_api.queue_responses import build_queue_response
from retina_api.responses import CsvResponse
from retina_api.schemas.common import Page
from retina_api.schemas.worklist import WorklistEntryResponse, WorklistQuery
from retina_screening.enums import READER_ROLES
from retina_screening.services import worklist

router = create_authenticated_router("Patients")


@router.get(
    "/patients",
    response_model=Page[WorklistEntryResponse],
    responses={200: {"content": {CsvResponse.media_type: {}}}},
    openapi_extra=require_roles(READER_ROLES),
)
def list_patients(
    query: Annotated[WorklistQuery, Query()], request: Request, context: ContextDep, api_key: CurrentApiKey
) -> Page[WorklistEntryResponse] | Response:
    """Return one page of the worklist as JSON, or stream all of it as CSV."""
    fetch_page = partial(
        worklist.list_entries, context.database, api_key.clinic_id, query.to_filter(), viewer=api_key
    )
    convert_entry = partial(WorklistEntryResponse.from_entry, api_key=api_key)
    return build_queue_response(
        request, query, fetch_page, convert_entry, schema=WorklistEntryResponse, download_name="worklist.csv"
    )

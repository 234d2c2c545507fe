"""Routes for batch uploads."""

from typing import Annotated
from uuid import UUID

from fastapi import File, Request

from retina_api.auth import create_authenticated_router, require_roles
from retina_api.batch_ingestion import create_ingest_route, ingest_form
from retina_api.dependencies import ContextDep, CurrentApiKey
from retina_api.schemas.batches import BatchForm, BatchResponse
from retina_screening.enums import ALL_ROLES
from retina_screening.services import batches

router = create_authenticated_router("Batches")


@create_ingest_route(router, "/batches")
def upload_batch(form: Annotated[BatchForm, File()], request: Request) -> BatchResponse:
    """Ingest several files or zip archives, and return the status of each file."""
    return ingest_form(request, form)


@router.get("/batches/{batch_id}", openapi_extra=require_roles(ALL_ROLES))
def get_batch(batch_id: UUID, context: ContextDep, api_key: CurrentApiKey) -> BatchResponse:
    """Return the files of a batch and the progress of their analyses."""
    return BatchResponse.from_progress(batches.get_batch_progress(context.database, api_key, batch_id))

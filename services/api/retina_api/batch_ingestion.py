"""The route options and the handler that `POST /v1/batches` and the upload page have in common."""

from collections.abc import Callable

from fastapi import APIRouter, Request
from fastapi.types import DecoratedCallable

from retina_api.auth import require_roles
from retina_api.dependencies import NotifyWorkersDep, UniqueFormFieldsDep, get_context
from retina_api.schemas.batches import BatchForm, BatchResponse
from retina_screening import limits
from retina_screening.enums import UPLOADER_ROLES
from retina_screening.services import batches


def create_ingest_route(router: APIRouter, path: str) -> Callable[[DecoratedCallable], DecoratedCallable]:
    """Return the decorator of a route that ingests a `BatchForm`, with its roles and size limits."""
    return router.post(
        path,
        status_code=202,
        dependencies=[UniqueFormFieldsDep, NotifyWorkersDep],
        form_limits={"max_files": limits.MAX_BATCH_PARTS},
        openapi_extra=require_roles(UPLOADER_ROLES, limits.MAX_BATCH_BYTES),
    )


def ingest_form(request: Request, form: BatchForm) -> BatchResponse:
    """Ingest the files of `form` with the API key of `request`."""
    progress = batches.ingest_batch(
        get_context(request),
        request.state.api_key,
        form.list_parts(),
        form.to_options(),
        request.app.state.notify_workers,
    )
    return BatchResponse.from_progress(progress)

"""Routes to upload, list, read, correct, reanalyse and erase images."""

import itertools
import time
from typing import Annotated
from uuid import UUID

import anyio
from fastapi import File, Query, Request
from fastapi.concurrency import run_in_threadpool

from retina_api.auth import create_authenticated_router, require_roles
from retina_api.dependencies import (
    ContextDep,
    CurrentApiKey,
    NotifyWorkersDep,
    PaginationDep,
    UniqueFormFieldsDep,
)
from retina_api.long_polling import CompletionMonitor
from retina_api.schemas.common import Page, build_page
from retina_api.schemas.images import (
    AnalysisResponse,
    ImageCorrection,
    ImageDetail,
    ImageProgress,
    ImageStatus,
    ImageSummary,
    UploadForm,
    UploadResponse,
)
from retina_api.schemas.lookup import ImageLookupItem, ImageLookupRequest, ImageLookupResponse
from retina_api.schemas.visits import VisitStatus
from retina_core.io.limits import MAX_FILE_BYTES
from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, Image
from retina_screening.enums import ADMIN_ROLES, ALL_ROLES, GRADER_ROLES, READER_ROLES, UPLOADER_ROLES
from retina_screening.services import analyses, erasure, images, ingestion, visits
from retina_screening.services.copies import list_other_patient_ids
from retina_screening.services.visit_findings import get_capture_status

MAX_WAIT_SECONDS = 300

IfHeldQuery = Annotated[
    bool, Query(description="Change nothing, and answer 409 `not_held`, if the image is no longer held.")
]

router = create_authenticated_router("Images")


@router.post(
    "/images",
    status_code=202,
    dependencies=[UniqueFormFieldsDep, NotifyWorkersDep],
    form_limits={"max_files": 1},
    openapi_extra=require_roles(UPLOADER_ROLES, MAX_FILE_BYTES),
)
def upload_image(
    form: Annotated[UploadForm, File()], context: ContextDep, api_key: CurrentApiKey
) -> UploadResponse:
    """Store one file durably and queue its analysis. The request is idempotent."""
    result = ingestion.ingest_upload(
        context,
        api_key,
        form.file.filename or "",
        form.file.file,
        form.to_metadata(),
        is_correction=form.correction,
        site_name=form.site,
    )
    return UploadResponse.from_ingest_result(result)


@router.post("/images/lookup", openapi_extra=require_roles(ALL_ROLES))
def look_up_images(
    body: ImageLookupRequest, context: ContextDep, api_key: CurrentApiKey
) -> ImageLookupResponse:
    """Return which of the images exist, so that a client can upload again what a restore has lost."""
    held_by_id = ingestion.look_up_images(context.database, api_key, body.ids)
    return ImageLookupResponse(
        items=[ImageLookupItem(id=image_id, held=is_held) for image_id, is_held in held_by_id.items()]
    )


@router.get("/images", openapi_extra=require_roles(READER_ROLES))
def list_images(
    context: ContextDep,
    api_key: CurrentApiKey,
    page_request: PaginationDep,
    held: Annotated[
        bool | None, Query(description="True selects held images, and false assigned ones.")
    ] = None,
) -> Page[ImageSummary]:
    """List the clinic's images, newest first."""
    page = images.list_images(context.database, api_key, page_request, held)
    return build_page(
        page, lambda image: ImageSummary.from_image(image, list_other_patient_ids(context.database, image))
    )


@router.get("/images/{image_id}", openapi_extra=require_roles(ALL_ROLES))
async def get_image(
    image_id: UUID,
    request: Request,
    context: ContextDep,
    api_key: CurrentApiKey,
    wait: Annotated[
        float, Query(ge=0, description=f"Seconds to wait for the result; at most {MAX_WAIT_SECONDS}.")
    ] = 0,
) -> ImageDetail | ImageProgress:
    """Return an image, long-polling for up to `wait` seconds until its analysis has finished."""
    deadline = time.monotonic() + min(wait, MAX_WAIT_SECONDS)
    monitor: CompletionMonitor = request.app.state.completion_monitor
    for poll_index in itertools.count():  # no thread or connection is held between polls
        with monitor.subscribe(image_id) as completion:
            image, result = await run_in_threadpool(images.get_image, context.database, api_key, image_id)
            remaining_seconds = deadline - time.monotonic()
            if image.latest_analysis.is_finished or remaining_seconds <= 0 or await request.is_disconnected():
                break
            with anyio.move_on_after(min(monitor.get_poll_interval(poll_index), remaining_seconds)):
                await completion.wait()
    visit_status = await run_in_threadpool(_get_visit_status, context.database, api_key, image)
    if api_key.role in READER_ROLES:
        other_patient_ids = await run_in_threadpool(list_other_patient_ids, context.database, image)
        return ImageDetail.from_result(image, result, visit_status, other_patient_ids)
    return ImageProgress(**dict(ImageStatus.from_image(image)), visit_status=visit_status)


@router.patch(
    "/images/{image_id}", dependencies=[NotifyWorkersDep], openapi_extra=require_roles(GRADER_ROLES)
)
def correct_image(
    image_id: UUID,
    body: ImageCorrection,
    context: ContextDep,
    api_key: CurrentApiKey,
    if_held: IfHeldQuery = False,
) -> ImageDetail:
    """Change an image's patient, eye, capture time, order, modality or scale."""
    image, result = images.correct_image(
        context.database, api_key, image_id, body.to_correction(), body.move_copies, if_held=if_held
    )
    visit_status = _get_visit_status(context.database, api_key, image)
    return ImageDetail.from_result(
        image, result, visit_status, list_other_patient_ids(context.database, image)
    )


@router.delete("/images/{image_id}", status_code=204, openapi_extra=require_roles(ADMIN_ROLES))
def erase_image(
    image_id: UUID, context: ContextDep, api_key: CurrentApiKey, if_held: IfHeldQuery = False
) -> None:
    """Erase an image with its files and results. This is irreversible."""
    erasure.erase_image(context, api_key, image_id, if_held=if_held)


@router.post(
    "/images/{image_id}/analyses",
    status_code=202,
    dependencies=[NotifyWorkersDep],
    openapi_extra=require_roles(GRADER_ROLES),
)
def create_analysis(image_id: UUID, context: ContextDep, api_key: CurrentApiKey) -> ImageStatus:
    """Queue a new analysis of the image with the current models."""
    return ImageStatus.from_image(analyses.queue_reanalysis(context.database, api_key, image_id))


@router.get("/images/{image_id}/analyses", openapi_extra=require_roles(READER_ROLES))
def list_analyses(image_id: UUID, context: ContextDep, api_key: CurrentApiKey) -> list[AnalysisResponse]:
    """List the analyses of an image, newest first."""
    image_analyses = analyses.list_analyses(context.database, api_key, image_id)
    return [AnalysisResponse.from_analysis(analysis) for analysis in image_analyses]


def _get_visit_status(database: Database, api_key: ApiKey, image: Image) -> VisitStatus:
    """Return the status of the visit of `image`. A held image has no visit, and is waiting."""
    visit = visits.find_image_visit(database, image)
    status = get_capture_status(database, api_key, visit) if visit else None
    if status is None or status.state == "waiting":
        return VisitStatus(state="waiting", left=None, right=None)
    advice = status.retake_advice
    return VisitStatus(state=status.state, left=advice.get("left"), right=advice.get("right"))

"""The upload page and the page of held images, and the requests that their scripts send."""

from dataclasses import replace
from typing import Annotated
from uuid import UUID

from fastapi import File, Request, UploadFile
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from retina_api.auth import create_page_router, require_roles
from retina_api.batch_ingestion import create_ingest_route, ingest_form
from retina_api.dependencies import (
    ContextDep,
    CurrentApiKey,
    PaginationDep,
    UniqueFormFieldsDep,
)
from retina_api.responses import JpegResponse
from retina_api.schemas.batches import BatchForm, BatchResponse
from retina_api.schemas.common import PatientIdField
from retina_api.schemas.images import ImageSummary
from retina_api.web.formatting import format_date
from retina_api.web.templating import render_page
from retina_core.exceptions import InputError
from retina_core.options import Eye
from retina_screening import limits
from retina_screening.enums import GRADER_ROLES, READER_ROLES, UPLOADER_ROLES, BatchFileStatus
from retina_screening.services import batch_preview, batches, held_images, images, recent_uploads, sites
from retina_screening.services.copies import list_other_patient_ids
from retina_screening.services.patient_matching import format_hold_reason

_FILE_NAMES = TypeAdapter[list[str]](Annotated[list[str], Field(max_length=limits.MAX_BATCH_FILES)])

router = create_page_router()


class UploadPageForm(BatchForm):
    """One chunk of the files that were dropped on the upload page."""

    manifest: UploadFile = Field(description="A JSON array with the names of the files of all chunks.")

    def to_options(self) -> batches.BatchOptions:
        """Add the names in `manifest`. A file without a date gets today's, which the preview shows."""
        try:
            sibling_names = _FILE_NAMES.validate_json(self.manifest.file.read(limits.MAX_LIST_BYTES))
        except ValidationError:
            raise InputError(f"manifest must list at most {limits.MAX_BATCH_FILES:,} file names.") from None
        return replace(super().to_options(), sibling_names=sibling_names, default_to_upload_date=True)


class PreviewRow(BaseModel):
    """The expected status and metadata of one file."""

    name: str
    verdict: BatchFileStatus
    reason: str | None
    patient_ids: list[str] = []
    patient_name: str | None = None
    order_id: str | None = None
    eye: Eye | None = None
    date: str | None = None
    is_default_date: bool = False

    @classmethod
    def from_preview(cls, file: batch_preview.FilePreview) -> PreviewRow:
        """Build the row of `file`."""
        row = cls(name=file.name, verdict=file.status, reason=file.reason)
        if image := file.image:
            row.patient_ids, row.patient_name = image.candidate_patient_ids, image.stated_patient_name
            row.order_id, row.eye = image.order.order_id, image.eye
            row.date = format_date(image.captured_at) if image.captured_at else None
            row.is_default_date = image.captured_at_source == "upload"
        return row


class PreviewResponse(BaseModel):
    """The preview of one chunk."""

    files: list[PreviewRow]
    unmatched_lines: list[str]


class AssignmentCheckRequest(BaseModel):
    """The patient id that a grader has typed for a held image."""

    patient_id: PatientIdField


class AssignmentCheckResponse(BaseModel):
    """A description of the patient's record, or None for a new patient, and the warnings to confirm."""

    patient: str | None
    warnings: list[str]


@router.get("/upload", openapi_extra=require_roles(UPLOADER_ROLES))
def get_upload_page(request: Request, context: ContextDep, api_key: CurrentApiKey) -> HTMLResponse:
    """Render the upload form."""
    active_sites = [site for site in sites.list_sites(context.database, api_key) if site.is_active]
    return render_page(
        request,
        "upload.html",
        sites=active_sites,
        max_files=limits.MAX_BATCH_FILES,
        max_visit_files=batches.MAX_SMALL_BATCH_FILES,
    )


@router.get("/upload/cards", openapi_extra=require_roles(UPLOADER_ROLES))
def get_visit_cards(request: Request, context: ContextDep, api_key: CurrentApiKey) -> HTMLResponse:
    """Render the cards of the key's recent uploads, as a fragment of the upload page."""
    return render_page(
        request,
        "visit_cards.html",
        format_hold_reason=format_hold_reason,
        groups=recent_uploads.list_upload_groups(context.database, api_key, is_bulk=False),
        bulk_groups=recent_uploads.list_upload_groups(context.database, api_key, is_bulk=True),
    )


@router.get(
    "/upload/thumbnails/{image_id}",
    status_code=200,
    response_class=JpegResponse,
    openapi_extra=require_roles(UPLOADER_ROLES),
)
def get_upload_thumbnail(image_id: UUID, context: ContextDep, api_key: CurrentApiKey) -> JpegResponse:
    """Return the unannotated preview of an image that the key uploaded recently."""
    return JpegResponse(recent_uploads.get_thumbnail(context, api_key, image_id))


@router.post(
    "/upload/preview",
    dependencies=[UniqueFormFieldsDep],
    form_limits={"max_files": limits.MAX_BATCH_PARTS},
    openapi_extra=require_roles(UPLOADER_ROLES, limits.MAX_BATCH_BYTES),
)
def preview_upload_chunk(
    form: Annotated[UploadPageForm, File()], context: ContextDep, api_key: CurrentApiKey
) -> PreviewResponse:
    """Return what `ingest_upload_chunk` would do with each file."""
    preview = batch_preview.preview_batch(context, api_key, form.list_parts(), form.to_options())
    return PreviewResponse(
        files=list(map(PreviewRow.from_preview, preview.files)), unmatched_lines=preview.unmatched_lines
    )


@create_ingest_route(router, "/upload/files")
def ingest_upload_chunk(form: Annotated[UploadPageForm, File()], request: Request) -> BatchResponse:
    """Ingest one chunk as a batch."""
    return ingest_form(request, form)


@router.get("/held", openapi_extra=require_roles(READER_ROLES))
def get_held_page(
    request: Request, context: ContextDep, api_key: CurrentApiKey, page_request: PaginationDep
) -> HTMLResponse:
    """Render one page of the held images."""
    page = images.list_images(context.database, api_key, page_request, held=True)
    summaries = [
        ImageSummary.from_image(image, list_other_patient_ids(context.database, image))
        for image in page.items
    ]
    given_names = {image.id: image.given_patient_name for image in page.items}
    return render_page(
        request, "held.html", images=summaries, given_names=given_names, cursor=page.next_cursor
    )


@router.post("/held/{image_id}/check", openapi_extra=require_roles(GRADER_ROLES))
def check_assignment(
    image_id: UUID, body: AssignmentCheckRequest, context: ContextDep, api_key: CurrentApiKey
) -> AssignmentCheckResponse:
    """Return the signs that a held image is not this patient's. POST keeps the id out of proxy logs."""
    check = held_images.check_assignment(context.database, api_key, image_id, body.patient_id)
    description = None
    if patient := check.patient:
        birth_date = f"born {format_date(patient.birth_date)}" if patient.birth_date else None
        description = " · ".join(filter(None, (patient.identifier, patient.name, birth_date, patient.sex)))
    return AssignmentCheckResponse(patient=description, warnings=check.warnings)

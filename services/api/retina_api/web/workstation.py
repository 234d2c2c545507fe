"""The grader's workstation: its page, and the requests that its script makes."""

from dataclasses import dataclass
from typing import Annotated
from uuid import UUID

from fastapi import Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from retina_api.auth import create_page_router, require_roles
from retina_api.dependencies import ContextDep, CurrentApiKey
from retina_api.read_audit import set_audit_action
from retina_api.responses import JpegResponse, PngResponse, StoredFileResponse
from retina_api.schemas.reports import Report
from retina_api.schemas.reviews import ReviewRequest
from retina_api.web.formatting import format_decision
from retina_api.web.templating import VIEWER_LIBRARY, WORKSTATION_ASSETS, render_page
from retina_api.web.viewer_sources import list_visit_sources
from retina_core.exceptions import NotFoundError
from retina_screening.enums import GRADER_ROLES, READER_ROLES
from retina_screening.services import history, images, reservations, reviews, visits

router = create_page_router()


@dataclass(frozen=True)
class OutcomePreview:
    """The outcome that the entered grades would give, as the page shows it."""

    headline: str
    css_class: str
    reasons: list[str]
    requires_note: bool


@router.get("/grading/next", openapi_extra=require_roles(GRADER_ROLES))
def redirect_to_next_visit(
    context: ContextDep,
    api_key: CurrentApiKey,
    skipped_ids: Annotated[list[str] | None, Query(alias="skip")] = None,
) -> RedirectResponse:
    """Reserve the next visit of the queue and redirect to it, or to the queue if there is none."""
    visit_id = reservations.reserve_next_visit(context.database, api_key, skipped_ids or ())
    return RedirectResponse(f"/grading/{visit_id}" if visit_id else "/grading", 303)


@router.get("/grading/openseadragon.js", openapi_extra=require_roles(READER_ROLES))
def get_viewer_library() -> Response:
    """Return OpenSeadragon. It is not inlined, because the page is fetched again for each visit."""
    return Response(VIEWER_LIBRARY, media_type="text/javascript")


@router.get("/grading/images/{image_id}", openapi_extra=require_roles(READER_ROLES))
def redirect_to_image_visit(image_id: UUID, context: ContextDep, api_key: CurrentApiKey) -> RedirectResponse:
    """Redirect to the visit that now has the image, or to the held images."""
    image, _ = images.get_image(context.database, api_key, image_id)
    visit = visits.find_image_visit(context.database, image)
    return RedirectResponse(f"/grading/{visit.id}" if visit else "/held", 303)


@router.get("/grading/images/{image_id}/{name}", openapi_extra=require_roles(READER_ROLES))
def get_display_artifact(image_id: UUID, name: str, context: ContextDep, api_key: CurrentApiKey) -> Response:
    """Return the artifact `name`, from an earlier analysis while a correction is being analysed."""
    image, _ = images.get_image(context.database, api_key, image_id)
    if (file := context.files.list_display_artifacts(image).get(name)) is None:
        raise NotFoundError("The image has no such artifact.")
    response_classes = {"jpg": JpegResponse, "png": PngResponse}
    return response_classes.get(name.rpartition(".")[2], StoredFileResponse)(file)


@router.get("/grading/{visit_id}", openapi_extra=require_roles(READER_ROLES))
def get_workstation_page(
    visit_id: str, request: Request, context: ContextDep, api_key: CurrentApiKey
) -> HTMLResponse:
    """Render a visit in the viewer, with the patient's previous visit that has images."""
    stored_visit = visits.get_visit(context.database, api_key, visit_id).visit
    set_audit_action(request, "patient.read", stored_visit.patient_id)
    entry, details = visits.get_patient_visits(context.database, api_key, stored_visit.patient.identifier)
    report = Report.from_visits(entry, details, api_key)
    visit_ids = [visit.id for visit in report.visits]
    if stored_visit.id not in visit_ids:  # it was deleted between the two queries
        raise visits.VisitNotFoundError
    visit_index = visit_ids.index(stored_visit.id)
    previous_indices = [index for index in range(visit_index + 1, len(details)) if details[index].images]
    _, events = history.get_visit_history(context.database, api_key, stored_visit.id)
    return render_page(
        request,
        "workstation/page.html",
        assets=WORKSTATION_ASSETS,
        report=report,
        visit=report.visits[visit_index],
        previous_visit=report.visits[previous_indices[0]] if previous_indices else None,
        events=events,
        sources=list_visit_sources(
            context.files,
            details[visit_index].images,
            details[previous_indices[0]].images if previous_indices else [],
        ),
    )


@router.post("/grading/{visit_id}/preview", openapi_extra=require_roles(GRADER_ROLES))
def preview_outcome(
    visit_id: str, body: ReviewRequest, context: ContextDep, api_key: CurrentApiKey
) -> OutcomePreview:
    """Return the outcome that the grades in `body` would give. Nothing is stored."""
    preview = reviews.preview_review(
        context.database, api_key, visit_id, body.to_input().gradings, body.version
    )
    decision = preview.decision
    headline = format_decision(decision.outcome, decision.urgent)
    return OutcomePreview(
        headline,
        "urgent" if decision.urgent else decision.outcome,
        [reason for reason in decision.reasons if reason != f"{headline}."],
        preview.requires_note,
    )


@router.put("/grading/{visit_id}/reservation", openapi_extra=require_roles(GRADER_ROLES))
def reserve_visit(visit_id: str, context: ContextDep, api_key: CurrentApiKey) -> dict[str, str | None]:
    """Acquire or renew the reservation of a visit, or name the grader who has it."""
    return {"other_grader": reservations.reserve_visit(context.database, api_key, visit_id)}


@router.delete("/grading/{visit_id}/reservation", status_code=204, openapi_extra=require_roles(GRADER_ROLES))
def release_visit(visit_id: str, context: ContextDep, api_key: CurrentApiKey) -> None:
    """Return a visit to the other graders."""
    reservations.release_visit(context.database, api_key, visit_id)

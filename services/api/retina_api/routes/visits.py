"""Routes to list, read and review visits, and to close their referrals."""

from functools import partial
from typing import Annotated

from fastapi import Query, Request, Response

from retina_api.auth import create_authenticated_router, require_roles
from retina_api.dependencies import ContextDep, CurrentApiKey
from retina_api.queue_responses import build_queue_response
from retina_api.read_audit import set_audit_action
from retina_api.responses import CsvResponse
from retina_api.schemas.common import Page
from retina_api.schemas.reports import ReportVisit
from retina_api.schemas.reviews import ClosureRequest, ReferralResponse, ReviewRequest, ReviewResponse
from retina_api.schemas.visits import VisitQuery, VisitSummary
from retina_screening.enums import COORDINATOR_ROLES, GRADER_ROLES, READER_ROLES
from retina_screening.services import history, reviews, visits

router = create_authenticated_router("Visits")


@router.get(
    "/visits",
    response_model=Page[VisitSummary],
    responses={200: {"content": {CsvResponse.media_type: {}}}},
    openapi_extra=require_roles(READER_ROLES),
)
def list_visits(
    query: Annotated[VisitQuery, Query()], request: Request, context: ContextDep, api_key: CurrentApiKey
) -> Page[VisitSummary] | Response:
    """Return one page of visits as JSON, the most urgent first, or stream all of them as CSV."""
    fetch_page = partial(
        visits.list_visits, context.database, api_key.clinic_id, query.to_filter(), viewer=api_key
    )
    summarize_visit = partial(VisitSummary.from_visit, api_key=api_key)
    return build_queue_response(
        request, query, fetch_page, summarize_visit, schema=VisitSummary, download_name="visits.csv"
    )


@router.get("/visits/{visit_id}", openapi_extra=require_roles(READER_ROLES))
def get_visit(visit_id: str, request: Request, context: ContextDep, api_key: CurrentApiKey) -> ReportVisit:
    """Return a visit with its reviews, referrals and images."""
    detail = visits.get_visit(context.database, api_key, visit_id)
    set_audit_action(request, "patient.read", detail.visit.patient_id)
    return ReportVisit.from_detail(detail, api_key)


@router.get("/visits/{visit_id}/history", openapi_extra=require_roles(READER_ROLES))
def get_visit_history(
    visit_id: str, request: Request, context: ContextDep, api_key: CurrentApiKey
) -> list[history.HistoryEvent]:
    """List the arrivals, corrections, moves, reviews and referrals of a visit, oldest first."""
    patient, events = history.get_visit_history(context.database, api_key, visit_id)
    set_audit_action(request, "patient.read", patient.id)
    return events


@router.post("/visits/{visit_id}/reviews", status_code=201, openapi_extra=require_roles(GRADER_ROLES))
def create_review(
    visit_id: str, body: ReviewRequest, context: ContextDep, api_key: CurrentApiKey
) -> ReviewResponse:
    """Grade the eyes of a visit, or confirm or override its outcome. A retry adds no second review."""
    review = reviews.create_review(context.database, api_key, visit_id, body.to_input())
    return ReviewResponse.from_review(review)


@router.post("/visits/{visit_id}/referral/closure", openapi_extra=require_roles(COORDINATOR_ROLES))
def close_referral(
    visit_id: str, body: ClosureRequest, context: ContextDep, api_key: CurrentApiKey
) -> ReferralResponse:
    """Close the open referral of a visit."""
    referral = reviews.close_referral(
        context.database, api_key, visit_id, body.reason, body.note, body.version
    )
    return ReferralResponse.from_referral(referral)

"""The routes of a patient's report, as JSON or HTML, and of their history."""

from typing import Annotated

from fastapi import Query, Request, Response

from retina_api.auth import create_authenticated_router, require_roles
from retina_api.dependencies import ContextDep, CurrentApiKey, PatientIdInPath
from retina_api.read_audit import set_audit_action
from retina_api.responses import accepts_html
from retina_api.schemas.reports import Report
from retina_api.web.report import render_report_page
from retina_screening.enums import READER_ROLES
from retina_screening.services import history
from retina_screening.services.visits import get_patient_visits

router = create_authenticated_router("Reports")


@router.get(
    "/patients/{patient_id}/report",
    response_model=Report,
    responses={200: {"content": {"text/html": {}}}},
    openapi_extra=require_roles(READER_ROLES),
)
def get_report(
    identifier: PatientIdInPath,
    request: Request,
    context: ContextDep,
    api_key: CurrentApiKey,
    visit_id: Annotated[
        str | None, Query(alias="visit", description="The visit that the page shows, if not the newest.")
    ] = None,
) -> Report | Response:
    """Return a patient's visits, newest first, as JSON or as a self-contained HTML page."""
    entry, visits = get_patient_visits(context.database, api_key, identifier)
    set_audit_action(request, "patient.read", entry.patient_id)
    report = Report.from_visits(entry, visits, api_key)
    if accepts_html(request):
        return render_report_page(request, context, api_key, report, visits, visit_id)
    return report


@router.get("/patients/{patient_id}/history", openapi_extra=require_roles(READER_ROLES))
def get_patient_history(
    identifier: PatientIdInPath, request: Request, context: ContextDep, api_key: CurrentApiKey
) -> list[history.HistoryEvent]:
    """List the events of all the patient's visits and the changes to their record, oldest first."""
    patient, events = history.get_patient_history(context.database, api_key, identifier)
    set_audit_action(request, "patient.read", patient.id)
    return events

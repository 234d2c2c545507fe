"""The route of a visit's report, as a PDF or a FHIR Bundle."""

from typing import Annotated

from fastapi import Query, Request, Response
from fastapi.responses import JSONResponse

from retina_api.auth import create_authenticated_router, require_roles
from retina_api.dependencies import ContextDep, CurrentApiKey
from retina_api.downloads import build_download_headers
from retina_api.fhir.bundle import build_bundle
from retina_api.negotiation import select_media_type
from retina_api.openapi import BINARY_MEDIA_TYPE
from retina_api.pdf.rendering import PaperSize
from retina_api.read_audit import set_audit_action
from retina_api.visit_documents import load_visit_document, render_visit_pdf
from retina_screening.enums import READER_ROLES

FHIR_MEDIA_TYPE = "application/fhir+json"

router = create_authenticated_router("Reports")


class PdfResponse(Response):
    """A PDF document."""

    media_type = "application/pdf"


@router.get(
    "/visits/{visit_id}/report",
    response_class=PdfResponse,
    responses={
        200: {"content": {FHIR_MEDIA_TYPE: {"schema": {"type": "object", "description": "An R4 Bundle."}}}}
    },
    openapi_extra=require_roles(READER_ROLES),
)
def get_visit_report(
    visit_id: str,
    request: Request,
    context: ContextDep,
    api_key: CurrentApiKey,
    paper: Annotated[PaperSize, Query(description="The page size of the PDF.")] = "a4",
) -> Response:
    """Return the report of a visit as a PDF of at most two pages, or as a FHIR R4 Bundle that contains it."""
    media_type = select_media_type(request, [PdfResponse.media_type, BINARY_MEDIA_TYPE, FHIR_MEDIA_TYPE])
    document = load_visit_document(context, api_key, visit_id)
    set_audit_action(request, "patient.read", document.detail.visit.patient_id)
    pdf = render_visit_pdf(context, document, paper)
    if media_type == FHIR_MEDIA_TYPE:
        return JSONResponse(build_bundle(document, pdf), media_type=FHIR_MEDIA_TYPE)
    file_name = f"retinal-report_{document.report.patient_id}_{document.visit.date}.pdf"
    return PdfResponse(pdf, headers=build_download_headers(file_name))

"""The data of a visit's report, from which its PDF and its FHIR Bundle are built."""

from dataclasses import dataclass

from retina_api.pdf.content import ReportContent, build_content
from retina_api.pdf.rendering import PaperSize, render_pdf
from retina_api.schemas.reports import Report, ReportVisit
from retina_core.exceptions import ConflictError
from retina_screening.context import AppContext
from retina_screening.db.models import ApiKey
from retina_screening.services import visits
from retina_screening.services.visit_findings import VisitFindings, get_capture_status, get_visit_findings

MAX_LOAD_ATTEMPTS = 5


@dataclass(frozen=True)
class VisitDocument:
    """One version of a visit. `detail` has its rows, and the other fields what the API key may see."""

    detail: visits.VisitDetail
    report: Report
    visit: ReportVisit
    findings: VisitFindings
    content: ReportContent


def load_visit_document(context: AppContext, api_key: ApiKey, visit_id: str) -> VisitDocument:
    """Load a visit of the key's clinic, or raise `VisitNotFoundError`."""
    for _ in range(MAX_LOAD_ATTEMPTS):  # the queries are repeated if the visit changes between them
        visit = visits.get_visit(context.database, api_key, visit_id).visit
        findings = get_visit_findings(context.database, api_key, visit.id)
        entry, details = visits.get_patient_visits(context.database, api_key, visit.patient.identifier)
        for index, detail in enumerate(details):
            if (detail.visit.id, detail.visit.version) == (visit.id, findings.version):
                report = Report.from_visits(entry, details, api_key)
                report_visit = report.visits[index]
                retake_advice = get_capture_status(context.database, api_key, detail.visit).retake_advice
                content = build_content(report, report_visit, retake_advice, api_key.clinic)
                return VisitDocument(detail, report, report_visit, findings, content)
    raise ConflictError("The visit changed repeatedly while its report was read. Repeat the request.")


def render_visit_pdf(context: AppContext, document: VisitDocument, paper: PaperSize = "a4") -> bytes:
    """Return the PDF of `document`, with the previews of the images that it shows."""
    content = document.content
    image_ids = {panel.image_id for panel in (*content.eyes, *content.additional_images)}
    previews = {
        image.id: file.read_bytes()
        for image in document.detail.images
        if image.id in image_ids and (file := context.files.find_artifact(image, "preview.jpg"))
    }
    return render_pdf(content, previews, paper)

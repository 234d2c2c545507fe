"""The page of a patient's report. Its images are embedded, so that a saved page is complete."""

from fastapi import Request
from fastapi.responses import HTMLResponse

from retina_api.schemas.reports import Report
from retina_api.web.plots import build_trends
from retina_api.web.templating import encode_data_url, render_page
from retina_core.outcome import EYES
from retina_core.visualization.palette import LEGEND
from retina_screening.context import AppContext
from retina_screening.db.models import ApiKey, Image
from retina_screening.services import history, visits
from retina_screening.services.visit_findings import get_capture_status
from retina_screening.services.visits import VisitDetail, VisitNotFoundError
from retina_screening.storage.image_files import ImageFileStore

_REPORT_ARTIFACTS = ("preview.jpg", "diabetes_evidence.jpg", *(f"layer_{layer}.png" for layer in LEGEND))


def render_report_page(
    request: Request,
    context: AppContext,
    api_key: ApiKey,
    report: Report,
    details: list[VisitDetail],
    visit_id: str | None,
) -> HTMLResponse:
    """Render the visit `visit_id`, or the newest one, in detail, with a summary of all visits."""
    visit_ids = [visit.id for visit in report.visits]
    if visit_id and visit_id not in visit_ids:  # it may be the id of a merged visit
        visit_id = visits.get_visit(context.database, api_key, visit_id).visit.id
        if visit_id not in visit_ids:
            raise VisitNotFoundError
    visit_index = visit_ids.index(visit_id) if visit_id else 0
    selected_images = details[visit_index].images if details else []
    artifact_urls = {image.id: _encode_artifacts(context.files, image) for image in selected_images}
    _, events = history.get_patient_history(context.database, api_key, report.patient_id)
    artifact_names = {name for urls in artifact_urls.values() for name in urls}
    return render_page(
        request,
        "report.html",
        report=report,
        visit=report.visits[visit_index] if details else None,
        unseen_eyes=_list_unseen_eyes(context, api_key, details[visit_index]) if details else [],
        events=events,
        artifact_urls=artifact_urls,
        layers=[layer for layer in LEGEND if f"layer_{layer}.png" in artifact_names],
        trends=build_trends([image for detail in details for image in detail.images]),
    )


def _list_unseen_eyes(context: AppContext, api_key: ApiKey, detail: VisitDetail) -> list[str]:
    """Return the eyes that need a retake or have no analysed image, whatever the record says of them."""
    analysed_eyes = {
        image.effective_eye for image in detail.images if image.effective_analysis.status == "analysed"
    }
    retake_advice = get_capture_status(context.database, api_key, detail.visit).retake_advice
    return [eye for eye in EYES if eye in retake_advice or eye not in analysed_eyes]


def _encode_artifacts(files: ImageFileStore, image: Image) -> dict[str, str]:
    """Return the report's artifacts of `image` as data URLs, keyed by name."""
    artifacts = files.list_display_artifacts(image)
    return {
        name: encode_data_url(name, file) for name, file in artifacts.items() if name in _REPORT_ARTIFACTS
    }

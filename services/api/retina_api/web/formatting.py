"""Display labels and value formatters for the pages and the PDF report."""

from datetime import date, datetime
from typing import NamedTuple
from urllib.parse import quote

from retina_api.schemas.reports import Report, ReportImage, ReportVisit
from retina_core.biomarkers import catalogue
from retina_core.outcome import GRADE_NAMES, Outcome
from retina_core.visualization.palette import EVIDENCE_COLOUR, LEGEND
from retina_screening.db.models import Clinic
from retina_screening.enums import UNFINISHED_STATUSES

OUTCOME_HEADLINES = {
    "refer": "Refer to an eye specialist",
    "pending": "Analysis in progress",
    "review": "A person must review this visit",
    "not_screened": "Not screened for disease",
    "refer_ungradable": "Refer: an eye could not be assessed",
    "retake": "Retake needed",
    "no_referral": "No referable diabetic retinopathy found",
}
OUTCOME_LABELS = {
    "refer": "Refer",
    "refer_ungradable": "Refer, ungradable",
    "review": "Needs review",
    "retake": "Retake",
    "pending": "Analysing",
    "not_screened": "Not screened",
    "no_referral": "No referral",
}
LAYER_LABELS = {
    "vessels": "Arteries and veins",
    "junctions": "Junctions",
    "trees": "Trees",
    "anatomy": "Disc and fovea",
    "lesions": "Lesions",
}
VIEWER_LAYER_LABELS = {
    "lesions": "Lesions",
    "evidence": "Model evidence",
    "vessels": "Vessels",
    "anatomy": "Disc and fovea",
}
VIEWER_LEGEND = {
    "lesions": LEGEND["lesions"],
    "evidence": {"where the model sees referable retinopathy": EVIDENCE_COLOUR},
    "vessels": LEGEND["vessels"],
    "anatomy": LEGEND["anatomy"],
}
FIELD_LABELS = {"macula": "Macula-centred", "disc": "Disc-centred", "other": "Other view"}
LESION_LABELS = {
    "exudates": "Possible hard exudates",
    "haemorrhages": "Possible haemorrhages",
    "microaneurysms": "Possible microaneurysms",
    "cotton_wool": "Possible cotton-wool spots",
}
KEY_BIOMARKER_LABELS = {
    "crae": "Artery calibre (CRAE)",
    "crve": "Vein calibre (CRVE)",
    "avr": "Artery to vein ratio",
    "artery_tortuosity": "Artery tortuosity",
    "vein_tortuosity": "Vein tortuosity",
    "fractal_dimension": "Fractal dimension",
}
GRADE_LABELS = {
    "": "Not graded",
    **{str(grade): f"{grade}: {name} retinopathy" for grade, name in enumerate(GRADE_NAMES)},
    "ungradable": "Ungradable",
}
GRADE_SHORT_LABELS = {
    "0": "None",
    **{str(grade): name.capitalize() for grade, name in enumerate(GRADE_NAMES) if grade},
    "ungradable": "Ungradable",
}
SELECTABLE_CLOSING_REASON_LABELS = {
    "attended": "Attended",
    "declined": "Declined",
    "moved_away": "Moved away",
    "raised_in_error": "Raised in error",
    "other": "Other reason",
}
CLOSING_REASON_LABELS = {
    **SELECTABLE_CLOSING_REASON_LABELS,
    "regraded": "Ended by a review",
    "superseded": "Superseded by new evidence",
}
SCREENING_STATUS_LABELS = {
    "active": "In the programme",
    "hospital_care": "Under hospital care",
    "opted_out": "Opted out",
    "deceased": "Deceased",
}
EYE_STATE_LABELS = {"absent": "Absent", "unphotographable": "Cannot be photographed"}
MODALITY_LABELS = {
    "colour": "Colour photograph",
    "slo": "Scanning laser",
    "grey": "Red-free",
    "widefield": "Wide-field",
}
MACULAR_GRADE_LABELS = (
    "None",
    "Beyond one disc diameter of the fovea",
    "Within one disc diameter of the fovea",
)
SCREENING_CAVEAT = (
    "Screening can miss disease, and does not replace an eye examination for anyone with symptoms."
)

_GREEK_LETTERS = {"theta": "θ", "lambda": "λ", "alpha": "α", "gamma": "γ", "chi": "χ", "rho": "ρ"}
_DECIMALS_BY_UNIT = {"count": 0, catalogue.MICROMETRES: 0, "px": 1, "degrees": 1, "exponent": 2}


class FindingRow(NamedTuple):
    """One finding of the software. A flagged one is a reason to refer or to review."""

    label: str
    text: str
    is_flagged: bool


def list_findings(image: ReportImage) -> list[FindingRow]:
    """Return the retinopathy, exudate and other-disease findings that `image` has."""
    rows = []
    if retinopathy := image.retinopathy:
        grade_name = GRADE_NAMES[retinopathy.grade] if retinopathy.grade else "none found"
        rows.append(
            FindingRow("Retinopathy", f"Grade {retinopathy.grade}, {grade_name}", retinopathy.referable)
        )
    if exudates := image.exudates:
        if exudates.macular_grade is None:
            text = f"{'Found' if exudates.present else 'None found'}; the macula is not seen"
        else:
            text = MACULAR_GRADE_LABELS[exudates.macular_grade]
        rows.append(FindingRow("Exudates", text, exudates.is_macular))
    if image.other_disease:
        is_suspected = image.other_disease.suspected
        rows.append(
            FindingRow("Other disease", "Suspected" if is_suspected else "Not suspected", is_suspected)
        )
    return rows


def list_image_advice(image: ReportImage) -> list[str]:
    """Return the advice and the warnings about `image`."""
    advice = image.advice or (image.coverage.advice if image.coverage else None)
    eye_warning = "This picture looks like the other eye." if image.eye_disagrees else None
    return [text for text in (advice, *image.warnings, eye_warning) if text]


def format_visit_title(visit: ReportVisit) -> str:
    """Format the dates of `visit` and of its retake."""
    retake = f", with its retake on {format_date(visit.retake_date)}" if visit.retake_date else ""
    return f"Visit of {format_date(visit.date)}{retake}"


def format_image_label(image: ReportImage, number: int) -> str:
    """Format the position of `image` among those of its eye, and its view, as `2 Disc`."""
    return f"{number} {image.field.capitalize()}" if image.field in ("disc", "macula") else f"Image {number}"


def format_image_caption(image: ReportImage) -> str:
    """Format the state of `image`, its advice and the software's findings on one line."""
    findings = "; ".join(f"{row.label}: {row.text}" for row in list_findings(image)).lower()
    parts = [
        "Being analysed." if image.status in UNFINISHED_STATUSES else None,
        f"{MODALITY_LABELS[image.modality]}." if image.modality not in ("colour", None) else None,
        *list_image_advice(image),
        findings and f"Software – {findings}.",
    ]
    return " ".join(filter(None, parts))


def format_decision(outcome: Outcome, urgent: bool) -> str:
    """Format an outcome as an instruction to a clinician."""
    return "Refer urgently to an eye specialist" if urgent else OUTCOME_HEADLINES[outcome]


def format_headline(visit: ReportVisit) -> str:
    """Format the decision of `visit`."""
    headline = format_decision(visit.outcome, visit.urgent)
    return f"{headline} (closed)" if visit.closed else headline


def format_review_status(visit: ReportVisit, clinic: Clinic) -> str:
    """State who reviewed `visit` and whether the software's outcome differs, or that no review applies."""
    if not visit.reviewed:
        if visit.next_stage:
            return "The grading is not finished."
        return (
            "No review covers the visit as it now is."
            if visit.reviews
            else "No grader has reviewed this visit."
        )
    review, machine = visit.reviews[-1], visit.machine
    status = f"Reviewed by {review.reviewer or 'a grader'} on {format_date(clinic.to_local_time(review.at))}."
    if (machine.outcome, machine.urgent) == (visit.outcome, visit.urgent):
        return status
    machine_label = OUTCOME_LABELS[machine.outcome] + (", urgent" if machine.urgent else "")
    return f"{status} The software's outcome is “{machine_label}”."


def format_recall(report: Report) -> str:
    """Format the patient's recall date, or the status that suspends it."""
    if report.screening_status != "active":
        return SCREENING_STATUS_LABELS[report.screening_status]
    return format_date(report.recall_date) if report.recall_date else "None"


def format_measurement(image: ReportImage, name: str) -> str:
    """Format the biomarker `name` of `image` with its unit."""
    value, unit = format_biomarker(image, name), get_unit(image, name)
    if value == "–":
        return "Not measured"
    return append_unit(value, unit)


def append_unit(text: str, unit: str) -> str:
    """Append `unit` to a formatted number, unless the number is dimensionless."""
    return text if unit in ("ratio", "dimension") else f"{text} {unit}"


def format_number(value: float, unit: str) -> str:
    """Format `value` with the number of decimals that suits `unit`."""
    return f"{value:.{_DECIMALS_BY_UNIT.get(unit, 3)}f}"


def get_unit(image: ReportImage, name: str) -> str:
    """Return the unit in which the biomarker `name` is displayed for `image`."""
    return _get_display_biomarker(image, name).unit


def format_biomarker(image: ReportImage, name: str) -> str:
    """Format the biomarker `name` of `image`, or return a dash if it is missing."""
    biomarker = _get_display_biomarker(image, name)
    value = (image.biomarkers or {}).get(biomarker.name)
    return "–" if value is None else format_number(value, biomarker.unit)


def list_missing_reasons(image: ReportImage) -> list[str]:
    """Return the distinct reasons for the missing biomarkers of `image`."""
    reasons = (reason for name, reason in image.missing.items() if name in catalogue.CATALOGUE)
    return list(dict.fromkeys(reasons))


def format_symbol(measure_name: str) -> str:
    """Replace a spelled-out Greek letter, so that `theta1` becomes `θ1`."""
    stem = measure_name.rstrip("012")
    return _GREEK_LETTERS.get(stem, stem) + measure_name.removeprefix(stem)


def format_date(value: date) -> str:
    """Format a date, or the date of a local timestamp, as `5 Mar 2024`."""
    return f"{value.day} {value:%b %Y}"


def format_timestamp(timestamp: datetime) -> str:
    """Format a local timestamp as `5 Mar 2024, 09:30`."""
    return f"{format_date(timestamp)}, {timestamp:%H:%M}"


def format_audit_value(value: object) -> str:
    """Format a JSON value of an audit entry. A changed value reads `old → new`."""
    match value:
        case {"from": old_value, "to": new_value}:
            return f"{format_audit_value(old_value)} → {format_audit_value(new_value)}"
        case dict():
            return ", ".join(f"{name}: {format_audit_value(item)}" for name, item in value.items())
        case None | []:
            return "none"
        case list():
            return ", ".join(map(format_audit_value, value))
        case _:
            return str(value)


def format_percent(probability: float) -> str:
    """Format `probability` as a percentage that is never 0% or 100%, which would imply certainty."""
    return "under 1%" if probability < 0.01 else "over 99%" if probability > 0.99 else f"{probability:.0%}"


def format_patient_path(identifier: str) -> str:
    """Return the API path of a patient, with `identifier` percent-encoded as one segment."""
    return f"/v1/patients/{quote(identifier, safe='')}"


def _get_display_biomarker(image: ReportImage, name: str) -> catalogue.Biomarker:
    """Return the biomarker `name`, or its variant in pixels if `image` has no scale."""
    return (None if image.scale else catalogue.CATALOGUE.get(f"{name}_px")) or catalogue.CATALOGUE[name]

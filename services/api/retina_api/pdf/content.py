"""Selection and wording of the content of a visit's PDF report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from uuid import UUID

from retina_api.schemas.reports import DISCLAIMER, Report, ReportImage, ReportVisit
from retina_api.schemas.reviews import ReferralResponse, ReviewResponse
from retina_api.web import formatting
from retina_api.web.formatting import format_date
from retina_core.options import Eye
from retina_core.outcome import EYES
from retina_screening.db.models import Clinic
from retina_screening.db.models.base import utc_now
from retina_screening.services.history import format_grading

# These limits keep two pages legible. The document states what they omit.
MAX_REASONS = 10
MAX_ADDITIONAL_IMAGES = 4
MAX_HISTORY_ENTRIES = 3
MAX_TEXT_LENGTH = 400

type LabelledValue = tuple[str, str]


@dataclass(frozen=True)
class ImagePanel:
    """An image with its findings. `image_id` is None for an eye without an image."""

    title: str
    image_id: UUID | None
    caption: str
    advice: list[str]
    findings: list[LabelledValue]


@dataclass(frozen=True)
class ReportContent:
    """The text of the PDF report. The first page ends with `eyes`."""

    patient_id: str
    clinic: str
    visit_title: str
    patient_details: list[LabelledValue]
    alerts: list[str]
    style: str
    headline: str
    reasons: list[str]
    review_status: str
    eyes: list[ImagePanel]
    additional_images: list[ImagePanel]
    omitted_image_count: int
    measurements: list[list[str]]
    reviews: list[str]
    referrals: list[str]
    footer: str


def build_content(
    report: Report, visit: ReportVisit, retake_advice: dict[Eye, str], clinic: Clinic
) -> ReportContent:
    """Build the content for `visit`, which is one of `report.visits`."""
    images = sorted(visit.images, key=_rank_image, reverse=True)
    primary_images = {eye: next((image for image in images if image.eye == eye), None) for eye in EYES}
    additional_images = [image for image in images if image not in primary_images.values()]
    reasons = _limit_entries(visit.reasons, MAX_REASONS)
    headline = formatting.format_headline(visit)
    reviews = [_format_review(review, clinic) for review in reversed(visit.reviews)]
    referrals = [_format_referral(referral, clinic) for referral in reversed(visit.referrals)]
    printed_at = formatting.format_timestamp(clinic.to_local_time(utc_now()))
    return ReportContent(
        patient_id=report.patient_id,
        clinic=clinic.name,
        visit_title=formatting.format_visit_title(visit),
        patient_details=list(_iterate_patient_details(report, visit)),
        alerts=_limit_entries(list(_iterate_alerts(report, visit)), MAX_HISTORY_ENTRIES),
        style="urgent" if visit.urgent else visit.outcome,
        headline=headline,
        reasons=[reason for reason in reasons if reason != f"{headline}."]
        + ([formatting.SCREENING_CAVEAT] if visit.outcome == "no_referral" else []),
        review_status=formatting.format_review_status(visit, clinic),
        eyes=[
            _build_eye_panel(report, visit, eye, image, retake_advice)
            for eye, image in primary_images.items()
        ],
        additional_images=[
            _build_image_panel(image, retake_advice) for image in additional_images[:MAX_ADDITIONAL_IMAGES]
        ],
        omitted_image_count=len(additional_images[MAX_ADDITIONAL_IMAGES:]),
        measurements=[
            [
                label,
                *(
                    formatting.format_measurement(image, name) if image else "–"
                    for image in primary_images.values()
                ),
            ]
            for name, label in formatting.KEY_BIOMARKER_LABELS.items()
            if any(image and image.biomarkers for image in primary_images.values())
        ],
        reviews=_limit_entries(reviews, MAX_HISTORY_ENTRIES),
        referrals=_limit_entries(referrals, MAX_HISTORY_ENTRIES),
        footer=f"{DISCLAIMER} Created {printed_at}, from version {visit.version} of the visit.",
    )


def _rank_image(image: ReportImage) -> tuple[int, int, bool, bool, float]:
    """Return a sort key that is highest for the most serious finding, and then for the best view."""
    return (
        image.retinopathy.grade if image.retinopathy else -1,
        (image.exudates and image.exudates.macular_grade) or 0,
        bool(image.other_disease and image.other_disease.suspected),
        image.field == "macula",
        image.quality or 0,
    )


def _build_eye_panel(
    report: Report, visit: ReportVisit, eye: Eye, image: ReportImage | None, retake_advice: dict[Eye, str]
) -> ImagePanel:
    if image is None:
        state = report.left_eye if eye == "left" else report.right_eye
        since = report.left_eye_since if eye == "left" else report.right_eye_since
        advice = ["This eye was not assessed."]
        if state and since:
            advice.append(f"{formatting.EYE_STATE_LABELS[state]} since {format_date(since)}.")
        return ImagePanel(f"{eye.capitalize()} eye", None, "", advice, [])
    panel = _build_image_panel(image, retake_advice)
    if eye in retake_advice:
        panel.advice[:] = [f"Not fully assessed. {retake_advice[eye]}"] + [
            text for text in panel.advice if text not in retake_advice[eye]
        ]
    if visit.reviewed:  # an outdated review may describe other images
        review = visit.reviews[-1]
        if grading := review.left if eye == "left" else review.right:
            panel.findings.insert(0, ("Grader", format_grading(grading.model_dump()).capitalize()))
    return panel


def _build_image_panel(image: ReportImage, retake_advice: dict[Eye, str]) -> ImagePanel:
    is_assessed = image.eye is not None and image.eye not in retake_advice
    caption_parts = [
        image.captured_at and format_date(image.captured_at),
        image.modality and formatting.MODALITY_LABELS[image.modality],
        image.field in ("disc", "macula") and f"Centred on the {image.field}",
    ]
    return ImagePanel(
        title=f"{(image.eye or 'unknown').capitalize()} eye",
        image_id=image.id,
        caption=" · ".join(part for part in caption_parts if part),
        advice=[_truncate_text(text) for text in formatting.list_image_advice(image)],
        findings=[
            (f"{finding.label} (software)", finding.text)
            for finding in formatting.list_findings(image)
            if is_assessed or finding.is_flagged  # an eye that was not seen is never free of disease
        ],
    )


def _iterate_patient_details(report: Report, visit: ReportVisit) -> Iterator[LabelledValue]:
    if report.name:
        yield "Name", report.name
    yield "Born", format_date(report.birth_date) if report.birth_date else "Not recorded"
    yield "Sex", (report.sex or "not recorded").capitalize()
    yield "Next recall", formatting.format_recall(report)
    if order_ids := dict.fromkeys(order.order_id for order in visit.orders if order.order_id):
        yield "Order", _truncate_text(", ".join(order_ids))
    if report.conditions:
        yield "Conditions", _truncate_text(", ".join(report.conditions))


def _iterate_alerts(report: Report, visit: ReportVisit) -> Iterator[str]:
    """Yield the facts about the patient's other visits that change the meaning of this one."""
    if (newest_visit := report.visits[0]).id != visit.id:
        yield f"This is not the latest visit. The patient has a visit of {format_date(newest_visit.date)}."
    for listed_visit in sorted(report.visits, key=lambda listed_visit: not listed_visit.urgent):
        if listed_visit.open_referral and listed_visit.id != visit.id:
            urgency = "urgent " if listed_visit.urgent else ""
            yield f"The {urgency}referral from the visit of {format_date(listed_visit.date)} is still open."


def _format_review(review: ReviewResponse, clinic: Clinic) -> str:
    outcome = formatting.OUTCOME_LABELS[review.outcome] + (", urgent" if review.urgent else "")
    sentences = [
        f"{format_date(clinic.to_local_time(review.at))}, {review.reviewer or 'a grader'}: {outcome}."
    ]
    for label, grading in (("Right", review.right), ("Left", review.left)):
        if grading:
            sentences.append(f"{label} eye: {format_grading(grading.model_dump())}.")
    if review.note:
        sentences.append(f"Note: {_truncate_text(review.note)}")
    return " ".join(sentences)


def _format_referral(referral: ReferralResponse, clinic: Clinic) -> str:
    label = "Refer urgently" if referral.urgent else formatting.OUTCOME_LABELS[referral.outcome]
    opening = f"{format_date(clinic.to_local_time(referral.opened_at))}: {label}."
    if not (referral.closed_at and referral.closing_reason):
        return f"{opening} Open."
    closing_date = format_date(clinic.to_local_time(referral.closed_at))
    reason = formatting.CLOSING_REASON_LABELS[referral.closing_reason]
    return f"{opening} Closed on {closing_date}: {reason}. {_truncate_text(referral.closing_note or '')}"


def _limit_entries(entries: Sequence[str], max_count: int) -> list[str]:
    omitted_count = len(entries[max_count:])
    return [
        *entries[:max_count],
        *([f"And {omitted_count} more in the online report."] if omitted_count else []),
    ]


def _truncate_text(text: str) -> str:
    text = " ".join(text.split())
    return (
        text
        if len(text) <= MAX_TEXT_LENGTH
        else f"{text[:MAX_TEXT_LENGTH]}… (continued in the online report)"
    )

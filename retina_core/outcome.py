"""The screening rule: a pure function from the evidence of a visit's images to its outcome."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, NamedTuple

from retina_core.coverage import format_coverage_advice, list_missing_parts
from retina_core.evidence import ImageAssessment, group_by_session
from retina_core.options import Eye
from retina_core.result import Result, Retinopathy
from retina_core.signature import is_same_eye
from retina_core.triage import MIN_REFERABLE_GRADE, MIN_URGENT_GRADE, Triage, is_urgent, triage_visit

__all__ = [
    "EyeState",
    "ImageAssessment",
    "ImageFinding",
    "Outcome",
    "ScreeningDecision",
    "decide_outcome",
    "list_referable_findings",
    "list_retake_advice",
    "needs_retake",
    "triage_ungraded_images",
]

Outcome = Literal["refer", "pending", "review", "not_screened", "refer_ungradable", "retake", "no_referral"]
EyeState = Literal["absent", "unphotographable"]
type EyeStates = Mapping[str, EyeState]

EYES: tuple[Eye, ...] = ("right", "left")  # the clinical convention lists the right eye first
GRADE_NAMES = ("no", "mild", "moderate", "severe", "proliferative")
REFERRAL_OUTCOMES: tuple[Outcome, ...] = ("refer", "refer_ungradable")
GRADER_REASON = "The evidence is too weak to refer and too strong to clear. A grader must look."
NO_REFERRAL_REASON = "No referable diabetic retinopathy found."
SAME_EYE_REASON = "The pictures of the two eyes show the same eye."
# Bounds the pairwise comparison of vessel signatures, which takes 2 ms per pair.
MAX_COMPARED_IMAGES_PER_EYE = 8

_POSSIBLY_SEVERE_REASON = "Severe retinopathy is possible."
# A phrase of each finding that outranks maculopathy and other diseases, the most serious first.
_FINDING_PHRASES = ("grade 4", "grade 3", _POSSIBLY_SEVERE_REASON, "grade 2")
_WRONG_EYE_REASON = "A picture given as this eye looks like the other eye."


@dataclass(frozen=True)
class ScreeningDecision:
    """An outcome, its reasons as text for clinicians, and whether a referral is urgent."""

    outcome: Outcome
    reasons: list[str]
    urgent: bool = False


class ImageFinding(NamedTuple):
    """One reason to refer, with the index of the image that shows it."""

    image_index: int
    text: str
    urgent: bool


def decide_outcome(assessments: Sequence[ImageAssessment], eye_states: EyeStates) -> ScreeningDecision:
    """Return the outcome of highest precedence that has at least one reason.

    A grader's grading replaces the model's findings for the images that it covers.

    Parameters
    ----------
    assessments : sequence of ImageAssessment
        All images of one visit, including retakes. Their order does not affect the outcome.
    eye_states : mapping of str to {"absent", "unphotographable"}
        The state of the "left" and "right" eye on the visit's date. An eye without an entry needs a view.

    Returns
    -------
    ScreeningDecision
        The precedence is the order of `Outcome`. docs/reports.md specifies each condition.
    """
    findings = list_referable_findings(assessments)
    if findings and list_referable_findings(_assume_normal_results(assessments)):
        reasons = [format_reason(assessments[index].eye, text) for index, text, _ in findings]
        reasons += list_unassessed_eye_reasons(assessments, eye_states)
        return ScreeningDecision(
            "refer", list(dict.fromkeys(reasons)), any(finding.urgent for finding in findings)
        )
    if any(image.awaits_result for image in assessments):
        return ScreeningDecision("pending", ["A picture is still being analysed."])

    missing_eyes = _find_missing_eyes(assessments, eye_states)
    unphotographable_reasons = [
        format_reason(eye, "It cannot be photographed.")
        for eye in missing_eyes
        if eye_states.get(eye) == "unphotographable"
    ]
    retake_reasons = [format_reason(eye, issue) for eye, issues in missing_eyes.items() for issue in issues]
    if retake_reasons:  # an image of unknown laterality may show the missing eye
        retake_reasons += [
            format_reason(None, _find_image_issue(image) or "Say which eye it shows.")
            for image in assessments
            if not image.eye
        ]
    has_retake = len(group_by_session(assessments)) > 1
    failed_retake_reasons = [format_reason(eye, "Still not seen after a retake.") for eye in missing_eyes]
    absence_reasons = [
        format_reason(eye, "Recorded as absent.") for eye in EYES if _list_eye_issues(eye, assessments)
    ]
    candidates: list[tuple[Outcome, list[str]]] = [
        ("review", list(_iterate_review_reasons(assessments, eye_states))),
        (
            "not_screened",
            _list_not_screened_reasons(assessments) if assessments or not unphotographable_reasons else [],
        ),
        ("refer_ungradable", failed_retake_reasons + retake_reasons if has_retake else []),
        ("refer_ungradable", unphotographable_reasons),
        ("retake", retake_reasons),
        ("no_referral", [NO_REFERRAL_REASON, *absence_reasons]),
    ]
    outcome, reasons = next((outcome, reasons) for outcome, reasons in candidates if reasons)
    return ScreeningDecision(outcome, list(dict.fromkeys(reasons)))


def needs_retake(assessments: Sequence[ImageAssessment], eye_states: EyeStates) -> bool:
    """Return whether later colour images continue this visit.

    Parameters
    ----------
    assessments : sequence of ImageAssessment
        An image that is queued for reanalysis is assessed by its previous result.
    eye_states : mapping of str to {"absent", "unphotographable"}

    Returns
    -------
    bool
    """
    finished_images = [replace(image, is_pending=False) if image.result else image for image in assessments]
    outcome = decide_outcome(finished_images, eye_states).outcome
    return outcome == "retake" or (
        outcome == "review" and bool(list_retake_advice(finished_images, eye_states))
    )


def triage_ungraded_images(assessments: Sequence[ImageAssessment]) -> Triage:
    """Triage the images of a visit that no grader has graded or cleared.

    Parameters
    ----------
    assessments : sequence of ImageAssessment

    Returns
    -------
    Triage
    """
    return triage_visit([(image.eye, result) for image in assessments if (result := image.unreviewed_result)])


def list_referable_findings(assessments: Sequence[ImageAssessment]) -> list[ImageFinding]:
    """Return the graders' and the model's reasons to refer, the most serious first.

    Parameters
    ----------
    assessments : sequence of ImageAssessment

    Returns
    -------
    list of ImageFinding
        Not empty when the outcome is "refer", or is "pending" because a queued image could lower it.
    """
    findings = [
        finding
        for index, image in enumerate(assessments)
        for finding in _iterate_grader_findings(index, image)
    ]
    if triage_ungraded_images(assessments).action == "refer":
        findings += _list_model_findings(assessments)
    return sorted(findings, key=lambda finding: rank_finding(finding.text))


def rank_finding(text: str) -> int:
    """Return a sort key that is lowest for the most serious finding. A referral stores only the `text`."""
    ranks = (rank for rank, phrase in enumerate(_FINDING_PHRASES) if phrase in text)
    return next(ranks, len(_FINDING_PHRASES))


def list_retake_advice(assessments: Sequence[ImageAssessment], eye_states: EyeStates) -> dict[Eye, str]:
    """Return what the photographer must still capture. The advice does not depend on any disease finding.

    Parameters
    ----------
    assessments : sequence of ImageAssessment
    eye_states : mapping of str to {"absent", "unphotographable"}

    Returns
    -------
    dict of {"left", "right"} to str
        No entry for an eye that needs no further image.
    """
    advice = {
        eye: " ".join(issues)
        for eye, issues in _find_missing_eyes(assessments, eye_states).items()
        if eye_states.get(eye) != "unphotographable"
    }
    undisputed_images = [image for image in assessments if not image.has_disputed_eye]
    for eye in EYES:
        if not _list_eye_issues(eye, assessments) and _list_eye_issues(eye, undisputed_images):
            advice[eye] = _WRONG_EYE_REASON
    if not advice and _has_duplicate_eye(assessments):
        return dict.fromkeys(EYES, SAME_EYE_REASON)
    return advice


def list_unassessed_eye_reasons(assessments: Sequence[ImageAssessment], eye_states: EyeStates) -> list[str]:
    """Return, for a referral, the reasons why an eye was not fully assessed or may be mislabelled."""
    reasons = [
        format_reason(eye, f"Not fully assessed. {issues[0]}")
        for eye, issues in _find_missing_eyes(assessments, eye_states).items()
        if not any(image.awaits_result and image.eye in (eye, None) for image in assessments)
    ]
    return [*reasons, *_iterate_laterality_reasons(assessments)]


def format_reason(eye: Eye | None, text: str) -> str:
    """Prefix `text` with the eye that it describes."""
    return f"{eye.capitalize()} eye: {text}" if eye else f"A picture of an unknown eye: {text}"


def _assume_normal_results(assessments: Sequence[ImageAssessment]) -> Sequence[ImageAssessment]:
    """Return `assessments` with the lowest possible score for each image that awaits its first result.

    Only a person ends a referral, so it must not depend on which of a visit's analyses finishes first.
    """
    for result in (image.result for image in assessments):
        if result and result.retinopathy:
            operating_point = result.retinopathy.operating_point
            finding = Retinopathy(score=0, referable=False, grade=0, operating_point=operating_point)
            normal_result = result.model_copy(update={"retinopathy": finding, "exudates": None})
            return [
                replace(image, result=normal_result) if image.awaits_result and not image.result else image
                for image in assessments
            ]
    return assessments


def _format_grade(grade: int) -> str:
    return f"Referable diabetic retinopathy, grade {grade} ({GRADE_NAMES[grade]})"


def _iterate_grader_findings(index: int, image: ImageAssessment) -> Iterator[ImageFinding]:
    grading = image.grading
    if grading is None or image.is_cleared:
        return
    if grading.grade != "ungradable" and grading.grade >= MIN_REFERABLE_GRADE:
        text = f"{_format_grade(grading.grade)}, found by a grader."
        yield ImageFinding(index, text, grading.grade >= MIN_URGENT_GRADE)
    if grading.maculopathy:
        yield ImageFinding(index, "Maculopathy, found by a grader.", False)
    if grading.other_disease:
        yield ImageFinding(index, "A disease other than diabetic retinopathy, found by a grader.", False)


def _list_model_findings(assessments: Sequence[ImageAssessment]) -> list[ImageFinding]:
    """Return the model's findings behind a referral or a review, the most serious image first."""
    results = {
        index: result for index, image in enumerate(assessments) if (result := image.unreviewed_result)
    }
    findings: list[ImageFinding] = []
    for index in sorted(results, key=lambda index: _rank_by_severity(results[index]), reverse=True):
        retinopathy = results[index].retinopathy
        urgent = bool(retinopathy and is_urgent(retinopathy))
        texts = list(_iterate_finding_texts(results[index]))
        if urgent and not texts:
            texts = [_POSSIBLY_SEVERE_REASON]
        findings += [ImageFinding(index, text, urgent) for text in texts]
    most_severe_index = max(results, key=lambda index: _rank_by_severity(results[index]))
    return findings or [ImageFinding(most_severe_index, "Possible diabetic retinopathy.", False)]


def _rank_by_severity(result: Result) -> tuple[int, float]:
    finding = result.retinopathy
    return (finding.grade if finding.referable else 0, finding.score) if finding else (-1, 0)


def _iterate_finding_texts(result: Result) -> Iterator[str]:
    if (finding := result.retinopathy) and finding.referable:
        if is_urgent(finding) and finding.grade < MIN_URGENT_GRADE:
            yield _POSSIBLY_SEVERE_REASON
        yield f"{_format_grade(finding.grade)}."
    if result.exudates and result.exudates.is_macular:
        yield "Exudates within one disc diameter of the fovea."


def _iterate_review_reasons(assessments: Sequence[ImageAssessment], eye_states: EyeStates) -> Iterator[str]:
    if triage_ungraded_images(assessments).action == "review":
        for index, text, _ in _list_model_findings(assessments):
            yield format_reason(assessments[index].eye, text)
        yield GRADER_REASON
    for image in assessments:
        result = image.unreviewed_result
        if image.has_failed and not image.is_reviewed:
            yield format_reason(image.eye, "The analysis of a picture failed.")
        if result and result.other_disease and result.other_disease.suspected:
            yield format_reason(image.eye, "A disease other than diabetic retinopathy is suspected.")
        is_absent = image.eye and eye_states.get(image.eye) == "absent"
        if result and result.status != "rejected" and is_absent and _list_eye_issues(image.eye, assessments):
            yield format_reason(image.eye, "It is recorded as absent, but a picture may show its retina.")
    yield from _iterate_laterality_reasons(assessments)


def _iterate_laterality_reasons(assessments: Sequence[ImageAssessment]) -> Iterator[str]:
    for image in assessments:
        if image.has_disputed_eye:
            yield format_reason(image.eye, _WRONG_EYE_REASON)
    if _has_duplicate_eye(assessments):
        yield SAME_EYE_REASON


def _has_duplicate_eye(assessments: Sequence[ImageAssessment]) -> bool:
    """Return whether a left and a right image show one eye, unless a grader has reviewed both."""

    def list_signed_images(eye: Eye) -> list[tuple[Result, bool]]:
        images = [
            (image.result, image.is_reviewed)
            for image in assessments
            if image.eye == eye and image.result and image.result.vessel_signature and not image.is_rejected
        ]
        images.sort(key=lambda image: (image[1], image[0].vessel_signature))
        return images[:MAX_COMPARED_IMAGES_PER_EYE]

    return any(
        not (is_right_reviewed and is_left_reviewed) and is_same_eye(right_result, left_result)
        for (right_result, is_right_reviewed), (left_result, is_left_reviewed) in product(
            list_signed_images("right"), list_signed_images("left")
        )
    )


def _list_not_screened_reasons(assessments: Sequence[ImageAssessment]) -> list[str]:
    if not assessments:
        return ["No picture is filed under this visit."]
    modalities = {image.result.modality for image in assessments if image.result} - {None}
    if modalities and "colour" not in modalities and not any(image.is_graded for image in assessments):
        return ["No picture is an ordinary colour photograph. Biomarkers do not rule disease out."]
    return []


def _find_missing_eyes(assessments: Sequence[ImageAssessment], eye_states: EyeStates) -> dict[Eye, list[str]]:
    """Return the issues of each eye that was neither assessed nor absent."""
    unassessed_eyes = {eye: issues for eye in EYES if (issues := _list_eye_issues(eye, assessments))}
    # An analysed image of an eye overrides the record that the eye is absent.
    analysed_eyes = {
        image.eye
        for image in assessments
        if image.result and image.result.status == "analysed" and not image.is_rejected
    }
    absent_eyes = {eye for eye in unassessed_eyes if eye_states.get(eye) == "absent"} - analysed_eyes
    if len(absent_eyes) == len(EYES):
        return unassessed_eyes
    return {eye: issues for eye, issues in unassessed_eyes.items() if eye not in absent_eyes}


def _list_eye_issues(eye: Eye | None, assessments: Sequence[ImageAssessment]) -> list[str]:
    """Return why `eye` was not assessed, or an empty list if it was."""
    images = [image for image in assessments if image.eye == eye]
    if not images:
        return ["There is no picture."]
    if any(image.is_graded for image in images):
        return []
    if results := [image.result for image in images if image.result and not _find_image_issue(image)]:
        missing_parts = list_missing_parts(results)
        return [format_coverage_advice(missing_parts)] if missing_parts else []
    return list(dict.fromkeys(filter(None, map(_find_image_issue, images))))


def _find_image_issue(image: ImageAssessment) -> str | None:
    """Return why `image` cannot contribute to a view of its eye, or None if it can."""
    result = image.result
    if image.is_rejected:
        return "A grader could not grade the picture."
    if result is None or result.status != "analysed":
        return (result and result.reason) or "The picture could not be used."
    if result.modality != "colour":
        return "The picture is not an ordinary colour photograph."
    if result.retinopathy is None:
        return "The picture has no retinopathy verdict. Have it analysed again."
    return None

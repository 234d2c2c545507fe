"""One value per eye for each type of finding, from the evidence of all of a visit's images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from retina_core.evidence import ImageAssessment
from retina_core.options import Eye
from retina_core.outcome import EYES, list_retake_advice
from retina_core.result import Versions
from retina_core.triage import MIN_REFERABLE_GRADE

FindingType = Literal["retinopathy", "maculopathy", "other_disease"]

# The value of retinopathy is its grade. The other findings are 1 if present, otherwise 0.
MIN_REFERABLE_VALUES: dict[FindingType, int] = {
    "retinopathy": MIN_REFERABLE_GRADE,
    "maculopathy": 1,
    "other_disease": 1,
}
PENDING_REASON = "An image is still being analysed."
OVERRULED_REASON = "A grader overruled this finding without grading the eye."
UNKNOWN_EYE_REASON = "An image with this finding may show either eye."
NOT_REPORTED_REASON = "The analysis did not report this finding."


@dataclass(frozen=True)
class EyeFinding:
    """The most severe value of one finding in one eye.

    `limitation` is why `value` is None, or why the eye's true value may be higher. `versions` identifies the
    software that gave `value`, and is None if a grader did.
    """

    eye: Eye
    finding_type: FindingType
    value: int | None
    limitation: str | None = None
    versions: Versions | None = None


def iterate_eye_findings(assessments: Sequence[ImageAssessment]) -> Iterator[EyeFinding]:
    """Yield every finding of both eyes. Only a fully assessed eye gets a value that is not referable."""
    advice = list_retake_advice(assessments, {})  # without eye states, an absent eye is unassessed too
    for eye in EYES:
        for finding_type in MIN_REFERABLE_VALUES:
            yield _summarize_finding(assessments, eye, finding_type, advice.get(eye))


def _summarize_finding(
    assessments: Sequence[ImageAssessment], eye: Eye, finding_type: FindingType, retake_advice: str | None
) -> EyeFinding:
    def is_referable(image: ImageAssessment) -> bool:
        return (_get_value(image, finding_type) or 0) >= MIN_REFERABLE_VALUES[finding_type]

    images = [image for image in assessments if image.eye == eye and not image.has_disputed_eye]
    unattributed_images = [image for image in assessments if image.eye is None or image.has_disputed_eye]
    limitation = None
    if any(image.awaits_result for image in (*images, *unattributed_images)):
        limitation = PENDING_REASON
    elif retake_advice:
        limitation = f"Not fully assessed. {retake_advice}"
    elif any(is_referable(image) and not image.is_cleared for image in unattributed_images):
        limitation = UNKNOWN_EYE_REASON
    elif any(is_referable(image) and image.is_cleared for image in images):
        limitation = OVERRULED_REASON

    source = max(
        (
            image
            for image in images
            if _get_value(image, finding_type) is not None and not (image.is_cleared and is_referable(image))
        ),
        key=lambda image: (_get_value(image, finding_type), image.grading is not None),
        default=None,
    )
    if source is None or (limitation and not is_referable(source)):
        return EyeFinding(eye, finding_type, None, limitation or NOT_REPORTED_REASON)
    versions = source.result.versions if source.result and source.grading is None else None
    return EyeFinding(eye, finding_type, _get_value(source, finding_type), limitation, versions)


def _get_value(image: ImageAssessment, finding_type: FindingType) -> int | None:
    """Return the grader's value for `image`, otherwise the software's, or None if it has neither."""
    if grading := image.grading:
        if finding_type == "retinopathy":
            return None if grading.grade == "ungradable" else grading.grade
        is_present = grading.maculopathy if finding_type == "maculopathy" else grading.other_disease
        return int(is_present) if is_present or image.is_graded else None
    result = image.result
    match finding_type:
        case "retinopathy" if result and result.retinopathy:
            return result.retinopathy.grade
        case "maculopathy" if result and result.exudates and result.exudates.macular_grade is not None:
            return int(result.exudates.is_macular)
        case "other_disease" if result and result.other_disease:
            return int(result.other_disease.suspected)
    return None

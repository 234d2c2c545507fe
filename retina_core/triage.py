"""Triage of one visit from the retinopathy findings of all its images. No numerical library is needed."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from retina_core.options import Eye
from retina_core.result import OperatingPoint, Result, Retinopathy

__all__ = ["Triage", "apply_operating_point", "combine_scores", "is_urgent", "needs_grading", "triage_visit"]

MIN_REFERABLE_GRADE = 2
MIN_URGENT_GRADE = 3
MIN_REFERABLE_SCORE = 0.5
FELLOW_EYE_WEIGHT = 0.3
# The other images of a visit can lower the maximum log odds by at most this value.
MAX_LOGIT_DISCOUNT = 1.0
_MIN_PROBABILITY = 1e-6


@dataclass(frozen=True)
class Triage:
    """The action that the retinopathy and maculopathy findings of a visit require.

    Attributes
    ----------
    action : {"refer", "review", "clear"}
        "clear" means only that these images show no reason to refer, not that both eyes were assessed.
    score : float or None
        From 0 to 1; ranks visits by referable disease. None if no image has a retinopathy finding.
    urgent : bool
        True only for a referral.
    """

    action: Literal["refer", "review", "clear"]
    score: float | None
    urgent: bool = False


def combine_scores(scores: Iterable[tuple[Eye | None, float]]) -> float:
    """Combine the (eye, score) pairs of a visit's images into one score.

    In log odds, an eye's score is the midpoint of the maximum and the mean of its images, and the visit's
    score is a weighted mean of the higher-scoring eye and the fellow eye.

    Examples
    --------
    >>> combine_scores([("left", 0.2)]), combine_scores([("left", 0.2), ("right", 0.05)])
    (0.2, 0.135435)
    """
    view_logits = defaultdict(list)
    for eye, score in scores:
        view_logits[eye].append(_compute_logit(score))
    eye_logits = sorted(((max(logits) + fmean(logits)) / 2 for logits in view_logits.values()), reverse=True)
    max_eye_logit, fellow_eye_logit = eye_logits[0], eye_logits[:2][-1]
    floor = max(map(max, view_logits.values())) - MAX_LOGIT_DISCOUNT
    logit = max(floor, max_eye_logit + FELLOW_EYE_WEIGHT * (fellow_eye_logit - max_eye_logit))
    return round(1 / (1 + math.exp(-logit)), 6)


def needs_grading(score: float, operating_point: OperatingPoint) -> bool:
    """Return whether an image with `score` prevents clearing its visit, whatever the other images show."""
    is_above_review = _compute_logit(score) - MAX_LOGIT_DISCOUNT >= _compute_logit(operating_point.review)
    return is_above_review or score >= MIN_REFERABLE_SCORE


def apply_operating_point(result: Result, point: OperatingPoint) -> Result:
    """Return `result` as if it had been analysed with the thresholds `point`."""
    if not (finding := result.retinopathy):
        return result
    changes = {"operating_point": point, "needs_grading": needs_grading(finding.score, point)}
    return result.model_copy(update={"retinopathy": finding.model_copy(update=changes)})


def triage_visit(images: Sequence[tuple[Eye | None, Result]]) -> Triage:
    """Triage a visit from the (eye, result) pairs of its images.

    Parameters
    ----------
    images : sequence of (Eye or None, Result)
        Results without a retinopathy finding are ignored. If the results have different operating points,
        the most sensitive thresholds apply.

    Returns
    -------
    Triage
    """
    findings = [(eye, result.retinopathy) for eye, result in images if result.retinopathy]
    score = combine_scores((eye, finding.score) for eye, finding in findings) if findings else None
    calibrated = [(eye, finding) for eye, finding in findings if finding.operating_point]
    points = [finding.operating_point for _, finding in findings if finding.operating_point]
    calibrated_score = combine_scores((eye, finding.score) for eye, finding in calibrated) if points else 0
    if any(_is_sufficient_for_referral(result) for _, result in images) or any(
        calibrated_score >= p.refer for p in points
    ):
        return Triage("refer", score, any(is_urgent(finding) for _, finding in findings))
    is_suspicious = any(finding.needs_grading or is_urgent(finding) for _, finding in findings)
    has_macular_exudates = any(result.exudates and result.exudates.is_macular for _, result in images)
    if is_suspicious or has_macular_exudates or any(calibrated_score >= point.review for point in points):
        return Triage("review", score)
    return Triage("clear", score)


def is_urgent(finding: Retinopathy) -> bool:
    """Return whether severe or proliferative retinopathy is likely enough to make a referral urgent."""
    point = finding.operating_point
    return finding.grade >= MIN_URGENT_GRADE or bool(point and (finding.severe_score or 0) >= point.urgent)


def _is_sufficient_for_referral(result: Result) -> bool:
    """Return whether one image justifies a referral, whatever the other images show."""
    finding, exudates = result.retinopathy, result.exudates
    macular_score = exudates.score if exudates and exudates.is_macular else None
    if finding and finding.operating_point:
        return finding.grade >= MIN_URGENT_GRADE or (macular_score or 0) >= finding.operating_point.refer
    # Results of pipeline version 1 have no operating point: each of their findings is a referral.
    return macular_score is not None or bool(finding and finding.referable)


def _compute_logit(probability: float) -> float:
    clipped = min(max(probability, _MIN_PROBABILITY), 1 - _MIN_PROBABILITY)
    return math.log(clipped / (1 - clipped))

"""Findings from the fusion model's probabilities, made consistent with each other and with the lesions."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from retina_core.disease.classifier import GRADE_CLASS_NAMES
from retina_core.disease.features import DiseaseFeatures
from retina_core.disease.lesions import LesionMap
from retina_core.disease.macula import Macula
from retina_core.models.registry import Model
from retina_core.result import Exudates, LesionType, OperatingPoint, OtherDisease, Retinopathy
from retina_core.triage import MIN_REFERABLE_GRADE, MIN_REFERABLE_SCORE, needs_grading
from retina_core.utils.typing import Array

# The outputs of the fusion model.
FUSED_CLASS_NAMES = (*GRADE_CLASS_NAMES, "other_disease", "exudates")
# In an image that is graded as diseased, a lesion candidate is accepted from this logit if none reaches 0.
MIN_CANDIDATE_LOGIT = -2.5


@dataclass(frozen=True)
class DiseaseGrades:
    """The findings of one image, and the lesions that agree with its grade."""

    retinopathy: Retinopathy
    exudates: Exudates
    other_disease: OtherDisease
    lesion_maps: dict[LesionType, LesionMap]


def grade_disease(features: DiseaseFeatures, macula: Macula | None, model: Model) -> DiseaseGrades:
    """Run the fusion `model` on `features`, and apply the thresholds on its card."""
    scores = compute_scores(model.run(features.vector[None])["logits"][0])
    return build_findings(scores, model.card.settings, features, macula)


def compute_scores(logits: Array) -> dict[str, float]:
    """Convert the fusion model's logits to probabilities that do not contradict each other.

    Hard exudates mean at least grade 2, and a grade is never more probable than a lower one.
    """
    scores = dict(zip(FUSED_CLASS_NAMES, expit(logits.astype(float)).round(6).tolist(), strict=True))
    scores["grade_2"] = max(scores["grade_2"], scores["exudates"])
    scores["grade_1"] = max(scores["grade_1"], scores["grade_2"])
    scores["grade_3"] = min(scores["grade_3"], scores["grade_2"])
    scores["grade_4"] = min(scores["grade_4"], scores["grade_3"])
    return scores


def build_findings(
    scores: Mapping[str, float],
    thresholds: Mapping[str, float],
    features: DiseaseFeatures,
    macula: Macula | None,
) -> DiseaseGrades:
    """Build the findings from the `scores` of `compute_scores`."""
    exudates = _grade_exudates(scores["exudates"], features, macula)
    grade = select_grade(scores)
    lesion_maps = _select_lesions(features.lesion_maps, grade, exudates.present)
    # Grades 1 and 2 are defined by these lesions alone. Higher grades have signs that are not segmented.
    while grade in (1, 2) and not any(lesion_map.area for lesion_map in lesion_maps.values()):
        grade -= 1
    operating_point = interpolate_operating_point(thresholds, features.resolution)
    retinopathy = Retinopathy(
        score=scores["grade_2"],
        referable=grade >= MIN_REFERABLE_GRADE,
        grade=grade,
        needs_grading=needs_grading(scores["grade_2"], operating_point),
        severe_score=scores["grade_3"],
        operating_point=operating_point,
    )
    other_score = scores["other_disease"]
    other_disease = OtherDisease(score=other_score, suspected=other_score >= thresholds["other_disease"])
    return DiseaseGrades(retinopathy, exudates, other_disease, lesion_maps)


def interpolate_operating_point(thresholds: Mapping[str, float], resolution: float) -> OperatingPoint:
    """Return the operating point for an image with the given `DiseaseFeatures.resolution`.

    Early disease scores lower in an image that does not resolve small lesions, so the same sensitivity
    requires a lower `review` threshold.
    """
    review = np.interp(resolution, (0, 1), (thresholds["low_resolution_review"], thresholds["review"]))
    return OperatingPoint.model_validate({**thresholds, "review": round(review, 6)})


def select_grade(scores: Mapping[str, float]) -> int:
    """Return the most probable grade on the more probable side of the referral boundary."""
    probabilities = -np.diff([1, *(scores[name] for name in GRADE_CLASS_NAMES), 0])
    if scores["grade_2"] >= MIN_REFERABLE_SCORE:
        return MIN_REFERABLE_GRADE + int(probabilities[MIN_REFERABLE_GRADE:].argmax())
    return int(probabilities[:MIN_REFERABLE_GRADE].argmax())


def _select_lesions(
    lesion_maps: Mapping[LesionType, LesionMap], grade: int, has_exudates: bool
) -> dict[LesionType, LesionMap]:
    """Keep the lesion types that `grade` allows on the international scale."""
    is_allowed = {
        "microaneurysms": grade >= 1,
        "haemorrhages": grade >= MIN_REFERABLE_GRADE,
        "cotton_wool": grade >= MIN_REFERABLE_GRADE,
        "exudates": has_exudates,
    }
    max_logit = max((lesion_maps[name].max_logit for name in lesion_maps if is_allowed[name]), default=0)
    offset = 0.5 - max_logit if MIN_CANDIDATE_LOGIT <= max_logit < 0 else 0
    return {
        name: lesion_map.shift_logits(offset) if is_allowed[name] else LesionMap.empty_like(lesion_map)
        for name, lesion_map in lesion_maps.items()
    }


def _grade_exudates(score: float, features: DiseaseFeatures, macula: Macula | None) -> Exudates:
    points = features.exudate_points if score >= MIN_REFERABLE_SCORE else np.empty((0, 2))
    macular_grade = macula.grade_exudates(points) if macula else None
    distance = macula.measure_distance(points) if macula and macula.has_disc and macular_grade else None
    return Exudates(
        score=score,
        present=len(points) > 0,
        macular_grade=macular_grade,
        fovea_distance=None if distance is None else round(distance, 3),
    )

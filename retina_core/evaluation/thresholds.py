"""Selection of the triage thresholds from graded visits."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from retina_core.datasets.labels import has_macular_exudates
from retina_core.datasets.manifest import Sample, group_indices_by_patient
from retina_core.result import OperatingPoint
from retina_core.triage import MIN_REFERABLE_GRADE, MIN_REFERABLE_SCORE, MIN_URGENT_GRADE, combine_scores
from retina_core.utils.typing import Array

DEFAULT_SENSITIVITY = 0.95
MAX_FALSE_REFERRAL_RATE = 0.03
URGENT_SENSITIVITY = 0.9


@dataclass(frozen=True)
class GradedVisit:
    """One patient's images, as indices into a sequence of samples, and the reference standard."""

    indices: list[int]
    is_referable: bool
    is_severe: bool


def list_graded_visits(samples: Sequence[Sample]) -> list[GradedVisit]:
    """Return one visit for each patient whose images all have a `dr_grade`."""
    visits = []
    for indices in group_indices_by_patient(samples):
        grades = [grade for index in indices if (grade := samples[index].dr_grade) is not None]
        if len(grades) == len(indices):
            has_maculopathy = any(samples[i].maculopathy or has_macular_exudates(samples[i]) for i in indices)
            is_referable = max(grades) >= MIN_REFERABLE_GRADE or has_maculopathy
            visits.append(GradedVisit(indices, is_referable, max(grades) >= MIN_URGENT_GRADE))
    return visits


def compute_visit_scores(samples: Sequence[Sample], visits: Sequence[GradedVisit], scores: Array) -> Array:
    """Combine the `scores` of `samples`, which are NaN for ungradable images, for each visit.

    A visit that lacks a gradable image of one of its eyes gets NaN, since no threshold could clear it.
    """
    visit_scores = np.full(len(visits), np.nan)
    for visit_index, visit in enumerate(visits):
        pairs = [(samples[index].eye, scores[index]) for index in visit.indices if np.isfinite(scores[index])]
        if {eye for eye, _ in pairs} == {samples[index].eye for index in visit.indices}:
            visit_scores[visit_index] = combine_scores(pairs)
    return visit_scores


def select_operating_point(
    visits: Sequence[GradedVisit], visit_scores: Array, severe_scores: Array, sensitivity: float
) -> OperatingPoint:
    """Select the thresholds on the visits that have a score.

    Parameters
    ----------
    visits : sequence of GradedVisit
        Must include referable and non-referable visits.
    visit_scores : (V,) float array
        From `compute_visit_scores`.
    severe_scores : (N,) float array
        The `severe_score` of each image, or NaN.
    sensitivity : float
        The fraction of referable visits that must reach a grader or a referral.

    Returns
    -------
    OperatingPoint
        `refer` keeps false referrals within `MAX_FALSE_REFERRAL_RATE`, and `urgent` marks
        `URGENT_SENSITIVITY` of the severe visits.
    """
    has_score = np.isfinite(visit_scores)
    is_referable = np.array([visit.is_referable for visit in visits])
    review = np.quantile(visit_scores[is_referable & has_score], 1 - sensitivity, method="lower")
    refer = select_specific_threshold(visit_scores[~is_referable & has_score], MAX_FALSE_REFERRAL_RATE)
    severe = [np.nanmax(severe_scores[v.indices]) for v in compress(visits, has_score) if v.is_severe]
    urgent = np.quantile(severe, 1 - URGENT_SENSITIVITY, method="lower") if severe else 1
    return OperatingPoint(
        review=min(review, MIN_REFERABLE_SCORE),
        refer=max(refer, MIN_REFERABLE_SCORE),
        urgent=min(urgent, MIN_REFERABLE_SCORE),
    )


def select_specific_threshold(negative_scores: Array, max_false_positive_rate: float) -> float:
    """Return a threshold that at most `max_false_positive_rate` of `negative_scores` reach."""
    return round(float(np.quantile(negative_scores, 1 - max_false_positive_rate, method="higher")) + 1e-6, 6)

"""Graded visits with their scores, on which an operating point is selected and measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from retina_core.datasets.manifest import Sample
from retina_core.disease.grading import interpolate_operating_point
from retina_core.evaluation.bootstrap import bootstrap_metric, bootstrap_metric_by_group
from retina_core.evaluation.metrics import compute_auc
from retina_core.evaluation.thresholds import GradedVisit, compute_visit_scores, list_graded_visits
from retina_core.models.card import MetricIntervals
from retina_core.training.review_thresholds import select_review_thresholds
from retina_core.utils.typing import Array


@dataclass(frozen=True)
class ScoredVisits:
    """Parallel sequences with one entry for each visit."""

    graded_visits: list[GradedVisit]
    first_samples: list[Sample]
    scores: Array
    resolutions: Array

    @classmethod
    def from_images(cls, samples: Sequence[Sample], scores: Array, resolutions: Array) -> ScoredVisits:
        """Combine each image's score and resolution. A visit whose scores are all NaN is omitted."""
        visits = list_graded_visits(samples)
        indices = [visit.indices[0] for visit in visits]
        visit_scores = compute_visit_scores(samples, visits, scores)
        all_visits = cls(visits, [samples[index] for index in indices], visit_scores, resolutions[indices])
        return all_visits.select(np.isfinite(visit_scores))

    @property
    def is_referable(self) -> Array:
        """Each visit's label."""
        return np.array([visit.is_referable for visit in self.graded_visits], bool)

    @property
    def set_names(self) -> Array:
        """Each visit's set."""
        return np.array([sample.set_name for sample in self.first_samples])

    @property
    def has_both_classes(self) -> bool:
        """Whether there are visits with referable disease and without."""
        return len(set(self.is_referable)) == 2

    def select(self, mask: Array) -> ScoredVisits:
        """Return the visits for which the boolean `mask` is true."""
        graded_visits, first_samples = compress(self.graded_visits, mask), compress(self.first_samples, mask)
        return ScoredVisits([*graded_visits], [*first_samples], self.scores[mask], self.resolutions[mask])

    def select_review_thresholds(self) -> dict[str, float]:
        """Return `review` and `low_resolution_review`."""
        return select_review_thresholds(self.scores, self.is_referable, self.resolutions >= 0.5)

    def measure_triage(self, settings: Mapping[str, float], *, by_group: bool = True) -> MetricIntervals:
        """Measure the AUC and the outcomes at `settings`, if `by_group` also for each set, sex and age."""
        is_referable, is_referred = self.is_referable, self.scores >= settings["refer"]
        is_cleared = self.scores < [interpolate_operating_point(settings, r).review for r in self.resolutions]
        metrics: MetricIntervals = {}
        for name, metric, is_included, columns in (
            ("AUC by visit", compute_auc, np.ones_like(is_referable), (is_referable, self.scores)),
            ("referable visits not cleared", np.mean, is_referable, (~is_cleared,)),
            ("referable visits referred", np.mean, is_referable, (is_referred,)),
            ("other visits cleared", np.mean, ~is_referable, (is_cleared,)),
            ("other visits referred", np.mean, ~is_referable, (is_referred,)),
        ):
            samples = list(compress(self.first_samples, is_included))
            values = [column[is_included] for column in columns]
            if by_group:
                metrics |= bootstrap_metric_by_group(name, metric, samples, *values)
            else:
                metrics |= bootstrap_metric(name, metric, [sample.patient_key for sample in samples], *values)
        return metrics

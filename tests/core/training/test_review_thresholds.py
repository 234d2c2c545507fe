import numpy as np
import pytest
from scipy.special import expit

from retina_core.training.review_thresholds import select_review_thresholds


def sample_visits(count, separation):
    rng = np.random.default_rng(count)
    is_referable = rng.random(count) < 0.3
    return expit(rng.normal(-3 + separation * is_referable, 1)), is_referable


def test_select_review_thresholds_reaches_sensitivity_in_each_stratum():
    scores, is_referable = map(
        np.concatenate, zip(sample_visits(3000, 3), sample_visits(3001, 1.5), strict=True)
    )
    is_resolved = np.arange(len(scores)) < 3000
    thresholds = select_review_thresholds(scores, is_referable, is_resolved)
    sensitivity, low_resolution_sensitivity = (
        np.mean(scores[mask & is_referable] >= thresholds[name])
        for name, mask in (("review", is_resolved), ("low_resolution_review", ~is_resolved))
    )
    assert low_resolution_sensitivity == pytest.approx(0.95, abs=0.015)
    assert 0.965 < sensitivity < 0.995  # the resolved stratum has a safety margin
    assert thresholds["review"] > 2 * thresholds["low_resolution_review"]


def test_select_review_thresholds_pools_small_stratum():
    scores, is_referable = sample_visits(3000, 2)
    thresholds = select_review_thresholds(scores, is_referable, np.arange(3000) < 10)
    assert thresholds["review"] == pytest.approx(thresholds["low_resolution_review"], abs=0.002)

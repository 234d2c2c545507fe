"""Tests of the grouping methods on the thesis's phantoms."""

import numpy as np
import pytest

from retina_core.grouping.perceptual import FOR_DRAWINGS
from tests.support.grouping_phantoms import PHANTOM_FACTORIES, is_correctly_grouped, make_phantom


def evaluate_phantoms(kernel, category, seeds):
    cases = (make_phantom(category, seed) for seed in seeds)
    return [
        is_correctly_grouped(FOR_DRAWINGS[kernel].group(elements).labels, true_labels)
        for elements, true_labels in cases
    ]


def test_group_5d_meets_overall_and_per_category_accuracy():
    is_correct = np.array(
        [evaluate_phantoms("5d", category, range(100, 110)) for category in PHANTOM_FACTORIES]
    )
    assert is_correct.mean() >= 0.9
    assert is_correct.mean(axis=1).min() >= 0.7


@pytest.mark.parametrize("category", ["A crossing", "A1 Euler spiral", "B bifurcation", "C parallel"])
def test_group_4d_recovers_vessels_in_supported_categories(category):
    assert evaluate_phantoms("4d", category, range(100, 103)) == [True] * 3

"""Tests of the estimate of the disc-fovea distance."""

from types import SimpleNamespace

import numpy as np
import pytest

from retina_core.anatomy.disc import OpticDisc
from retina_core.anatomy.eye_size import estimate_disc_fovea_distance
from retina_core.anatomy.landmarks import Anatomy
from retina_core.result_builder import build_estimated_scale


@pytest.mark.parametrize("distance", [270, 350, 400, 450, 600])
@pytest.mark.parametrize("is_round_field", [False, True])
def test_estimate_follows_distinct_fovea_on_any_camera(distance, is_round_field):
    actual = estimate_disc_fovea_distance(1.1 * distance, distance, 1.0, is_round_field)
    assert actual == pytest.approx(distance, rel=0.03)


def test_estimate_discounts_uncertain_fovea():
    assert estimate_disc_fovea_distance(410, 250, 0.7, True) == pytest.approx(400, rel=0.03)


@pytest.mark.parametrize("distance", [250, 650])
def test_estimate_without_fovea_follows_disc_outside_standard_field(distance):
    assert estimate_disc_fovea_distance(distance, None, 0, True) == pytest.approx(distance, rel=0.06)


@pytest.mark.parametrize(("expected_distance", "fovea_distance"), [(324, 290), (480, 490)])
def test_estimate_ignores_field_that_disc_and_fovea_contradict(expected_distance, fovea_distance):
    round_estimate, cropped_estimate = (
        estimate_disc_fovea_distance(expected_distance, fovea_distance, 0.6, is_round_field)
        for is_round_field in (True, False)
    )
    assert round_estimate == cropped_estimate


@pytest.mark.parametrize("distance", range(250, 650, 25))
def test_field_changes_estimate_by_less_than_8_percent(distance):
    assert estimate_disc_fovea_distance(distance, None, 0, True) == pytest.approx(distance, rel=0.08)


def test_estimate_is_none_without_evidence():
    assert estimate_disc_fovea_distance(None, None, 0, True) is None


@pytest.mark.parametrize(
    ("disc_diameter", "fovea", "has_scale"),
    [(115, None, False), (115, np.array([800.0, 512.0]), True), (150, None, True), (225, None, True)],
)
def test_scale_of_wide_field_requires_fovea(disc_diameter, fovea, has_scale):
    disc = OpticDisc(np.array([512.0, 512.0]), disc_diameter, np.zeros((0, 2)), None, 1)
    scale = build_estimated_scale(Anatomy(disc, fovea, is_round_field=True), SimpleNamespace(step=2))
    assert (scale is not None) == has_scale

"""Tests of the detection and plausibility of the landmarks."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from retina_core.anatomy.landmarks import find_anatomy
from retina_core.anatomy.localization import Landmark, localize_landmarks
from retina_core.biomarkers.measure import _measure_calibres, _measure_disc
from retina_core.imaging.grid import GridImage
from retina_core.models.registry import load_model
from retina_core.result import IMPLAUSIBLE_DISC
from tests.support.anatomy import make_left_eye_anatomy


@pytest.mark.parametrize("disc_options", [{"diameter": 240}, {"corner_count": 5}], ids=["large", "irregular"])
def test_implausible_disc_makes_dependent_measurements_missing(disc_options):
    anatomy = make_left_eye_anatomy(**disc_options)
    values = _measure_disc(anatomy, "colour") | _measure_calibres([], anatomy, {}, np.ones((9, 9), bool))
    assert {"crae", "cup_to_disc_ratio"} <= values.keys()
    assert set(values.values()) == {IMPLAUSIBLE_DISC}


def test_anatomy_derives_no_scale_from_irregular_disc_alone():
    assert replace(make_left_eye_anatomy(), fovea=None).microns_per_pixel == pytest.approx(12)
    assert replace(make_left_eye_anatomy(corner_count=5), fovea=None).microns_per_pixel is None


@pytest.mark.parametrize(("offset", "is_kept"), [((0, 0), True), ((-100, 300), False)])
def test_find_anatomy_keeps_weak_fovea_only_at_expected_position(fundus_image, offset, is_kept):
    image = GridImage.from_pixels(fundus_image)
    localization = localize_landmarks(image, load_model("layout"))
    localization = replace(localization, fovea=Landmark(localization.fovea.point + offset, 0.05))
    assert (find_anatomy(image, localization, "colour", load_model("disc")).fovea is not None) == is_kept


def test_find_anatomy_finds_fovea_in_scan_with_disc_at_edge(fundus_image):
    pixels = cv2.resize(np.ascontiguousarray(fundus_image[150:750, 150:750, [1, 1, 1]]), (768, 768))
    image = GridImage.from_pixels(pixels)
    anatomy = find_anatomy(image, localize_landmarks(image, load_model("layout")), "slo", load_model("disc"))
    assert image.grid.points_to_input(anatomy.fovea) == pytest.approx((384, 384), abs=35)
    assert anatomy.right_eye_probability < 0.1

"""Tests of the disease stage on a real fundus image."""

import cv2
import numpy as np
import pytest

import retina_core
from retina_core.analysis import examine
from retina_core.result import DISEASE_FIELDS
from retina_core.visualization.masks import draw_masks
from tests.support.images import FOVEA, add_exudates, add_haemorrhages, encode_png


@pytest.fixture(scope="module")
def normal_result(fundus_image):
    return retina_core.analyze(encode_png(fundus_image))


def test_assess_disease_does_not_refer_normal_eye(normal_result):
    assert not normal_result.retinopathy.referable
    assert (normal_result.exudates.present, normal_result.exudates.macular_grade) == (False, 0)
    assert normal_result.lesions["exudates"].count == 0
    assert "does not rule diabetes out" in normal_result.diabetes.trained_on


@pytest.mark.parametrize(("offset", "grade"), [((40, 30), 2), ((250, -90), 1)])
def test_assess_disease_segments_and_grades_synthetic_exudates(fundus_image, offset, grade):
    pixels, expected_mask = add_exudates(fundus_image, np.add(FOVEA, offset))
    state = examine(encode_png(pixels))
    predicted_mask = draw_masks(state, state.retina.grid)["exudates"] > 0
    assert 2 * np.sum(predicted_mask & expected_mask) / (predicted_mask.sum() + expected_mask.sum()) > 0.6
    assert state.result.exudates.macular_grade == grade
    assert state.result.lesions["exudates"].area_px == pytest.approx(predicted_mask.sum(), rel=0.1)
    expected_distance = (
        np.hypot(*(np.argwhere(expected_mask)[:, ::-1] - FOVEA).T).min() / state.result.disc.diameter_px
    )
    assert state.result.exudates.fovea_distance == pytest.approx(expected_distance, abs=0.2)


def test_assess_disease_refers_eye_with_many_lesions(fundus_image, normal_result):
    result = retina_core.analyze(encode_png(add_haemorrhages(add_exudates(fundus_image, (600, 400))[0])))
    assert result.retinopathy.referable
    assert result.lesions["haemorrhages"].count > 10
    assert result.diabetes.score > 5 * normal_result.diabetes.score


def test_assess_disease_omits_macular_grade_without_macula(fundus_image):
    result = retina_core.analyze(encode_png(cv2.resize(fundus_image[200:620, 20:330], None, fx=2, fy=2)))
    assert result.exudates.macular_grade is None
    assert "macula" in result.missing["macular_grade"]


@pytest.mark.parametrize(
    ("degrade", "modality", "expected_reason"),
    [
        (lambda pixels: pixels[..., 1], None, "only colour"),
        (lambda pixels: pixels, "slo", "only colour"),
        (lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 8), None, "ungradable"),
    ],
    ids=["red-free", "slo", "blurred"],
)
def test_assess_disease_reports_null_for_unassessable_image(fundus_image, degrade, modality, expected_reason):
    result = retina_core.analyze(encode_png(degrade(fundus_image)), modality=modality)
    for name in DISEASE_FIELDS:
        assert getattr(result, name) is None
        assert expected_reason in result.missing[name]

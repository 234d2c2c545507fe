"""Tests of the findings that are derived from the fusion model's scores."""

import numpy as np
import pytest
from scipy.special import logit

from retina_core.disease.features import DiseaseFeatures
from retina_core.disease.grading import FUSED_CLASS_NAMES, build_findings, compute_scores
from retina_core.disease.lesions import LESION_TYPES, LEVELS_PER_LOGIT, ZERO_POINT, LesionMap
from retina_core.disease.macula import Macula

THRESHOLDS = {"review": 0.1, "low_resolution_review": 0.04, "refer": 0.6, "urgent": 0.2, "other_disease": 0.5}
MACULA = Macula(np.array([50.0, 50.0]), radius=20, is_visible=True, has_disc=True)
OCCLUDED_MACULA = Macula(MACULA.fovea, radius=20, is_visible=False, has_disc=True)
INSIDE_MACULA, OUTSIDE_MACULA = (60, 50), (90, 50)


def compute_grades(lesions, macula=MACULA, **probabilities):
    """Grade one-pixel `lesions`, given as {lesion type: [((x, y), logit)]}."""
    lesion_maps = {name: LesionMap(np.zeros((100, 100), np.uint8)) for name in LESION_TYPES}
    for lesion_type, pixels in lesions.items():
        for (x, y), pixel_logit in pixels:
            lesion_maps[lesion_type].quantized_logits[y, x] = ZERO_POINT + LEVELS_PER_LOGIT * pixel_logit
    scores = compute_scores(logit([probabilities.get(name, 0.01) for name in FUSED_CLASS_NAMES]))
    return build_findings(scores, THRESHOLDS, DiseaseFeatures(lesion_maps, None, 1024), macula)


@pytest.mark.parametrize(
    ("positions", "macula", "grade", "distance"),
    [
        ([], MACULA, 0, None),
        ([OUTSIDE_MACULA], MACULA, 1, 2),
        ([OUTSIDE_MACULA, INSIDE_MACULA], MACULA, 2, 0.5),
        ([(70, 50)], MACULA, 2, 1),
        ([], None, None, None),
        ([INSIDE_MACULA], None, None, None),
        ([], OCCLUDED_MACULA, None, None),
        ([OUTSIDE_MACULA], OCCLUDED_MACULA, None, None),
        ([INSIDE_MACULA], OCCLUDED_MACULA, 2, 0.5),
    ],
)
def test_build_findings_computes_macular_grade(positions, macula, grade, distance):
    lesions = {"exudates": [(position, 5) for position in positions]}
    actual = compute_grades(lesions, macula, exudates=0.95 if positions else 0.1).exudates
    assert (actual.present, actual.macular_grade, actual.fovea_distance) == (bool(positions), grade, distance)


@pytest.mark.parametrize(
    ("probabilities", "expected_grade"),
    [
        ((0.4, 0.3, 0.01, 0.01), 0),
        ((0.8, 0.3, 0.01, 0.01), 1),
        ((0.6, 0.55, 0.2, 0.01), 2),
        ((0.99, 0.9, 0.5, 0.05), 3),
        ((0.99, 0.9, 0.7, 0.6), 4),
    ],
)
def test_build_findings_selects_most_probable_grade(probabilities, expected_grade):
    lesions = {"microaneurysms": [(OUTSIDE_MACULA, 3)]}
    actual = compute_grades(lesions, **dict(zip(FUSED_CLASS_NAMES, probabilities, strict=False)))
    assert actual.retinopathy.grade == expected_grade


def test_build_findings_requires_grading_for_high_score_without_lesions():
    actual = compute_grades({}, grade_2=0.9).retinopathy
    assert (actual.grade, actual.referable, actual.needs_grading) == (0, False, True)


def test_build_findings_accepts_faint_lesion_in_diseased_image():
    actual = compute_grades({"haemorrhages": [(OUTSIDE_MACULA, -1), (INSIDE_MACULA, -2)]}, grade_2=0.9)
    assert (actual.retinopathy.grade, actual.lesion_maps["haemorrhages"].area) == (2, 1)


def test_build_findings_keeps_grade_consistent_with_lesions():
    rng = np.random.default_rng(0)
    grades = set()
    for probabilities in rng.random((400, len(FUSED_CLASS_NAMES))):
        lesions = {name: [(OUTSIDE_MACULA, rng.uniform(-6, 4))] for name in LESION_TYPES}
        actual = compute_grades(lesions, **dict(zip(FUSED_CLASS_NAMES, probabilities, strict=True)))
        finding = actual.retinopathy
        reported_types = {name for name, lesion_map in actual.lesion_maps.items() if lesion_map.area}
        assert finding.referable == (finding.grade >= 2)
        assert finding.needs_grading or not finding.referable
        assert actual.exudates.present == ("exudates" in reported_types)
        assert {0: not reported_types, 1: reported_types == {"microaneurysms"}, 2: bool(reported_types)}.get(
            finding.grade, True
        )
        grades.add(finding.grade)
    assert grades == {0, 1, 2, 3, 4}


@pytest.mark.parametrize(("field_diameter_px", "expected"), [(400, 0.04), (768, 0.07), (3000, 0.1)])
def test_build_findings_lowers_review_threshold_at_low_resolution(field_diameter_px, expected):
    lesion_maps = {name: LesionMap(np.zeros((8, 8), np.uint8)) for name in LESION_TYPES}
    features = DiseaseFeatures(lesion_maps, None, field_diameter_px)
    findings = build_findings(dict.fromkeys(FUSED_CLASS_NAMES, 0.01), THRESHOLDS, features, MACULA)
    assert findings.retinopathy.operating_point.review == expected

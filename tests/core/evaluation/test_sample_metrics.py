"""Image-level metrics on constructed results."""

import pytest

from retina_core.datasets.manifest import PointAnnotation
from retina_core.evaluation.pooling import pool_metrics
from retina_core.evaluation.sample_metrics import score_anatomy, score_disease, score_quality_gate
from retina_core.result import Point, Retinopathy
from tests.support.datasets import make_result, make_sample


def score_pairs(score, pairs):
    return pool_metrics(metric for sample, result in pairs for metric in score(sample, result))


def test_score_quality_gate_separates_quality_grades():
    pairs = [
        (make_sample(quality="good"), make_result(quality=0.9)),
        (make_sample(quality="good"), make_result("ungradable", quality=0.4)),
        (make_sample(quality="usable", modality="slo"), make_result(quality=0.5, modality="slo")),
        (make_sample(quality="poor"), make_result(quality=0.6)),
        (make_sample(quality="poor"), make_result("ungradable", quality=0.1)),
        (make_sample(quality="poor"), make_result("rejected")),
        (make_sample(findings="Cataract"), make_result("ungradable")),
        (make_sample(modality="widefield"), make_result("rejected")),
        (make_sample(gradable=False), make_result()),
    ]
    assert score_pairs(score_quality_gate, pairs) == pytest.approx(
        {
            "analysed": 2 / 3,
            "good_analysed": 1 / 2,
            "poor_stopped": 2 / 3,
            "quality_auc": 5 / 6,
            "modality_accuracy": 1,
            "unusable_stopped": 1 / 2,
        }
    )


def test_score_anatomy_applies_landmark_tolerance():
    annotations = [PointAnnotation("disc", 0, 0), PointAnnotation("fovea", 100, 0)]
    sample = make_sample(eye="left", annotations=annotations)
    result = make_result(eye="left", disc=Point(x=11, y=0), fovea=Point(x=110, y=0))
    metrics = pool_metrics(score_anatomy(sample, result, (200, 300)))
    assert metrics == {"eye_accuracy": 1, "disc_found": 0, "fovea_found": 1}


def test_score_disease_counts_missing_grade_as_incorrect():
    referable = Retinopathy.model_construct(score=0.9, referable=True)
    non_referable = Retinopathy.model_construct(score=0.1, referable=False)
    pairs = [
        (make_sample(dr_grade=3), make_result(retinopathy=referable)),
        (make_sample(dr_grade=4), make_result("ungradable")),
        (make_sample(dr_grade=1), make_result(retinopathy=non_referable)),
        (make_sample(dr_grade=0, dme_grade=0), make_result()),
    ]
    assert score_pairs(score_disease, pairs) == {
        "severe_referred": 1 / 2,
        "referable_auc": 1,
        "referable_sensitivity": 1,
        "referable_specificity": 1 / 2,
        "macular_grade_accuracy": 0,
        "disease_scored": 0,
    }

"""Junction metrics on constructed detections."""

import pytest

from retina_core.datasets.manifest import PointAnnotation
from retina_core.evaluation.junction_metrics import score_angles, score_junctions
from retina_core.evaluation.pooling import pool_metrics
from retina_core.result import Bifurcation, Junction
from tests.support.datasets import make_result, make_sample


@pytest.mark.parametrize("scale", [1, 3])
def test_score_junctions_matches_within_scaled_radius(scale):
    annotations = [
        PointAnnotation(point_type, x * scale, 0)
        for point_type, x in (("bifurcation", 0), ("crossing", 100), ("crossing", 200))
    ]
    junctions = [
        Junction(x=x * scale, y=0, kind="bifurcation", crossing_probability=probability)
        for x, probability in ((5, 0.1), (108, 0.4), (209, 0.2))
    ]
    sample, result = make_sample(annotations=annotations), make_result(junctions=junctions)
    assert pool_metrics(score_junctions(sample, result, (565 * scale, 600 * scale))) == pytest.approx(
        {"junction_f1": 2 / 3, "junction_f1_5px": 1 / 3, "junction_kind_accuracy": 1 / 2, "crossing_auc": 1}
    )


def test_score_junctions_counts_rejected_image_as_no_detections():
    sample = make_sample(annotations=[PointAnnotation("bifurcation", 1, 1)])
    assert pool_metrics(score_junctions(sample, make_result("rejected"), (9, 9)))["junction_f1"] == 0


def test_score_angles_reports_median_error_of_matches():
    sample = make_sample(annotations=[PointAnnotation("angle", x, 0, degrees=70) for x in (0, 50, 100, 150)])
    bifurcations = [
        Bifurcation.model_construct(x=x, y=0, theta=theta) for x, theta in ((0, 71), (50, 67), (100, 120))
    ]
    metrics = pool_metrics(score_angles(sample, make_result(bifurcations=bifurcations), (565, 565)))
    assert metrics == {"angles_measured": 3 / 4, "angle_error_deg": 3}

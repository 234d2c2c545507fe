"""Metrics over several images of a patient, on constructed results."""

import pytest

from retina_core.evaluation.patient_metrics import (
    compute_diabetes_metrics,
    compute_repeatability,
    compute_screening_metrics,
)
from retina_core.result import Diabetes
from tests.support.datasets import make_result, make_sample
from tests.support.findings import make_scored_result


def make_crae_results(rows):
    return {
        make_sample(person=person, eye=eye): make_result(biomarkers={"crae": crae})
        for person, eye, values in rows
        for crae in values
    }


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param([("a", None, (1, 2)), ("b", None, (5, 6)), ("c", None, (9, 10))], id="without_eye"),
        pytest.param(
            [("a", "left", (1, 2)), ("a", "right", (5, 6)), ("b", "left", (9, 10)), ("c", None, (0, 99))],
            id="two_views",
        ),
    ],
)
def test_compute_repeatability_groups_images_by_eye(rows):
    metrics = compute_repeatability(make_crae_results(rows))
    # The mean squares are 32 between eyes and 0.5 within them.
    assert metrics["icc_crae"] == pytest.approx(31.5 / 32.5)
    assert metrics["icc_lowest"] == metrics["icc_median"] == 0
    assert metrics["biomarkers_filled"] == pytest.approx(1 / 9)


def test_compute_repeatability_requires_two_repeated_eyes():
    assert compute_repeatability(make_crae_results([("a", None, (1, 2)), ("b", None, (5,))])) == {}


def test_compute_diabetes_metrics_averages_scores_by_patient():
    rows = [("1", True, 0.1), ("1", True, 0.9), ("2", False, 0.4), ("4000", True, 0.2)]
    results = {
        make_sample(person=person, dr_in_person=label): make_result(
            diabetes=Diabetes.model_construct(score=score)
        )
        for person, label, score in rows
    }
    assert compute_diabetes_metrics(results) == {"diabetes_auc": 0.5}


def test_compute_screening_metrics_scores_visit_outcomes():
    # Each row: the true grade, the score of both eyes, and the findings.
    rows = [(3, 0.9, ""), (2, 0.3, ""), (2, 0.01, ""), (0, 0.02, ""), (1, 0.7, ""), (0, 0.9, "glaucoma")]
    results = {
        make_sample(person=str(index), eye=eye, dr_grade=grade, findings=findings): make_scored_result(
            score, severe_score=0.3 * (grade == 3), eye=eye
        )
        for index, (grade, score, findings) in enumerate(rows)
        for eye in ("left", "right")
    }
    assert compute_screening_metrics(results) == pytest.approx(
        {
            "person_auc": 1 / 2,
            "person_caught": 2 / 3,
            "person_severe_caught": 1,
            "person_severe_urgent": 1,
            "person_referred": 1 / 3,
            "person_cleared": 1 / 2,
            "person_false_referrals": 1 / 2,
            "person_retakes": 0,
        }
    )

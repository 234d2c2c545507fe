"""Tests of the triage of a visit."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retina_core.result import Result
from retina_core.triage import triage_visit
from tests.support.findings import make_scored_result


@pytest.mark.parametrize(
    ("left_scores", "right_scores", "expected_action"),
    [
        ([0.02], [0.02], "clear"),
        ([0.15], [], "review"),
        ([0.15], [0.01], "clear"),
        ([0.15, 0.01], [0.08], "clear"),
        ([0.15], [0.15], "review"),
        ([0.3], [0.001], "review"),
        ([0.65], [0.01], "review"),
        ([0.65], [0.6], "refer"),
        ([0.9, 0.001], [0.001], "refer"),
    ],
)
def test_triage_visit_weighs_views_and_fellow_eye(left_scores, right_scores, expected_action):
    scores = [*(("left", score) for score in left_scores), *(("right", score) for score in right_scores)]
    assert triage_visit([(eye, make_scored_result(score)) for eye, score in scores]).action == expected_action


@pytest.mark.parametrize(
    ("result", "expected_urgent"),
    [
        (make_scored_result(0.55, grade=3), True),
        (make_scored_result(0.95, severe_score=0.25), True),
        (make_scored_result(0.95, severe_score=0.1), False),
        (make_scored_result(0.65, macular_score=0.65), False),
    ],
)
def test_triage_visit_refers_despite_healthy_fellow_eye(result, expected_urgent):
    triage = triage_visit([("left", result), ("right", make_scored_result(0.001))])
    assert (triage.action, triage.urgent) == ("refer", expected_urgent)


@pytest.mark.parametrize(
    "result", [make_scored_result(0.22, severe_score=0.21), make_scored_result(0.01, macular_score=0.55)]
)
def test_triage_visit_does_not_clear_possible_severe_or_macular_disease(result):
    assert triage_visit([("left", result), ("right", make_scored_result(0.001))]).action == "review"


@pytest.mark.parametrize(("grade", "expected_action"), [(0, "clear"), (2, "refer")])
def test_triage_visit_keeps_decision_of_pipeline_version_1(grade, expected_action):
    finding = {"score": 0.14, "referable": grade == 2, "grade": grade}
    result = Result.model_validate(
        {"status": "analysed", "retinopathy": finding, "versions": {"pipeline": "1"}}
    )
    assert result.retinopathy.needs_grading == (grade == 2)
    assert triage_visit([("left", result), ("right", make_scored_result(0.001))]).action == expected_action


@given(st.lists(st.tuples(st.sampled_from(["left", "right", None]), st.floats(0, 1)), min_size=1, max_size=6))
def test_triage_visit_is_order_independent_and_never_clears_image_that_needs_grading(scores):
    images = [(eye, make_scored_result(score)) for eye, score in scores]
    triage = triage_visit(images)
    assert triage == triage_visit(images[::-1])
    assert triage.score <= max(score for _, score in scores) + 2e-6
    if any(result.retinopathy.needs_grading for _, result in images):
        assert triage.action != "clear"

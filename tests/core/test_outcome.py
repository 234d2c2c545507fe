import random
from dataclasses import replace
from datetime import date, time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retina_core.evidence import EyeGrading, ImageAssessment
from retina_core.outcome import NO_REFERRAL_REASON, SAME_EYE_REASON, decide_outcome, list_retake_advice
from retina_core.result import Coverage, OperatingPoint, Retinopathy
from retina_core.signature import ANGLE_COUNT, RING_COUNT, encode_signature
from tests.support.results import DARK_RESULT, SLO_RESULT, make_gradable_result, make_ungraded_result

VISIT_DATE, RETAKE_DATE = date(2024, 3, 5), date(2024, 3, 19)


def assess_left(result, capture_date=VISIT_DATE):
    return ImageAssessment(capture_date, "left", result)


def assess_right(result, capture_date=VISIT_DATE):
    return ImageAssessment(capture_date, "right", result)


def assess_partial_right(*missing_parts):
    coverage = Coverage(readable_fraction=0.7, parts={}, missing_parts=missing_parts)
    return assess_right(make_gradable_result(coverage=coverage))


def make_signature(seed):
    byte_count = ANGLE_COUNT * RING_COUNT // 8
    return encode_signature(random.Random(seed).randbytes(byte_count), b"\xff" * byte_count)


def grade_image(image, grade, **findings):
    return replace(image, grading=EyeGrading(grade, **findings))


LEFT, RIGHT = assess_left(make_gradable_result()), assess_right(make_gradable_result())
QUEUED, FAILED = ImageAssessment(VISIT_DATE, is_pending=True), ImageAssessment(VISIT_DATE, has_failed=True)
REJECTED = ImageAssessment(VISIT_DATE, result=make_ungraded_result("rejected", reason="No retina."))
DARK_SEVERE_RESULT = DARK_RESULT.model_copy(update={"retinopathy": make_gradable_result(grade=4).retinopathy})
ABSENT, UNPHOTOGRAPHABLE = {"right": "absent"}, {"right": "unphotographable"}

CASES = [
    (
        [assess_left(make_gradable_result(grade=2))],
        {},
        "refer",
        "Left eye: Referable diabetic retinopathy, grade 2",
    ),
    ([assess_left(make_gradable_result(grade=3)), RIGHT], {}, "urgent", "grade 3 (severe)"),
    ([LEFT, assess_right(DARK_SEVERE_RESULT)], {}, "urgent", "Right eye: Referable"),
    (
        [LEFT, assess_right(make_gradable_result(macular_grade=2))],
        {},
        "refer",
        "Right eye: Exudates within one disc diameter",
    ),
    ([assess_left(make_gradable_result(grade=2)), QUEUED, FAILED], UNPHOTOGRAPHABLE, "refer", "grade 2"),
    ([replace(assess_left(make_gradable_result(grade=2)), is_pending=True)], {}, "refer", "grade 2"),
    (
        [ImageAssessment(VISIT_DATE, result=make_gradable_result(grade=2)), LEFT, RIGHT],
        {},
        "refer",
        "unknown eye",
    ),
    ([assess_left(make_gradable_result(grade=2, eye_disagrees=True))], {}, "refer", "grade 2"),
    ([LEFT, QUEUED, FAILED], {}, "pending", "still being analysed"),
    ([LEFT, replace(RIGHT, is_pending=True)], {}, "pending", "still being analysed"),
    ([LEFT, RIGHT, FAILED], {}, "review", "failed"),
    (
        [assess_left(make_gradable_result(eye_disagrees=True)), RIGHT],
        {},
        "review",
        "Left eye: A picture given as this eye",
    ),
    (
        [LEFT, assess_right(make_gradable_result(other_disease=True))],
        {},
        "review",
        "Right eye: A disease other than",
    ),
    ([assess_left(SLO_RESULT), FAILED], {}, "review", "failed"),
    (
        [assess_left(SLO_RESULT), assess_right(make_ungraded_result("analysed", "grey")), REJECTED],
        {},
        "not_screened",
        "ordinary colour",
    ),
    (
        [assess_left(make_ungraded_result("rejected", "widefield"))],
        UNPHOTOGRAPHABLE,
        "not_screened",
        "ordinary colour",
    ),
    ([], {}, "not_screened", "No picture is filed"),
    (
        [LEFT, assess_right(DARK_RESULT), assess_right(DARK_RESULT, RETAKE_DATE)],
        {},
        "refer_ungradable",
        "Right eye: Still not seen",
    ),
    (
        [LEFT, assess_left(make_gradable_result(), RETAKE_DATE)],
        {},
        "refer_ungradable",
        "Right eye: There is no picture.",
    ),
    ([LEFT], UNPHOTOGRAPHABLE, "refer_ungradable", "Right eye: It cannot be photographed."),
    ([], UNPHOTOGRAPHABLE, "refer_ungradable", "cannot be photographed"),
    ([LEFT, LEFT], {}, "retake", "Right eye: There is no picture."),
    ([LEFT, assess_right(DARK_RESULT), assess_right(DARK_RESULT)], {}, "retake", "Right eye: Too dark."),
    ([LEFT, assess_right(SLO_RESULT)], {}, "retake", "Right eye: The picture is not an ordinary"),
    ([assess_left(make_gradable_result(macular_grade=None)), RIGHT], {}, "retake", "Left eye: The macula"),
    (
        [assess_left(make_gradable_result(retinopathy=None)), RIGHT],
        {},
        "retake",
        "Left eye: The picture has no retinopathy verdict",
    ),
    ([LEFT, replace(RIGHT, eye=None)], {}, "retake", "Say which eye"),
    ([REJECTED], {}, "retake", "No retina."),
    ([assess_left(DARK_RESULT)], ABSENT, "retake", "Left eye: Too dark."),
    (
        [LEFT, assess_right(make_gradable_result(macular_grade=None))],
        ABSENT,
        "review",
        "Right eye: It is recorded as absent",
    ),
    ([LEFT, assess_right(DARK_RESULT)], ABSENT, "review", "Right eye: It is recorded as absent"),
    (
        [LEFT, grade_image(assess_right(DARK_RESULT), "ungradable")],
        ABSENT,
        "no_referral",
        "Recorded as absent",
    ),
    (
        [assess_left(make_gradable_result(grade=2)), assess_right(DARK_RESULT)],
        {},
        "refer",
        "assessed. Too dark",
    ),
    ([grade_image(LEFT, 2), RIGHT], {}, "refer", "Left eye: Referable diabetic retinopathy, grade 2"),
    ([grade_image(LEFT, 4), RIGHT], {}, "urgent", "found by a grader"),
    ([grade_image(LEFT, 1, maculopathy=True), RIGHT], {}, "refer", "Left eye: Maculopathy"),
    ([grade_image(LEFT, 0, other_disease=True), RIGHT], {}, "refer", "Left eye: A disease other"),
    ([grade_image(LEFT, "ungradable"), RIGHT], {}, "retake", "Left eye: A grader could not"),
    ([LEFT, replace(assess_right(DARK_SEVERE_RESULT), is_cleared=True)], {}, "retake", "Right eye: Too dark"),
    (
        [replace(RIGHT, capture_time=time(23, 58)), assess_left(DARK_RESULT, date(2024, 3, 6))],
        {},
        "retake",
        "Left eye: Too dark",
    ),
    ([LEFT, assess_partial_right("disc")], {}, "retake", "Right eye: The optic disc is not"),
    ([LEFT, assess_partial_right("disc"), assess_partial_right("macula")], {}, "no_referral", "No referable"),
    (
        [LEFT, assess_partial_right("disc", "macula"), assess_partial_right("macula", "inferior_arcade")],
        {},
        "retake",
        "Right eye: The macula is not",
    ),
    ([REJECTED], ABSENT | {"left": "absent"}, "retake", "There is no picture."),
    ([LEFT, RIGHT], {}, "no_referral", NO_REFERRAL_REASON),
    (
        [assess_left(make_gradable_result(grade=1, macular_grade=1, diabetes=0.99)), RIGHT],
        {},
        "no_referral",
        NO_REFERRAL_REASON,
    ),
    ([LEFT, assess_right(DARK_RESULT), RIGHT, REJECTED], {}, "no_referral", NO_REFERRAL_REASON),
    (
        [LEFT, assess_right(DARK_RESULT), assess_right(make_gradable_result(), RETAKE_DATE)],
        {},
        "no_referral",
        NO_REFERRAL_REASON,
    ),
    ([LEFT, RIGHT], UNPHOTOGRAPHABLE, "no_referral", NO_REFERRAL_REASON),
    ([LEFT], ABSENT, "no_referral", "Right eye: Recorded as absent."),
]


@pytest.mark.parametrize(("assessments", "eye_states", "outcome", "expected_reason"), CASES)
def test_decide_outcome_matches_expected_case(assessments, eye_states, outcome, expected_reason):
    decision = decide_outcome(assessments, eye_states)
    assert (decision.outcome, decision.urgent) == (
        ("refer", True) if outcome == "urgent" else (outcome, False)
    )
    assert expected_reason in " ".join(decision.reasons)


@given(
    st.lists(st.sampled_from([assessment for case in CASES for assessment in case[0]]), max_size=4),
    st.dictionaries(st.sampled_from(["left", "right"]), st.sampled_from(["absent", "unphotographable"])),
)
def test_decide_outcome_ignores_order_and_never_clears_ungraded_eye(assessments, eye_states):
    outcome = decide_outcome(assessments, eye_states).outcome
    assert decide_outcome(assessments[::-1], eye_states).outcome == outcome
    if outcome == "no_referral":
        graded_eyes = {
            image.eye
            for image in assessments
            if image.eye and image.result.retinopathy and image.result.exudates
        }
        assert graded_eyes and all(
            eye in graded_eyes or eye_states[eye] == "absent" for eye in ("left", "right")
        )


def test_decide_outcome_prefers_grading_to_model():
    images = [
        grade_image(assess_left(make_gradable_result(grade=4)), 1),
        grade_image(assess_right(DARK_RESULT), 0),
    ]
    assert decide_outcome(images, {}).outcome == "no_referral"
    assert decide_outcome([*images, assess_left(make_gradable_result(grade=2))], {}).outcome == "refer"


def test_decide_outcome_lists_most_serious_reason_first():
    operating_point = OperatingPoint(review=0.1, refer=0.5, urgent=0.2)
    finding = Retinopathy(
        score=0.9, referable=True, grade=2, severe_score=0.4, operating_point=operating_point
    )
    right_image = grade_image(RIGHT, 2, maculopathy=True)
    for left_image, expected_reason in [
        (grade_image(LEFT, 3), "Left eye: Referable diabetic retinopathy, grade 3"),
        (assess_left(make_gradable_result(4)), "Left eye: Referable diabetic retinopathy, grade 4"),
        (assess_left(make_gradable_result(retinopathy=finding)), "Left eye: Severe retinopathy is possible."),
    ]:
        reasons = decide_outcome([right_image, left_image], {}).reasons
        assert reasons[0].startswith(expected_reason) and "Maculopathy" in reasons[-1]


def test_decide_outcome_reviews_one_eye_given_as_both():
    first_result, second_result = (
        make_gradable_result(vessel_signature=make_signature(seed)) for seed in (1, 2)
    )
    assert (
        decide_outcome([assess_left(first_result), assess_right(second_result)], {}).outcome == "no_referral"
    )
    images = [assess_left(first_result), assess_right(first_result)]
    decision = decide_outcome(images, {})
    assert (decision.outcome, decision.reasons) == ("review", [SAME_EYE_REASON])
    assert list_retake_advice(images, {}) == {"left": SAME_EYE_REASON, "right": SAME_EYE_REASON}


def test_referral_names_mislabelled_eye():
    result = make_gradable_result(grade=2, vessel_signature=make_signature(1))
    decision = decide_outcome([assess_left(result), assess_right(result)], {})
    assert (decision.outcome, decision.reasons[-1]) == ("refer", SAME_EYE_REASON)
    decision = decide_outcome(
        [assess_left(result), assess_right(make_gradable_result(eye_disagrees=True))], {}
    )
    assert decision.outcome == "refer"
    assert decision.reasons[-1] == "Right eye: A picture given as this eye looks like the other eye."


@pytest.mark.parametrize("fields", [{}, {"grade": 4}, {"other_disease": True}])
def test_list_retake_advice_is_independent_of_findings(fields):
    left_image = assess_left(make_gradable_result(**fields))
    assert list_retake_advice([left_image, assess_right(DARK_RESULT)], {}) == {"right": "Too dark."}
    assert list_retake_advice([left_image, RIGHT], {}) == list_retake_advice([left_image], ABSENT) == {}
    disputed_image = assess_right(make_gradable_result(eye_disagrees=True))
    assert "other eye" in list_retake_advice([left_image, disputed_image], {})["right"]

"""Gradings, outcome-only reviews, referrals and double grading."""

from tests.support.api_calls import assert_problem, assert_success
from tests.support.findings import make_scored_result
from tests.support.results import (
    DARK_RESULT,
    MODERATE_RESULT,
    NORMAL_RESULT,
    SEVERE_RESULT,
    complete_latest_job,
    make_gradable_result,
)

VISIT_DATE = "2024-03-05"


def create_visit(driver, left=NORMAL_RESULT, right=NORMAL_RESULT, patient_id="P1"):
    driver.upload_images(patient_id, VISIT_DATE, left=left, right=right)
    return driver.get_visit(patient_id)


def enable_second_grading(driver, sample_fraction):
    policy = {"second_grading": True, "sample_fraction": sample_fraction}
    assert_success(driver.client.patch("/v1/policy", json=policy))


def test_no_referral_review_cannot_clear_unseen_eye(clinic_driver):
    visit = create_visit(clinic_driver, left=DARK_RESULT, right=MODERATE_RESULT)
    assert "Left eye: Not fully assessed. Too dark." in visit["reasons"]
    assert assert_success(clinic_driver.post_review(visit, outcome="no_referral"))["outcome"] == "retake"
    assert clinic_driver.get_visit()["reasons"] == ["Left eye: Too dark."]
    clinic_driver.upload_images("P1", "2024-03-12", left=NORMAL_RESULT)
    assert clinic_driver.get_visit()["outcome"] == "no_referral"


def test_unreadable_retake_does_not_restore_rejected_image(clinic_driver):
    for patient_id, fields in {"P1": {"outcome": "retake"}, "P2": {"left": {"grade": "ungradable"}}}.items():
        assert_success(
            clinic_driver.post_review(create_visit(clinic_driver, patient_id=patient_id), **fields)
        )
        clinic_driver.upload_images(patient_id, "2024-03-12", left=DARK_RESULT, right=NORMAL_RESULT)
        assert clinic_driver.get_visit(patient_id)["outcome"] == "refer_ungradable"


def test_grades_determine_outcome_and_reasons(clinic_driver):
    visit = create_visit(clinic_driver, right=MODERATE_RESULT)
    review = assert_success(clinic_driver.post_review(visit, left={"grade": 3}, right={"grade": 1}))
    assert review["left"] == {"grade": 3, "maculopathy": False, "other_disease": False}
    visit = clinic_driver.get_visit()
    assert (visit["urgent"], visit["reviewed"], visit["needs_grading"]) == (True, True, False)
    assert visit["reasons"] == [
        "Left eye: Referable diabetic retinopathy, grade 3 (severe), found by a grader."
    ]


def test_create_review_rejects_invalid_grades(clinic_driver):
    clinic_driver.upload_images("P1", VISIT_DATE, left=NORMAL_RESULT)
    visit = clinic_driver.get_visit()
    for fields in (
        {"right": {"grade": 0}},
        {"left": {"grade": 5}},
        {"left": {"grade": True}},
        {"left": {"maculopathy": True}},
        {"left": {"grade": 2}, "outcome": "no_referral"},
        {"left": {"grade": 4}, "urgent": False},
    ):
        assert_problem(clinic_driver.post_review(visit, **fields), 422)
    assert clinic_driver.get_visit() == visit


def test_new_urgent_visit_leads_queue_despite_reviewed_referral(clinic_driver):
    create_visit(clinic_driver, left=MODERATE_RESULT, patient_id="P0")
    assert_success(clinic_driver.post_review(create_visit(clinic_driver, left=SEVERE_RESULT)))
    clinic_driver.upload_images("P1", "2025-03-05", left=SEVERE_RESULT)
    for queue in (clinic_driver.list_visits(needs_grading=True), clinic_driver.get_worklist(unreviewed=True)):
        assert [(item["patient_id"], item["date"]) for item in queue] == [
            ("P1", "2025-03-05"),
            ("P0", VISIT_DATE),
        ]


def test_stale_review_is_conflict(clinic_driver, graders):
    visit = create_visit(clinic_driver)
    assert_success(graders[0].post_review(visit, version=visit["version"], outcome="refer", urgent=True))
    for fields in ({"outcome": "no_referral"}, {"note": "Seen."}):
        response = graders[1].post_review(visit, version=visit["version"], **fields)
        assert "refer, urgent" in assert_problem(response, 409) and response.json()["code"] == "stale_version"
    assert assert_success(graders[1].post_review(visit, note="Seen."))["urgent"]


def test_lowering_graders_referral_requires_version_and_note(clinic_driver, graders):
    assert_success(graders[0].post_review(create_visit(clinic_driver), left={"grade": 4}))
    visit = clinic_driver.get_visit()
    for fields in ({"outcome": "no_referral"}, {"urgent": False}, {"left": {"grade": 2}}):
        assert_problem(graders[1].post_review(visit, note="Artefact.", **fields), 409)
        assert_problem(graders[1].post_review(visit, version=visit["version"], **fields), 422)
    fields = {
        "version": visit["version"],
        "outcome": "no_referral",
        "note": "Artefact.",
        "reviewer": "Grader 1",
    }
    review = assert_success(graders[1].post_review(visit, **fields))
    assert (review["reviewer"], review["on_behalf_of"]) == ("Grader 2", "Grader 1")
    assert clinic_driver.get_visit()["referrals"][0]["closed_by"] == "Grader 2"

    assert_success(graders[0].post_review(visit, outcome="refer"))
    assert clinic_driver.get_visit()["open_referral"] == visit["open_referral"]


def test_only_confirming_key_lowers_automatic_referral_without_version(clinic_driver, graders):
    visit = create_visit(clinic_driver, left=SEVERE_RESULT)
    assert_success(graders[0].post_review(visit, note="Letter sent."))
    assert_problem(graders[1].post_review(visit, outcome="no_referral"), 409)
    assert_success(graders[0].post_review(visit, outcome="no_referral", recall_date="2028-03-01"))
    assert_success(graders[0].post_review(visit, closed=True))
    [entry] = clinic_driver.get_worklist()
    assert (entry["outcome"], entry["recall_date"]) == ("no_referral", "2028-03-01")


def test_urgent_referral_of_closed_visit_is_open(clinic_driver):
    visit = create_visit(clinic_driver, left=MODERATE_RESULT)
    assert_success(clinic_driver.post_review(visit, closed=True))
    assert_success(clinic_driver.post_review(visit, outcome="refer", urgent=True))
    [entry] = clinic_driver.get_worklist(outcome="refer")
    assert (entry["urgent"], entry["closed"]) == (True, False)


def test_queued_image_after_clearance_is_pending(clinic_driver):
    assert_success(clinic_driver.post_review(create_visit(clinic_driver), outcome="no_referral"))
    clinic_driver.upload_images("P1", VISIT_DATE, left=None)
    assert clinic_driver.get_visit()["outcome"] == "pending"


def test_retried_review_is_stored_once(clinic_driver):
    visit = create_visit(clinic_driver)
    for fields in ({"version": visit["version"], "left": {"grade": 2}}, {"note": "Letter sent."}):
        first_review, second_review = (
            assert_success(clinic_driver.post_review(visit, **fields)) for _ in range(2)
        )
        assert first_review == second_review
    assert len(clinic_driver.get_visit()["reviews"]) == 2


def test_coordinator_closes_referral_with_reason(clinic_driver, coordinator):
    visit = create_visit(clinic_driver, left=MODERATE_RESULT)
    assert_problem(coordinator.post_closure(visit, reason="attended", version=visit["version"] - 1), 409)
    referral = assert_success(coordinator.post_closure(visit, reason="attended"))
    assert (referral["closed_by"], referral["closing_reason"]) == ("Coordinator", "attended")
    assert assert_success(coordinator.post_closure(visit, reason="attended")) == referral
    assert_problem(coordinator.post_closure(visit, reason="declined"), 409)
    assert (
        clinic_driver.list_patient_ids(closed=True) == ["P1"] and not clinic_driver.list_queued_patient_ids()
    )
    clinic_driver.upload_images("P1", VISIT_DATE, right=SEVERE_RESULT)
    assert clinic_driver.list_patient_ids(outcome="refer") == ["P1"]


def test_referral_raised_in_error_goes_to_grader(clinic_driver, coordinator):
    visit = create_visit(clinic_driver, left=MODERATE_RESULT)
    assert_problem(coordinator.post_closure(visit, reason="raised_in_error"), 422)
    assert_success(
        coordinator.post_closure(visit, reason="raised_in_error", note="The hospital found nothing.")
    )
    assert clinic_driver.list_queued_patient_ids() == ["P1"]
    assert_success(clinic_driver.post_review(visit, left={"grade": 1}))
    assert (
        clinic_driver.get_visit()["outcome"] == "no_referral" and not clinic_driver.list_queued_patient_ids()
    )


def test_visit_list_hides_closed_referral_from_second_grader(clinic_driver, graders, coordinator):
    enable_second_grading(clinic_driver, 0)
    visit = create_visit(clinic_driver)
    assert_success(graders[0].post_review(visit, left={"grade": 3}))
    assert_success(coordinator.post_closure(visit, reason="attended"))
    assert [driver.list_visits()[0]["closed"] for driver in (coordinator, graders[1])] == [True, False]


def test_second_grading_is_blind_and_disagreement_needs_third_grader(clinic_driver, graders):
    enable_second_grading(clinic_driver, 0)
    visit = create_visit(clinic_driver)
    assert_success(graders[0].post_review(visit, left={"grade": 3}, note="Venous beading."))
    assert (
        clinic_driver.list_patient_ids(outcome="refer") == clinic_driver.list_queued_patient_ids() == ["P1"]
    )
    for path in ("patients/P1/report", "patients/P1/history", "patients", "visits", f"visits/{visit['id']}"):
        text = graders[1].client.get(f"/v1/{path}").raise_for_status().text
        assert not any(word in text for word in ("beading", "grade 3", '"refer"', '"urgent":true')), path
    assert_problem(graders[1].post_review(visit), 422)

    assert assert_success(graders[1].post_review(visit, left={"grade": 1}))["stage"] == "second"
    visit = graders[2].get_visit()
    assert (visit["urgent"], visit["next_stage"], len(visit["reviews"])) == (True, "arbitration", 2)
    assert_problem(graders[0].post_review(visit, left={"grade": 3}), 409)
    assert_success(
        graders[2].post_review(visit, left={"grade": 1}, version=visit["version"], note="Artefact.")
    )
    assert (
        clinic_driver.get_visit()["outcome"] == "no_referral" and not clinic_driver.list_queued_patient_ids()
    )


def test_sampled_clearance_needs_two_agreeing_graders(clinic_driver, graders):
    create_visit(clinic_driver, patient_id="P0")
    enable_second_grading(clinic_driver, 1)
    visit = create_visit(clinic_driver)
    for grader, grade in ((graders[0], 0), (graders[0], 1), (graders[1], 1)):
        assert clinic_driver.list_queued_patient_ids() == ["P1"]
        assert_success(grader.post_review(visit, left={"grade": grade}))
    assert (
        clinic_driver.get_visit()["outcome"] == "no_referral" and not clinic_driver.list_queued_patient_ids()
    )


def test_second_grader_lists_do_not_disclose_first_grading(clinic_driver, graders):
    enable_second_grading(clinic_driver, 1)
    for patient_id, month, grade in (("P1", 1, 0), ("P2", 2, 4), ("P3", 3, 2), ("P4", 4, 0)):
        clinic_driver.upload_images(patient_id, f"2024-0{month}-01", left=NORMAL_RESULT, right=NORMAL_RESULT)
        assert_success(graders[0].post_review(clinic_driver.get_visit(patient_id), left={"grade": grade}))
    create_visit(clinic_driver, left=MODERATE_RESULT, patient_id="P5")

    def list_paged_ids(driver, path, **filters):
        patient_ids, cursor = [], ""
        while cursor is not None:
            page = assert_success(driver.client.get(path, params={"limit": 1, "cursor": cursor, **filters}))
            patient_ids, cursor = (
                patient_ids + [item["patient_id"] for item in page["items"]],
                page["next_cursor"],
            )
        return patient_ids

    for path in ("/v1/visits", "/v1/patients"):
        assert list_paged_ids(graders[1], path) == ["P5", "P1", "P2", "P3", "P4"]
        assert list_paged_ids(graders[1], path, outcome="refer") == ["P5"]
        assert list_paged_ids(graders[1], path, outcome="review") == ["P1", "P2", "P3", "P4"]
        for driver in (graders[0], clinic_driver):
            assert list_paged_ids(driver, path) == ["P2", "P3", "P5", "P1", "P4"]


def test_partial_grading_keeps_undecided_referral_in_queue(clinic_driver):
    visit = create_visit(clinic_driver, left=SEVERE_RESULT, right=make_gradable_result(other_disease=True))
    assert assert_success(clinic_driver.post_review(visit, left={"grade": 0}))["outcome"] == "review"
    visit = clinic_driver.get_visit()
    assert (visit["outcome"], visit["reviewed"], visit["needs_grading"]) == ("refer", False, True)


def test_severe_reanalysis_of_ungraded_eye_is_urgent_and_queued(clinic_driver):
    for patient_id, grade in {"P1": 0, "P2": 2}.items():
        _, right_id = clinic_driver.upload_images(
            patient_id, VISIT_DATE, left=NORMAL_RESULT, right=NORMAL_RESULT
        )
        assert_success(clinic_driver.client.post(f"/v1/images/{right_id}/analyses"))
        assert_success(clinic_driver.post_review(clinic_driver.get_visit(patient_id), left={"grade": grade}))
        complete_latest_job(clinic_driver.context, right_id, SEVERE_RESULT)
        visit = clinic_driver.get_visit(patient_id)
        assert (visit["urgent"], visit["referrals"][-1]["urgent"], visit["needs_grading"]) == (True,) * 3


def test_new_image_after_closed_grader_referral_queues_visit(clinic_driver, coordinator):
    visit = create_visit(clinic_driver)
    assert_success(clinic_driver.post_review(visit, outcome="refer", urgent=True))
    assert_success(coordinator.post_closure(visit, reason="declined"))
    clinic_driver.upload_images("P1", VISIT_DATE, left=NORMAL_RESULT)
    assert clinic_driver.list_queued_patient_ids() == ["P1"]


def test_superseded_referral_names_author_of_new_evidence(clinic_driver, graders):
    for patient_id in ("P1", "P2"):
        create_visit(clinic_driver, right=DARK_RESULT, patient_id=patient_id)
        [image_id] = graders[0].upload_images(patient_id, "2024-03-12", left=NORMAL_RESULT)
    graders[1].upload_images("P1", "2024-03-12", right=NORMAL_RESULT)
    graders[2].correct_image(image_id, NORMAL_RESULT, eye="right")
    for patient_id, expected_name in {"P1": "Grader 2", "P2": "Grader 3"}.items():
        [referral] = clinic_driver.get_visit(patient_id)["referrals"]
        assert (referral["closing_reason"], referral["closed_by"]) == ("superseded", expected_name)


def test_borderline_outcome_does_not_depend_on_analysis_order(clinic_driver):
    for patient_id, step, score, expected in (
        ("P1", 1, 0.65, "review"),
        ("P2", -1, 0.65, "review"),
        ("P3", 1, 0.95, "refer"),
    ):
        image_ids = clinic_driver.upload_images(patient_id, VISIT_DATE, left=None, right=None)
        for image_id, image_score in list(zip(image_ids, (score, 0.01), strict=True))[::step]:
            complete_latest_job(clinic_driver.context, image_id, make_scored_result(image_score))
        assert clinic_driver.get_visit(patient_id)["outcome"] == expected

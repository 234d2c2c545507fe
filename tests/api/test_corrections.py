"""Outcomes and referrals after corrections, moves and held images."""

from datetime import date

from retina_screening.db.models import Clinic
from tests.support.api_calls import assert_problem, assert_success, get_report, make_dicom, post_image
from tests.support.results import (
    DARK_RESULT,
    MODERATE_RESULT,
    NORMAL_RESULT,
    SEVERE_RESULT,
    SLO_RESULT,
    complete_latest_job,
)

VISIT_DATE = "2024-03-05"


def upload_normal_visit(driver, patient_id="P1", capture_date=VISIT_DATE):
    return driver.upload_images(patient_id, capture_date, left=NORMAL_RESULT, right=NORMAL_RESULT)


def test_eye_correction_after_clearance_requires_retake_and_grader(clinic_driver):
    left_id, _ = upload_normal_visit(clinic_driver)
    assert_success(clinic_driver.post_review(clinic_driver.get_visit(), outcome="no_referral"))
    clinic_driver.correct_image(left_id, NORMAL_RESULT, eye="right")
    visit = clinic_driver.get_visit()
    assert (visit["outcome"], visit["reviewed"]) == ("retake", False)
    assert clinic_driver.list_queued_patient_ids() == ["P1"]


def test_graders_referral_follows_images_to_true_patient(clinic_driver):
    image_ids = upload_normal_visit(clinic_driver)
    assert_success(clinic_driver.post_review(clinic_driver.get_visit(), outcome="refer", urgent=True))
    for image_id in image_ids:
        clinic_driver.correct_image(image_id, patient_id="P2")
    true_visit, first_visit = clinic_driver.get_visit("P2"), clinic_driver.get_visit("P1")
    assert (true_visit["outcome"], true_visit["urgent"], len(true_visit["referrals"])) == ("refer", True, 1)
    assert (first_visit["outcome"], first_visit["urgent"], first_visit["open_referral"]) == (
        "review",
        False,
        None,
    )
    assert clinic_driver.list_queued_patient_ids() == ["P2", "P1"]


def test_grading_follows_image_to_true_patient(clinic_driver):
    image_ids = clinic_driver.upload_images("P1", VISIT_DATE, left=DARK_RESULT, right=NORMAL_RESULT)
    assert_success(clinic_driver.post_review(clinic_driver.get_visit(), left={"grade": 0}))
    for image_id in image_ids:
        clinic_driver.correct_image(image_id, patient_id="P2")
    visit = clinic_driver.get_visit("P2")
    assert (visit["outcome"], visit["machine"]["outcome"]) == ("no_referral", "retake")


def test_grade_lapses_when_its_images_are_separated(clinic_driver):
    left_id, _ = upload_normal_visit(clinic_driver)
    clinic_driver.upload_images("P1", VISIT_DATE, left=DARK_RESULT)
    assert_success(clinic_driver.post_review(clinic_driver.get_visit(), left={"grade": 0}))
    clinic_driver.correct_image(left_id, patient_id="P2")
    visit = clinic_driver.get_visit()
    assert (visit["outcome"], visit["needs_grading"]) == ("retake", True)


def test_moving_severe_image_queues_first_patient_with_reason(clinic_driver):
    upload_normal_visit(clinic_driver)
    [severe_id] = clinic_driver.upload_images("P1", VISIT_DATE, left=SEVERE_RESULT)
    clinic_driver.correct_image(severe_id, patient_id="P2")
    visit = clinic_driver.get_visit()
    assert (visit["outcome"], visit["urgent"], visit["open_referral"]) == ("review", False, None)
    assert "moved to another patient" in " ".join(visit["reasons"])
    assert clinic_driver.list_queued_patient_ids() == ["P2", "P1"]
    assert_problem(clinic_driver.post_review(visit), 422)
    assert_success(clinic_driver.post_review(visit, outcome="no_referral"))
    assert clinic_driver.list_queued_patient_ids() == ["P2"]


def test_eye_correction_updates_reasons_of_confirmed_referral(clinic_driver):
    [image_id] = clinic_driver.upload_images("P1", VISIT_DATE, left=MODERATE_RESULT)
    assert_success(clinic_driver.post_review(clinic_driver.get_visit()))
    for result in (None, MODERATE_RESULT):  # before and after the new analysis
        clinic_driver.correct_image(image_id, result, eye="right")
        visit = clinic_driver.get_visit()
        for reasons in (visit["reasons"], visit["open_referral"]["reasons"]):
            assert [reason[:9] for reason in reasons if "Referable" in reason] == ["Right eye"]


def test_modality_correction_overrides_confirmed_not_screened(clinic_driver):
    [image_id] = clinic_driver.upload_images("P1", VISIT_DATE, left=SLO_RESULT)
    assert assert_success(clinic_driver.post_review(clinic_driver.get_visit()))["outcome"] == "not_screened"
    clinic_driver.correct_image(image_id, MODERATE_RESULT, modality="colour")
    assert clinic_driver.list_patient_ids(outcome="refer", unreviewed=True) == ["P1"]


def test_held_image_withholds_clearance_until_filed(clinic_driver):
    upload_normal_visit(clinic_driver, "Zoë%")
    upload_normal_visit(clinic_driver, "Zoë%", "2023-03-05")
    held_image = assert_success(
        post_image(clinic_driver.client, make_dicom(PatientID="P2"), patient_id="Zoë%")
    )
    complete_latest_job(clinic_driver.context, held_image["id"], SEVERE_RESULT)
    [visit] = clinic_driver.list_visits(needs_grading=True)
    assert (visit["date"], visit["outcome"]) == (VISIT_DATE, "review") and "held" in visit["reasons"][0]
    assert_success(clinic_driver.post_review(visit, outcome="no_referral"))
    assert clinic_driver.list_patient_ids(outcome="no_referral") == []
    clinic_driver.correct_image(held_image["id"], patient_id="P2")
    assert clinic_driver.list_patient_ids(outcome="no_referral") == ["Zoë%"]


def test_date_correction_keeps_visit_id_and_one_referral(clinic_driver):
    [image_id] = clinic_driver.upload_images("P1", VISIT_DATE, left=MODERATE_RESULT)
    visit = clinic_driver.get_visit()
    clinic_driver.correct_image(image_id, captured_at="2023-03-05")
    corrected_visit = clinic_driver.get_visit()
    assert (corrected_visit["id"], corrected_visit["date"]) == (visit["id"], "2023-03-05")
    assert (
        corrected_visit["referrals"] == visit["referrals"] and corrected_visit["version"] > visit["version"]
    )


def test_merged_visit_id_resolves_to_surviving_visit(clinic_driver):
    clinic_driver.upload_images("P1", VISIT_DATE, left=MODERATE_RESULT)
    [image_id] = clinic_driver.upload_images("P1", "2025-03-05", right=SEVERE_RESULT)
    merged_visit, surviving_visit = get_report(clinic_driver.client, "P1")["visits"]
    clinic_driver.correct_image(image_id, captured_at=VISIT_DATE)
    visit = assert_success(clinic_driver.client.get(f"/v1/visits/{merged_visit['id']}"))
    assert (visit["id"], visit["urgent"], len(visit["referrals"])) == (surviving_visit["id"], True, 1)


def test_move_to_mistyped_id_and_back_leaves_only_history(clinic_driver, graders):
    image_id, _ = clinic_driver.upload_images("P1", VISIT_DATE, left=SEVERE_RESULT, right=NORMAL_RESULT)
    assert_success(graders[0].post_review(clinic_driver.get_visit()))
    visit = clinic_driver.get_visit()
    for patient_id in ("P11", "P1"):
        graders[1].correct_image(image_id, patient_id=patient_id)
    assert clinic_driver.list_patient_ids() == ["P1"]
    assert clinic_driver.get_visit() | {"version": None} == visit | {"version": None}
    events = assert_success(graders[2].client.get(f"/v1/visits/{visit['id']}/history"))
    assert [(event["type"], event["by"]) for event in events if event["by"]] == [
        ("review", "Grader 1"),
        *[("move", "Grader 2")] * 3,
    ]
    assert assert_success(graders[2].client.get("/v1/patients/P1/history")) == events


def test_closed_referral_reopens_for_true_patient(clinic_driver, coordinator):
    [image_id] = clinic_driver.upload_images("P1", VISIT_DATE, left=NORMAL_RESULT)
    assert_success(clinic_driver.post_review(clinic_driver.get_visit(), outcome="refer"))
    assert_success(coordinator.post_closure(clinic_driver.get_visit(), reason="attended"))
    clinic_driver.correct_image(image_id, patient_id="P2")
    assert clinic_driver.list_patient_ids(outcome="refer") == ["P2"]


def test_absence_record_applies_from_its_date(clinic_driver):
    today = Clinic().get_today()
    for capture_date in (date(today.year - 1, 1, 1), today):
        clinic_driver.upload_images("P1", str(capture_date), left=NORMAL_RESULT)
    record = assert_success(clinic_driver.client.put("/v1/patients/P1", json={"right_eye": "absent"}))
    assert record["right_eye_since"] == str(today)
    assert [visit["outcome"] for visit in get_report(clinic_driver.client, "P1")["visits"]] == [
        "no_referral",
        "retake",
    ]
    assert_problem(clinic_driver.client.put("/v1/patients/P1", json={"left_eye_since": VISIT_DATE}), 422)


def test_poor_image_of_absent_eye_needs_review(clinic_driver):
    record = {"right_eye": "absent", "right_eye_since": "2020-01-01"}
    assert_success(clinic_driver.client.put("/v1/patients/P1", json=record))
    clinic_driver.upload_images("P1", VISIT_DATE, left=NORMAL_RESULT, right=DARK_RESULT)
    assert clinic_driver.get_visit()["outcome"] == "review"


def test_session_across_midnight_is_one_visit(clinic_driver):
    clinic_driver.upload_images("P1", "2024-03-05T23:58", right=NORMAL_RESULT)
    clinic_driver.upload_images("P1", "2024-03-06T00:02", left=DARK_RESULT)
    visit = clinic_driver.get_visit()
    assert (visit["outcome"], visit["reasons"]) == ("retake", ["Left eye: Too dark."])


def test_slo_image_leaves_retake_on_worklist(clinic_driver):
    clinic_driver.upload_images("P1", VISIT_DATE, left=NORMAL_RESULT, right=DARK_RESULT)
    clinic_driver.upload_images("P1", "2024-03-07", right=SLO_RESULT)
    assert clinic_driver.list_patient_ids(outcome="retake") == ["P1"]
    clinic_driver.upload_images("P1", "2024-03-09", right=NORMAL_RESULT)
    assert [visit["outcome"] for visit in clinic_driver.list_visits()] == ["not_screened", "no_referral"]


def test_move_of_overruled_image_and_back_leaves_no_referral(clinic_driver):
    for patient_id, fields in {"P1": {"outcome": "no_referral"}, "P2": {"left": {"grade": 0}}}.items():
        image_id, _ = clinic_driver.upload_images(
            patient_id, VISIT_DATE, left=SEVERE_RESULT, right=NORMAL_RESULT
        )
        assert_success(clinic_driver.post_review(clinic_driver.get_visit(patient_id), **fields))
        visit = clinic_driver.get_visit(patient_id)
        for target_id in ("P11", patient_id):
            clinic_driver.correct_image(image_id, patient_id=target_id)
        assert clinic_driver.get_visit(patient_id) | {"version": None} == visit | {"version": None}
    assert sorted(clinic_driver.list_patient_ids()) == ["P1", "P2"]


def test_urgency_raised_by_undone_move_queues_visit(clinic_driver):
    image_id, _ = clinic_driver.upload_images("P1", VISIT_DATE, left=SEVERE_RESULT, right=NORMAL_RESULT)
    assert_success(clinic_driver.post_review(clinic_driver.get_visit(), urgent=False))
    for patient_id in ("P11", "P1"):
        clinic_driver.correct_image(image_id, patient_id=patient_id)
    visit = clinic_driver.get_visit()
    assert (visit["urgent"], visit["reviewed"], visit["needs_grading"]) == (True, False, True)

"""Recall dates and the screening policy."""

from retina_screening.db.models import Clinic
from tests.support.api_calls import assert_problem, assert_success
from tests.support.results import MODERATE_RESULT, NORMAL_RESULT, SLO_RESULT


def get_recall_date(driver):
    [entry] = driver.get_worklist()
    return entry["recall_date"]


def patch_recall(driver, **fields):
    return assert_success(driver.client.patch("/v1/patients/P1/recall", json=fields))["recall_date"]


def test_recall_follows_outcome_and_policy(clinic_driver, coordinator):
    assert_success(clinic_driver.client.put("/v1/patients/P1", json={}))
    assert get_recall_date(clinic_driver) == str(Clinic().get_today())
    clinic_driver.upload_images("P1", "2020-02-29", left=NORMAL_RESULT, right=NORMAL_RESULT)
    assert get_recall_date(clinic_driver) == "2021-02-28" and clinic_driver.list_patient_ids(due=True) == [
        "P1"
    ]
    assert_success(clinic_driver.client.patch("/v1/policy", json={"recall_months": {"no_referral": 24}}))
    assert get_recall_date(clinic_driver) == "2022-02-28"
    assert assert_success(coordinator.client.get("/v1/policy"))["recall_months"]["refer"] == 12

    clinic_driver.upload_images("P1", "2022-04-01", left=MODERATE_RESULT)
    assert get_recall_date(clinic_driver) is None
    assert_success(coordinator.post_closure(clinic_driver.list_visits(outcome="refer")[0], reason="declined"))
    assert get_recall_date(clinic_driver) == "2023-04-01"


def test_cancelled_recall_resumes_after_next_colour_visit(clinic_driver, coordinator):
    clinic_driver.upload_images("P1", "2020-03-01", left=NORMAL_RESULT, right=NORMAL_RESULT)
    assert patch_recall(coordinator, recall_date="2020-09-01") == "2020-09-01"
    assert patch_recall(coordinator, recall_date=None) is None
    clinic_driver.upload_images("P1", "2021-03-01", left=SLO_RESULT)
    assert get_recall_date(clinic_driver) is None
    clinic_driver.upload_images("P1", "2022-03-01", left=NORMAL_RESULT, right=NORMAL_RESULT)
    assert get_recall_date(clinic_driver) == "2023-03-01"
    for screening_status in ("deceased", "opted_out", "hospital_care"):
        assert patch_recall(coordinator, screening_status=screening_status) is None
    assert patch_recall(coordinator, screening_status="active") == "2023-03-01"


def test_update_policy_rejects_invalid_values(admin_client):
    for body in ({"recall_months": {"pending": 1}}, {"recall_months": {"refer": -1}}, {"sample_fraction": 2}):
        assert_problem(admin_client.patch("/v1/policy", json=body), 422)


def test_recall_date_of_review_lapses_when_its_images_move(clinic_driver):
    image_ids = clinic_driver.upload_images("P1", "2024-03-01", left=NORMAL_RESULT, right=NORMAL_RESULT)
    assert_success(clinic_driver.post_review(clinic_driver.get_visit(), recall_date="2999-01-01"))
    for image_id in image_ids:
        clinic_driver.correct_image(image_id, patient_id="P2")
    assert "P1" in clinic_driver.list_patient_ids(due=True)

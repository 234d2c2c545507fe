"""The programme's statistics."""

from datetime import date, timedelta
from uuid import UUID, uuid4

import pytest
from sqlalchemy import update

from retina_screening.db.models import Image
from retina_screening.db.models.base import utc_now
from tests.support.api_calls import assert_problem, assert_success
from tests.support.results import DARK_RESULT, MODERATE_RESULT, NORMAL_RESULT, SEVERE_RESULT


def get_statistics(driver, **parameters):
    return assert_success(driver.client.get("/v1/statistics", params=parameters))


def get_counts(proportion):
    return proportion["count"], proportion["total"]


def test_statistics_count_outcomes_and_agreement(idle_service, clinic_driver, site_drivers):
    north, south = site_drivers
    # The model's result for the left eye, the grader's grade, and the hours between upload and review.
    reviewed_cases = [(MODERATE_RESULT, 2, 1), (NORMAL_RESULT, 2, 2), (MODERATE_RESULT, 0, 4)]
    reviewed_cases += [(NORMAL_RESULT, 0, 8), (NORMAL_RESULT, 1, 100)]
    for index, (result, grade, hours) in enumerate(reviewed_cases):
        image_ids = north.upload_images(f"R{index}", "2024-03-31", right=NORMAL_RESULT, left=result)
        with idle_service.context.database.write_transaction() as session:
            statement = update(Image).where(Image.id.in_(map(UUID, image_ids)))
            session.execute(statement.values(created_at=utc_now() - timedelta(hours=hours)))
        visit = north.get_visit(f"R{index}")
        assert_success(north.post_review(visit, right={"grade": 0}, left={"grade": grade}))
    south.upload_images("U1", "2024-04-01", right=NORMAL_RESULT, left=DARK_RESULT)
    south.upload_images("U2", "2024-04-01", right=SEVERE_RESULT, left=DARK_RESULT)
    south.upload_images("U3", "2024-04-01", right=None)

    statistics = get_statistics(clinic_driver)
    total = statistics["total"]
    outcomes = {outcome: count for outcome, count in total["outcomes"].items() if count}
    assert outcomes == {"refer": 3, "no_referral": 3, "retake": 1, "pending": 1}
    assert (total["visits"], total["needs_grading"], total["open_referrals"]) == (8, 1, 3)
    assert [get_counts(total[name]) for name in ("ungradable", "sensitivity", "specificity")] == [
        (2, 7),
        (1, 2),
        (2, 3),
    ]
    assert total["time_to_grade"] == {"visits": 5, "median_hours": pytest.approx(4, abs=0.1)}
    march, april = statistics["by_month"]["2024-03"], statistics["by_month"]["2024-04"]
    assert statistics["by_site"] == {"North": march, "Süd": april}
    assert statistics["by_camera"] == {"": total}
    assert april["sensitivity"] == {"count": 0, "total": 0, "value": None, "interval": None}
    assert get_statistics(clinic_driver, to="2024-03-31")["total"] == march
    assert get_statistics(clinic_driver, **{"from": "2024-04-01"})["total"] == april
    assert "to" in assert_problem(clinic_driver.client.get("/v1/statistics?to=March"), 422)

    entry = assert_success(clinic_driver.client.get("/v1/audit"))["items"][0]
    assert (entry["action"], entry["changes"]["route"]) == ("list.read", "/v1/statistics")
    assert "66.7%" in clinic_driver.client.get("/statistics").raise_for_status().text
    foreign_statistics = assert_success(idle_service.create_client(f"Clinic {uuid4()}").get("/v1/statistics"))
    assert foreign_statistics["total"]["visits"] == 0 and foreign_statistics["by_site"] == {}


def test_statistics_count_open_referral_as_overdue_after_deadline(clinic_driver):
    today = date.today()  # noqa: DTZ011 - a clinic without a time zone uses the server's
    for result, age_days in [
        (SEVERE_RESULT, 14),
        (SEVERE_RESULT, 15),
        (MODERATE_RESULT, 91),
        (MODERATE_RESULT, 92),
    ]:
        clinic_driver.upload_images(f"P{age_days}", str(today - timedelta(days=age_days)), left=result)
    total = get_statistics(clinic_driver)["total"]
    assert (total["open_referrals"], total["overdue_referrals"]) == (4, 2)
    assert_success(clinic_driver.post_closure(clinic_driver.get_visit("P15"), reason="attended"))
    total = get_statistics(clinic_driver)["total"]
    assert (total["open_referrals"], total["overdue_referrals"]) == (3, 1)


def test_statistics_hide_first_grading_from_graders(clinic_driver, graders):
    assert_success(clinic_driver.client.patch("/v1/policy", json={"second_grading": True}))
    clinic_driver.upload_images("P1", "2024-03-01", right=NORMAL_RESULT, left=NORMAL_RESULT)
    assert_success(graders[0].post_review(clinic_driver.get_visit(), left={"grade": 4}))
    grader_total, admin_total = (get_statistics(driver)["total"] for driver in (graders[1], clinic_driver))
    assert (grader_total["outcomes"]["review"], grader_total["open_referrals"]) == (1, 0)
    assert (admin_total["outcomes"]["refer"], admin_total["sensitivity"]["total"]) == (1, 0)


def test_statistics_follow_moved_and_erased_visits(clinic_driver):
    def count_visits_by_month():
        return {month: group["visits"] for month, group in get_statistics(clinic_driver)["by_month"].items()}

    [image_id] = clinic_driver.upload_images("P1", "2024-03-01", left=NORMAL_RESULT)
    clinic_driver.upload_images("P2", "2024-05-01", left=SEVERE_RESULT)
    clinic_driver.correct_image(image_id, captured_at="2023-01-31")
    assert count_visits_by_month() == {"2023-01": 1, "2024-05": 1}
    assert_success(clinic_driver.client.post("/v1/patients/P1/merge", json={"into": "P2"}))
    clinic_driver.correct_image(image_id, captured_at="2024-05-01")
    assert count_visits_by_month() == {"2024-05": 1}
    clinic_driver.client.delete("/v1/patients/P2").raise_for_status()
    assert count_visits_by_month() == {}

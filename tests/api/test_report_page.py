"""What a clinician reads on the report page."""

import re

import pytest

from retina_core.result import PIPELINE_VERSION, Versions
from tests.support.api_calls import assert_success
from tests.support.results import DARK_RESULT, NORMAL_RESULT, SEVERE_RESULT, make_gradable_result

pytestmark = pytest.mark.parametrize("database_backend", ["sqlite"], indirect=True)


def get_page_text(driver):
    html = (
        driver.client.get("/v1/patients/P1/report", headers={"Accept": "text/html"}).raise_for_status().text
    )
    return " ".join(re.sub(r"<[^>]*>", " ", html[html.index("<main") :]).split())


def test_diabetes_estimate_requires_both_eyes_and_omits_label_name(clinic_driver):
    clinic_driver.upload_images("P1", "2024-03-01", right=DARK_RESULT, left=NORMAL_RESULT)
    text = get_page_text(clinic_driver)
    assert "Not given, because the right eye was not seen." in text and "either eye" not in text
    clinic_driver.upload_images("P1", "2024-03-01", right=NORMAL_RESULT)
    text = get_page_text(clinic_driver)
    assert "10% the mean of 2 pictures" in text and "either eye" in text and "dr_in_person" not in text


def test_trends_give_value_unit_and_view(clinic_driver):
    clinic_driver.upload_images("P1", "2023-03-01", right=NORMAL_RESULT, left=NORMAL_RESULT)
    disc_result = make_gradable_result(field="disc", biomarkers={"crae": 141.0})
    clinic_driver.upload_images("P1", "2024-03-01", right=disc_result)
    text = get_page_text(clinic_driver)
    assert "1 Mar 2024 Right Disc-centred 141 µm 1 Mar 2023 Right Macula-centred 150 µm" in text
    assert "Right eye, macula-centred Right eye, disc-centred Left eye, macula-centred" in text


def test_stored_referral_names_unassessed_eye(clinic_driver):
    _, image_id = clinic_driver.upload_images("P1", "2024-03-01", right=DARK_RESULT, left=SEVERE_RESULT)
    clinic_driver.correct_image(image_id, NORMAL_RESULT, microns_per_pixel=5)
    visit = clinic_driver.get_visit()
    assert visit["urgent"] and "grade 3" in visit["reasons"][0]
    assert "Right eye: Not fully assessed. Too dark." in visit["reasons"]


def test_visit_has_orders_of_its_images(clinic_driver):
    for image_id in clinic_driver.upload_images("P1", "2024-03-01", right=NORMAL_RESULT, left=NORMAL_RESULT):
        assert_success(clinic_driver.client.patch(f"/v1/images/{image_id}", json={"order_id": "A-17"}))
    assert clinic_driver.get_visit()["orders"] == [{"order_id": "A-17", "study_uid": None}]
    assert "Order A-17" in get_page_text(clinic_driver)


def test_appendix_lists_disc_measurements_and_defines_whole_zones(clinic_driver):
    result = make_gradable_result(biomarkers={"cup_to_disc_ratio": 0.456})
    clinic_driver.upload_images("P1", "2024-03-01", right=result)
    text = get_page_text(clinic_driver)
    assert "Cup to disc ratio ratio 0.456" in text and "Cup to disc ratio. Height of the cup" in text
    assert re.findall(r"(\w+ \w+)\. From 0.5", text) == ["Zone B", "Zone C"]


def test_values_of_another_pipeline_version_are_marked(clinic_driver):
    for capture_date in ("2022-03-01", "2023-03-01"):
        clinic_driver.upload_images("P1", capture_date, right=NORMAL_RESULT)
    text = get_page_text(clinic_driver)
    assert "Another version measured" in text and "different versions" not in text
    current_result = make_gradable_result(versions=Versions(pipeline=PIPELINE_VERSION))
    clinic_driver.upload_images("P1", "2024-03-01", right=current_result)
    text = get_page_text(clinic_driver)
    assert "different versions" in text and "Another version measured" not in text
    assert "2023 Right Macula-centred 1 150 µm" in text
    assert f"2024 Right Macula-centred {PIPELINE_VERSION} 150 µm" in text

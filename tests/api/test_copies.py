"""One image that is uploaded under two patient ids."""

import io

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.api_calls import (
    assert_problem,
    assert_success,
    get_image,
    list_images,
    list_reported_image_ids,
    make_dicom,
    make_jpeg,
    upload_image,
)
from tests.support.browser import open_browser, sign_in
from tests.support.results import complete_latest_job, make_gradable_result


def upload_copies(client, copy_type):
    """Upload one file as patient Healthy and as patient Diseased, and return both images."""
    if copy_type == "same_bytes":
        content = make_jpeg()
        fields = {"eye": "left", "captured_at": "2024-03-05"}
        return [upload_image(client, content, patient_id=name, **fields) for name in ("Healthy", "Diseased")]
    frames = [Image.open(io.BytesIO(make_jpeg())).convert("RGB")]
    tags = {"ImageLaterality": "L"} | ({"SOPInstanceUID": "1.2.3"} if copy_type == "same_uid" else {})
    return [
        upload_image(client, make_dicom(frames, PatientID=name, **tags)) for name in ("Healthy", "Diseased")
    ]


@pytest.mark.parametrize("copy_type", ["same_bytes", "same_uid", "new_uid"])
def test_assignment_names_other_patient_and_moves_copy(admin_client, clinic_driver, copy_type):
    first_image, second_image = upload_copies(admin_client, copy_type)
    for image in (first_image, second_image):
        complete_latest_job(clinic_driver.context, image["id"], make_gradable_result(grade=3))
    assert second_image["held_causes"] == ["belongs_to_another"]
    assert "Healthy" not in second_image["held_reason"]
    assert (
        second_image["other_patient_ids"]
        == list_images(admin_client, held=True)[0]["other_patient_ids"]
        == ["Healthy"]
    )
    assert "Healthy" in admin_client.get("/held").text

    path = f"/v1/images/{second_image['id']}"
    for body in ({}, {"move_copies": False}):
        detail = assert_problem(admin_client.patch(path, json={"patient_id": "Diseased", **body}), 409)
        assert "'Healthy'" in detail and "move_copies" in detail
    assert get_image(admin_client, second_image["id"])["held"]

    assert_success(admin_client.patch(path, json={"patient_id": "Diseased", "move_copies": True}))
    assert [image["patient_id"] for image in list_images(admin_client)] == ["Diseased", "Diseased"]
    assert len(list_reported_image_ids(admin_client, "Diseased")) == 1
    assert clinic_driver.list_patient_ids(outcome="refer") == ["Diseased"]

    assert_success(admin_client.patch(path, json={"patient_id": "Third"}))
    assert [image["patient_id"] for image in list_images(admin_client)] == ["Third", "Third"]


@pytest.mark.parametrize("database_backend", ["sqlite"], indirect=True)
def test_held_page_offers_to_move_copy(idle_service, admin_client, clinic_name):
    upload_copies(admin_client, "same_uid")
    with open_browser(idle_service.url) as page:
        sign_in(page, idle_service.create_key(clinic_name, "grade"), "/held")
        page.get_by_label("Patient id").fill("Diseased")
        page.get_by_label("The copy under Healthy").select_option(label="Move it to this patient")
        page.get_by_role("button", name="File it").click()
        page.get_by_role("button", name="Create the patient").click()
        expect(page.get_by_role("status")).to_contain_text("Filed under the new patient Diseased")
    assert [image["patient_id"] for image in list_images(admin_client)] == ["Diseased", "Diseased"]


def test_reused_uid_is_held_only_if_capture_time_is_equal(admin_client):
    def upload_with_uid(patient_id, **tags):
        return upload_image(admin_client, make_dicom(PatientID=patient_id, SOPInstanceUID="1.2.3", **tags))

    first_image = upload_with_uid("P1")
    assert not upload_with_uid("P2", AcquisitionDateTime="20240306101500")["held"]
    held_image = upload_with_uid("P3")
    assert held_image["other_patient_ids"] == ["P1"]
    body = {"patient_id": "P3", "move_copies": False}
    assert (
        assert_success(admin_client.patch(f"/v1/images/{held_image['id']}", json=body))["patient_id"] == "P3"
    )
    assert get_image(admin_client, first_image["id"])["patient_id"] == "P1"

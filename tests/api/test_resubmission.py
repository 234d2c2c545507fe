"""Uploads whose metadata contradicts a file list, or an earlier upload of the same file."""

import pytest

from tests.support.api_calls import (
    assert_problem,
    assert_success,
    get_image,
    make_jpeg,
    post_image,
    upload_batch,
    upload_image,
)

FIELDS = {"patient_id": "P1", "eye": "left", "captured_at": "2024-03-05"}
CHANGES = [("eye", "right"), ("captured_at", "2024-03-06")]


@pytest.mark.parametrize(("name", "value"), CHANGES)
def test_batch_holds_file_when_form_and_list_conflict(admin_client, name, value):
    contents, file_list = {"a.jpg": make_jpeg()}, b"file,patient_id,eye,date\na.jpg,P1,left,2024-03-05\n"
    file = upload_batch(admin_client, contents, file_list=file_list, **{name: value})["a.jpg"]
    assert file["verdict"] == "held" and value in file["reason"] and FIELDS[name] in file["reason"]

    assert upload_batch(admin_client, contents, file_list=file_list)["a.jpg"]["verdict"] == "accepted"
    image = get_image(admin_client, file["image_ids"][0])
    assert (image["patient_id"], image["eye"], image["captured_at"][:10]) == tuple(FIELDS.values())


@pytest.mark.parametrize(("name", "value"), CHANGES)
def test_repeated_upload_reports_conflict_and_applies_correction(admin_client, name, value):
    content, changed_fields = make_jpeg(), FIELDS | {name: value}
    image = upload_image(admin_client, content, **FIELDS)
    detail = assert_problem(post_image(admin_client, content, **changed_fields), 409)
    label = {"captured_at": "date"}.get(name, name)
    assert f"{label} {FIELDS[name]}, not {value}" in detail
    file = upload_batch(admin_client, {"a.jpg": content}, **changed_fields)["a.jpg"]
    assert (file["verdict"], file["reason"]) == ("refused", detail)
    assert get_image(admin_client, image["id"]) == image

    file = upload_batch(admin_client, {"a.jpg": content}, correction="true", **changed_fields)["a.jpg"]
    assert file["verdict"] == "accepted" and f"{label} is now {value}" in file["reason"]
    assert get_image(admin_client, image["id"])[name].startswith(value)


def test_repeated_upload_fills_missing_eye_and_date(admin_client):
    content = make_jpeg()
    image_id = upload_image(admin_client, content, patient_id="P1")["id"]
    image = upload_image(admin_client, content, **FIELDS)
    assert (image["id"], image["eye"], image["captured_at"][:10]) == (image_id, "left", "2024-03-05")
    assert upload_image(admin_client, content, patient_id="P1", captured_at="2024-03-05T09:30") == image


def test_repeated_upload_never_reverts_correction_of_grader(admin_client):
    content = make_jpeg()
    image_id = upload_image(admin_client, content, **FIELDS)["id"]
    corrected_image = assert_success(admin_client.patch(f"/v1/images/{image_id}", json=dict(CHANGES)))
    for correction in ("false", "true"):
        assert upload_image(admin_client, content, correction=correction, **FIELDS) == corrected_image
    response = post_image(admin_client, content, correction="true", **FIELDS | {"captured_at": "2024-03-07"})
    assert "A grader set" in assert_problem(response, 409)

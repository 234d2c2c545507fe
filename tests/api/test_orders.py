"""Order ids, study UIDs and patient names from file headers, file lists and forms."""

import io
import zipfile

import pytest

from tests.support.api_calls import (
    assert_problem,
    assert_success,
    get_image,
    make_dicom,
    make_jpeg,
    post_image,
    upload_batch,
    upload_image,
)

ORDER_TAGS = {"AccessionNumber": "007A", "StudyInstanceUID": "1.2.3.4"}


def get_order(image):
    return image["order_id"], image["study_uid"]


def patch_image(client, image, **fields):
    return assert_success(client.patch(f"/v1/images/{image['id']}", json=fields))


def test_given_order_overrides_header(admin_client):
    assert get_order(upload_image(admin_client, make_dicom(PatientID="P1", **ORDER_TAGS))) == (
        "007A",
        "1.2.3.4",
    )
    image = upload_image(admin_client, make_dicom(PatientID="P1", **ORDER_TAGS), order_id=" B2 ")
    assert get_order(image) == ("B2", "1.2.3.4")


def test_file_list_gives_order_and_name(admin_client):
    file_list = (
        "file;ID;Patient name;Accession No;Study UID;date\na.jpg;P1;Zoë  Müller\u200e;0012;1.2.5;2024-03-05\n"
    )
    file = upload_batch(admin_client, {"a.jpg": make_jpeg()}, file_list=file_list.encode())["a.jpg"]
    assert get_order(get_image(admin_client, file["image_ids"][0])) == ("0012", "1.2.5")
    assert assert_success(admin_client.get("/v1/patients/P1"))["name"] == "Zoë Müller"


def test_file_list_in_legacy_encoding_is_accepted_without_name(admin_client):
    file_list = "file,patient_id,patient name,date\na.jpg,P1,Zoë,2024-03-05\n".encode("cp1252")
    assert (
        upload_batch(admin_client, {"a.jpg": make_jpeg()}, file_list=file_list)["a.jpg"]["verdict"]
        == "accepted"
    )
    assert assert_success(admin_client.get("/v1/patients/P1"))["name"] is None


@pytest.mark.parametrize(
    ("name", "value"), [("order_id", "1.23457E+11"), ("study_uid", "1.2.x"), ("patient_name", "A\0")]
)
def test_upload_rejects_invalid_value(admin_client, name, value):
    assert name in assert_problem(
        post_image(admin_client, make_jpeg(), patient_id="P1", **{name: value}), 422
    )


def test_order_does_not_follow_image_to_another_patient(admin_client):
    content = make_dicom(PatientID="P1", **ORDER_TAGS)
    image = upload_image(admin_client, content, patient_id="P1", order_id="B2")
    assert get_order(patch_image(admin_client, image, patient_id="P1", eye="left")) == ("B2", "1.2.3.4")
    assert get_order(patch_image(admin_client, image, patient_id="P2")) == (None, None)
    assert get_order(upload_image(admin_client, content, patient_id="P1", order_id="B2")) == (None, None)
    assert get_order(patch_image(admin_client, image, order_id="C3")) == ("C3", None)
    assert get_order(patch_image(admin_client, image, patient_id="P1")) == ("007A", "1.2.3.4")
    assert "C3" not in admin_client.get("/v1/audit").text


def test_header_without_patient_id_gives_no_order_to_another_patient(admin_client):
    image = upload_image(admin_client, make_dicom(**ORDER_TAGS), patient_id="P1")
    assert_success(admin_client.put("/v1/patients/P1", json={}))
    assert get_order(image) == ("007A", "1.2.3.4")
    assert get_order(patch_image(admin_client, image, patient_id="P2")) == (None, None)
    assert (
        "007A"
        not in zipfile.ZipFile(io.BytesIO(admin_client.get("/v1/patients/P2/export").content))
        .read("records/images.json")
        .decode()
    )
    assert admin_client.delete("/v1/patients/P1").is_success
    assert get_order(get_image(admin_client, image["id"])) == (None, None)


def test_repeated_upload_changes_order_only_as_correction(admin_client):
    content = make_jpeg()
    upload_image(admin_client, content, patient_id="P1")
    assert upload_image(admin_client, content, patient_id="P1", order_id="A1")["order_id"] == "A1"
    assert_problem(post_image(admin_client, content, patient_id="P1", order_id="A2"), 409)
    image = upload_image(admin_client, content, patient_id="P1", order_id="A2", correction=True)
    assert image["order_id"] == "A2"


def test_given_name_holds_image_with_mistyped_id(admin_client):
    upload_image(admin_client, make_jpeg(), patient_id="P1", patient_name="Zoë Müller")
    assert not upload_image(admin_client, make_jpeg(), patient_id="P1", patient_name="Mueller, Zoe")["held"]
    image = upload_image(admin_client, make_jpeg(), patient_id="P1", patient_name="Ann Lee")
    assert image["held_causes"] == ["name_conflict"]


def test_moved_image_removes_its_name_from_previous_patient(admin_client):
    upload_image(admin_client, make_jpeg(), patient_id="P1")
    upload_image(admin_client, make_jpeg(), patient_id="P2", patient_name="Ann Lee")
    image = upload_image(admin_client, make_jpeg(), patient_id="P1", patient_name="Ann Lee")
    patch_image(admin_client, image, patient_id="P2")
    assert assert_success(admin_client.get("/v1/patients/P1"))["name"] is None

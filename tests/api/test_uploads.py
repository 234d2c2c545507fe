from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from retina_core.metadata.fields import parse_or_none, parse_patient_id
from tests.support.api_calls import (
    assert_problem,
    assert_success,
    build_patient_path,
    get_report,
    list_images,
    list_reported_image_ids,
    make_dicom,
    make_jpeg,
    make_zip,
    post_image,
    upload_image,
)

PROPERTY_SETTINGS = settings(
    max_examples=25, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


def test_upload_stores_original_and_reports_pending_visit(admin_client):
    content = make_jpeg()
    response = post_image(admin_client, content, patient_id="007", eye="OS", captured_at="2024-03-05")
    assert (response.status_code, response.json()["status"]) == (202, "queued")
    path = f"/v1/images/{response.json()['id']}"
    assert admin_client.get(f"{path}/original").content == content
    assert "still being analysed" in assert_problem(admin_client.get(f"{path}/overlay"), 404)
    assert assert_success(admin_client.get(path, params={"wait": 0.3}))["result"] is None
    [visit] = get_report(admin_client, "007")["visits"]
    assert (visit["date"], visit["outcome"], visit["images"][0]["eye"]) == ("2024-03-05", "pending", "left")
    assert_problem(admin_client.get("/v1/patients/7/report"), 404)


def test_concurrent_uploads_assign_file_to_one_patient(admin_client):
    content = make_jpeg()
    with ThreadPoolExecutor(8) as pool:
        responses = list(
            pool.map(
                lambda name: assert_success(post_image(admin_client, content, patient_id=name)), "AB" * 4
            )
        )
    assert len({response["id"] for response in responses}) == 2
    assert sorted(image["held"] for image in list_images(admin_client)) == [False, True]


@pytest.mark.parametrize(
    ("fields", "expected_text"),
    [
        ({"patient_id": ""}, "patient_id"),
        ({"patient_id": ".."}, "patient_id"),
        ({"patient_id": "x" * 65}, "64"),
        ({"patient_id": "a\0b"}, "patient_id"),
        ({"patient_id": ["P1", "P2"]}, "only once"),
        ({"eye": "both"}, "eye"),
        ({"captured_at": "03/04/2024"}, "captured_at"),
        ({"modality": "oct"}, "modality"),
        ({"microns_per_pixel": "0.007"}, "millimetres"),
        ({"microns_per_pixel": "nan"}, "microns_per_pixel"),
        ({"laterality": "left"}, "laterality"),
    ],
)
def test_upload_names_invalid_field_and_stores_nothing(admin_client, fields, expected_text):
    assert expected_text in assert_problem(
        post_image(admin_client, make_jpeg(), **{"patient_id": "P1"} | fields), 422
    )
    assert list_images(admin_client) == []


def test_upload_requires_exactly_one_file(admin_client):
    assert "file" in assert_problem(admin_client.post("/v1/images", data={"patient_id": "P1"}), 422)
    parts = [("file", ("a.jpg", make_jpeg())), ("file", ("b.jpg", make_jpeg()))]
    assert "files" in assert_problem(
        admin_client.post("/v1/images", files=parts, data={"patient_id": "P1"}), 400
    )
    assert list_images(admin_client) == []


def test_capture_date_prefers_request_then_header_then_upload_date(admin_client):
    def upload_and_get_date(content, **fields):
        image = upload_image(admin_client, content, patient_id="P1", **fields)
        return image["captured_at"][:10], image["captured_at_source"]

    assert upload_and_get_date(make_dicom(), captured_at="2023-01-02") == ("2023-01-02", "given")
    assert upload_and_get_date(make_dicom()) == ("2024-03-05", "dicom")
    assert upload_and_get_date(make_jpeg(exif_date="2022:11:30 23:59:00")) == ("2022-11-30", "exif")
    earliest_date = f"{datetime.now().astimezone():%Y-%m-%d}"
    today, source = upload_and_get_date(make_jpeg())
    assert today >= earliest_date and source == "upload"
    dates = [visit["date"] for visit in get_report(admin_client, "P1")["visits"]]
    assert dates == [today, "2024-03-05", "2023-01-02", "2022-11-30"]


@PROPERTY_SETTINGS
@given(
    st.text(
        st.characters(categories=["L", "N", "P", "S"], exclude_characters="\ufffd"), min_size=1, max_size=64
    ).filter(lambda text: parse_or_none(parse_patient_id, text) == text)
)
@example("a/b")
@example("a/")
@example("a%2Fb")
@example("a/report")
@example("=1+1")
@example("Zoë O'Neil")
def test_patient_id_is_stored_verbatim(admin_client, patient_id):
    image = upload_image(admin_client, make_jpeg(), patient_id=patient_id)
    assert (
        image["patient_id"]
        == assert_success(admin_client.get(build_patient_path(patient_id)))["patient_id"]
        == patient_id
    )
    assert image["id"] in list_reported_image_ids(admin_client, patient_id)


@PROPERTY_SETTINGS
@given(st.text(max_size=30))
@example("\0")
@example("99999999999999999999-0")
def test_arbitrary_text_causes_no_server_error(admin_client, text):
    responses = [
        admin_client.get("/v1/images", params={"cursor": text}),
        admin_client.get(build_patient_path(text + "x")),
        admin_client.put("/v1/patients/P1", json={"issuer": text}),
        admin_client.put("/v1/patients/P1", json={"birth_date": text, "sex": text}),
        post_image(admin_client, text.encode(), name=text + "x", patient_id="P1"),
        post_image(admin_client, b"x", patient_id="P1", captured_at=text, eye=text),
    ]
    assert {response.status_code for response in responses} <= {200, 202, 404, 422}


def test_list_images_pagination_is_stable_during_uploads(admin_client):
    uploaded_ids = [upload_image(admin_client, make_jpeg(), patient_id="P1")["id"] for _ in range(5)]
    listed_ids, cursor = [], ""
    while cursor is not None:
        page = assert_success(admin_client.get("/v1/images", params={"limit": 2, "cursor": cursor}))
        listed_ids += [image["id"] for image in page["items"]]
        cursor = page["next_cursor"]
        upload_image(admin_client, make_jpeg(), patient_id="P1")
    assert listed_ids == uploaded_ids[::-1]


def test_report_page_escapes_patient_id(admin_client):
    upload_image(admin_client, make_jpeg(), patient_id="<b>x</b>")
    page = admin_client.get(build_patient_path("<b>x</b>") + "/report", headers={"Accept": "text/html"})
    assert "&lt;b&gt;x&lt;/b&gt;" in page.text and "<b>x" not in page.text
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert page.headers["Cache-Control"] == "no-store"


def test_upload_returns_503_when_storage_fails(idle_service, admin_client):
    upload_image(admin_client, make_jpeg(), patient_id="P1")
    originals_directory = idle_service.context.data_directory / "originals"
    moved_directory = originals_directory.rename(originals_directory.with_name("moved"))
    originals_directory.touch()
    try:
        response = post_image(admin_client, make_jpeg(), patient_id="P1")
    finally:
        originals_directory.unlink()
        moved_directory.rename(originals_directory)
    assert_problem(response, 503)
    assert "Retry-After" in response.headers and len(list_images(admin_client)) == 1


def test_log_contains_no_patient_id_file_name_or_key(idle_service, admin_client):
    assert_success(
        post_image(
            admin_client, make_dicom(PatientID="SECRET-1", PatientName="SECRET^NAME"), name="SECRET-name.dcm"
        )
    )
    for path in ("/v1/patients/SECRET-1/report", "/v1/SECRET-1", "/v1/images?cursor=SECRET", "/readyz"):
        admin_client.get(path)
    assert "GET /v1/patients/{patient_id}/report 200" in idle_service.log
    assert "SECRET" not in idle_service.log and "rk_" not in idle_service.log


def test_lookup_returns_only_stored_images_of_clinic(idle_service, admin_client, clinic_name):
    assigned_id = upload_image(admin_client, make_jpeg(), patient_id="P1")["id"]
    held_id = upload_image(admin_client, make_dicom(PatientID="P2"), patient_id="P1")["id"]
    foreign_id = upload_image(idle_service.create_client(), make_jpeg(), patient_id="P1")["id"]
    camera_client = idle_service.create_client(clinic_name, "upload")
    body = {"ids": [assigned_id, held_id, foreign_id, str(uuid4())]}
    items = assert_success(camera_client.post("/v1/images/lookup", json=body))["items"]
    assert {item["id"]: item["held"] for item in items} == {assigned_id: False, held_id: True}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("list.xlsx", make_zip({"xl/workbook.xml": b""})),
        ("photo.jpg", make_zip({"xl/workbook.xml": b""})),
        ("list.csv", b"file,patient_id"),
        ("blob", "file;patient_id\r\na.jpg;Zoë\r\n".encode("cp1252")),
        ("scan", b"%PDF-1.7"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_upload_rejects_document_without_creating_patient(admin_client, name, content):
    assert "photograph" in assert_problem(post_image(admin_client, content, name, patient_id="P1"), 422)
    assert_problem(admin_client.get("/v1/patients/P1"), 404)


def test_upload_stores_truncated_image(admin_client):
    assert upload_image(admin_client, make_jpeg()[:30], patient_id="P1")["patient_id"] == "P1"

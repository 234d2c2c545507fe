import io
from uuid import uuid4

import pytest
from PIL import Image
from pydicom import Dataset
from sqlalchemy import update

from retina_screening.db.models import Patient
from retina_screening.services.visit_evaluation import SHARED_ID_REASON
from tests.support.api_calls import (
    assert_problem,
    assert_success,
    build_patient_path,
    get_image,
    get_report,
    list_images,
    list_reported_image_ids,
    make_dicom,
    make_jpeg,
    post_batch,
    post_image,
    post_patient_list,
    upload_batch,
    upload_image,
)
from tests.support.results import NORMAL_RESULT, complete_latest_job


def patch_image(client, image_id, **changes):
    return assert_success(client.patch(f"/v1/images/{image_id}", json=changes))


def test_upload_creates_patient_from_dicom_header(admin_client):
    tags = {
        "PatientID": "0042",
        "IssuerOfPatientID": "North",
        "PatientBirthDate": "19600229",
        "PatientSex": "F",
    }
    image = upload_image(admin_client, make_dicom(ImageLaterality="R", **tags))
    assert (image["patient_id"], image["eye"], image["held"]) == ("0042", "right", False)
    expected = {"patient_id": "0042", "issuer": "North", "birth_date": "1960-02-29", "sex": "female"}
    assert assert_success(admin_client.get("/v1/patients/0042")).items() >= expected.items()


@pytest.mark.parametrize(
    ("tags", "expected_cause"),
    [
        ({"PatientID": "P2"}, "id_conflict"),
        ({"PatientID": "P1", "IssuerOfPatientID": "South"}, "issuer_conflict"),
        ({"PatientID": "P1", "PatientBirthDate": "19710101"}, "birth_date_conflict"),
        ({"PatientID": "P1", "PatientSex": "M"}, "sex_conflict"),
        ({"PatientID": "P1", "PatientName": "Roe^Mary"}, "name_conflict"),
    ],
)
def test_upload_holds_conflicting_image_until_assigned(admin_client, tags, expected_cause):
    record = assert_success(
        admin_client.put(
            "/v1/patients/P1",
            json={"birth_date": "1960-02-29", "sex": "F", "issuer": "North", "name": "Jane Doe"},
        )
    )
    content = make_dicom(**tags)
    response = assert_success(post_image(admin_client, content, patient_id="P1"))
    assert response["held"] and response["held_reason"]
    assert assert_success(post_image(admin_client, content, patient_id="P1")) == response
    [held_image] = list_images(admin_client, held=True)
    assert (held_image["id"], held_image["patient_id"], held_image["held_causes"]) == (
        response["id"],
        None,
        [expected_cause],
    )
    assert list_images(admin_client, held=False) == list_reported_image_ids(admin_client, "P1") == []
    assert patch_image(admin_client, held_image["id"], eye="left")["held"]

    assert patch_image(admin_client, held_image["id"], patient_id="P1")["patient_id"] == "P1"
    assert (
        list_reported_image_ids(admin_client, "P1") == [held_image["id"]]
        and list_images(admin_client, held=True) == []
    )
    assert assert_success(admin_client.get("/v1/patients/P1")) == record


def test_assignment_ignores_demographics_of_other_patient_id(admin_client):
    held_image = upload_image(
        admin_client, make_dicom(PatientID="P2", PatientBirthDate="19710101"), patient_id="P1"
    )
    patch_image(admin_client, held_image["id"], patient_id="P1")
    assert assert_success(admin_client.get("/v1/patients/P1"))["birth_date"] is None


def test_move_keeps_demographics_that_describe_previous_patient(admin_client):
    for patient_id, fields in {"P1": {}, "P2": {"name": "Mary Roe"}}.items():
        assert_success(admin_client.put(build_patient_path(patient_id), json=fields))
    image = upload_image(admin_client, make_dicom(PatientID="P1", PatientName="Doe^Jane"))
    patch_image(admin_client, image["id"], patient_id="P2")
    assert assert_success(admin_client.get("/v1/patients/P1"))["name"] == "Doe, Jane"


def test_upload_holds_file_assigned_to_other_patient(admin_client):
    content = make_jpeg()
    first_image = upload_image(admin_client, content, patient_id="P1")
    second_image = upload_image(admin_client, content, patient_id="P2")
    assert second_image["held_causes"] == ["belongs_to_another"] and "P1" not in second_image["held_reason"]
    assert_problem(admin_client.get("/v1/patients/P2"), 404)
    patch_image(admin_client, second_image["id"], patient_id="P1")
    assert list_reported_image_ids(admin_client, "P1") == [first_image["id"]]


def test_reassignment_is_audited_and_survives_repeated_upload(admin_client):
    assert_success(admin_client.put("/v1/patients/P1", json={}))
    content = make_jpeg()
    image = upload_image(admin_client, content, patient_id="P1", captured_at="2024-03-05")
    patch_image(admin_client, image["id"], patient_id="P2", captured_at="2024-03-06")
    for patient_id in ("P1", "P2"):
        assert upload_image(admin_client, content, patient_id=patient_id)["id"] == image["id"]
    assert list_reported_image_ids(admin_client, "P1") == []
    assert [visit["date"] for visit in get_report(admin_client, "P2")["visits"]] == ["2024-03-06"]
    correction_entry, read_entry = assert_success(
        admin_client.get("/v1/audit", params={"subject_id": image["id"]})
    )["items"]
    assert (correction_entry["action"], read_entry["action"]) == (
        "image.corrected",
        "image.read",
    ) and correction_entry["key_id"]
    assert correction_entry["changes"]["patient_id"] == {"from": "P1", "to": "P2"}


def test_held_image_requires_patient_id_and_date(admin_client):
    [image_id] = upload_batch(admin_client, {"a.jpg": make_jpeg()})["a.jpg"]["image_ids"]
    assert get_image(admin_client, image_id)["held_causes"] == ["no_patient_id", "no_date"]
    assert patch_image(admin_client, image_id, patient_id="P1")["held_causes"] == ["no_date"]
    assigned_image = patch_image(admin_client, image_id, captured_at="2024-03-05")
    assert (assigned_image["patient_id"], assigned_image["captured_at_source"]) == ("P1", "given")


def test_repeated_upload_assigns_held_image_without_duplicate(admin_client):
    contents = {"a.jpg": make_jpeg()}
    held_files = upload_batch(admin_client, contents)
    assert held_files["a.jpg"]["verdict"] == "held" and upload_batch(admin_client, contents) == held_files
    repeated_file = upload_batch(admin_client, contents, patient_id="P1", captured_at="2024-03-05", eye="L")[
        "a.jpg"
    ]
    assert (repeated_file["verdict"], repeated_file["image_ids"]) == (
        "accepted",
        held_files["a.jpg"]["image_ids"],
    )
    assert [(image["patient_id"], image["eye"]) for image in list_images(admin_client)] == [("P1", "left")]
    assert upload_batch(admin_client, contents)["a.jpg"]["verdict"] == "duplicate"


def test_upload_keeps_reused_uid_with_different_pixels(admin_client):
    image_ids = [
        upload_image(admin_client, make_dicom(PatientID="P1", SOPInstanceUID="1.2.3"))["id"] for _ in range(2)
    ]
    assert list_reported_image_ids(admin_client, "P1") == image_ids


def test_upload_creates_image_per_frame(admin_client):
    content = make_dicom(
        [Image.open(io.BytesIO(make_jpeg())).convert("RGB") for _ in range(3)], PatientID="P1"
    )
    image_ids = assert_success(post_image(admin_client, content))["image_ids"]
    assert [get_image(admin_client, image_id)["frame"] for image_id in image_ids] == [0, 1, 2]
    assert (
        assert_success(post_image(admin_client, content))["image_ids"]
        == list_reported_image_ids(admin_client, "P1")
        == image_ids
    )


def test_correct_image_reanalyses_only_when_parameters_change(admin_client):
    image = upload_image(admin_client, make_jpeg(), patient_id="P1", eye="left")
    patch_image(admin_client, image["id"], patient_id="P2", eye="left")
    patch_image(admin_client, image["id"], eye="right")
    assert_success(admin_client.post(f"/v1/images/{image['id']}/analyses"))  # a job is already queued
    analyses = assert_success(admin_client.get(f"/v1/images/{image['id']}/analyses"))
    assert [analysis["known"]["eye"] for analysis in analyses] == ["right", "left"]


@pytest.mark.parametrize(
    "changes", [{}, {"patient_id": None}, {"eye": 1}, {"patient": "P2"}, {"captured_at": 2024}]
)
def test_correct_image_rejects_invalid_body(admin_client, changes):
    image = upload_image(admin_client, make_jpeg(), patient_id="P1")
    assert_problem(admin_client.patch(f"/v1/images/{image['id']}", json=changes), 422)
    assert get_image(admin_client, image["id"]) == image


def test_save_patient_changes_only_given_fields(admin_client):
    assert_success(admin_client.put("/v1/patients/P1", json={"birth_date": "1960-02-29", "sex": "male"}))
    for invalid_fields in ({"birth_date": "2999-01-01"}, {"birth_date": 0}, {"sex": "x"}, {"surname": "A"}):
        assert_problem(admin_client.put("/v1/patients/P1", json=invalid_fields), 422)
    record = assert_success(admin_client.put("/v1/patients/P1", json={"sex": None}))
    assert (record["birth_date"], record["sex"]) == ("1960-02-29", None)
    latest_entry = assert_success(admin_client.get("/v1/audit"))["items"][0]
    assert (latest_entry["patient_id"], latest_entry["changes"]) == (
        "P1",
        {"sex": {"from": "male", "to": None}},
    )


def test_upload_compares_name_with_that_of_first_file(admin_client):
    names = ("DOE^JANE^ANN", "Doe^Jane", "Doe^John")
    images = [upload_image(admin_client, make_dicom(PatientID="P1", PatientName=name)) for name in names]
    assert [image["held_causes"] for image in images] == [[], [], ["name_conflict"]]
    assert images[2]["in_file"]["name"] == "Doe, John" and "Doe" not in images[2]["held_reason"]
    assert (
        "DOE" not in admin_client.get("/v1/exports/biomarkers.csv").text + admin_client.get("/metrics").text
    )


def test_upload_ignores_name_that_repeats_patient_id(admin_client):
    names = ("P1", "Doe^Jane", "P1^^^", "Anonymous^Patient")
    images = [upload_image(admin_client, make_dicom(PatientID="P1", PatientName=name)) for name in names]
    assert not any(image["held"] for image in images)
    assert assert_success(admin_client.get("/v1/patients/P1"))["name"] == "Doe, Jane"


def test_upload_holds_file_with_other_universal_issuer(admin_client):
    def upload_with_issuer(entity_id):
        qualifier = Dataset()
        qualifier.UniversalEntityID, qualifier.UniversalEntityIDType = entity_id, "ISO"
        content = make_dicom(PatientID="P1", IssuerOfPatientIDQualifiersSequence=[qualifier])
        return upload_image(admin_client, content)["held_causes"]

    assert list(map(upload_with_issuer, ("1.2.3", "1.2.3", "1.2.4"))) == [[], [], ["issuer_conflict"]]


def test_sex_other_contradicts_nothing(admin_client):
    assert_success(admin_client.put("/v1/patients/P2", json={"sex": "other"}))
    for patient_id, sex in (("P1", "O"), ("P1", "F"), ("P1", "O"), ("P2", "M")):
        assert not upload_image(admin_client, make_dicom(PatientID=patient_id, PatientSex=sex))["held"]
    assert assert_success(admin_client.get("/v1/patients/P1"))["sex"] == "female"


@pytest.mark.parametrize("patient_id", ["unknown", "N/A", "-", "?", "null", "#N/A", "1.23457E+11"])
def test_placeholder_id_is_rejected_by_every_route(admin_client, patient_id):
    held_id = upload_batch(admin_client, {"a.dcm": make_dicom(PatientID=patient_id)})["a.dcm"]["image_ids"][0]
    assert_success(admin_client.put("/v1/patients/P1", json={}))
    for response in (
        post_image(admin_client, make_jpeg(), patient_id=patient_id),
        post_image(admin_client, make_dicom(PatientID=patient_id)),
        post_batch(admin_client, {"a.jpg": make_jpeg()}, patient_id=patient_id),
        admin_client.patch(f"/v1/images/{held_id}", json={"patient_id": patient_id}),
        admin_client.put(build_patient_path(patient_id), json={}),
        post_patient_list(admin_client, f"patient_id,sex\n{patient_id},f\n".encode()),
    ):
        assert_problem(response, 422)
    assert [image["held"] for image in list_images(admin_client)] == [True]


def test_stored_placeholder_patient_is_never_cleared(admin_client, clinic_driver):
    identifier = f"P-{uuid4()}"
    image_ids = clinic_driver.upload_images(identifier, "2024-03-05", left=None, right=None)
    with clinic_driver.context.database.write_transaction() as session:  # as release 0.1.0 could store it
        session.execute(update(Patient).filter_by(identifier=identifier).values(identifier="unknown"))
    for image_id in image_ids:
        complete_latest_job(clinic_driver.context, image_id, NORMAL_RESULT)
    visit = clinic_driver.get_visit("unknown")
    assert (visit["outcome"], visit["reasons"]) == ("review", [SHARED_ID_REASON])

    for image_id in image_ids:
        patch_image(admin_client, image_id, patient_id="P1")
    assert clinic_driver.get_visit("P1")["outcome"] == "no_referral"


def test_composed_and_decomposed_ids_denote_one_patient(admin_client):
    forms = ("Jose\u0301", "Jos\u00e9")
    image_ids = [upload_image(admin_client, make_jpeg(), patient_id=form)["id"] for form in forms]
    for form in forms:
        assert assert_success(admin_client.put(build_patient_path(form), json={}))["patient_id"] == forms[1]
        assert list_reported_image_ids(admin_client, form) == image_ids

"""Merging two records of one person, and undoing it."""

from uuid import uuid4

import pytest

from tests.support.api_calls import (
    assert_problem,
    assert_success,
    get_report,
    list_images,
    list_reported_image_ids,
    make_dicom,
    make_jpeg,
    post_image,
    upload_image,
)
from tests.support.results import make_gradable_result
from tests.support.stored_data import find_traces


def post_merge(client, patient_id, target_id):
    return client.post(f"/v1/patients/{patient_id}/merge", json={"into": target_id})


def delete_merge(client, patient_id):
    return client.delete(f"/v1/patients/{patient_id}/merge")


def summarize_visits(client, patient_id):
    return [
        (visit["date"], visit["outcome"], visit["urgent"], visit["reviewed"], len(visit["reviews"]))
        for visit in get_report(client, patient_id)["visits"]
    ]


def test_merge_combines_records_and_undo_restores_both(admin_client, clinic_driver):
    healthy = make_gradable_result()
    records = [
        assert_success(admin_client.put(f"/v1/patients/{patient_id}", json=fields))
        for patient_id, fields in {
            "A": {"birth_date": "1960-02-29", "conditions": ["T2DM", "gout"]},
            "B": {"sex": "female", "conditions": ["type 2 diabetes"]},
        }.items()
    ]
    clinic_driver.upload_images("A", "2022-03-01", left=healthy, right=healthy)
    clinic_driver.upload_images("A", "2023-03-01", left=healthy, right=healthy)
    clinic_driver.upload_images("B", "2024-03-01", left=healthy, right=healthy)
    later_visit, earlier_visit = get_report(admin_client, "A")["visits"]
    assert_success(clinic_driver.post_review(earlier_visit, outcome="no_referral"))
    assert_success(clinic_driver.post_review(later_visit, outcome="refer", urgent=True))
    expected = {patient_id: summarize_visits(admin_client, patient_id) for patient_id in "AB"}

    merged_record = assert_success(post_merge(admin_client, "A", "B"))
    assert merged_record == records[1] | {
        "birth_date": "1960-02-29",
        "conditions": ["type 2 diabetes", "gout"],
    }
    assert assert_success(post_merge(admin_client, "A", "B")) == merged_record
    assert assert_success(admin_client.get("/v1/patients/A")) == merged_record
    assert summarize_visits(admin_client, "B") == expected["B"] + expected["A"]
    assert [(entry["patient_id"], entry["outcome"]) for entry in clinic_driver.get_worklist()] == [
        ("B", "refer")
    ]

    assert assert_success(delete_merge(admin_client, "A")) == records[0]
    assert assert_success(admin_client.get("/v1/patients/B")) == records[1]
    assert {patient_id: summarize_visits(admin_client, patient_id) for patient_id in "AB"} == expected
    worklist = [(entry["patient_id"], entry["outcome"]) for entry in clinic_driver.get_worklist()]
    assert worklist == [("A", "refer"), ("B", "no_referral")]


@pytest.mark.parametrize("patient_ids", ["AB", "BA"])
def test_undo_splits_visit_of_same_date(admin_client, clinic_driver, patient_ids):
    def get_visits():
        visits = [get_report(admin_client, patient_id)["visits"] for patient_id in "AB"]
        return [
            (visit["id"], visit["outcome"], len(visit["reviews"]), len(visit["images"])) for [visit] in visits
        ]

    results = {"A": {"left": make_gradable_result(grade=3)}, "B": {"right": make_gradable_result()}}
    for patient_id in patient_ids:
        clinic_driver.upload_images(patient_id, "2024-03-01", **results[patient_id])
    assert_success(clinic_driver.post_review(get_report(admin_client, "A")["visits"][0], note="Seen."))
    expected = get_visits()
    assert_success(post_merge(admin_client, "A", "B"))
    assert get_visits()[1][1:] == ("refer", 1, 2)
    assert_success(delete_merge(admin_client, "A"))
    assert get_visits() == expected


def test_held_image_with_merged_id_withholds_clearance(admin_client, clinic_driver):
    clinic_driver.upload_images("B", "2024-03-05", left=make_gradable_result(), right=make_gradable_result())
    assert_success(admin_client.put("/v1/patients/A", json={"sex": "female"}))
    assert upload_image(admin_client, make_dicom(PatientID="A", PatientSex="M"))["held"]
    assert clinic_driver.list_patient_ids(outcome="no_referral") == ["B"]
    assert_success(post_merge(admin_client, "A", "B"))
    assert clinic_driver.list_patient_ids(outcome="no_referral") == []


def test_undo_returns_images_uploaded_under_merged_id(admin_client):
    image_ids = {name: [upload_image(admin_client, make_jpeg(), patient_id=name)["id"]] for name in "ABC"}
    assert_success(post_merge(admin_client, "A", "B"))
    assert_success(post_merge(admin_client, "B", "C"))
    for name in "ABC":
        image = upload_image(admin_client, make_jpeg(), patient_id=name)
        assert image["patient_id"] == "C"
        image_ids[name].append(image["id"])
    assert "'B'" in assert_problem(delete_merge(admin_client, "A"), 409)
    assert_success(delete_merge(admin_client, "B"))
    assert_success(delete_merge(admin_client, "A"))
    assert {name: list_reported_image_ids(admin_client, name) for name in "ABC"} == image_ids


def test_merged_ids_do_not_conflict_in_one_upload(admin_client):
    for name in "AB":
        assert_success(admin_client.put(f"/v1/patients/{name}", json={"issuer": name}))
    assert_success(post_merge(admin_client, "A", "B"))
    assert (
        upload_image(admin_client, make_dicom(PatientID="A", IssuerOfPatientID="A"), patient_id="B")[
            "patient_id"
        ]
        == "B"
    )


def test_merge_rejects_invalid_requests(admin_client):
    for name, sex in (("A", "F"), ("B", "M"), ("C", None)):
        assert_success(admin_client.put(f"/v1/patients/{name}", json={"sex": sex}))
    assert "differ in sex" in assert_problem(post_merge(admin_client, "A", "B"), 409)
    assert_problem(post_merge(admin_client, "A", "A"), 409)
    assert_problem(post_merge(admin_client, "A", "D"), 404)
    assert_problem(delete_merge(admin_client, "A"), 409)
    assert_success(post_merge(admin_client, "C", "A"))
    assert_problem(post_merge(admin_client, "A", "C"), 409)
    assert_problem(post_merge(admin_client, "C", "B"), 409)


def test_erasure_covers_every_merged_id(idle_service, admin_client):
    source_id, target_id = uuid4().hex, uuid4().hex
    for patient_id in (source_id, target_id):
        upload_image(admin_client, make_dicom(PatientID=patient_id))
    assert_success(post_merge(admin_client, source_id, target_id))
    assert admin_client.delete(f"/v1/patients/{source_id}").status_code == 204
    assert list_images(admin_client) == find_traces(idle_service.context, source_id, target_id) == []
    assert_problem(post_image(admin_client, make_dicom(PatientID=target_id)), 410)

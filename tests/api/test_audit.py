"""The audit log."""

from tests.support.api_calls import (
    assert_success,
)
from tests.support.results import make_gradable_result


def test_audit_log_records_reads_and_exports(idle_service, admin_client, clinic_name, clinic_driver):
    [image_id] = clinic_driver.upload_images("P1", "2024-03-01", left=make_gradable_result())
    reader_client = idle_service.create_client(clinic_name, "read")
    for path in (
        "patients/P1/report",
        f"images/{image_id}/original",
        "patients",
        *["exports/biomarkers.csv"] * 2,
    ):
        assert reader_client.get(f"/v1/{path}").is_success
    entries = assert_success(admin_client.get("/v1/audit"))["items"][:5]
    assert [(entry["action"], entry["changes"]["route"]) for entry in reversed(entries)] == [
        ("patient.read", "/v1/patients/{patient_id}/report"),
        ("image.read", "/v1/images/{image_id}/original"),
        ("list.read", "/v1/patients"),
        *[("list.exported", "/v1/exports/biomarkers.csv")] * 2,
    ]
    assert (entries[4]["patient_id"], entries[3]["subject_id"]) == ("P1", image_id)
    assert len({entry["key_id"] for entry in entries}) == 1


def test_audit_log_filters_by_patient_and_includes_downloads_and_moves(admin_client, clinic_driver):
    def list_entries(patient_id):
        entries = assert_success(admin_client.get("/v1/audit", params={"patient_id": patient_id}))["items"]
        return [(entry["action"], entry["patient_id"]) for entry in reversed(entries)]

    [image_id] = clinic_driver.upload_images("P1", "2024-03-01", left=None)
    clinic_driver.upload_images("P1", "2024-03-01", right=None)
    clinic_driver.upload_images("P2", "2024-03-01", right=None)
    assert admin_client.get(f"/v1/images/{image_id}/original").is_success
    assert_success(admin_client.patch(f"/v1/images/{image_id}", json={"patient_id": "P2"}))
    assert list_entries("P1") == [
        ("patient.created", "P1"),
        ("image.read", "P1"),
        ("image.corrected", "P2"),
        ("patient.image_moved", "P1"),
    ]
    assert list_entries("P2") == [("patient.created", "P2"), ("image.corrected", "P2")]
    assert list_entries("P3") == []


def test_list_that_is_filtered_by_patient_is_logged_for_that_patient(admin_client, site_drivers):
    north_driver, south_driver = site_drivers
    north_driver.upload_images("P1", "2024-03-05", left=None)
    assert north_driver.list_visits() == north_driver.list_visits(patient_id="P1")
    assert south_driver.list_visits(patient_id="P1") == []
    assert north_driver.client.get("/visits", params={"patient_id": "P1\0"}).status_code == 422
    entries = assert_success(admin_client.get("/v1/audit", params={"patient_id": "P1"}))["items"]
    assert [entry["action"] for entry in entries] == ["list.read", "patient.created"]

"""Logs, metrics, alerts and stored paths. None may contain a patient id, an upload's name or a key."""

import re

import pytest

from tests.support.api_calls import (
    SAMPLE_JPEG,
    assert_success,
    get_image,
    make_dicom,
    make_jpeg,
    make_zip,
    post_batch,
    post_image,
)
from tests.support.manual import read_code_block
from tests.support.metrics import scrape_metrics
from tests.support.servers import TIMEOUT_SECONDS, wait_until
from tests.support.service import Service


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("observed")) as service:
        client = service.create_client()
        service.image_id = assert_success(post_image(client, SAMPLE_JPEG, "SECRET.jpg", patient_id="SECRET"))[
            "id"
        ]
        truncated_dicom = make_dicom(PatientID="SECRET", PatientName="SECRET")[:-100]
        last_image_id = assert_success(post_image(client, truncated_dicom, "SECRET.dcm"))["id"]
        assert get_image(client, last_image_id, wait=TIMEOUT_SECONDS)["status"] == "rejected"
        yield service


def wait_for_log_record(service, **fields):
    def find_record():
        records = service.list_log_records()
        return next((record for record in records if fields.items() <= record.items()), None)

    return wait_until(find_record, f"a log record with {fields}")


def test_metrics_report_outcome_counts_and_stage_durations(service):
    samples = scrape_metrics(service.create_client())
    outcomes = [samples["retina_job_seconds_count", name] for name in ("analysed", "rejected", "failed")]
    assert outcomes == [1, 1, 0]
    record = wait_for_log_record(service, image_id=service.image_id)
    stages = record["stages"]
    assert record["analysis_cpu_seconds"] > 0
    assert {"fetch", "vessels", "draw", "store"} <= stages.keys()
    assert samples["retina_stage_seconds_sum", "vessels"] == pytest.approx(stages["vessels"], abs=1e-3)
    assert samples["retina_request_seconds_count", "POST", "/v1/images", "202"] == 2
    assert samples["retina_jobs", "single", "queued"] == 0 and samples["retina_free_bytes",] > 0


def test_request_id_header_matches_log_record(service):
    response = service.create_client().get("/v1/patients/SECRET", headers={"X-Request-ID": "SECRET"})
    record = wait_for_log_record(service, request_id=response.headers["X-Request-ID"])
    assert (record["method"], record["route"], record["status"]) == ("GET", "/v1/patients/{patient_id}", 200)


def test_errors_logs_and_metrics_omit_patient_ids_filenames_and_keys(service):
    client, unauthorized_client = service.create_client(), service.create_client(key="rk_SECRET")
    files = {"SECRET.jpg": make_jpeg()}
    error_responses = [
        unauthorized_client.get("/v1/patients/SECRET"),
        client.get("/v1/SECRET"),
        client.request("SECRET", "/v1/images"),
        client.get("/v1/patients/SECRET-2/report"),
        client.get("/v1/patients/SECRET%00"),
        client.get("/v1/images/SECRET"),
        client.get("/v1/images", params={"cursor": "SECRET"}),
        client.get(f"/v1/images/{service.image_id}/masks/SECRET"),
        client.put("/v1/patients/SECRET", json={"birth_date": "SECRET"}),
        client.put("/v1/patients/SECRET", content=b"{SECRET", headers={"Content-Type": "application/json"}),
        client.patch(f"/v1/images/{service.image_id}", json={"patient_id": "SECRET" * 20}),
        client.post(
            "/v1/images", content=b"SECRET", headers={"Content-Type": "multipart/form-data; boundary=x"}
        ),
        post_image(client, b"SECRET", "SECRET.jpg"),
        post_image(client, make_jpeg(), "SECRET.jpg"),
        post_image(client, make_jpeg(), "SECRET.jpg", patient_id="SECRET" * 20),
        post_image(client, make_jpeg(), "SECRET.jpg", patient_id="SECRET\a"),
        post_image(client, make_jpeg(), "SECRET.jpg", patient_id="SECRET", eye="middle"),
        post_batch(client, files, b"SECRET.jpg,SECRET\nSECRET-2.jpg,SECRET\n"),
        post_batch(client, files, b"file,patient_id\nSECRET.jpg,SECRET\nSECRET.jpg,SECRET-2\n"),
        post_batch(client, files, b"file,patient_id\nSECRET.jpg,Doe,SECRET\n"),
        post_batch(client, files, b"file,patient_id\nSECRET.jpg,SECRET\xe9\n"),
        client.post("/v1/patients", files={"list": b"patient_id,sex\nSECRET,f\nSECRET,m\n"}),
    ]
    assert all(response.is_client_error for response in error_responses)
    assert [response.text for response in error_responses if "SECRET" in response.text] == []

    assert_success(post_batch(client, {"SECRET.zip": make_zip({"SECRET/SECRET.jpg": b"SECRET"})}))
    metrics_response = client.get("/metrics")
    wait_for_log_record(service, request_id=metrics_response.headers["X-Request-ID"])
    for text in (service.log, metrics_response.text, *map(str, service.context.data_directory.rglob("*"))):
        assert "SECRET" not in text and "rk_" not in text


def test_documented_alerts_cover_single_uploads_and_camera_batches(tmp_path):
    pattern = r'alert: (\w+)\s+expr: max\(retina_oldest_job_seconds\{priority=~"(.*?)"'
    selectors = dict(re.findall(pattern, read_code_block("Alerts")))
    with Service(tmp_path, workers=0) as service:
        client = service.create_client()
        assert_success(post_image(client, make_jpeg(), patient_id="P1"))
        assert_success(post_batch(client, {"camera.jpg": make_jpeg()}, patient_id="P2"))
        samples = scrape_metrics(client)
    age_by_priority = {
        key[1]: age
        for key, age in samples.items()
        if (key[0], key[-1]) == ("retina_oldest_job_seconds", "queued")
    }
    waiting_priorities = {priority for priority, age in age_by_priority.items() if age > 0}
    assert waiting_priorities == set(selectors["PatientWaiting"].split("|"))
    assert age_by_priority.keys() == set("|".join(selectors.values()).split("|"))

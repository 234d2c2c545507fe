"""One patient's way from the camera to the hospital's systems, and the commands of docs/integration.md."""

import base64
import io
import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from PIL import Image, ImageOps

from tests.camera.dicom_camera import send_c_store
from tests.camera.workstation import ClientProcess
from tests.support.api_calls import SAMPLE_JPEG, assert_success, get_image, list_images, make_dicom
from tests.support.fhir import get_bundle
from tests.support.jobs import list_running_jobs
from tests.support.manual import REPOSITORY_ROOT
from tests.support.oidc import OidcProvider
from tests.support.receivers import (
    LOOPBACK_NETWORK,
    PacsServer,
    WebhookReceiver,
    extract_pdf_text,
    list_deliveries,
    read_feed,
    wait_for_deliveries,
)
from tests.support.servers import TIMEOUT_SECONDS, RedisServer, find_free_port, wait_until
from tests.support.service import Service

CLINIC_NAME = "North clinic"
STUDY_TAGS = {
    "PatientID": "MRN-4711",
    "PatientName": "Okafor^Ngozi",
    "AccessionNumber": "ACC-2024-17",
    "StudyInstanceUID": "2.25.4711",
    "StudyDate": "20240305",
}
WAIT_FOR_DELIVERIES_SCRIPT = """
until curl -fsS -H "$AUTH" "$URL/deliveries?status=pending" | jq -e '.items == []'; do sleep 0.2; done
"""


@pytest.fixture(scope="module")
def provider():
    with OidcProvider() as provider:
        yield provider


@pytest.fixture(scope="module")
def service(provider, create_postgres_database, tmp_path_factory):
    with (
        RedisServer() as redis,
        Service(
            tmp_path_factory.mktemp("integration"),
            variables=provider.get_variables(CLINIC_NAME),
            database_url=create_postgres_database(),
            broker_url=redis.url,
            webhook_networks=LOOPBACK_NETWORK,
            lease_seconds=4,
        ) as service,
    ):
        service.admin_client = service.create_client(CLINIC_NAME)
        yield service


@pytest.fixture
def receiver():
    with WebhookReceiver() as receiver:
        yield receiver


@pytest.fixture
def pacs(tmp_path):
    with PacsServer(tmp_path / "pacs") as pacs:
        yield pacs


def list_code_blocks(language):
    guide = (REPOSITORY_ROOT / "docs" / "integration.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", guide, re.DOTALL | re.MULTILINE)


def start_dicom_listener(service, directory, exit_stack):
    """Start `retina listen`, and return its port."""
    variables = {
        "RETINA_URL": service.url,
        "RETINA_API_KEY": service.create_key(CLINIC_NAME, "upload"),
        "RETINA_STATE_DIR": str(directory / "state"),
    }
    arguments = ["listen", "--allow", "CAMERA", "--port", 0, "--spool", directory / "spool"]
    listener = ClientProcess(arguments, os.environ | variables, directory / "listener.log")
    exit_stack.callback(listener.kill)
    return re.search(r"port (\d+)", listener.wait_for_line("Listening"))[1]


def wait_for_failed_attempt(client, destination_type):
    def has_failed_attempt():
        deliveries = list_deliveries(client, status="pending")
        return any(item["destination_type"] == destination_type and item["last_error"] for item in deliveries)

    wait_until(has_failed_attempt, f"a failed attempt at the {destination_type}")


def test_documented_commands_connect_receiver_and_pacs(service, receiver, pacs, tmp_path):
    for eye in ("left", "right"):
        (tmp_path / f"{eye}.jpg").write_text(eye)  # rejected without running a model
    environment = service.environment | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "no_proxy": "*",
        "URL": f"{service.url}/v1",
        "RECEIVER_URL": receiver.url,
        "PACS_HOST": "127.0.0.1",
        "PACS_PORT": str(pacs.port),
    }
    command = ["bash", "-euo", "pipefail", "-c", WAIT_FOR_DELIVERIES_SCRIPT.join(list_code_blocks("sh"))]
    subprocess.run(command, env=environment, cwd=tmp_path, check=True, timeout=TIMEOUT_SECONDS)

    outputs = {path.stem: json.loads(path.read_text()) for path in tmp_path.glob("*.json")}
    visit = outputs["visit"]
    assert (visit["outcome"], visit["orders"][0]["order_id"]) == ("refer", "A1042")
    [event] = outputs["new_events"]["items"]
    assert (event["visit_id"], event["outcome"], event["report_status"]) == (visit["id"], "refer", "final")
    assert outputs["bundle"]["entry"][0]["resource"]["status"] == "final"
    assert (tmp_path / "report.pdf").read_bytes().startswith(b"%PDF")
    [instance] = pacs.read_instances()
    assert (instance.PatientID, instance.AccessionNumber) == ("007", "A1042")

    namespace, receiver.secret = {}, outputs["webhook"]["secret"]
    exec(*list_code_blocks("python"), namespace)
    visit_ids = [
        namespace["get_reported_visit_id"](receiver.secret, request.headers, request.body)
        for request in receiver.requests
    ]
    assert visit_ids == [None] * len(outputs["events"]["items"]) + [visit["id"]] * 2  # it was resent once
    example, payload = json.loads(*list_code_blocks("json")), receiver.list_payloads()[-1]
    assert (example.keys(), example["data"].keys()) == (payload.keys(), payload["data"].keys())
    assert list_deliveries(service.admin_client) == []


def test_result_reaches_hospital_despite_outages_and_kills(service, provider, receiver, pacs, tmp_path):
    client = service.admin_client
    receiver.register(client)
    pacs.register(service.context.database, CLINIC_NAME)
    receiver.stop()
    pacs.stop()
    _, cursor = read_feed(client)

    left_image = Image.open(io.BytesIO(SAMPLE_JPEG)).reduce(2)
    with ExitStack() as stack:
        port = start_dicom_listener(service, tmp_path, stack)
        for laterality, pixels in (("L", left_image), ("R", ImageOps.mirror(left_image))):
            path = tmp_path / f"{laterality}.dcm"
            path.write_bytes(make_dicom([pixels], ImageLaterality=laterality, **STUDY_TAGS))
            assert send_c_store(port, path, "--required").returncode == 0
        wait_until(lambda: list_running_jobs(service), "a running analysis")
        service.kill(service.worker)
        assert list_running_jobs(service)
        service.worker = service.spawn_command("worker")
        wait_for_failed_attempt(client, "webhook")
        receiver.start()
        service.start_api(find_free_port())

        def list_patient_statuses():
            return [
                get_image(client, image["id"], wait=TIMEOUT_SECONDS)["status"]
                for image in list_images(client)
                if image["patient_id"] == STUDY_TAGS["PatientID"]
            ]

        wait_until(lambda: list_patient_statuses() == ["analysed"] * 2, "both analyses")

    grader_client = provider.create_client(service, "ada", name="Ada Grader", roles=["retina-grade"])
    [visit] = assert_success(grader_client.get("/v1/visits", params={"patient_id": "MRN-4711"}))["items"]
    assert get_bundle(client, visit["id"])["DiagnosticReport"][0]["status"] == "preliminary"
    review = {"version": visit["version"], "left": {"grade": 2}, "right": {"grade": 0}}
    assert_success(grader_client.post(f"/v1/visits/{visit['id']}/reviews", json=review))
    wait_for_failed_attempt(client, "pacs")
    service.kill(service.api)
    pacs.start()
    service.api = service.start_api(service.port)
    wait_for_deliveries(client)

    events, _ = read_feed(client, cursor)
    assert (events[-1]["outcome"], events[-1]["report_status"]) == ("refer", "final")
    assert {payload["id"] for payload in receiver.list_payloads()} == {event["id"] for event in events}
    transmitted_text = service.log + "".join(map(str, receiver.requests))
    assert not [text for text in ("MRN-4711", "Okafor", "ACC-2024-17") if text in transmitted_text]

    resources = get_bundle(client, visit["id"])
    [report] = resources["DiagnosticReport"]
    assert report["status"] == "final" and "ACC-2024-17" in json.dumps(report)
    assert resources["Patient"][0]["identifier"][0]["value"] == "MRN-4711"
    assert base64.b64decode(report["presentedForm"][0]["data"]).startswith(b"%PDF")

    [instance] = pacs.read_instances()
    assert {keyword: str(instance.get(keyword)) for keyword in STUDY_TAGS} == STUDY_TAGS
    assert all(text in extract_pdf_text(instance) for text in ("MRN-4711", "Ada Grader", "Refer"))

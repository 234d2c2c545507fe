"""Deliveries to a webhook receiver and to DCMTK's `storescp`."""

from datetime import timedelta
from uuid import UUID

import pydicom
import pytest
from sqlalchemy import update

from retina_screening.db.models import Delivery, utc_now
from retina_screening.services import deliveries
from retina_screening.services.webhooks import MAX_WEBHOOKS_PER_CLINIC
from tests.support.api_calls import assert_problem, assert_success, make_dicom, post_image
from tests.support.metrics import scrape_metrics
from tests.support.receivers import (
    LOOPBACK_NETWORK,
    PacsServer,
    WebhookReceiver,
    extract_pdf_text,
    list_deliveries,
    read_feed,
    wait_for_deliveries,
)
from tests.support.results import MODERATE_RESULT, NORMAL_RESULT, ClinicDriver, complete_latest_job
from tests.support.servers import wait_until
from tests.support.service import Service

STUDY_TAGS = {
    "SpecificCharacterSet": "ISO_IR 100",
    "PatientID": "P1",
    "PatientName": "Müller^Zoë^^Dr",
    "PatientBirthDate": "19610514",
    "PatientSex": "F",
    "IssuerOfPatientID": "NORTH",
    "StudyInstanceUID": "2.25.1234",
    "AccessionNumber": "ACC-17",
    "StudyDate": "20240305",
    "StudyTime": "101000",
    "StudyID": "S7",
    "ReferringPhysicianName": "Okafor^Ada",
}


@pytest.fixture(scope="module")
def service(create_database_url, tmp_path_factory):
    settings = {"database_url": create_database_url(), "webhook_networks": LOOPBACK_NETWORK}
    with Service(tmp_path_factory.mktemp("deliveries"), workers=0, lease_seconds=3, **settings) as service:
        yield service


@pytest.fixture
def driver(service, clinic_name):
    driver = ClinicDriver(service, service.create_client(clinic_name))
    yield driver
    for webhook in assert_success(driver.client.get("/v1/webhooks"))["items"]:
        assert driver.client.delete(f"/v1/webhooks/{webhook['id']}").is_success


@pytest.fixture
def receiver(driver):
    with WebhookReceiver() as receiver:
        receiver.webhook_id = receiver.register(driver.client)
        yield receiver


@pytest.fixture
def pacs(driver, clinic_name, tmp_path):
    with PacsServer(tmp_path / "pacs") as pacs:
        pacs.register(driver.context.database, clinic_name)
        yield pacs


def update_deliveries(driver, delivery_ids, **values):
    with driver.context.database.write_transaction() as session:
        session.execute(update(Delivery).where(Delivery.id.in_(map(UUID, delivery_ids))).values(values))


def wait_for_error(driver, text):
    def find_delivery():
        return next(
            (item for item in list_deliveries(driver.client) if text in (item["last_error"] or "")), None
        )

    return wait_until(find_delivery, f"the error {text!r}")


def upload_study(driver, left=MODERATE_RESULT, **tags):
    image_ids = []
    for laterality, result in (("L", left), ("R", NORMAL_RESULT)):
        content = make_dicom(ImageLaterality=laterality, **STUDY_TAGS | tags)
        image_ids.append(assert_success(post_image(driver.client, content))["id"])
        complete_latest_job(driver.context, image_ids[-1], result)
    return image_ids


def test_webhook_receives_each_event_signed_and_without_patient_data(service, driver, receiver):
    driver.upload_images("PATIENT-7", "2024-03-05", left=MODERATE_RESULT, right=NORMAL_RESULT)
    wait_for_deliveries(driver.client)
    assert receiver.list_payloads() == [
        {name: event[name] for name in ("id", "type", "timestamp")}
        | {"data": {name: event[name] for name in ("visit_id", "version", "report_status", "merged_into")}}
        for event in read_feed(driver.client)[0]
    ]
    for path in ("webhooks", "deliveries", "audit"):
        assert receiver.secret not in driver.client.get(f"/v1/{path}").text

    delivery = list_deliveries(driver.client, webhook_id=receiver.webhook_id, status="delivered")[0]
    foreign_client = service.create_client("Another clinic")
    assert_problem(foreign_client.post(f"/v1/deliveries/{delivery['id']}/resend"), 404)
    assert_problem(foreign_client.delete(f"/v1/webhooks/{receiver.webhook_id}"), 404)
    assert (
        list_deliveries(foreign_client) == assert_success(foreign_client.get("/v1/webhooks"))["items"] == []
    )

    assert (
        assert_success(driver.client.post(f"/v1/deliveries/{delivery['id']}/resend"))["status"] == "pending"
    )
    wait_for_deliveries(driver.client)
    assert [payload["id"] for payload in receiver.list_payloads()[-2:]] == [delivery["event_id"]] * 2

    expired_at = utc_now() - deliveries.WEBHOOK_RETENTION - timedelta(seconds=1)
    expected = list_deliveries(driver.client)[1:]
    update_deliveries(driver, [delivery["id"]], last_attempt_at=expired_at)
    deliveries.delete_expired_deliveries(driver.context.database)
    assert list_deliveries(driver.client) == expected

    assert driver.client.delete("/v1/patients/PATIENT-7").is_success
    wait_for_deliveries(driver.client)
    assert [item["event_id"] for item in list_deliveries(driver.client)] == [
        receiver.list_payloads()[-1]["id"]
    ]
    assert receiver.list_payloads()[-1]["type"] == "visit.deleted"


def test_redirect_is_failure_and_failed_delivery_can_be_resent(driver, receiver):
    receiver.status_code, receiver.response_headers = 307, {"Location": f"{receiver.url}/moved"}
    driver.upload_images("P1", "2024-03-05", left=None)
    delivery = wait_for_error(driver, "status 307. Redirects are not followed")
    assert delivery["status"] == "pending" and delivery["next_attempt_at"] > delivery["last_attempt_at"]
    update_deliveries(
        driver, [delivery["id"]], attempt_count=deliveries.MAX_ATTEMPTS, next_attempt_at=utc_now()
    )
    wait_until(lambda: list_deliveries(driver.client, status="failed"), "the last attempt")
    assert scrape_metrics(driver.client)["retina_deliveries", "webhook", "failed"] == 1

    receiver.status_code = 200
    assert assert_success(driver.client.post("/v1/deliveries/resend")) == {"delivery_count": 1}
    wait_for_deliveries(driver.client)
    [delivery] = list_deliveries(driver.client)
    assert (delivery["status"], delivery["attempt_count"], delivery["last_error"]) == ("delivered", 1, None)
    assert {request.path for request in receiver.requests} == {"/events"}


def test_unresponsive_receiver_delays_no_other_and_its_delivery_survives_kill(service, driver, receiver):
    receiver.can_respond.clear()
    with WebhookReceiver() as second_receiver:
        second_receiver.register(driver.client)
        driver.upload_images("P1", "2024-03-05", left=NORMAL_RESULT)
        event_ids = [event["id"] for event in read_feed(driver.client)[0]]
        wait_until(
            lambda: len(list_deliveries(driver.client, status="delivered")) == 2, "the second receiver"
        )
        assert [payload["id"] for payload in second_receiver.list_payloads()] == event_ids
    wait_until(lambda: receiver.requests, "the first request")
    service.kill()
    receiver.can_respond.set()
    service.start()
    wait_for_deliveries(driver.client)
    assert sorted(payload["id"] for payload in receiver.list_payloads()) == sorted([event_ids[0], *event_ids])


def test_webhook_count_is_limited(driver, receiver):
    for _ in range(MAX_WEBHOOKS_PER_CLINIC - 1):
        receiver.register(driver.client)
    assert "at most" in assert_problem(driver.client.post("/v1/webhooks", json={"url": receiver.url}), 409)


def test_loopback_webhook_is_refused_by_default(admin_client):
    with WebhookReceiver() as receiver:
        response = admin_client.post("/v1/webhooks", json={"url": receiver.url})
    assert "RETINA_WEBHOOK_NETWORKS" in assert_problem(response, 422)


def test_pacs_receives_final_and_amended_report_in_source_study(driver, pacs):
    upload_study(driver)
    assert list_deliveries(driver.client) == []  # the referral awaits a grader
    pacs.options = ["--refuse"]
    assert_success(driver.post_review(driver.get_visit(), left={"grade": 2}))
    delivery = wait_for_error(driver, "rejected the association")
    pacs.options = ["--implicit"]
    assert_success(driver.client.post(f"/v1/deliveries/{delivery['id']}/resend"))
    wait_for_deliveries(driver.client)

    pacs.options = []
    assert_success(driver.post_closure(driver.get_visit(), reason="attended"))
    assert len(list_deliveries(driver.client)) == 1  # the report's content is the same
    assert_success(driver.client.post(f"/v1/deliveries/{delivery['id']}/resend"))
    wait_for_deliveries(driver.client)
    assert_success(driver.post_review(driver.get_visit(), left={"grade": 4}))
    wait_for_deliveries(driver.client)

    final_report, amended_report = pacs.read_instances()
    for instance in (final_report, amended_report):
        assert instance.SOPClassUID == pydicom.uid.EncapsulatedPDFStorage
        expected = STUDY_TAGS | {"SpecificCharacterSet": "ISO_IR 192", "VerificationFlag": "VERIFIED"}
        assert {keyword: str(instance.get(keyword)) for keyword in expected} == expected
    assert "amended" in amended_report.DocumentTitle and "amended" not in final_report.DocumentTitle
    assert "urgent" in extract_pdf_text(amended_report).lower()
    assert "urgent" not in extract_pdf_text(final_report).lower()
    entries = assert_success(driver.client.get("/v1/audit", params={"patient_id": "P1"}))["items"]
    assert [entry["action"] for entry in entries].count("patient.report_sent") == 3


def test_report_of_moved_images_is_not_filed_in_previous_patient_study(driver, pacs):
    assert_success(driver.client.put("/v1/patients/P2", json={"name": "Ng, 明", "sex": "male"}))
    for image_id in upload_study(driver):
        driver.correct_image(image_id, patient_id="P2")
    assert_success(driver.post_review(driver.get_visit("P2"), outcome="refer"))
    wait_for_deliveries(driver.client)
    [instance] = pacs.read_instances()
    assert (instance.PatientID, instance.PatientName, instance.PatientSex) == ("P2", "Ng^明", "M")
    assert instance.StudyInstanceUID != STUDY_TAGS["StudyInstanceUID"] and not instance.AccessionNumber


def test_report_avoids_study_of_another_patient_and_follows_corrected_order(driver, pacs):
    upload_study(driver)
    _, image_id = driver.upload_images("P2", "2024-03-05", left=MODERATE_RESULT, right=NORMAL_RESULT)
    driver.correct_image(image_id, order_id="ACC-17", study_uid=STUDY_TAGS["StudyInstanceUID"])
    assert_success(driver.post_review(driver.get_visit("P2"), outcome="refer"))
    wait_for_deliveries(driver.client)
    _, cursor = read_feed(driver.client)
    driver.correct_image(image_id, order_id="ACC-18", study_uid="2.25.5678")
    assert [event["report_status"] for event in read_feed(driver.client, cursor)[0]] == ["amended"]
    wait_for_deliveries(driver.client)
    first_report, amended_report = pacs.read_instances()
    assert (
        first_report.StudyInstanceUID != STUDY_TAGS["StudyInstanceUID"] and not first_report.AccessionNumber
    )
    assert (amended_report.StudyInstanceUID, amended_report.AccessionNumber) == ("2.25.5678", "ACC-18")


def test_automatic_report_waits_and_is_superseded_by_further_image(driver, pacs, clinic_name):
    pacs.register(driver.context.database, clinic_name, automatic_delay_seconds=600)
    for patient_id in ("P1", "P2", "P3"):
        driver.upload_images(patient_id, "2024-03-05", left=NORMAL_RESULT, right=NORMAL_RESULT)
    driver.upload_images("P1", "2024-03-05", left=MODERATE_RESULT)
    assert driver.client.delete("/v1/patients/P3").is_success
    waiting_delivery, superseded_delivery = list_deliveries(driver.client)
    assert (waiting_delivery["status"], waiting_delivery["attempt_count"]) == ("pending", 0)
    assert superseded_delivery["status"] == "superseded"
    assert_problem(driver.client.post(f"/v1/deliveries/{superseded_delivery['id']}/resend"), 409)

    assert_success(driver.client.post(f"/v1/deliveries/{waiting_delivery['id']}/resend"))
    wait_for_deliveries(driver.client)
    [instance] = pacs.read_instances()
    assert (instance.PatientID, instance.VerificationFlag) == ("P2", "UNVERIFIED")

"""Crash handling and graceful shutdown of embedded and Celery workers."""

from uuid import UUID

import psutil
import pytest

from retina_screening.db.models import Image
from retina_worker.runner import READY_MESSAGE
from tests.support.api_calls import assert_success, get_image, get_report, post_image
from tests.support.jobs import block_worker, list_running_jobs
from tests.support.servers import TIMEOUT_SECONDS, wait_until

CLINIC_NAME = "Test clinic"


@pytest.fixture(scope="module")
def service(start_service):
    with start_service(lease_seconds=3600) as service:  # so that no job recovers by lease expiry
        yield service


def upload_bytes(client, content, patient_id="P1"):
    return assert_success(post_image(client, content, patient_id=patient_id))["id"]


def wait_for_attempt(service, image_id, attempt):
    def find_process():
        process_by_attempt = {
            (str(job.image_id), job.attempts): process for job, process in list_running_jobs(service)
        }
        return process_by_attempt.get((image_id, attempt))

    return wait_until(find_process, f"attempt {attempt}", ignored_errors=psutil.NoSuchProcess)


def test_worker_becomes_ready_without_job(service):
    wait_until(lambda: READY_MESSAGE in service.log, "the worker to load its models")
    assert not list_running_jobs(service)


def test_crashing_job_fails_after_three_attempts_without_blocking_queue(service):
    client = service.create_client(CLINIC_NAME)
    with block_worker(service, CLINIC_NAME, b"crash"):
        crashing_id, next_id = upload_bytes(client, b"crash", "P-crash"), upload_bytes(client, b"next")
        for attempt in (1, 2, 3):
            wait_for_attempt(service, crashing_id, attempt).kill()
        assert get_image(client, crashing_id, wait=TIMEOUT_SECONDS)["status"] == "failed"
    assert get_image(client, next_id, wait=TIMEOUT_SECONDS)["status"] == "rejected"
    assert get_report(client, "P-crash")["visits"][0]["outcome"] == "review"

    assert_success(client.post(f"/v1/images/{crashing_id}/analyses"))
    assert get_image(client, crashing_id, wait=TIMEOUT_SECONDS)["status"] == "rejected"


def test_sigterm_finishes_running_job_and_claims_no_more(service):
    client, parent = service.create_client(CLINIC_NAME), service.worker or service.api
    with block_worker(service, CLINIC_NAME, b"running") as unblock_worker:
        running_id, queued_id = upload_bytes(client, b"running"), upload_bytes(client, b"queued")
        wait_for_attempt(service, running_id, 1)
        parent.terminate()
        wait_until(lambda: "Waiting for running jobs" in service.log, "the shutdown log record")
        unblock_worker()
        assert parent.wait(TIMEOUT_SECONDS) == 0
    with service.context.database.read_session() as session:
        jobs = [session.get(Image, UUID(image_id)).latest_analysis for image_id in (running_id, queued_id)]
    assert [(job.status, job.attempts) for job in jobs] == [("rejected", 1), ("queued", 0)]

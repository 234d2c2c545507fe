"""Under each injected fault, every acknowledged upload gets exactly one result and keeps its content.

One API and two Celery workers analyse real images. `make faults` uploads 200 of them.
"""

import math
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import httpx2
import psutil
import pytest

from retina_screening.jobs import queue
from tests.support.api_calls import (
    SAMPLE_JPEG,
    assert_problem,
    assert_success,
    get_image,
    list_images,
    post_image,
)
from tests.support.disk import TemporaryFilesystem
from tests.support.fundus_images import make_unique_copy
from tests.support.jobs import list_running_jobs
from tests.support.metrics import scrape_metrics
from tests.support.servers import TIMEOUT_SECONDS, PostgresServer, RedisServer, wait_until
from tests.support.service import Service

LEASE_SECONDS = 4


class FaultHarness:
    def __init__(self, service, postgres, redis, disk):
        self.service, self.postgres, self.redis, self.disk = service, postgres, redis, disk
        self.workers = [service.worker, service.spawn_command("worker")]
        self.client = service.create_client()
        self.content_by_image_id = {}

    def upload_image(self):
        """Retry one upload until it is acknowledged, as a camera client does."""
        content, patient_id = make_unique_copy(SAMPLE_JPEG), os.urandom(4).hex()

        def try_upload():
            response = post_image(self.client, content, patient_id=patient_id)
            return response.status_code != 503 and assert_success(response)

        acknowledgement = wait_until(try_upload, "an acknowledgement", ignored_errors=httpx2.TransportError)
        self.content_by_image_id[acknowledgement["id"]] = content

    @contextmanager
    def suspend_running_job(self):
        """Yield a running job and its process, suspended so that the fault occurs during the job."""

        def try_suspend():
            if not (running_jobs := list_running_jobs(self.service)):
                if not queue.count_claimable_jobs(self.service.context.database, max_count=1):
                    self.upload_image()
                return None
            job, process = running_jobs[0]
            process.suspend()
            if job.id in [running_job.id for running_job, _ in list_running_jobs(self.service)]:
                return job, process
            process.resume()
            return None

        job, process = wait_until(try_suspend, "a running job")
        try:
            yield job, process
        finally:
            with suppress(psutil.NoSuchProcess):
                process.resume()


def kill_pool_process(harness):
    with harness.suspend_running_job() as (_, child):
        child.kill()


def kill_worker(harness):
    with harness.suspend_running_job() as (_, child):
        [worker] = [worker for worker in harness.workers if worker.pid == child.ppid()]
        harness.service.kill(worker)
    harness.workers[harness.workers.index(worker)] = harness.service.spawn_command("worker")


def kill_api(harness):
    with harness.suspend_running_job():
        harness.service.kill(harness.service.api)
    harness.service.api = harness.service.start_api(harness.service.port)


def restart_redis(harness):
    with harness.suspend_running_job():
        harness.redis.kill()
    harness.upload_image()
    harness.redis.start()


def crash_postgresql(harness):
    with harness.suspend_running_job():
        harness.postgres.simulate_crash()
    try:
        assert_problem(post_image(harness.client, make_unique_copy(SAMPLE_JPEG), patient_id="P1"), 503)
        wait_until(lambda: "The database is unreachable" in harness.service.log, "the outage log record")
    finally:
        harness.postgres.start()


def suspend_worker_past_lease(harness):
    with harness.suspend_running_job() as (job, _):
        image = get_image(harness.client, job.image_id, wait=TIMEOUT_SECONDS)
    assert image["status"] == "analysed"
    wait_until(
        lambda: f"{job.image_id} was erased or its lease was lost" in harness.service.log,
        "the worker to resume",
    )
    assert get_image(harness.client, job.image_id) == image


def exhaust_disk_space(harness):
    if not harness.disk.command_prefix:
        pytest.skip("Unprivileged mount namespaces are unavailable.")
    with ExitStack() as stack:
        with harness.suspend_running_job():
            stack.enter_context(harness.disk.exhaust_space())
        response = post_image(harness.client, make_unique_copy(SAMPLE_JPEG), patient_id="P1")
        assert "nearly full" in assert_problem(response, 503) and "Retry-After" in response.headers
        assert_problem(harness.client.get("/readyz"), 503)
        wait_until(lambda: "No space left" in harness.service.log, "the ENOSPC log record")


FAULT_INJECTORS = [
    kill_pool_process,
    kill_worker,
    kill_api,
    restart_redis,
    crash_postgresql,
    suspend_worker_past_lease,
    exhaust_disk_space,
]


@pytest.fixture(scope="module")
def upload_count(request):
    return 200 if request.config.getoption("--full") else len(FAULT_INJECTORS)


@pytest.fixture(scope="module")
def harness(upload_count, tmp_path_factory):
    directory = tmp_path_factory.mktemp("faults")
    size_mib = 64 + 4 * upload_count
    with (
        PostgresServer() as postgres,
        RedisServer() as redis,
        TemporaryFilesystem(directory / "data", size_mib) as disk,
    ):
        urls = {"database_url": postgres.create_database(), "broker_url": redis.url}
        with Service(
            directory, command_prefix=disk.command_prefix, lease_seconds=LEASE_SECONDS, reserve_mib=8, **urls
        ) as service:
            yield FaultHarness(service, postgres, redis, disk)


@pytest.mark.parametrize("inject_fault", FAULT_INJECTORS)
def test_acknowledged_upload_gets_one_result_and_keeps_content(harness, inject_fault, upload_count):
    uploads_per_fault = math.ceil(upload_count / len(FAULT_INJECTORS))

    def upload_images():
        for _ in range(uploads_per_fault):
            harness.upload_image()
            time.sleep(0.2)  # spreads the uploads over the duration of the fault

    with ThreadPoolExecutor() as executor:
        uploader = executor.submit(upload_images)
        inject_fault(harness)
        uploader.result()

    for image_id, content in harness.content_by_image_id.items():
        assert get_image(harness.client, image_id, wait=TIMEOUT_SECONDS)["status"] == "analysed"
        assert len(assert_success(harness.client.get(f"/v1/images/{image_id}/analyses"))) == 1
        assert harness.client.get(f"/v1/images/{image_id}/original").content == content
    assert {
        image["id"] for image in list_images(harness.client, limit=1000)
    } == harness.content_by_image_id.keys()
    # The counter increments for each stored result, so it detects a duplicate write.
    assert scrape_metrics(harness.client)["retina_job_seconds_count", "analysed"] == len(
        harness.content_by_image_id
    )


def test_verify_finds_no_corruption_after_faults(harness):
    process = harness.service.run_command("verify")
    assert process.stdout == f"Images checked: {len(harness.content_by_image_id)}. Damaged: 0.\n"

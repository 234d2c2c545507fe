"""Two APIs and two workers that share PostgreSQL, Redis and an S3 bucket, but no disk."""

import shutil

import pytest

from retina_screening.storage.s3 import PROBE_NAME
from tests.support.api_calls import (
    SAMPLE_JPEG,
    assert_problem,
    assert_success,
    get_image,
    list_images,
    post_image,
)
from tests.support.jobs import list_running_jobs
from tests.support.metrics import scrape_metrics
from tests.support.servers import TIMEOUT_SECONDS, RedisServer, SeaweedServer, find_free_port, wait_until
from tests.support.service import Service

pytestmark = pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS is not installed.")


@pytest.fixture(scope="module")
def s3_server(tmp_path_factory):
    with SeaweedServer(tmp_path_factory.mktemp("seaweedfs") / "s3") as server:
        yield server


@pytest.fixture(scope="module")
def service(tmp_path_factory, create_postgres_database, s3_server):
    with (
        RedisServer() as redis,
        Service(
            tmp_path_factory.mktemp("distributed"),
            variables=s3_server.variables,
            database_url=create_postgres_database(),
            broker_url=redis.url,
            storage_url=f"s3://{s3_server.BUCKET}/north",
        ) as service,
    ):
        service.spawn_command("worker")
        yield service


@pytest.fixture(scope="module")
def clients(service):
    second_port = find_free_port()
    service.start_api(second_port)
    return service.create_client(), service.create_client(port=second_port)


def list_stored_keys(s3_server):
    return [key for key in s3_server.list_object_keys() if not key.endswith(PROBE_NAME)]


def test_upload_is_shared_by_every_api_and_worker(service, clients, s3_server):
    first_client, second_client = clients
    image_id = assert_success(post_image(first_client, SAMPLE_JPEG, patient_id="P1"))["id"]
    [(_, busy_process)] = wait_until(lambda: list_running_jobs(service), "a running job")
    busy_process.suspend()  # forces the next job to the second worker
    invalid_image_id = assert_success(post_image(second_client, b"text", patient_id="P1"))["id"]
    assert get_image(first_client, invalid_image_id, wait=TIMEOUT_SECONDS)["status"] == "rejected"
    busy_process.resume()

    assert get_image(second_client, image_id, wait=TIMEOUT_SECONDS)["status"] == "analysed"
    assert second_client.get(f"/v1/images/{image_id}/original").content == SAMPLE_JPEG
    assert second_client.get(f"/v1/images/{image_id}/overlay").content.startswith(b"\xff\xd8")
    assert assert_success(post_image(second_client, SAMPLE_JPEG, patient_id="P1"))["id"] == image_id
    assert [scrape_metrics(client)["retina_job_seconds_count", "analysed"] for client in clients] == [1, 1]
    assert {key.split("/")[1] for key in list_stored_keys(s3_server)} == {"originals", "pictures"}
    assert not service.context.data_directory.exists()


def test_erasure_keeps_only_original_shared_with_another_patient(clients, s3_server):
    first_client, second_client = clients
    assert_success(post_image(first_client, b"text", patient_id="P1"))
    retained_image_id = assert_success(post_image(first_client, b"text", patient_id="P2"))["id"]
    assert second_client.delete("/v1/patients/P1").is_success
    assert sorted(key.split("/")[1] for key in list_stored_keys(s3_server)) == ["erasures", "originals"]
    assert first_client.get(f"/v1/images/{retained_image_id}/original").content == b"text"


def test_serve_exits_for_missing_bucket(service, s3_server, tmp_path):
    settings = service.settings | {"storage_url": "s3://no-such-bucket"}
    process = Service(tmp_path, variables=s3_server.variables, **settings).run_command("serve", "--port", "0")
    assert process.returncode == 2 and "NoSuchBucket" in process.stderr


def test_upload_returns_503_during_bucket_outage(service, clients, s3_server):
    first_client, second_client = clients
    expected_images = list_images(first_client)
    s3_server.kill()
    assert "bucket" in assert_problem(post_image(first_client, b"during outage", patient_id="P3"), 503)
    assert list_images(second_client) == expected_images
    assert "test-secret-key" not in service.log

"""A bucket that rejects checksum headers, all writes, or only the writes of artifacts."""

import io

import cv2
import numpy as np
import pytest

from retina_core.metadata.fields import ImageMetadata
from retina_screening.config import Settings
from retina_screening.context import AppContext
from retina_screening.services.analyses import list_analyses
from retina_screening.services.api_keys import create_key, find_key
from retina_screening.services.ingestion import ingest_upload
from retina_worker.runner import run_next_job
from tests.support.api_calls import SAMPLE_JPEG, assert_problem, assert_success, post_image
from tests.support.fake_s3 import FakeS3Server
from tests.support.service import Service


@pytest.fixture
def s3_server(monkeypatch):
    with FakeS3Server() as server:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)  # for jobs that run in this process
        yield server


@pytest.fixture
def service(s3_server, tmp_path):
    with Service(tmp_path, workers=0, variables=s3_server.variables, storage_url="s3://retina") as service:
        yield service


def get_job_state(client, image_id):
    [analysis] = assert_success(client.get(f"/v1/images/{image_id}/analyses"))
    return analysis["status"], analysis["attempts"]


def test_read_only_bucket_fails_readiness_and_startup_and_defers_jobs(service, s3_server):
    client = service.create_client()
    image_id = assert_success(post_image(client, SAMPLE_JPEG, patient_id="P1"))["id"]
    assert list(s3_server.objects.values()) == [SAMPLE_JPEG]

    s3_server.denied_prefix = ""
    assert "AccessDenied" in assert_problem(client.get("/readyz"), 503)
    process = service.run_command("serve", "--port", "0")
    assert process.returncode == 2 and "AccessDenied" in process.stderr
    run_next_job(service.context, "worker")
    assert s3_server.downloaded_keys == []
    assert get_job_state(client, image_id) == ("queued", 0)

    s3_server.denied_prefix = None
    assert_success(client.get("/readyz"))
    assert client.get(f"/v1/images/{image_id}/original").content == SAMPLE_JPEG


def test_denied_artifact_write_counts_as_attempt(s3_server, tmp_path, request):
    context = AppContext(Settings(data_dir=tmp_path, database_url=None, storage_url="s3://retina"))
    request.addfinalizer(context.database.engine.dispose)
    context.migrate()
    api_key = find_key(context.database, create_key(context.database, "Clinic", "admin"))
    # A black image is rejected quickly, but has artifacts.
    content = io.BytesIO(cv2.imencode(".png", np.zeros((400, 400, 3), np.uint8))[1].tobytes())
    [image] = ingest_upload(context, api_key, "a.png", content, ImageMetadata("P1")).images
    s3_server.denied_prefix = "pictures/"
    run_next_job(context, "worker")
    [job] = list_analyses(context.database, api_key, image.id)
    assert (job.status, job.attempts) == ("queued", 1)

"""Rate limits, size limits and disk exhaustion."""

import io
import tracemalloc
import zipfile
from collections import Counter
from datetime import timedelta
from functools import partial

import pytest
from fastapi.testclient import TestClient

from retina_api.app import create_app
from retina_core.exceptions import PayloadTooLargeError
from retina_core.io.limits import MAX_FILE_BYTES, MAX_FRAMES
from retina_screening import limits
from retina_screening.db.models import utc_now
from retina_screening.exceptions import RateLimitError
from retina_screening.services import rate_limits
from retina_screening.services.api_keys import create_key, find_key
from retina_screening.services.archives import list_uploaded_files
from tests.support.api_calls import (
    assert_problem,
    assert_success,
    list_images,
    make_dicom,
    make_jpeg,
    make_zip,
    post_batch,
    post_image,
)
from tests.support.disk import TemporaryFilesystem
from tests.support.service import Service


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(
        tmp_path_factory.mktemp("limits"), workers=0, requests_a_minute=10, queued_jobs=2
    ) as service:
        yield service


def test_rate_limit_returns_retry_after_and_applies_per_key(service):
    limited_client, second_client = service.create_client(), service.create_client()
    responses = (limited_client.get("/v1/images") for _ in range(100))
    rejection = next(response for response in responses if not response.is_success)
    assert "10 requests a minute" in assert_problem(rejection, 429)
    assert 1 <= int(rejection.headers["Retry-After"]) <= 6
    assert_success(second_client.get("/v1/images"))


def test_rate_limit_admits_request_after_retry_delay(context, monkeypatch):
    api_key, clock = find_key(context.database, create_key(context.database, "Clinic", "read")), [utc_now()]
    monkeypatch.setattr(rate_limits, "utc_now", lambda: clock[0])
    consume_token = partial(rate_limits.consume_tokens, context.database, api_key, 1, requests_per_minute=4)
    for _ in range(4):
        consume_token()
    with pytest.raises(RateLimitError) as rejection:
        consume_token()
    assert rejection.value.retry_after_seconds == 15
    clock[0] += timedelta(seconds=15)
    consume_token()


@pytest.mark.parametrize("requests_per_minute", [6, 300])
def test_rate_limit_is_shared_by_replicas(context, monkeypatch, requests_per_minute):
    secret, now = create_key(context.database, "Clinic", "upload"), utc_now()
    monkeypatch.setattr(rate_limits, "utc_now", lambda: now)
    context.settings.requests_a_minute = requests_per_minute
    replicas = [
        TestClient(create_app(context), headers={"Authorization": f"Bearer {secret}"}) for _ in range(2)
    ]
    statuses = Counter(
        replicas[index % 2].post("/v1/images/lookup", json={"ids": []}).status_code
        for index in range(requests_per_minute + 6)
    )
    assert statuses == {200: requests_per_minute, 429: 6}


def test_queue_limit_blocks_only_uploads_of_that_key(service):
    limited_client, second_client = service.create_client("Busy"), service.create_client("Busy")
    for _ in range(2):
        assert_success(post_image(limited_client, make_jpeg(), patient_id="P1"))
    for rejection in (
        post_image(limited_client, make_jpeg(), patient_id="P1"),
        post_batch(limited_client, {"a.jpg": make_jpeg()}),
    ):
        assert (
            "2 images waiting" in assert_problem(rejection, 429) and rejection.headers["Retry-After"] == "60"
        )
    assert_success(post_image(second_client, make_jpeg(), patient_id="P1"))
    assert len(list_images(limited_client)) == 3


def test_upload_returns_413_for_excess_frames_or_oversized_list(service):
    client = service.create_client("Large")
    multiframe_dicom = make_dicom(PatientID="P1", NumberOfFrames=MAX_FRAMES + 1)
    assert "64" in assert_problem(post_image(client, multiframe_dicom), 413)
    assert "16 MiB" in assert_problem(
        post_batch(client, {"a.jpg": make_jpeg()}, bytes(limits.MAX_LIST_BYTES + 1)), 413
    )
    assert list_images(client) == []


def test_list_uploaded_files_rejects_oversized_central_directory_unparsed():
    template = make_zip({"a": b""}, zipfile.ZIP_STORED)
    start, end = template.index(b"PK\x01\x02"), template.index(b"PK\x05\x06")
    central_directory = template[start:end] * 500_000
    # The end record declares a single entry, and the actual size of the central directory.
    archive = io.BytesIO(
        template[:start]
        + central_directory
        + template[end : end + 12]
        + len(central_directory).to_bytes(4, "little")
        + template[end + 16 :]
    )
    tracemalloc.start()
    try:
        with pytest.raises(PayloadTooLargeError, match="10,000 files"):
            list_uploaded_files([("a.zip", archive)])
        assert tracemalloc.get_traced_memory()[1] < limits.MIB
    finally:
        tracemalloc.stop()


def test_list_uploaded_files_rejects_excess_declared_size():
    archive = bytearray(make_zip({"a.tif": b"x"}))
    size_offset = archive.index(b"PK\x01\x02") + 24
    archive[size_offset : size_offset + 4] = MAX_FILE_BYTES.to_bytes(4, "little")
    with pytest.raises(PayloadTooLargeError, match="16,384 MiB"):
        list_uploaded_files(("a.zip", io.BytesIO(archive)) for _ in range(52))


def test_embedded_service_recovers_from_full_disk_without_reserve(tmp_path):
    with TemporaryFilesystem(tmp_path / "data", size_mib=16) as disk:
        if not disk.command_prefix:
            pytest.skip("Unprivileged mount namespaces are unavailable.")
        variables = {"TMPDIR": str(tmp_path / "data")}
        with Service(
            tmp_path, command_prefix=disk.command_prefix, variables=variables, workers=0, reserve_mib=0
        ) as service:
            client = service.create_client(
                key=service.run_command("keys", "create", "--clinic", "C", "--role", "admin").stdout.strip()
            )
            first_image_id = assert_success(post_image(client, bytes(2 * limits.MIB), patient_id="P1"))["id"]
            with disk.exhaust_space():
                assert_problem(post_image(client, b"refused", patient_id="P1"), 503)
                # Without Content-Length, the request passes the free space check and fails during spooling.
                body = [
                    b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n',
                    bytes(2 * limits.MIB),
                    b"\r\n--x--\r\n",
                ]
                headers = {"Content-Type": "multipart/form-data; boundary=x"}
                assert_problem(client.post("/v1/images", content=iter(body), headers=headers), 503)
                assert_problem(client.put("/v1/patients/P2", json={"sex": "female"}), 503)
            second_image_id = assert_success(post_image(client, b"recovered", patient_id="P1"))["id"]
            assert [image["id"] for image in list_images(client)] == [second_image_id, first_image_id]

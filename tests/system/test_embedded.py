"""Startup, shutdown and crash recovery of the embedded service."""

import re
import signal
import stat

import httpx2
import psutil
import pytest

from retina_screening.services import analyses
from tests.support.api_calls import SAMPLE_JPEG, assert_success, get_image, get_report, post_image
from tests.support.servers import TIMEOUT_SECONDS, wait_until
from tests.support.service import Service


def have_exited(processes):
    return all(not process.is_running() or process.status() == psutil.STATUS_ZOMBIE for process in processes)


def test_serve_demo_prints_report_url_and_exits_cleanly_on_sigint(tmp_path):
    service = Service(tmp_path)
    with service.spawn_command("serve", "--demo", "--port", "0") as server:
        try:
            report_url, api_key = wait_until(
                lambda: re.search(r"Report: +(\S+)\nAPI key: (\S+)", service.log), "the demo output"
            ).groups()
            headers = {"Accept": "text/html", "Authorization": f"Bearer {api_key}"}
            assert "data:image/jpeg" in httpx2.get(report_url, headers=headers, trust_env=False).text
            visits_url = report_url.replace("patients/demo/report", "visits")
            response = httpx2.get(visits_url, headers=headers | {"Accept": "*/*"}, trust_env=False)
            visits = {visit["patient_id"]: visit for visit in assert_success(response)["items"]}
            assert (visits["demo"]["outcome"], visits["demo-blurred"]["outcome"]) == ("no_referral", "retake")
            assert visits["demo-lesions"]["needs_grading"]
            workers = psutil.Process(server.pid).children()
            server.send_signal(signal.SIGINT)
            assert server.wait(TIMEOUT_SECONDS) == 0
        finally:
            server.kill()
    assert workers and have_exited(workers)
    assert "Traceback" not in service.log
    data_directory = tmp_path / "data"
    paths = [data_directory, *data_directory.rglob("*")]
    assert [path for path in paths if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)] == []


def test_serve_requeues_running_job_after_sigkill_and_leaves_no_orphan_worker(tmp_path):
    with Service(tmp_path, workers=0) as service:
        client = service.create_client()
        image_id = assert_success(post_image(client, b"not an image", patient_id="P1"))["id"]
        assert analyses.claim_job(service.context.database, "dead-worker", lease_seconds=3600)
        service.kill()
        service.settings["workers"] = 1
        service.start()
        assert get_image(client, image_id, wait=TIMEOUT_SECONDS)["status"] == "rejected"

        second_instance = service.run_command("serve", "--port", "0")
        assert second_instance.returncode == 2 and "Another `retina serve`" in second_instance.stderr

        workers = psutil.Process(service.api.pid).children()
        service.api.kill()
        service.api.wait()
        assert workers
        wait_until(lambda: have_exited(workers), "the workers to exit", ignored_errors=psutil.NoSuchProcess)


def test_job_fails_after_three_timeouts(tmp_path):
    with Service(tmp_path, timeout_seconds=0.01) as service:  # shorter than any analysis
        client = service.create_client()
        image_id = assert_success(post_image(client, SAMPLE_JPEG, patient_id="P1"))["id"]
        assert get_image(client, image_id, wait=TIMEOUT_SECONDS)["status"] == "failed"
        assert assert_success(client.get(f"/v1/images/{image_id}/analyses"))[0]["attempts"] == 3
        assert get_report(client, "P1")["visits"][0]["outcome"] == "review"


@pytest.mark.parametrize(
    ("command", "settings", "expected_message"),
    [
        ("worker", {}, "RETINA_BROKER_URL"),
        ("serve", {"workers": "many"}, "RETINA_WORKERS"),
        ("serve", {"storage_url": "s3://user:secret@bucket"}, "RETINA_STORAGE_URL"),
        ("migrate", {"database_url": "mysql://user:secret@127.0.0.1/x"}, "postgresql://"),
    ],
)
def test_command_names_invalid_setting_without_password(tmp_path, command, settings, expected_message):
    process = Service(tmp_path, **settings).run_command(command)
    assert process.returncode == 2 and expected_message in process.stderr and "secret" not in process.stderr


def test_external_database_requires_migrate(tmp_path, create_postgres_database):
    service = Service(tmp_path, database_url=create_postgres_database())
    assert "retina migrate" in service.run_command("keys", "list").stderr
    assert service.run_command("migrate").returncode == service.run_command("keys", "list").returncode == 0

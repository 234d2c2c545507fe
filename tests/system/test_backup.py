"""Backup and restore of a running service, with the commands of docs/operations.md."""

import os
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from retina_cli.main import main
from retina_screening import backup
from retina_screening.services import analyses
from retina_screening.services.integrity import verify_images
from tests.support.api_calls import assert_success, get_image, get_report, list_images, post_image
from tests.support.jobs import make_rejected_result
from tests.support.manual import run_documented_commands
from tests.support.receivers import LOOPBACK_NETWORK, WebhookReceiver, read_feed, wait_for_deliveries
from tests.support.servers import TIMEOUT_SECONDS, wait_until
from tests.support.service import Service


def upload_bytes(client, content, patient_id):
    return assert_success(post_image(client, content, patient_id=patient_id, captured_at="2024-03-05"))["id"]


@pytest.fixture(scope="module")
def embedded_service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("embedded"), workers=0) as service:
        upload_bytes(service.create_client(), b"initial image", "P0")
        yield service


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """Return a function that runs `retina` in this process and returns its exit status and output."""
    monkeypatch.setattr(os, "umask", lambda _: 0)
    monkeypatch.setattr("retina_cli.context.configure_logging", lambda: None)

    def run_command(data_directory, *arguments):
        monkeypatch.setenv("RETINA_DATA_DIR", str(data_directory))
        return main(list(map(str, arguments))), "".join(capsys.readouterr())

    return run_command


def test_restore_recovers_keys_results_files_queued_jobs_and_deliveries(
    create_database_url, tmp_path_factory
):
    def create_service(name, **settings):
        settings |= {"database_url": create_database_url(), "webhook_networks": LOOPBACK_NETWORK}
        return Service(tmp_path_factory.mktemp(name), **settings)

    backup_directory, receiver = tmp_path_factory.mktemp("backups") / "daily", WebhookReceiver()
    with create_service("source", workers=0, lease_seconds=3) as source:
        api_key = source.create_key()
        client = source.create_client(key=api_key)
        receiver.register(client)  # it starts after the restore, so the deliveries stay pending
        site = assert_success(client.post("/v1/sites", json={"name": "Van 2"}))
        finished_id, queued_id = upload_bytes(client, b"P1", "P1"), upload_bytes(client, b"P2", "P2")
        assert_success(client.put("/v1/patients/P1", json={"name": "Ada Lovelace"}))
        job = analyses.claim_job(source.context.database, "worker", lease_seconds=60)
        digests = source.context.files.put_artifacts(job.image, {"overlay.jpg": b"overlay"})
        analyses.complete_job(source.context.database, job, make_rejected_result("Too dark."), digests)
        expected_report = get_report(client, "P1")
        expected_events, cursor = read_feed(client)
        run_documented_commands(source, "backup", backup_directory)

    restored = create_service("restored")
    assert "Images checked: 2. Damaged: 0." in run_documented_commands(restored, "restore", backup_directory)
    with receiver, restored:
        client = restored.create_client(key=api_key)
        assert get_report(client, "P1") == expected_report
        assert client.get(f"/v1/images/{finished_id}/overlay").content == b"overlay"
        assert client.get(f"/v1/images/{finished_id}/original").content == b"P1"
        assert get_image(client, queued_id, wait=TIMEOUT_SECONDS)["status"] == "rejected"
        assert assert_success(client.get("/v1/sites")) == [site]
        assert assert_success(client.get("/v1/statistics"))["total"]["visits"] == 2
        assert len(assert_success(client.get("/v1/patients?q=lovelace"))["items"]) == 1
        (events, _), (new_events, _) = read_feed(client), read_feed(client, cursor)
        assert new_events and events == expected_events + new_events
        wait_for_deliveries(client)
        assert {payload["id"] for payload in receiver.list_payloads()} == {event["id"] for event in events}

        context = restored.context
        (context.data_directory / context.files.get_original(job.image).name).write_bytes(b"corrupt")
        context.files.remove_artifacts(job.image)
        errors_by_image = {str(image_id): errors for image_id, errors in verify_images(context)}
    assert errors_by_image == {
        finished_id: ["the original has changed", "overlay.jpg is missing"],
        queued_id: [],
    }


def test_backup_is_complete_under_continuous_uploads(embedded_service, clinic_name, run_cli, tmp_path):
    api_key = embedded_service.create_key(clinic_name)
    client = embedded_service.create_client(key=api_key)
    acknowledged_ids, stop_requested = [], threading.Event()

    def upload_continuously():
        while not stop_requested.is_set():
            acknowledged_ids.append(upload_bytes(client, os.urandom(1000), os.urandom(4).hex()))

    with ThreadPoolExecutor() as executor:
        uploader = executor.submit(upload_continuously)
        try:
            wait_until(lambda: len(acknowledged_ids) >= 5, "five uploads")
            expected_ids = set(acknowledged_ids)
            assert run_cli(embedded_service.context.data_directory, "backup", tmp_path / "backup")[0] == 0
        finally:
            stop_requested.set()
        uploader.result()

    assert run_cli(tmp_path / "data", "restore", tmp_path / "backup")[0] == 0
    with Service(tmp_path, workers=0) as restored:
        images = list_images(restored.create_client(key=api_key), limit=1000)
    assert expected_ids <= {image["id"] for image in images}


@pytest.mark.parametrize("step", ["_snapshot_database", "_copy_stored_files"])
def test_backup_excludes_patient_erased_after_step(
    embedded_service, clinic_name, run_cli, monkeypatch, tmp_path, step
):
    client = embedded_service.create_client(clinic_name)
    upload_bytes(client, b"erased image", "ERASED-PATIENT")
    run_step = getattr(backup, step)

    def run_step_and_erase(*arguments):
        run_step(*arguments)
        monkeypatch.setattr(backup, step, run_step)
        assert client.delete("/v1/patients/ERASED-PATIENT").is_success

    monkeypatch.setattr(backup, step, run_step_and_erase)
    assert run_cli(embedded_service.context.data_directory, "backup", tmp_path / "backup")[0] == 0
    contents = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"erased image" not in contents and b"ERASED-PATIENT" not in contents
    assert run_cli(tmp_path / "restored", "restore", tmp_path / "backup")[0] == 0


def test_backup_and_restore_never_overwrite(embedded_service, run_cli, tmp_path):
    data_directory, backup_directory = embedded_service.context.data_directory, tmp_path / "backup"
    assert run_cli(data_directory, "backup", backup_directory)[0] == 0
    assert run_cli(tmp_path / "restored", "restore", backup_directory)[0] == 0
    for arguments, expected_message in [
        ((data_directory, "backup", backup_directory), "must be new or empty"),
        ((data_directory, "backup", data_directory / "backup"), "must be outside"),
        ((data_directory, "restore", backup_directory), "Another `retina serve`"),
        ((tmp_path / "restored", "restore", backup_directory), "already contains a database"),
    ]:
        status, output = run_cli(*arguments)
        assert status == 2 and expected_message in output


def test_restore_reports_corrupt_backup(embedded_service, run_cli, tmp_path):
    backup_directory = tmp_path / "backup"
    run_cli(embedded_service.context.data_directory, "backup", backup_directory)
    next(backup_directory.glob("originals/*/*/*")).unlink()
    status, output = run_cli(tmp_path / "missing-file", "restore", backup_directory)
    assert status == 1 and "Damaged: 1." in output

    database_path, data_directory = backup_directory / "retina.sqlite", tmp_path / "restored"
    for size in (10_000, 0):
        os.truncate(database_path, size)
        status, output = run_cli(data_directory, "restore", backup_directory)
        assert status == 2 and "failed and is incomplete" in output
    database_path.unlink()
    assert "not a complete backup" in run_cli(data_directory, "restore", backup_directory)[1]
    assert not (data_directory / "retina.sqlite").exists()


@pytest.mark.parametrize(
    "command", ["verify", "keys list", "keys revoke x", "reanalyze --clinic x", "backup x"]
)
def test_command_does_not_create_database(run_cli, monkeypatch, tmp_path, command):
    monkeypatch.chdir(tmp_path)
    status, output = run_cli(tmp_path / "data", *command.split())
    assert status == 2 and "no initialized database" in output
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("content", [b"", b"not a database" * 100], ids=["empty", "corrupt"])
def test_verify_fails_for_invalid_database_file(run_cli, tmp_path, content):
    (tmp_path / "retina.sqlite").write_bytes(content)
    status, output = run_cli(tmp_path, "verify")
    assert status == 2 and "database" in output


def test_verify_fails_for_migrated_database_without_rows(create_database_url, run_cli, monkeypatch, tmp_path):
    monkeypatch.setenv("RETINA_DATABASE_URL", create_database_url() or "")
    assert run_cli(tmp_path, "migrate")[0] == 0
    status, output = run_cli(tmp_path, "verify")
    assert status == 2 and "The database is empty" in output


def test_verify_reports_and_rebuilds_wrong_derived_data(embedded_service, run_cli, tmp_path):
    assert run_cli(embedded_service.context.data_directory, "backup", tmp_path / "copy")[0] == 0
    for statement, expected_message in {
        "UPDATE monthly_visit_summaries SET refer = 9": "differ from a recount",
        "DELETE FROM daily_visit_summaries": "differ from a recount",
        "DELETE FROM patient_search_entries": "search index differs",
        "INSERT INTO patient_search_trigrams (rowid, search_text) VALUES (1, 'xyz')": "search index differs",
    }.items():
        with closing(sqlite3.connect(tmp_path / "copy/retina.sqlite", autocommit=True)) as connection:
            assert connection.execute(statement).rowcount
        status, output = run_cli(tmp_path / "copy", "verify")
        assert status == 1 and expected_message in output
        assert run_cli(tmp_path / "copy", "verify", "--rebuild")[0] == 0

"""Archive the data that this release stores and the responses it returns, for upgrade tests.

python -m scripts.create_release_fixture

It replaces the archives of the version in pyproject.toml. Every image is synthetic.
"""

import json
import subprocess
import tarfile
import tempfile
import tomllib
from pathlib import Path

from sqlalchemy import select

from retina_camera.models import FileSignature
from retina_screening.db.models import ApiKey, Base, StaleVisitSummary
from retina_screening.services.orphans import schedule_deletion
from retina_screening.services.pacs import PacsConfiguration, set_pacs
from retina_screening.services.reservations import reserve_next_visit
from retina_screening.services.sessions import create_session
from tests.camera.workstation import CameraWorkstation
from tests.support.api_calls import assert_success, build_patient_path, get_image, list_images, post_image
from tests.support.clinic import populate_clinic
from tests.support.receivers import LOOPBACK_NETWORK, WebhookReceiver, wait_for_deliveries
from tests.support.results import MODERATE_RESULT, NORMAL_RESULT, ClinicDriver
from tests.support.servers import TIMEOUT_SECONDS, PostgresServer, find_program
from tests.support.service import Service

REPOSITORY_DIRECTORY = Path(__file__).parents[1]
RELEASES_DIRECTORY = REPOSITORY_DIRECTORY / "tests" / "system" / "releases"
CLINIC_NAME, GRADER_NAME = "Test clinic", "Grader 1"


def record_responses(client, path_parameters):
    """Return responses by path. A report keeps only its review fields, since the rest is recomputed."""
    patient_path = build_patient_path(path_parameters["patient_id"])
    paths = [patient_path, f"/v1/batches/{path_parameters['batch_id']}"]
    paths += ["/v1/sites", "/v1/policy", "/v1/operating-point", "/v1/statistics"]
    paths += [
        f"/v1/images/{image['id']}{suffix}" for image in list_images(client) for suffix in ("", "/analyses")
    ]
    responses = {path: assert_success(client.get(path)) for path in paths}
    visits = [
        {name: visit[name] for name in ("id", "date", "outcome", "reviews")}
        for visit in assert_success(client.get(f"{patient_path}/report"))["visits"]
    ]
    return responses | {f"{patient_path}/report": {"visits": visits}}


def populate_camera_clinic(service):
    """Upload a listed file to a second clinic, which has a webhook. Return the file's manifest entry.

    The clinic is left without pending work, so that a test sends nothing to its destinations.
    """
    with CameraWorkstation(service, service.directory) as workstation, WebhookReceiver() as receiver:
        receiver.register(workstation.admin_client)
        path, list_path = workstation.write_file("Zoë.jpg"), service.directory / "list.csv"
        list_path.write_text("file,patient_id,eye\nZoë.jpg,007,left\n", encoding="utf-8")
        exit_code, output = workstation.run_client("upload", workstation.image_directory, "--list", list_path)
        assert exit_code == 0, output
        [image] = workstation.list_images()
        assert get_image(workstation.admin_client, image["id"], wait=TIMEOUT_SECONDS)["status"] == "rejected"
        wait_for_deliveries(workstation.admin_client)
    configuration = PacsConfiguration(
        host="pacs.invalid",
        port=104,
        called_ae_title="ARCHIVE",
        calling_ae_title="RETINA",
        paper="a4",
        automatic_delay_seconds=0,
    )
    set_pacs(service.context.database, workstation.clinic_name, configuration)
    signature = FileSignature(path.stat().st_size, path.stat().st_mtime_ns)
    upload = {"path": str(path), "signature": signature, "patient_id": "007", "eye": "left"}
    return upload | {"image_id": image["id"]}


def populate_remaining_tables(service, client):
    """Add the records that `populate_clinic` omits. The service must have no worker."""
    driver, database = ClinicDriver(service, client), service.context.database
    thresholds = {"review": 0.1, "refer": 0.5, "urgent": 0.04, "version": 0, "reason": "A calibration."}
    assert_success(client.put("/v1/operating-point", json=thresholds))
    assert_success(client.patch("/v1/policy", json={"second_grading": True}))
    site_client = service.create_client(CLINIC_NAME, "grade", sites=["Süd"])
    assert_success(site_client.put("/v1/patients/P5", json={"name": "Łukasz Strauß"}))

    site_driver = ClinicDriver(service, site_client)
    site_driver.upload_images("P5", "2024-04-01", left=MODERATE_RESULT)
    [image_id] = site_driver.upload_images("P6", "2024-06-01", right=NORMAL_RESULT)
    assert_success(client.post("/v1/patients/P6/merge", json={"into": "P5"}))
    driver.correct_image(image_id, captured_at="2024-04-01")  # merges two visits
    grader = ClinicDriver.create_user(service, CLINIC_NAME, "grade", GRADER_NAME)
    assert_success(grader.post_review(driver.get_visit("P5"), left={"grade": 2}, right={"grade": 0}))

    driver.upload_images("P7", "2024-05-01", left=MODERATE_RESULT)
    with database.read_session() as session:
        grader_key = session.scalars(select(ApiKey).filter_by(owner=GRADER_NAME)).one()
    reserve_next_visit(database, grader_key)
    create_session(database, grader_key, None)
    assert_success(client.put("/v1/patients/P8", json={}))
    client.delete("/v1/patients/P8").raise_for_status()
    with database.write_transaction() as session:
        schedule_deletion(session, grader_key.clinic_id, "0" * 64)


def check_tables_populated(database):
    """Raise `RuntimeError` if a table that can keep rows has none."""
    tables = set(Base.metadata.sorted_tables) - {StaleVisitSummary.__table__}
    with database.read_session() as session:
        if empty_names := [table.name for table in tables if not session.execute(select(table)).first()]:
            raise RuntimeError(f"Add rows to these tables in `populate_remaining_tables`: {empty_names}.")


def populate_service(directory, database_url):
    """Store two clinics and one queued job, and write the API key and responses to served.json."""
    with Service(directory, database_url=database_url, webhook_networks=LOOPBACK_NETWORK) as service:
        api_key = service.create_key(CLINIC_NAME)
        client = service.create_client(key=api_key)
        path_parameters = populate_clinic(client)
        camera_upload = populate_camera_clinic(service)
        service.kill()
        service.settings["workers"] = 0
        service.start()
        populate_remaining_tables(service, client)
        queued_id = assert_success(post_image(client, b"queued", patient_id="P4"))["id"]
        responses = record_responses(client, path_parameters)
        service.api.terminate()
        service.api.wait()
        check_tables_populated(service.context.database)
    manifest = {"key": api_key, "queued": queued_id, "replies": responses, "camera_upload": camera_upload}
    (directory / "served.json").write_text(json.dumps(manifest))


def dump_database(database_url, output_path):
    """Write plain SQL, which unlike pg_dump's custom format does not depend on the client's version."""
    options = ["--no-owner", "--no-privileges", "--file", output_path]
    subprocess.run([find_program("pg_dump"), *options, database_url], check=True)


def clear_owner(member):
    """Remove the local user and group from an archive member."""
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def write_archive(name, database_url=None):
    """Populate a service on SQLite or on `database_url`, and archive its data."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        populate_service(directory, database_url)
        database_member = "database.sql" if database_url else "data/retina.sqlite"
        if database_url:
            dump_database(database_url, directory / database_member)
        with tarfile.open(RELEASES_DIRECTORY / f"{name}.tar.xz", "w:xz") as archive:
            file_directories = "data/originals", "data/pictures", "data/erasures", "state"
            for member in ("served.json", database_member, *file_directories):
                archive.add(directory / member, member, filter=clear_owner)


def main():
    """Write one archive for each database backend."""
    release = tomllib.loads((REPOSITORY_DIRECTORY / "pyproject.toml").read_text())["project"]["version"]
    write_archive(release)
    with PostgresServer() as postgres:
        write_archive(f"{release}-postgresql", postgres.create_database())


if __name__ == "__main__":
    main()

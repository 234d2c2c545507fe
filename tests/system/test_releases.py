"""The data of every earlier release stays readable. A failure here means that a migration is missing."""

import json
import re
import subprocess
import tarfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from alembic import command
from sqlalchemy import create_engine, inspect

from retina_camera.line_claims import LineClaims
from retina_camera.models import FileSignature, UploadItem, UploadResult, UploadStatus
from retina_camera.upload_log import UploadLog
from retina_core.metadata.fields import ImageMetadata
from retina_core.metadata.file_list import FileListEntry
from retina_screening.config import Settings
from retina_screening.context import AppContext
from retina_screening.db.database import create_alembic_config
from retina_screening.services.derived_data import verify_derived_data
from retina_screening.services.integrity import verify_images
from retina_worker.runner import run_next_job
from tests.support.api_calls import assert_success, get_image
from tests.support.servers import find_program
from tests.support.service import Service

RELEASE_ARCHIVES = sorted((Path(__file__).parent / "releases").iterdir())
RENAMED_TABLES = {"sign_ins": "browser_sessions", "senders": "image_uploaders", "totals": "job_statistics"}


def select_common_fields(actual, expected):
    """Return `actual` without the fields that `expected` lacks, recursively."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {
            name: select_common_fields(actual[name], expected[name])
            for name in actual.keys() & expected.keys()
        }
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(select_common_fields, actual, expected, strict=True))
    return actual


def count_rows(database_url):
    """Return each table's row count by its current name."""
    engine = create_engine(database_url)
    with engine.connect() as connection:
        row_counts = {
            RENAMED_TABLES.get(table, table): connection.exec_driver_sql(
                f"SELECT count(*) FROM {table}"
            ).scalar()
            for table in inspect(connection).get_table_names()
        }
    engine.dispose()
    return row_counts


def load_dump(dump_path, database_url):
    options = ["--quiet", "--no-psqlrc", "--set", "ON_ERROR_STOP=1", "--file", dump_path]
    subprocess.run([find_program("psql"), *options, database_url], check=True)


def check_camera_state(state_directory, upload):
    """The logged file is not sent again, and its line of the file list serves no other file."""
    path, metadata = Path(upload["path"]), ImageMetadata(upload["patient_id"], upload["eye"])
    signature, entry = FileSignature(*upload["signature"]), FileListEntry("", path.name, metadata)
    item = UploadItem(path, path.name, signature, metadata, entry)
    [log_path] = state_directory.glob("journal-*.sqlite")
    with closing(UploadLog(log_path)) as upload_log:
        assert upload_log.get_result(item) == UploadResult(UploadStatus.ACCEPTED, None, (upload["image_id"],))
    with closing(LineClaims(state_directory / "list-lines.sqlite")) as claims:
        assert not claims.is_claimed_by_other_file(item)
        assert claims.is_claimed_by_other_file(replace(item, signature=FileSignature(1, 1)))


@pytest.mark.parametrize("archive_path", RELEASE_ARCHIVES, ids=lambda path: path.name)
def test_migration_preserves_data_of_release(archive_path, tmp_path, request):
    with tarfile.open(archive_path) as archive:
        archive.extractall(tmp_path, filter="data")
    manifest = json.loads((tmp_path / "served.json").read_text())
    postgres_url = None
    if (dump_path := tmp_path / "database.sql").exists():
        postgres_url = request.getfixturevalue("create_postgres_database")()
        load_dump(dump_path, postgres_url)
    database_url = postgres_url or f"sqlite:///{tmp_path}/data/retina.sqlite"
    original_counts = count_rows(database_url)

    if "camera_upload" in manifest:  # tests/camera/test_upload_log.py has the log of 0.1.0
        check_camera_state(tmp_path / "state", manifest["camera_upload"])

    # A running service would delete expired rows before they are counted.
    context = AppContext(Settings(data_dir=tmp_path / "data", database_url=postgres_url))
    request.addfinalizer(context.database.engine.dispose)
    context.migrate()
    with context.database.engine.connect() as connection:
        command.check(create_alembic_config(connection))
    migrated_counts = count_rows(database_url)
    # A decision of 0.1.0 became a review, or an automatic referral that the replies below show.
    assert migrated_counts["reviews"] + migrated_counts["referrals"] >= original_counts.pop("decisions", 0)
    assert [table for table, count in original_counts.items() if migrated_counts[table] < count] == []
    assert [errors for _, errors in verify_images(context)] == [[]] * original_counts["images"]
    assert list(verify_derived_data(context.database)) == []

    with Service(tmp_path, workers=0, database_url=postgres_url) as service:
        client = service.create_client(key=manifest["key"])
        for path, expected in manifest["replies"].items():
            assert select_common_fields(assert_success(client.get(path)), expected) == expected, path
        pages = [
            client.get(f"/grading/{visit['id']}")
            for visit in assert_success(client.get("/v1/visits"))["items"]
        ]
        html = "".join(page.raise_for_status().text for page in pages)
        layer_paths = re.findall(r"/grading/images/[^/]+/layer_vessels.png", html)
        assert "data:image/jpeg;base64," in html and client.get(layer_paths[0]).content.startswith(b"\x89PNG")
        assert len(client.get("/v1/exports/biomarkers.csv").raise_for_status().text.splitlines()) > 1
        assert len(assert_success(client.get("/v1/patients?q=zoe"))["items"]) == 1
        assert run_next_job(context, "worker")
        assert get_image(client, manifest["queued"])["status"] == "rejected"

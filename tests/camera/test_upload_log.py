"""Test the upload log and its migration.

The fixture is the unmodified log that `retina upload export --list list.csv` wrote in version 0.1.0, for
`FILE_LIST` and four JPEG files with `SIGNATURE`.
"""

import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pytest

from retina_camera.models import FileSignature, UploadItem, UploadResult, UploadStatus
from retina_camera.upload_log import UploadLog
from retina_core.exceptions import ConfigurationError
from retina_core.metadata.fields import ImageMetadata
from tests.camera.workstation import make_noise_jpeg

RELEASED_LOG_PATH = Path(__file__).parent / "data" / "upload_log_0.1.0.sqlite"
RELEASED_DIRECTORY = Path("/tmp/export")  # the prefix of the logged paths; never accessed
SIGNATURE = FileSignature(4096, 1709633700123456700)
FILE_NAMES = ["accepted.jpg", "Zoë.jpg", "held_with_metadata.jpg", "held_without_metadata.jpg"]
FILE_LIST = """file,patient_id,eye,date,modality,microns_per_pixel
accepted.jpg,007,left,2024-03-05 10:15,colour,7.1
Zoë.jpg,"O'Neil, (2)",right,2024-03-05,,
held_with_metadata.jpg,,left,2024-03-05,slo,12.5
"""
HELD_METADATA = ImageMetadata(None, "left", datetime.fromisoformat("2024-03-05"), "slo", 12.5)


def make_item(name, metadata, signature=SIGNATURE):
    return UploadItem(RELEASED_DIRECTORY / name, name, signature, metadata)


@pytest.fixture
def released_log_path(tmp_path):
    return Path(shutil.copy(RELEASED_LOG_PATH, tmp_path))


def test_upload_sends_no_file_that_released_log_contains(workstation):
    log_path = workstation.settings.upload_log_path
    log_path.parent.mkdir()
    shutil.copy(RELEASED_LOG_PATH, log_path)
    with closing(sqlite3.connect(log_path)) as connection, connection:
        for name in FILE_NAMES:
            path = workstation.write_file(
                name, make_noise_jpeg(capture_time=None).ljust(SIGNATURE.size_bytes)
            )
            os.utime(path, ns=(SIGNATURE.modified_ns, SIGNATURE.modified_ns))
            paths = (os.fsencode(path), os.fsencode(RELEASED_DIRECTORY / name))
            connection.execute("UPDATE deliveries SET path = ? WHERE path = ?", paths)
    list_path = workstation.home_directory / "list.csv"
    list_path.write_text(FILE_LIST, encoding="utf-8")

    for _ in range(2):  # the first run migrates the log
        exit_code, output = workstation.run_client("upload", workstation.image_directory, "--list", list_path)
        assert exit_code == 1  # the service lacks the images, and they may have been erased
        assert output.count("which version 0.1.0 uploaded") == 4
    assert workstation.list_images() == []  # the service is new, so it would have stored any upload


def test_migration_preserves_result_and_pending_advice(released_log_path):
    item = make_item("held_with_metadata.jpg", HELD_METADATA)
    with closing(UploadLog(released_log_path)) as upload_log:
        assert upload_log.get_result(item) == UploadResult(
            UploadStatus.HELD,
            "No patient id came with the file, and it holds none.",
            ("13205b03-2c56-4af4-9637-2e4ff548c2c2",),
        )
        assert upload_log.is_advice_pending(item)


@pytest.mark.parametrize(
    ("item", "is_logged"),
    [
        (make_item("accepted.jpg", ImageMetadata()), True),
        (make_item("accepted.jpg", ImageMetadata("007", "left")), True),
        (make_item("accepted.jpg", ImageMetadata("007", "right")), False),
        (make_item("accepted.jpg", ImageMetadata("008")), False),
        (make_item("accepted.jpg", ImageMetadata("007"), SIGNATURE._replace(size_bytes=4097)), False),
        (make_item("accepted.jpg", ImageMetadata("007"), SIGNATURE._replace(modified_ns=0)), False),
        (make_item("held_with_metadata.jpg", ImageMetadata()), True),
        (make_item("held_with_metadata.jpg", replace(HELD_METADATA, eye="right")), False),
    ],
)
def test_get_result_returns_none_only_for_new_content_or_metadata(released_log_path, item, is_logged):
    with closing(UploadLog(released_log_path)) as upload_log:
        assert (upload_log.get_result(item) is not None) == is_logged


def test_record_result_accepts_modification_time_beyond_64_bits(tmp_path):
    item = make_item("a.jpg", ImageMetadata(), FileSignature(1, -11_644_473_600 * 10**9))  # the NTFS epoch
    result = UploadResult(UploadStatus.ACCEPTED, image_ids=("1", "2"))
    with closing(UploadLog(tmp_path / "log.sqlite")) as upload_log:
        upload_log.record_result(item, result, advice_pending=False)
        assert upload_log.get_result(item) == result


def test_migration_rolls_back_on_malformed_row(released_log_path):
    with closing(sqlite3.connect(released_log_path, autocommit=True)) as connection:
        connection.execute("UPDATE deliveries SET facts = 'Facts(' WHERE patient_id = '007'")
        with pytest.raises(ConfigurationError, match="delete it"):
            UploadLog(released_log_path)
        assert connection.execute("SELECT count(*) FROM deliveries").fetchone() == (4,)

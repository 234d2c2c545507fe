from contextlib import closing

import pytest

from retina_camera.models import FileSignature, UploadItem, UploadResult, UploadStatus
from retina_camera.spool import Spool
from retina_camera.upload_log import UploadLog
from retina_core.exceptions import ConfigurationError
from retina_core.metadata.fields import ImageMetadata


@pytest.mark.parametrize(
    ("name", "status", "retention_seconds", "is_kept"),
    [
        (f"{'a' * 32}.dcm", UploadStatus.ACCEPTED, 3600, True),
        (f"{'a' * 32}.dcm", UploadStatus.ACCEPTED, 0, False),
        (f"{'a' * 32}.dcm", UploadStatus.SKIPPED, 3600, False),
        (f"{'a' * 32}.dcm", None, 0, True),
        ("image.dcm", UploadStatus.ACCEPTED, 0, True),
    ],
)
def test_remove_expired_file_deletes_only_delivered_spool_file(
    tmp_path, name, status, retention_seconds, is_kept
):
    path = tmp_path / name
    path.touch()
    with closing(UploadLog(tmp_path / "log.sqlite")) as upload_log:
        if status:
            item = UploadItem(path, name, FileSignature.from_path(path), ImageMetadata())
            upload_log.record_result(item, UploadResult(status), advice_pending=False)
        Spool(tmp_path).remove_expired_file(path, upload_log, retention_seconds)
    assert path.exists() == is_kept


def test_hold_lock_rejects_second_receiver(tmp_path):
    with (
        Spool(tmp_path).hold_lock(),
        pytest.raises(ConfigurationError, match="Another receiver"),
        Spool(tmp_path).hold_lock(),
    ):
        pass


def test_hold_lock_deletes_only_temporary_files(tmp_path):
    kept_paths = [tmp_path / f"{'a' * 32}.dcm", tmp_path / "download.part"]
    temporary_paths = [tmp_path / f"{'b' * 32}.dcm.0123abcd.part", tmp_path / ".receiving-x1"]
    for path in kept_paths + temporary_paths:
        path.touch()
    with Spool(tmp_path).hold_lock():
        assert [path for path in kept_paths + temporary_paths if path.exists()] == kept_paths

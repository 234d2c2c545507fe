import os
from functools import partial

from retina_camera.models import FileSignature, UploadItem, UploadStatus
from retina_camera.uploader import open_uploader
from retina_core.metadata.fields import ImageMetadata
from retina_core.metadata.file_list import read_file_list
from retina_core.metadata.resolver import MetadataResolver
from tests.camera.workstation import make_noise_image
from tests.support.sample_files import encode_dicom


def test_upload_file_delays_file_with_zero_filled_tail(workstation):
    content = encode_dicom(make_noise_image())
    path = workstation.write_file("a.dcm", content[:-2000].ljust(len(content), b"\0"))
    item = UploadItem(path, path.name, FileSignature.from_path(path), ImageMetadata())
    with open_uploader(workstation.settings) as uploader:
        upload_file = partial(uploader.upload_file, item, high_priority=True)
        assert upload_file(unchanged_seconds=5).status == UploadStatus.INCOMPLETE
        assert upload_file(unchanged_seconds=60).status == UploadStatus.ACCEPTED  # the zeros are pixels


def test_create_item_applies_line_to_one_file_until_patient_id_changes(workstation):
    def upload_file(name, line):
        resolver = MetadataResolver([name], read_file_list(f"file,patient_id,eye\n{line}".encode()))
        with open_uploader(workstation.settings) as uploader:
            item = uploader.create_item(workstation.image_directory / name, name, resolver)
            uploader.upload_file(item, high_priority=False, unchanged_seconds=60)
        return item.metadata.patient_id

    path = workstation.write_file("monday/a.jpg")
    assert upload_file("monday/a.jpg", "a,P1,R") == "P1"
    os.utime(path, (0, 0))
    assert upload_file("monday/a.jpg", "a,P1,R") == "P1"
    workstation.write_file("monday/a.dcm", encode_dicom(make_noise_image(), PatientID=""))
    assert upload_file("monday/a.dcm", "a,P1,R") == "P1"
    workstation.write_file("tuesday/a.jpg")
    assert upload_file("tuesday/a.jpg", "a,P1,R") is None

    workstation.settings.line_claims_path.unlink()  # version 0.1.0 has only the upload log
    workstation.write_file("monday/a.jpg")
    assert upload_file("monday/a.jpg", "a,P1,R") is None
    workstation.settings.upload_log_path.unlink()  # as after a change of API key
    assert upload_file("monday/a.jpg", "a,P1,L") is None
    assert upload_file("monday/a.jpg", "a,P2,R") == "P2"

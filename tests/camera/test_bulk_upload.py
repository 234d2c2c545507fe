import os
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pydicom import uid

from tests.camera.workstation import FILENAME_PATTERN, make_noise_image, make_noise_jpeg
from tests.support.sample_files import encode_dicom
from tests.support.servers import TIMEOUT_SECONDS


def test_upload_classifies_files_and_is_idempotent(workstation):
    jpeg_content = make_noise_jpeg()
    workstation.write_file("007/Zoë_OD_2024-03-05.jpg")
    workstation.write_file("0042/a.jpg", jpeg_content)
    workstation.write_file(
        "0042/a.dcm", encode_dicom(make_noise_image(), "YBR_FULL", uid.JPEGBaseline8Bit, [jpeg_content])
    )
    workstation.write_file("0042/b.dcm", encode_dicom(make_noise_image()))
    workstation.write_file("0042/b.jpg")
    workstation.write_file(
        "0042/scan.dcm", encode_dicom(make_noise_image(), SOPClassUID=uid.OphthalmicTomographyImageStorage)
    )
    workstation.write_file("Thumbs.db", b"x")
    original_files = workstation.snapshot_files()
    expected = [
        ("0042/a.dcm", "0042"),
        ("0042/b.dcm", "0042"),
        ("0042/b.jpg", None),
        ("007/Zoë_OD_2024-03-05.jpg", "007"),
    ]

    exit_code, output = workstation.run_client(
        "upload", workstation.image_directory, "--pattern", FILENAME_PATTERN, "--dry-run", RETINA_API_KEY=""
    )
    assert exit_code == 1
    assert "would be sent: 007/Zoë_OD_2024-03-05.jpg: patient 007, right eye, 2024-03-05" in output
    assert "would be held: 0042/b.jpg: no patient id" in output
    assert workstation.list_images() == []

    for options, expected_count in (
        ([], "3 accepted"),
        ([], "3 already there"),
        (["--again"], "3 already there"),
    ):
        exit_code, output = workstation.run_client(
            "upload", workstation.image_directory, "--pattern", FILENAME_PATTERN, *options
        )
        assert exit_code == 1
        assert (
            f"7 files: {expected_count}, 1 held for a person to assign, 1 not delivered, 2 skipped." in output
        )
        assert "NOT DELIVERED: 0042/scan.dcm: The file is a DICOM OCT scan" in output
        assert "skipped: 0042/a.jpg: The same photograph as a.dcm." in output
        assert workstation.list_assignments() == expected
    assert workstation.snapshot_files() == original_files


def test_upload_assigns_held_file_after_list_update(workstation):
    workstation.write_file("a.jpg", make_noise_jpeg(capture_time=None))
    assert workstation.run_client("upload", workstation.image_directory)[0] == 0
    assert workstation.list_assignments() == [("a.jpg", None)]

    file_list = workstation.write_file(
        "list.csv",
        b"file;patient;eye;date;accession;patient name\na.jpg;007;LE;25.03.2024;01;Ann Lee\nmissing.jpg;8;R;",
    )
    exit_code, output = workstation.run_client("upload", workstation.image_directory, "--list", file_list)
    assert exit_code == 0
    assert "Line 3 of the list names a file that does not exist, 'missing.jpg'." in output
    (image,) = workstation.list_images()
    assert (image["patient_id"], image["eye"], image["captured_at"]) == ("007", "left", "2024-03-25T00:00:00")
    assert image["order_id"] == "01"


def test_upload_refuses_file_with_ambiguous_patient_id(workstation):
    workstation.write_file("AB_12_1.jpg")
    workstation.write_file("7_1.jpg")
    exit_code, output = workstation.run_client(
        "upload", workstation.image_directory, "--pattern", "{patient_id}_*"
    )
    assert exit_code == 1
    assert "NOT DELIVERED: AB_12_1.jpg: The pattern matches" in output
    assert workstation.list_assignments() == [("7_1.jpg", "7")]


def test_upload_matches_pattern_relative_to_each_directory(workstation):
    directories = [
        workstation.write_file(f"{weekday}/007/left.jpg").parents[1] for weekday in ("Monday", "Tuesday")
    ]
    assert workstation.run_client("upload", *directories, "--pattern", "{patient_id}/**/*")[0] == 0
    assert workstation.list_assignments() == [("Monday/007/left.jpg", "007"), ("Tuesday/007/left.jpg", "007")]


def test_upload_retries_until_timeout_and_resumes(workstation, service):
    workstation.write_file("1.jpg")
    arguments = ("upload", workstation.image_directory, "--pattern", "{patient_id}", "--patience")
    assert workstation.run_client(*arguments, 0)[0] == 0
    workstation.write_file("2.jpg")
    service.kill()
    exit_code, output = workstation.run_client(*arguments, 0)
    assert exit_code == 1
    assert "2 files: 2 not delivered." in output  # only the service can confirm the first

    client = workstation.start_client(*arguments, TIMEOUT_SECONDS)
    client.wait_for_line("cannot be reached")
    service.start()
    assert client.process.wait(TIMEOUT_SECONDS) == 0
    assert workstation.list_assignments() == [("1.jpg", "1"), ("2.jpg", "2")]


@pytest.mark.parametrize(
    ("setting", "expected_message"),
    [
        ({"RETINA_API_KEY": ""}, "Set RETINA_API_KEY"),
        ({"RETINA_API_KEY": "wrong"}, "rejected RETINA_API_KEY"),
        ({"RETINA_URL": "localhost:8000"}, "RETINA_URL must be"),
    ],
)
def test_upload_reports_invalid_setting(workstation, setting, expected_message):
    workstation.write_file("a.jpg", make_noise_jpeg() + os.urandom(5_000_000))
    exit_code, output = workstation.run_client("upload", workstation.image_directory, **setting)
    assert exit_code == 2
    assert expected_message in output


def test_upload_treats_captive_portal_as_outage(workstation):
    class CaptivePortalHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"<html>Sign in</html>")

    workstation.write_file("a.jpg")
    with HTTPServer(("127.0.0.1", 0), CaptivePortalHandler) as portal:
        threading.Thread(target=portal.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{portal.server_port}"
        exit_code, output = workstation.run_client(
            "upload", workstation.image_directory, "--patience", 0, RETINA_URL=url
        )
    assert exit_code == 1
    assert "NOT DELIVERED: a.jpg: The service cannot be reached: unexpected response" in output


def test_upload_sends_truncated_file_with_warning(workstation):
    os.utime(workstation.write_file("7.jpg", make_noise_jpeg()[:-200]), (0, 0))
    _, output = workstation.run_client("upload", workstation.image_directory, "--pattern", "{patient_id}")
    assert "accepted: 7.jpg: The file is truncated" in output
    assert workstation.list_assignments() == [("7.jpg", "7")]


def test_upload_reads_zip_archives_that_wildcard_matches(workstation):
    for weekday in ("Monday", "Tuesday"):
        with zipfile.ZipFile(
            workstation.image_directory / f"{weekday} [1].zip", "w", zipfile.ZIP_DEFLATED
        ) as archive:
            archive.writestr("Ø7/left.jpg", make_noise_jpeg())
            archive.writestr("__MACOSX/Ø7/._left.jpg", b"x")
    workstation.write_file("Wednesday [1].zip", b"PK\x03\x04 truncated")
    arguments = ("upload", workstation.image_directory / "* [1].zip", "--pattern", "{patient_id}/{eye}")
    assert (
        "would be sent: Monday [1].zip/Ø7/left.jpg: patient Ø7"
        in workstation.run_client(*arguments, "--dry-run")[1]
    )
    for expected_count in ("2 accepted", "2 already there"):
        exit_code, output = workstation.run_client(*arguments)
        assert exit_code == 1
        assert "NOT DELIVERED: Wednesday [1].zip: The zip is corrupt" in output
        assert f"5 files: {expected_count}, 1 not delivered, 2 skipped." in output
    assert workstation.list_assignments() == [
        (f"{weekday} [1].zip/Ø7/left.jpg", "Ø7") for weekday in ("Monday", "Tuesday")
    ]


def test_upload_requires_id_column_and_reports_every_unmatched_line(workstation):
    workstation.write_file("a.jpg")
    file_list = workstation.write_file("list.csv", b"ID,File,Hospital No\n1,a.jpg,H7\n2,b.jpg,H8\n3,c.jpg,H9")
    arguments = ("upload", workstation.image_directory, "--list", file_list)
    exit_code, output = workstation.run_client(*arguments)
    assert exit_code == 2
    assert "'ID', 'Hospital No' could each hold the patient id" in output

    exit_code, output = workstation.run_client(*arguments, "--id-column", "Hospital No")
    assert exit_code == 0
    assert "does not exist, 'b.jpg'" in output and "does not exist, 'c.jpg'" in output
    assert workstation.list_assignments() == [("a.jpg", "H7")]


def test_upload_does_not_restore_erased_patient_or_send_jpeg_copy(workstation):
    jpeg_content = make_noise_jpeg()
    workstation.write_file("a.jpg", jpeg_content)
    workstation.write_file(
        "a.dcm", encode_dicom(make_noise_image(), "YBR_FULL", uid.JPEGBaseline8Bit, [jpeg_content])
    )
    assert workstation.run_client("upload", workstation.image_directory)[0] == 0
    workstation.admin_client.delete("/v1/patients/0042").raise_for_status()
    for options in ([], ["--again"]):
        exit_code, output = workstation.run_client("upload", workstation.image_directory, *options)
        assert exit_code == 0
        assert "skipped: a.dcm: Erased" in output and "2 files: 2 skipped." in output
    assert workstation.list_images() == []

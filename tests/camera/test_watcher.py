import hashlib
import os
import signal
import sqlite3
from contextlib import closing

import pytest
from pydicom import uid
from sqlalchemy import func, select

from retina_screening.db.models import Analysis, Image
from retina_screening.enums import Priority
from tests.camera.workstation import FILENAME_PATTERN, CameraWorkstation, make_noise_image, make_noise_jpeg
from tests.support.sample_files import encode_dicom
from tests.support.servers import TIMEOUT_SECONDS, wait_until
from tests.support.service import Service


def test_watch_stores_each_file_once_across_service_and_client_kills(tmp_path, request):
    batch_size = 100 if request.config.getoption("--full") else 20

    with Service(tmp_path) as service, CameraWorkstation(service, tmp_path) as workstation:
        expected = {}

        def write_images():
            for index in range(len(expected), len(expected) + batch_size):
                path = workstation.write_file(f"{index // 4:04}/{index}_OD_20240305.jpg")
                expected[hashlib.sha256(path.read_bytes()).hexdigest()] = path.parent.name

        def count_stored_images():
            with service.context.database.read_session() as session:
                return session.scalar(select(func.count()).select_from(Image))

        watcher = workstation.start_client(
            "watch", workstation.image_directory, "--pattern", FILENAME_PATTERN
        )
        for killed_process in ("service", "watcher", "service", "watcher"):
            write_images()
            wait_until(lambda: count_stored_images() > len(expected) - 0.9 * batch_size, "uploads to start")
            if killed_process == "service":
                service.kill()
                service.start()
            else:
                watcher.kill()
                watcher = workstation.start_client(
                    "watch", workstation.image_directory, "--pattern", FILENAME_PATTERN
                )
        write_images()
        original_files = workstation.snapshot_files()
        wait_until(lambda: count_stored_images() >= 5 * batch_size, "all the files")
        watcher.kill()

        # `upload` shares the upload log, so it sends every file that `watch` would have sent again.
        assert (
            workstation.run_client("upload", workstation.image_directory, "--pattern", FILENAME_PATTERN)[0]
            == 0
        )
        images = workstation.list_images()
        assert len(images) == 5 * batch_size
        assert {image["sha256"]: image["patient_id"] for image in images} == expected
        assert workstation.snapshot_files() == original_files


def test_watch_waits_for_complete_file_and_prints_retake_advice(workstation):
    content = make_noise_jpeg()
    path = workstation.write_file("007/a_OS_20240305.jpg", content[:-200])
    watcher = workstation.start_client("watch", workstation.image_directory, "--pattern", FILENAME_PATTERN)
    watcher.wait_for_line("still being written")
    assert workstation.list_images() == []

    path.write_bytes(content)
    advice = watcher.wait_for_line("RETAKE: left eye of patient 007")
    (image,) = workstation.list_images()
    assert image["sha256"] == hashlib.sha256(content).hexdigest()
    assert advice.endswith(image["advice"])
    assert "Right eye: There is no picture." in watcher.wait_for_line("STAY: patient 007")


def test_watch_uploads_overwritten_file_as_new_image(workstation):
    watcher = workstation.start_client("watch", workstation.image_directory)
    for patient_number in (1, 2):
        workstation.write_file("latest.dcm", encode_dicom(make_noise_image(), PatientID=str(patient_number)))
        watcher.wait_for_line(f"of patient {patient_number}")
    assert workstation.list_assignments() == [("latest.dcm", "1"), ("latest.dcm", "2")]


def test_watch_reloads_edited_file_list(workstation):
    file_list = workstation.write_file("list.csv", b"file,patient_id,eye\n")
    workstation.write_file("a.jpg")
    watcher = workstation.start_client("watch", workstation.image_directory, "--list", file_list)
    watcher.wait_for_line("held: a.jpg")
    file_list.write_text("file,patient_id,eye\na.jpg,007,sideways")
    watcher.wait_for_line("'sideways' is not an eye")
    file_list.write_text("file,patient_id,eye\na.jpg,007,R")
    watcher.wait_for_line("accepted: a.jpg")
    assert workstation.list_assignments() == [("a.jpg", "007")]


@pytest.mark.parametrize(("stop_signal", "expected_status"), [(signal.SIGINT, 130), (signal.SIGTERM, 0)])
def test_watch_skips_duplicate_jpeg_and_repeats_failures_on_exit(workstation, stop_signal, expected_status):
    jpeg_content = make_noise_jpeg()
    workstation.write_file("a.jpg", jpeg_content)
    workstation.write_file(
        "a.dcm", encode_dicom(make_noise_image(), "YBR_FULL", uid.JPEGBaseline8Bit, [jpeg_content])
    )
    workstation.write_file("notes.jpg", b"not an image")
    watcher = workstation.start_client("watch", workstation.image_directory)
    watcher.wait_for_line("skipped: a.jpg")
    failure_line = watcher.wait_for_line("NOT DELIVERED: notes.jpg")
    watcher.process.send_signal(stop_signal)
    assert watcher.process.wait(TIMEOUT_SECONDS) == expected_status
    assert watcher.output.count(failure_line) == 2
    assert workstation.list_assignments() == [("a.dcm", "0042")]


def test_watch_prioritizes_new_image_and_resumes_advice_after_restart(tmp_path):
    with Service(tmp_path, workers=0) as service, CameraWorkstation(service, tmp_path) as workstation:
        for index in range(20):
            os.utime(workstation.write_file(f"old/{index}_OD_20240305.jpg"), (0, 0))
        workstation.write_file("new/1_OS_20240305.jpg")
        watcher = workstation.start_client(
            "watch", workstation.image_directory, "--pattern", FILENAME_PATTERN
        )
        wait_until(lambda: watcher.output.count("accepted") == 21, "all uploads")
        watcher.kill()
        with service.context.database.read_session() as session:
            high_priority_query = (
                select(Image.file_name).join(Analysis).where(Analysis.priority < Priority.BULK)
            )
            assert session.scalars(high_priority_query).all() == ["new/1_OS_20240305.jpg"]

        service.kill()
        service.settings["workers"] = 1
        service.start()
        watcher = workstation.start_client(
            "watch", workstation.image_directory, "--pattern", FILENAME_PATTERN
        )
        watcher.wait_for_line("RETAKE: left eye of patient new")
        assert "accepted" not in watcher.output


def test_watch_exits_when_api_key_is_rejected(workstation):
    exit_code, output = workstation.run_client("watch", workstation.image_directory, RETINA_API_KEY="wrong")
    assert exit_code == 2
    assert "rejected RETINA_API_KEY" in output


def test_watch_holds_overwritten_file_until_its_line_names_another_patient(workstation):
    file_list = workstation.write_file("list.csv", b"file,patient_id,eye\na.jpg,P1,R")
    workstation.write_file("a.jpg")
    watcher = workstation.start_client("watch", workstation.image_directory, "--list", file_list)
    watcher.wait_for_line("accepted: a.jpg")
    second_path = workstation.write_file("a.jpg")
    assert "Line 2 of the list was already used" in watcher.wait_for_line("held: a.jpg")
    assert workstation.list_assignments() == [("a.jpg", "P1"), ("a.jpg", None)]

    file_list.write_text("file,patient_id,eye\na.jpg,P2,L")
    wait_until(lambda: watcher.output.count("accepted: a.jpg") == 2, "the assignment")
    (image,) = (image for image in workstation.list_images() if image["patient_id"] == "P2")
    assert (image["sha256"], image["eye"]) == (hashlib.sha256(second_path.read_bytes()).hexdigest(), "left")


def test_watch_holds_file_that_was_overwritten_during_outage(workstation, service):
    service.kill()
    file_list = workstation.write_file("list.csv", b"file,patient_id\na.jpg,P1")
    workstation.write_file("a.jpg")
    watcher = workstation.start_client("watch", workstation.image_directory, "--list", file_list)
    watcher.wait_for_line("cannot be reached")
    with closing(sqlite3.connect(workstation.settings.line_claims_path)) as connection:
        wait_until(lambda: connection.execute("SELECT 1 FROM line_claims").fetchall(), "the claim")
    workstation.write_file("a.jpg")
    service.start()
    watcher.wait_for_line("held: a.jpg")
    assert workstation.list_assignments() == [("a.jpg", None)]


def test_watch_applies_corrected_eye_and_date(workstation):
    file_list = workstation.write_file("list.csv", b"file,patient_id,eye,date\na.jpg,P1,R,2024-03-05")
    workstation.write_file("a.jpg")
    watcher = workstation.start_client("watch", workstation.image_directory, "--list", file_list)
    watcher.wait_for_line("accepted: a.jpg")
    file_list.write_text("file,patient_id,eye,date\na.jpg,P1,L,2024-03-06")
    watcher.wait_for_line("accepted: a.jpg: ")
    (image,) = workstation.list_images()
    assert (image["patient_id"], image["eye"], image["captured_at"]) == ("P1", "left", "2024-03-06T00:00:00")


def test_watch_reports_unmatched_lines_at_start_and_exit(workstation):
    file_list = workstation.write_file("list.csv", b"ID,file,MRN\n1,a.jpg,P1\n2,b.jpg,P2")
    watcher = workstation.start_client(
        "watch", workstation.image_directory, "--list", file_list, "--id-column", "MRN"
    )
    watcher.wait_for_line("no file yet: b.jpg (Line 3 of the list)")
    path = workstation.write_file("a.jpg")
    watcher.wait_for_line("accepted: a.jpg")
    path.unlink()
    watcher.process.send_signal(signal.SIGINT)
    watcher.process.wait(TIMEOUT_SECONDS)
    assert [watcher.output.count(f"no file yet: {name}") for name in ("a.jpg", "b.jpg")] == [1, 2]
    assert workstation.list_assignments() == [("a.jpg", "P1")]

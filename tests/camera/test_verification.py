import shutil

from tests.camera.dicom_camera import send_c_store, start_listener
from tests.camera.workstation import CameraWorkstation, make_noise_image
from tests.support.sample_files import encode_dicom
from tests.support.servers import wait_until
from tests.support.service import Service


def test_clients_upload_images_again_after_restore(tmp_path):
    with Service(tmp_path, workers=0) as service, CameraWorkstation(service, tmp_path) as workstation:
        watched_directory = workstation.write_file("watched/before.jpg").parent
        file_list = workstation.write_file("list.csv", b"file,patient_id\n")
        watcher = workstation.start_client("watch", watched_directory, "--list", file_list)
        listener, port = start_listener(workstation, options=())
        watcher.wait_for_line("held: before.jpg")
        assert service.run_command("backup", tmp_path / "backup").returncode == 0

        file_list.write_text("file,patient_id\nbefore.jpg,P1\nafter.jpg,P2\nuploaded.jpg,P3")
        watcher.wait_for_line("accepted: before.jpg")
        workstation.write_file("watched/after.jpg")
        uploaded_path = workstation.write_file("uploaded.jpg")
        assert workstation.run_client("upload", uploaded_path, "--list", file_list)[0] == 0
        send_c_store(port, workstation.write_file("a.dcm", encode_dicom(make_noise_image(), PatientID="P4")))
        watcher.wait_for_line("accepted: after.jpg")
        listener.wait_for_line("accepted")
        expected = workstation.list_assignments()
        assert sorted(patient_id for _, patient_id in expected) == ["P1", "P2", "P3", "P4"]

        file_list.write_text("file,patient_id\n")  # the next day's list
        service.kill()
        service.context.database.engine.dispose()
        shutil.rmtree(tmp_path / "data")
        assert service.run_command("restore", tmp_path / "backup").returncode == 0
        service.start()
        assert "1 file: 1 accepted." in workstation.run_client("upload", uploaded_path)[1]
        wait_until(lambda: workstation.list_assignments() == expected, "the lost images")
        assert "missing: after.jpg" in watcher.output

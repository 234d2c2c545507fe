"""Test the receiver with DCMTK, an independent DICOM implementation."""

import io
import shutil

import numpy as np
import pydicom
import pytest
from pydicom import uid

from retina_camera.dicom_receiver import _create_application_entity, run_receiver
from retina_camera.spool import Spool
from retina_core.exceptions import ConfigurationError
from retina_core.io.limits import MAX_FRAMES
from retina_core.io.pixels import read_pixels
from tests.camera.dicom_camera import run_dcmtk, send_c_store, start_listener
from tests.camera.workstation import make_noise_image, make_noise_jpeg
from tests.support.sample_files import build_dataset, encode_dataset, encode_dicom, make_fundus_image
from tests.support.servers import wait_until

# The DCMTK command that writes each transfer syntax, and the option that makes storescu propose it.
DCMTK_OPTIONS_BY_SYNTAX = {
    uid.ImplicitVRLittleEndian: ("dcmconv +ti", "-xi"),
    uid.ExplicitVRLittleEndian: ("dcmconv +te", "-xe"),
    uid.JPEGBaseline8Bit: ("dcmcjpeg +eb +q 97", "-xy"),
    uid.JPEGLosslessSV1: ("dcmcjpeg +e1", "-xs"),
    uid.JPEGLSLossless: ("dcmcjpls", "-xt"),
    uid.RLELossless: ("dcmcrle", "-xr"),
}


def list_spooled_files(workstation):
    return list((workstation.home_directory / "spool").glob("*.dcm"))


@pytest.fixture
def port(tmp_path):
    """Yield the port of a receiver that has no uploader, so that its files stay in the spool."""
    with run_receiver(Spool(tmp_path / "spool"), ("127.0.0.1", 0), "RETINA", ["CAMERA"]) as port:
        yield port


def test_listen_preserves_each_transfer_syntax(workstation):
    _, port = start_listener(workstation)
    # The service would hold identical pixel data that arrives under a second patient id.
    pixels_by_syntax = {
        syntax: np.roll(make_fundus_image(), index, axis=1)
        for index, syntax in enumerate(DCMTK_OPTIONS_BY_SYNTAX)
    }
    for syntax, (convert_command, propose_option) in DCMTK_OPTIONS_BY_SYNTAX.items():
        source_path = workstation.write_file(
            "source.dcm",
            encode_dicom(pixels_by_syntax[syntax], PatientID=syntax.keyword, ImageLaterality="R"),
        )
        converted_path = source_path.with_name("converted.dcm")
        assert run_dcmtk(*convert_command.split(), source_path, converted_path).returncode == 0
        assert "Success" in send_c_store(port, converted_path, propose_option).stdout
    wait_until(lambda: not list_spooled_files(workstation), "the spool to empty")

    assert len(workstation.list_images()) == len(DCMTK_OPTIONS_BY_SYNTAX)
    for syntax in DCMTK_OPTIONS_BY_SYNTAX:
        (visit,) = workstation.admin_client.get(f"/v1/patients/{syntax.keyword}/report").json()["visits"]
        (image,) = visit["images"]
        assert (visit["date"], image["eye"]) == ("2024-03-05", "right")
        original = workstation.admin_client.get(f"/v1/images/{image['id']}/original").content
        assert pydicom.dcmread(io.BytesIO(original)).file_meta.TransferSyntaxUID == syntax
        mean_error = np.abs(read_pixels(original) - pixels_by_syntax[syntax].astype(int)).mean()
        assert mean_error < 1.6 if syntax == uid.JPEGBaseline8Bit else mean_error == 0


def test_listen_keeps_acknowledged_files_across_outage_and_kill(workstation, service):
    service.kill()
    listener, port = start_listener(workstation)
    for patient_id in "12":  # under one instance UID, as from a camera whose counter was reset
        path = workstation.write_file(
            "a.dcm",
            encode_dicom(
                make_noise_image(),
                PatientID=patient_id,
                SOPInstanceUID="1.2.3",
                AcquisitionDateTime=f"202403051{patient_id}00",
            ),
        )
        for _ in range(2):
            assert "Success" in send_c_store(port, path).stdout
    listener.kill()

    service.start()
    listener, _ = start_listener(workstation)
    listener.wait_for_line("RETAKE: photograph of patient 2")
    wait_until(lambda: not list_spooled_files(workstation), "the spool to empty")
    assert sorted(image["patient_id"] for image in workstation.list_images()) == ["1", "2"]


def test_receiver_rejects_unlisted_callers_and_unsupported_objects(port, tmp_path, capsys):
    assert run_dcmtk("echoscu", "-aet", "CAMERA", "-aec", "RETINA", "127.0.0.1", port).returncode == 0
    path = tmp_path / "a.dcm"
    path.write_bytes(encode_dicom(make_noise_image()))
    assert "Calling AE Title Not Recognized" in send_c_store(port, path, calling_ae_title="UNLISTED").stdout
    assert "Called AE Title Not Recognized" in send_c_store(port, path, called_ae_title="PACS").stdout
    path.write_bytes(encode_dicom(make_noise_image(), SOPClassUID=uid.OphthalmicTomographyImageStorage))
    assert send_c_store(port, path, "--required").returncode != 0
    path.write_bytes(
        encode_dicom(make_noise_image(), SOPClassUID=uid.SecondaryCaptureImageStorage, Modality="OPT")
    )
    assert "CannotUnderstand" in send_c_store(port, path).stdout

    assert not list((tmp_path / "spool").iterdir())
    stderr = capsys.readouterr().err
    assert all(
        reason in stderr for reason in ("'UNLISTED'", "called 'PACS'", "Ophthalmic Tomography", "OCT scan")
    )


def test_receiver_reports_failure_when_spool_write_fails(port, tmp_path):
    shutil.rmtree(tmp_path / "spool")
    path = tmp_path / "a.dcm"
    path.write_bytes(encode_dicom(make_noise_image()))
    assert "OutOfResources" in send_c_store(port, path).stdout


@pytest.mark.parametrize("calling_ae_titles", [[], [" "], ["A" * 17]])
def test_receiver_refuses_to_start_without_valid_calling_titles(calling_ae_titles, tmp_path):
    with (
        pytest.raises(ConfigurationError, match="AE title"),
        run_receiver(Spool(tmp_path), ("127.0.0.1", 0), "R", calling_ae_titles),
    ):
        pass


def test_receiver_accepts_first_transfer_syntax_of_combined_context(port, tmp_path):
    path = tmp_path / "a.dcm"
    path.write_bytes(encode_dicom(make_noise_image(), "YBR_FULL", uid.JPEGBaseline8Bit, [make_noise_jpeg()]))
    assert "Success" in send_c_store(port, path, "-xy", "+C").stdout
    (spooled_path,) = (tmp_path / "spool").iterdir()
    assert pydicom.dcmread(spooled_path).file_meta.TransferSyntaxUID == uid.JPEGBaseline8Bit


def test_receiver_reports_failure_for_file_that_service_cannot_use(port, tmp_path, capsys):
    dataset_without_pixels = build_dataset(make_noise_image())
    del dataset_without_pixels.PixelData
    path = tmp_path / "a.dcm"
    for content, expected_reason in (
        (encode_dicom(make_noise_image(), NumberOfFrames=MAX_FRAMES + 1), f"the limit is {MAX_FRAMES}"),
        (encode_dataset(dataset_without_pixels), "pixel data is missing"),
    ):
        path.write_bytes(content)
        assert "CannotUnderstand" in send_c_store(port, path).stdout
        assert expected_reason in capsys.readouterr().err
    assert not list((tmp_path / "spool").iterdir())


def test_receiver_has_no_idle_timeout():
    assert _create_application_entity("RETINA", ["CAMERA"]).network_timeout is None


def test_listen_retains_delivered_file_until_it_is_erased(workstation):
    listener, port = start_listener(workstation, options=())
    assert (
        "Success"
        in send_c_store(port, workstation.write_file("a.dcm", encode_dicom(make_noise_image()))).stdout
    )
    listener.wait_for_line("RETAKE")
    listener.kill()
    assert len(list_spooled_files(workstation)) == 1

    workstation.admin_client.delete("/v1/patients/0042").raise_for_status()
    listener, _ = start_listener(workstation, options=())
    assert "Erased" in listener.wait_for_line("skipped")
    wait_until(lambda: not list_spooled_files(workstation), "the spool to empty")
    assert workstation.list_images() == []

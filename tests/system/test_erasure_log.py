"""Erasures that are repeated after the restore of an older backup."""

import io
import shutil
from uuid import uuid4

import pytest

from retina_screening.db.models import Image
from retina_screening.storage.image_files import compute_file_digest
from tests.support.api_calls import (
    assert_problem,
    list_images,
    make_dicom,
    make_jpeg,
    post_image,
    upload_image,
)
from tests.support.manual import run_documented_commands
from tests.support.service import Service
from tests.support.stored_data import find_traces


@pytest.mark.parametrize("is_source_lost", [False, True])
def test_erasure_is_repeated_after_restore(create_database_url, tmp_path_factory, tmp_path, is_source_lost):
    dicom = make_dicom(PatientID="ERASED-1", PatientName="ERASED^NAME")
    held_dicom, erased_jpeg, later_jpeg = (
        make_dicom(PatientID="ERASED-2", AcquisitionDateTime="19800101"),
        make_jpeg(),
        make_jpeg(),
    )
    with Service(tmp_path_factory.mktemp("source"), workers=0, database_url=create_database_url()) as source:
        api_key = source.create_key()
        client = source.create_client(key=api_key)
        upload_image(client, dicom)
        assert upload_image(client, held_dicom)["held"]
        erased_id, retained_id = (
            upload_image(client, content, patient_id="P3")["id"] for content in (erased_jpeg, make_jpeg())
        )
        run_documented_commands(source, "backup", tmp_path / "backup")
        upload_image(client, later_jpeg, patient_id="ERASED-4")
        for path in ("patients/ERASED-1", "patients/ERASED-2", "patients/ERASED-4", f"images/{erased_id}"):
            assert client.delete(f"/v1/{path}").status_code == 204
        if is_source_lost:
            assert "exported: 4." in source.run_command("erasures", "export", tmp_path / "export").stdout
    if is_source_lost:
        shutil.rmtree(source.context.data_directory)

    restored = Service(tmp_path_factory.mktemp("restored"), workers=0, database_url=create_database_url())
    run_documented_commands(restored, "restore", tmp_path / "backup")
    if is_source_lost:
        assert "applied: 4." in restored.run_command("erasures", "apply", tmp_path / "export").stdout
    elif restored.settings["database_url"]:  # as with a file store that outlives the database
        shutil.copytree(
            source.context.data_directory / "erasures", restored.settings["data_dir"] / "erasures"
        )
    with restored:
        client = restored.create_client(key=api_key)
        assert [image["id"] for image in list_images(client)] == [retained_id]
        assert_problem(post_image(client, dicom), 410)
        assert_problem(post_image(client, later_jpeg, patient_id="ERASED-4"), 410)
        assert find_traces(restored.context, "ERASED", dicom, held_dicom, erased_jpeg, later_jpeg) == []


def test_verify_deletes_only_orphans(create_database_url, tmp_path):
    with Service(tmp_path, workers=0, database_url=create_database_url()) as service:
        client, files = service.create_client(), service.context.files
        content, original, artifact = make_jpeg(), make_jpeg(), make_jpeg()
        upload_image(client, content, patient_id="P1")
        files.put_original(1, compute_file_digest(io.BytesIO(original)), io.BytesIO(original))
        files.put_artifacts(Image(id=uuid4(), clinic_id=1), {"overlay.jpg": artifact})
        assert "Orphans deleted: 2." in service.run_command("verify", "--delete-orphans").stdout
        assert find_traces(service.context, content, original, artifact) == [content]

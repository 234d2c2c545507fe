"""Erasure of patients and images. Each test searches the database dump and the file store."""

import io
from datetime import datetime, timedelta
from types import SimpleNamespace
from uuid import uuid4

import pydicom
import pytest
from PIL import Image
from sqlalchemy import update

from retina_core.metadata.fields import ImageMetadata
from retina_screening.db import models
from retina_screening.exceptions import ErasedError
from retina_screening.services import analyses, batches, ingestion, orphans
from retina_screening.services.api_keys import find_key
from retina_screening.services.integrity import verify_images
from tests.support.api_calls import (
    assert_problem,
    assert_success,
    build_patient_path,
    get_image,
    get_report,
    list_images,
    make_dicom,
    make_jpeg,
    make_zip,
    post_batch,
    post_image,
    post_patient_list,
    upload_batch,
    upload_image,
)
from tests.support.results import complete_latest_job, get_latest_job, make_gradable_result
from tests.support.stored_data import find_traces


@pytest.fixture
def person():
    """Return an id and a name that no other test of the shared service uses."""
    return SimpleNamespace(id=f"Zoë-{uuid4().hex[:12]}", name=f"Name{uuid4().hex[:12]}")


@pytest.fixture
def api_key(idle_service, clinic_name):
    return find_key(idle_service.context.database, idle_service.create_key(clinic_name))


def make_person_dicom(person, frames=None, **tags):
    identity = {"SpecificCharacterSet": "ISO_IR 192", "PatientID": person.id, "PatientName": person.name}
    return make_dicom(frames, **identity | tags)


def erase_patient(client, patient_id):
    response = client.delete(build_patient_path(patient_id))
    assert response.status_code == 204, response.text


def test_erase_patient_removes_all_data_and_keeps_other_patients(
    idle_service, admin_client, clinic_driver, person
):
    context = idle_service.context
    shared_jpeg, overlay, note = make_jpeg(), make_jpeg(), f"Note {uuid4()}"
    patient_dicom = make_person_dicom(person, PatientBirthDate="19330303")
    batch = assert_success(post_batch(admin_client, {f"{person.name}.dcm": patient_dicom, "notes.txt": b"x"}))
    [analysed_id] = batch["files"][0]["image_ids"]
    complete_latest_job(context, analysed_id, make_gradable_result(grade=2), {"overlay.jpg": overlay})
    assert_success(clinic_driver.post_review(get_report(admin_client, person.id)["visits"][0], note=note))
    unfinished_id = upload_image(admin_client, shared_jpeg, patient_id=person.id)["id"]
    assert upload_image(admin_client, make_person_dicom(person, PatientBirthDate="19440404"))["held"]
    retained_id = upload_image(admin_client, shared_jpeg, patient_id="P2")["id"]
    job = get_latest_job(context, unfinished_id)
    values = [person.id, person.name, note, "1933-03-03", patient_dicom, overlay]
    assert find_traces(context, *values) == values

    erase_patient(admin_client, person.id)
    assert not analyses.complete_job(context.database, job, make_gradable_result(), {})
    for path in (build_patient_path(person.id), f"/v1/images/{analysed_id}"):
        assert_problem(admin_client.get(path), 404)
        assert_problem(admin_client.delete(path), 404)
    assert find_traces(context, *values) == []
    files = assert_success(admin_client.get(f"/v1/batches/{batch['id']}"))["files"]
    assert [file["name"] for file in files] == ["(erased)", "(erased)"]
    assert [image["id"] for image in list_images(admin_client)] == [retained_id]
    assert admin_client.get(f"/v1/images/{retained_id}/original").content == shared_jpeg
    assert upload_image(admin_client, shared_jpeg, patient_id="P2")["id"] == retained_id
    actions = [entry["action"] for entry in assert_success(admin_client.get("/v1/audit"))["items"]]
    assert (actions.count("image.erased"), actions.count("patient.erased")) == (3, 1)


def test_erased_patient_is_not_restored_by_any_upload(idle_service, admin_client, clinic_name, person):
    jpeg, duplicate_jpeg = make_jpeg(), make_jpeg()
    frames = [Image.open(io.BytesIO(duplicate_jpeg)).convert("RGB")]
    dicom = make_person_dicom(person, frames)
    upload_image(admin_client, jpeg, patient_id=person.id)
    upload_image(admin_client, dicom)
    erase_patient(admin_client, person.id)

    camera_client = idle_service.create_client(clinic_name, "upload")
    unsent_jpeg, relabelled_dicom = make_jpeg(), make_dicom(frames, PatientID="P2")
    for content, fields in [
        (jpeg, {"patient_id": person.id}),
        (jpeg, {"patient_id": "P2"}),
        (dicom, {}),
        (relabelled_dicom, {}),
        (unsent_jpeg, {"patient_id": person.id, "captured_at": "2024-03-05"}),
    ]:
        response = post_image(camera_client, content, **fields)
        assert "Erased on request" in assert_problem(response, 410) and response.json()["code"] == "erased"
    contents = {
        f"{person.name}.dcm": dicom,
        f"{person.name}.jpg": duplicate_jpeg,
        f"{person.name}.pdf": b"x",
        "a.jpg": jpeg,
    }
    files = upload_batch(camera_client, contents)
    assert {name: file["verdict"] for name, file in files.items()} == dict.fromkeys(contents, "skipped")
    upload_batch(camera_client, {f"scans/{person.id}_letter.pdf": b"x"})
    patient_list = f"patient_id,name\n{person.id},{person.name}\nP3,Other\n".encode()
    imported = assert_success(post_patient_list(admin_client, patient_list))
    assert imported["patients"] == 1 and "erased" in imported["skipped_lines"][0]

    assert list_images(admin_client) == []
    assert (
        find_traces(idle_service.context, person.id, person.name, jpeg, duplicate_jpeg, dicom, unsent_jpeg)
        == []
    )


def test_erased_patient_can_be_screened_again(admin_client, person):
    erased_jpeg = make_jpeg()
    upload_image(admin_client, erased_jpeg, patient_id=person.id)
    erase_patient(admin_client, person.id)
    later_time = (datetime.now().astimezone() + timedelta(minutes=5)).isoformat(timespec="seconds")
    assert not upload_image(admin_client, make_jpeg(), patient_id=person.id, captured_at=later_time)["held"]

    erase_patient(admin_client, person.id)
    assert_problem(post_image(admin_client, make_jpeg(), patient_id=person.id), 410)
    assert_success(admin_client.put(build_patient_path(person.id), json={}))
    assert not upload_image(admin_client, make_jpeg(), patient_id=person.id)["held"]
    assert_problem(post_image(admin_client, erased_jpeg, patient_id=person.id), 410)


def test_erasure_does_not_affect_other_clinic(idle_service, admin_client, person):
    content = make_jpeg()
    upload_image(admin_client, content, patient_id=person.id)
    erase_patient(admin_client, person.id)
    assert not upload_image(idle_service.create_client(), content, patient_id=person.id)["held"]


@pytest.mark.parametrize("is_from_release", [False, True])
def test_erase_patient_removes_image_held_for_eye_conflict(
    idle_service, admin_client, person, is_from_release
):
    name, content = f"{person.id}/{person.name}_OD_2024-03-05.jpg", make_jpeg()
    file_list = f"file,patient_id,eye\n{name},{person.id},left\n".encode()
    files = upload_batch(
        admin_client, {name: content}, file_list=file_list, pattern="{patient_id}/*_{eye}_{date}*"
    )
    assert files[name]["verdict"] == "held"
    if is_from_release:
        with idle_service.context.database.write_transaction() as session:
            session.execute(update(models.Image).filter_by(file_name=name).values(candidate_patient_ids=[]))
    erase_patient(admin_client, person.id)
    assert find_traces(idle_service.context, person.id, person.name, content) == []


@pytest.mark.parametrize("path_format", ["{id}/{name}.jpg", "{name}_{id}_OD.jpg", "{id}\\{name}.jpg"])
def test_erase_patient_removes_held_image_that_only_its_path_identifies(
    idle_service, admin_client, person, path_format
):
    content = make_jpeg()
    upload_image(admin_client, make_jpeg(), patient_id=person.id)
    upload_batch(admin_client, {"a.zip": make_zip({path_format.format_map(vars(person)): content})})
    erase_patient(admin_client, person.id)
    assert find_traces(idle_service.context, person.id, person.name, content) == []


def test_erase_patient_keeps_held_image_whose_counter_equals_id(admin_client):
    upload_batch(admin_client, {name: make_jpeg() for name in ("IMG_00123.jpg", "00123_Doe.jpg", "2.jpg")})
    erase_patient(admin_client, "00123")
    assert sorted(image["file_name"] for image in list_images(admin_client)) == ["(erased)", "2.jpg"]


def test_erase_patient_removes_values_that_undone_merge_copied(idle_service, admin_client, person):
    record = {"name": person.name, "birth_date": "1911-01-11"}
    assert_success(admin_client.put(build_patient_path(person.id), json=record))
    assert_success(admin_client.put("/v1/patients/P2", json={}))
    assert_success(admin_client.post(f"{build_patient_path(person.id)}/merge", json={"into": "P2"}))
    assert_success(admin_client.delete(f"{build_patient_path(person.id)}/merge"))
    erase_patient(admin_client, person.id)
    assert find_traces(idle_service.context, person.id, *record.values()) == []


@pytest.mark.parametrize("has_record", [False, True])
def test_erase_patient_removes_names_of_unstored_files(idle_service, admin_client, person, has_record):
    upload_batch(admin_client, {f"{person.id}/a.jpg": b"not an image"})
    upload_batch(admin_client, {f"{person.name}.pdf": b"x"})
    if has_record:
        assert_success(admin_client.put(build_patient_path(person.id), json={}))
    assert find_traces(idle_service.context, person.id, person.name) == [person.id, person.name]
    erase_patient(admin_client, person.id)
    assert find_traces(idle_service.context, person.id, person.name) == []


@pytest.mark.parametrize("erasure_index", [1, 2])
def test_erase_patient_during_batch_leaves_nothing(
    idle_service, admin_client, api_key, person, monkeypatch, erasure_index
):
    contents = {f"{person.name}_{index}.jpg": make_jpeg() for index in range(2)} | {
        f"{person.name}.pdf": b"x"
    }
    results = []

    def ingest_and_erase(*arguments):
        results.append(ingestion.ingest_file(*arguments))
        if len(results) == erasure_index:
            erase_patient(admin_client, person.id)
        return results[-1]

    monkeypatch.setattr(batches, "ingest_file", ingest_and_erase)
    parts = [(name, io.BytesIO(content)) for name, content in contents.items()]
    metadata = ImageMetadata(patient_id=person.id, captured_at=datetime.fromisoformat("2024-03-05"))
    batches.ingest_batch(idle_service.context, api_key, parts, batches.BatchOptions(metadata))
    assert find_traces(idle_service.context, person.id, person.name, *list(contents.values())[:2]) == []


def test_erase_patient_during_upload_leaves_nothing(idle_service, admin_client, api_key, person, monkeypatch):
    context, content = idle_service.context, make_person_dicom(person)
    assert_success(admin_client.put(build_patient_path(person.id), json={}))
    put_original = context.files.put_original

    def erase_and_store(*arguments):
        erase_patient(admin_client, person.id)
        put_original(*arguments)

    monkeypatch.setattr(context.files, "put_original", erase_and_store)
    with pytest.raises(ErasedError):
        ingestion.ingest_upload(context, api_key, "a.dcm", io.BytesIO(content), ImageMetadata())
    assert find_traces(context, person.id, person.name, content) == []


def test_erase_patient_removes_file_of_interrupted_upload(
    idle_service, admin_client, api_key, person, monkeypatch
):
    context, content = idle_service.context, make_person_dicom(person)
    assert_success(admin_client.put(build_patient_path(person.id), json={}))

    def exit_process(*_):
        raise SystemExit

    monkeypatch.setattr(ingestion, "match_patient", exit_process)
    with pytest.raises(SystemExit):
        ingestion.ingest_upload(context, api_key, "a.dcm", io.BytesIO(content), ImageMetadata())
    assert find_traces(context, person.name) == [person.name]
    erase_patient(admin_client, person.id)
    assert find_traces(context, person.id, person.name) == []


def test_cleanup_removes_artifacts_that_worker_wrote_after_erasure(idle_service, admin_client, person):
    context, overlay = idle_service.context, make_jpeg()
    job = get_latest_job(context, upload_image(admin_client, make_jpeg(), patient_id=person.id)["id"])
    with context.database.write_transaction() as session:
        session.execute(update(models.Analysis).filter_by(id=job.id).values(status="running"))
    erase_patient(admin_client, person.id)
    context.files.put_artifacts(job.image, {"overlay.jpg": overlay})
    orphans.delete_candidate_files(context)
    assert find_traces(context, overlay) == []


@pytest.mark.parametrize("is_moved", [False, True])
def test_erase_patient_redacts_image_of_other_patient(idle_service, admin_client, person, is_moved):
    content = make_person_dicom(
        person, PatientBirthDate="19220202", StudyDescription=f"Eyes of {person.name}"
    )
    files = upload_batch(
        admin_client, {f"{person.name}.dcm": content}, **{} if is_moved else {"patient_id": "P2"}
    )
    [image_id] = files[f"{person.name}.dcm"]["image_ids"]
    if is_moved:
        assert_success(admin_client.patch(f"/v1/images/{image_id}", json={"patient_id": "P2"}))

    erase_patient(admin_client, person.id)
    assert find_traces(idle_service.context, person.id, person.name, "1922-02-02", "19220202", content) == []
    assert get_image(admin_client, image_id)["patient_id"] == ("P2" if is_moved else None)
    original = admin_client.get(f"/v1/images/{image_id}/original").content
    assert pydicom.dcmread(io.BytesIO(original)).PixelData == pydicom.dcmread(io.BytesIO(content)).PixelData
    assert [
        errors for checked_id, errors in verify_images(idle_service.context) if str(checked_id) == image_id
    ] == [[]]


def test_erase_patient_succeeds_if_retained_original_is_missing(idle_service, admin_client, person):
    image = upload_image(admin_client, make_person_dicom(person), patient_id="P2")
    next(idle_service.context.data_directory.glob(f"originals/*/*/{image['sha256']}")).unlink()
    erase_patient(admin_client, person.id)
    assert find_traces(idle_service.context, person.id, person.name) == []


def test_erase_patient_removes_name_from_mistyped_record(idle_service, admin_client, person):
    image_id = upload_image(admin_client, make_person_dicom(person, PatientID="Mistyped"))["id"]
    assert_success(admin_client.patch(f"/v1/images/{image_id}", json={"patient_id": person.id}))
    erase_patient(admin_client, person.id)
    assert find_traces(idle_service.context, person.id, person.name) == []


def test_move_reverts_demographics_that_mistyped_id_gave_other_patient(idle_service, admin_client, person):
    assert_success(admin_client.put(build_patient_path(person.id), json={"name": person.name}))
    record = assert_success(admin_client.put("/v1/patients/P2", json={"sex": "female"}))
    tags = {"PatientID": "P2", "PatientBirthDate": "19120202", "PatientSex": "F"}
    for image in [upload_image(admin_client, make_person_dicom(person, **tags)) for _ in range(2)]:
        assert assert_success(admin_client.get("/v1/patients/P2"))["name"] == person.name
        assert_success(admin_client.patch(f"/v1/images/{image['id']}", json={"patient_id": person.id}))
    assert assert_success(admin_client.get("/v1/patients/P2")) == record
    assert not upload_image(admin_client, make_dicom(PatientID="P2", PatientName="Roe^Mary"))["held"]
    erase_patient(admin_client, person.id)
    assert find_traces(idle_service.context, person.id, person.name, "1912-02-02") == []


def test_erased_image_is_accepted_only_under_other_patient_id(idle_service, admin_client, clinic_driver):
    content = make_jpeg()
    clinic_driver.upload_images("P1", "2024-03-01", right=make_gradable_result())
    image_id = upload_image(admin_client, content, patient_id="P1", captured_at="2024-03-01")["id"]
    assert admin_client.delete(f"/v1/images/{image_id}").status_code == 204
    assert clinic_driver.list_patient_ids(outcome="retake") == ["P1"]

    assert_problem(post_image(admin_client, content, patient_id="P1"), 410)
    assert upload_batch(admin_client, {"a.jpg": content})["a.jpg"]["verdict"] == "skipped"
    assert find_traces(idle_service.context, content) == []
    assert upload_image(admin_client, content, patient_id="P2")["patient_id"] == "P2"

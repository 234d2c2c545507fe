"""The export of everything that is stored about one patient."""

import csv
import io
import json
import zipfile
from contextlib import closing
from uuid import UUID

import pydicom
import pypdfium2
import pytest
from PIL import Image as PillowImage

from retina_screening.db.models import Base, Image
from tests.support.api_calls import (
    SAMPLE_JPEG,
    assert_problem,
    assert_success,
    build_patient_path,
    get_image,
    make_dicom,
    make_jpeg,
    post_image,
    upload_batch,
)
from tests.support.results import NORMAL_RESULT, SEVERE_RESULT, ClinicDriver, complete_latest_job

sqlite_only = pytest.mark.parametrize("database_backend", ["sqlite"], indirect=True)

# Each table must be exported, or be listed here with the reason why it is not.
UNEXPORTED_TABLES = {
    "batches": "the key and the time of a request; `batch_files` has the files",
    "browser_sessions": "staff",
    "clinics": "configuration",
    "daily_visit_summaries": "aggregates of `visit_facts`",
    "destinations": "configuration",
    "job_statistics": "totals of all clinics",
    "keys": "staff; the export names the holder of each key that it refers to",
    "monthly_visit_summaries": "aggregates of `visit_facts`",
    "operating_points": "configuration",
    "orphan_candidates": "files that are about to be deleted",
    "screening_policies": "configuration",
    "sites": "configuration",
    "stale_visit_summaries": "empty between transactions",
    "tombstones": "digests of erased data",
}


def export_patient(client, patient_id):
    response = client.get(f"{build_patient_path(patient_id)}/export")
    assert response.headers["content-type"] == "application/zip", response.text
    with zipfile.ZipFile(io.BytesIO(response.content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def read_table(files, name):
    return json.loads(files[f"records/{name}.json"])


def find_texts(files, texts):
    """Return the files that contain each of `texts`, searching the extracted text of a PDF."""
    contents = dict(files)
    for name in files:
        if name.endswith(".pdf"):
            with closing(pypdfium2.PdfDocument(files[name])) as document:
                contents[name] = "".join(page.get_textpage().get_text_bounded() for page in document).encode()
    return [
        (text, name) for text in texts for name in contents if text.encode() in contents[name] + name.encode()
    ]


@sqlite_only
def test_every_table_is_exported_or_has_no_patient_data(admin_client):
    assert_success(admin_client.put("/v1/patients/P1", json={}))
    paths = export_patient(admin_client, "P1")
    exported_tables = {name for name in Base.metadata.tables if f"records/{name}.json" in paths}
    assert Base.metadata.tables.keys() - exported_tables == UNEXPORTED_TABLES.keys()
    for name in UNEXPORTED_TABLES.keys() - {"orphan_candidates"}:  # a new column can link an existing table
        table = Base.metadata.tables[name]
        assert not {key.column.table.name for key in table.foreign_keys} & exported_tables, name
        assert not {"patient_id", "visit_id", "image_id"} & set(table.columns.keys()), name


def test_export_has_records_files_and_readers(idle_service, clinic_name, clinic_driver, graders):
    client, patient_id, original = clinic_driver.client, "007/Zoë", make_jpeg()
    batch = upload_batch(
        client, {"a.jpg": original}, patient_id="TEMP-4", eye="left", captured_at="2024-03-01"
    )
    [image_id] = batch["a.jpg"]["image_ids"]
    complete_latest_job(clinic_driver.context, image_id, NORMAL_RESULT, {"overlay.jpg": b"first overlay"})
    assert_success(client.post(f"/v1/images/{image_id}/analyses"))
    complete_latest_job(clinic_driver.context, image_id, SEVERE_RESULT, {"preview.jpg": SAMPLE_JPEG})
    assert_success(client.put(build_patient_path(patient_id), json={"name": "Zoë Li"}))
    assert_success(client.post("/v1/patients/TEMP-4/merge", json={"into": patient_id}))
    undated_id = upload_batch(client, {"b.jpg": make_jpeg()}, patient_id="TEMP-4")["b.jpg"]["image_ids"][0]
    visit = clinic_driver.get_visit(patient_id)
    assert_success(graders[0].post_review(visit, left={"grade": 3}, note="Venous beading."))
    get_image(ClinicDriver.create_user(idle_service, clinic_name, "read", "=Dr Okafor").client, image_id)

    files = export_patient(client, "TEMP-4")
    assert files[f"images/{image_id}/original.jpeg"] == original
    artifacts = [
        content for name, content in files.items() if name.startswith(f"images/{image_id}/analysis_")
    ]
    assert artifacts == [b"first overlay", SAMPLE_JPEG]
    assert files[f"reports/2024-03-01_{visit['id']}.pdf"].startswith(b"%PDF")
    assert json.loads(files["report.json"])["name"] == "Zoë Li"
    assert {row["identifier"] for row in read_table(files, "patients")} == {patient_id, "TEMP-4"}
    assert [row["id"] for row in read_table(files, "images")] == [image_id, undated_id]
    assert [row["name"] for row in read_table(files, "batch_files")] == ["a.jpg", "b.jpg"]
    results = [row["result"] for row in read_table(files, "analyses") if row["image_id"] == image_id]
    assert [result["retinopathy"]["grade"] for result in results] == [0, 3]
    [review] = read_table(files, "reviews")
    assert (review["note"], review["key_holder"]) == ("Venous beading.", "Grader 1")
    assert all(
        read_table(files, name) for name in ("visits", "referrals", "image_gradings", "worklist", "events")
    )
    assert json.loads(files["manifest.json"])["omitted"] == {}
    entries = list(csv.DictReader(io.StringIO(files["access_log.csv"].decode("utf-8-sig"))))
    actual_entries = {(entry["holder"], entry["role"], entry["action"]) for entry in entries}
    assert {
        ("'=Dr Okafor", "read", "image.read"),
        ("Grader 1", "grade", "patient.reviewed"),
    } <= actual_entries

    export_patient(client, patient_id)
    entries = assert_success(client.get("/v1/audit", params={"patient_id": patient_id}))["items"]
    assert [entry["action"] for entry in entries[:2]] == ["patient.exported"] * 2
    assert_problem(client.get("/v1/patients/P9/export"), 404)


def test_export_has_nothing_about_patient_with_whom_data_was_confused(clinic_driver):
    client = clinic_driver.client
    identities = {
        "ALPHA-1": ("Anna Abbott", "1951-02-03", "condition-a"),
        "BRAVO-2": ("Boris Becket", "1962-04-05", "condition-b"),
    }
    for patient_id, (name, birth_date, condition) in identities.items():
        record = {"name": name, "birth_date": birth_date, "conditions": [condition]}
        assert_success(client.put(build_patient_path(patient_id), json=record))
    header = {"PatientID": "ALPHA-1", "PatientName": "Abbott^Anna", "PatientBirthDate": "19510203"}
    misfiled_dicom = make_dicom(**header, AccessionNumber="ORDER-ALPHA")
    [moved_id] = upload_batch(client, {"ALPHA-1/x.dcm": misfiled_dicom})["ALPHA-1/x.dcm"]["image_ids"]
    complete_latest_job(clinic_driver.context, moved_id, SEVERE_RESULT)
    clinic_driver.correct_image(moved_id, patient_id="BRAVO-2")
    held_id = assert_success(post_image(client, make_dicom(**header), patient_id="BRAVO-2"))["id"]
    renamed_dicom = make_dicom(**header | {"PatientID": "BRAVO-2"})
    clinic_driver.correct_image(assert_success(post_image(client, renamed_dicom))["id"], patient_id="BRAVO-2")
    assert_success(client.put("/v1/patients/CHARLIE-3", json={"conditions": ["condition-c"]}))
    clinic_driver.upload_images("CHARLIE-3", "2019-03-05", left=SEVERE_RESULT)
    merged_visit = clinic_driver.get_visit("CHARLIE-3")
    assert_success(client.post("/v1/patients/CHARLIE-3/merge", json={"into": "BRAVO-2"}))
    assert_success(clinic_driver.post_review(merged_visit, outcome="refer"))
    assert_success(client.delete("/v1/patients/CHARLIE-3/merge"))

    files = export_patient(client, "BRAVO-2")
    foreign_texts = [
        "ALPHA",
        "Anna",
        "Abbott",
        "19510203",
        "1951-02-03",
        "condition-a",
        "CHARLIE",
        "condition-c",
        merged_visit["id"],
        merged_visit["date"],
    ]
    assert find_texts(files, foreign_texts) == []
    exported_dicom = pydicom.dcmread(io.BytesIO(files[f"images/{moved_id}/original.dicom"]))
    assert exported_dicom.PixelData == pydicom.dcmread(io.BytesIO(misfiled_dicom)).PixelData
    manifest = json.loads(files["manifest.json"])
    assert list(manifest["omitted"]) == [f"images/{held_id}"] and moved_id in manifest["redacted_image_ids"]
    for patient_id in ("ALPHA-1", "CHARLIE-3"):
        files = export_patient(client, patient_id)
        assert find_texts(files, ["BRAVO", "Boris", "1962-04-05", "condition-b"]) == []
        assert [name for name in files if name.startswith("images/")] == [
            f"images/{image['id']}/original.jpeg"
            for image in merged_visit["images"]
            if patient_id == "CHARLIE-3"
        ]


@sqlite_only
def test_export_states_why_file_is_omitted(clinic_driver):
    frames = [PillowImage.open(io.BytesIO(make_jpeg())).convert("RGB") for _ in range(2)]
    first_id, second_id = assert_success(
        post_image(clinic_driver.client, make_dicom(frames, PatientID="P1"))
    )["image_ids"]
    clinic_driver.correct_image(second_id, patient_id="P2")
    [lost_id] = clinic_driver.upload_images("P1", "2024-03-01", left=None)
    with clinic_driver.context.database.read_session() as session:
        original = clinic_driver.context.files.get_original(session.get(Image, UUID(lost_id)))
    original.storage.delete_by_prefix(original.name)
    files = export_patient(clinic_driver.client, "P1")
    assert not [name for name in files if name.startswith("images/")]
    omissions = json.loads(files["manifest.json"])["omitted"]
    assert "frame" in omissions[f"images/{first_id}/original.dicom"]
    assert "missing" in omissions[f"images/{lost_id}/original.jpeg"]

import io
import zipfile

import pytest
from PIL import Image

from retina_core.io.limits import MAX_FILE_BYTES
from retina_screening import limits
from tests.support.api_calls import (
    assert_problem,
    assert_success,
    get_image,
    get_report,
    list_images,
    make_dicom,
    make_jpeg,
    make_zip,
    post_batch,
    upload_batch,
)

PATTERN = "{patient_id}/*_{eye}_{date}*"


def get_verdicts(files):
    return {name: file["verdict"] for name, file in files.items()}


@pytest.mark.parametrize("as_zip", [False, True])
def test_upload_batch_returns_verdict_per_file(admin_client, as_zip):
    right_eye_jpeg, duplicate_jpeg = make_jpeg(), make_jpeg()
    cases = {
        "007/a_OD_2024-03-05.jpg": (right_eye_jpeg, "accepted"),
        "007/copy_OD_2024-03-05.jpg": (right_eye_jpeg, "duplicate"),
        "Zoë/b_OS_2024-03-05.jpg": (make_jpeg(), "accepted"),
        "008/c_OS_2024-03-05.jpg": (b"not an image", "refused"),
        "008/d_OS_2024-03-05.dcm": (make_dicom(PatientID="009"), "held"),
        "loose.jpg": (make_jpeg(), "held"),
        "duplicate.jpg": (duplicate_jpeg, "skipped"),
        "duplicate.dcm": (
            make_dicom([Image.open(io.BytesIO(duplicate_jpeg)).convert("RGB")], PatientID="010"),
            "accepted",
        ),
        "007/Thumbs.db": (b"x", "skipped"),
        "__MACOSX/007/._a_OD_2024-03-05.jpg": (b"x", "skipped"),
        "report.html": (b"<html>", "skipped"),
    }
    contents = {name: content for name, (content, _) in cases.items()}
    parts = {"day.zip": make_zip({"007/": b"", **contents})} if as_zip else contents
    batch = assert_success(post_batch(admin_client, parts, pattern=PATTERN))
    assert [(file["name"], file["verdict"]) for file in batch["files"]] == [
        (name, cases[name][1]) for name in cases
    ]
    assert all(file["reason"] for file in batch["files"] if file["verdict"] != "accepted")
    assert (batch["done"], batch["images"]) == (False, {"queued": 5})
    assert assert_success(admin_client.get(f"/v1/batches/{batch['id']}")) == batch
    [visit] = get_report(admin_client, "007")["visits"]
    assert (visit["date"], [image["eye"] for image in visit["images"]]) == ("2024-03-05", ["right"])
    assert len(get_report(admin_client, "Zoë")["visits"]) == 1

    repeated_batch = assert_success(post_batch(admin_client, parts, pattern=PATTERN))
    assert [file["image_ids"] for file in repeated_batch["files"]] == [
        file["image_ids"] for file in batch["files"]
    ]
    assert len(list_images(admin_client)) == 5


def test_upload_batch_keeps_jpeg_unless_dicom_duplicate_is_stored(admin_client):
    contents = {"a.jpg": make_jpeg(), "a.dcm": b"broken", "b.jpg": make_jpeg(), "b.dcm": make_dicom()}
    files = upload_batch(admin_client, contents, patient_id="P1", captured_at="2024-03-05")
    assert get_verdicts(files) == dict.fromkeys(contents, "accepted") | {"a.dcm": "refused"}


def test_upload_batch_reads_metadata_from_file_list(admin_client):
    file_list = "\ufeffFile;Patient ID;Eye;Date\r\na.jpg;007;RE;2024-03-05\r\n".encode()
    files = upload_batch(admin_client, {"a.jpg": make_jpeg(), "b.jpg": make_jpeg()}, file_list=file_list)
    assert get_verdicts(files) == {"a.jpg": "accepted", "b.jpg": "held"}
    image = get_image(admin_client, files["a.jpg"]["image_ids"][0])
    assert (image["patient_id"], image["eye"], image["captured_at"][:10]) == ("007", "right", "2024-03-05")


def test_upload_batch_holds_file_when_list_and_pattern_conflict(admin_client):
    file_list = b"file,patient_id\n007/a_OD_2024-03-05.jpg,008\n"
    upload_batch(admin_client, {"007/a_OD_2024-03-05.jpg": make_jpeg()}, file_list=file_list, pattern=PATTERN)
    [held_image] = list_images(admin_client)
    assert (
        held_image["held"] and "'008'" in held_image["held_reason"] and "'007'" in held_image["held_reason"]
    )


def test_upload_batch_holds_only_file_with_ambiguous_name(admin_client):
    contents = {
        "007/a_OD_03-04-2024.jpg": make_jpeg("2024:01:01 10:00:00"),
        "007/b_OD_2024-03-05.jpg": make_jpeg(),
    }
    ambiguous_file, valid_file = upload_batch(admin_client, contents, pattern=PATTERN).values()
    assert (ambiguous_file["verdict"], valid_file["verdict"]) == ("held", "accepted")
    assert "03-04-2024" in ambiguous_file["reason"]


@pytest.mark.parametrize(
    "fields",
    [{"pattern": "{surname}"}, {"file_list": b"no,such\ncolumns,here\n"}, {"patient_id": ["P1", "P2"]}],
)
def test_upload_batch_rejects_invalid_options(admin_client, fields):
    assert_problem(post_batch(admin_client, {"a.jpg": make_jpeg()}, **fields), 422)
    assert list_images(admin_client) == []


def test_upload_batch_does_not_extract_zip_paths(admin_client, idle_service):
    files = upload_batch(
        admin_client, {"a.zip": make_zip({"../../escape.jpg": make_jpeg(), "bell\a.jpg": make_jpeg()})}
    )
    assert get_verdicts(files) == {"../../escape.jpg": "held", "bell\ufffd.jpg": "held"}
    assert not list(idle_service.directory.parent.rglob("escape.jpg"))


def test_upload_batch_refuses_only_corrupt_zip(admin_client):
    content = make_jpeg()
    uncompressed_zip = make_zip({"corrupt.jpg": content, "valid.jpg": make_jpeg()}, zipfile.ZIP_STORED)
    archives = {
        "cut.zip": uncompressed_zip[:500],
        "empty.zip": make_zip({}),
        "flipped.zip": uncompressed_zip.replace(content, content[:-9] + bytes(9)),
        "unusual.zip": make_zip({"lzma.jpg": content}, zipfile.ZIP_LZMA),
    }
    expected_refusals = dict.fromkeys(["cut.zip", "empty.zip", "corrupt.jpg", "lzma.jpg"], "refused")
    assert get_verdicts(upload_batch(admin_client, archives)) == expected_refusals | {"valid.jpg": "held"}


def test_upload_batch_names_exceeded_limit(admin_client):
    oversized_zip = make_zip({f"{index}.jpg": b"" for index in range(limits.MAX_BATCH_FILES + 1)})
    assert "10,000" in assert_problem(post_batch(admin_client, {"a.zip": oversized_zip}), 413)

    forged_zip = bytearray(make_zip({"huge.tif": b"x"}))
    size_offset = forged_zip.index(b"PK\x01\x02") + 24  # the uncompressed size in the central directory
    forged_zip[size_offset : size_offset + 4] = (MAX_FILE_BYTES + 1).to_bytes(4, "little")
    oversized_file = upload_batch(admin_client, {"a.zip": bytes(forged_zip)})["huge.tif"]
    assert oversized_file["verdict"] == "refused" and "320 MiB" in oversized_file["reason"]


def test_upload_batch_holds_file_whose_id_has_unknown_code_page(admin_client):
    contents = {"X123/a_OD_2024-03-05.jpg": make_jpeg(), "P2/X123_OD_2024-03-05.jpg": make_jpeg()}
    archive = make_zip(contents, zipfile.ZIP_STORED).replace(b"X123", "Ø123".encode("cp850"))
    files = upload_batch(admin_client, {"a.zip": archive}, pattern=PATTERN)
    assert list(get_verdicts(files).values()) == ["held", "accepted"]
    assert {image["patient_id"] for image in list_images(admin_client)} == {None, "P2"}


def test_upload_batch_requires_id_column_and_reports_unmatched_lines(admin_client):
    contents = {"a.jpg": make_jpeg()}
    file_list = b"ID,File,Hospital No,Date\n1,a.jpg,H17,2024-03-05\n2,b.jpg,H18,2024-03-05\n"
    assert "Hospital No" in assert_problem(post_batch(admin_client, contents, file_list), 422)
    batch = assert_success(post_batch(admin_client, contents, file_list, id_column="Hospital No"))
    assert batch["unmatched_lines"] == ["Line 3 of the list: b.jpg"]
    assert [image["patient_id"] for image in list_images(admin_client)] == ["H17"]

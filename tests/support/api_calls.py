"""Generated upload files, and helpers for common API requests."""

import io
import os
import zipfile
from importlib.resources import files
from urllib.parse import quote

import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid

SAMPLE_JPEG = (files("skimage") / "data" / "retina.jpg").read_bytes()


def make_jpeg(exif_date=None):
    """Return a JPEG of random noise, different on each call."""
    exif = Image.Exif()
    if exif_date:
        exif.get_ifd(0x8769)[0x9003] = exif_date
    buffer = io.BytesIO()
    Image.frombytes("L", (400, 400), os.urandom(400 * 400)).save(buffer, "JPEG", quality=10, exif=exif)
    return buffer.getvalue()


def make_dicom(frames=None, **tags):
    """Return an ophthalmic photography DICOM file with the RGB `frames`, or one frame of noise."""
    frames = frames or [Image.open(io.BytesIO(make_jpeg())).convert("RGB")]
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID = uid.OphthalmicPhotography8BitImageStorage
    pixels = np.stack(frames) if len(frames) > 1 else np.asarray(frames[0])
    dataset.set_pixel_data(pixels, "RGB", 8)
    dataset.update({"Modality": "OP", "AcquisitionDateTime": "20240305101500", **tags})
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def make_zip(contents, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def assert_success(response):
    assert response.is_success, response.text
    return response.json()


def assert_problem(response, status):
    """Assert that `response` is a problem document with `status`, and return its `detail`."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    assert response.json()["code"]
    return response.json()["detail"]


def post_image(client, content, name="photo.jpg", **fields):
    return client.post("/v1/images", files={"file": (name, content)}, data=fields)


def upload_image(client, content, **fields):
    """Upload a file and return its image."""
    return get_image(client, assert_success(post_image(client, content, **fields))["id"])


def get_image(client, image_id, wait=0):
    return assert_success(client.get(f"/v1/images/{image_id}", params={"wait": wait}))


def list_all_items(client, path, **filters):
    """Return the items of every page of a list."""
    items, parameters = [], filters | {"limit": 500}
    while True:
        page = assert_success(client.get(path, params=parameters))
        items += page["items"]
        if not page["next_cursor"]:
            return items
        parameters["cursor"] = page["next_cursor"]


def list_images(client, **filters):
    return assert_success(client.get("/v1/images", params=filters))["items"]


def post_batch(client, contents, file_list=None, **fields):
    parts = [("files", item) for item in contents.items()]
    if file_list is not None:
        parts.append(("list", ("list.csv", file_list)))
    return client.post("/v1/batches", files=parts, data=fields)


def upload_batch(client, contents, **fields):
    return {file["name"]: file for file in assert_success(post_batch(client, contents, **fields))["files"]}


def post_patient_list(client, content):
    return client.post("/v1/patients", files={"list": ("list", content)})


def build_patient_path(patient_id):
    return f"/v1/patients/{quote(patient_id, safe='')}"


def get_report(client, patient_id):
    return assert_success(client.get(f"{build_patient_path(patient_id)}/report"))


def list_reported_image_ids(client, patient_id):
    return [image["id"] for visit in get_report(client, patient_id)["visits"] for image in visit["images"]]

"""A clinic with one record of each type, created through the API from synthetic images."""

from uuid import uuid4

from tests.camera.workstation import make_noise_image
from tests.support.api_calls import (
    assert_success,
    build_patient_path,
    get_image,
    get_report,
    make_dicom,
    post_batch,
    post_image,
)
from tests.support.fundus_images import make_synthetic_jpeg
from tests.support.servers import TIMEOUT_SECONDS

PATIENT_ID = "007/Zoë"


def populate_clinic(client):
    """Return a valid value for each path parameter of the API. The service must have a worker."""
    record = {"birth_date": "1960-02-29", "sex": "female", "conditions": ["type 2 diabetes"]}
    assert_success(client.put(build_patient_path(PATIENT_ID), json=record))
    files = {"eye.jpg": make_synthetic_jpeg(), "broken.jpg": b"\xff\xd8", "Thumbs.db": b""}
    batch = assert_success(post_batch(client, files, patient_id=PATIENT_ID, captured_at="2024-03-05"))
    analysed_id = batch["files"][0]["image_ids"][0]
    dicom = make_dicom([make_noise_image()], PatientID="P2")
    held_id = assert_success(post_image(client, dicom, patient_id="P3"))["id"]
    rejected_id = assert_success(
        post_image(client, b"not an image", patient_id="P3", captured_at="2024-03-06")
    )["id"]
    assert_success(client.patch(f"/v1/images/{rejected_id}", json={"eye": "right"}))
    statuses = [
        get_image(client, image_id, wait=TIMEOUT_SECONDS)["status"]
        for image_id in (analysed_id, held_id, rejected_id)
    ]
    assert statuses == ["analysed", "rejected", "rejected"]
    visit_id = get_report(client, PATIENT_ID)["visits"][0]["id"]
    review = {"outcome": "refer", "note": "Seen at the slit lamp.", "recall_date": "2024-06-05"}
    assert_success(client.post(f"/v1/visits/{visit_id}/reviews", json=review))
    return {
        "patient_id": PATIENT_ID,
        "image_id": analysed_id,
        "batch_id": batch["id"],
        "visit_id": visit_id,
        "name": "av",
        # These records would make the service send requests. test_deliveries.py covers existing ones.
        "webhook_id": str(uuid4()),
        "delivery_id": str(uuid4()),
    }

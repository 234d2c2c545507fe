"""Time zones and invalid camera clocks."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from pydicom import uid

from retina_screening.services.clinics import set_time_zone
from tests.support.api_calls import assert_success, get_report, make_dicom, make_jpeg, upload_image


def test_utc_offsets_are_converted_to_clinic_time_zone(idle_service, admin_client, clinic_name):
    set_time_zone(idle_service.context.database, clinic_name, "Australia/Sydney")
    images = [
        upload_image(admin_client, make_jpeg(), patient_id="P1", captured_at=text)
        for text in ("2024-03-04T22:30Z", "2024-03-05T09:31+11:00", "2024-03-05T09:32")
    ]
    images.append(
        upload_image(admin_client, make_dicom(PatientID="P1", AcquisitionDateTime="20240304173300-0500"))
    )
    path = f"/v1/images/{upload_image(admin_client, make_jpeg(), patient_id='P1')['id']}"
    images.append(assert_success(admin_client.patch(path, json={"captured_at": "2024-03-04T22:34Z"})))
    assert [image["captured_at"] for image in images] == [f"2024-03-05T09:3{index}:00" for index in range(5)]
    assert [visit["date"] for visit in get_report(admin_client, "P1")["visits"]] == ["2024-03-05"]


@pytest.mark.parametrize("time_zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])  # 25 hours apart
def test_undated_upload_gets_date_of_clinic(idle_service, admin_client, clinic_name, time_zone):
    set_time_zone(idle_service.context.database, clinic_name, time_zone)
    image = upload_image(admin_client, make_jpeg(), patient_id="P1")
    local_time = datetime.fromisoformat(image["received_at"]).astimezone(ZoneInfo(time_zone))
    assert image["captured_at"][:10] == local_time.date().isoformat()


CONVERSION_TAGS = {
    "SOPClassUID": uid.SecondaryCaptureImageStorage,
    "AcquisitionDateTime": "",
    "ContentDate": "20250101",
}


@pytest.mark.parametrize(
    ("make_content", "expected_reason"),
    [
        (lambda: make_jpeg("2000:01:01 00:03:00"), "clock"),
        (lambda: make_dicom(AcquisitionDateTime="19800101000500"), "clock"),
        (lambda: make_dicom(**CONVERSION_TAGS), "conversion"),
    ],
)
def test_upload_holds_image_with_invalid_header_date(admin_client, make_content, expected_reason):
    content = make_content()
    image = upload_image(admin_client, content, patient_id="P1")
    assert image["held_causes"] == ["no_date"] and expected_reason in image["held_reason"]
    image = upload_image(admin_client, content, patient_id="P1", captured_at="2024-03-05")
    assert (image["patient_id"], image["captured_at"][:10]) == ("P1", "2024-03-05")

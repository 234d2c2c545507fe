"""The pages show a key that is limited to one site nothing of another site's patients."""

from tests.support.api_calls import assert_success, make_dicom, post_image
from tests.support.results import DARK_RESULT, MODERATE_RESULT, SEVERE_RESULT, complete_latest_job

LIST_PATHS = ("/", "/grading", "/referrals", "/retakes", "/due", "/due-soon", "/visits")


def test_pages_omit_patients_of_other_sites(site_drivers):
    north_driver, south_driver = site_drivers
    north_driver.upload_images("Northern", "2024-03-01", right=MODERATE_RESULT)
    south_driver.upload_images("Southern-2", "2024-03-01", right=DARK_RESULT)
    [image_id] = south_driver.upload_images("Southern", "2024-03-01", right=None)
    complete_latest_job(south_driver.context, image_id, SEVERE_RESULT, {"preview.jpg": b"preview"})
    held_upload = post_image(south_driver.client, make_dicom(PatientID="Southern-3"), patient_id="Southern-4")
    held_id = assert_success(held_upload)["id"]
    client, visit_id = north_driver.client, south_driver.get_visit("Southern")["id"]

    csv_paths = [f"{path}?format=csv" for path in LIST_PATHS]
    for path in (*LIST_PATHS, *csv_paths, "/?q=ern", "/held", "/upload/cards", "/statistics"):
        text = client.get(path).raise_for_status().text
        assert "Southern" not in text and "Süd" not in text, path
    assert 'To grade <span class="count">1<' in client.get("/").text
    assert (
        client.get("/grading/next").headers["location"]
        == f"/grading/{north_driver.get_visit('Northern')['id']}"
    )

    for path in (
        f"/grading/{visit_id}",
        f"/grading/images/{image_id}/preview.jpg",
        f"/upload/thumbnails/{image_id}",
        f"/v1/visits/{visit_id}/report",
    ):
        assert (south_driver.client.get(path).status_code, client.get(path).status_code) == (200, 404), path
    for response in (
        client.put(f"/grading/{visit_id}/reservation"),
        client.post(f"/grading/{visit_id}/preview", json={"right": {"grade": 0}}),
        client.post(f"/held/{held_id}/check", json={"patient_id": "Northern"}),
    ):
        assert response.status_code == 404, response.url

    held_upload = post_image(client, make_dicom(PatientID="Northern-3"), patient_id="Northern-4")
    assert_success(south_driver.client.put("/v1/patients/Southern", json={"name": "Ada"}))
    check = client.post(f"/held/{assert_success(held_upload)['id']}/check", json={"patient_id": "Southern"})
    assert "Ada" not in check.text

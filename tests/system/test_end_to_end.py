"""End-to-end tests with a real image, real processes and the bundled models."""

import io

import psutil
import pytest
from PIL import Image, ImageOps
from playwright.sync_api import expect

from retina_core.outcome import SAME_EYE_REASON
from tests.support.api_calls import (
    SAMPLE_JPEG,
    assert_problem,
    assert_success,
    get_image,
    get_report,
    list_reported_image_ids,
    make_dicom,
    post_batch,
    post_image,
)
from tests.support.browser import open_browser, sign_in
from tests.support.servers import TIMEOUT_SECONDS, wait_until


@pytest.fixture(scope="module")
def service(start_service):
    with start_service() as service:
        yield service


@pytest.fixture
def client(service, clinic_name):
    return service.create_client(clinic_name)


def upload_and_wait(client, content, **fields):
    return get_image(
        client, assert_success(post_image(client, content, **fields))["id"], wait=TIMEOUT_SECONDS
    )


def test_upload_produces_result_artifacts_and_report(client):
    image = upload_and_wait(client, SAMPLE_JPEG, patient_id="P1", eye="left", microns_per_pixel="9.5")
    result = image["result"]
    assert image["status"] == result["status"] == "analysed"
    assert result["scale"] == {"microns_per_pixel": 9.5, "source": "given"}
    assert len(result["bifurcations"]) > 5 and "lambda" in result["bifurcations"][0]

    report = get_report(client, "P1")
    [visit] = report["visits"]
    assert visit["outcome"] == "retake" and "Right eye: There is no picture." in visit["reasons"]
    assert visit["images"][0]["biomarkers"] == result["biomarkers"]
    units = {entry["name"]: entry["unit"] for entry in assert_success(client.get("/v1/biomarkers"))}
    assert report["units"] == units and units.keys() == result["biomarkers"].keys()

    path = f"/v1/images/{image['id']}"
    artifacts = {
        name: Image.open(io.BytesIO(client.get(f"{path}/{name}").content))
        for name in ("overlay", "preview", "masks/vessels", "masks/av.png")
    }
    assert len({artifact.size for artifact in artifacts.values()}) == 1
    assert artifacts["masks/vessels"].getbbox()
    assert "vessels.png" in assert_problem(client.get(f"{path}/masks/nothing"), 404)

    viewer_path = path.replace("/v1/", "/grading/")
    assert assert_success(client.get(f"{viewer_path}/viewer.json"))["bounds"]["width"] == pytest.approx(
        1, abs=0.1
    )
    assert client.get(f"{viewer_path}/layer_evidence.png").headers["content-type"] == "image/png"

    html = client.get("/v1/patients/P1/report", headers={"Accept": "text/html"}).text
    assert "data:image/jpeg;base64," in html and "Retake needed" in html
    assert f"{result['biomarkers']['bifurcation_theta_median']:.1f}" in html


@pytest.mark.parametrize("database_backend", ["sqlite"], indirect=True)
def test_browser_uploads_image_and_toggles_report_layer(service, clinic_name):
    with open_browser(service.url) as page:
        sign_in(page, service.create_key(clinic_name, "grade"))
        page.get_by_role("link", name="Upload").click()
        page.get_by_label("Patient id").fill("a/b")
        file = {"name": "<i>.jpg", "mimeType": "image/jpeg", "buffer": SAMPLE_JPEG}
        page.set_input_files("#file-input", file)
        card = page.locator("#visit-cards article")
        expect(card).to_contain_text("Right eye: There is no picture.")
        card.get_by_role("link", name="Report").click()
        expect(page.locator("#outcome")).to_contain_text("Right eye: There is no picture.")
        image_stack, junction_layer = page.locator(".image-stack"), page.locator("img.junctions")
        expect(junction_layer).to_be_hidden()
        initial_screenshot = image_stack.screenshot()
        page.get_by_label("Junctions").check()
        expect(junction_layer).to_be_visible()
        assert image_stack.screenshot() != initial_screenshot


def test_eye_correction_reanalyzes_image_and_keeps_previous_result(client):
    original_image = upload_and_wait(client, SAMPLE_JPEG, patient_id="P1", eye="right")
    assert get_report(client, "P1")["visits"][0]["outcome"] == "review"
    path = f"/v1/images/{original_image['id']}"
    assert_success(client.patch(path, json={"eye": "left"}))
    corrected_image = get_image(client, original_image["id"], wait=TIMEOUT_SECONDS)
    assert (corrected_image["result"]["eye"], corrected_image["result"]["eye_disagrees"]) == ("left", False)
    assert [analysis["result"] for analysis in assert_success(client.get(f"{path}/analyses"))] == [
        corrected_image["result"],
        original_image["result"],
    ]


def test_batch_analyzes_each_frame_and_deduplicates_dicom_instance(client):
    left_image = Image.open(io.BytesIO(SAMPLE_JPEG)).reduce(2)
    frames, tags = [left_image, ImageOps.mirror(left_image)], {"PatientID": "P1", "SOPInstanceUID": "1.2.3"}
    contents = {
        "a.dcm": make_dicom(frames, **tags),
        "b.dcm": make_dicom(frames[:1], StationName="Archive", **tags),
    }
    batch = assert_success(post_batch(client, contents))
    wait_until(lambda: assert_success(client.get(f"/v1/batches/{batch['id']}"))["done"], "the batch")
    [visit] = get_report(client, "P1")["visits"]
    assert [image["eye"] for image in visit["images"]] == ["left", "right"]
    assert list_reported_image_ids(client, "P1") == batch["files"][0]["image_ids"]
    assert (visit["outcome"], visit["diabetes"]["images"]) == ("review", 2)
    assert SAME_EYE_REASON in visit["reasons"]  # the second frame is a mirror image of the first


def test_invalid_file_is_rejected_with_reason_and_can_be_reanalyzed(service, client, clinic_name):
    upload_client = service.create_client(clinic_name, "upload")
    for content in (b"", b"not an image", SAMPLE_JPEG[: len(SAMPLE_JPEG) // 2]):
        image = upload_and_wait(upload_client, content, patient_id="P1")
        assert image["status"] == "rejected"
        assert image["advice"] == get_image(client, image["id"])["result"]["reason"]
        assert image["advice"] in " ".join(get_report(client, "P1")["visits"][0]["reasons"])
    assert assert_success(client.post(f"/v1/images/{image['id']}/analyses"))["status"] == "queued"
    assert get_image(client, image["id"], wait=TIMEOUT_SECONDS)["status"] == "rejected"
    assert len(assert_success(client.get(f"/v1/images/{image['id']}/analyses"))) == 2


def test_worker_process_restarts_after_sigkill(service, client):
    upload_and_wait(client, b"before the kill", patient_id="P1")
    for child in psutil.Process((service.worker or service.api).pid).children():
        child.kill()
    assert upload_and_wait(client, b"after the kill", patient_id="P1")["status"] == "rejected"

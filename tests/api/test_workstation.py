"""The grader's work in a browser."""

import io
import re

import pytest
from PIL import Image
from playwright.sync_api import expect

from retina_core.visualization.artifacts import render_artifacts
from retina_core.visualization.viewer import render_viewer_artifacts
from tests.support.api_calls import assert_success, make_jpeg, post_image
from tests.support.browser import open_browser, open_second_session, sign_in
from tests.support.results import MODERATE_RESULT, NORMAL_RESULT, SEVERE_RESULT, complete_latest_job
from tests.support.servers import wait_until
from tests.support.viewer import BACKGROUND_RGB, LESION_RGB, encode_input, make_lesion_state

pytestmark = pytest.mark.parametrize("database_backend", ["sqlite"], indirect=True)


@pytest.fixture
def page(idle_service):
    with open_browser(idle_service.url) as page:
        yield page


@pytest.fixture
def grader_key(idle_service, clinic_name):
    return idle_service.create_key(clinic_name, "grade", "Grader A")


def wait_for_visit(page, patient_id):
    expect(page.get_by_role("heading", level=1)).to_have_text(patient_id)
    expect(page.get_by_role("main")).to_have_attribute("aria-busy", "false")


def wait_for_centre_colour(pane, expected_rgb):
    def has_colour():
        screenshot = Image.open(io.BytesIO(pane.locator(".viewport").screenshot())).convert("RGB")
        centre_rgb = screenshot.getpixel((screenshot.width // 2, screenshot.height // 2))
        return centre_rgb == pytest.approx(expected_rgb, abs=12)

    wait_until(has_colour, f"the colour {expected_rgb}")


def list_grades(driver, patient_id):
    return [
        (review["reviewer"], review["right"]["grade"], review["left"]["grade"], review["note"])
        for review in driver.get_visit(patient_id)["reviews"]
    ]


def test_two_graders_share_queue_by_keyboard(idle_service, clinic_name, clinic_driver, page, grader_key):
    clinic_driver.upload_images("P1", "2024-03-01", right=NORMAL_RESULT, left=SEVERE_RESULT)
    clinic_driver.upload_images("P2", "2024-03-01", right=MODERATE_RESULT, left=NORMAL_RESULT)
    for _ in range(2):
        clinic_driver.upload_images("<b>3", "2024-03-02", right=MODERATE_RESULT, left=NORMAL_RESULT)
    with open_second_session(page, idle_service.url) as other_page:
        sign_in(page, grader_key, "/grading/next")
        wait_for_visit(page, "P1")
        sign_in(other_page, idle_service.create_key(clinic_name, "grade", "Grader B"), "/grading/next")
        wait_for_visit(other_page, "P2")

        page.keyboard.type("1m\n")
        expect(page.locator("#preview")).to_contain_text("Grade the left eye")
        page.keyboard.type("3")
        expect(page.locator("#preview")).to_contain_text(
            re.compile("Refer urgently.*grade 3.*Right eye: Maculopathy")
        )
        assert not clinic_driver.get_visit("P1")["reviews"]
        page.keyboard.press("Enter")
        wait_for_visit(page, "<b>3")
        expect(page.locator("#notice")).to_contain_text("Signed P1: Refer urgently")
        expect(page.locator(".grades :checked")).to_have_count(0)

        other_page.goto(page.url)
        wait_for_visit(other_page, "<b>3")
        expect(other_page.locator("#reservation")).to_have_text("Grader A is grading this visit.")
        other_page.get_by_label("Note").press_sequentially("2 mm")
        other_page.get_by_role("heading", level=1).click()
        other_page.keyboard.type("n0u")
        expect(other_page.locator("#preview")).to_contain_text("Retake needed")

        page.keyboard.type("20\n")  # the second image of each eye is shown before signing
        expect(page.locator("#notice")).to_contain_text("also cover these images")
        expect(page.locator(".view[aria-pressed=true]")).to_have_text(["2 Macula"] * 2)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text("To grade")  # P2 is reserved

        other_page.keyboard.press("Enter")
        expect(other_page.get_by_role("alert")).to_contain_text(
            "Grader A: Reviewed: refer. Right eye: grade 2."
        )
        expect(other_page.locator("#preview")).to_contain_text("needs a note")
        expect(other_page.get_by_label("Note")).to_have_value("2 mm")
        other_page.keyboard.type("n")
        expect(other_page.locator(".view.viewed")).to_have_count(4)
        other_page.keyboard.press("Enter")
        wait_for_visit(other_page, "P2")
        other_page.get_by_role("button", name="Skip").click()
        expect(other_page.get_by_role("heading", level=1)).to_have_text("To grade")
    page.get_by_role("link", name="Start grading").click()
    wait_for_visit(page, "P2")
    assert list_grades(clinic_driver, "P1") == [("Grader A", 1, 3, None)]
    assert list_grades(clinic_driver, "<b>3") == [
        ("Grader A", 2, 0, None),
        ("Grader B", 0, "ungradable", "2 mm"),
    ]


def test_viewer_shows_original_lesions_filters_and_previous_visit(clinic_driver, page, grader_key):
    state = make_lesion_state()
    content = encode_input(state)
    release_artifacts = render_artifacts(state, full_size=False)
    artifacts = release_artifacts | render_viewer_artifacts(state, content)
    previous_content = encode_input(make_lesion_state(), ".png")
    for file_content, date, stored_artifacts in [
        (previous_content, "2023-03-01", release_artifacts),
        (content, "2024-03-01", artifacts),
    ]:
        upload = post_image(
            clinic_driver.client, file_content, patient_id="P1", eye="right", captured_at=date
        )
        image_id = assert_success(upload)["id"]
        complete_latest_job(clinic_driver.context, image_id, state.result, stored_artifacts)
    sign_in(page, grader_key, f"/grading/images/{image_id}")
    wait_for_visit(page, "P1")
    pane, previous_pane = (page.locator(f".{name}[data-eye=right]") for name in ("current", "previous"))
    expect(page.locator(".current[data-eye=left]")).to_contain_text("No image")
    expect(pane.locator(".zoom-status")).to_have_text(re.compile(r"^\d+%$"))
    page.keyboard.type("z")
    expect(pane.locator(".zoom-status")).to_have_text("100%")
    wait_for_centre_colour(pane, BACKGROUND_RGB)

    page.keyboard.type("k")
    expect(pane.locator(".lesion-status")).to_have_text("2 of 2: Haemorrhage")
    wait_for_centre_colour(pane, LESION_RGB)
    page.keyboard.type("r")
    wait_for_centre_colour(pane, [LESION_RGB[1]] * 3)
    page.get_by_label("Brightness").fill("0.5")
    wait_for_centre_colour(pane, [LESION_RGB[1] / 2] * 3)
    page.get_by_role("button", name="Reset").click()
    page.keyboard.type("pk")
    expect(pane.locator(".lesion-status")).to_have_text("1 of 2: Exudate")
    wait_for_centre_colour(previous_pane, LESION_RGB)
    expect(previous_pane.locator(".zoom-status")).to_contain_text("of the preview")
    expect(previous_pane.locator("img.lesions")).to_be_visible()
    previous_pane.get_by_role("button", name="original").click()
    expect(previous_pane.locator(".zoom-status")).to_have_text(re.compile(r"^\d+%$"))

    page.keyboard.type("e")
    expect(page.get_by_text("Where the model sees")).to_be_visible()
    wait_for_centre_colour(pane, (103, 249, 142))  # EVIDENCE_COLOUR over LESION_RGB
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_correction_reports_change_and_keeps_image_and_note(clinic_driver, page, grader_key):
    state = make_lesion_state()
    [image_id] = clinic_driver.upload_images("P1", "2024-03-01", right=None)
    complete_latest_job(clinic_driver.context, image_id, SEVERE_RESULT, {"preview.jpg": encode_input(state)})
    sign_in(page, grader_key, "/grading/next")
    wait_for_visit(page, "P1")
    page.keyboard.type("3")
    page.get_by_label("Note").fill("Unfinished")
    page.locator(".correction").get_by_label("Eye").select_option("left")
    page.get_by_role("button", name="Correct").click()
    for selector in ("#notice", "#events"):
        expect(page.locator(selector)).to_contain_text(
            "Grader A: An image was corrected. Eye: right to left."
        )
    pane = page.locator(".current[data-eye=left]")
    expect(pane).to_contain_text("Being analysed")
    wait_for_centre_colour(pane, BACKGROUND_RGB)
    expect(page.locator(".grades :checked")).to_have_count(0)
    complete_latest_job(clinic_driver.context, image_id, NORMAL_RESULT)
    expect(pane).to_contain_text("grade 0")

    clinic_driver.correct_image(image_id, patient_id="P2")
    page.get_by_label("Patient id").fill("P3")
    page.get_by_role("button", name="Correct").click()
    expect(page.get_by_role("alert")).to_contain_text("a colleague has moved this image")
    wait_for_visit(page, "P2")

    questions = []
    assert_success(
        clinic_driver.client.put("/v1/patients/P%2F4", json={"name": "Zoë", "birth_date": "1960-02-29"})
    )
    page.once("dialog", lambda dialog: (questions.append(dialog.message), dialog.dismiss()))
    page.get_by_label("Patient id").fill("P/4")
    with page.expect_event("dialog"):
        page.get_by_role("button", name="Correct").click()
    wait_for_visit(page, "P2")
    page.once("dialog", lambda dialog: (questions.append(dialog.message), dialog.accept()))
    page.get_by_label("Patient id").fill("P3")
    page.get_by_role("button", name="Correct").click()
    expect(page.locator("#notice")).to_contain_text("The image was moved to patient P3.")
    wait_for_visit(page, "P3")
    assert questions == [
        "Move the image to the patient P/4 · Zoë · born 1960-02-29?",
        "No patient has the id P3. Create that patient?",
    ]
    page.reload()
    expect(page.get_by_label("Note")).to_have_value("Unfinished")


def test_unloaded_image_blocks_signing_and_correction_keeps_other_input(clinic_driver, page, grader_key):
    image_ids = [clinic_driver.upload_images("P1", "2024-03-01", right=None)[0] for _ in range(2)]
    for image_id in image_ids:
        complete_latest_job(clinic_driver.context, image_id, MODERATE_RESULT, {"preview.jpg": make_jpeg()})
    page.route("**/preview.jpg", lambda route: route.abort())  # the first preview is embedded
    sign_in(page, grader_key, "/grading/next")
    wait_for_visit(page, "P1")
    page.keyboard.type("0")
    for _ in range(2):
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("could not be loaded")
        wait_for_visit(page, "P1")
    assert not clinic_driver.get_visit()["reviews"]
    page.unroute("**/preview.jpg")
    page.keyboard.press("Enter")
    expect(page.locator(".view.viewed")).to_have_count(2)

    first_form, second_form = (page.locator(f"#image-{image_id}") for image_id in image_ids)
    second_form.get_by_label("Patient id").fill("P9")
    first_form.get_by_label("Eye").select_option("left")
    first_form.get_by_role("button", name="Correct").click()
    expect(page.locator("#notice")).to_contain_text("The correction was saved.")
    expect(first_form.get_by_label("Eye")).to_have_value("left")
    expect(second_form.get_by_label("Patient id")).to_have_value("P9")

"""The photographer's work on the upload page, and the filing of held images, in a browser."""

import io
import json
import os
from datetime import timedelta
from uuid import UUID

import pytest
from axe_playwright_python.sync_playwright import Axe
from PIL import Image
from playwright.sync_api import expect
from sqlalchemy import update

from retina_screening.db.models import ImageUploader, utc_now
from retina_screening.services.recent_uploads import RECENT_UPLOAD_PERIOD
from tests.support.api_calls import (
    assert_problem,
    assert_success,
    get_image,
    list_images,
    make_dicom,
    make_jpeg,
    make_zip,
    post_image,
    upload_batch,
    upload_image,
)
from tests.support.browser import drop_file, open_browser, sign_in
from tests.support.results import DARK_RESULT, NORMAL_RESULT, SEVERE_RESULT, complete_latest_job

sqlite_only = pytest.mark.parametrize("database_backend", ["sqlite"], indirect=True)


def drop_paths(page, *paths):
    """Drag files or directories from the file system onto the page, as the window system does."""
    session = page.context.new_cdp_session(page)
    box = page.locator("#drop-zone").bounding_box()
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for event_type in ("dragEnter", "dragOver", "drop"):
        event = {"type": event_type, "x": box["x"] + 20, "y": box["y"] + 20, "data": data}
        session.send("Input.dispatchDragEvent", event)


def write_files(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def assert_accessible(page):
    """Assert that the page fits a phone, and that axe-core finds no serious violation."""
    violations = Axe().run(page).response["violations"]
    assert [violation for violation in violations if violation["impact"] in ("serious", "critical")] == []
    page.set_viewport_size({"width": 390, "height": 860})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.set_viewport_size({"width": 1280, "height": 860})


def post_preview(client, contents, sibling_names=(), file_list=None):
    parts = [*(("files", item) for item in contents.items()), ("manifest", ("m", json.dumps(sibling_names)))]
    return client.post(
        "/upload/preview", files=[*parts, *([("list", ("l", file_list))] if file_list else [])]
    )


@sqlite_only
def test_photographer_sees_whether_each_patient_may_leave(idle_service, admin_client, clinic_name):
    def upload_eye(eye, result):
        page.get_by_label("Eye").select_option(eye)
        with page.expect_response("**/upload/files") as response:
            drop_file(page, "a.jpg", make_jpeg())
        expect(cards.first).to_contain_text("should wait")
        [image_id] = response.value.json()["files"][0]["image_ids"]
        complete_latest_job(idle_service.context, image_id, result, {"preview.jpg": make_jpeg()})

    idle_service.create_key(clinic_name, "upload", sites=["North", "South"])
    with open_browser(idle_service.url) as page:
        sign_in(page, idle_service.create_key(clinic_name, "upload"), "/upload")
        cards = page.locator("#visit-cards article")
        page.get_by_label("Site").select_option("South")
        for label, value in {"Patient id": "<b>1", "Name (optional)": "Zoë Müller", "Order id": "A7"}.items():
            page.get_by_label(label).fill(value)
        upload_eye("right", SEVERE_RESULT)
        expect(cards).to_contain_text(["Left eye: There is no picture."])
        assert page.evaluate("[...new FormData(document.forms.upload).values()].join('')") == "South"
        cards.get_by_role("button", name="Add a photograph").click()
        upload_eye("left", NORMAL_RESULT)
        expect(cards).to_contain_text(["Complete: the patient may leave"])
        expect(cards.get_by_role("heading")).to_contain_text("<b>1 Zoë Müller")

        page.get_by_label("Patient id").fill("P2")
        upload_eye("right", DARK_RESULT)
        page.reload()
        expect(cards).to_contain_text(["Right eye: Too dark.", "Complete"])
        expect(page.get_by_label("Site")).to_have_value("South")
        expect(cards.last.locator("img").last).to_have_js_property("naturalWidth", 400)
        assert "efer" not in cards.last.inner_html()

        # A mistyped id and an invalid date are reported before anything is stored.
        page.get_by_label("Patient id").fill("<b>1")
        page.get_by_label("Name (optional)").fill("Ann Lee")
        page.get_by_label("Taken on").fill("2999-01-01")
        drop_file(page, "b.jpg", make_jpeg())
        expect(page.locator("label", has_text="Taken on").get_by_role("alert")).to_contain_text("future")
        expect(page.get_by_text("captured_at")).to_have_count(0)
        page.get_by_label("Taken on").fill("")
        expect(page.locator("#preview tbody")).to_contain_text("Will be held")
        assert_accessible(page)
        assert len(list_images(admin_client)) == 3
        page.get_by_role("button", name="File 1 image").click()
        expect(cards.first).to_contain_text("Held: it counts for no visit")
    images = list_images(admin_client, held=False)
    assert [(image["patient_id"], image["order_id"], image["site"]) for image in images] == [
        ("P2", None, "South"),
        ("<b>1", None, "South"),
        ("<b>1", "A7", "South"),
    ]


@sqlite_only
def test_directory_is_previewed_and_does_not_delay_walk_in(idle_service, admin_client, clinic_name, tmp_path):
    rows = "".join(f"{number}.jpg;{number + 1};B{number};R;\n" for number in range(10))
    write_files(tmp_path, {f"export/day/{number}.jpg": make_jpeg() for number in range(9)})
    write_files(
        tmp_path,
        {
            # The TIFF header is beyond the bytes that the preview sends first.
            "export/late.tif": make_tiff_with_trailing_header(),
            "export/scan.dcm": make_dicom(PatientID="D1", AccessionNumber="A9"),
            "export/Thumbs.db": b"",
            "export/list.csv": f"file;ID;Hospital No;eye;date\nlate.tif;99;T1;L;2024-03-05\n{rows}".encode(),
        },
    )
    with open_browser(idle_service.url) as page:
        sign_in(page, idle_service.create_key(clinic_name, "upload"), "/upload")
        drop_paths(page, tmp_path / "export")
        expect(page.get_by_role("alert")).to_contain_text('Choose the column in "Id column".')
        page.get_by_label("Id column").fill("Hospital No")
        expect(page.locator("#preview-summary")).to_contain_text("11 images for 11 patients, 1 skipped.")
        expect(page.locator("#preview-warnings p")).to_contain_text(["9 files without a date", "9.jpg"])
        expect(page.get_by_role("row", name="scan.dcm")).to_contain_text(
            "D1Order A9Eye to be detected5 Mar 2024"
        )
        assert not list_images(admin_client)

        blocked_routes = []
        page.route("**/upload/files", lambda route: blocked_routes.append(route), times=1)
        page.get_by_role("button", name="File 11 images").click()
        drop_file(page, "walk-in.dcm", make_dicom(PatientID="W1"))
        expect(page.locator("#visit-cards article")).to_contain_text(["W1"])
        blocked_routes[0].abort()
        page.get_by_role("button", name="Send again").click()
        expect(page.locator("#transfers")).to_contain_text("11 images: 11 filed, 1 skipped.")
        expect(page.locator("#batch-cards article")).to_have_count(11)
        expect(page.locator("#visit-cards article")).to_have_count(1)

        # A corrected list is dropped first, and then one of its files.
        write_files(tmp_path, {"fixed.csv": b"file,patient_id,date\nlate.tif,T1,2024-03-06\n"})
        drop_paths(page, tmp_path / "fixed.csv")
        expect(page.locator("#preview-summary")).to_contain_text("Now drop")
        page.locator("#file-input").set_input_files(tmp_path / "export/late.tif")
        page.get_by_role("button", name="File 1 image").click()
        expect(page.get_by_role("listitem")).to_have_text(
            "late.tif: This file is already stored with date 2024-03-05, not 2024-03-06."
        )
        page.get_by_role("button", name="Replace the stored values").click()
        expect(page.locator("#visit-cards article").first).to_contain_text("Visit of 6 Mar 2024")
    patient_ids = {image["file_name"]: image["patient_id"] for image in list_images(admin_client)}
    expected = {f"day/{number}.jpg": f"B{number}" for number in range(9)}
    assert patient_ids == expected | {"late.tif": "T1", "scan.dcm": "D1", "walk-in.dcm": "W1"}


def make_tiff_with_trailing_header():
    buffer = io.BytesIO()
    Image.frombytes("L", (500, 500), os.urandom(500 * 500)).save(buffer, "TIFF", compression="tiff_lzw")
    return buffer.getvalue()


@sqlite_only
def test_stale_held_page_cannot_move_or_erase_filed_image(idle_service, admin_client, clinic_name):
    assert_success(admin_client.put("/v1/patients/P1", json={"name": "Ann Lee"}))
    contents = {name: make_jpeg("2024:03:05 10:00:00") for name in ("a.jpg", "b.jpg", "c.jpg")}
    files = upload_batch(admin_client, contents | {"d.dcm": make_dicom(PatientID="P1", PatientName="Roe^Jo")})

    def file_image(page, name, patient_id):
        card = page.locator("article", has_text=name)
        card.get_by_label("Patient id").fill(patient_id)
        card.get_by_role("button", name="File it", exact=True).click()
        return card

    with open_browser(idle_service.url) as page:
        stale_page = page.context.browser.new_page(base_url=idle_service.url)
        stale_page.on("dialog", lambda dialog: dialog.accept())
        sign_in(page, idle_service.create_key(clinic_name, "grade", "Grader 1"), "/held")
        sign_in(stale_page, idle_service.create_key(clinic_name), "/held")
        unfinished_field = page.locator("article", has_text="c.jpg").get_by_label("Patient id")
        unfinished_field.fill("half typed")

        expect(file_image(page, "a.jpg", "P11").get_by_role("alert")).to_contain_text(
            "No patient has the id P11"
        )
        assert_problem(admin_client.get("/v1/patients/P11"), 404)
        expect(file_image(page, "a.jpg", "P1").get_by_role("status")).to_contain_text(
            "Filed under P1 · Ann Lee"
        )
        expect(file_image(page, "d.dcm", "P1").get_by_role("alert")).to_contain_text(
            "name is not this patient's"
        )
        assert_accessible(page)

        # The colleague files the image between the check and the confirmation.
        stale_card = file_image(stale_page, "b.jpg", "P3")
        expect(stale_card.get_by_role("alert")).to_be_visible()
        card = file_image(page, "b.jpg", "P2")
        card.get_by_role("button", name="Create the patient").click()
        expect(card.get_by_role("status")).to_contain_text("Filed under the new patient P2")
        expect(unfinished_field).to_have_value("half typed")
        stale_card.get_by_role("button", name="Create the patient").click()
        expect(stale_card.get_by_role("status")).to_contain_text("filed under patient P2 by Grader 1")

        for name, message in (("a.jpg", "filed under patient P1"), ("c.jpg", "Erased.")):
            stale_card = stale_page.locator("article", has_text=name)
            stale_card.get_by_role("button", name="Erase").click()
            expect(stale_card.get_by_role("status")).to_contain_text(message)
        expect(file_image(page, "c.jpg", "P1").get_by_role("status")).to_contain_text("has been erased")
    images = [get_image(admin_client, files[name]["image_ids"][0]) for name in ("a.jpg", "b.jpg", "d.dcm")]
    assert [image["patient_id"] for image in images] == ["P1", "P2", None]


def test_preview_detects_line_that_matches_file_of_other_chunk(admin_client):
    contents = {
        "a/left.jpg": make_jpeg(),
        "x.zip": make_zip({"s.dcm": make_dicom(PatientID="P2"), "t.jpg": b"?"}),
    }
    response = post_preview(admin_client, contents, ["b/left.jpg"], b"file,patient_id\nleft.jpg,P1\n")
    files = assert_success(response)["files"]
    assert [file["verdict"] for file in files] == ["held", "accepted", "refused"]
    assert "matches 2 files" in files[0]["reason"]
    assert not list_images(admin_client) and not assert_success(admin_client.get("/v1/patients"))["items"]


def test_upload_key_sees_only_its_recent_uploads(idle_service, admin_client, clinic_name):
    camera, other_camera = (idle_service.create_client(clinic_name, "upload") for _ in range(2))
    assert_success(admin_client.put("/v1/patients/PAT1", json={"name": "Ann Lee"}))
    image_id = upload_image(camera, make_jpeg(), patient_id="PAT1")["id"]
    complete_latest_job(idle_service.context, image_id, NORMAL_RESULT, {"preview.jpg": b"preview"})
    thumbnail_path = f"/upload/thumbnails/{image_id}"
    cards = camera.get("/upload/cards").text
    assert "PAT1" in cards and "Ann Lee" not in cards and camera.get(thumbnail_path).content == b"preview"
    assert "PAT1" not in other_camera.get("/upload/cards").text
    assert_problem(other_camera.get(thumbnail_path), 404)

    assert_success(admin_client.patch(f"/v1/images/{image_id}", json={"patient_id": "PAT2"}))
    cards = camera.get("/upload/cards").text
    assert "Filed by a grader" in cards and "PAT" not in cards
    with idle_service.context.database.write_transaction() as session:
        expired_at = utc_now() - RECENT_UPLOAD_PERIOD - timedelta(seconds=1)
        session.execute(
            update(ImageUploader).filter_by(image_id=UUID(image_id)).values(uploaded_at=expired_at)
        )
    assert "<article" not in camera.get("/upload/cards").text
    assert_problem(camera.get(thumbnail_path), 404)


def test_site_limited_grader_cannot_change_patient_of_other_site(idle_service, admin_client, clinic_name):
    north, south = (
        idle_service.create_client(clinic_name, "grade", sites=[name]) for name in ("North", "South")
    )
    content = make_jpeg()
    image = upload_image(north, content, patient_id="N1", eye="left")
    assert image["site"] == "North"
    assert "'South'" in assert_problem(post_image(south, make_jpeg(), patient_id="S1", site="North"), 422)
    assert_problem(post_image(south, content, patient_id="N1", eye="right", correction=True), 409)

    held_copy = upload_image(south, content, patient_id="S1")
    response = south.patch(f"/v1/images/{held_copy['id']}", json={"patient_id": "S1", "move_copies": True})
    assert "N1" not in assert_problem(response, 409)
    other_image = upload_image(south, make_jpeg(), patient_id="S2")
    assert_problem(south.patch(f"/v1/images/{other_image['id']}", json={"patient_id": "N1"}), 409)
    assert get_image(north, image["id"]) == image

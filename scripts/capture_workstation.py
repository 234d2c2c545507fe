"""Capture docs/workstation.png from the sample: `python -m scripts.capture_workstation`."""

import io
import re
import tempfile
from pathlib import Path

from PIL import Image, ImageOps
from playwright.sync_api import expect

from tests.support.api_calls import SAMPLE_JPEG, assert_success, get_image, get_report, post_image
from tests.support.browser import open_browser, sign_in
from tests.support.servers import TIMEOUT_SECONDS
from tests.support.service import Service

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "docs"


def mirror_jpeg(content):
    buffer = io.BytesIO()
    ImageOps.mirror(Image.open(io.BytesIO(content))).save(buffer, "JPEG", quality=95)
    return buffer.getvalue()


def upload_and_analyze(client, content, eye):
    upload = assert_success(post_image(client, content, patient_id="demo", eye=eye))
    get_image(client, upload["id"], wait=TIMEOUT_SECONDS)


def capture_workstation(page):
    page.set_viewport_size({"width": 1280, "height": 860})
    expect(page.locator(".zoom-status")).to_have_text([re.compile(r"^\d+%$")] * 2)
    page.get_by_label("Vessels").check()
    page.get_by_label("Disc and fovea").check()
    page.keyboard.type("00")
    expect(page.locator("#preview")).to_contain_class("no_referral")
    page.wait_for_load_state("networkidle")
    page.screenshot(path=OUTPUT_DIRECTORY / "workstation.png")


def main():
    with tempfile.TemporaryDirectory() as directory, Service(Path(directory)) as service:
        key = service.create_key("Demonstration", "grade")
        client = service.create_client(key=key)
        upload_and_analyze(client, SAMPLE_JPEG, "left")
        # The sample is a left eye, so its mirror image stands in for the right one.
        upload_and_analyze(client, mirror_jpeg(SAMPLE_JPEG), "right")
        with open_browser(service.url) as page:
            sign_in(page, key, f"/grading/{get_report(client, 'demo')['visits'][0]['id']}")
            capture_workstation(page)


if __name__ == "__main__":
    main()

"""The work of the coordinator and of the programme's lead, in a browser."""

import pytest
from playwright.sync_api import expect

from tests.api.test_lists import read_csv_rows
from tests.support.api_calls import assert_success, make_dicom, upload_image
from tests.support.browser import open_browser, sign_in
from tests.support.results import (
    DARK_RESULT,
    MODERATE_RESULT,
    NORMAL_RESULT,
    SEVERE_RESULT,
    complete_latest_job,
)

pytestmark = pytest.mark.parametrize("database_backend", ["sqlite"], indirect=True)

# The text of each cell by header. A date is read from its `time` element, in the form that the CSV file has.
READ_TABLE_SCRIPT = """(table) => [...table.tBodies[0].rows].map((row) => Object.fromEntries(
    [...row.cells].map((cell, index) => [
        table.tHead.rows[0].cells[index].textContent,
        cell.querySelector("time")?.dateTime
            ?? (cell.querySelector(".badge")?.lastChild ?? cell).textContent.trim(),
    ])
))"""


def test_coordinator_finds_exports_and_closes_referrals(idle_service, clinic_name, site_drivers):
    north, south = site_drivers
    north.upload_images("N1", "2024-03-01", right=MODERATE_RESULT, left=NORMAL_RESULT)
    north.upload_images("N2", "2024-03-01", right=DARK_RESULT)
    south.upload_images("S1", "2024-03-02", right=MODERATE_RESULT, left=SEVERE_RESULT)
    south.upload_images("S2", "2024-03-01", right=MODERATE_RESULT, left=NORMAL_RESULT)
    assert_success(south.client.put("/v1/patients/S1", json={"name": "Müller, Zoë"}))
    with open_browser(idle_service.url) as page:
        sign_in(page, idle_service.create_key(clinic_name, "coordinate"))
        tabs, patient_links = page.get_by_role("navigation", name="Lists"), page.locator("tbody a.id")
        expect(tabs).to_contain_text("To grade 3 Open referrals 3 Retakes 1 Due 1 Due soon 0")
        tabs.get_by_role("link", name="Open referrals").click()
        page.get_by_label("Site").select_option("Süd")
        page.get_by_label("Visits from").fill("2024-03-01")
        page.get_by_label("Visits to").fill("2023-03-31")
        page.get_by_role("button", name="Filter").click()
        expect(page.get_by_label("Visits to")).to_have_accessible_description(
            "Enter a date on or after the start date."
        )
        expect(page.get_by_label("Site")).to_have_value("Süd")
        page.get_by_label("Visits to").fill("2024-03-31")
        page.get_by_role("button", name="Filter").click()
        expect(patient_links).to_have_text(["S1", "S2"])

        with page.expect_download() as download:
            page.get_by_role("link", name="This list as CSV").click()
        rows = read_csv_rows(download.value.path().read_bytes())
        assert rows == page.get_by_role("table").evaluate(READ_TABLE_SCRIPT)
        assert (rows[0]["Name"], rows[0]["Due by"]) == ("Müller, Zoë", "2024-03-16")
        assert rows[0]["Reasons"].startswith("Left eye: Referable diabetic retinopathy, grade 3")

        page.get_by_label("Patient id or name").fill("zoe MULL")
        page.keyboard.press("Enter")
        expect(patient_links).to_have_text(["S1"])
        patient_links.click()
        page.get_by_label("Reason for closing").select_option("attended")
        page.get_by_role("button", name="Close referral").click()
        expect(page.locator("#outcome")).to_contain_text("(closed)")
        assert_success(south.post_closure(south.get_visit("S2"), reason="declined"))  # a colleague's work
        page.get_by_role("link", name="Worklist").click()
        tabs.get_by_role("link", name="Open referrals 1").click()
        expect(patient_links).to_have_text(["N1"])


def test_lead_compares_sites_and_cameras(idle_service, clinic_name, site_drivers):
    north, south = site_drivers
    for patient_id, result in (("N1", MODERATE_RESULT), ("N2", NORMAL_RESULT)):
        north.upload_images(patient_id, "2024-03-01", right=result, left=NORMAL_RESULT)
        assert_success(north.post_review(north.get_visit(patient_id), right={"grade": 2}))
    content = make_dicom(PatientID="S1", Manufacturer="Acme", ManufacturerModelName="<b>7")
    image = upload_image(south.client, content, eye="left", captured_at="2024-04-01")
    complete_latest_job(idle_service.context, image["id"], DARK_RESULT)
    with open_browser(idle_service.url) as page:
        sign_in(page, idle_service.create_key(clinic_name, "read"))
        page.get_by_role("link", name="Statistics").click()
        expect(page.locator(".totals")).to_contain_text("Visits3")
        north_row = page.locator("#by-site").get_by_role("row", name="North")
        expect(north_row.locator("[data-label=Sensitivity]")).to_have_text("50.0% (1 of 2) 9.4% to 90.5%")
        camera_row = page.locator("#by-camera").get_by_role("row", name="Acme <b>7")
        expect(camera_row.locator("[data-label=Ungradable]")).to_contain_text("100.0% (1 of 1)")
        months = page.locator("#by-month td.id")
        expect(months).to_have_text(["2024-03", "2024-04"])
        page.get_by_label("Site").select_option("Süd")
        page.get_by_role("button", name="Filter").click()
        expect(months).to_have_text(["2024-04"])

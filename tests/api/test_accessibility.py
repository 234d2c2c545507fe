"""Every page passes axe-core, fits a phone, and starts with a skip link."""

import re
from urllib.parse import urlsplit

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.api_calls import assert_success, make_dicom, post_image
from tests.support.browser import open_browser, sign_in
from tests.support.results import DARK_RESULT, MODERATE_RESULT, NORMAL_RESULT, SEVERE_RESULT

DESKTOP_VIEWPORT, PHONE_VIEWPORT = {"width": 1280, "height": 860}, {"width": 390, "height": 800}
LONG_PATIENT_ID = "W" * 64
# No link leads to these states: an invalid filter, and an error page.
UNLINKED_PATH_STATUSES = {"/visits?from=x": 422, "/v1/patients/unknown/report": 404}
EXPECTED_ROUTES = {
    *("/", "/grading", "/referrals", "/retakes", "/due", "/due-soon", "/visits", "/statistics"),
    *("/upload", "/held", "/admin", "/grading/{id}", "/v1/patients/{id}/report"),
}
# Links to the API lead to files, except the one to a report.
PAGE_URL_PATTERN = re.compile(r"/(?!v1/|grading/(next|images))[^?]*|/v1/patients/[^/]+/report(\?visit=.*)?")


def populate_clinic(driver):
    driver.upload_images(LONG_PATIENT_ID, "2023-03-01", right=NORMAL_RESULT, left=NORMAL_RESULT)
    driver.upload_images(LONG_PATIENT_ID, "2024-03-01", right=SEVERE_RESULT, left=DARK_RESULT)
    driver.upload_images("P2", "2024-03-01", right=MODERATE_RESULT, left=NORMAL_RESULT)
    driver.upload_images("P3", "2024-03-01", right=DARK_RESULT)
    assert_success(driver.post_review(driver.get_visit("P2"), right={"grade": 2}, note="Exudates."))
    assert_success(driver.client.put("/v1/patients/P3", json={"name": "M" * 100}))
    assert_success(post_image(driver.client, make_dicom(PatientID="P4"), patient_id=LONG_PATIENT_ID))


def get_route(url):
    return re.sub(r"(?<=/patients/)[^/]+|[0-9a-f-]{36}", "{id}", urlsplit(url).path)


def list_violations(page):
    """Return the defects of the open page, with every `details` element expanded."""
    page.evaluate("document.querySelectorAll('details').forEach((details) => (details.open = true))")
    page.set_viewport_size(DESKTOP_VIEWPORT)
    results = [Axe().run(page).response]
    page.set_viewport_size(PHONE_VIEWPORT)
    results.append(page.evaluate("axe.run({runOnly: ['scrollable-region-focusable']})"))
    violations = [
        f"{violation['id']} at {node['target']}"
        for result in results
        for violation in result["violations"]
        for node in violation["nodes"]
    ]
    if (width := page.evaluate("document.documentElement.scrollWidth")) != PHONE_VIEWPORT["width"]:
        violations.append(f"scrollWidth is {width}")
    return violations


@pytest.mark.parametrize("database_backend", ["sqlite"], indirect=True)
def test_every_page_is_accessible(idle_service, clinic_name, clinic_driver):
    populate_clinic(clinic_driver)
    with open_browser(idle_service.url) as page:
        page.goto("/sign-in")
        violations = {"/sign-in": list_violations(page)}
        sign_in(page, idle_service.create_key(clinic_name))
        urls, routes = ["/", "/v1/patients/P2/report", *UNLINKED_PATH_STATUSES], {"/"}
        for url in urls:  # grows by the first link to each route
            assert page.goto(url).status == UNLINKED_PATH_STATUSES.get(url, 200), url
            violations[url] = list_violations(page)
            for link in page.eval_on_selector_all("a[href]", "all => all.map((a) => a.getAttribute('href'))"):
                if PAGE_URL_PATTERN.fullmatch(link) and get_route(link) not in routes:
                    routes.add(get_route(link))
                    urls.append(link)

        page.goto("/")
        page.keyboard.press("Tab")
        expect(page.get_by_role("link", name="Skip to the content")).to_be_in_viewport()
        page.keyboard.press("Enter")
        expect(page.get_by_role("main")).to_be_focused()
    lines = [f"{url}: {message}" for url, messages in violations.items() for message in messages]
    assert not lines, "\n".join(lines)
    assert routes >= EXPECTED_ROUTES

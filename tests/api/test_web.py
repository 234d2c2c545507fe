"""Browser sessions, page permissions and forms."""

import re
from uuid import UUID

import pytest
from playwright.sync_api import expect
from sqlalchemy import select, update

from retina_screening.db.models import ApiKey, BrowserSession, utc_now
from retina_screening.services.api_keys import revoke_key
from tests.support.api_calls import (
    assert_problem,
    assert_success,
    build_patient_path,
    get_report,
    list_images,
    make_jpeg,
)
from tests.support.browser import drop_file, open_browser, sign_in
from tests.support.results import ClinicDriver, make_gradable_result

PAGE_PATHS = ("/", "/grading", "/held", "/statistics", "/upload")


def post_login(anonymous_client, key, **fields):
    token = re.search(r'name="form_token" value="(\w+)"', anonymous_client.get("/sign-in").text)[1]
    return anonymous_client.post("/sign-in", data={"key": key, "form_token": token, **fields})


def get_csrf_header(anonymous_client):
    return {
        "X-CSRF-Token": re.search(r'name="csrf-token" content="(\w+)"', anonymous_client.get("/").text)[1]
    }


def test_session_ends_with_replaced_secret_that_opened_it(idle_service, anonymous_client, admin_client):
    key = assert_success(admin_client.post("/v1/keys", json={"role": "read", "holder": "Reader"}))
    assert_success(admin_client.post(f"/v1/keys/{key['id']}/rotation", json={"overlap_hours": 1}))
    assert post_login(anonymous_client, key["secret"]).status_code == 303
    with idle_service.context.database.read_session() as session:
        expires_at = session.scalar(select(BrowserSession.expires_at).filter_by(key_id=UUID(key["id"])))
        assert expires_at == session.get(ApiKey, UUID(key["id"])).previous_secret_expires_at


def test_login_requires_form_token_and_key_and_redirects_locally(idle_service, anonymous_client, clinic_name):
    key = idle_service.create_key(clinic_name)
    assert anonymous_client.post("/sign-in", data={"key": key}).status_code == 403
    assert "not known" in post_login(anonymous_client, "rk_wrong").text
    assert all(anonymous_client.get(path).headers["location"].startswith("/sign-in?") for path in PAGE_PATHS)
    login_page = anonymous_client.get("/v1/patients/a%2Fb/report", headers={"Accept": "text/html"})
    assert (
        login_page.status_code == 401
        and 'name="next_url" value="/v1/patients/a%2Fb/report"' in login_page.text
    )

    for next_url, expected in {"/held?limit=5": "/held?limit=5", "//x.test": "/", "/\\x.test": "/"}.items():
        response = post_login(anonymous_client, key, next_url=next_url)
        assert response.headers["location"] == expected
    assert "HttpOnly" in response.headers["set-cookie"] and key not in response.headers["set-cookie"]
    for path in PAGE_PATHS:
        assert (
            "default-src 'none'"
            in anonymous_client.get(path).raise_for_status().headers["Content-Security-Policy"]
        )


def test_session_cookie_requires_csrf_token_for_writes(idle_service, anonymous_client, clinic_name):
    post_login(anonymous_client, idle_service.create_key(clinic_name))
    for headers in ({}, {"X-CSRF-Token": "0" * 64}):
        assert_problem(anonymous_client.put("/v1/patients/P1", json={}, headers=headers), 403)
    assert_success(
        anonymous_client.put("/v1/patients/P1", json={}, headers=get_csrf_header(anonymous_client))
    )


@pytest.mark.parametrize("invalidation", ["revoked", "signed out", "expired"])
def test_session_is_invalidated_immediately(idle_service, anonymous_client, clinic_name, invalidation):
    key = idle_service.create_key(clinic_name)
    post_login(anonymous_client, key)
    cookies, headers = dict(anonymous_client.cookies), get_csrf_header(anonymous_client)
    if invalidation == "signed out":
        anonymous_client.post("/sign-out", headers=headers)
    elif invalidation == "revoked":
        revoke_key(idle_service.context.database, key)
    else:
        with idle_service.context.database.write_transaction() as session:
            session.execute(update(BrowserSession).values(expires_at=utc_now()))
    anonymous_client.cookies = cookies
    assert anonymous_client.get("/").status_code == 303
    assert_problem(anonymous_client.get("/v1/patients"), 401)


def test_pages_enforce_key_role(idle_service, anonymous_client, clinic_name, clinic_driver):
    clinic_driver.upload_images("P1", "2024-03-01", left=make_gradable_result())
    anonymous_client.headers["Accept"] = "text/html"
    assert (
        post_login(anonymous_client, idle_service.create_key(clinic_name, "upload")).headers["location"]
        == "/upload"
    )
    assert [anonymous_client.get(path).status_code for path in (*PAGE_PATHS, "/v1/patients/P1/report")] == [
        403,
        403,
        403,
        403,
        200,
        403,
    ]
    post_login(anonymous_client, idle_service.create_key(clinic_name, "read"))
    assert [anonymous_client.get(path).status_code for path in PAGE_PATHS] == [200, 200, 200, 200, 403]
    report_page = anonymous_client.get("/v1/patients/P1/report").raise_for_status().text
    assert "Add review" not in report_page and "Grade 0, none found" in report_page
    pdf_urls = re.findall(r'href="([^"]+)">PDF', report_page)
    assert [anonymous_client.get(url, headers={"Accept": "*/*"}).content[:5] for url in pdf_urls] == [
        b"%PDF-"
    ] * 2


@pytest.mark.parametrize("database_backend", ["sqlite"], indirect=True)
def test_grader_workflow_in_browser_escapes_user_text(idle_service, admin_client, clinic_name, clinic_driver):
    patient_id = "=1+1 <b>a/b?#'\""
    clinic_driver.upload_images(patient_id, "2024-03-01", left=make_gradable_result(grade=3))
    with open_browser(idle_service.url) as page:
        sign_in(page, idle_service.create_key(clinic_name, "grade"), "/upload")
        drop_file(page, "a.jpg", make_jpeg())
        page.get_by_role("button", name="File 1 image").click()
        page.get_by_role("link", name="File this image").click()
        page.wait_for_url("**/held#*")
        page.get_by_label("Patient id").fill(patient_id)
        page.get_by_label("Taken on").fill("2023-03-01")
        page.get_by_role("button", name="File it").click()
        expect(page.get_by_role("status")).to_contain_text(f"Filed under {patient_id}")

        page.get_by_role("link", name="Worklist").click()
        page.get_by_label("Patient id").fill(patient_id)
        page.get_by_role("button", name="Filter").click()
        expect(page.get_by_role("link", name="Clear")).to_be_visible()
        page.get_by_role("link", name=patient_id).click()
        expect(page.locator("#outcome")).to_contain_text("Refer urgently")

        page.get_by_text("Edit the patient's record").click()
        page.get_by_label("Conditions").fill("<b>; a/b")
        page.get_by_role("button", name="Save record").click()
        expect(page.locator("header")).to_contain_text("<b>, a/b")

        page.locator("#review").get_by_label("Note").fill("<script>x</script>")
        page.get_by_label("Recall on").fill("2020-01-01")
        page.get_by_role("button", name="Add review").click()
        expect(page.get_by_role("alert")).to_contain_text("must come after the visit")
        page.get_by_label("Recall on").fill("")
        page.get_by_role("button", name="Add review").click()
        expect(page.locator("#reviews")).to_contain_text("<script>x</script>")
        page.get_by_label("Reason for closing").select_option("attended")
        page.get_by_role("button", name="Close referral").click()
        expect(page.locator("#outcome")).to_contain_text("(closed)")

        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("API key")).to_be_visible()
    assert [visit["closed"] for visit in get_report(admin_client, patient_id)["visits"]] == [True, False]
    assert assert_success(admin_client.get(build_patient_path(patient_id)))["conditions"] == [
        "<b>",
        "a/b",
    ] and not list_images(admin_client, held=True)


@pytest.mark.parametrize("database_backend", ["sqlite"], indirect=True)
def test_review_form_shows_conflict_and_saves_grades(idle_service, clinic_name, clinic_driver):
    clinic_driver.upload_images(
        "P1", "2024-03-01", left=make_gradable_result(grade=2), right=make_gradable_result()
    )
    first_grader = ClinicDriver.create_user(idle_service, clinic_name, "grade", "Grader 1")
    with open_browser(idle_service.url) as page:
        sign_in(page, idle_service.create_key(clinic_name, "grade"), "/grading")
        page.get_by_role("link", name="P1").click()
        page.get_by_role("link", name="Report").click()
        expect(page.locator("#outcome")).to_contain_text("Refer to an eye specialist")
        page.locator("#review").get_by_label("Note").fill("Drusen.")
        assert_success(
            first_grader.post_review(first_grader.get_visit(), left={"grade": 4}, note="New vessels.")
        )
        page.get_by_role("button", name="Add review").click()
        expect(page.get_by_role("alert")).to_contain_text(
            "Grader 1: Reviewed: refer, urgent. Left eye: grade 4."
        )
        page.get_by_role("button", name="Show the current visit").click()
        expect(page.locator("#outcome")).to_contain_text("Refer urgently")
        expect(page.locator("#review").get_by_label("Note")).to_have_value("Drusen.")

        right_eye = page.get_by_role("group", name="Right eye")
        right_eye.get_by_label("Retinopathy").select_option("1")
        right_eye.get_by_label("Maculopathy").check()
        page.get_by_role("button", name="Add review").click()
        expect(page.locator("#outcome")).to_contain_text("Right eye: Maculopathy")
        expect(page.locator("#review").get_by_label("Note")).to_have_value("")
        page.get_by_text("History", exact=True).click()
        expect(page.locator("#events")).to_contain_text("Right eye: grade 1, maculopathy.")

        page.get_by_text("Change the recall").click()
        page.get_by_label("Screening status").select_option("hospital_care")
        page.get_by_role("button", name="Save recall").click()
        expect(page.locator("header")).to_contain_text("Under hospital care")

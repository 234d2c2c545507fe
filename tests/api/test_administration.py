from datetime import timedelta
from uuid import UUID

from playwright.sync_api import expect
from sqlalchemy import update

from retina_core.result import OperatingPoint, Retinopathy, Versions
from retina_screening.db.models import ApiKey, utc_now
from tests.support.api_calls import (
    assert_problem,
    assert_success,
    get_image,
    make_jpeg,
    post_image,
    upload_image,
)
from tests.support.browser import open_browser, sign_in
from tests.support.results import ClinicDriver, make_gradable_result

MODEL_THRESHOLDS = {"review": 0.1, "refer": 0.5, "urgent": 0.3}


def make_scored_result(score, model_version="a", **thresholds):
    point = OperatingPoint(**MODEL_THRESHOLDS | thresholds)
    finding = Retinopathy(score=score, referable=False, grade=0, severe_score=0, operating_point=point)
    return make_gradable_result(
        retinopathy=finding, versions=Versions(pipeline="2", models={"verdicts": model_version})
    )


def add_scored_visit(driver, patient_id, score, model_version="a", **thresholds):
    result = make_scored_result(score, model_version, **thresholds)
    return driver.upload_images(patient_id, "2024-03-05", left=result, right=result)


def create_key(admin_client, **fields):
    return assert_success(admin_client.post("/v1/keys", json={"role": "upload", "holder": "Camera"} | fields))


def list_audit_actions(client, **filters):
    return [entry["action"] for entry in assert_success(client.get("/v1/audit", params=filters))["items"]]


def test_site_rename_applies_to_stored_visits_and_key_limits(idle_service, admin_client):
    site = assert_success(admin_client.post("/v1/sites", json={"name": "Van"}))
    assert_problem(admin_client.post("/v1/sites", json={"name": " VAN "}), 409)
    client = idle_service.create_client(key=create_key(admin_client, role="grade", sites=["van"])["secret"])
    image = upload_image(client, make_jpeg(), patient_id="P1")
    assert_success(admin_client.patch(f"/v1/sites/{site['id']}", json={"name": "Van 1"}))
    assert (image["site"], get_image(client, image["id"])["site"]) == ("Van", "Van 1")
    for path in ("/v1/visits", "/v1/patients"):
        assert len(assert_success(client.get(path, params={"site": "Van 1"}))["items"]) == 1
    assert upload_image(admin_client, make_jpeg(), patient_id="P2")["site"] is None
    assert_success(admin_client.patch(f"/v1/sites/{site['id']}", json={"is_active": False}))
    assert_problem(post_image(admin_client, make_jpeg(), patient_id="P2", site="Van 1"), 422)


def test_upload_key_without_site_gets_site_named_after_holder(idle_service, clinic_name):
    for role, expected_site in (("upload", "Van 2"), ("grade", None)):
        client = idle_service.create_client(key=idle_service.create_key(clinic_name, role, "Van 2"))
        assert assert_success(client.get("/v1/me"))["site"] == expected_site


def test_key_records_last_use_and_expires(idle_service, admin_client):
    key = create_key(admin_client, expires_at=(utc_now() + timedelta(days=1)).isoformat())
    client = idle_service.create_client(key=key["secret"])
    assert key["last_used_at"] is None and assert_success(client.get("/v1/me"))["id"] == key["id"]
    response = admin_client.get("/v1/keys")
    assert response.json()[-1]["last_used_at"] and key["secret"] not in response.text
    with idle_service.context.database.write_transaction() as session:
        session.execute(update(ApiKey).filter_by(id=UUID(key["id"])).values(expires_at=utc_now()))
    assert_problem(client.get("/v1/me"), 401)
    assert assert_success(admin_client.patch(f"/v1/keys/{key['id']}", json={}))["status"] == "expired"
    assert_success(admin_client.patch(f"/v1/keys/{key['id']}", json={"expires_at": None}))
    assert_success(client.get("/v1/me"))


def test_rotation_keeps_uploads_and_ends_old_secret_after_overlap(idle_service, admin_client):
    key = create_key(admin_client)
    clients = [idle_service.create_client(key=key["secret"])]
    path = f"/v1/images/{upload_image(clients[0], make_jpeg(), patient_id='P1')['id']}"
    for overlap_hours, expected in ((1, [200, 200]), (0, [401, 401, 200])):
        response = admin_client.post(f"/v1/keys/{key['id']}/rotation", json={"overlap_hours": overlap_hours})
        clients.append(idle_service.create_client(key=assert_success(response)["secret"]))
        assert [client.get(path).status_code for client in clients] == expected
    assert admin_client.delete(f"/v1/keys/{key['id']}").status_code == 204
    assert_problem(clients[-1].get(path), 401)
    assert_problem(admin_client.post(f"/v1/keys/{key['id']}/reinstatement"), 409)
    assert list_audit_actions(admin_client, subject_id=key["id"]) == [
        "key.revoked",
        "key.rotated",
        "key.rotated",
        "key.created",
    ]


def test_invalid_key_request_changes_nothing(admin_client):
    for name in ("North", "South"):
        assert_success(admin_client.post("/v1/sites", json={"name": name}))
    for fields in (
        {"sites": ["West"]},
        {"sites": []},
        {"sites": ["North"], "site": "South"},
        {"sites": ["North"], "role": "admin"},
        {"expires_at": "2020-01-01T00:00:00Z"},
    ):
        assert_problem(admin_client.post("/v1/keys", json={"role": "read", "holder": "A"} | fields), 422)
    [admin_key] = assert_success(admin_client.get("/v1/keys"))
    assert_problem(admin_client.delete(f"/v1/keys/{admin_key['id']}"), 409)


def test_audit_log_is_filtered_by_action_key_and_date(idle_service, admin_client):
    key = create_key(admin_client, role="grade")
    assert_success(idle_service.create_client(key=key["secret"]).put("/v1/patients/P1", json={}))
    assert list_audit_actions(admin_client, key_id=key["id"]) == ["patient.created"]
    all_dates = {"action": "key.created", "from": "0001-01-01", "to": "9999-12-31"}
    assert list_audit_actions(admin_client, **all_dates) == ["key.created"] * 2
    for name, days in (("from", 2), ("to", -2)):
        assert list_audit_actions(admin_client, **{name: utc_now().date() + timedelta(days)}) == []
    assert_problem(admin_client.get("/v1/audit?action=key.create"), 422)


def test_operating_point_is_previewed_versioned_and_applied_to_later_results(clinic_driver, admin_client):
    proposed, path = MODEL_THRESHOLDS | {"review": 0.25}, "/v1/operating-point"
    assert_problem(admin_client.post(f"{path}/preview", json=proposed), 409)
    for patient_id, score in (("P1", 0.05), ("P2", 0.2), ("P3", 0.2), ("P4", 0.3)):
        add_scored_visit(clinic_driver, patient_id, score)
    assert_success(clinic_driver.post_review(clinic_driver.get_visit("P2"), outcome="refer"))
    assert assert_success(admin_client.post(f"{path}/preview", json=proposed)) == {
        "visits": 4,
        "changed_visits": 2,
        "changes": [{"current": "review", "proposed": "clear", "visits": 2, "referred_by_grader": 1}],
    }
    assert_problem(admin_client.post(f"{path}/preview", json=proposed | {"refer": 0.2}), 422)
    body = proposed | {"version": 0, "reason": "Calibrated."}
    assert assert_success(admin_client.put(path, json=body))["version"] == 1
    assert_problem(admin_client.put(path, json=body), 409)

    image_id, _ = add_scored_visit(clinic_driver, "P5", 0.2)
    assert get_image(admin_client, image_id)["result"]["retinopathy"]["operating_point"] == proposed
    state = assert_success(admin_client.get(path))
    assert (state["thresholds"], state["model_thresholds"]) == (proposed, MODEL_THRESHOLDS)
    add_scored_visit(clinic_driver, "P6", 0.2, model_version="b")
    assert assert_success(admin_client.get(path))["thresholds"] == MODEL_THRESHOLDS
    outcomes = [clinic_driver.get_visit(patient_id)["outcome"] for patient_id in ("P3", "P5", "P6")]
    assert outcomes == ["review", "no_referral", "review"]


def test_operating_point_preview_counts_loss_of_low_resolution_threshold(clinic_driver, admin_client):
    add_scored_visit(clinic_driver, "P1", 0.07, review=0.05)
    add_scored_visit(clinic_driver, "P2", 0.07)
    preview = assert_success(admin_client.post("/v1/operating-point/preview", json=MODEL_THRESHOLDS))
    assert preview["changes"] == [
        {"current": "review", "proposed": "clear", "visits": 1, "referred_by_grader": 0}
    ]


def test_operating_point_of_one_clinic_does_not_apply_to_another(idle_service, clinic_driver, clinic_name):
    add_scored_visit(clinic_driver, "P1", 0.2)
    body = MODEL_THRESHOLDS | {"review": 0.25, "version": 0, "reason": "Calibrated."}
    assert_success(clinic_driver.client.put("/v1/operating-point", json=body))
    other_driver = ClinicDriver(idle_service, idle_service.create_client(f"Other {clinic_name}"))
    add_scored_visit(other_driver, "P1", 0.2)
    assert other_driver.get_visit()["outcome"] == "review"


def test_administrator_uses_every_page(idle_service, clinic_name, clinic_driver, admin_client):
    add_scored_visit(clinic_driver, "P1", 0.2)
    with open_browser(idle_service.url) as page:
        sign_in(page, idle_service.create_key(clinic_name), "/admin/sites")
        page.get_by_label("New site").fill("<b>Van</b>")
        page.get_by_role("button", name="Add site").click()
        expect(page.get_by_role("form", name="<b>Van</b>")).to_be_visible()

        page.get_by_role("link", name="Keys and users").click()
        form = page.get_by_role("form", name="New key")
        form.get_by_label("Holder", exact=True).fill("Camera 1")
        form.get_by_label("Expires").select_option("30")
        form.get_by_role("checkbox").check()
        form.get_by_role("button").click()
        secret = page.get_by_role("dialog").get_by_role("textbox").input_value()
        key = assert_success(idle_service.create_client(key=secret).get("/v1/me"))
        assert key["sites"] == ["<b>Van</b>"] and key["expires_at"]
        page.get_by_role("button", name="Done").click()
        expect(page.get_by_role("article", name="Camera 1")).to_contain_text("<b>Van</b>")
        assert secret not in page.content()

        page.get_by_role("link", name="Recall and grading").click()
        page.get_by_label("No referral").fill("24")
        with page.expect_event("load"):
            page.get_by_role("button", name="Save").click()
        assert assert_success(admin_client.get("/v1/policy"))["recall_months"]["no_referral"] == 24

        page.get_by_role("link", name="Operating point").click()
        page.get_by_label("Review from").fill("0.25")
        expect(page.get_by_role("button", name="Apply")).to_be_hidden()
        page.get_by_role("button", name="Preview").click()
        expect(page.get_by_role("status")).to_have_text("1 of 1 visits would have changed")
        page.get_by_label("Reason").fill("Calibrated.")
        page.get_by_role("button", name="Apply").click()
        expect(page.get_by_role("cell", name="Version 1")).to_be_visible()

        page.get_by_role("link", name="Webhooks").click()
        page.get_by_label("URL").fill(f"{idle_service.url}/receiver")
        page.get_by_role("button", name="Add webhook").click()
        expect(page.get_by_role("alert")).to_contain_text("RETINA_WEBHOOK_NETWORKS")

        page.get_by_role("link", name="Audit log").click()
        page.get_by_label("Action").select_option("operating_point.changed")
        page.get_by_role("button", name="Filter").click()
        expect(page.locator("tbody tr")).to_have_count(1)
        expect(page.locator("tbody")).to_contain_text("review 0.1 → 0.25")
        page.goto("/admin/audit?from=2024-02-01&to=2024-01-01")
        expect(page.get_by_role("alert")).to_contain_text("on or after")

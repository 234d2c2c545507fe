import http.client
import os
import re
from unittest.mock import patch
from uuid import uuid4

import pytest
from fastapi.routing import iter_route_contexts

from retina_api.app import create_app
from retina_screening.config import Settings
from retina_screening.context import AppContext
from retina_screening.db.models import Webhook
from retina_screening.services.clinics import create_clinic, get_clinic
from tests.support.api_calls import (
    assert_problem,
    assert_success,
    get_image,
    get_report,
    make_jpeg,
    post_batch,
    post_image,
    post_patient_list,
    upload_image,
)
from tests.support.oidc import get_oidc_variables
from tests.support.results import (
    DARK_RESULT,
    MODERATE_RESULT,
    NORMAL_RESULT,
    ClinicDriver,
    complete_latest_job,
)

# Listed explicitly, so that adding a route or a role requires a deliberate change here.
READ_ROLES, GRADE_ROLES, UPLOAD_ROLES = (
    {"read", "coordinate", "grade", "admin"},
    {"grade", "admin"},
    {"upload", "grade", "admin"},
)
ALL_ROLES = READ_ROLES | UPLOAD_ROLES
EXPECTED_ROLES = {
    "POST /v1/images": UPLOAD_ROLES,
    "POST /v1/batches": UPLOAD_ROLES,
    "GET /v1/images/{image_id}": ALL_ROLES,
    "GET /v1/batches/{batch_id}": ALL_ROLES,
    "POST /v1/images/lookup": ALL_ROLES,
    "GET /v1/images": READ_ROLES,
    "GET /v1/images/{image_id}/analyses": READ_ROLES,
    "GET /v1/images/{image_id}/overlay": READ_ROLES,
    "GET /v1/images/{image_id}/preview": READ_ROLES,
    "GET /v1/images/{image_id}/masks/{name}": READ_ROLES,
    "GET /v1/images/{image_id}/original": READ_ROLES,
    "GET /v1/patients/{patient_id}": READ_ROLES,
    "GET /v1/patients/{patient_id}/report": READ_ROLES,
    "GET /v1/patients/{patient_id}/biomarkers": READ_ROLES,
    "GET /v1/patients": READ_ROLES,
    "GET /v1/biomarkers": READ_ROLES,
    "GET /v1/exports/biomarkers.csv": READ_ROLES,
    "GET /v1/exports/dictionary.csv": READ_ROLES,
    "PATCH /v1/images/{image_id}": GRADE_ROLES,
    "POST /v1/images/{image_id}/analyses": GRADE_ROLES,
    "PUT /v1/patients/{patient_id}": GRADE_ROLES,
    "POST /v1/patients": GRADE_ROLES,
    "POST /v1/patients/{patient_id}/merge": GRADE_ROLES,
    "DELETE /v1/patients/{patient_id}/merge": GRADE_ROLES,
    "POST /v1/visits/{visit_id}/reviews": GRADE_ROLES,
    "GET /v1/visits": READ_ROLES,
    "GET /v1/visits/{visit_id}": READ_ROLES,
    "GET /v1/visits/{visit_id}/report": READ_ROLES,
    "GET /v1/visits/{visit_id}/history": READ_ROLES,
    "GET /v1/patients/{patient_id}/history": READ_ROLES,
    "GET /v1/statistics": READ_ROLES,
    "GET /v1/policy": READ_ROLES,
    "POST /v1/visits/{visit_id}/referral/closure": GRADE_ROLES | {"coordinate"},
    "PATCH /v1/patients/{patient_id}/recall": GRADE_ROLES | {"coordinate"},
    "PATCH /v1/policy": {"admin"},
    "DELETE /v1/patients/{patient_id}": {"admin"},
    "DELETE /v1/images/{image_id}": {"admin"},
    "GET /v1/patients/{patient_id}/export": {"admin"},
    "GET /v1/audit": {"admin"},
    "GET /v1/events": READ_ROLES,
    "POST /v1/webhooks": {"admin"},
    "GET /v1/webhooks": {"admin"},
    "DELETE /v1/webhooks/{webhook_id}": {"admin"},
    "GET /v1/deliveries": {"admin"},
    "POST /v1/deliveries/resend": {"admin"},
    "POST /v1/deliveries/{delivery_id}/resend": {"admin"},
    "GET /v1/me": ALL_ROLES,
    "GET /v1/sites": ALL_ROLES,
    "POST /v1/sites": {"admin"},
    "PATCH /v1/sites/{site_id}": {"admin"},
    "GET /v1/keys": {"admin"},
    "POST /v1/keys": {"admin"},
    "PATCH /v1/keys/{key_id}": {"admin"},
    "DELETE /v1/keys/{key_id}": {"admin"},
    "POST /v1/keys/{key_id}/rotation": {"admin"},
    "POST /v1/keys/{key_id}/reinstatement": {"admin"},
    "GET /v1/operating-point": {"admin"},
    "PUT /v1/operating-point": {"admin"},
    "POST /v1/operating-point/preview": {"admin"},
    # The pages, and the routes that only they call.
    "GET /": READ_ROLES,
    "GET /grading": READ_ROLES,
    "GET /referrals": READ_ROLES,
    "GET /retakes": READ_ROLES,
    "GET /due": READ_ROLES,
    "GET /due-soon": READ_ROLES,
    "GET /visits": READ_ROLES,
    "GET /statistics": READ_ROLES,
    "GET /held": READ_ROLES,
    "POST /held/{image_id}/check": GRADE_ROLES,
    "GET /upload": UPLOAD_ROLES,
    "GET /upload/cards": UPLOAD_ROLES,
    "GET /upload/thumbnails/{image_id}": UPLOAD_ROLES,
    "POST /upload/preview": UPLOAD_ROLES,
    "POST /upload/files": UPLOAD_ROLES,
    "GET /grading/next": GRADE_ROLES,
    "GET /grading/{visit_id}": READ_ROLES,
    "GET /grading/images/{image_id}": READ_ROLES,
    "GET /grading/images/{image_id}/{name}": READ_ROLES,
    "GET /grading/openseadragon.js": READ_ROLES,
    "POST /grading/{visit_id}/preview": GRADE_ROLES,
    "PUT /grading/{visit_id}/reservation": GRADE_ROLES,
    "DELETE /grading/{visit_id}/reservation": GRADE_ROLES,
    "GET /admin": {"admin"},
    "GET /admin/sites": {"admin"},
    "GET /admin/policy": {"admin"},
    "GET /admin/operating-point": {"admin"},
    "GET /admin/webhooks": {"admin"},
    "GET /admin/audit": {"admin"},
    "POST /sign-out": ALL_ROLES,
}
PUBLIC_ROUTES = {
    "GET /healthz",
    "GET /readyz",
    "GET /metrics",
    "GET /openapi.json",
    "GET /docs",
    "GET /docs/oauth2-redirect",
    "GET /sign-in",
    "POST /sign-in",
    "GET /sign-in/oidc",
    "GET /sign-in/oidc/callback",
}
# A valid body for each route that rejects `{}`.
REQUEST_BODIES = {
    "POST /v1/patients/{patient_id}/merge": {"into": "P2"},
    "PATCH /v1/patients/{patient_id}/recall": {"screening_status": "opted_out"},
    "PATCH /v1/images/{image_id}": {"eye": "left"},
    "POST /grading/{visit_id}/preview": {"left": {"grade": 0}},
    "POST /held/{image_id}/check": {"patient_id": "P2"},
    "POST /v1/visits/{visit_id}/referral/closure": {"reason": "attended"},
}
PRIVATE_PATIENT_ID = "PRIVATE-1"


def send_request(client, route, path_parameters):
    method, path = route.split()
    body = None if method == "GET" else REQUEST_BODIES.get(route, {})
    return client.request(method, path.format(**path_parameters), json=body)


def read_collections(client, role, records):
    """Return the response of each GET route without a path parameter, by route."""
    # These two show the client's own requests.
    routes = [route for route in EXPECTED_ROLES if route not in ("GET /v1/audit", "GET /admin/audit")]
    responses = {
        route: send_request(client, route, {})
        for route in routes
        if route.startswith("GET") and "{" not in route and role in EXPECTED_ROLES[route]
    }
    responses["lookup"] = client.post(
        "/v1/images/lookup", json={"ids": [records.get("image_id", str(uuid4()))]}
    )
    assert {route: response.text for route, response in responses.items() if response.is_error} == {}
    return {route: (response.headers.get("location"), response.text) for route, response in responses.items()}


def create_private_records(service, clinic_name, admin_client):
    """Create one record of each type at the site South, and return the client and the ids by parameter."""
    client = service.create_client(clinic_name, "grade", sites=["South"])
    clinic_id = get_clinic(service.context.database, clinic_name).id
    webhook = Webhook(clinic_id=clinic_id, url=f"{service.url}/receiver", secret="whsec_AAAA")
    with service.context.database.write_transaction() as session:  # the route refuses a loopback address
        session.add(webhook)
    driver, content = ClinicDriver(service, client), make_jpeg()
    assert_success(client.put(f"/v1/patients/{PRIVATE_PATIENT_ID}", json={"conditions": ["private"]}))
    batch = assert_success(
        post_batch(client, {"a.jpg": content}, patient_id=PRIVATE_PATIENT_ID, captured_at="2024-03-05")
    )
    [image_id] = batch["files"][0]["image_ids"]
    artifacts = dict.fromkeys(("preview.jpg", "overlay.jpg", "av.png"), content)
    complete_latest_job(service.context, image_id, MODERATE_RESULT, artifacts)
    driver.upload_images("PRIVATE-2", "2020-03-05", left=NORMAL_RESULT, right=NORMAL_RESULT)
    driver.upload_images("PRIVATE-3", "2024-03-05", left=DARK_RESULT)
    assert_success(post_batch(client, {"held.jpg": make_jpeg()}))
    return client, {
        "image_id": image_id,
        "batch_id": batch["id"],
        "patient_id": PRIVATE_PATIENT_ID,
        "visit_id": driver.get_visit(PRIVATE_PATIENT_ID)["id"],
        "key_id": assert_success(client.get("/v1/me"))["id"],
        "site_id": assert_success(client.get("/v1/sites"))[0]["id"],
        "webhook_id": webhook.id,
        "delivery_id": assert_success(admin_client.get("/v1/deliveries"))["items"][0]["id"],
        "name": "av",
    }


def test_expected_roles_cover_every_route(tmp_path):
    with patch.dict(os.environ, get_oidc_variables("https://login.example", "Clinic")):
        app = create_app(AppContext(Settings(data_dir=tmp_path)))
    routes = {
        f"{method} {route.path}"
        for route in iter_route_contexts(app.routes)
        for method in (route.methods or set()) - {"HEAD"}
    }
    assert routes == {*EXPECTED_ROLES, *PUBLIC_ROUTES}


def test_route_requires_key_with_allowed_role(idle_service, anonymous_client, clinic_name):
    clients = {role: idle_service.create_client(clinic_name, role) for role in ALL_ROLES}
    for route, expected_roles in EXPECTED_ROLES.items():
        method, path = re.sub(r"\{\w+\}", str(uuid4()), route).split()
        for headers in ({}, {"Authorization": "Bearer rk_wrong"}):
            response = anonymous_client.request(method, path, headers=headers)
            if method == "GET" and not path.startswith("/v1/"):
                assert response.headers["location"].startswith("/sign-in?"), route
            else:
                assert_problem(response, 401)
        authorized_roles = {
            role for role, client in clients.items() if client.request(method, path).status_code != 403
        }
        assert authorized_roles == expected_roles, route


@pytest.mark.parametrize("boundary", ["clinic", "site"])
def test_route_discloses_and_changes_nothing_across_boundary(
    idle_service, clinic_name, admin_client, boundary
):
    role = "admin" if boundary == "clinic" else "grade"
    if boundary == "clinic":
        outside_client = idle_service.create_client(f"Another {clinic_name}", role)
    else:
        outside_client = idle_service.create_client(clinic_name, role, sites=["North"])
    expected_collections = read_collections(outside_client, role, {})
    owner_client, records = create_private_records(idle_service, clinic_name, admin_client)
    expected_report = get_report(admin_client, PRIVATE_PATIENT_ID)
    assert read_collections(outside_client, role, records) == expected_collections

    for route, roles in EXPECTED_ROLES.items():
        # Patient ids are unique only within a clinic, so this request creates another patient.
        is_creation = boundary == "clinic" and route == "PUT /v1/patients/{patient_id}"
        if "{" in route and role in roles and not is_creation:
            response = send_request(outside_client, route, records)
            assert response.status_code == 404 and "There is no such" in response.text, route
            if route.startswith("GET"):
                client = owner_client if "grade" in roles else admin_client
                response = send_request(client, route, records)
                assert not response.is_server_error and "There is no such" not in response.text, route
    if boundary == "site":
        assert_problem(post_patient_list(outside_client, f"patient_id,sex\n{PRIVATE_PATIENT_ID},F"), 403)
    else:
        own_key_id = assert_success(outside_client.get("/v1/me"))["id"]
        entries = assert_success(outside_client.get("/v1/audit"))["items"]
        assert {entry["key_id"] for entry in entries} == {None, own_key_id}
        assert "PRIVATE" not in outside_client.get("/admin/audit").text
    assert get_report(admin_client, PRIVATE_PATIENT_ID) == expected_report


def test_same_file_in_another_clinic_is_separate_image(idle_service, clinic_name, admin_client):
    content = make_jpeg()
    image = upload_image(admin_client, content, patient_id="P1")
    other_image = upload_image(idle_service.create_client(f"Another {clinic_name}"), content, patient_id="P2")
    assert not other_image["held"] and other_image["id"] != image["id"]


def test_upload_key_reads_only_status_of_its_uploads(idle_service, clinic_name):
    camera_client, second_camera_client = (
        idle_service.create_client(clinic_name, "upload") for _ in range(2)
    )
    content = make_jpeg()
    image = upload_image(camera_client, content, patient_id="P1", eye="OD")
    visit_status = {"state": "waiting", "left": None, "right": None}
    assert image == {
        "id": image["id"],
        "status": "queued",
        "eye": "right",
        "advice": None,
        "visit_status": visit_status,
    }
    assert_problem(second_camera_client.get(f"/v1/images/{image['id']}"), 404)
    batch = assert_success(post_batch(second_camera_client, {"a.jpg": content}, patient_id="P1"))
    assert get_image(second_camera_client, image["id"]) == image
    assert assert_success(second_camera_client.get(f"/v1/batches/{batch['id']}")) == batch
    assert_problem(camera_client.get(f"/v1/batches/{batch['id']}"), 404)


@pytest.mark.parametrize(
    ("role", "content_length", "status"), [(None, 10**6, 401), ("read", 10**6, 403), ("upload", 10**9, 413)]
)
def test_request_is_rejected_before_body_is_read(idle_service, clinic_name, role, content_length, status):
    headers = {"Content-Length": str(content_length), "Content-Type": "multipart/form-data; boundary=x"}
    if role:
        headers["Authorization"] = f"Bearer {idle_service.create_key(clinic_name, role)}"
    connection = http.client.HTTPConnection("127.0.0.1", idle_service.port, timeout=60)
    connection.request("POST", "/v1/images", headers=headers)
    assert connection.getresponse().status == status
    connection.close()


def test_chunked_body_is_size_limited(admin_client):
    chunks = iter([b" " * 600_000, b" " * 500_000])
    assert "1 MiB" in assert_problem(admin_client.put("/v1/patients/P1", content=chunks), 413)


def test_keys_command_creates_lists_and_revokes_key(idle_service, anonymous_client, clinic_name):
    create_clinic(idle_service.context.database, clinic_name)
    secret = idle_service.run_command(
        "keys",
        "create",
        "--clinic",
        clinic_name,
        "--holder",
        "Van 2",
        "--limit-to",
        "North",
        "--expires-in",
        "30",
    ).stdout.removesuffix("\n")
    anonymous_client.headers["Authorization"] = f"Bearer {secret}"
    assert_success(post_image(anonymous_client, make_jpeg(), patient_id="P1"))
    key = assert_success(anonymous_client.get("/v1/me"))
    assert key["sites"] == ["North"] and key["expires_at"]
    _, row = idle_service.run_command("keys", "list", "--clinic", clinic_name).stdout.splitlines()
    assert "upload" in row and "Van 2" in row and secret not in row
    assert idle_service.run_command("keys", "revoke", row.split()[0]).returncode == 0
    assert_problem(anonymous_client.get(f"/v1/images/{uuid4()}"), 401)


def test_docs_page_loads_only_local_assets(anonymous_client):
    urls = re.findall(r'(?:src|href)="([^"]+)"', anonymous_client.get("/docs").text)
    assert urls and all(url.startswith("/") for url in urls)
    assert all(anonymous_client.get(url).is_success for url in urls)

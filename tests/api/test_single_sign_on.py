import os
from unittest.mock import patch
from urllib.parse import parse_qs, urlsplit

import pytest
from fastapi.testclient import TestClient

from retina_api.app import create_app
from retina_core.exceptions import ConfigurationError
from retina_screening.config import Settings, read_oidc_settings
from retina_screening.context import AppContext
from retina_screening.services.sso_users import list_claim_values
from tests.support.api_calls import assert_problem, assert_success
from tests.support.oidc import OidcProvider
from tests.support.results import MODERATE_RESULT, ClinicDriver
from tests.support.service import Service

CLINIC_NAME = "Test clinic"


@pytest.fixture(scope="module")
def provider():
    with OidcProvider() as provider:
        yield provider


@pytest.fixture(scope="module")
def service(provider, tmp_path_factory):
    variables = provider.get_variables(CLINIC_NAME) | {"RETINA_OIDC_SITES_CLAIM": "sites"}
    with Service(tmp_path_factory.mktemp("service"), workers=0, variables=variables) as service:
        service.create_key(CLINIC_NAME, "read", sites=["North", "South"])
        yield service


def test_user_gets_role_and_sites_from_claims_and_signs_review(provider, service):
    roles = ["other-application", "retina-read", "retina-grade"]
    client = provider.create_client(service, "ada", name="Ada King", roles=roles, sites=["north", "Unknown"])
    account = assert_success(client.get("/v1/me"))
    assert (account["type"], account["role"], account["sites"]) == ("user", "grade", ["North"])
    driver = ClinicDriver(service, client)
    driver.upload_images("P1", "2024-03-05", left=MODERATE_RESULT, right=MODERATE_RESULT)
    assert_success(driver.post_review(driver.get_visit(), outcome="refer"))
    assert driver.get_visit()["reviews"][0]["reviewer"] == account["holder"] == "Ada King (ada)"

    provider.create_client(service, "ada", roles="retina-read", sites="South")
    assert assert_success(client.get("/v1/me")) | {"role": "grade", "sites": ["North"]} == account
    assert_problem(client.get("/v1/patients/P1"), 404)


@pytest.mark.parametrize(
    ("claims", "message"),
    [
        ({}, "no role"),
        ({"roles": ["admin"], "sites": "*"}, "no role"),
        ({"roles": ["retina-grade"]}, "no site"),
        ({"roles": ["retina-grade"], "sites": ["Unknown"]}, "no site"),
    ],
)
def test_claims_without_access_are_refused_and_end_earlier_sessions(provider, service, claims, message):
    earlier_client = provider.create_client(service, "ben", roles=["retina-read"], sites="*")
    assert assert_success(earlier_client.get("/v1/me"))["sites"] is None
    client = provider.open_client(service)
    response = client.get(provider.authorize(client, "ben", **claims))
    assert response.status_code == 403 and message in response.text
    assert_problem(client.get("/v1/me"), 401)
    assert_problem(earlier_client.get("/v1/me"), 401)


def test_callback_works_once_and_only_in_browser_that_started_flow(provider, service):
    client, other_client = provider.open_client(service), provider.open_client(service)
    assert "/sign-in/oidc?next_url=" in client.get("/sign-in").text
    parameters = parse_qs(urlsplit(client.get("/sign-in/oidc").headers["location"]).query)
    assert parameters["code_challenge_method"] == ["S256"] and parameters["nonce"]
    callback_url = provider.authorize(client, "cy", "/held", roles=["retina-admin"]) + "&session_state=1"
    assert other_client.get(callback_url).status_code == 403
    assert client.get(callback_url).headers["location"] == "/held"
    assert client.get(callback_url).status_code == 403
    assert parse_qs(urlsplit(callback_url).query)["code"][0] not in service.log


def test_revoked_user_is_blocked_until_reinstated(provider, service):
    admin_client, claims = service.create_client(CLINIC_NAME), {"roles": ["retina-admin"]}
    client = provider.create_client(service, "di", **claims)
    path = f"/v1/keys/{assert_success(client.get('/v1/me'))['id']}"
    assert_problem(admin_client.post(f"{path}/rotation", json={}), 409)
    assert admin_client.delete(path).status_code == 204
    assert_problem(client.get("/v1/me"), 401)
    assert "blocked" in client.get(provider.authorize(client, "di", **claims)).text
    assert assert_success(admin_client.post(f"{path}/reinstatement"))["status"] == "active"
    assert_problem(client.get("/v1/me"), 401)
    assert_success(provider.create_client(service, "di", **claims).get("/v1/me"))


def test_unavailable_provider_gives_message_on_login_page(provider, tmp_path):
    variables = provider.get_variables(CLINIC_NAME) | {"RETINA_OIDC_ISSUER": f"{provider.url}/missing"}
    with patch.dict(os.environ, variables):
        app = create_app(AppContext(Settings(data_dir=tmp_path)))
    response = TestClient(app).get("/sign-in/oidc")
    assert response.status_code == 502 and "identity provider is unavailable" in response.text


@pytest.mark.parametrize(
    ("name", "value"),
    [("ISSUER", "http://login.example"), ("ROLES", "graders"), ("ROLES", "owner=graders"), ("CLINIC", "")],
)
def test_invalid_setting_is_named_without_client_secret(provider, name, value):
    variables = provider.get_variables(CLINIC_NAME) | {f"RETINA_OIDC_{name}": value}
    with patch.dict(os.environ, variables), pytest.raises(ConfigurationError, match=f"OIDC_{name}") as error:
        read_oidc_settings()
    assert "client-secret" not in str(error.value)


def test_sign_on_is_disabled_by_default(anonymous_client):
    assert "/sign-in/oidc" not in anonymous_client.get("/sign-in").text
    assert_problem(anonymous_client.get("/sign-in/oidc"), 404)


def test_list_claim_values_reads_nested_and_dotted_names():
    claims = {"realm_access": {"roles": ["a", 1]}, "https://x.example/roles": "b"}
    assert list_claim_values(claims, "realm_access.roles") == ["a"]
    assert list_claim_values(claims, "https://x.example/roles") == ["b"]
    assert list_claim_values(claims, "realm_access.roles.a") == list_claim_values(claims, "roles") == []

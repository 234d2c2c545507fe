"""Tests of every route in the OpenAPI document, against a clinic with a record of each type."""

import json
import os
import subprocess
import sys
from itertools import product
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.api_calls import (
    assert_problem,
    assert_success,
    build_patient_path,
    get_report,
    list_images,
)
from tests.support.clinic import PATIENT_ID, populate_clinic
from tests.support.metrics import scrape_metrics
from tests.support.service import Service

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
MEDIA_TYPES = (
    "application/json",
    "text/html",
    "text/csv",
    "application/octet-stream",
    "application/fhir+json",
)


@pytest.fixture(scope="module")
def service(create_database_url, tmp_path_factory):
    directory = tmp_path_factory.mktemp("openapi")
    with Service(directory, database_url=create_database_url(), requests_a_minute=10**6) as service:
        service.key = service.create_key()
        service.admin_client = service.create_client(key=service.key)
        service.path_parameters = populate_clinic(service.admin_client)
        for name, path, body in (
            ("site_id", "/v1/sites", {"name": "Van 2"}),
            ("key_id", "/v1/keys", {"role": "read", "holder": "Reader"}),
        ):
            service.path_parameters[name] = assert_success(service.admin_client.post(path, json=body))["id"]
        yield service


def test_routes_isolate_clinics(service):
    owner_client, foreign_client = service.admin_client, service.create_client("Another clinic")
    expected_state = get_report(owner_client, PATIENT_ID), list_images(owner_client)
    quoted_parameters = {name: quote(value, safe="") for name, value in service.path_parameters.items()}
    private_values = [
        service.path_parameters["batch_id"],
        service.path_parameters["visit_id"],
        "Zo",
        *(image["id"] for image in expected_state[1]),
    ]
    bodies = {
        "/v1/images/{image_id}": {"eye": "left"},
        "/v1/keys/{key_id}": {"expires_at": None},
        "/v1/keys/{key_id}/rotation": {},
        "/v1/sites/{site_id}": {"is_active": False},
        "/v1/patients/{patient_id}/merge": {"into": "P3"},
        "/v1/patients/{patient_id}/recall": {"screening_status": "opted_out"},
        "/v1/visits/{visit_id}/referral/closure": {"reason": "attended"},
        "/v1/visits/{visit_id}/reviews": {"note": "Mine."},
    }
    for template, operations in assert_success(owner_client.get("/openapi.json"))["paths"].items():
        for method, accept in product(operations.keys() - {"put"}, MEDIA_TYPES):
            path = template.format(**quoted_parameters)
            response = foreign_client.request(
                method, path, json=bodies.get(template), headers={"Accept": accept}
            )
            is_acceptable = any(
                accept in declared.get("content", [accept])
                for status, declared in operations[method]["responses"].items()
                if status.startswith("2")
            )
            expected_status = 404 if is_acceptable else 406
            assert response.status_code == expected_status or "{" not in template, (method, template)
            assert not [text for text in private_values if text in response.text], (method, template)
    # PUT creates a separate patient with the same id in the second clinic.
    assert (
        assert_success(foreign_client.put(build_patient_path(PATIENT_ID), json={"sex": "male"}))["birth_date"]
        is None
    )
    assert (get_report(owner_client, PATIENT_ID), list_images(owner_client)) == expected_state


@pytest.mark.parametrize("path", ["/v1/images", "/v1/audit", "/v1/patients"])
def test_mutated_cursor_returns_page_or_422(service, path):
    cursor = assert_success(service.admin_client.get(path, params={"limit": 1}))["next_cursor"]
    fragments = st.sampled_from(["9" * 30, "0" * 8, "-", "_", "\0", "٣"]) | st.text(max_size=2)

    @settings(max_examples=40)
    @given(st.integers(0, len(cursor)), st.integers(0, 8), fragments)
    @example(0, 0, "9" * 30)
    def check_mutation(start, length, fragment):
        response = service.admin_client.get(
            path, params={"cursor": cursor[:start] + fragment + cursor[start + length :]}
        )
        assert (
            "items" in response.json() if response.is_success else "cursor" in assert_problem(response, 422)
        )

    check_mutation()


def test_routes_conform_to_schema_without_server_errors(service, tmp_path, request):
    """Use existing ids in most requests to avoid a 404, but never in a DELETE request."""
    dictionaries = [
        f"[dictionaries.{name}]\nvalues = [{json.dumps(value)}]"
        for name, value in service.path_parameters.items()
    ]
    parameter_bindings = [
        f'"path.{name}" = {{dictionary = "{name}", probability = 0.8}}' for name in service.path_parameters
    ]
    config = [
        *dictionaries,
        "[[operations]]",
        'exclude-method = "DELETE"',
        "[operations.parameters]",
        *parameter_bindings,
    ]
    (tmp_path / "schemathesis.toml").write_text("\n".join(config))
    is_full = request.config.getoption("--full")
    options = {
        "header": f"Authorization: Bearer {service.key}",
        "checks": CHECKS,
        "exclude-operation-id": "create_webhook",  # the service would contact the generated URLs
        "phases": "coverage,fuzzing" if is_full else "fuzzing",
        "max-examples": 60 if is_full else 5,
        "seed": 1,
        "generation-database": "none",
        "suppress-health-check": "all",
        "request-timeout": 120,
    }
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json"]
    command += [f"--{name}={value}" for name, value in options.items()]
    environment = os.environ | {"NO_PROXY": "*", "no_proxy": "*"}
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    samples = scrape_metrics(service.admin_client)
    assert samples["retina_request_seconds_count", "GET", "/v1/images/{image_id}/overlay", "200"] > 0

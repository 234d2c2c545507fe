import re
from uuid import uuid4

import pytest

from tests.support.api_calls import assert_problem, assert_success


def test_unknown_query_parameter_is_rejected_on_every_route(admin_client):
    paths = assert_success(admin_client.get("/openapi.json"))["paths"]
    routes = [(method, template) for template, operations in paths.items() for method in operations]
    assert len(routes) > 25
    for method, template in [*routes, ("get", "/"), ("get", "/held"), ("get", "/upload")]:
        path = re.sub(r"\{\w+\}", str(uuid4()), template)
        response = admin_client.request(method, path, params={"patient": "P1"})
        assert "'patient' is not a query parameter" in assert_problem(response, 422), (method, template)


@pytest.mark.parametrize(
    "url", ["/v1/images?held=true&held=false", "/v1/audit?limit=1&limit=2", "/v1/patients?site=a&site=b"]
)
def test_repeated_scalar_parameter_is_rejected(admin_client, url):
    assert "accepts one value, not 2" in assert_problem(admin_client.get(url), 422)


def test_repeated_list_parameter_is_accepted(admin_client):
    assert_success(admin_client.put("/v1/patients/P1", json={}))
    assert_success(admin_client.get("/v1/patients/P1/biomarkers?name=crae&name=avr&from=2024-01-01"))

"""Retrieval and validation of a visit's FHIR Bundle."""

import re
from collections import defaultdict

from fhir.resources.R4B.bundle import Bundle

FHIR_MEDIA_TYPE = "application/fhir+json"


def get_bundle(client, visit_id):
    """Validate the visit's Bundle, and return a list of its resources for each resource type.

    fhir.resources has R4B models only. The five resource types of the Bundle have the same elements in R4.
    """
    response = client.get(f"/v1/visits/{visit_id}/report", headers={"Accept": FHIR_MEDIA_TYPE})
    assert response.headers["content-type"] == FHIR_MEDIA_TYPE, response.text
    Bundle.model_validate_json(response.content)
    # The models check neither references nor FHIR's rule against empty values.
    entries = response.json()["entry"]
    full_urls = [entry["fullUrl"] for entry in entries]
    assert len(set(full_urls)) == len(full_urls)
    assert set(re.findall(r'"reference":"([^"]+)"', response.text)) <= set(full_urls)
    assert not re.search(r'":(null|""|\[\]|\{\})', response.text)
    resources = defaultdict(list)
    for entry in entries:
        resources[entry["resource"]["resourceType"]].append(entry["resource"])
    return resources

"""The Observations of a visit's findings and biomarkers, and the Devices that produced them."""

import json
from collections.abc import Iterator
from uuid import UUID, uuid5

from retina_api.fhir import terminology
from retina_api.fhir.terminology import Coding, Element, build_concept
from retina_api.schemas.reports import DISCLAIMER, ReportImage
from retina_api.visit_documents import VisitDocument
from retina_api.web.formatting import KEY_BIOMARKER_LABELS
from retina_core.biomarkers.catalogue import CATALOGUE, MICROMETRES
from retina_core.options import Eye
from retina_core.result import Versions
from retina_screening.rules.eye_findings import PENDING_REASON, EyeFinding

_ID_NAMESPACE = UUID("6f1c3f0e-5b0a-4d53-9a43-0d5c7a1e82b4")  # changing it changes every resource id
_ESTIMATED_SCALE_NOTE = "The scale was estimated from the anatomy of the eye, not given by the camera."


def derive_resource_id(*keys: object) -> str:
    """Return a UUID that depends only on `keys`, so that a receiver can update an earlier copy."""
    return str(uuid5(_ID_NAMESPACE, json.dumps(keys, sort_keys=True)))


def build_reference(resource_id: object) -> Element:
    """Return a Reference to an entry of the Bundle."""
    return {"reference": f"urn:uuid:{resource_id}"}


def build_device(versions: Versions) -> Element:
    """Return the Device that stands for one combination of pipeline, models and methods."""
    values = {
        "pipeline": versions.pipeline,
        **{f"model {name}": value for name, value in versions.models.items()},
        **{f"method {name}": value for name, value in versions.methods.items()},
    }
    return {
        "resourceType": "Device",
        "id": _derive_device_id(versions),
        "deviceName": [{"name": "retina-screening", "type": "model-name"}],
        "type": {"text": "Retinal image analysis software"},
        "version": [{"type": {"text": name}, "value": value} for name, value in values.items()],
        "note": [{"text": DISCLAIMER}],
    }


def iterate_observations(document: VisitDocument) -> Iterator[Element]:
    """Yield each eye's findings, and the main biomarkers of the image that the PDF shows for that eye."""
    for finding in document.findings.eyes:
        yield _build_finding(document.visit.id, finding)
    primary_ids = {panel.image_id for panel in document.content.eyes}
    for image in document.visit.images:
        if image.id in primary_ids and image.eye and image.biomarkers and not image.eye_disagrees:
            for name in KEY_BIOMARKER_LABELS:
                yield _build_biomarker(document.visit.id, image, image.eye, name)


def _build_finding(visit_id: str, finding: EyeFinding) -> Element:
    label = terminology.FINDING_LABELS[finding.finding_type]
    code = Coding(terminology.LOCAL_FINDINGS, finding.finding_type, label)
    observation = _build_observation(visit_id, finding.eye, code)
    if finding.value is None:
        return observation | _describe_absence(finding.limitation)
    observation |= _describe_source(finding.versions) | {"note": [{"text": finding.limitation}]}
    if finding.finding_type != "retinopathy":
        return observation | {"valueBoolean": bool(finding.value)}
    local_grade = Coding(terminology.LOCAL_GRADES, str(finding.value))
    return observation | {
        "valueCodeableConcept": build_concept(terminology.GRADE_ANSWERS[finding.value], local_grade)
    }


def _build_biomarker(visit_id: str, image: ReportImage, eye: Eye, name: str) -> Element:
    code = Coding(terminology.LOCAL_BIOMARKERS, name, KEY_BIOMARKER_LABELS[name])
    observation = _build_observation(visit_id, eye, code) | _describe_source(image.versions)
    value, unit = (image.biomarkers or {}).get(name), CATALOGUE[name].unit
    if value is None:
        return observation | _describe_absence(image.missing.get(name, "Not measured."))
    if unit == MICROMETRES and image.scale and image.scale.source == "anatomy":
        observation["note"] = [{"text": _ESTIMATED_SCALE_NOTE}]
    ucum_code = terminology.UCUM_CODES[unit]
    return observation | {
        "valueQuantity": {"value": value, "unit": unit, "system": terminology.UCUM, "code": ucum_code}
    }


def _build_observation(visit_id: str, eye: Eye, code: Coding) -> Element:
    return {
        "resourceType": "Observation",
        "id": derive_resource_id(visit_id, eye, code.system, code.code),
        "category": [build_concept(Coding(terminology.OBSERVATION_CATEGORIES, "imaging", "Imaging"))],
        # Some viewers do not display `bodySite`, so the text names the eye too.
        "code": build_concept(code, text=f"{code.display}, {eye} eye"),
        "bodySite": build_concept(*terminology.BODY_SITES[eye], text=f"{eye.capitalize()} eye"),
    }


def _describe_source(versions: Versions | None) -> Element:
    if versions is None:
        return {"method": build_concept(Coding(terminology.LOCAL_METHODS, "grader", "Graded by a person"))}
    return {
        "method": build_concept(Coding(terminology.LOCAL_METHODS, "software", "Automatic analysis")),
        "device": build_reference(_derive_device_id(versions)),
    }


def _describe_absence(reason: str | None) -> Element:
    code = "temp-unknown" if reason == PENDING_REASON else "unknown"
    return {"dataAbsentReason": build_concept(Coding(terminology.ABSENCE_REASONS, code), text=reason)}


def _derive_device_id(versions: Versions) -> str:
    return derive_resource_id(versions.model_dump())

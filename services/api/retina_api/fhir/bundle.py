"""The Bundle of a visit, with its DiagnosticReport and Patient."""

import base64
import re
from datetime import datetime
from typing import Any

from retina_api.fhir import terminology
from retina_api.fhir.observations import (
    build_device,
    build_reference,
    derive_resource_id,
    iterate_observations,
)
from retina_api.fhir.terminology import Coding, Element, build_concept
from retina_api.schemas.reports import DISCLAIMER, ReportVisit
from retina_api.visit_documents import VisitDocument
from retina_api.web.formatting import OUTCOME_LABELS
from retina_screening.db.models import Patient
from retina_screening.db.models.base import utc_now
from retina_screening.services.orders import list_orders

_OID_PATTERN = re.compile(r"[0-2](\.(0|[1-9][0-9]*))+")
_URI_PATTERN = re.compile(r"(https?://|urn:)\S+")


def build_bundle(document: VisitDocument, pdf: bytes) -> Element:
    """Return a Bundle of the type `collection`, whose first entry is the DiagnosticReport."""
    visit, patient = document.visit, document.detail.visit.patient
    shared_elements = {
        "status": document.findings.report_status,
        "subject": build_reference(patient.id),
        "issued": _get_issue_time(document).isoformat(timespec="milliseconds"),
        **_describe_capture_dates(visit),
    }
    observations = [observation | shared_elements for observation in iterate_observations(document)]
    devices = [build_device(image.versions) for image in visit.images if image.versions]
    resources = [
        _build_diagnostic_report(document, observations, pdf) | shared_elements,
        _build_patient(patient, document.content.clinic),
        *observations,
        *{device["id"]: device for device in devices}.values(),
    ]
    bundle: Element = _remove_empty_values(
        {
            "resourceType": "Bundle",
            "type": "collection",
            "timestamp": utc_now().isoformat(timespec="seconds"),
            "entry": [
                {"fullUrl": f"urn:uuid:{resource['id']}", "resource": resource} for resource in resources
            ],
        }
    )
    return bundle


def _get_issue_time(document: VisitDocument) -> datetime:
    """Return the time of the visit's latest analysis, review or closure."""
    timestamps = [
        document.detail.visit.created_at,
        *(image.effective_analysis.finished_at for image in document.detail.images),
        *(review.at for review in document.visit.reviews),
        *(referral.closed_at for referral in document.visit.referrals),
    ]
    return max(filter(None, timestamps))


def _describe_capture_dates(visit: ReportVisit) -> Element:
    if visit.retake_date:
        return {"effectivePeriod": {"start": visit.date.isoformat(), "end": visit.retake_date.isoformat()}}
    return {"effectiveDateTime": visit.date.isoformat()}


def _build_diagnostic_report(document: VisitDocument, observations: list[Element], pdf: bytes) -> Element:
    visit, content = document.visit, document.content
    orders = list_orders(document.detail.images)
    outcomes = [Coding(terminology.LOCAL_OUTCOMES, visit.outcome, OUTCOME_LABELS[visit.outcome])]
    if visit.urgent:
        outcomes.append(Coding(terminology.LOCAL_OUTCOMES, "urgent", "Urgent"))
    sentences = [f"{content.headline}.", *content.reasons, *content.alerts, content.review_status, DISCLAIMER]
    return {
        "resourceType": "DiagnosticReport",
        "id": derive_resource_id(visit.id),
        "meta": {"versionId": str(visit.version)},
        "identifier": [{"system": terminology.LOCAL_VISIT_IDS, "value": visit.id}],
        "basedOn": [
            {"type": "ServiceRequest", "identifier": _build_order_identifier(order_id)}
            for order_id in dict.fromkeys(order.order_id for order in orders)
            if order_id
        ],
        "imagingStudy": [
            {"identifier": {"system": terminology.DICOM_UIDS, "value": f"urn:oid:{study_uid}"}}
            for study_uid in dict.fromkeys(order.study_uid for order in orders)
            if study_uid
        ],
        "code": build_concept(terminology.REPORT_CODE),
        "performer": [{"type": "Organization", "display": content.clinic}],
        "resultsInterpreter": [
            {"type": "Practitioner", "display": review.reviewer or "A grader"}
            for review in visit.reviews[-1:]
            if visit.reviewed
        ],
        "result": [build_reference(observation["id"]) for observation in observations],
        "conclusion": "\n".join(sentences),
        "conclusionCode": [build_concept(outcome) for outcome in outcomes],
        "presentedForm": [
            {
                "contentType": "application/pdf",
                "language": "en",
                "title": content.visit_title,
                "size": len(pdf),
                "data": base64.b64encode(pdf).decode(),
            }
        ],
    }


def _build_order_identifier(order_id: str) -> Element:
    identifier_type = Coding(terminology.IDENTIFIER_TYPES, "ACSN", "Accession ID")
    return {"type": build_concept(identifier_type), "value": order_id}


def _build_patient(patient: Patient, clinic_name: str) -> Element:
    identifier = {
        "type": build_concept(Coding(terminology.IDENTIFIER_TYPES, "MR", "Medical record number")),
        "system": _to_identifier_system(patient.universal_issuer or ""),
        "value": patient.identifier,
        "assigner": {"display": patient.issuer or clinic_name},
    }
    return {
        "resourceType": "Patient",
        "id": str(patient.id),
        "identifier": [identifier],
        "name": [{"text": patient.name}],
        "gender": patient.sex,
        "birthDate": patient.birth_date and patient.birth_date.isoformat(),
        "deceasedBoolean": patient.screening_status == "deceased" or None,
    }


def _to_identifier_system(universal_issuer: str) -> str | None:
    """Convert a DICOM Universal Entity ID to a URI, or return None if it is neither an OID nor a URI."""
    if _OID_PATTERN.fullmatch(universal_issuer):
        return f"urn:oid:{universal_issuer}"
    return universal_issuer if _URI_PATTERN.fullmatch(universal_issuer) else None


def _remove_empty_values(value: Any) -> Any:
    """Recursively remove null and empty strings, arrays and objects, which FHIR's JSON format forbids."""
    empty_values: tuple[object, ...] = (None, "", [], {})
    if isinstance(value, dict):
        members = ((name, _remove_empty_values(member)) for name, member in value.items())
        return {name: member for name, member in members if member not in empty_values}
    if isinstance(value, list):
        return [item for item in map(_remove_empty_values, value) if item not in empty_values]
    return value

"""Routes for the cohort export, its data dictionary, and the export of one patient's data."""

from dataclasses import asdict, fields

from fastapi import Request
from fastapi.responses import StreamingResponse

from retina_api.auth import create_authenticated_router, require_roles
from retina_api.dependencies import ContextDep, CurrentApiKey, PatientIdInPath
from retina_api.downloads import build_download_headers
from retina_api.patient_archive import stream_patient_archive
from retina_api.read_audit import set_audit_action
from retina_api.responses import CsvResponse
from retina_core.biomarkers.catalogue import Biomarker
from retina_screening.enums import ADMIN_ROLES, READER_ROLES
from retina_screening.services import exports
from retina_screening.services.export_dictionary import build_dictionary
from retina_screening.services.patient_export import collect_patient_data

router = create_authenticated_router("Exports")


class ZipResponse(StreamingResponse):
    """A zip archive."""

    media_type = "application/zip"


@router.get(
    "/exports/biomarkers.csv",
    status_code=200,
    response_class=CsvResponse,
    openapi_extra=require_roles(READER_ROLES),
)
def export_biomarkers(request: Request, context: ContextDep, api_key: CurrentApiKey) -> CsvResponse:
    """Stream one row per image, with the patient's age, sex and conditions."""
    set_audit_action(request, "list.exported")
    columns, row_batches = exports.export_biomarkers(context.database, api_key.clinic_id)
    return CsvResponse("biomarkers.csv", columns, row_batches)


@router.get(
    "/exports/dictionary.csv",
    status_code=200,
    response_class=CsvResponse,
    openapi_extra=require_roles(READER_ROLES),
)
def export_dictionary(context: ContextDep, api_key: CurrentApiKey) -> CsvResponse:
    """Return one row per column of `biomarkers.csv`."""
    rows = [asdict(entry) for entry in build_dictionary(context.database, api_key.clinic_id)]
    return CsvResponse("dictionary.csv", [field.name for field in fields(Biomarker)], [rows])


@router.get(
    "/patients/{patient_id}/export",
    status_code=200,
    response_class=ZipResponse,
    openapi_extra=require_roles(ADMIN_ROLES),
)
def export_patient(
    identifier: PatientIdInPath, request: Request, context: ContextDep, api_key: CurrentApiKey
) -> ZipResponse:
    """Stream a zip of everything that is stored about a patient, with the log of who accessed it."""
    data = collect_patient_data(context.database, api_key, identifier)
    set_audit_action(request, "patient.exported", data.patient.id)
    headers = build_download_headers(f"patient-export_{data.patient.identifier}.zip")
    return ZipResponse(stream_patient_archive(context, api_key, data), headers=headers)

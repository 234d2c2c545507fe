"""Routes for the biomarker catalogue and a patient's time series."""

from dataclasses import asdict
from typing import Annotated

from fastapi import Query, Request

from retina_api.auth import create_authenticated_router, require_roles
from retina_api.dependencies import ContextDep, CurrentApiKey, PatientIdInPath
from retina_api.read_audit import set_audit_action
from retina_api.schemas.biomarkers import BiomarkerDefinition, SeriesQuery, SeriesResponse
from retina_core.biomarkers.catalogue import CATALOGUE
from retina_screening.enums import READER_ROLES
from retina_screening.services.biomarker_series import get_patient_series

router = create_authenticated_router("Reports")


@router.get("/biomarkers", openapi_extra=require_roles(READER_ROLES))
def list_biomarkers() -> list[BiomarkerDefinition]:
    """List the unit, definition, region and source of every biomarker."""
    return [BiomarkerDefinition(**asdict(biomarker)) for biomarker in CATALOGUE.values()]


@router.get("/patients/{patient_id}/biomarkers", openapi_extra=require_roles(READER_ROLES))
def get_biomarker_series(
    identifier: PatientIdInPath,
    query: Annotated[SeriesQuery, Query()],
    request: Request,
    context: ContextDep,
    api_key: CurrentApiKey,
) -> SeriesResponse:
    """Return a patient's biomarkers over time, grouped by measurement conditions."""
    patient, series = get_patient_series(context.database, api_key, identifier, query.to_filter())
    set_audit_action(request, "patient.read", patient.id)
    return SeriesResponse(patient_id=identifier, series=series)

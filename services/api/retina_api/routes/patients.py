"""Routes to read, write, import, merge and erase patient records."""

from typing import Annotated

from fastapi import File, Request

from retina_api.auth import create_authenticated_router, require_roles
from retina_api.dependencies import ContextDep, CurrentApiKey, PatientIdInPath, UniqueFormFieldsDep
from retina_api.read_audit import set_audit_action
from retina_api.schemas.patients import (
    PatientImportForm,
    PatientImportResponse,
    PatientMergeRequest,
    PatientResponse,
)
from retina_screening import limits
from retina_screening.enums import ADMIN_ROLES, GRADER_ROLES, READER_ROLES
from retina_screening.services import erasure, patient_import, patient_merges, patients

router = create_authenticated_router("Patients")


@router.get("/patients/{patient_id}", openapi_extra=require_roles(READER_ROLES))
def get_patient(
    identifier: PatientIdInPath, request: Request, context: ContextDep, api_key: CurrentApiKey
) -> PatientResponse:
    """Return a patient's record."""
    patient = patients.get_patient(context.database, api_key, identifier)
    set_audit_action(request, "patient.read", patient.id)
    return PatientResponse.from_patient(patient)


@router.put("/patients/{patient_id}", openapi_extra=require_roles(GRADER_ROLES))
def save_patient(
    identifier: PatientIdInPath, body: patients.PatientRecord, context: ContextDep, api_key: CurrentApiKey
) -> PatientResponse:
    """Create or update a patient's record."""
    patient = patients.save_patient(context.database, api_key, identifier, body)
    return PatientResponse.from_patient(patient)


@router.post(
    "/patients",
    dependencies=[UniqueFormFieldsDep],
    form_limits={"max_files": 1},
    openapi_extra=require_roles(GRADER_ROLES, limits.MAX_LIST_BYTES),
)
def import_patients(
    form: Annotated[PatientImportForm, File()], context: ContextDep, api_key: CurrentApiKey
) -> PatientImportResponse:
    """Create or update the patients of a CSV or xlsx file."""
    result = patient_import.import_patients(context.database, api_key, form.file.file.read(), form.id_column)
    return PatientImportResponse(
        patients=result.patient_count,
        ignored_columns=result.ignored_columns,
        skipped_lines=result.skipped_lines,
    )


@router.post("/patients/{patient_id}/merge", openapi_extra=require_roles(GRADER_ROLES))
def merge_patient(
    identifier: PatientIdInPath, body: PatientMergeRequest, context: ContextDep, api_key: CurrentApiKey
) -> PatientResponse:
    """Merge this record into another record of the same person, and return that record."""
    patient = patient_merges.merge_patient(context.database, api_key, identifier, body.into)
    return PatientResponse.from_patient(patient)


@router.delete("/patients/{patient_id}/merge", openapi_extra=require_roles(GRADER_ROLES))
def unmerge_patient(
    identifier: PatientIdInPath, context: ContextDep, api_key: CurrentApiKey
) -> PatientResponse:
    """Undo the merge of this record into another, and return this record."""
    return PatientResponse.from_patient(patient_merges.unmerge_patient(context.database, api_key, identifier))


@router.delete("/patients/{patient_id}", status_code=204, openapi_extra=require_roles(ADMIN_ROLES))
def erase_patient(identifier: PatientIdInPath, context: ContextDep, api_key: CurrentApiKey) -> None:
    """Erase a patient with their images, results and reviews. This is irreversible."""
    erasure.erase_patient(context, api_key, identifier)

"""Routes for a patient's recall and the clinic's screening policy."""

from retina_api.auth import create_authenticated_router, require_roles
from retina_api.dependencies import ContextDep, CurrentApiKey, PatientIdInPath
from retina_api.schemas.recall import PolicyRequest, PolicyResponse, RecallRequest, RecallResponse
from retina_screening.enums import ADMIN_ROLES, COORDINATOR_ROLES, READER_ROLES
from retina_screening.services import policies, recall

router = create_authenticated_router("Recall and policy")


@router.patch("/patients/{patient_id}/recall", openapi_extra=require_roles(COORDINATOR_ROLES))
def update_recall(
    identifier: PatientIdInPath, body: RecallRequest, context: ContextDep, api_key: CurrentApiKey
) -> RecallResponse:
    """Set or cancel a patient's next recall, or change their screening status."""
    entry = recall.update_recall(context.database, api_key, identifier, body.to_update())
    return RecallResponse(screening_status=entry.patient.screening_status, recall_date=entry.recall_date)


@router.get("/policy", openapi_extra=require_roles(READER_ROLES))
def get_policy(context: ContextDep, api_key: CurrentApiKey) -> PolicyResponse:
    """Return the clinic's recall intervals and second grading settings."""
    return PolicyResponse.model_validate(policies.get_policy(context.database, api_key.clinic_id))


@router.patch("/policy", openapi_extra=require_roles(ADMIN_ROLES))
def update_policy(body: PolicyRequest, context: ContextDep, api_key: CurrentApiKey) -> PolicyResponse:
    """Change the clinic's recall intervals or second grading settings."""
    policy = policies.update_policy(
        context.database, api_key, dict(body.recall_months.items()), body.second_grading, body.sample_fraction
    )
    return PolicyResponse.model_validate(policy)

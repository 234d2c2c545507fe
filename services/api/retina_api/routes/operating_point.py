"""Routes for the clinic's operating point."""

from retina_api.auth import create_authenticated_router, require_roles
from retina_api.dependencies import ContextDep, CurrentApiKey
from retina_api.schemas.operating_point import (
    OperatingPointPreview,
    OperatingPointRequest,
    OperatingPointResponse,
    ThresholdsRequest,
)
from retina_screening.enums import ADMIN_ROLES
from retina_screening.services import operating_points

router = create_authenticated_router("Administration")


@router.get("/operating-point", openapi_extra=require_roles(ADMIN_ROLES))
def get_operating_point(context: ContextDep, api_key: CurrentApiKey) -> OperatingPointResponse:
    """Return the clinic's triage thresholds and their history."""
    return OperatingPointResponse.from_state(operating_points.get_state(context.database, api_key.clinic_id))


@router.post("/operating-point/preview", openapi_extra=require_roles(ADMIN_ROLES))
def preview_operating_point(
    body: ThresholdsRequest, context: ContextDep, api_key: CurrentApiKey
) -> OperatingPointPreview:
    """Count the recent visits that these thresholds would have triaged differently. Nothing is stored."""
    counts = operating_points.preview_thresholds(
        context.database, api_key.clinic_id, body.to_operating_point()
    )
    return OperatingPointPreview.from_transitions(counts)


@router.put("/operating-point", openapi_extra=require_roles(ADMIN_ROLES))
def set_operating_point(
    body: OperatingPointRequest, context: ContextDep, api_key: CurrentApiKey
) -> OperatingPointResponse:
    """Store a new version of the thresholds. It applies to later analyses, and changes no stored result."""
    state = operating_points.set_thresholds(
        context.database, api_key, body.version, body.to_operating_point(), body.reason
    )
    return OperatingPointResponse.from_state(state)

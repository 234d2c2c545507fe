"""Routes for the caller's identity, and for the clinic's API keys and single sign-on users."""

from datetime import timedelta
from typing import Annotated
from uuid import UUID

from fastapi import Path

from retina_api.auth import create_authenticated_router, require_roles
from retina_api.dependencies import ContextDep, CurrentApiKey
from retina_api.schemas.keys import (
    IssuedKeyResponse,
    KeyRequest,
    KeyResponse,
    KeyRotationRequest,
    KeyUpdateRequest,
)
from retina_screening.context import AppContext
from retina_screening.db.models import ApiKey
from retina_screening.enums import ADMIN_ROLES, ALL_ROLES
from retina_screening.services import api_keys, sites, sso_users

KeyIdInPath = Annotated[UUID, Path(description="The id of the key or user.")]

router = create_authenticated_router("Administration")


@router.get("/me", openapi_extra=require_roles(ALL_ROLES))
def get_current_key(context: ContextDep, api_key: CurrentApiKey) -> KeyResponse:
    """Return the clinic, role and sites of the key or user that makes the request."""
    return _to_response(context, api_key)


@router.get("/keys", openapi_extra=require_roles(ADMIN_ROLES))
def list_keys(context: ContextDep, api_key: CurrentApiKey) -> list[KeyResponse]:
    """List the clinic's keys and single sign-on users, oldest first, including revoked ones."""
    clinic_sites = sites.list_sites(context.database, api_key)
    return [
        KeyResponse.from_key(key, clinic_sites)
        for key in api_keys.list_keys(context.database, api_key.clinic.name)
    ]


@router.post("/keys", status_code=201, openapi_extra=require_roles(ADMIN_ROLES))
def create_key(body: KeyRequest, context: ContextDep, api_key: CurrentApiKey) -> IssuedKeyResponse:
    """Create a key. Only this response has its secret."""
    new_key, secret = api_keys.issue_key(context.database, api_key, api_keys.KeyOptions(**body.model_dump()))
    return IssuedKeyResponse(**dict(_to_response(context, new_key)), secret=secret)


@router.patch("/keys/{key_id}", openapi_extra=require_roles(ADMIN_ROLES))
def update_key(
    key_id: KeyIdInPath, body: KeyUpdateRequest, context: ContextDep, api_key: CurrentApiKey
) -> KeyResponse:
    """Change a key's sites or expiry."""
    values = body.model_dump(exclude_unset=True)
    return _to_response(context, api_keys.update_key(context.database, api_key, key_id, **values))


@router.post("/keys/{key_id}/rotation", openapi_extra=require_roles(ADMIN_ROLES))
def rotate_key(
    key_id: KeyIdInPath, body: KeyRotationRequest, context: ContextDep, api_key: CurrentApiKey
) -> IssuedKeyResponse:
    """Replace a key's secret. The key keeps its id, its settings and access to its earlier uploads."""
    key, secret = api_keys.rotate_key(context.database, api_key, key_id, timedelta(hours=body.overlap_hours))
    return IssuedKeyResponse(**dict(_to_response(context, key)), secret=secret)


@router.delete("/keys/{key_id}", status_code=204, openapi_extra=require_roles(ADMIN_ROLES))
def revoke_key(key_id: KeyIdInPath, context: ContextDep, api_key: CurrentApiKey) -> None:
    """Revoke a key, or block a single sign-on user. It takes effect at their next request."""
    api_keys.revoke_clinic_key(context.database, api_key, key_id)


@router.post("/keys/{key_id}/reinstatement", openapi_extra=require_roles(ADMIN_ROLES))
def reinstate_user(key_id: KeyIdInPath, context: ContextDep, api_key: CurrentApiKey) -> KeyResponse:
    """Let a blocked single sign-on user sign in again."""
    return _to_response(context, sso_users.reinstate_user(context.database, api_key, key_id))


def _to_response(context: AppContext, api_key: ApiKey) -> KeyResponse:
    return KeyResponse.from_key(api_key, sites.list_sites(context.database, api_key))

"""Routes for the clinic's sites."""

from typing import Annotated
from uuid import UUID

from fastapi import Path

from retina_api.auth import create_authenticated_router, require_roles
from retina_api.dependencies import ContextDep, CurrentApiKey
from retina_api.schemas.sites import SiteRequest, SiteResponse, SiteUpdateRequest
from retina_screening.enums import ADMIN_ROLES, ALL_ROLES
from retina_screening.services import sites

router = create_authenticated_router("Administration")


@router.get("/sites", openapi_extra=require_roles(ALL_ROLES))
def list_sites(context: ContextDep, api_key: CurrentApiKey) -> list[SiteResponse]:
    """List the sites that the key has access to, ordered by name."""
    return [SiteResponse.model_validate(site) for site in sites.list_sites(context.database, api_key)]


@router.post("/sites", status_code=201, openapi_extra=require_roles(ADMIN_ROLES))
def create_site(body: SiteRequest, context: ContextDep, api_key: CurrentApiKey) -> SiteResponse:
    """Create a site."""
    return SiteResponse.model_validate(sites.create_site(context.database, api_key, body.name))


@router.patch("/sites/{site_id}", openapi_extra=require_roles(ADMIN_ROLES))
def update_site(
    site_id: Annotated[UUID, Path(description="The site's id.")],
    body: SiteUpdateRequest,
    context: ContextDep,
    api_key: CurrentApiKey,
) -> SiteResponse:
    """Rename, deactivate or reactivate a site."""
    site = sites.update_site(context.database, api_key, site_id, body.name, body.is_active)
    return SiteResponse.model_validate(site)

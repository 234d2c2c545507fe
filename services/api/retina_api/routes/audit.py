"""The route of the audit log."""

from typing import Annotated

from fastapi import Query

from retina_api.auth import create_authenticated_router, require_roles
from retina_api.dependencies import ContextDep, CurrentApiKey
from retina_api.schemas.audit import AuditEntryResponse, AuditQuery
from retina_api.schemas.common import Page, build_page
from retina_screening.enums import ADMIN_ROLES
from retina_screening.services import audit

router = create_authenticated_router("Administration")


@router.get("/audit", openapi_extra=require_roles(ADMIN_ROLES))
def list_audit_entries(
    query: Annotated[AuditQuery, Query()], context: ContextDep, api_key: CurrentApiKey
) -> Page[AuditEntryResponse]:
    """List the clinic's audit entries, newest first."""
    page = audit.list_entries(context.database, api_key, query.to_filter(), query.to_page_request())
    return build_page(page, AuditEntryResponse.from_entry)

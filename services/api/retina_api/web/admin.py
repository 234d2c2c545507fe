"""The administration pages. Their forms call the routes of the API."""

from typing import Annotated, get_args

from fastapi import Query, Request
from fastapi.responses import HTMLResponse

from retina_api.auth import create_page_router, require_roles
from retina_api.dependencies import ContextDep, CurrentApiKey, PaginationDep
from retina_api.schemas.audit import AuditAction, AuditEntryResponse, AuditQuery
from retina_api.schemas.keys import KeyResponse
from retina_api.schemas.operating_point import OperatingPointResponse
from retina_api.schemas.recall import MAX_RECALL_MONTHS
from retina_api.web.filter_forms import FilterForm
from retina_api.web.templating import render_page
from retina_screening.db.models.events import DeliveryStatus
from retina_screening.db.pagination import ResultPage
from retina_screening.enums import ADMIN_ROLES
from retina_screening.services import api_keys, audit, deliveries, operating_points, policies, sites, webhooks

router = create_page_router()
_ADMIN_POLICY = require_roles(ADMIN_ROLES)


class AuditFilterForm(AuditQuery, FilterForm):
    """The filters of the audit page."""


@router.get("/admin", openapi_extra=_ADMIN_POLICY)
def get_keys_page(request: Request, context: ContextDep, api_key: CurrentApiKey) -> HTMLResponse:
    """Render the clinic's keys and single sign-on users, with the active ones first."""
    clinic_sites = sites.list_sites(context.database, api_key)
    keys = [
        KeyResponse.from_key(key, clinic_sites)
        for key in api_keys.list_keys(context.database, api_key.clinic.name)
    ]
    keys.sort(key=lambda key: (key.status == "revoked", not key.holder, (key.holder or "").casefold()))
    return render_page(request, "admin/keys.html", keys=keys, sites=clinic_sites)


@router.get("/admin/sites", openapi_extra=_ADMIN_POLICY)
def get_sites_page(request: Request, context: ContextDep, api_key: CurrentApiKey) -> HTMLResponse:
    """Render the clinic's sites."""
    return render_page(request, "admin/sites.html", sites=sites.list_sites(context.database, api_key))


@router.get("/admin/policy", openapi_extra=_ADMIN_POLICY)
def get_policy_page(request: Request, context: ContextDep, api_key: CurrentApiKey) -> HTMLResponse:
    """Render the recall intervals and the second grading settings."""
    policy = policies.get_policy(context.database, api_key.clinic_id)
    return render_page(request, "admin/policy.html", policy=policy, max_months=MAX_RECALL_MONTHS)


@router.get("/admin/operating-point", openapi_extra=_ADMIN_POLICY)
def get_operating_point_page(request: Request, context: ContextDep, api_key: CurrentApiKey) -> HTMLResponse:
    """Render the triage thresholds and their history."""
    state = OperatingPointResponse.from_state(operating_points.get_state(context.database, api_key.clinic_id))
    return render_page(request, "admin/operating_point.html", state=state)


@router.get("/admin/webhooks", openapi_extra=_ADMIN_POLICY)
def get_webhooks_page(
    request: Request,
    context: ContextDep,
    api_key: CurrentApiKey,
    page_request: PaginationDep,
    status: DeliveryStatus | None = None,
) -> HTMLResponse:
    """Render the webhooks, and one page of deliveries."""
    return render_page(
        request,
        "admin/webhooks.html",
        webhooks=webhooks.list_webhooks(context.database, api_key),
        deliveries=deliveries.list_deliveries(context.database, api_key, page_request, status),
        status=status,
    )


@router.get("/admin/audit", openapi_extra=_ADMIN_POLICY)
def get_audit_page(
    form: Annotated[AuditFilterForm, Query()], request: Request, context: ContextDep, api_key: CurrentApiKey
) -> HTMLResponse:
    """Render one page of the audit log."""
    errors = form.get_errors(site_names=())
    page: ResultPage[audit.ResolvedAuditEntry] = ResultPage([], None)
    if not errors:
        page = audit.list_entries(context.database, api_key, form.to_filter(), form.to_page_request())
    keys = api_keys.list_keys(context.database, api_key.clinic.name)
    return render_page(
        request,
        "admin/audit.html",
        422 if errors else 200,
        entries=[AuditEntryResponse.from_entry(entry) for entry in page.items],
        next_cursor=page.next_cursor,
        filters={name: value for name, value in request.query_params.items() if value and name != "cursor"},
        errors=errors,
        actions=sorted(get_args(AuditAction)),
        key_labels={str(key.id): key.owner or f"{key.role} key {key.id.hex[:8]}" for key in keys},
    )

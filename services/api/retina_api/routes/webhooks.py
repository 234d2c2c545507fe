"""The routes of webhooks and of deliveries."""

from typing import Annotated
from uuid import UUID

from fastapi import Path, Query

from retina_api.auth import create_authenticated_router, require_roles
from retina_api.dependencies import ContextDep, CurrentApiKey, PaginationDep
from retina_api.schemas.common import Page, build_page
from retina_api.schemas.events import (
    CreatedWebhook,
    DeliveryResponse,
    ResendSummary,
    WebhookInput,
    WebhookResponse,
)
from retina_screening.db.models.events import DeliveryStatus
from retina_screening.enums import ADMIN_ROLES
from retina_screening.services import deliveries, webhooks

router = create_authenticated_router("Integration")
_ADMIN_POLICY = require_roles(ADMIN_ROLES)


@router.post("/webhooks", status_code=201, openapi_extra=_ADMIN_POLICY)
def create_webhook(body: WebhookInput, context: ContextDep, api_key: CurrentApiKey) -> CreatedWebhook:
    """Register a URL that receives a signed request for each future event."""
    return CreatedWebhook.from_webhook(webhooks.create_webhook(context, api_key, body.url))


@router.get("/webhooks", openapi_extra=_ADMIN_POLICY)
def list_webhooks(context: ContextDep, api_key: CurrentApiKey) -> Page[WebhookResponse]:
    """List the clinic's webhooks, without their secrets, on one page."""
    registered_webhooks = webhooks.list_webhooks(context.database, api_key)
    return Page(items=list(map(WebhookResponse.from_webhook, registered_webhooks)), next_cursor=None)


@router.delete("/webhooks/{webhook_id}", status_code=204, openapi_extra=_ADMIN_POLICY)
def delete_webhook(
    webhook_id: Annotated[UUID, Path(description="The id of a webhook.")],
    context: ContextDep,
    api_key: CurrentApiKey,
) -> None:
    """Delete a webhook and its deliveries."""
    webhooks.delete_webhook(context.database, api_key, webhook_id)


@router.get("/deliveries", openapi_extra=_ADMIN_POLICY)
def list_deliveries(
    context: ContextDep,
    api_key: CurrentApiKey,
    page_request: PaginationDep,
    status: Annotated[DeliveryStatus | None, Query(description="Only deliveries with this status.")] = None,
    webhook_id: Annotated[UUID | None, Query(description="Only deliveries to this webhook.")] = None,
) -> Page[DeliveryResponse]:
    """List the deliveries to webhooks and to the PACS, newest first."""
    page = deliveries.list_deliveries(context.database, api_key, page_request, status, webhook_id)
    return build_page(page, DeliveryResponse.from_delivery)


@router.post("/deliveries/resend", status_code=202, openapi_extra=_ADMIN_POLICY)
def resend_failed_deliveries(context: ContextDep, api_key: CurrentApiKey) -> ResendSummary:
    """Queue every failed delivery again."""
    return ResendSummary(delivery_count=deliveries.resend_failed_deliveries(context.database, api_key))


@router.post("/deliveries/{delivery_id}/resend", status_code=202, openapi_extra=_ADMIN_POLICY)
def resend_delivery(
    delivery_id: Annotated[UUID, Path(description="The id of a delivery.")],
    context: ContextDep,
    api_key: CurrentApiKey,
) -> DeliveryResponse:
    """Queue one delivery for an immediate attempt."""
    return DeliveryResponse.from_delivery(deliveries.resend_delivery(context.database, api_key, delivery_id))

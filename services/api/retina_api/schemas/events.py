"""Schemas of the event feed, webhooks and deliveries."""

from datetime import datetime
from typing import Self
from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field

from retina_core.outcome import Outcome
from retina_screening.db.models import ApiKey
from retina_screening.db.models.events import (
    Delivery,
    DeliveryStatus,
    DestinationType,
    Event,
    EventType,
    ReportStatus,
    Webhook,
)
from retina_screening.rules.webhook_addresses import MAX_URL_LENGTH


class EventData(BaseModel):
    """The fields of an event that contain no patient data."""

    visit_id: str = Field(description="The visit that changed.")
    version: int | None = Field(description="The visit's version. Only for `visit.updated`.")
    report_status: ReportStatus | None = Field(description="Only for `visit.updated`.")
    merged_into: str | None = Field(description="The visit that replaces it. Only for `visit.merged`.")

    @staticmethod
    def from_event(event: Event) -> EventData:
        """Select the fields from `event`."""
        return EventData(
            visit_id=event.visit_id,
            version=event.visit_version,
            report_status=event.report_status,
            merged_into=event.merged_into_id,
        )


class WebhookPayload(BaseModel):
    """The body of a webhook request, in the structure that Standard Webhooks recommends."""

    id: UUID = Field(description="The id of the event, which is also the `webhook-id` header.")
    type: EventType = Field(description="What happened to the visit.")
    timestamp: datetime = Field(description="The time of the change.")
    data: EventData = Field(description="The visit and its state.")

    @classmethod
    def from_event(cls, event: Event) -> Self:
        """Build the payload that announces `event`."""
        return cls(id=event.id, type=event.type, timestamp=event.created_at, data=EventData.from_event(event))


class EventResponse(EventData):
    """One change of a visit, with the state that it produced."""

    id: UUID = Field(description="Unique, and the same in a webhook request.")
    type: EventType = Field(description="What happened to the visit.")
    timestamp: datetime = Field(description="The time of the change.")
    outcome: Outcome | None = Field(description="The visit's outcome. Only for `visit.updated`.")
    urgent: bool | None = Field(description="Whether the referral is urgent. Only for `visit.updated`.")

    @classmethod
    def from_visible_fields(cls, event: Event, api_key: ApiKey) -> Self:
        """Build the response. A grader does not see a first grading that awaits a blind second one."""
        is_blinded = event.awaits_second_grading and api_key.role == "grade"
        return cls(
            **dict(EventData.from_event(event)),
            id=event.id,
            type=event.type,
            timestamp=event.created_at,
            outcome="review" if is_blinded else event.outcome,
            urgent=False if is_blinded else event.urgent,
        )


class EventFeed(BaseModel):
    """Consecutive events of the feed."""

    items: list[EventResponse] = Field(description="Oldest first.")
    next_cursor: str = Field(description="The `cursor` of the next request. Never null: the feed has no end.")
    has_more: bool = Field(description="Whether further events are available now.")


class WebhookInput(BaseModel):
    """A webhook to register."""

    model_config = ConfigDict(extra="forbid")

    url: str = Field(
        max_length=MAX_URL_LENGTH,
        description="The HTTP or HTTPS URL that receives a POST request for each event.",
    )


class WebhookResponse(BaseModel):
    """A registered webhook."""

    id: UUID = Field(description="The id of the webhook.")
    url: str = Field(description="The URL that receives the events.")
    created_at: datetime = Field(description="It receives the events after this time.")

    @classmethod
    def from_webhook(cls, webhook: Webhook) -> Self:
        """Select the fields from `webhook`."""
        return cls.model_validate(webhook, from_attributes=True)


class CreatedWebhook(WebhookResponse):
    """A new webhook with its secret."""

    secret: str = Field(description="The key that verifies the signatures. It is shown only once.")


class DeliveryResponse(BaseModel):
    """The state of one event's delivery to a webhook, or of one report's delivery to the PACS."""

    id: UUID = Field(description="The id of the delivery.")
    created_at: datetime = Field(description="When it was queued.")
    destination_type: DestinationType = Field(description="The type of the receiving system.")
    destination: str = Field(description="The URL of the webhook, or the address of the PACS.")
    webhook_id: UUID | None = Field(description="Null for a report to the PACS.")
    event_id: UUID = Field(description="The event that caused it.")
    visit_id: str = Field(description="The visit of the event.")
    status: DeliveryStatus = Field(description="`superseded` is a report that was outdated before sending.")
    attempt_count: int = Field(description="The attempts since it was queued or resent.")
    last_attempt_at: datetime | None = Field(description="Null before the first attempt.")
    next_attempt_at: datetime | None = Field(description="Null unless it is pending.")
    last_error: str | None = Field(description="Why the last finished attempt failed, or null.")

    @classmethod
    def from_delivery(cls, delivery: Delivery) -> Self:
        """Build the response from `delivery`, its event and its destination."""
        destination = delivery.destination
        return cls(
            id=delivery.id,
            created_at=delivery.created_at,
            destination_type=destination.type,
            destination=destination.label,
            webhook_id=destination.id if isinstance(destination, Webhook) else None,
            event_id=delivery.event_id,
            visit_id=delivery.event.visit_id,
            status=delivery.status,
            attempt_count=delivery.attempt_count,
            last_attempt_at=delivery.last_attempt_at,
            next_attempt_at=delivery.next_attempt_at,
            last_error=delivery.last_error,
        )


class ResendSummary(BaseModel):
    """The result of resending the failed deliveries."""

    delivery_count: int = Field(description="The number of deliveries that were queued again.")

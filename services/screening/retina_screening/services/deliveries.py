"""The queue of deliveries: leases and retries for the senders, and listing and resending for users."""

import random
from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import UUID, uuid4

from sqlalchemy import ColumnElement, Update, delete, exists, func, select, update

from retina_core.exceptions import ConflictError
from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, Patient, utc_now
from retina_screening.db.models.events import (
    Delivery,
    DeliveryStatus,
    Destination,
    DestinationType,
    PacsDestination,
    Webhook,
)
from retina_screening.db.pagination import PageRequest, ResultPage, fetch_newest_first
from retina_screening.db.queries import get_clinic_record
from retina_screening.db.transactions import clinic_transaction
from retina_screening.services import audit

INITIAL_RETRY_SECONDS = 2
MAX_RETRY_SECONDS = 3600
MAX_ATTEMPTS = 100  # between three and four days of retries
WEBHOOK_RETENTION = timedelta(days=30)


@dataclass(frozen=True)
class DeliveryBacklog:
    """The number of deliveries of one type and status, and the creation time of the oldest."""

    destination_type: DestinationType
    status: DeliveryStatus
    delivery_count: int
    oldest_created_at: datetime


def list_due_destination_ids(database: Database) -> list[UUID]:
    """Return the ids of the destinations that have a delivery to attempt now."""
    has_due_delivery = exists().where(Delivery.destination_id == Destination.id, _build_due_condition())
    with database.read_session() as session:
        return list(session.scalars(select(Destination.id).where(has_due_delivery)))


def claim_delivery(database: Database, destination_id: UUID, lease_seconds: float) -> Delivery | None:
    """Lease the destination's longest overdue delivery and count an attempt, or return None."""
    query = select(Delivery).filter_by(destination_id=destination_id).where(_build_due_condition())
    query = query.order_by(Delivery.next_attempt_at).limit(1).with_for_update(of=Delivery, skip_locked=True)
    with database.write_transaction() as session:
        if delivery := session.scalar(query):
            delivery.lease_id, delivery.last_attempt_at = uuid4(), utc_now()
            delivery.next_attempt_at = utc_now() + timedelta(seconds=lease_seconds)
            delivery.attempt_count += 1
        return delivery


def renew_lease(database: Database, delivery: Delivery, lease_seconds: float) -> None:
    """Extend the lease of a claimed delivery, unless it has been lost."""
    _update_pending(database, delivery, next_attempt_at=utc_now() + timedelta(seconds=lease_seconds))


def record_success(database: Database, delivery: Delivery) -> None:
    """Mark a claimed delivery as delivered, and audit it if it disclosed a report."""
    values = {"status": "delivered", "next_attempt_at": None, "lease_id": None, "last_error": None}
    if not isinstance(delivery.destination, PacsDestination):
        _update_pending(database, delivery, **values)
        return
    with clinic_transaction(database, delivery.clinic_id) as session:
        # The PACS has the report, even if an event superseded it during the transfer.
        session.execute(_build_leased_update(delivery).values(values))
        if patient := session.get(Patient, delivery.event.patient_id):
            changes = {"visit_id": delivery.event.visit_id, "destination": delivery.destination.label}
            audit.record_change(session, None, "patient.report_sent", patient, changes)


def record_failure(database: Database, delivery: Delivery, error_message: str) -> None:
    """Schedule the next attempt of a claimed delivery, or mark it as failed after `MAX_ATTEMPTS`."""
    is_last_attempt = delivery.attempt_count >= MAX_ATTEMPTS
    _update_pending(
        database,
        delivery,
        status="failed" if is_last_attempt else "pending",
        next_attempt_at=None if is_last_attempt else utc_now() + compute_retry_delay(delivery.attempt_count),
        lease_id=None,
        last_error=error_message,
    )


def record_superseded(database: Database, delivery: Delivery) -> None:
    """End a claimed delivery whose report is no longer the visit's current one."""
    _update_pending(database, delivery, status="superseded", next_attempt_at=None, lease_id=None)


def compute_retry_delay(attempt_count: int) -> timedelta:
    """Return the exponential backoff after `attempt_count` failed attempts, with up to 20% of jitter."""
    seconds = min(INITIAL_RETRY_SECONDS * 2 ** (attempt_count - 1), MAX_RETRY_SECONDS)
    return timedelta(seconds=seconds * random.uniform(0.8, 1))


def list_deliveries(
    database: Database,
    api_key: ApiKey,
    page_request: PageRequest,
    status: DeliveryStatus | None = None,
    webhook_id: UUID | None = None,
) -> ResultPage[Delivery]:
    """Return one page of the clinic's deliveries, newest first."""
    filters = [Delivery.status == status] if status else []
    if webhook_id:
        filters.append(Delivery.destination_id == webhook_id)
    with database.read_session() as session:
        return fetch_newest_first(session, api_key.clinic_id, Delivery, page_request, *filters)


def resend_delivery(database: Database, api_key: ApiKey, delivery_id: UUID) -> Delivery:
    """Queue a delivery for an immediate attempt, and restart its retry schedule."""
    with clinic_transaction(database, api_key.clinic_id) as session:
        delivery = get_clinic_record(session, api_key.clinic_id, Delivery, delivery_id)
        if delivery.status == "superseded":
            raise ConflictError("The visit has changed since this report, so it cannot be sent.")
        session.execute(_build_resend_update().filter_by(id=delivery.id))
        audit.record_change(session, api_key, "delivery.resent", delivery)
    return delivery


def resend_failed_deliveries(database: Database, api_key: ApiKey) -> int:
    """Queue every failed delivery of the clinic again, and return their count."""
    total_count = 0
    with clinic_transaction(database, api_key.clinic_id) as session:
        for destination in session.scalars(select(Destination).filter_by(clinic_id=api_key.clinic_id)).all():
            statement = _build_resend_update().filter_by(destination_id=destination.id, status="failed")
            if count := len(session.scalars(statement.returning(Delivery.id)).all()):
                audit.record_change(session, api_key, "delivery.resent", destination, {"count": count})
                total_count += count
    return total_count


def list_backlogs(database: Database) -> list[DeliveryBacklog]:
    """Return the pending and the failed deliveries of all clinics, grouped by destination type."""
    query = (
        select(Destination.type, Delivery.status, func.count(), func.min(Delivery.created_at))
        .join(Delivery, Delivery.destination_id == Destination.id)
        .where(Delivery.status.in_(("pending", "failed")))
        .group_by(Destination.type, Delivery.status)
    )
    with database.read_session() as session:
        return [DeliveryBacklog(*row) for row in session.execute(query)]


def delete_expired_deliveries(database: Database) -> None:
    """Delete old, successful webhook deliveries. Those to a PACS stay, to prevent duplicate reports."""
    with database.read_session() as session:
        webhook_ids = session.scalars(select(Webhook.id)).all()
    for webhook_id in webhook_ids:
        statement = delete(Delivery).filter_by(destination_id=webhook_id, status="delivered")
        with database.write_transaction() as session:
            session.execute(statement.where(Delivery.last_attempt_at < utc_now() - WEBHOOK_RETENTION))


def _build_due_condition() -> ColumnElement[bool]:
    return (Delivery.status == "pending") & (Delivery.next_attempt_at <= utc_now())


def _build_resend_update() -> Update:
    return update(Delivery).values(
        status="pending", attempt_count=0, next_attempt_at=utc_now(), lease_id=None
    )


def _build_leased_update(delivery: Delivery) -> Update:
    return update(Delivery).filter_by(id=delivery.id, lease_id=delivery.lease_id)


def _update_pending(database: Database, delivery: Delivery, **values: object) -> None:
    with database.write_transaction() as session:
        session.execute(_build_leased_update(delivery).filter_by(status="pending").values(values))

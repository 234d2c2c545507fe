"""The event feed. An event and its deliveries commit with the change that they describe."""

import hashlib
import json
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated

from pydantic import Field, TypeAdapter
from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, Image, Visit, utc_now
from retina_screening.db.models.events import Delivery, Destination, Event, PacsDestination, ReportStatus
from retina_screening.db.pagination import CursorCodec, PageRequest
from retina_screening.db.transactions import ClinicSession, require_clinic_lock

_EVENT_CURSOR = CursorCodec(TypeAdapter[int](Annotated[int, Field(ge=0, lt=2**63)]))


@dataclass(frozen=True)
class EventPage:
    """Consecutive events. The feed has no end, so `next_cursor` is set even if `items` is empty."""

    items: list[Event]
    next_cursor: str
    has_more: bool


def list_events(database: Database, api_key: ApiKey, page_request: PageRequest) -> EventPage:
    """Return the clinic's events after the cursor, in commit order."""
    sequence = _EVENT_CURSOR.decode(page_request.cursor) if page_request.cursor else 0
    query = select(Event).filter_by(clinic_id=api_key.clinic_id).where(Event.sequence > sequence)
    with database.read_session() as session:
        events = list(session.scalars(query.order_by(Event.sequence).limit(page_request.limit + 1)))
    items = events[: page_request.limit]
    next_cursor = _EVENT_CURSOR.encode(items[-1].sequence if items else sequence)
    return EventPage(items, next_cursor, has_more=len(events) > len(items))


def find_latest_event(session: Session, visit_id: str) -> Event | None:
    """Return the most recent event of a visit, or None."""
    query = select(Event).filter_by(visit_id=visit_id).order_by(Event.sequence.desc())
    return session.scalar(query.limit(1))


def get_report_status(session: Session, visit: Visit, images: Iterable[Image]) -> ReportStatus:
    """Return the status of the visit's report. `amended` means that an earlier final report differed."""
    return _build_update(visit, images, find_latest_event(session, visit.id)).report_status or "preliminary"


def compute_report_digest(visit: Visit, images: Iterable[Image]) -> str | None:
    """Return a digest of the content and the orders of the visit's report, or None if it is not final."""
    is_decided = visit.reviewed or visit.outcome == "no_referral"
    if not is_decided or visit.needs_grading or visit.capture_state == "waiting":
        return None
    content = [
        (visit.patient.id, visit.start_date, visit.end_date),
        sorted((image.id, image.order) for image in images),
        (visit.outcome, visit.urgent, visit.reasons),
        [review.id for review in visit.reviews],
    ]
    return hashlib.sha256(json.dumps(content, default=str).encode()).hexdigest()


def record_visit_update(session: ClinicSession, visit: Visit, images: Iterable[Image]) -> None:
    """Add a `visit.updated` event, unless the visit's current version has one."""
    previous_event = find_latest_event(session, visit.id)
    if previous_event is None or previous_event.visit_version != visit.version:
        _publish_event(session, _build_update(visit, images, previous_event), is_signed=visit.reviewed)


def record_visit_removal(session: ClinicSession, visit: Visit, merged_into: Visit | None = None) -> None:
    """Add a `visit.merged` or `visit.deleted` event, unless the visit has never appeared in the feed."""
    if find_latest_event(session, visit.id):
        event = Event(
            clinic_id=visit.clinic_id,
            type="visit.merged" if merged_into else "visit.deleted",
            visit_id=visit.id,
            site=visit.site,
            merged_into_id=merged_into.id if merged_into else None,
        )
        _publish_event(session, event)


def erase_visit_history(session: ClinicSession, visit_ids: Collection[str]) -> None:
    """Delete each event of these visits but the latest, with its deliveries."""
    for visit_id in visit_ids:
        if latest_event := find_latest_event(session, visit_id):
            query = delete(Event).filter_by(visit_id=visit_id)
            session.execute(query.where(Event.sequence < latest_event.sequence))


def _build_update(visit: Visit, images: Iterable[Image], previous_event: Event | None) -> Event:
    previous_digest = previous_event.report_digest if previous_event else None
    digest = compute_report_digest(visit, images)
    has_changed = digest is not None and previous_digest not in (None, digest)
    is_amended = has_changed or bool(previous_event and previous_event.is_amended)
    return Event(
        clinic_id=visit.clinic_id,
        type="visit.updated",
        visit_id=visit.id,
        site=visit.site,
        patient_id=visit.patient.id,
        visit_version=visit.version,
        outcome=visit.outcome,
        urgent=visit.urgent,
        awaits_second_grading=visit.next_stage == "second",
        report_status="preliminary" if digest is None else "amended" if is_amended else "final",
        report_digest=digest or previous_digest,
        is_amended=is_amended,
    )


def _publish_event(session: ClinicSession, event: Event, *, is_signed: bool = False) -> None:
    # The lock is held until the commit, so no event with a lower sequence number can become visible later.
    require_clinic_lock(session, event.clinic_id)
    last_sequence = session.scalar(select(func.max(Event.sequence)).filter_by(clinic_id=event.clinic_id))
    # With the clock as a lower bound, new events follow a client's cursor even after a database restore.
    event.sequence = max((last_sequence or 0) + 1, time.time_ns() // 1000)
    session.add(event)
    for destination in session.scalars(select(Destination).filter_by(clinic_id=event.clinic_id)).all():
        if isinstance(destination, PacsDestination):
            _queue_report(session, event, destination, is_signed=is_signed)
        else:
            _queue_delivery(session, event, destination)


def _queue_report(session: Session, event: Event, pacs: PacsDestination, *, is_signed: bool) -> None:
    """Supersede the unsent reports that `event` outdates, and queue its report if that is final and new."""
    digest = event.report_digest if event.report_status in ("final", "amended") else None
    query = select(Delivery).filter_by(destination_id=pacs.id).where(Delivery.status != "superseded")
    query = query.join(Delivery.event).where(Event.visit_id == event.visit_id).order_by(Event.sequence)
    latest_delivery = None
    for delivery in session.scalars(query.with_for_update(of=Delivery)).all():
        if delivery.status != "delivered" and delivery.event.report_digest != digest:
            delivery.status, delivery.next_attempt_at = "superseded", None
        latest_delivery = delivery
    is_current = (
        latest_delivery
        and latest_delivery.status != "superseded"
        and latest_delivery.event.report_digest == digest
    )
    if digest and not is_current:
        _queue_delivery(session, event, pacs, 0 if is_signed else pacs.automatic_delay_seconds)


def _queue_delivery(session: Session, event: Event, destination: Destination, delay_seconds: int = 0) -> None:
    next_attempt_at = utc_now() + timedelta(seconds=delay_seconds)
    session.add(
        Delivery(
            clinic_id=event.clinic_id, destination=destination, event=event, next_attempt_at=next_attempt_at
        )
    )

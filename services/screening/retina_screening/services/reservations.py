"""Assignment of queued visits to graders. A reservation is a lease that the grader's page renews."""

from collections.abc import Collection
from datetime import timedelta
from functools import partial
from itertools import chain

from sqlalchemy import delete
from sqlalchemy.orm import Session

from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, GradingReservation, Visit, utc_now
from retina_screening.db.pagination import iterate_pages
from retina_screening.db.transactions import ClinicSession, clinic_transaction
from retina_screening.enums import UNDECIDED_OUTCOMES
from retina_screening.rules.second_grading import get_signer_name
from retina_screening.services.visits import VisitFilter, VisitNotFoundError, list_visits, require_visit

RESERVATION_DURATION = timedelta(minutes=3)


def reserve_next_visit(database: Database, api_key: ApiKey, skipped_ids: Collection[str] = ()) -> str | None:
    """Reserve the first queued visit that `api_key` can grade, and return its id, or None if none is left."""
    fetch_page = partial(
        list_visits, database, api_key.clinic_id, VisitFilter(needs_grading=True), viewer=api_key
    )
    for listed_visit in chain.from_iterable(iterate_pages(fetch_page)):
        if listed_visit.id in skipped_ids or get_signer_name(api_key) in listed_visit.grader_names:
            continue
        with clinic_transaction(database, api_key.clinic_id) as session:
            try:  # the list was read without the lock
                visit = require_visit(session, api_key.clinic_id, listed_visit.id)
            except VisitNotFoundError:
                continue
            if _awaits_grader(visit, api_key) and _acquire_reservation(session, api_key, visit) is None:
                return visit.id
    return None


def reserve_visit(database: Database, api_key: ApiKey, visit_id: str) -> str | None:
    """Acquire or renew the reservation of a visit. If another grader has it, return that grader's name."""
    with clinic_transaction(database, api_key.clinic_id) as session:
        return _acquire_reservation(session, api_key, require_visit(session, api_key.clinic_id, visit_id))


def release_visit(database: Database, api_key: ApiKey, visit_id: str) -> None:
    """End the reservation of a visit, if `api_key` has it."""
    with clinic_transaction(database, api_key.clinic_id) as session:
        delete_reservation(session, api_key, require_visit(session, api_key.clinic_id, visit_id).id)


def delete_reservation(session: Session, api_key: ApiKey, visit_id: str) -> None:
    """Delete the reservation of `visit_id` within a transaction, if `api_key` has it."""
    session.execute(delete(GradingReservation).filter_by(visit_id=visit_id, key_id=api_key.id))


def _awaits_grader(visit: Visit, api_key: ApiKey) -> bool:
    is_decided = not visit.next_stage and not any(
        review.outcome in UNDECIDED_OUTCOMES for review in visit.reviews[-1:]
    )
    # A visit can stay queued after a review, for example while a held image names its patient.
    return visit.needs_grading and not any(
        review.visit_version == visit.version and (review.key_id == api_key.id or is_decided)
        for review in visit.reviews
    )


def _acquire_reservation(session: ClinicSession, api_key: ApiKey, visit: Visit) -> str | None:
    reservation, now = session.get(GradingReservation, visit.id), utc_now()
    if reservation and reservation.key_id != api_key.id and reservation.expires_at > now:
        return get_signer_name(session.get_one(ApiKey, reservation.key_id))
    session.merge(
        GradingReservation(visit_id=visit.id, key_id=api_key.id, expires_at=now + RESERVATION_DURATION)
    )
    return None

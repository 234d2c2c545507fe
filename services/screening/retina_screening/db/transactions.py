"""The clinic lock, which serializes writes to one clinic's patients, images and worklist."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NewType

from sqlalchemy import select
from sqlalchemy.orm import Session

from retina_screening.db.database import Database
from retina_screening.db.models import Clinic
from retina_screening.db.visit_summaries import refresh_summaries

# Only `lock_clinic` creates one, so mypy rejects a call that passes a session without the lock.
ClinicSession = NewType("ClinicSession", Session)

_LOCKED_CLINIC_KEY = "locked_clinic_id"


@contextmanager
def clinic_transaction(database: Database, clinic_id: int) -> Iterator[ClinicSession]:
    """Open a write transaction that holds the lock of `clinic_id` until it ends.

    The clinic row is locked first, before any job row, so transactions cannot deadlock on the two.
    """
    with database.write_transaction() as session, lock_clinic(session, clinic_id) as clinic_session:
        yield clinic_session


@contextmanager
def lock_clinic(session: Session, clinic_id: int) -> Iterator[ClinicSession]:
    """Acquire the lock of `clinic_id` in the open write transaction of `session`.

    When the block succeeds, the summaries of the visits that it changed are recounted.
    """
    session.execute(select(Clinic.id).filter_by(id=clinic_id).with_for_update(key_share=True))
    session.info[_LOCKED_CLINIC_KEY] = clinic_id
    try:
        yield ClinicSession(session)
        session.flush()
        refresh_summaries(session.connection(), clinic_id)
    finally:
        del session.info[_LOCKED_CLINIC_KEY]


def require_clinic_lock(session: ClinicSession, clinic_id: int) -> None:
    """Raise `RuntimeError` unless `session` is an open `clinic_transaction` for `clinic_id`."""
    if (locked_id := session.info.get(_LOCKED_CLINIC_KEY)) != clinic_id:
        raise RuntimeError(f"The session must hold the lock of clinic_id={clinic_id}, but holds {locked_id}.")

"""Deletion of stored files that no image refers to.

The file store is not transactional. An `OrphanCandidate` is committed before a file can become an orphan,
so that a crash leaves no file that only a listing of the entire store could find.
"""

from contextlib import closing
from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from retina_screening.context import AppContext
from retina_screening.db.models import OrphanCandidate, utc_now
from retina_screening.db.transactions import clinic_transaction

# Until then, the upload or the worker that a candidate belongs to may still be writing.
CANDIDATE_LIFETIME = timedelta(days=1)


def schedule_deletion(session: Session, clinic_id: int, sha256: str) -> None:
    """Add an expired candidate, so that the next cleanup deletes both the row and an orphaned original."""
    session.add(
        OrphanCandidate(clinic_id=clinic_id, sha256=sha256, created_at=utc_now() - CANDIDATE_LIFETIME)
    )


def discard_candidate(context: AppContext, candidate: OrphanCandidate) -> None:
    """Delete the candidate of an upload that was refused, and its file unless an image has it."""
    with clinic_transaction(context.database, candidate.clinic_id) as session:
        context.files.delete_if_orphaned(session, candidate.clinic_id, candidate.sha256, None)
        session.execute(delete(OrphanCandidate).filter_by(id=candidate.id))


def delete_remnants(context: AppContext, clinic_id: int) -> None:
    """Delete the orphaned files and the copies of deleted rows that remain after an erasure."""
    delete_candidate_files(context, clinic_id)
    _truncate_write_ahead_log(context)


def delete_candidate_files(context: AppContext, clinic_id: int | None = None) -> None:
    """Delete the orphans among the candidates of one clinic, or of all clinics.

    This is safe during an upload, which stores its file again once it holds the clinic lock.
    """
    with context.database.read_session() as read_session:
        clinic_ids = read_session.scalars(select(OrphanCandidate.clinic_id).distinct()).all()
    for candidate_clinic_id in clinic_ids:
        if clinic_id not in (None, candidate_clinic_id):
            continue
        with clinic_transaction(context.database, candidate_clinic_id) as session:
            query = select(OrphanCandidate).filter_by(clinic_id=candidate_clinic_id)
            for candidate in session.scalars(query).all():
                context.files.delete_if_orphaned(
                    session, candidate.clinic_id, candidate.sha256, candidate.image_id
                )
                if utc_now() - candidate.created_at >= CANDIDATE_LIFETIME:
                    session.delete(candidate)


def delete_all_orphans(context: AppContext) -> int:
    """List the entire file store and delete its orphans. Return the number of originals and artifact sets."""
    orphan_count = 0
    for clinic_id, sha256, image_id in context.files.iterate_file_owners():
        with clinic_transaction(context.database, clinic_id) as session:
            orphan_count += context.files.delete_if_orphaned(session, clinic_id, sha256, image_id)
    return orphan_count


def _truncate_write_ahead_log(context: AppContext) -> None:
    """Checkpoint a SQLite database. Until then, the log and the main file keep copies of deleted rows."""
    if context.database.engine.dialect.name == "sqlite":
        with closing(context.database.engine.raw_connection()) as connection:
            connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")

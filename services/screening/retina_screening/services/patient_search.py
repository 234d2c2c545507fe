"""Search for patients by part of an id or a name."""

from collections.abc import Callable
from uuid import NIL, UUID

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import InstrumentedAttribute, Session, aliased

from retina_screening.db.models import Patient
from retina_screening.db.search_index import build_match_condition, find_matches
from retina_screening.db.search_text import build_search_text

# From this number of matches, testing each row of a list fills a page sooner than collecting the matches.
MAX_COLLECTED_MATCHES = 3000
# From this number, reading a list in its order fills a page sooner than looking up and sorting the matches.
MAX_SORTED_MATCHES = 300

_RECORD = aliased(Patient)

# Maps a model's `clinic_id` and patient row id to the condition that selects the rows of matching patients.
type PatientMatcher = Callable[[InstrumentedAttribute[int], InstrumentedAttribute[UUID]], ColumnElement[bool]]


def search_patients(session: Session, clinic_id: int, search_text: str | None) -> PatientMatcher:
    """Return a matcher of the clinic's patients whose id or name contains each word of `search_text`.

    A record that was merged also selects the patient that it was merged into.
    """
    if not search_text:
        return lambda clinic_column, _: clinic_column == clinic_id
    words = build_search_text(search_text).replace(",", " ").split() or [search_text]
    is_match = build_match_condition(_RECORD.search_text, words)
    matches = find_matches(session.connection(), clinic_id, words, MAX_COLLECTED_MATCHES)
    is_sparse = matches.row_count < min(MAX_SORTED_MATCHES, MAX_COLLECTED_MATCHES)

    # Unlike IS NOT NULL, the comparison with NIL uses the index.
    merge_condition = _RECORD.id.in_(matches.row_ids) if is_sparse else _RECORD.merged_into_id > NIL
    merged_into_ids = session.scalars(select(_RECORD.merged_into_id).where(merge_condition, is_match))
    target_ids = _follow_merges(session, set(merged_into_ids))

    def match_patient(
        clinic_column: InstrumentedAttribute[int], patient_column: InstrumentedAttribute[UUID]
    ) -> ColumnElement[bool]:
        condition: ColumnElement[bool]
        if matches.row_count < MAX_COLLECTED_MATCHES:
            condition = patient_column.in_(matches.row_ids)
        else:  # PostgreSQL would convert EXISTS to a hash of every match
            condition = select(is_match).where(_RECORD.id == patient_column).scalar_subquery()
        if target_ids:
            condition |= patient_column.in_(target_ids)
        # Sparse matches imply the clinic. A condition on it makes SQLite read the list in its order.
        return condition if is_sparse else (clinic_column == clinic_id) & condition

    return match_patient


def _follow_merges(session: Session, target_ids: set[UUID | None]) -> set[UUID]:
    """Return `target_ids` without None, and the ids of all patients that those were merged into."""
    patient_ids = set(filter(None, target_ids))
    if not patient_ids:
        return patient_ids
    next_ids = session.scalars(select(Patient.merged_into_id).where(Patient.id.in_(patient_ids)))
    return patient_ids | _follow_merges(session, set(next_ids))

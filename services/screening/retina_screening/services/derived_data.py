"""Verification and rebuilding of the search index and the visit summaries."""

from collections.abc import Iterator

from sqlalchemy import select

from retina_screening.db.database import Database
from retina_screening.db.models import Clinic
from retina_screening.db.search_index import is_search_index_consistent, rebuild_search_index
from retina_screening.db.transactions import clinic_transaction
from retina_screening.db.visit_summaries import is_month_consistent, list_months, rebuild_summaries


def verify_derived_data(database: Database) -> Iterator[str]:
    """Describe each difference from a recount. A clinic is locked for one month's recount at a time."""
    with database.write_transaction() as session:
        is_consistent = is_search_index_consistent(session.connection())
    if not is_consistent:
        yield "The search index differs from the patient records."
    for clinic in _list_clinics(database):
        with database.read_session() as session:
            months = list_months(session.connection(), clinic.id)
        for month in months:
            with clinic_transaction(database, clinic.id) as session:
                is_consistent = is_month_consistent(session.connection(), clinic.id, month)
            if not is_consistent:
                yield f"Clinic {clinic.name!r}: the statistics of {month} differ from a recount."


def rebuild_derived_data(database: Database) -> None:
    """Rebuild the search index, and the summaries of every clinic."""
    with database.write_transaction() as session:
        rebuild_search_index(session.connection())
    for clinic in _list_clinics(database):
        with clinic_transaction(database, clinic.id) as session:
            rebuild_summaries(session.connection(), clinic.id)


def _list_clinics(database: Database) -> list[Clinic]:
    with database.read_session() as session:
        return list(session.scalars(select(Clinic)))

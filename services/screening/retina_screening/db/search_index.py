"""The trigram index of `patients.search_text`, which the database maintains. Migration 0013 defines it.

The index only preselects candidates. `LIKE` decides each match, so the results equal those of a scan.
"""

from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

from sqlalchemy import (
    ARRAY,
    ColumnElement,
    Connection,
    Integer,
    Select,
    SQLColumnExpression,
    Text,
    Uuid,
    and_,
    cast,
    column,
    delete,
    exc,
    except_,
    func,
    insert,
    literal,
    select,
    table,
)

from retina_screening.db.models import Patient

TRIGRAM_LENGTH = 3

_PATIENTS = Patient.__table__.alias()
# SQLite only. FTS5 needs an integer key, and VACUUM or a dump may renumber the rowids of `patients`.
_ENTRIES = table(
    "patient_search_entries",
    column("id", Integer),
    column("patient_id", Uuid),
    column("clinic_id", Integer),
    column("search_text", Text),
)
# In FTS5, the column with the table's name takes queries and commands.
_TRIGRAMS = table(
    "patient_search_trigrams", column("rowid"), column("rank"), column("patient_search_trigrams")
)
_ENTRY_COLUMN_NAMES = ("patient_id", "clinic_id", "search_text")
_EXPECTED_ENTRIES = select(_PATIENTS.c.id, _PATIENTS.c.clinic_id, _PATIENTS.c.search_text)


class SearchMatches(NamedTuple):
    """The number of matching records, and a constant subquery of their row ids."""

    row_count: int
    row_ids: Select[UUID]


def is_search_index_object(name: str | None) -> bool:
    """Return whether a table or an index belongs to the search index, which no ORM model declares."""
    return name is not None and name.removeprefix("ix_").startswith("patient_search_")


def build_match_condition(search_text: SQLColumnExpression[str], words: Sequence[str]) -> ColumnElement[bool]:
    """Return the condition that the column `search_text` contains each of `words`. It uses no index."""
    return and_(*(search_text.contains(word, autoescape=True) for word in words))


def find_matches(connection: Connection, clinic_id: int, words: Sequence[str], limit: int) -> SearchMatches:
    """Return up to `limit` of the clinic's records that contain each of `words`, at any site."""
    matches = _select_matching_ids(connection.dialect.name, clinic_id, words).limit(limit).subquery()
    # As one JSON or array value, the ids cost the later queries no parameter each.
    if connection.dialect.name == "sqlite":
        row_count, ids = connection.execute(select(func.count(), func.json_group_array(matches.c[0]))).one()
        return SearchMatches(row_count, select(func.json_each(ids).table_valued("value").c.value))
    row_count, ids = connection.execute(select(func.count(), cast(func.array_agg(matches.c[0]), Text))).one()
    return SearchMatches(row_count, select(func.unnest(cast(literal(ids, Text), ARRAY(Uuid)))))


def _select_matching_ids(dialect_name: str, clinic_id: int, words: Sequence[str]) -> Select[UUID]:
    """Return a query for the row ids of the clinic's records that contain each of `words`, at any site.

    It scans the clinic's records only if every word is shorter than a trigram.
    """
    trigrams = {
        word[index : index + TRIGRAM_LENGTH]: None
        for word in words
        for index in range(len(word) - TRIGRAM_LENGTH + 1)
    }
    columns, query = _PATIENTS.c, select(_PATIENTS.c.id)
    if trigrams and dialect_name == "sqlite":
        fts_query = " ".join('"{}"'.format(trigram.replace('"', '""')) for trigram in trigrams)
        columns = _ENTRIES.c
        query = select(columns.patient_id).join_from(_TRIGRAMS, _ENTRIES, columns.id == _TRIGRAMS.c.rowid)
        query = query.where(_TRIGRAMS.c.patient_search_trigrams.match(fts_query))
    elif trigrams:
        hashes = func.hash_trigrams(" ".join(words))
        query = query.where(func.hash_trigrams(columns.search_text).bool_op("@>")(hashes))
    return query.where(columns.clinic_id == clinic_id, build_match_condition(columns.search_text, words))


def is_search_index_consistent(connection: Connection) -> bool:
    """Return whether SQLite's index agrees with `patients`. The transaction must hold the write lock.

    On PostgreSQL it is an ordinary index of that table, with no data of its own.
    """
    if connection.dialect.name != "sqlite":
        return True
    entries = select(*(_ENTRIES.c[name] for name in _ENTRY_COLUMN_NAMES))
    differences = except_(entries, _EXPECTED_ENTRIES), except_(_EXPECTED_ENTRIES, entries)
    if any(connection.execute(difference.limit(1)).first() for difference in differences):
        return False
    try:
        connection.execute(insert(_TRIGRAMS).values(patient_search_trigrams="integrity-check", rank=1))
    except exc.DatabaseError as error:
        if getattr(error.orig, "sqlite_errorname", None) != "SQLITE_CORRUPT_VTAB":
            raise
        return False
    return True


def rebuild_search_index(connection: Connection) -> None:
    """Rebuild SQLite's index from `patients`."""
    if connection.dialect.name == "sqlite":
        connection.execute(delete(_ENTRIES))
        connection.execute(insert(_ENTRIES).from_select(_ENTRY_COLUMN_NAMES, _EXPECTED_ENTRIES))
        connection.execute(insert(_TRIGRAMS).values(patient_search_trigrams="rebuild"))

"""Add a trigram index of `patients.search_text`. Neither form needs an extension or a superuser."""

import sqlite3

from alembic import op

from retina_core.exceptions import ConfigurationError

revision = "0013"
down_revision = "0012"

MIN_SQLITE_VERSION = (3, 42)  # the first with FTS5's option `secure-delete`

# GIN never deletes a key, so the keys are 16-bit hashes, from which an erased name cannot be read.
# The COST keeps the planner from computing them in a scan. Every search would read a long pending list.
POSTGRESQL_STATEMENTS = (
    """CREATE FUNCTION hash_trigrams(search_text text) RETURNS integer[]
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE COST 10000 AS $$
        SELECT ARRAY(
            SELECT hashtext(trigram) & 65535
            FROM generate_series(1, length(search_text) - 2) AS start_index,
                LATERAL (SELECT substr(search_text, start_index, 3) AS trigram) AS trigrams
            WHERE strpos(trigram, ' ') = 0
        )
    $$""",
    """CREATE INDEX ix_patient_search_trigrams ON patients USING gin (hash_trigrams(search_text))
    WITH (gin_pending_list_limit = 64)""",
)

_ADD_ENTRY = """
    INSERT INTO patient_search_entries (patient_id, clinic_id, search_text)
    VALUES (NEW.id, NEW.clinic_id, NEW.search_text);
    INSERT INTO patient_search_trigrams (rowid, search_text) VALUES (last_insert_rowid(), NEW.search_text);
"""
_REMOVE_ENTRY = """
    INSERT INTO patient_search_trigrams (patient_search_trigrams, rowid, search_text)
    SELECT 'delete', id, search_text FROM patient_search_entries WHERE patient_id = OLD.id;
    DELETE FROM patient_search_entries WHERE patient_id = OLD.id;
"""
SQLITE_STATEMENTS = (
    """CREATE TABLE patient_search_entries (
        id INTEGER PRIMARY KEY,
        patient_id CHAR(32) NOT NULL UNIQUE,
        clinic_id INTEGER NOT NULL,
        search_text TEXT NOT NULL
    )""",
    """CREATE VIRTUAL TABLE patient_search_trigrams USING fts5(
        search_text, content=patient_search_entries, content_rowid=id,
        tokenize='trigram case_sensitive 1', detail=none, columnsize=0
    )""",
    # By default, a deletion only appends a marker, and the row's trigrams stay in the file.
    "INSERT INTO patient_search_trigrams (patient_search_trigrams, rank) VALUES ('secure-delete', 1)",
    """INSERT INTO patient_search_entries (patient_id, clinic_id, search_text)
    SELECT id, clinic_id, search_text FROM patients""",
    "INSERT INTO patient_search_trigrams (patient_search_trigrams) VALUES ('rebuild')",
    f"CREATE TRIGGER patient_search_insert AFTER INSERT ON patients BEGIN {_ADD_ENTRY} END",
    f"CREATE TRIGGER patient_search_delete AFTER DELETE ON patients BEGIN {_REMOVE_ENTRY} END",
    f"""CREATE TRIGGER patient_search_update AFTER UPDATE OF id, clinic_id, search_text ON patients
    BEGIN {_REMOVE_ENTRY} {_ADD_ENTRY} END""",
)


def upgrade() -> None:
    """Create the index, and fill it."""
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    if is_sqlite and sqlite3.sqlite_version_info < MIN_SQLITE_VERSION:
        raise ConfigurationError(
            f"The embedded database requires SQLite 3.42 or later, but Python uses {sqlite3.sqlite_version}. "
            "Nothing was changed."
        )
    for statement in SQLITE_STATEMENTS if is_sqlite else POSTGRESQL_STATEMENTS:
        op.execute(statement)

"""The schema of the upload log, and its migration from the `deliveries` table of version 0.1.0."""

import ast
import json
import sqlite3
from datetime import datetime

CREATE_UPLOADS_TABLE = """
CREATE TABLE IF NOT EXISTS uploads (
    path BLOB PRIMARY KEY,          -- os.fsencode of the absolute path
    size_bytes INTEGER NOT NULL,
    modified_ns TEXT NOT NULL,      -- decimal: a file time outside 1678 to 2262 overflows INTEGER
    metadata TEXT NOT NULL,         -- JSON object from serialize_metadata
    status TEXT NOT NULL,           -- an UploadStatus value
    reason TEXT,
    image_ids TEXT NOT NULL,        -- JSON array
    advice_pending INTEGER NOT NULL,
    stored_at REAL                  -- Unix time; NULL for a row of version 0.1.0 until it is verified
)"""


def upgrade_schema(connection: sqlite3.Connection) -> None:
    """Create the `uploads` table and move any `deliveries` rows into it, in one transaction."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        connection.execute(CREATE_UPLOADS_TABLE)
        if connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'deliveries'").fetchone():
            _migrate_deliveries(connection)


def _migrate_deliveries(connection: sqlite3.Connection) -> None:
    rows = connection.execute(
        "SELECT path, stamp, facts, verdict, reason, image_ids, awaits_advice FROM deliveries"
    ).fetchall()
    for path, signature_repr, metadata_repr, status, reason, image_ids, advice_pending in rows:
        signature = _parse_repr(signature_repr)
        connection.execute(
            "REPLACE INTO uploads VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)",
            (
                path,
                int(signature["size"]),
                signature["modified_ns"],
                json.dumps(_parse_repr(metadata_repr)),
                status,
                reason,
                json.dumps(image_ids.split()),
                advice_pending,
            ),
        )
    connection.execute("DROP TABLE deliveries")


def _parse_repr(text: str) -> dict[str, str]:
    """Parse `Name(field=value, ...)` without evaluating it, and return the non-null fields as text."""
    try:
        call = ast.parse(text, mode="eval").body
        if not isinstance(call, ast.Call):
            raise ValueError(f"expected a call, got {type(call).__name__}")
        fields = {str(keyword.arg): _parse_value(keyword.value) for keyword in call.keywords}
    except (SyntaxError, TypeError, ValueError) as error:
        raise sqlite3.DataError("the table 'deliveries' has a malformed row") from error
    return {name: str(value) for name, value in fields.items() if value is not None}


def _parse_value(node: ast.expr) -> object:
    if isinstance(node, ast.Call):  # datetime.datetime(year, month, ...), always naive
        return datetime(*map(ast.literal_eval, node.args))  # noqa: DTZ001
    return ast.literal_eval(node)

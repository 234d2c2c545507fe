"""Searches of a service's database and file store."""

import hashlib
import json
import sqlite3
import subprocess
from contextlib import closing

from tests.support.servers import find_program


def dump_database(context):
    """Return the SQL dump that the database's own tool writes."""
    if database_url := context.settings.database_url:
        return subprocess.check_output([find_program("pg_dump"), database_url])
    with closing(sqlite3.connect(context.data_directory / "retina.sqlite")) as connection:
        return "\n".join(connection.iterdump()).encode()


def find_traces(context, *values):
    """Return the `values` that occur in the dump or in a file of the data directory, SQLite's included.

    A string also matches its JSON encoding, and file content also matches its SHA-256 digest.
    """
    paths = [path for path in context.data_directory.rglob("*") if path.is_file()]
    # Closing a SQLite file would release the locks that this process holds on it, so `cat` reads the files.
    contents = subprocess.run(["cat", *paths], stdin=subprocess.DEVNULL, capture_output=True).stdout
    stored_content = dump_database(context) + contents + str(paths).encode()

    def list_encodings(value):
        if isinstance(value, bytes):
            return [value, hashlib.sha256(value).hexdigest().encode()]
        escaped = json.dumps(value)[1:-1]
        return [value.encode(), escaped.encode(), escaped.replace("\\", "\\\\").encode()]

    return [
        value for value in values if any(encoding in stored_content for encoding in list_encodings(value))
    ]

"""Insertion of many rows with one statement and one JSON parameter."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic_core import to_json
from sqlalchemy import JSON, ColumnElement, Connection, Text, cast, func, insert, literal, select

from retina_screening.db.models import Base


def insert_rows(
    connection: Connection,
    model: type[Base],
    rows: Sequence[Mapping[str, object]],
    shared_values: Mapping[str, object],
) -> None:
    """Insert the non-empty `rows`, which have equal keys, each extended by `shared_values`.

    `executemany` converts each value in Python, and makes SQLite flush its search index after each row.
    No column type converts the values of `rows`: a UUID must be its `hex`, and a timestamp must be shared.
    """
    columns = model.__table__.c
    document = literal(to_json(rows).decode(), Text)
    is_sqlite = connection.dialect.name == "sqlite"
    elements = func.json_each(document) if is_sqlite else func.json_array_elements(cast(document, JSON))
    element = elements.table_valued("value").c.value

    def extract_field(name: str) -> ColumnElement[Any]:
        field = element.op("->>", return_type=Text)(literal(name, Text))
        return field if is_sqlite else cast(field, columns[name].type)  # SQLite stores dates as text

    query = select(
        *map(extract_field, rows[0]),
        *(literal(value, columns[name].type) for name, value in shared_values.items()),
    )
    connection.execute(insert(model).from_select([*rows[0], *shared_values], query))

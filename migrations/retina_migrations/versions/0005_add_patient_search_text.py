"""Add the normalized text by which patients are searched."""

import sqlalchemy as sa
from alembic import op

from retina_screening.db.search_text import build_search_text

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    """Add `patients.search_text`, and fill it."""
    op.add_column("patients", sa.Column("search_text", sa.Text, nullable=False, server_default=""))
    patients = sa.table("patients", *map(sa.column, ("id", "identifier", "name", "search_text")))
    connection = op.get_bind()
    parameters = [
        {"patient_id": row.id, "search_text": build_search_text(row.identifier, row.name)}
        for row in connection.execute(sa.select(patients))
    ]
    if parameters:
        connection.execute(sa.update(patients).where(patients.c.id == sa.bindparam("patient_id")), parameters)

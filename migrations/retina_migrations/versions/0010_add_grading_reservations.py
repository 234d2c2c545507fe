"""Add the reservations that keep two graders from being assigned the same visit."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    """Create `grading_reservations`."""
    op.create_table(
        "grading_reservations",
        sa.Column("visit_id", sa.Text, sa.ForeignKey("visits.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("key_id", sa.Uuid, sa.ForeignKey("keys.id"), nullable=False),
        sa.Column("expires_at", sa.DateTime, nullable=False),
    )

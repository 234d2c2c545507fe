"""Store the versions of each clinic's triage thresholds."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    """Create `operating_points`."""
    op.create_table(
        "operating_points",
        sa.Column("id", sa.Uuid, primary_key=True),
        sa.Column("clinic_id", sa.Integer, sa.ForeignKey("clinics.id"), nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("key_id", sa.Uuid, sa.ForeignKey("keys.id"), nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("model_version", sa.Text, nullable=False),
        sa.Column("thresholds", sa.JSON, nullable=False),
        sa.Column("model_thresholds", sa.JSON, nullable=False),
        sa.UniqueConstraint("clinic_id", "version"),
    )

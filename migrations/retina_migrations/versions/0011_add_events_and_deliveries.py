"""Add the event feed, the webhooks and PACS that subscribe to it, and the deliveries to them."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    """Create `events`, `destinations` and `deliveries`."""
    _create_clinic_table(
        "events",
        sa.Column("sequence", sa.BigInteger, nullable=False),
        sa.Column("type", sa.Text, nullable=False),
        sa.Column("visit_id", sa.Text, nullable=False),
        sa.Column("site", sa.Text),
        sa.Column("merged_into_id", sa.Text),
        sa.Column("patient_id", sa.Uuid, sa.ForeignKey("patients.id", ondelete="CASCADE"), index=True),
        sa.Column("visit_version", sa.Integer),
        sa.Column("outcome", sa.Text),
        sa.Column("urgent", sa.Boolean),
        sa.Column("awaits_second_grading", sa.Boolean, nullable=False),
        sa.Column("report_status", sa.Text),
        sa.Column("report_digest", sa.Text),
        sa.Column("is_amended", sa.Boolean, nullable=False),
        sa.UniqueConstraint("clinic_id", "sequence"),
        sa.Index(None, "visit_id", "sequence"),
    )
    _create_clinic_table(
        "destinations",
        sa.Column("type", sa.Text, nullable=False),
        sa.Column("url", sa.Text),
        sa.Column("secret", sa.Text),
        sa.Column("host", sa.Text),
        sa.Column("port", sa.Integer),
        sa.Column("called_ae_title", sa.Text),
        sa.Column("calling_ae_title", sa.Text),
        sa.Column("paper", sa.Text),
        sa.Column("automatic_delay_seconds", sa.Integer),
        sa.Index(None, "clinic_id"),
    )
    _create_clinic_table(
        "deliveries",
        sa.Column(
            "destination_id", sa.Uuid, sa.ForeignKey("destinations.id", ondelete="CASCADE"), nullable=False
        ),
        sa.Column(
            "event_id", sa.Uuid, sa.ForeignKey("events.id", ondelete="CASCADE"), nullable=False, index=True
        ),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("attempt_count", sa.Integer, nullable=False),
        sa.Column("next_attempt_at", sa.DateTime),
        sa.Column("lease_id", sa.Uuid),
        sa.Column("last_attempt_at", sa.DateTime),
        sa.Column("last_error", sa.Text),
        sa.Index(None, "destination_id", "status", "next_attempt_at"),
        sa.Index(None, "clinic_id", "created_at", "id"),
    )


def _create_clinic_table(name: str, *items: sa.schema.SchemaItem) -> None:
    op.create_table(
        name,
        sa.Column("id", sa.Uuid, primary_key=True),
        sa.Column("clinic_id", sa.Integer, sa.ForeignKey("clinics.id"), nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        *items,
    )

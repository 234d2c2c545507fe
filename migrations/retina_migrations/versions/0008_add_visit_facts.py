"""Add the fact table of the statistics. The first evaluation of each migrated visit fills it."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    """Create `visit_facts`."""
    op.create_table(
        "visit_facts",
        sa.Column("visit_id", sa.Text, nullable=False),
        sa.Column("clinic_id", sa.Integer, nullable=False),
        sa.Column("month", sa.Text, nullable=False),
        sa.Column("site", sa.Text),
        sa.Column("camera", sa.Text),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("flags", sa.Integer, nullable=False),
        sa.Column("start_date", sa.Date, nullable=False),
        sa.Column("referral_due_date", sa.Date),
        sa.Column("seconds_to_grade", sa.Integer),
        sa.Column("awaits_retake", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("visit_id", name="pk_visit_facts"),
        sa.ForeignKeyConstraint(
            ["visit_id"], ["visits.id"], name="fk_visit_facts_visit_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["clinic_id"], ["clinics.id"], name="fk_visit_facts_clinic_id"),
    )
    op.create_index("ix_visit_facts_awaits_retake", "visit_facts", ["clinic_id", "awaits_retake", "visit_id"])
    group_columns = ["clinic_id", "month", "site", "camera", "outcome", "flags"]
    value_columns = ["start_date", "referral_due_date", "seconds_to_grade"]
    op.create_index("ix_visit_facts_groups", "visit_facts", group_columns + value_columns)

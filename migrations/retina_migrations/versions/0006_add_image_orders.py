"""Add the order and the patient name that are sent with an image, and the order in its header."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    """Add five nullable columns to `images`."""
    for name in ("order_id", "study_uid", "file_order_id", "file_study_uid", "given_patient_name"):
        op.add_column("images", sa.Column(name, sa.Text))

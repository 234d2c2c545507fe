"""Record when each key last uploaded an image, for the cards of the upload page."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    """Add `uploaded_at` and `is_bulk` to `image_uploaders`, with an index."""
    op.add_column("image_uploaders", sa.Column("uploaded_at", sa.DateTime))
    op.add_column("image_uploaders", sa.Column("is_bulk", sa.Boolean))
    op.create_index(
        "ix_image_uploaders_key_id_is_bulk_uploaded_at",
        "image_uploaders",
        ["key_id", "is_bulk", "uploaded_at"],
    )

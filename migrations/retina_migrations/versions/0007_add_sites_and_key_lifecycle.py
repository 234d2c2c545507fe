"""Store sites as records, and add site limits, expiry, rotation and single sign-on to the keys."""

from datetime import UTC, datetime
from uuid import uuid4

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    """Create the tables and columns, and a site for each name that is in use."""
    sites = op.create_table(
        "sites",
        sa.Column("id", sa.Uuid, primary_key=True),
        sa.Column("clinic_id", sa.Integer, sa.ForeignKey("clinics.id"), nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("is_active", sa.Boolean, nullable=False),
        sa.UniqueConstraint("clinic_id", "name"),
    )
    op.create_table(
        "patient_sites",
        sa.Column("patient_id", sa.Uuid, sa.ForeignKey("patients.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("site_id", sa.Uuid, sa.ForeignKey("sites.id"), primary_key=True),
    )
    op.add_column("keys", sa.Column("site_id", sa.Uuid))
    op.add_column("keys", sa.Column("site_ids", sa.JSON))
    for name in ("expires_at", "last_used_at", "previous_secret_expires_at"):
        op.add_column("keys", sa.Column(name, sa.DateTime))
    for name in ("previous_secret_hash", "oidc_issuer", "oidc_subject"):
        op.add_column("keys", sa.Column(name, sa.Text))
    op.create_index("ix_keys_previous_secret_hash", "keys", ["previous_secret_hash"])
    op.create_index(
        "ix_keys_oidc_subject_oidc_issuer_clinic_id",
        "keys",
        ["oidc_subject", "oidc_issuer", "clinic_id"],
        unique=True,
    )
    _create_sites(sites)


def _create_sites(sites: sa.Table) -> None:
    """Make each upload key's holder its site. Other holders are people, so their sites are inactive."""
    connection = op.get_bind()
    keys = sa.table("keys", *map(sa.column, ("clinic_id", "owner", "role", "site_id")))
    images = sa.table("images", *map(sa.column, ("clinic_id", "site")))
    is_upload_key = keys.c.role == "upload"
    key_sites = set(connection.execute(sa.select(keys.c.clinic_id, keys.c.owner).where(is_upload_key)))
    image_sites = set(connection.execute(sa.select(images).distinct()))
    now = datetime.now(UTC).replace(tzinfo=None)
    rows = [
        {
            "id": uuid4(),
            "clinic_id": clinic_id,
            "created_at": now,
            "name": name,
            "is_active": (clinic_id, name) in key_sites,
        }
        for clinic_id, name in key_sites | image_sites
        if name
    ]
    op.bulk_insert(sites, rows)
    site_id = sa.select(sites.c.id).where(sites.c.clinic_id == keys.c.clinic_id, sites.c.name == keys.c.owner)
    connection.execute(sa.update(keys).where(is_upload_key).values(site_id=site_id.scalar_subquery()))

"""API keys and browser sessions."""

from datetime import datetime
from uuid import UUID

from sqlalchemy import (
    JSON,
    ForeignKey,
    Index,
    UniqueConstraint,
)
from sqlalchemy.orm import Mapped, mapped_column, relationship

from retina_screening.db.models.base import Base, Clinic, ClinicScopedModel
from retina_screening.enums import (
    Role,
)


class ApiKey(ClinicScopedModel):
    """An API key, or the account of a single sign-on user. Only the SHA-256 hash of a secret is stored."""

    __tablename__ = "keys"
    # The constraint keeps its original name because SQLite cannot rename constraints.
    __table_args__ = (
        UniqueConstraint("secret_hash", name="uq_keys_digest"),
        Index(None, "oidc_subject", "oidc_issuer", "clinic_id", unique=True),
    )

    secret_hash: Mapped[str]
    role: Mapped[Role]
    owner: Mapped[str | None]
    site_id: Mapped[UUID | None]  # the site of uploads that name none
    site_ids: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))  # None means every site
    expires_at: Mapped[datetime | None]
    last_used_at: Mapped[datetime | None]
    # After a rotation, the replaced secret stays valid until `previous_secret_expires_at`.
    previous_secret_hash: Mapped[str | None] = mapped_column(index=True)
    previous_secret_expires_at: Mapped[datetime | None]
    # The `iss` and `sub` claims of a single sign-on user, whose secret is never disclosed.
    oidc_issuer: Mapped[str | None]
    oidc_subject: Mapped[str | None]
    revoked_at: Mapped[datetime | None]
    bucket_full_at: Mapped[datetime | None]  # the time at which the rate limit's token bucket is full again

    clinic: Mapped[Clinic] = relationship(lazy="joined")


class BrowserSession(Base):
    """A browser session that acts with the permissions of an API key."""

    __tablename__ = "browser_sessions"

    token_hash: Mapped[str] = mapped_column(primary_key=True)
    key_id: Mapped[UUID] = mapped_column(ForeignKey("keys.id"))
    expires_at: Mapped[datetime]

"""Schemas of API keys and single sign-on users."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Literal, Self
from uuid import UUID

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field

from retina_core.exceptions import InputError
from retina_screening.db.models import ApiKey, Site, utc_now
from retina_screening.enums import Role
from retina_screening.validation import LongText

KeyStatus = Literal["active", "expired", "revoked"]

MAX_OVERLAP_HOURS = 720
MAX_EXPIRY = datetime(2200, 1, 1, tzinfo=UTC)
_ROLE_DESCRIPTION = "The role, which determines the permitted routes."
_SITE_DESCRIPTION = "The name of the site of uploads that name none."
_SITES_DESCRIPTION = "The names of the sites that the key is limited to. Null means every site."
_EXPIRY_DESCRIPTION = "When the key stops working. Null means never."


def _validate_expiry(timestamp: datetime) -> datetime:
    if timestamp >= MAX_EXPIRY:
        raise InputError(f"must be before the year {MAX_EXPIRY.year}")
    return timestamp


class KeyUpdateRequest(BaseModel):
    """Changes to a key. An omitted field keeps its value."""

    model_config = ConfigDict(extra="forbid")

    site_name: LongText | None = Field(None, alias="site", description=_SITE_DESCRIPTION)
    site_names: list[LongText] | None = Field(
        None, alias="sites", min_length=1, description=_SITES_DESCRIPTION
    )
    expires_at: Annotated[AwareDatetime, AfterValidator(_validate_expiry)] | None = Field(
        None, description=_EXPIRY_DESCRIPTION
    )


class KeyRequest(KeyUpdateRequest):
    """A new key."""

    role: Role = Field(description=_ROLE_DESCRIPTION)
    owner: LongText = Field(alias="holder", description="The person or device that will use the key.")


class KeyRotationRequest(BaseModel):
    """The options of a rotation."""

    model_config = ConfigDict(extra="forbid")

    overlap_hours: int = Field(
        0, ge=0, le=MAX_OVERLAP_HOURS, description="How long the replaced secret stays valid."
    )


class KeyResponse(BaseModel):
    """An API key without its secret, or a single sign-on user."""

    id: UUID = Field(description="The `key_id` of audit entries.")
    type: Literal["key", "user"] = Field(description="`user` for the account of a single sign-on user.")
    clinic: str = Field(description="The clinic's name.")
    role: Role = Field(description=_ROLE_DESCRIPTION)
    holder: str | None = Field(description="The person or device that uses the key.")
    site: str | None = Field(description=_SITE_DESCRIPTION)
    sites: list[str] | None = Field(description=_SITES_DESCRIPTION)
    status: KeyStatus = Field(description="Only an active key is accepted.")
    created_at: datetime = Field(description="When the key was created, or the user first signed in.")
    expires_at: datetime | None = Field(description=_EXPIRY_DESCRIPTION)
    last_used_at: datetime | None = Field(description="The last recorded request, to within 10 minutes.")
    previous_secret_expires_at: datetime | None = Field(
        description="When the secret that the last rotation replaced expires."
    )

    @classmethod
    def from_key(cls, api_key: ApiKey, sites: Sequence[Site]) -> Self:
        """Build the response. `sites` must include the key's sites."""
        is_expired = api_key.expires_at is not None and api_key.expires_at <= utc_now()
        return cls(
            id=api_key.id,
            type="user" if api_key.oidc_subject else "key",
            clinic=api_key.clinic.name,
            role=api_key.role,
            holder=api_key.owner,
            site=next((site.name for site in sites if site.id == api_key.site_id), None),
            sites=api_key.site_ids and [site.name for site in sites if str(site.id) in api_key.site_ids],
            status="revoked" if api_key.revoked_at else "expired" if is_expired else "active",
            created_at=api_key.created_at,
            expires_at=api_key.expires_at,
            last_used_at=api_key.last_used_at,
            previous_secret_expires_at=api_key.previous_secret_expires_at,
        )


class IssuedKeyResponse(KeyResponse):
    """A key with its new secret."""

    secret: str = Field(description="The bearer token. It is not stored, so no later response has it.")

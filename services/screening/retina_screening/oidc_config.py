"""Settings of single sign-on, read from `RETINA_OIDC_*` environment variables."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from retina_screening.enums import Role

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


def _validate_issuer(url: str) -> str:
    parts = urlsplit(url)
    if not (parts.scheme == "https" and parts.hostname) and not (
        parts.scheme == "http" and parts.hostname in _LOOPBACK_HOSTS
    ):
        raise ValueError("must be an https:// URL, or an http:// URL of localhost")
    return url


def _parse_role_mapping(text: object) -> object:
    """Parse `ROLE=VALUE;ROLE=VALUE`. A value can contain `=` and commas, as an LDAP name does."""
    if not isinstance(text, str):
        return text
    pairs = [[part.strip() for part in entry.split("=", 1)] for entry in text.split(";") if entry.strip()]
    if not pairs or not all(len(pair) == 2 and all(pair) for pair in pairs):
        raise ValueError("must have the form ROLE=CLAIM_VALUE;ROLE=CLAIM_VALUE")
    return pairs


class OidcSettings(BaseSettings):
    """One field for each variable in docs/sign-on.md."""

    model_config = SettingsConfigDict(env_prefix="RETINA_OIDC_", env_ignore_empty=True)

    issuer: Annotated[str, AfterValidator(_validate_issuer)]
    client_id: str
    client_secret: SecretStr
    clinic: str
    # No default: a claim value such as "admin" may denote the administrators of another application.
    roles: Annotated[list[tuple[Role, str]], NoDecode, BeforeValidator(_parse_role_mapping)]
    roles_claim: str = "roles"
    sites_claim: str | None = None
    scopes: str = Field(default="profile email", description="Requested in addition to `openid`.")

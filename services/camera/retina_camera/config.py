"""Settings of the camera clients, read from RETINA_* environment variables."""

import hashlib
from pathlib import Path

import httpx2
import platformdirs
from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from retina_core.exceptions import ConfigurationError

DEFAULT_URL = "http://127.0.0.1:8000"


class CameraSettings(BaseSettings):
    """The service URL, the API key and the directory for the clients' state."""

    model_config = SettingsConfigDict(
        env_prefix="RETINA_", env_ignore_empty=True, str_strip_whitespace=True, frozen=True
    )

    url: str = DEFAULT_URL
    api_key: str = Field(default="", repr=False)
    state_dir: Path = Field(default_factory=lambda: platformdirs.user_state_path("retina", appauthor=False))

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        try:
            parsed_url = httpx2.URL(url or DEFAULT_URL)
        except httpx2.InvalidURL:
            parsed_url = httpx2.URL()
        if parsed_url.scheme not in ("http", "https") or not parsed_url.host:
            raise ValueError(f"RETINA_URL must be an http or https URL such as {DEFAULT_URL}, not {url!r}.")
        return url or DEFAULT_URL

    @field_validator("api_key")
    @classmethod
    def _validate_api_key(cls, api_key: str) -> str:
        if not (api_key and api_key.isascii() and api_key.isprintable()):
            raise ValueError("Set RETINA_API_KEY to this camera's API key. `retina keys create` creates one.")
        return api_key

    @property
    def upload_log_path(self) -> Path:
        """Path of the upload log for this URL and API key; the digest keeps the key out of the name."""
        digest = hashlib.sha256(f"{self.url.rstrip('/')} {self.api_key}".encode()).hexdigest()
        return self.state_dir / f"journal-{digest[:16]}.sqlite"

    @property
    def line_claims_path(self) -> Path:
        """Path of the database of `LineClaims`."""
        return self.state_dir / "list-lines.sqlite"


def load_camera_settings() -> CameraSettings:
    """Read the settings from the environment, raising `ConfigurationError` if one is invalid."""
    try:
        return CameraSettings()
    except ValidationError as error:
        # `str(error)` would include the input values, and therefore the API key.
        messages = (detail["msg"].removeprefix("Value error, ") for detail in error.errors())
        raise ConfigurationError(" ".join(messages)) from None


def create_private_directory(directory: Path) -> None:
    """Create `directory`, if it does not exist, with access for the current user only."""
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigurationError(f"Cannot create the directory {directory}: {error.strerror}.") from error

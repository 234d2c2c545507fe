"""Service settings, read from `RETINA_*` environment variables."""

import os
import re
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, IPvAnyNetwork, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from retina_core.exceptions import ConfigurationError
from retina_core.options import Grouping, JunctionMethod, Options, Segmenter
from retina_screening.oidc_config import OidcSettings

MAX_DEFAULT_WORKERS = 4
_STORAGE_URL_PATTERN = re.compile(r"s3://[\w.-]+(/[\w.-]+)*/?")


def _split_commas(value: object) -> object:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


class Settings(BaseSettings):
    """One field for each variable in docs/operations.md. URLs can hold passwords, so `repr` omits them."""

    model_config = SettingsConfigDict(env_prefix="RETINA_", env_ignore_empty=True)

    data_dir: Path = Path("retina-data")
    database_url: str | None = Field(default=None, repr=False)
    broker_url: str | None = Field(default=None, repr=False)
    storage_url: str | None = Field(default=None, repr=False)
    workers: int = Field(default=min(os.process_cpu_count() or 1, MAX_DEFAULT_WORKERS), ge=0)
    lease_seconds: float = Field(default=30, gt=0)
    timeout_seconds: float = Field(default=300, gt=0)
    reserve_mib: int = Field(default=256, ge=0)
    requests_a_minute: int = Field(default=12_000, gt=0)
    queued_jobs: int = Field(default=100_000, gt=0)
    webhook_networks: Annotated[list[IPvAnyNetwork], NoDecode, BeforeValidator(_split_commas)] = []
    delivery_timeout_seconds: float = Field(default=30, gt=0)
    segmenter: Segmenter = Options.segmenter
    junctions: JunctionMethod = Options.junctions
    grouping: Grouping = Options.grouping
    models: Path | None = None

    def get_analysis_options(self) -> Options:
        """Return the pipeline options that these settings select."""
        return Options(
            segmenter=self.segmenter, junctions=self.junctions, grouping=self.grouping, models=self.models
        )


def read_settings() -> Settings:
    """Read the settings from the environment, or raise `ConfigurationError` naming each invalid variable."""
    settings = _read_environment(Settings)
    # The message omits the value, which can hold credentials.
    if settings.storage_url and not _STORAGE_URL_PATTERN.fullmatch(settings.storage_url):
        raise ConfigurationError("RETINA_STORAGE_URL must have the form s3://BUCKET or s3://BUCKET/PREFIX.")
    return settings


def read_oidc_settings() -> OidcSettings | None:
    """Read the settings of single sign-on, or return None if no `RETINA_OIDC_*` variable is set."""
    is_configured = any(name.startswith("RETINA_OIDC_") and value for name, value in os.environ.items())
    return _read_environment(OidcSettings) if is_configured else None


def _read_environment[Model: BaseSettings](model: type[Model]) -> Model:
    try:
        return model()
    except ValidationError as error:
        messages = []
        for detail in error.errors():
            name = f"{model.model_config['env_prefix']}{str(detail['loc'][0]).upper()}"
            # The input of a missing field is every other value, including secrets.
            is_missing = detail["type"] == "missing"
            messages.append(
                f"{name} is required." if is_missing else f"{name}={detail['input']!r}: {detail['msg']}."
            )
        raise ConfigurationError(" ".join(messages)) from None

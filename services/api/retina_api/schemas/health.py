"""The schema of the health routes."""

from typing import Literal

from pydantic import BaseModel, Field


class HealthStatus(BaseModel):
    """A successful health check. A failed one is a problem document."""

    status: Literal["ok", "ready"] = Field(description="`ok` for liveness, and `ready` for readiness.")

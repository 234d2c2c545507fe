"""Schemas of a clinic's sites."""

from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field, StrictBool

from retina_screening.validation import ShortText

_NAME_DESCRIPTION = "The site's name, unique in the clinic whatever its letter case."


class SiteRequest(BaseModel):
    """A new site."""

    model_config = ConfigDict(extra="forbid")

    name: ShortText = Field(description=_NAME_DESCRIPTION)


class SiteUpdateRequest(BaseModel):
    """Changes to a site. An omitted field keeps its value."""

    model_config = ConfigDict(extra="forbid")

    name: ShortText | None = Field(None, description="The new name, also for stored images and visits.")
    is_active: StrictBool | None = Field(None, description="False removes the site from uploads' choices.")


class SiteResponse(BaseModel):
    """A location where images are captured."""

    model_config = ConfigDict(from_attributes=True)

    id: UUID = Field(description="The site's id.")
    name: str = Field(description=_NAME_DESCRIPTION)
    is_active: bool = Field(description="Whether an upload can select the site.")

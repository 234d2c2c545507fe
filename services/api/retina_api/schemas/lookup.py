"""Schemas of the lookup by which a client verifies that its uploads are still stored."""

from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field

from retina_screening.limits import MAX_QUERY_PARAMETERS


class ImageLookupRequest(BaseModel):
    """The ids of the images to look up."""

    model_config = ConfigDict(extra="forbid")

    ids: list[UUID] = Field(max_length=MAX_QUERY_PARAMETERS, description="The image ids.")


class ImageLookupItem(BaseModel):
    """An image that is stored."""

    id: UUID = Field(description="The image's id.")
    held: bool = Field(description="True if the image has no patient and is excluded from reports.")


class ImageLookupResponse(BaseModel):
    """The requested images that exist in the clinic."""

    items: list[ImageLookupItem] = Field(description="The images that exist.")

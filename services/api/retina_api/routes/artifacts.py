"""Routes for an image's rendered artifacts and its original file."""

from typing import Annotated
from uuid import UUID

from fastapi import Path

from retina_api.auth import create_authenticated_router, require_roles
from retina_api.dependencies import ContextDep, CurrentApiKey
from retina_api.responses import JpegResponse, PngResponse, StoredFileResponse
from retina_screening.enums import READER_ROLES
from retina_screening.services import images

router = create_authenticated_router("Images")


@router.get(
    "/images/{image_id}/overlay",
    status_code=200,
    response_class=JpegResponse,
    openapi_extra=require_roles(READER_ROLES),
)
def get_overlay(image_id: UUID, context: ContextDep, api_key: CurrentApiKey) -> JpegResponse:
    """Return the image annotated with its vessels, junctions, disc and fovea."""
    return JpegResponse(images.get_artifact(context, api_key, image_id, "overlay.jpg"))


@router.get(
    "/images/{image_id}/preview",
    status_code=200,
    response_class=JpegResponse,
    openapi_extra=require_roles(READER_ROLES),
)
def get_preview(image_id: UUID, context: ContextDep, api_key: CurrentApiKey) -> JpegResponse:
    """Return the image without annotations, on the grid of the overlay and the masks."""
    return JpegResponse(images.get_artifact(context, api_key, image_id, "preview.jpg"))


@router.get(
    "/images/{image_id}/masks/{name}",
    status_code=200,
    response_class=PngResponse,
    openapi_extra=require_roles(READER_ROLES),
)
def get_mask(
    image_id: UUID,
    name: Annotated[str, Path(description="A mask such as `vessels`, or a layer such as `layer_junctions`.")],
    context: ContextDep,
    api_key: CurrentApiKey,
) -> PngResponse:
    """Return the mask or layer `name`. The suffix `.png` is optional."""
    return PngResponse(images.get_artifact(context, api_key, image_id, f"{name.removesuffix('.png')}.png"))


@router.get(
    "/images/{image_id}/original",
    status_code=200,
    response_class=StoredFileResponse,
    openapi_extra=require_roles(READER_ROLES),
)
def get_original(image_id: UUID, context: ContextDep, api_key: CurrentApiKey) -> StoredFileResponse:
    """Return the uploaded bytes unchanged."""
    file, download_name = images.get_original(context, api_key, image_id)
    return StoredFileResponse(file, download_name)

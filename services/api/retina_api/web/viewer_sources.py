"""What the workstation's viewer loads for each image. No image is decoded."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from uuid import UUID

from retina_api.web.templating import encode_data_url
from retina_screening.db.models import Image
from retina_screening.storage.image_files import ImageFileStore

_BROWSER_FORMATS = ("jpeg", "png")


@dataclass(frozen=True)
class ViewerSource:
    """One view of an image. The script draws `full_size_url` over `url` once it has loaded."""

    url: str | None  # None if a browser cannot display the image
    is_preview: bool = False
    layer_urls: dict[str, str] = field(default_factory=dict)
    full_size_url: str | None = None
    geometry: object = None  # the content of viewer.json
    is_optional: bool = False  # the grader may sign without viewing it


def list_visit_sources(
    files: ImageFileStore, images: Sequence[Image], previous_images: Sequence[Image]
) -> dict[UUID, list[ViewerSource]]:
    """Return at least one view of each image, by image id.

    The first preview of each eye in `images` is embedded, so that the visit appears without another request.
    """
    first_images = {image.effective_eye: image for image in reversed(images)}.values()
    return {
        image.id: _list_sources(files, image, embeds_preview=image in first_images)
        for image in (*images, *previous_images)
    }


def _list_sources(files: ImageFileStore, image: Image, *, embeds_preview: bool) -> list[ViewerSource]:
    artifacts = files.list_display_artifacts(image)
    urls = {name: f"/grading/images/{image.id}/{name}" for name in artifacts}
    original_url = f"/v1/images/{image.id}/original" if image.file_format in _BROWSER_FORMATS else None
    full_size_url = urls.get("full_size.jpg", original_url)
    if (preview := artifacts.get("preview.jpg")) is None:
        return [ViewerSource(full_size_url)]
    preview_url = encode_data_url("preview.jpg", preview) if embeds_preview else urls["preview.jpg"]
    layer_urls = {
        name.removeprefix("layer_").removesuffix(".png"): url
        for name, url in urls.items()
        if name.startswith("layer_")
    }
    if geometry_file := artifacts.get("viewer.json"):
        return [
            ViewerSource(preview_url, True, layer_urls, full_size_url, json.loads(geometry_file.read_bytes()))
        ]
    # Release 0.1.0 did not store the grid's position in the original, so the layers fit only the preview.
    originals = [ViewerSource(full_size_url, is_optional=True)] if full_size_url else []
    return [ViewerSource(preview_url, True, layer_urls), *originals]

"""The first stage of the pipeline: from decoded pixels to one retina on the working grid."""

from dataclasses import dataclass

import numpy as np

from retina_core.anatomy.landmarks import MIN_LANDMARK_PROBABILITY
from retina_core.anatomy.laterality import CAMERA_INVERSION_PRIOR, LENS_INVERSION_PRIOR
from retina_core.anatomy.localization import Localization, localize_landmarks
from retina_core.anatomy.readability import compute_illuminated_fraction
from retina_core.composite import validate_field_angle, validate_single_field
from retina_core.exceptions import RejectedImageError
from retina_core.imaging.field_of_view import create_thumbnail, find_field_of_view, find_lens_aperture
from retina_core.imaging.graphics import find_graphics, remove_graphics
from retina_core.imaging.grid import GridImage
from retina_core.imaging.monochrome import is_monochrome, remove_tint
from retina_core.models.registry import Model
from retina_core.options import Modality
from retina_core.utils.typing import Array

MIN_IMAGE_SIZE_PX = 400
# Resampling allocates a square around the field, so its memory grows with the square of the longer side.
MAX_SIDE_RATIO = 10
MIN_RETINA_DIAMETER_PX = 360
CONFIDENT_NOT_RETINA_PROBABILITY = 0.9
# In 8-bit levels. In a darker image, the detected field may be only its brightest part.
MIN_FIELD_BRIGHTNESS = 22
MIN_CLASSIFIABLE_ILLUMINATED_FRACTION = 0.7

WIDE_FIELD_REASON = (
    "This is a wide-field picture, which is out of scope. Send a 30° to 60° picture of the posterior pole."
)
LENS_WARNING = "The picture was taken through a handheld lens. Only the circle inside the lens was analysed."
MONOCHROME_WARNING = "The picture is monochrome, so it was not analysed as a colour photograph."
GRAPHICS_WARNING = "Text or markers in the picture were left out of the analysis."


@dataclass(frozen=True)
class PreparedImage:
    """One retina on the grid, corrected for its aspect ratio, tint and burned-in graphics."""

    retina: GridImage
    localization: Localization
    modality: Modality
    graphics_mask: Array | None
    inversion_prior: float
    """The probability that the device rotated the image by 180°."""
    warnings: list[str]


def prepare_image(pixels: Array, stated_modality: Modality | None, layout_model: Model) -> PreparedImage:
    """Find the retina in the (H, W, 3) uint8 `pixels`, or raise `RejectedImageError` with the cause."""
    _validate_image_size(pixels)
    thumbnail = create_thumbnail(pixels)
    retina = GridImage.from_field_of_view(pixels, find_field_of_view(pixels, thumbnail))
    _validate_not_blank(retina)
    validate_single_field(pixels, thumbnail, retina, layout_model)
    lens_image = None if retina.is_round else _find_lens_image(pixels, thumbnail, layout_model)
    retina = lens_image or retina
    warnings = [LENS_WARNING] if lens_image else []
    if retina.grid.aspect_ratio != 1:
        warnings.append(
            f"The picture was stretched: its field is {retina.grid.aspect_ratio:.2f} times as wide as it is "
            "high. The proportions were restored for the analysis."
        )

    graphics_mask = find_graphics(retina)
    cleaned_retina = remove_graphics(retina, graphics_mask) if graphics_mask.any() else retina
    is_grey = is_monochrome(cleaned_retina)
    localization = localize_landmarks(remove_tint(retina) if is_grey else retina, layout_model)
    inferred_modality = _classify_modality(retina, localization)
    modality = stated_modality or inferred_modality
    if is_grey:
        retina = remove_tint(retina)
        if stated_modality == "colour":
            warnings.append(MONOCHROME_WARNING)
        modality = "grey" if modality == "colour" else modality
    if modality != "widefield":
        validate_field_angle(localization)

    # The reflexes of a laser scan are as sharp and as saturated as graphics.
    removed_mask = None
    if modality == "colour" and graphics_mask.any():
        retina, removed_mask = cleaned_retina, graphics_mask
        warnings.append(GRAPHICS_WARNING)
    inversion_prior = LENS_INVERSION_PRIOR if lens_image else CAMERA_INVERSION_PRIOR * (modality != "slo")
    return PreparedImage(retina, localization, modality, removed_mask, inversion_prior, warnings)


def validate_modality(modality: Modality) -> None:
    """Raise `RejectedImageError` if `modality` is out of scope."""
    if modality == "widefield":
        raise RejectedImageError(WIDE_FIELD_REASON)


def _validate_image_size(pixels: Array) -> None:
    height, width = pixels.shape[:2]
    if min(height, width) < MIN_IMAGE_SIZE_PX:
        raise RejectedImageError(
            f"The picture is a thumbnail of {width} × {height} pixels. Send the original, "
            f"at least {MIN_IMAGE_SIZE_PX} pixels a side."
        )
    if max(height, width) > MAX_SIDE_RATIO * min(height, width):
        raise RejectedImageError(
            f"The picture is a strip of {width} × {height} pixels. Export each photograph as its own file."
        )


def _sample_colours(retina: GridImage) -> Array:
    return np.asarray(retina.pixels[::8, ::8][retina.fov_mask[::8, ::8]])


def _validate_not_blank(retina: GridImage) -> None:
    colours = _sample_colours(retina)
    if not retina.coarse_fov_mask.any() or (not retina.is_round and colours.std(axis=0).max() < 2):
        raise RejectedImageError("The picture is blank. Check the lens cap and the flash, and retake.")


def _find_lens_image(pixels: Array, thumbnail: Array, layout_model: Model) -> GridImage | None:
    """Return the circle within a handheld lens, if there is one and it shows a landmark of the retina."""
    if (field := find_lens_aperture(pixels, thumbnail)) is None:
        return None
    image = GridImage.from_field_of_view(pixels, field)
    localization = localize_landmarks(image, layout_model)
    probabilities = (
        localization.class_probabilities["colour"],
        max(localization.disc.probability, localization.fovea.probability),
    )
    return image if min(probabilities) >= MIN_LANDMARK_PROBABILITY else None


def _classify_modality(retina: GridImage, localization: Localization) -> Modality:
    """Return the most probable modality, or raise `RejectedImageError` if there is no usable retina."""
    probabilities = dict(localization.class_probabilities)
    if (
        retina.is_round
        and probabilities["not_retina"] < CONFIDENT_NOT_RETINA_PROBABILITY
        and compute_illuminated_fraction(retina) < MIN_CLASSIFIABLE_ILLUMINATED_FRACTION
    ):
        # The classifier is unreliable on a mostly dark field, where the advice for a shadow is more useful.
        del probabilities["not_retina"]
    image_class = max(probabilities, key=probabilities.__getitem__)
    if image_class == "not_retina":
        raise RejectedImageError(
            "The picture shows no retina. It may be a face, a document, a screenshot or an OCT scan; "
            "send the fundus or SLO picture itself."
        )
    if (
        retina.grid.side < MIN_RETINA_DIAMETER_PX
        and image_class != "widefield"
        and _sample_colours(retina).max(axis=1).mean() > MIN_FIELD_BRIGHTNESS
    ):
        raise RejectedImageError(
            f"The retina is only {retina.grid.side} pixels across, a thumbnail within a larger picture. "
            "Send the camera's original."
        )
    return image_class

"""Per-pixel artery/vein classification."""

import cv2
import numpy as np

from retina_core.geometry.components import remove_short_components
from retina_core.imaging.grid import GRID_SIZE, GridImage, resize_square
from retina_core.models.registry import Model
from retina_core.utils.typing import Array

AV_SIZE = 512
MIN_CONFIDENT_LOGIT = 1.0
BOUNDARY_RADIUS_PX = 4
MIN_BOUNDARY_EXTENT_PX = 18


def build_artery_vein_input(grid_image: GridImage, vessel_probability: Array) -> Array:
    """Stack the contrast image and the scaled vessel probability at the network's input size."""
    return np.dstack(
        [resize_square(grid_image.contrast, AV_SIZE), 3 * resize_square(vessel_probability, AV_SIZE)]
    )


def predict_artery_logits(grid_image: GridImage, vessel_probability: Array, model: Model) -> Array:
    """Return the log odds of artery versus vein at each working-grid pixel."""
    logits = model.predict_with_flip(build_artery_vein_input(grid_image, vessel_probability))["artery"][0]
    return np.asarray(cv2.resize(logits, (GRID_SIZE, GRID_SIZE)))


def split_adjacent_vessels(mask: Array, logits: Array) -> Array:
    """Remove from `mask` the boundary between a parallel artery and vein, giving each a centreline.

    The boundary at a crossing is shorter than `MIN_BOUNDARY_EXTENT_PX` and is kept.
    """
    disk_element = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * BOUNDARY_RADIUS_PX + 1,) * 2)
    near_artery, near_vein = (
        cv2.dilate((mask & (sign * logits > MIN_CONFIDENT_LOGIT)).view(np.uint8), disk_element)
        for sign in (1, -1)
    )
    cross_element = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    sign_changes = cv2.morphologyEx((logits > 0).view(np.uint8), cv2.MORPH_GRADIENT, cross_element)
    return np.asarray(
        mask
        & ~remove_short_components(
            (sign_changes > 0) & (near_artery > 0) & (near_vein > 0) & mask, MIN_BOUNDARY_EXTENT_PX
        )
    )

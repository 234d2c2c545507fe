"""Coarse maps of where the retina is readable: illuminated, free of glare, and in focus."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from retina_core.geometry.components import remove_short_components
from retina_core.imaging.grid import COARSE_SIZE, GRID_SIZE, GridImage, resize_square
from retina_core.utils.typing import Array

CONFIDENT_VESSEL_PROBABILITY = 0.7
MIN_VESSEL_EXTENT_PX = 80
# Relative to the 90th percentile of the field's brightness.
MIN_RELATIVE_BRIGHTNESS = 0.15
SATURATED_LEVEL = 240
# In pixels of the coarse image, each about 0.1 mm.
MAX_VESSEL_DISTANCE_PX = 16
DETAIL_SIGMA_PX = 2.5
# Relative to the 75th percentile of the field's detail.
MIN_RELATIVE_DETAIL = 0.27
# Far from any vessel, the detail may be sensor noise, so more light and detail are required.
MIN_AVASCULAR_RELATIVE_BRIGHTNESS = 0.25
MIN_AVASCULAR_RELATIVE_DETAIL = 0.35


def compute_illumination_mask(
    image: GridImage, min_relative_brightness: float | Array = MIN_RELATIVE_BRIGHTNESS
) -> Array:
    """Return the (COARSE_SIZE, COARSE_SIZE) mask of the field of view without its shadows."""
    fov_mask = image.coarse_fov_mask
    brightness = np.maximum(image.coarse_pixels[..., 0], image.coarse_pixels[..., 1])
    min_brightness = min_relative_brightness * np.percentile(brightness[fov_mask], 90)
    return np.asarray(fov_mask & (brightness > min_brightness))


def get_nominal_field_area(image: GridImage) -> float:
    """Return the area of a typical field in coarse pixels; `fov_mask` omits fully black shadows."""
    return (0.58 if image.is_round else 0.42) * COARSE_SIZE**2


def compute_illuminated_fraction(image: GridImage) -> float:
    """Return the illuminated area relative to a typical field."""
    return float(compute_illumination_mask(image).sum() / get_nominal_field_area(image))


@dataclass(frozen=True)
class Readability:
    """The evidence of readable retina. Maps are (COARSE_SIZE, COARSE_SIZE) unless stated otherwise."""

    image: GridImage
    vessel_probability: Array
    """On the working grid."""
    graphics_mask: Array | None = None
    """On the working grid: the pixels that were interpolated."""

    @property
    def aperture_mask(self) -> Array:
        """The camera's aperture. It is symmetric, so it includes what a black shadow cuts from the field."""
        return np.asarray(self.image.coarse_fov_mask | self.image.coarse_fov_mask[::-1, ::-1])

    @cached_property
    def vessel_mask(self) -> Array:
        """The confident vessels on the working grid, without the short components of noise and lesions."""
        is_confident = self.vessel_probability > CONFIDENT_VESSEL_PROBABILITY
        return remove_short_components(is_confident, MIN_VESSEL_EXTENT_PX)

    @cached_property
    def vessel_distance(self) -> Array:
        """The distance to the nearest confident vessel, in coarse pixels."""
        background_mask = resize_square(self.vessel_mask * np.uint8(255), COARSE_SIZE) < 26
        return cv2.distanceTransform(background_mask.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)

    @cached_property
    def detail(self) -> Array:
        """The local mean of the green contrast at the scale of small vessels, which blur and haze remove."""
        size = GRID_SIZE // 2
        green = resize_square(self.image.green_contrast, size)
        band = cv2.absdiff(cv2.GaussianBlur(green, (0, 0), 0.8), cv2.GaussianBlur(green, (0, 0), 2))
        weights = cv2.erode(self.image.coarse_fov_mask.astype(np.float32), np.ones((3, 3), np.uint8))
        total, total_weight = (
            cv2.GaussianBlur(values, (0, 0), DETAIL_SIGMA_PX)
            for values in (resize_square(band, COARSE_SIZE) * weights, weights)
        )
        return np.asarray(total / (total_weight + 1e-6))

    @cached_property
    def mask(self) -> Array:
        """The readable part of the field of view."""
        has_vessels = self.vessel_distance <= MAX_VESSEL_DISTANCE_PX
        min_brightness = np.where(has_vessels, MIN_RELATIVE_BRIGHTNESS, MIN_AVASCULAR_RELATIVE_BRIGHTNESS)
        min_detail = np.where(has_vessels, MIN_RELATIVE_DETAIL, MIN_AVASCULAR_RELATIVE_DETAIL)
        mask = (
            compute_illumination_mask(self.image, min_brightness)
            & (self.image.coarse_pixels[..., 1] <= SATURATED_LEVEL)
            & (self.detail >= min_detail * np.percentile(self.detail[self.image.coarse_fov_mask], 75))
        )
        if self.graphics_mask is not None:
            mask &= resize_square(self.graphics_mask * np.uint8(255), COARSE_SIZE) < 128
        return np.asarray(mask)

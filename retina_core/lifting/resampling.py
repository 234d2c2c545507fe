"""Resampling to the camera-independent retinal scale of the published methods."""

from dataclasses import dataclass

import numpy as np

from retina_core.imaging.grid import GRID_SIZE, GridImage, rescale_points, resize_square
from retina_core.lifting.normalization import normalise
from retina_core.utils.typing import Array

# The scale of DRIVE, in whose pixels the published parameters are given.
MICRONS_PER_PIXEL = 25
# Side length limits in pixels, equivalent to fields of view of about 11° to 66°.
SIZE_RANGE = (128, 768)
BACKGROUND_MICRONS = 250
# A high floor attenuates only high-contrast regions (disc, lesions); smooth regions are mostly noise.
CONTRAST_FLOOR = 3
# In grey levels: keeps the logarithm from magnifying noise near black.
DARK_LEVEL = 8


def microns_to_pixels(microns: float) -> float:
    """Convert a retinal length in µm to pixels of a `ResampledImage`."""
    return microns / MICRONS_PER_PIXEL


@dataclass(frozen=True, eq=False)
class ResampledImage:
    """The normalized optical density of the green channel (vessels are bright) at 25 µm per pixel."""

    image: Array
    fov_mask: Array

    @classmethod
    def from_grid_image(cls, grid_image: GridImage, microns_per_pixel: float) -> ResampledImage:
        """Resample and normalize `grid_image`, whose scale is `microns_per_pixel`."""
        size = int(np.clip(round(microns_to_pixels(GRID_SIZE * microns_per_pixel)), *SIZE_RANGE))
        fov_mask = resize_square(grid_image.fov_mask.astype(np.float32), size) > 0.999
        green = resize_square(grid_image.pixels[..., 1].astype(np.float32), size)
        # A vessel absorbs a fixed fraction of the light, so its log contrast is independent of illumination.
        density = -np.log1p(np.maximum(green, 0) / DARK_LEVEL)
        return cls(
            normalise(density, microns_to_pixels(BACKGROUND_MICRONS), fov_mask, CONTRAST_FLOOR), fov_mask
        )

    def image_from_grid(self, image: Array) -> Array:
        """Resize a working-grid `image` to this image's size, as float32."""
        return resize_square(np.asarray(image, np.float32), len(self.image))

    def points_from_grid(self, points: Array) -> Array:
        """Convert (x, y) `points` from working-grid pixels to this image's pixels."""
        return rescale_points(points, len(self.image) / GRID_SIZE)

    def points_to_grid(self, points: Array) -> Array:
        """Convert (x, y) `points` from this image's pixels to working-grid pixels."""
        return rescale_points(points, GRID_SIZE / len(self.image))

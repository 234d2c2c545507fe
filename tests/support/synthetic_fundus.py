"""A synthetic fundus image with known vessels and junctions."""

from dataclasses import dataclass

import cv2
import numpy as np

from retina_core.imaging.grid import GridImage
from retina_core.lifting.resampling import ResampledImage
from tests.support.vessel_phantoms import make_ray, render_strokes

SIZE = 520


@dataclass(frozen=True)
class SyntheticFundus:
    pixels: np.ndarray
    vessels: np.ndarray
    points: np.ndarray
    is_crossing: np.ndarray


def draw_synthetic_fundus(seed=0):
    """Draw 21 isolated, randomly rotated junctions on a 45° field at 25 µm per pixel."""
    rng = np.random.default_rng(seed)
    lattice = np.stack(np.meshgrid(*[np.arange(-2, 3)] * 2), axis=-1).reshape(-1, 2)
    points = SIZE / 2 + 88 * lattice[np.hypot(*lattice.T) < 2.5]
    is_crossing = np.arange(len(points)) % 2 == 0
    strokes = []
    for point, crossing in zip(points, is_crossing, strict=True):
        rotation, opening_angle = rng.uniform(0, 360), rng.uniform(65, 90)
        arms = (
            {0: 4, 180: 4, opening_angle: 3, opening_angle + 180: 3}
            if crossing
            else {180: 5, -30: 4, opening_angle - 30: 3}
        )
        strokes += [(make_ray(point, rotation + degrees, 38), width) for degrees, width in arms.items()]
    coverage = render_strokes(SIZE, strokes)
    y, x = np.mgrid[:SIZE, :SIZE] - (SIZE - 1) / 2
    illumination = (1 + x / 2000) * (1 - 0.25 * cv2.GaussianBlur(coverage, (0, 0), 0.8))
    colours = illumination[..., None] * (190, 110, 50) + rng.normal(0, 1.5, (SIZE, SIZE, 3))
    pixels = (colours * (np.hypot(x, y) < SIZE / 2)[..., None]).astype(np.uint8)
    return SyntheticFundus(pixels, coverage > 0.5, points, is_crossing)


def resample_pixels(pixels, microns_per_pixel=25):
    grid_image = GridImage.from_pixels(np.ascontiguousarray(pixels))
    return grid_image.grid, ResampledImage.from_grid_image(
        grid_image, microns_per_pixel * grid_image.grid.step
    )

"""Box dimension by the Minkowski-Bouligand method, which uses no box grid and is rotation-invariant."""

import statistics

import cv2
import numpy as np

from retina_core.utils.typing import Array

RADIUS_COUNT = 9
BINS_PER_PIXEL = 4


def compute_distance_bins(mask: Array, max_radius: float, stride: int = 1) -> Array:
    """Return the distance to the boolean `mask` as a histogram bin, clipped beyond `max_radius`.

    The result has every `stride`-th row and column.
    """
    distance = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)[::stride, ::stride]
    return np.asarray(BINS_PER_PIXEL * np.minimum(distance, np.float32(max_radius + 1)), np.uint16)


def fit_box_dimension(distance_bins: Array, min_radius: float, max_radius: float) -> float:
    """Fit D in area(r) ∝ r^(2 − D), where area(r) counts the `distance_bins` within r pixels.

    r ranges from `min_radius` to `max_radius`.
    """
    counts = np.bincount(distance_bins.ravel(), minlength=1)
    # Smooth over one pixel, because distances on a pixel grid are quantized.
    areas = np.convolve(np.cumsum(counts), np.ones(BINS_PER_PIXEL) / BINS_PER_PIXEL)[: len(counts)]
    log_radii = np.linspace(np.log(min_radius), np.log(max_radius), RADIUS_COUNT)
    areas_at_radii = np.interp(np.exp(log_radii), (np.arange(len(areas)) - 0.5) / BINS_PER_PIXEL, areas)
    log_areas = np.log(np.maximum(areas_at_radii, 1))
    return 2 - statistics.linear_regression(log_radii.tolist(), log_areas.tolist()).slope

"""Junction detection from the peaks of the vessel network's heatmap."""

from dataclasses import dataclass

import cv2
import numpy as np

from retina_core.imaging.grid import GRID_SIZE, rescale_points
from retina_core.utils.typing import Array
from retina_core.vessels.segmentation import VesselMaps

JUNCTION_THRESHOLD = 0.35
PEAK_WINDOW_PX = 5


@dataclass(frozen=True)
class Junctions:
    """Junctions as (N, 2) working-grid (x, y), each with its probability of crossing versus bifurcation."""

    points: Array
    crossing_probability: Array

    @property
    def crossings(self) -> Array:
        """The (x, y) of the junctions classified as crossings."""
        return np.asarray(self.points[self.crossing_probability >= 0.5])

    @property
    def bifurcations(self) -> Array:
        """The (x, y) of the junctions classified as bifurcations."""
        return np.asarray(self.points[self.crossing_probability < 0.5])


def find_peaks(maps: VesselMaps, threshold: float) -> Junctions:
    """Locate the heatmap maxima above `threshold`, refined to the weighted centroid of a 5 × 5 window."""
    dilated = cv2.dilate(
        maps.junction, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (PEAK_WINDOW_PX, PEAK_WINDOW_PX))
    )
    is_peak = ((maps.junction == dilated) & (dilated > threshold))[2:-2, 2:-2]
    rows, columns = np.unravel_index(np.flatnonzero(is_peak), is_peak.shape)
    row_offsets, column_offsets = np.mgrid[:5, :5]
    y, x = rows[:, None] + row_offsets.ravel(), columns[:, None] + column_offsets.ravel()
    weights = maps.junction[y, x] ** 3
    weights /= weights.sum(axis=1, keepdims=True)
    points = np.column_stack([(x * weights).sum(axis=1), (y * weights).sum(axis=1)])
    crossing = np.clip((maps.crossing[y, x] * weights).sum(axis=1), 0, 1)
    return Junctions(rescale_points(points, GRID_SIZE / len(maps.junction)), crossing)

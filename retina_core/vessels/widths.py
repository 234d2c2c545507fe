"""Sub-pixel vessel edges from the cross-sectional brightness profile.

An edge is the centroid of the squared outward brightness gradient. Unlike the half maximum, this needs no
background level, which reflexes and choroidal vessels distort. The mask only bounds the search.
"""

from typing import NamedTuple

import numpy as np

from retina_core.geometry.curves import sample_bilinear
from retina_core.utils.typing import Array

STEP_PX = 0.5
MIN_CONTRAST = 1.0  # grey levels
MIN_CLEARANCE_PX = 3.0
# The distance on each side of the mask boundary within which the edge is searched, in a 45° field.
SEARCH_RADIUS_PX = 3.0


class _Rays(NamedTuple):
    """N half-lines from the origins (x, y), in the unit directions (dx, dy)."""

    x: Array
    y: Array
    dx: Array
    dy: Array

    def select(self, indices: Array) -> _Rays:
        return _Rays(*(column[indices] for column in self))

    def shift_sideways(self, distance: float) -> _Rays:
        return self._replace(x=self.x + distance * self.dy, y=self.y - distance * self.dx)

    def sample_image(self, image: Array, distances: Array | float) -> Array:
        return sample_bilinear(image, self.x + distances * self.dx, self.y + distances * self.dy)


def find_edges(
    brightness: Array, mask: Array, points: Array, tangents: Array, radii: Array, magnification: float
) -> Array:
    """Return the (N, 2) distances in pixels from each point to its two edges.

    Column 0 is in direction (−ty, tx) of the tangent. A distance is NaN if the contrast is too low, or if
    the profile meets another vessel or leaves the field of view, where `brightness` is NaN.
    `magnification` is as in `build_graph`.
    """
    # A narrow field spreads an edge over more pixels. In a wide field, the pixel size limits its sharpness.
    search_radius = SEARCH_RADIUS_PX * max(1.0, float(magnification))
    normals = tangents[:, ::-1] * (-1, 1)
    rays = _Rays(*np.block([[points.T, points.T], [normals.T, -normals.T]]).astype(np.float32, order="C"))
    mask_distances = _find_mask_boundaries(mask.astype(np.float32), rays, np.tile(1.3 * radii + 2, 2))
    indices = np.flatnonzero(np.isfinite(mask_distances))
    edges = np.full(len(mask_distances), np.nan)
    edges[indices] = _locate_edges(
        np.asarray(brightness, np.float32), rays.select(indices), mask_distances[indices], search_radius
    )
    return edges.reshape(2, -1).T


def _find_mask_boundaries(mask: Array, rays: _Rays, max_distances: Array) -> Array:
    """Return the distance at which each ray leaves `mask`.

    It is NaN if it exceeds `max_distances`, or if the ray is in the mask again after `MIN_CLEARANCE_PX`.
    """
    distances = np.full(len(max_distances), np.nan, np.float32)
    pending_indices, distance = np.arange(len(distances)), 0.0
    while len(pending_indices):
        is_inside = rays.select(pending_indices).sample_image(mask, distance) >= 0.5
        distances[pending_indices[~is_inside]] = distance
        distance += STEP_PX
        pending_indices = pending_indices[is_inside & (distance <= max_distances[pending_indices])]
    distances[rays.sample_image(mask, np.nan_to_num(distances) + MIN_CLEARANCE_PX) > 0.5] = np.nan
    return distances


def _locate_edges(brightness: Array, rays: _Rays, mask_distances: Array, search_radius: float) -> Array:
    """Return the distance of the edge within `search_radius` of `mask_distances` on each ray, or NaN."""
    # Each profile is the mean of three parallel ones.
    parallel_rays = [rays.shift_sideways(offset) for offset in (-1, 0, 1)]

    def sample_levels(distances: Array) -> Array:
        return np.asarray(sum(ray.sample_image(brightness, distances) for ray in parallel_rays) / 3)

    distances = np.maximum(mask_distances - search_radius, 0)
    # The tolerance keeps the number of steps independent of float32 rounding.
    max_distances = mask_distances + (search_radius - STEP_PX - 1e-4)
    levels = sample_levels(distances)
    contrasts, weight_sums, weighted_distance_sums = np.zeros((3, len(distances)), np.float32)
    while (is_in_window := distances < max_distances).any():
        distances = distances + STEP_PX
        previous_levels, levels = levels, sample_levels(distances)
        # Brightness falls outwards from the central light reflex, so only a rise belongs to the edge.
        rises = np.where(is_in_window, np.maximum(levels - previous_levels, 0), 0)
        contrasts += rises
        weight_sums += rises**2
        weighted_distance_sums += rises**2 * (distances - STEP_PX / 2)
    return np.asarray(weighted_distance_sums / np.where(contrasts >= MIN_CONTRAST, weight_sums, np.nan))

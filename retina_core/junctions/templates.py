"""Circular templates: statistics of the skeleton's intersections with a circle around a point."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from skimage.morphology import skeletonize

from retina_core.lifting.resampling import ResampledImage, microns_to_pixels
from retina_core.utils.typing import Array
from retina_core.vessels.skeleton import clean_mask

VESSEL_THRESHOLD = 0.3
TANGENT_HALF_WINDOW = 3
# The number of template columns, and the index of the vessel count among them.
TEMPLATE_COLUMN_COUNT, VESSEL_COUNT_COLUMN = 4, 2


@dataclass(frozen=True)
class Skeleton:
    """The (x, y) of the skeleton pixels, and an image of their unit normals x + iy (0 elsewhere)."""

    points: Array
    normals: Array

    @classmethod
    def from_probability(cls, resampled: ResampledImage, vessel_probability: Array) -> Skeleton:
        """Skeletonize `vessel_probability`, a working-grid probability map, at the size of `resampled`."""
        skeleton_mask = skeletonize(
            clean_mask(resampled.image_from_grid(vessel_probability) > VESSEL_THRESHOLD)
        )
        points = np.argwhere(skeleton_mask)[:, ::-1]
        normals = np.zeros(skeleton_mask.shape, np.complex64)
        normals[skeleton_mask] = _compute_normals(skeleton_mask, points)
        return cls(points, normals)

    def compute_template(self, points: Array, radius_microns: float) -> Array:
        """Return (N, 4) statistics of the vessels that intersect a circle around each point.

        The columns are the mean and standard deviation of the arc lengths between intersections, the
        intersection count, and the mean distance from the centre to the vessel tangents.
        """
        radius = round(microns_to_pixels(radius_microns))
        ring = _compute_ring_offsets(radius)
        ring_normals = sample_offsets(self.normals, points, ring)
        is_vessel = ring_normals != 0
        point_indices, ring_indices = np.nonzero(is_vessel & ~np.roll(is_vessel, 1, axis=1))
        vessel_counts = np.bincount(point_indices, minlength=len(points))

        def average_per_point(values: Array) -> Array:
            return np.bincount(point_indices, values, len(points)) / np.maximum(vessel_counts, 1)

        first_indices = (np.cumsum(vessel_counts) - vessel_counts)[point_indices]
        next_indices = (
            first_indices + (np.arange(len(point_indices)) - first_indices + 1) % vessel_counts[point_indices]
        )
        arcs = radius * (
            2 * np.pi
            - (np.angle(ring[ring_indices]) - np.angle(ring[ring_indices[next_indices]])) % (2 * np.pi)
        )
        tangent_distances = np.abs(
            (ring[ring_indices] * ring_normals[point_indices, ring_indices].conj()).real
        )
        return np.column_stack(
            [
                average_per_point(arcs),
                np.sqrt(average_per_point((arcs - average_per_point(arcs)[point_indices]) ** 2)),
                vessel_counts,
                average_per_point(tangent_distances),
            ]
        )


def sample_offsets(image: Array, points: Array, offsets: Array) -> Array:
    """Sample `image` at integer `offsets` x + iy from each point, as (point, offset); 0 out of bounds."""
    margin = int(np.abs(offsets).max()) + 2
    padded = np.pad(image, margin)
    steps = (offsets.imag * padded.shape[1] + offsets.real).astype(int)
    return np.asarray(
        padded.ravel()[((np.rint(points).astype(int) + margin) @ [1, padded.shape[1]])[:, None] + steps]
    )


def _compute_normals(skeleton_mask: Array, points: Array) -> Array:
    """Return the unit normal x + iy to the local principal axis of the skeleton at each point."""
    axis_offsets = np.arange(-TANGENT_HALF_WINDOW, TANGENT_HALF_WINDOW + 1)
    offsets = (axis_offsets + 1j * axis_offsets[:, None]).ravel()
    neighbourhoods = sample_offsets(skeleton_mask, points, offsets)
    # The variance of complex positions points along twice the principal axis's angle.
    variance = neighbourhoods @ offsets**2 - (neighbourhoods @ offsets) ** 2 / neighbourhoods.sum(axis=1)
    return np.asarray(1j * np.exp(0.5j * np.angle(variance)))


@cache
def _compute_ring_offsets(radius: int) -> Array:
    """Return the ordered offsets of a 4-connected circle, which every 8-connected line through it hits."""
    revolutions = (np.arange(64 * radius) + 0.25) / (64 * radius)
    offsets = np.round(radius * np.exp(2j * np.pi * revolutions))
    offsets = offsets[offsets != np.roll(offsets, 1)]
    steps = np.roll(offsets, -1) - offsets
    corners = np.column_stack([offsets, offsets + steps.real]).ravel()
    return np.asarray(corners[corners != np.roll(corners, 1)])
